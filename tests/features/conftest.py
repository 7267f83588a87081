import numpy as np
import pytest

from sgdcurves.data.readers import read_parts


@pytest.fixture(scope="session")
def easy(fashion_mnist):
    """Fashion-MNIST's trousers, sneakers and bags, as the keywords x, y and test."""
    parts = [(x, y, np.isin(y, [1, 7, 8])) for x, y in read_parts(fashion_mnist)]
    train, test = ((x[kept], y[kept]) for x, y, kept in parts)
    return {"x": train[0], "y": train[1], "test": test}
