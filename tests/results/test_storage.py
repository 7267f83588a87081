import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves.results.grid import alpha_grid

MODEL, SGD = sg.Softmax(3, 20), sg.SGD(sg.schedules.table([0, 5], [2, 1]))


@pytest.fixture(scope="module")
def results():
    runs = sg.simulate(MODEL, SGD, 10, seeds=3)
    return runs, sg.solve(MODEL, SGD, 10), sg.asymptote(MODEL, SGD, 10)


@pytest.fixture
def saved(results, tmp_path):
    sg.save(results[0], tmp_path / "runs.nc")
    return tmp_path / "runs.nc"


@given(st.floats(1e-9, 1e15))
def test_the_default_grid_rises_to_until(until):
    alpha = alpha_grid(until, None)
    assert alpha[-1] == until
    assert alpha.size >= 20
    assert (np.diff(alpha) > 0).all()


def test_grids_nest_and_hold_the_powers_of_ten():
    assert {1, 10, 1e3} <= set(alpha_grid(1e3, None)) < set(alpha_grid(1e5, None))


def test_results_load_as_they_were_saved_and_can_replace_their_file(results, tmp_path):
    for result in (*results, results[0].isel(seed=0), sg.compare(*results[:2])):
        sg.save(result, tmp_path / "result.nc")
        loaded = sg.load(tmp_path / "result.nc")
        xr.testing.assert_identical(loaded, result.assign_attrs(format_version=1))
    assert os.listdir(tmp_path) == ["result.nc"]  # noqa: PTH208


def test_csv_keeps_every_digit(results, tmp_path):
    sg.save(results[0], tmp_path / "runs.csv")
    table = pd.read_csv(tmp_path / "runs.csv", converters={"error": float})
    assert table.error.tolist() == results[0].error.values.ravel().tolist()


def test_a_failed_save_leaves_the_old_file(results, saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    with pytest.raises(sg.InputError, match="netCDF holds only"):
        sg.save(results[1].assign_attrs(mine=None), saved)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(sg.InputError, match="No space left"):
        sg.save(results[1], saved)
    xr.testing.assert_identical(sg.load(saved), results[0])
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(sg.InputError, match="truncated or damaged"):
        sg.load(saved)


def test_a_flipped_bit_is_noticed(results, saved):
    content = bytearray(saved.read_bytes())
    content[content.index(results[0].error.values[0].tobytes())] ^= 1
    saved.write_bytes(content)
    with pytest.raises(sg.InputError, match="damaged"):
        sg.load(saved)


def test_foreign_files_are_refused(results, tmp_path):
    (tmp_path / "text.nc").write_text("alpha,error")
    xr.Dataset({"rain": ("day", [1.0])}).to_netcdf(tmp_path / "rain.nc", engine="h5netcdf")
    results[1].assign_attrs(format_version=99).to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    causes = {
        "text": "not an sgdcurves",
        "rain": "not an sgdcurves",
        "new": "upgrade",
        "no": "No s",
    }
    for name, cause in causes.items():
        with pytest.raises(sg.InputError, match=cause):
            sg.load(tmp_path / f"{name}.nc")


def test_compare(results):
    runs, theory, _ = results
    found = sg.compare(runs, theory).sel(quantity="error", alpha=10)
    errors = runs.error.sel(alpha=10).values
    assert found.stderr == pytest.approx(errors.std(ddof=1) / np.sqrt(3))
    assert found.deviation == pytest.approx(errors.mean() / theory.error.sel(alpha=10).item() - 1)
    with pytest.raises(sg.InputError, match="share no alpha"):
        sg.compare(runs, sg.solve(MODEL, SGD, at=[0.123]))


def test_the_plot_shows_band_theory_law_and_slope(results):
    # By 100 the schedule has been fixed for long enough that its law has an exponent.
    figure = sg.plot(*results[:2], sg.asymptote(MODEL, SGD, 100))
    error = figure.axes[0]
    assert (len(figure.axes), error.get_xscale(), error.get_yscale()) == (4, "log", "log")
    np.testing.assert_allclose(error.lines[0].get_ydata(), results[0].error.mean("seed"))
    np.testing.assert_allclose(error.lines[1].get_ydata(), results[1].error)
    assert len(error.collections) == 1
    assert "-1/3" in error.texts[0].get_text()
    with pytest.raises(sg.InputError, match="the curves in these results are: error"):
        sg.plot(*results, quantities="eror")
