import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.schedule_text import parse_schedule

SMALL = ["run", "softmax", "--dim", "30", "--until", "20", "--seeds", "2"]


def names(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_run_writes_prints_and_never_overwrites_unasked(command):
    done = command(*SMALL)
    assert done.status == 0
    assert all(word in done.out for word in ("measured", "theory", "law", "within 5%"))
    stems = "simulation", "theory", "law"
    data = {f"{stem}.{ending}" for stem in stems for ending in ("nc", "csv")}
    assert names("results") == data | {"curves.png", "curves.pdf"}
    expected = sg.simulate(sg.Softmax(3, 30), sg.SGD(1), 20, seeds=2)
    assert "--overwrite" in command(*SMALL, "--lr", "2").err
    xr.testing.assert_identical(sg.load("results/simulation.nc"), expected)

    again = command(*SMALL, "--lr", "linear:1,20", "--overwrite", "--json")
    assert "No late-time law applies" in json.loads(again.out)["notes"][-1]
    assert "law.nc" not in names("results")

    assert command("plot", "results").status == 2
    assert command("plot", "results", "--out", "mine.svg", "--quantities", "error").status == 0
    assert "<svg" in Path("mine.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lr -1", "lr must be zero or positive"),
        ("--lr nan", "finite"),
        ("--lr -inf", "finite"),
        ("--lr power:1,2", "power:LR,SCALE,EXPONENT"),
        ("--lr fast", "must be a number, a CSV file"),
        ("--lr missing.csv", "missing.csv"),
        ("--classes 2.7", "whole number"),
        ("--classes 1", "at least 2"),
        ("--dim 2", "at least classes"),
        ("--seeds 1.5", "whole number"),
        ("--until 1e14", "past the limit"),
        ("--until 10 --at 1,2", "not both"),
        ("--clases 3", "--classes"),
    ],
)
def test_bad_flags_get_one_line_and_write_nothing(command, flags, cause):
    done = command("run", "softmax", *flags.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err
    assert not names(".")


def test_rates(tmp_path):
    assert parse_schedule("power:2,200,0.5") == sg.schedules.power(2, 200, 0.5)
    assert parse_schedule("steps:0=0.1,5e3=1.1") == sg.schedules.steps([0, 5000], [0.1, 1.1])
    (tmp_path / "lr.csv").write_text("alpha,lr\n0,2\n10,1\n")
    assert parse_schedule(str(tmp_path / "lr.csv")) == sg.schedules.table([0, 10], [2, 1])
    (tmp_path / "lr.csv").write_text("alpha,lr\n10,2\n0,1\n")
    with pytest.raises(sg.InputError, match="10 is followed by 0"):
        parse_schedule(str(tmp_path / "lr.csv"))


def test_help_imports_nothing_heavy():
    code = "import sys, sgdcurves.cli.main as m; m.execute(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "scipy", "xarray", "matplotlib"} & set(loaded)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_points(tmp_path, stop):
    flags = ["run", "softmax", "--dim", "20", "--at", "0,1,1e12", "--out", tmp_path]
    with subprocess.Popen(
        [sys.executable, "-m", "sgdcurves", *flags], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            next(line for line in process.stderr if "left" in line)
            time.sleep(0.5)
            for _ in range(3):  # an impatient user
                process.send_signal(stop)
                time.sleep(0.02)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    kept = sg.load(tmp_path / "simulation.nc")
    assert (kept.partial, kept.alpha.values.tolist()) == (1, [0, 1])
    assert pd.read_csv(tmp_path / "simulation.csv").partial.all()
