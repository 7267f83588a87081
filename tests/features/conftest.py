import itertools
from functools import cache, lru_cache

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.heads.files.readers import read_parts
from sgdcurves.heads.whitening import fit_projection


@pytest.fixture(scope="session")
def ten_classes(fashion_mnist):
    """Fashion-MNIST, as the keywords x, y and test."""
    (x, y), test = read_parts(fashion_mnist)
    return {"x": x, "y": y, "test": test}


@pytest.fixture(scope="session")
def easy(ten_classes):
    """Its trousers, sneakers and bags."""
    parts = (ten_classes["x"], ten_classes["y"]), ten_classes["test"]
    train, test = ((x[np.isin(y, [1, 7, 8])], y[np.isin(y, [1, 7, 8])]) for x, y in parts)
    return {"x": train[0], "y": train[1], "test": test}


@pytest.fixture(scope="session")
def easy_model(easy):
    """Those at 64 components, with the labels asked for."""
    return cache(lambda labels: sg.Features(**easy, labels=labels, components=64))


@pytest.fixture(scope="session")
def stream_model(easy):
    """The same from 50 shifted and mirrored views of each image: 900,000 training rows."""
    axes = fit_projection(easy["x"], np.arange(18_000), True, 64).matrix.reshape(28, 28, 64)
    shifts = list(itertools.product(range(-2, 3), repeat=2))
    views = [np.roll(one, shift, (0, 1)) for one in (axes, axes[:, ::-1]) for shift in shifts]
    matrix = np.concatenate(views, axis=2, dtype=np.float32).reshape(784, -1)
    (x, y), (test_x, test_y) = (
        ((x.astype(np.float32) @ matrix).reshape(-1, 64), np.repeat(y, 50))
        for x, y in ((easy["x"], easy["y"]), easy["test"])
    )
    test = test_x[::3], test_y[::3]
    return lru_cache(1)(lambda labels: sg.Features(x, y, labels, test))
