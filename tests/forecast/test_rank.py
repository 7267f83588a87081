import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import sgdcurves as sg
from sgdcurves.forecast import rank

SWEEP = Path(__file__).parents[1] / "faults" / "sweep"
STEP = np.arange(100, 5001, 100)
AHEAD, FALLING = pd.Series(2 + 5 * STEP**-0.5, STEP), pd.Series(1 + 90 * STEP**-0.5, STEP)


def test_a_sweep_at_half_way_keeps_its_winner_and_stops_the_hopeless(command):
    for path in SWEEP.iterdir():
        Path(path.name).write_text("".join(path.read_text().splitlines(keepends=True)[:41]))
    Path("nan.log").write_text("".join(f"step {n}/4000 | val_loss nan\n" for n in STEP[:20]))
    logs = sorted(Path().glob("*.log"))
    done = command("rank", *logs, "--metric", "val_loss", "--schedule", "cosine", "--json")
    table = pd.DataFrame(json.loads(done.out)["table"]).set_index("run")
    assert list(table) == ["forecast", "low", "high", "chance_best", "keep"]
    assert [*table.index[[0, -2, -1]]] == ["cos_0.01.log", "cos_0.1.log", "nan.log"]
    assert table.low.iloc[0] < 1.991 < table.high.iloc[0]
    assert table.keep.iloc[0]
    assert not table.keep[["cos_0.001.log", "cos_0.1.log", "nan.log"]].any()
    assert table.chance_best.sum() == pytest.approx(1)
    assert re.search("No forecast for nan.log: .* the run diverged", done.err)
    assert pd.read_csv("results/rank.csv").run.tolist() == [*table.index]
    assert Path("results/rank.png").read_bytes().startswith(b"\x89PNG")


def test_one_export_may_hold_the_whole_sweep(command, unseen):
    runs = {"ahead - train/loss": AHEAD, "falling - train/loss": FALLING}
    runs |= {f"{name}__MIN": run for name, run in runs.items()}
    pd.DataFrame(runs).to_csv("export.csv", index_label="iteration")
    done = command("rank", "export.csv", "--metric", "train/loss", "--until", 50_000)
    assert re.search(r"\nfalling .* 100% +keep\nahead .* 0% +stop\n", done.out)


@pytest.mark.parametrize(
    "tail", [[np.nan] * 5, [np.inf], [50, 1e20, 1e38], [11.0] * 10, [30, 1e3, 1e5, 1e9]]
)
def test_a_run_that_has_diverged_comes_last_and_changes_nothing(tail):
    lost = FALLING / 2
    lost.iloc[-len(tail) :] = tail
    with pytest.warns(UserWarning, match="lost: the run diverged at step"):
        table = sg.rank({"lost": lost, "ahead": AHEAD, "falling": FALLING}, 50_000)
    assert table.keep.to_dict() == {"falling": True, "ahead": False, "lost": False}
    assert [*table.index] == ["falling", "ahead", "lost"]
    assert table.chance_best.tolist() == pytest.approx([1, 0, 0], abs=0.01)


def test_a_run_too_young_to_forecast_is_kept():
    with pytest.warns(UserWarning, match="young: too few points"):
        table = sg.rank({"young": FALLING.iloc[:3], "old": AHEAD}, 10_000)
    assert table.keep.all()
    assert table.forecast.isna().to_dict() == {"old": False, "young": True}


def test_each_run_may_have_its_own_schedule():
    curve = pd.DataFrame({"step": STEP, "loss": AHEAD.values, "lr": 1e-3})
    schedule = {"held": "constant", "cooled": "wsd"}
    table = sg.rank({"held": curve, "cooled": curve}, 10_000, schedule=schedule)
    assert [*table.index] == ["cooled", "held"]
    assert table.forecast["cooled"] == sg.fit(curve, 10_000, schedule="wsd").forecast


@pytest.mark.parametrize(
    ("peaks", "correlation"), [([1, 1], 0.9), ([1, 3], 0.3), ([np.nan, np.nan], 0.5)]
)
def test_the_chance_of_two_runs_is_that_of_their_difference(peaks, correlation):
    middle, deviation = np.array([[0.0], [0.01]]), 0.02
    values = np.exp(middle + 1.645 * deviation * np.array([0, -1, 1]))
    chance = ndtr(0.01 / deviation / np.sqrt(2 * (1 - correlation)))
    assert rank.chances_of_best(values, np.array(peaks))[0] == pytest.approx(chance, abs=0.015)


@given(st.lists(st.floats(1e-3, 1), min_size=1, max_size=20, unique=True))
def test_the_runs_kept_are_the_fewest_that_hold_the_chance(weights):
    chances = np.sort(weights)[::-1] / sum(weights)
    kept = chances[rank.kept(chances)]
    assert kept.sum() >= 0.95 > kept[kept > kept.min()].sum()


@pytest.mark.parametrize(
    ("curves", "keywords", "message"),
    [
        ([AHEAD], {}, "a dict from names to curves"),
        ({}, {}, "a dict from names to curves"),
        ({"a": AHEAD}, {"schedule": {"b": 1}}, "'b', which is not a run"),
        ({"a": AHEAD, "b": FALLING.rename("error")}, {}, "mix errors and losses"),
        ({"a": AHEAD, "b": -FALLING}, {}, "b: the curve is -"),
        ({"a": AHEAD * np.nan}, {}, "no run can be forecast. a: the run diverged"),
    ],
)
def test_bad_sweeps_are_refused(curves, keywords, message):
    with pytest.raises(sg.InputError, match=message):
        sg.rank(curves, **keywords)
