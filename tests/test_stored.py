"""What each format version stored must open, whole, in every later version.

Never regenerate a folder under stored/. A new format version gets a new folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.sweeps.streams import STREAM_VERSION

STORED = Path(__file__).parent / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_result_opens_whole_and_draws(name):
    result, expected = sg.load(STORED / name), EXPECTED[name]
    assert set(expected["attributes"]) <= set(result.attrs)
    for variable, (dims, total) in expected["variables"].items():
        assert list(result[variable].dims) == dims
        assert np.nansum(result[variable]) == pytest.approx(total, rel=1e-12)
    assert sg.plot(result).axes


def test_a_sweep_folder_carries_on(tmp_path):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    stored = {path: path.read_bytes() for path in (folder / "runs").rglob("*") if path.is_file()}
    before, after = (
        sg.load(folder / "sweep.nc"),
        sg.sweep(STORED / "sweep.toml", folder, plot=False),
    )
    assert all(path.read_bytes() == content for path, content in stored.items())
    if STREAM_VERSION == 1:  # after that, the old runs are kept but not mixed with new ones
        assert {path for path in (folder / "runs").rglob("*") if path.is_file()} == set(stored)
        np.testing.assert_array_equal(after.error, before.error)


def test_an_embedded_feature_file_opens():
    x, y = sg.read_features(STORED / "features.npz")
    assert (x.shape, sorted(set(y.tolist()))) == ((4, 384), ["dark", "light"])
