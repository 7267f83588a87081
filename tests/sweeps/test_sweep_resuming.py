"""Whatever stops a sweep, running it again gives the numbers of one never stopped."""

import _thread
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves import version
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.kernels.rates import Rate
from sgdcurves.sweeps import jobs as runner


def grid(rates=(0.5, 1), seeds=4, **run):
    model, run = {"kind": "perceptron", "dim": 30}, {"until": 10, "seeds": seeds} | run
    return {"model": model, "run": run, "grid": {"sgd.lr": rates}}


def runs_in(jobs):
    count = sum(len(job.lanes) for job in jobs)
    jobs.clear()
    return count


def test_only_what_is_missing_runs(sweep, jobs):
    first = sweep(grid())
    assert runs_in(jobs) == 8
    xr.testing.assert_identical(sweep(grid()), first)
    assert runs_in(jobs) == 0
    grown = sweep(grid([2, 1.0, 0.5], seeds=5))
    assert runs_in(jobs) == 15 - 8
    xr.testing.assert_identical(grown, sweep(grid([2, 1.0, 0.5], seeds=5), "fresh"))


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"dim": 31}},
        {"sgd": {"batch": 2}},
        {"run": {"until": 11}},
        {"run": {"engine": "weights"}},
        {"run": {"skip": False}},
    ],
)
def test_other_settings_are_other_runs(sweep, jobs, change):
    sweep(spec := grid())
    sweep(spec | {name: spec.get(name, {}) | table for name, table in change.items()})
    assert runs_in(jobs) == 16


def test_the_runs_of_earlier_streams_are_reused_and_recorded(sweep, jobs, monkeypatch):
    old, first = version.STREAM_VERSION, sweep(grid())
    assert json.loads(first.stream_versions) == [old]
    jobs.clear()
    monkeypatch.setattr(version, "STREAM_VERSION", old + 2)
    again = sweep(grid())
    assert runs_in(jobs) == 0
    xr.testing.assert_equal(again, first)
    assert (again.stream_version, json.loads(again.stream_versions)) == (old, [old])
    grown = sweep(grid(seeds=5))
    assert runs_in(jobs) == 2
    assert json.loads(grown.stream_versions) == [old, old + 2]
    assert "8 runs are from an earlier version" in grown.notes
    for before, now in zip(json.loads(first.points), json.loads(grown.points), strict=True):
        assert now["earlier"] == [{"key": before["key"], "version": old, "seeds": [0, 1, 2, 3]}]


def test_a_releases_runs_on_weights_are_reused_where_auto_now_takes_shells(
    sweep, jobs, monkeypatch
):
    model = {"kind": "softmax", "classes": 3, "dim": 5000, "spectrum": {"kind": "power", "beta": 1}}
    spec = grid(seeds=1, until=0.01) | {"model": model}
    with monkeypatch.context() as patch:
        patch.setattr(version, "STREAM_VERSION", 1)
        first = sweep(spec | {"run": spec["run"] | {"engine": "weights"}})
    jobs.clear()
    again = sweep(spec)
    assert (runs_in(jobs), again.attrs["engine"]) == (0, "shells")
    xr.testing.assert_equal(again, first)


def test_streams_that_were_wrong_and_later_streams_are_not_reused(sweep, jobs, monkeypatch):
    old = version.STREAM_VERSION
    with monkeypatch.context() as patch:
        patch.setattr(version, "STREAM_VERSION", old + 2)
        sweep(grid())
    sweep(grid())
    assert runs_in(jobs) == 16
    monkeypatch.setattr(version, "STREAM_VERSION", old + 1)
    monkeypatch.setattr("sgdcurves.sweeps.points.FIRST_SOUND_STREAM", old + 1)
    assert json.loads(sweep(grid()).stream_versions) == [old + 1]
    assert runs_in(jobs) == 8


def test_damaged_runs_are_noticed_and_redone(sweep, jobs, tmp_path):
    first = sweep(grid())
    empty, cut, flipped, swapped, other, *_ = sorted(tmp_path.glob("out/runs/*/*.run"))
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-8])
    content = bytearray(flipped.read_bytes())
    content[-8] ^= 1
    flipped.write_bytes(content)
    swapped.write_bytes(other.read_bytes())
    for name in "format.json", "sweep.nc":
        (tmp_path / "out" / name).write_bytes(b"\xff")
    jobs.clear()
    with pytest.warns(UserWarning, match="damaged.*: 4"):
        xr.testing.assert_identical(sweep(grid()), first)
    xr.testing.assert_identical(sweep(grid()), sg.load(tmp_path / "out/sweep.nc"))
    assert runs_in(jobs) == 4


