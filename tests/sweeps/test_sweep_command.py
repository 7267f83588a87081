import json
from pathlib import Path

import pytest

import sgdcurves as sg

GOOD = """[model]
kind = "perceptron"
dim = 30
[sgd]
lr = 1
[run]
until = 10
seeds = 2
[grid]
"sgd.lr" = [0.1, 1]
"""
AXIS = '"sgd.lr" = [0.1, 1]'


@pytest.fixture
def sweep_file(command):
    def run(text, *flags):
        Path("a.toml").write_text(text)
        return command("sweep", "a.toml", "--out", "out", "--threads", 1, *flags)

    return run


def test_a_dry_run_estimates_and_writes_nothing(sweep_file):
    report = json.loads(sweep_file(GOOD, "--dry-run", "--json").out)
    assert (report["points"], report["missing"]) == (2, 4)
    assert report["seconds"] > 0
    long = sweep_file(GOOD.replace("until = 10", "until = 1e13"), "--dry-run")
    assert long.status == 0
    assert "days on 1 thread" in long.out
    assert not Path("out").exists()


def test_the_result_is_saved_drawn_and_printed(sweep_file):
    done = sweep_file(GOOD.replace(AXIS, "run.until = [2, 10]"), "--json")
    report, result = json.loads(done.out), sg.load("out/sweep.nc")
    assert done.status == 0
    assert [(row["at"], row["alpha"]) for row in report["table"]] == [
        ({"until": 2}, 2),
        ({"until": 10}, 10),
    ]
    assert report["table"][0]["error"]["mean"] == result.error.sel(until=2, alpha=2).mean()
    assert Path("out/sweep.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/sweep.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("rates", ["[0.01, 1e9]", "[1e9]"])
def test_a_failed_point_shows_in_the_status(sweep_file, rates):
    model = '"committee"\nstudents = 2\nteachers = 2\nactivation = "square"'
    done = sweep_file(GOOD.replace('"perceptron"', model).replace("[0.1, 1]", rates))
    assert done.status == 1
    assert "At lr = 1e+09: Diverged" in done.out
    assert sg.load("out/sweep.nc").failed == 1


def test_a_folder_of_something_else_is_left_alone(sweep_file):
    Path("out").mkdir()
    Path("out/sweep.png").write_text("mine")
    assert "no sweep wrote it" in sweep_file(GOOD).err
    assert sweep_file(GOOD, "--dry-run", "--overwrite").status == 0
    Path("out/format.json").write_text('{"format_version": 99}')
    assert "upgrade sgdcurves" in sweep_file(GOOD).err
    assert Path("out/sweep.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[model]", "[modle]", "did you mean 'model'?"),
        ("kind", "knd", "did you mean 'kind'?"),
        ("perceptron", "perceptorn", "did you mean 'perceptron'?"),
        ("dim", "dims", "did you mean 'dim'?"),
        ("lr = 1", "momentun = 0.9", "did you mean 'momentum'?"),
        ("until", "untill", "did you mean 'until'?"),
        ("sgd.lr", "sdg.lr", "did you mean 'sgd'?"),
        ("sgd.lr", "sgd.btach", "did you mean 'batch'?"),
        ("sgd.lr", "lr", "must begin with its table"),
        ("sgd.lr", "sgd.lr.exponent", "sgd.lr is 1; make that a table"),
        ("sgd.lr", "run.seeds", "cannot be swept"),
        ("sgd.lr", "sgd", "must list tables"),
        ("[0.1, 1]", '[{kind = "power", lr = 1, scale = 1, exponnt = 1}]', "mean 'exponent'?"),
        ("[0.1, 1]", '[{kind = "cosine", lr = 1}]', "needs until"),
        ("dim = 30", "", "needs dim"),
        ("until = 10", "", "needs until"),
        ("dim = 30", "dim = ", "line 3"),
        ("[0.1, 1]", "[0.1, 1", "line 10"),
        ("[0.1, 1]", "[]", "sgd.lr in [grid] is empty"),
        ("[0.1, 1]", "0.1", "must be a list"),
        ("[0.1, 1]", "[1, 1.0]", "2 times"),
        ("[0.1, 1]", "[1, -1]", "at lr = -1: lr must be zero or positive"),
        ("[0.1, 1]", "[1, nan]", "finite"),
        ("[0.1, 1]", "[1, 2026-01-01]", "must be a number"),
        ("[0.1, 1]", str(list(range(10_001))), "10,001 points, past the limit of 10,000"),
        ("2\n[grid]", f"1e5\n[grid]\nsgd.batch = {list(range(1, 7))}", "limit of 1,000,000"),
        ("2\n[grid]", f"1e5\n[grid]\nsgd.batch = {list(range(1, 6))}", "GB of memory"),
        (AXIS, f"{AXIS}\nsgd.lr = [2]", "twice"),
        ('"perceptron"\ndim = 30', '"features"\npath = "no.npz"', "no.npz"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_is_refused_before_any_run(sweep_file, old, new, message):
    done = sweep_file(GOOD.replace(old, new).replace("until = 10", "until = 1e9"))
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert not Path("out").exists()


def test_what_is_no_toml_file_is_refused(command):
    Path("binary").write_bytes(b"\x89HDF\xff")
    assert "cannot read" in command("sweep", "absent.toml").err
    assert "not UTF-8" in command("sweep", "binary").err
