"""No finished work is lost: to a kill, to Ctrl-C, or to a write that fails."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.questions import experiment, simulate

SMALL = ["run", "perceptron", "--dim", "20", "--at", "1,2", "--seeds", "2"]
# The command, slowed to a crawl on any machine, and killed once it has written a checkpoint.
DYING = """
import os, signal, time
from sgdcurves.cli.main import main
from sgdcurves.engines import driver
from sgdcurves.questions import checkpoint

extended, write = driver.Trace.extended, checkpoint.Checkpoint._write
driver._SECONDS_PER_SLICE, checkpoint._LEAST_SECONDS = 1e-5, 0.0
driver.Trace.extended = lambda *given: time.sleep(0.05) or extended(*given)
checkpoint.Checkpoint._write = lambda self: write(self) or os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_a_killed_run_goes_on_to_the_numbers_of_an_unbroken_one(command):
    """benchmarks/checkpoints.py does this twenty times, at random moments."""
    settings = {"model": sg.Perceptron(100), "sgd": sg.SGD(1, momentum=0.5), "seeds": 1}
    until = 10_000
    flags = f"run perceptron --dim 100 --momentum 0.5 --seeds 1 --at 1,{until}".split()
    assert subprocess.run([sys.executable, "-c", DYING, *flags]).returncode == -signal.SIGKILL
    (checkpoint,) = Path().glob("results/checkpoint-*")
    with np.load(checkpoint) as kept:
        assert 0 < kept["0.state.clock"] < 100 * until
    assert "unfinished run with other settings" in command(*flags, "--lr", 2).err
    assert "Going on from" in command(*flags).err
    expected = sg.simulate(**settings, at=[1, until])
    xr.testing.assert_identical(sg.load("results/simulation.nc"), expected)
    assert {path.name for path in Path("results").iterdir()} == set(experiment.RUN_FILES)
    assert "--overwrite" in command(*flags).err


def test_an_unwritable_folder_is_found_before_the_work(command, monkeypatch):
    def full(**keywords):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(simulate, "run_seeds", None)
    Path("taken/curves.pdf").mkdir(parents=True)
    assert "curves.pdf is a folder" in command(*SMALL, "--out", "taken", "--overwrite").err
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert "No space left" in command(*SMALL).err


@pytest.fixture
def failing(monkeypatch, tmp_path):
    """The disk is full for the files that match a pattern."""
    patterns, replace = [], Path.replace

    def unless_full(draft, target):
        if any(target.match(pattern) for pattern in patterns):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", unless_full)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(experiment.RunFolder, "draw", lambda *results: None)
    return patterns


@pytest.mark.parametrize("name", ["*", "simulation.nc", "theory.csv"])
def test_after_a_failed_write_the_results_are_elsewhere(command, failing, name):
    failing.append(f"results/{name}")
    done = command(*SMALL)
    (spare,) = Path.cwd().glob("sgdcurves-*")
    assert done.status == 2
    assert f"The results are in {spare}" in done.err
    assert "measured" in done.out
    expected = sg.simulate(sg.Perceptron(20), sg.SGD(1), at=[1, 2], seeds=2)
    xr.testing.assert_identical(sg.load(spare / "simulation.nc"), expected)


def test_with_nowhere_to_write_the_checkpoint_keeps_the_runs(command, failing, monkeypatch):
    failing.append("*.nc")
    assert "The runs are kept in results/checkpoint-" in command(*SMALL).err
    failing.clear()
    monkeypatch.setattr(simulate, "Logbook", None)  # which any new work would need
    assert command(*SMALL).status == 0


def test_a_run_that_only_diverged_leaves_the_folder_free(command, failing):
    flags = "run committee --activation square --students 2 --teachers 2 --dim 20 --at 100 --lr"
    assert "Diverged" in command(*flags.split(), 50).err
    assert not Path("results").exists()


@pytest.mark.parametrize("during", ["simulate", "solve"])
def test_ctrl_c_spares_the_run_that_is_being_extended_in_place(command, monkeypatch, during):
    monkeypatch.setattr(experiment.RunFolder, "draw", lambda *results: None)
    flags = ["run", "perceptron", "--dim", "20", "--keep-state", "--out", "long"]
    assert command(*flags, "--at", "1,2").status == 0
    whole = {path: path.read_bytes() for path in Path("long").iterdir()}
    expected = sg.simulate(
        sg.Perceptron(20), sg.SGD(1), at=[3, 4], start=sg.load("long/simulation.nc")
    )
    flags += ["--start", "long", "--at", "3,4", "--overwrite"]
    ask = getattr(sg, during)

    def interrupted(*given, **keywords):
        raise sg.Interrupted(ask(*given, **keywords).isel(alpha=[0]).assign_attrs(partial=1))

    with monkeypatch.context() as patch:
        patch.setattr(sg, during, interrupted)
        with pytest.raises(KeyboardInterrupt):
            command(*flags)
    assert {path: path.read_bytes() for path in whole} == whole
    (kept,) = Path("long").glob("*/simulation.nc")
    assert sg.load(kept).alpha[0] == 3
    done = command(*flags)
    assert (done.status, "Wrote to long:" in done.out) == (0, True)
    xr.testing.assert_equal(sg.load("long/simulation.nc").error, expected.error)
    names = {f"{stem}.{ending}" for stem in ("simulation", "theory") for ending in ("nc", "csv")}
    assert {path.name for path in Path("long").iterdir()} == names
