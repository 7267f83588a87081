"""A `Features` run as an engineer meets it: its head, its error bars and its units."""

import json

import numpy as np
import pytest

import sgdcurves as sg


def rows(count=1200, gap=2.0):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=count)
    x = rng.standard_normal((count, 10)) + gap * np.eye(3, 10)[y]
    return x * np.geomspace(0.1, 10, 10) + 4, y


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, ["b", "é", "a"]),
        ({"bias": True, "components": 9}, [7, 3, 5]),
        ({"whiten": False, "bias": True}, [True, False, False]),
    ],
)
def test_a_runs_head_has_its_error_and_loss_on_raw_rows(settings, names, tmp_path):
    x, y = rows()
    y = np.array(names)[y]
    model = sg.Features(x[:800], y[:800], test=(x[800:], y[800:]), **settings)
    runs = sg.simulate(model, sg.SGD(0.05, average=True), at=[80], seeds=[0, 5], keep_state=True)
    sg.save(runs, tmp_path / "runs.nc")
    for result in runs, sg.load(tmp_path / "runs.nc"), runs.sel(seed=5):
        sg.Head.from_run(result, seed=5).save(tmp_path / "head")
        head, end = sg.Head.load(tmp_path / "head"), runs.sel(seed=5, alpha=80)
        assert head.classes_.tolist() == sorted(set(names))
        assert 1 - head.score(x[800:], y[800:]) == pytest.approx(float(end.error))
        own = head.predict_proba(x[800:])[y[800:, None] == head.classes_]
        assert -np.log(own).mean() == pytest.approx(float(end.loss), rel=1e-4)
    with pytest.raises(sg.InputError, match=r"seed is 1, but the runs have \[0, 5\]"):
        sg.Head.from_run(runs, seed=1)


def test_a_result_without_weights_has_no_head():
    runs = sg.simulate(sg.Features(*rows()), sg.SGD(0.1), at=[1], seeds=1)
    for wrong, words in (runs, "keep_state=True"), (runs.error, "a whole result"):
        with pytest.raises(sg.InputError, match=words):
            sg.Head.from_run(wrong)


@pytest.mark.parametrize("gap", [2.0, 30.0])
def test_the_table_is_in_epochs_and_counts_the_test_rows(command, gap):
    x, y = rows(gap=gap)
    np.savez("rows.npz", x=x, y=y)
    flags = "run", "features", "rows.npz", "--torch-lr", 0.01, "--epochs", 2, "--overwrite"
    told = json.loads(command(*flags, "--json").out)
    last = {row["quantity"]: row for row in told["table"]}
    error = last["error"]
    assert (error["epochs"], error["examples"], error["torch_lr"]) == (2, 2160, pytest.approx(0.01))
    binomial = np.sqrt(error["measured"] * (1 - error["measured"]) / 120)
    assert error["stderr"] == pytest.approx(max(binomial, 1 / 120), rel=0.15)
    assert told["diagnosis"]["reachable"] == pytest.approx(error["measured"], abs=0.04)
    assert "train_error" in last
    runs = sg.load("results/simulation.nc")
    assert sg.compare(runs, runs).stderr.sel(quantity="error")[-1] == pytest.approx(error["stderr"])
    ax = sg.plot(runs).axes[0]
    assert (ax.get_xlabel(), ax.lines[0].get_xdata()[-1]) == ("epochs of 1,080 examples", 2)


def test_a_run_with_adam_and_a_warm_up_gets_a_verdict():
    model = sg.Features(*rows(6000), test=0.5)
    runs = sg.simulate(model, sg.Adam(sg.schedules.warmup(10.0, 30)), at=[300], seeds=2)
    assert sg.diagnose(runs, model).regime == "SGD noise"
