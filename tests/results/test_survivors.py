"""No mean is taken over the runs that are left, in any table, JSON or figure."""

import json

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.questions.experiment import RunFolder, summary_rows
from sgdcurves.sweeps.command import final_rows

SOME_STOP = ["run", "perceptron", "--dim=30", "--lr=.5", "--seeds=40", "--stop", "error=0.15"]


def test_where_only_some_runs_stop_their_mean_time_is_a_lower_bound(command, monkeypatch):
    monkeypatch.setattr(RunFolder, "draw", lambda *results: None)
    whole = json.loads(command(*SOME_STOP, "--until=50", "--json", "--out", "whole").out)["table"][
        -1
    ]
    assert (whole["quantity"], whole["stopped"]) == ("stopped_at", 40)
    assert whole["measured"] == pytest.approx(sg.load("whole/simulation.nc").stopped_at.mean())
    row = json.loads(command(*SOME_STOP, "--until=6", "--json").out)["table"][-1]
    times = sg.load("results/simulation.nc").stopped_at
    assert 0 < row["stopped"] == times.count() < 40
    assert (row["measured"], row["stderr"], row["theory_deviation"]) == (None, None, None)
    assert row["at_least"] == pytest.approx(times.fillna(6).mean())
    assert times.mean() < row["at_least"] < whole["measured"]
    lines = command(*SOME_STOP, "--until=6", "--overwrite").out.splitlines()
    assert f">{row['at_least']:#.4g}" in next(one for one in lines if one.startswith("stopped_at"))


@pytest.mark.parametrize("lost_at", [0, 1])
def test_a_mean_ends_where_the_first_run_is_lost(lost_at):
    model, sgd, at = sg.Perceptron(30), sg.SGD(1), [1, 2, 3]
    runs, theory = sg.simulate(model, sgd, at=at, seeds=3), sg.solve(model, sgd, at=at)
    for name in "error", "loss", "alignment", "residual":
        runs[name][1, lost_at:] = np.nan
    expected = runs.error.values.mean(axis=0)
    assert np.isfinite(expected).sum() == lost_at
    np.testing.assert_allclose(sg.compare(runs, theory).measured.sel(quantity="error"), expected)
    rows = summary_rows(runs, {"theory": theory})[:3]
    np.testing.assert_allclose([row["measured"] for row in rows], expected)
    np.testing.assert_allclose([row["theory"] for row in rows], theory.error)
    np.testing.assert_allclose(sg.plot(runs).axes[0].lines[0].get_ydata(), expected)


def test_a_sweep_gives_a_bound_where_only_some_runs_stop(command, tmp_path):
    (tmp_path / "stops.toml").write_text("""
        model = {kind = "perceptron", dim = 30}
        sgd = {lr = 0.5}
        run = {seeds = 40, stop = ["error", 0.15]}
        grid = {"run.until" = [6, 50]}
    """)
    printed = command("sweep", "stops.toml").out
    result = sg.load("results/sweep.nc")
    some, every = final_rows(result)
    assert 0 < some["stopped"] < every["stopped"] == 40
    assert np.isnan([some["stopped_at"]["mean"], some["error"]["mean"]]).all()
    bound = some["stopped_at"]["at_least"]
    assert bound == pytest.approx(result.stopped_at.sel(until=6).fillna(6).mean())
    assert every["stopped_at"]["mean"] == pytest.approx(result.stopped_at.sel(until=50).mean())
    assert f">{bound:#.4g}" in printed


def test_the_table_has_every_training_curve_and_no_spread():
    model, sgd = sg.Perceptron(30), sg.SGD(1)
    runs, theory = sg.simulate(model, sgd, at=[1], seeds=2), sg.solve(model, sgd, at=[1])
    runs = runs.assign(train_loss=runs.loss / 2, train_error=runs.error / 2)
    runs = runs.assign(train_risk=runs.loss, train_error_stderr=runs.error)
    rows = summary_rows(runs, {"theory": theory.assign(error_std=theory.error)})
    shown = "error train_error loss train_loss alignment residual train_risk"
    assert [row["quantity"] for row in rows] == shown.split()
    assert not [key for row in rows for key in row if key.endswith("_std")]
