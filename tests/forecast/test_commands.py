import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plain_schedule_law import END, PEAK, WARMUP, logged

import sgdcurves as sg
from sgdcurves.forecast.curve import checked_run
from sgdcurves.forecast.run_schedule import schedule_of_run

HALF = logged("cooldown").sel(step=slice(END / 2))
TRUTH = float(logged("cooldown", scatter=0)[-1])


def write(curve=HALF, name="log.csv"):
    curve.to_dataframe().to_csv(name)


@pytest.mark.parametrize(
    ("text", "steps", "rates"),
    [
        ("constant", [WARMUP / 2, 600, END], [PEAK / 2, PEAK, PEAK]),
        ("linear:1,1000,warmup=0", [0, 250, 1000], [1, 0.75, 0]),
        ("cosine:lr=1,until=1100,warmup=100,final=0.2", [50, 100, 600, 1100], [0.5, 1, 0.6, 0.2]),
        ("wsd", [16_000, 18_000, END], [PEAK, PEAK / 2, 0]),
        ("WSD:decay=1000", [19_000, 19_500], [PEAK, PEAK / 2]),
        ("wsd:peak=1,warmup=0,decay=0.5", [0, 10_000, 15_000], [1, 1, 0.5]),
    ],
)
def test_shapes_take_what_they_lack_from_the_log(text, steps, rates):
    schedule = schedule_of_run(text, checked_run(HALF, []), END, END)
    assert schedule(steps) == pytest.approx(rates, rel=0.05)


def test_a_shape_and_its_file_give_one_forecast(command, unseen):
    write()
    Path("rates.csv").write_text("Step;Learning rate\n0;0\n500;0,0003\n16000;0,0003\n20000;0\n")
    common = "fit", "log.csv", "--metric", "loss", "--json", "--overwrite", "--schedule"
    named = json.loads(command(*common, "wsd", "--until", END).out)
    filed = json.loads(command(*common, "rates.csv").out)
    assert (named["form"], filed["until"]) == ("schedule law", END)
    assert named["forecast"] == pytest.approx(filed["forecast"], rel=1e-6)
    assert named["forecast"] == pytest.approx(TRUTH, rel=0.015)
    assert {"lr", "floor", "progress", "noise"} < set(pd.read_csv("results/fit.csv"))
    top, bottom, side = unseen[0].axes
    assert (top.get_ylabel(), bottom.get_ylabel()) == ("loss", "rate")
    assert [band.get_label() for band in side.collections] == ["floor", "progress to come", "noise"]


@pytest.mark.parametrize("schedule", [[], ["--schedule", "wsd"]])
def test_an_accuracy_is_shown_as_one_and_stored_as_an_error(command, unseen, schedule):
    write((100 - 20 * (HALF - 2.5)).rename("val_acc").where(HALF.step > 300, drop=True))
    done = command("fit", "log.csv", "--metric", "acc", "--until", END, *schedule)
    value, low, high = map(float, re.search(r"at 20000 +(\S+) +(\S+) to (\S+)", done.out).groups())
    assert 85 < low < value < high <= 100
    assert pd.read_csv("results/fit.csv").forecast.iloc[-1] == pytest.approx(1 - value / 100, 1e-3)
    bottom, top = unseen[0].axes[0].get_ylim()
    assert 0 <= bottom < value < top <= 100


def test_two_models_are_warned_of(command, unseen):
    write(logged("linear"), "a.csv")
    write(logged("linear") - 0.1, "b.csv")
    done = command("fit", "a.csv", "b.csv", "--metric", "loss")
    assert (done.status, done.err.count("\n")) == (0, 1)
    assert "do not fit one law" in done.err


def test_whatif_ranks_the_usual_futures_and_exports_the_best(command):
    write()
    printed = json.loads(command("whatif", "log.csv", "--metric", "loss", "--json").out)
    ends = {row["schedule"]: row["forecast"] for row in printed["table"]}
    assert min(ends, key=ends.get) == "best"
    assert ends["cool down now"] < ends["constant"] < HALF[-1]
    assert ends["cool down late"] == pytest.approx(TRUTH, rel=0.015)
    assert sum(printed["now"].values()) == pytest.approx(float(HALF[-1]), rel=1e-3)
    assert "instability" in printed["notes"][-1]
    assert set(pd.read_csv("results/whatif.csv").schedule) == set(ends)
    assert Path("results/whatif.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in command("whatif", "log.csv", "--metric", "loss").err
    exported = schedule_of_run("results/schedule.csv", checked_run(HALF, []), END, END)
    assert sg.fit(HALF, schedule=exported).forecast == pytest.approx(ends["best"], rel=1e-4)
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = runpy.run_path("results/scheduler.py", {"optimizer": optimizer})["scheduler"]
    steps = [0, 5000, 18_000]
    assert [scheduler.lr_lambdas[0](step) for step in steps] == pytest.approx(exported(steps))


def test_whatif_takes_a_schedule_that_the_log_did_not_follow_for_a_new_run(command, unseen):
    write(HALF.drop_vars("lr"))
    schedules = "--schedule", "wsd:until=15000", "--schedule", "cosine"
    done = command(
        "whatif", "log.csv", "--metric", "loss", "--so-far", "constant:3e-4,warmup=500", *schedules
    )
    assert re.search(
        r"\nwsd:until=15000 +0.0003 +15000 .*\ncosine \(a new run\) +0.0003 +20000 .*\nbest ",
        done.out,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit log.csv --schedule short.csv --until 2e4", "ends at step 15000, before --until"),
        ("fit log.csv --schedule negative.csv", "negative at step 15000"),
        ("fit log.csv --schedule unnamed.csv", "names the columns step and lr"),
        ("fit log.csv --schedule missing.csv", "missing.csv"),
        ("fit log.csv --schedule cosine --until 2e4", "contradicts the logged rates"),
        ("fit log.csv --schedule cosine", "add --until"),
        ("fit log.csv --schedule cosin", "constant, linear, cosine, wsd"),
        ("fit log.csv --schedule cosine:decay=3", "cannot take 'decay=3'"),
        ("fit log.csv --schedule cosine:-1,2e4", "zero or positive"),
        ("fit log.csv --schedule wsd:decay=3e4 --until 2e4", "must leave room"),
        ("fit log.csv --schedule wsd --until 2e4 --lr-column none", "needs its peak"),
        ("whatif log.csv --lr-column none", "--so-far"),
        ("whatif log.csv --until 5000", "no steps to plan"),
    ],
)
def test_bad_input_gets_one_line(command, arguments, message):
    write()
    Path("short.csv").write_text("step,lr\n500,3e-4\n15000,3e-4\n")
    Path("negative.csv").write_text("step,lr\n500,3e-4\n15000,-3e-4\n")
    Path("unnamed.csv").write_text("a,b\n500,3e-4\n")
    done = command(*arguments.split(), "--metric", "loss")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert not Path("results").exists()


def test_a_restarted_job_gives_the_clean_logs_forecast(tmp_path):
    table = HALF.to_dataframe()
    pd.concat([table.loc[:8000] + np.array([0, 0.01]), table.loc[6000:]]).to_csv(
        tmp_path / "log.csv"
    )
    table.loc[:5800, "loss"] += 0.01
    table.to_csv(tmp_path / "clean.csv")
    with pytest.warns(UserWarning, match="restart|back"):
        restarted = sg.read_log(tmp_path / "log.csv", "loss")
    clean = sg.read_log(tmp_path / "clean.csv", "loss")
    assert sg.fit(restarted, END, schedule=PEAK).forecast == pytest.approx(
        sg.fit(clean, END, schedule=PEAK).forecast
    )
