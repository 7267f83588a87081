import pandas as pd
import pytest

import sgdcurves as sg


@pytest.fixture
def read(tmp_path):
    def read(content, metric="loss", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        path = tmp_path / "train.log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sg.read_log(path, metric, **options)

    return read
