"""Sweeps of optimisers, of a user's own models, and of runs that stop or go on."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.results.points import split_points
from sgdcurves.results.storage import to_csv

RULES = """
import sgdcurves as sg

def signal(u, t, noise, out, context):
    out[0] = context.params.gain * (u[0] - t[0])

def risk(Q, M, P):
    return Q[0, 0] - 2 * M[0, 0] + 1

model = sg.Custom(signal, 1, 1, 30, params={"gain": 1, "rate": 0}, metrics={"risk": risk})
"""
PERCEPTRON = {"kind": "perceptron", "dim": 20}


def test_optimisers_with_the_same_options_do_not_share_lanes(sweep):
    lr = {"kind": "warmup", "until": 1, "lr": {"kind": "cosine", "lr": 2, "until": 4}}
    grid = {"sgd.kind": ["sgd", "adam"], "sgd.lr.factor": [0.5, 1]}
    run = {"at": [2], "seeds": 2, "engine": "weights"}
    result = sweep({"model": PERCEPTRON, "sgd": {"lr": lr}, "run": run, "grid": grid})
    half = sg.schedules.warmup(sg.schedules.cosine(1, 4), 1)
    for sgd in sg.SGD(half), sg.Adam(half):
        alone = sg.simulate(sg.Perceptron(20), sgd, **run)
        np.testing.assert_array_equal(result.error.sel(kind=sgd.kind, factor=0.5), alone.error)


def test_the_params_of_a_user_s_file_with_a_stop(command, jobs):
    Path("work").mkdir()
    Path("work/rules.py").write_text(RULES)
    Path("work/grid.toml").write_text(
        '[model]\nkind = "rules.py:model"\n[sgd]\nlr = 1\n'
        '[run]\nuntil = 10\nseeds = 3\nstop = ["risk", 0.1]\n'
        '[grid]\n"model.params.gain" = [0.01, 0.5, 1]\n"model.params.rate" = [0]\n'
    )
    table = json.loads(command("sweep", "work/grid.toml", "--json").out)["table"]
    assert [row["stopped"] for row in table] == [0, 3, 3]
    result, namespace = sg.load("results/sweep.nc"), {"__name__": "__main__"}
    exec(RULES, namespace)
    alone = sg.simulate(namespace["model"], sg.SGD(1), 10, seeds=3, stop=("risk", 0.1))
    for name in "risk", "stopped_at":
        np.testing.assert_array_equal(result[name].sel(gain=1, params_rate=0), alone[name])
    mean = sg.plot(result).axes[0].lines[-1].get_ydata()
    np.testing.assert_allclose(mean, [np.nan, *result.stopped_at.mean("seed").values.flat[1:]])

    jobs.clear()
    xr.testing.assert_identical(sg.sweep("work/grid.toml", "results", plot=False), result)
    assert not jobs
    Path("work/rules.py").write_text(RULES.replace("(u[0] - t[0])", "(u[0] - t[0]) / 2"))
    sg.sweep("work/grid.toml", "results", plot=False)
    assert sum(len(job.lanes) for job in jobs) == 9


def test_cooldowns_branch_from_a_point_of_another_sweep(sweep, tmp_path, jobs):
    sgd, run = {"lr": 1, "momentum": 0.5}, {"at": [1], "seeds": [4, 9], "keep_state": True}
    grid = {"model.dim": [20, 30], "run.engine": ["weights", "overlaps"]}
    spec = {"model": PERCEPTRON, "sgd": sgd, "run": run, "grid": grid}
    sweep(spec)
    jobs.clear()
    first = sweep(spec)  # from the store
    assert not jobs
    assert len(to_csv(first).splitlines()) == 1 + 4 * 2
    drops = [sg.schedules.steps([0, 1], [1, late]) for late in (0.1, 0.5)]
    for engine in grid["run.engine"]:
        sg.save(first.sel(dim=20, engine=engine), tmp_path / "start.nc")
        later = {"run": {"at": [2], "start": tmp_path / "start.nc"}, "grid": {"sgd.lr": drops}}
        for point, lr in zip(split_points(sweep(spec | later)), drops, strict=True):
            model, optimiser = sg.Perceptron(20), sg.SGD(lr, momentum=0.5)
            whole = sg.simulate(model, optimiser, at=[1, 2], seeds=[4, 9], engine=engine)
            np.testing.assert_array_equal(point.error[:, 0], whole.error[:, 1])
    with pytest.raises(sg.InputError, match="choose one of its points"):
        sg.simulate(sg.Perceptron(20), sg.SGD(1), 2, start=first)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"run": {"until": 1, "stop": ["risk", 1]}}, "not a variable here"),
        ({"run": {"until": 1, "stop": {"value": 1}}}, "needs variable"),
        ({"run": {"until": 1, "start": "nowhere.nc"}}, "cannot read"),
        ({"sgd": {"kind": "adam", "lr": 1, "momentum": 0.9}}, "'momentum' is not a key"),
        ({"model": {"kind": "nowhere.py:model"}}, "cannot read"),
    ],
)
def test_bad_options_are_refused_before_any_run(sweep, jobs, tables, cause):
    with pytest.raises(sg.InputError, match=cause):
        sweep({"model": PERCEPTRON, "sgd": {"lr": 1}, "run": {"until": 1}} | tables)
    assert not jobs


def test_features_in_memory_are_refused_with_the_fix(sweep):
    x = np.sin(np.arange(120.0) ** 2).reshape(40, 3)
    with pytest.raises(sg.InputError, match="reads features from a file"):
        sweep({"model": sg.Features(x, x.argmax(1)), "sgd": {"lr": 1}, "run": {"until": 1}})


def test_a_rate_may_be_text_as_for_the_command(sweep, tmp_path):
    (tmp_path / "rates.csv").write_text("alpha,lr\n0,2\n10,1\n")
    file = tmp_path / "rates.toml"
    tables = 'model = {kind = "perceptron", dim = 20}\nrun = {at = [5, 10], seeds = 2}\n'
    file.write_text(tables + 'grid = {"sgd.lr" = ["cosine:2,10", "0.5*rates.csv", "0.5"]}')
    result = sweep(file)
    rates = sg.schedules.cosine(2, 10), 0.5 * sg.schedules.table([0, 10], [2, 1]), 0.5
    for text, lr in zip(["cosine:2,10", "0.5*rates.csv", "0.5"], rates, strict=True):
        alone = sg.simulate(sg.Perceptron(20), sg.SGD(lr), at=[5, 10], seeds=2)
        assert (result.error.sel(lr=text).values == alone.error.values).all()
    file.write_text(tables + 'sgd = {lr = "cosine:2"}')
    with pytest.raises(sg.InputError, match="lr cosine:2 needs its end"):
        sweep(file)