@pytest.mark.parametrize(
    ("room", "missing"), [(200, 4), (5000, 0)], ids=["for a run", "at the end"]
)
def test_a_full_disk_damages_nothing(sweep, jobs, tmp_path, room, missing):
    resource = pytest.importorskip("resource")
    first, whole = sweep(grid()), sweep(grid(seeds=6), "fresh")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # a write now stops partway
    try:
        with pytest.raises(sg.InputError, match="make room"):
            sweep(grid(seeds=6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.rglob("*.part"))
    xr.testing.assert_identical(sg.load(tmp_path / "out/sweep.nc"), first)
    jobs.clear()
    xr.testing.assert_identical(sweep(grid(seeds=6)), whole)
    assert runs_in(jobs) == missing


@pytest.mark.filterwarnings("error::UserWarning")
def test_sweeps_at_once_in_one_folder_damage_nothing(sweep, jobs, tmp_path):
    specs = [grid([0.5, 1], 40), grid([0.5, 1], 40), grid([1, 2], 40)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(sweep, specs))
    kept = [sg.load(path) for path in tmp_path.glob("out/grids/*.nc")]
    for spec, result in zip(specs, results, strict=True):
        xr.testing.assert_identical(result, sweep(spec, "alone"))
        assert any(map(result.identical, kept))
    assert any(map(sg.load(tmp_path / "out/sweep.nc").identical, results))
    jobs.clear()
    sweep(grid([0.5, 1, 2], 40))
    assert runs_in(jobs) == 0


def test_a_failed_point_spares_its_lanes_and_is_tried_again(sweep, jobs, monkeypatch):
    whole, advance = sweep(grid(), "fresh"), OverlapEngine.advance

    def faulty(self, route, *rest):
        if (route.rates[..., Rate._fields.index("size")] == 1 / 30).any():
            raise MemoryError("no room")
        return advance(self, route, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(OverlapEngine, "advance", faulty)
        with pytest.warns(UserWarning, match="1 of 2 points failed"):
            result = sweep(grid())
    assert "MemoryError: no room" in result.failure.sel(lr=1).item()
    assert result.error.sel(lr=1).isnull().all()
    xr.testing.assert_equal(result.sel(lr=0.5), whole.sel(lr=0.5))
    jobs.clear()
    xr.testing.assert_identical(sweep(grid()), whole)
    assert runs_in(jobs) == 4


def test_ctrl_c_keeps_the_finished_runs(sweep, jobs, monkeypatch):
    whole, run_job = sweep(grid(seeds=8), "fresh"), runner.run_job
    jobs.clear()

    def interrupted(model, job, log, halt):
        if jobs:
            _thread.interrupt_main()
            while not halt[0]:
                time.sleep(0.01)
            return {}
        return run_job(model, job, log, halt)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_job", interrupted)
        with pytest.raises(sg.Interrupted) as stop:
            sweep(grid(seeds=8))
    assert stop.value.result.partial == 1
    xr.testing.assert_equal(stop.value.result.error.dropna("lr"), whole.error.sel(lr=[0.5]))
    jobs.clear()
    xr.testing.assert_identical(sweep(grid(seeds=8)), whole)
    assert runs_in(jobs) == 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGTERM", 130)])
def test_a_killed_sweep_resumes_to_the_same_numbers(sweep, jobs, tmp_path, name, status):
    file = tmp_path / "rates.toml"
    file.write_text("""
        model = {kind = "perceptron", dim = 100}
        run = {at = [10, 3000], seeds = 8}
        grid = {"sgd.lr" = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 3, 4, 5, 6, 7]}
    """)
    whole = sweep(file, "fresh")
    arguments = ["-m", "sgdcurves", "sweep", file, "--out", tmp_path / "out", "--threads", "1"]
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE) as process:
        while process.poll() is None and len(list(tmp_path.glob("out/runs/*/*.run"))) < 64:
            time.sleep(0.005)
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == status
    stored = len(list(tmp_path.glob("out/runs/*/*.run")))
    assert 64 <= stored < 128
    jobs.clear()
    xr.testing.assert_identical(sweep(file), whole)
    assert runs_in(jobs) == 128 - stored
