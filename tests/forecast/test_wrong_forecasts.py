"""Runs that a law can get badly wrong. Each gets an interval that covers it, or a refusal."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plain_schedule_law import END, LAW, PEAK, logged

import sgdcurves as sg

FAULTS = Path(__file__).parents[1] / "faults"
PEAKS = 0.001, 0.003, 0.01, 0.03, 0.1


def swept(peak, cut, metric="val_loss"):
    return sg.read_log(FAULTS / "sweep" / f"cos_{peak}.log", metric).sel(step=slice(cut))


def covers(fit, truth):
    return fit.forecast_interval[0] < truth < fit.forecast_interval[1]


@pytest.fixture(scope="module")
def half_a_cosine():
    return sg.fit(swept(0.01, 2000))


def test_a_falling_rate_goes_on_falling(half_a_cosine):
    fit = half_a_cosine
    assert (fit.until, fit.forecast) == (4000, pytest.approx(1.991, rel=0.01))
    assert covers(fit, 1.991)
    assert any("a cosine decay to 0 at step 4000" in note for note in fit.notes)
    held = sg.fit(swept(0.01, 2000), 4000, schedule="constant")
    assert held.path.lr[-1] == held.curve.lr[-1]
    assert held.forecast > 1.02 * fit.forecast


def test_no_floor_or_share_is_printed_without_an_interval(half_a_cosine):
    text = str(half_a_cosine)
    assert re.search(r"\nfloor +[\d.]+ +[\d.]+ to [\d.]+\n", text)
    assert re.search(r"% \([\d.]+% to [\d.]+%\) is floor", text)


def test_a_perplexity_is_the_exponential_of_its_loss(half_a_cosine):
    fit = sg.fit(swept(0.01, 2000, "val_ppl"))
    assert fit.forecast == pytest.approx(math.exp(half_a_cosine.forecast), rel=1e-3)
    assert fit.forecast_interval == pytest.approx(np.exp(half_a_cosine.forecast_interval), rel=1e-3)
    assert covers(fit, 7.324)


def test_a_drop_of_the_rate_leaves_no_false_floor(shared):
    run = pd.read_csv(shared / "curves" / "long-runs" / "200000_two_stage.csv")
    fit = sg.fit(run[run.step <= 1e5], schedule=sg.schedules.table(run.step, run.lr))
    truth = run.loss.iloc[-1]
    assert covers(fit, truth)
    assert fit.forecast == pytest.approx(truth, rel=0.015)
    assert fit.floor_interval[0] < fit.floor < truth


def test_noise_that_no_decay_has_shown_stays_in_the_floors_interval():
    """With m this small, most of the noise outlasts a drop of the rate to three tenths."""
    law = LAW | {"m": 0.35, "B": LAW["B"] * PEAK ** (LAW["m"] - 0.35)}
    fit = sg.fit(logged("drop", law), END)
    assert fit.floor_interval[0] < law["L0"] < fit.floor_interval[1]


@pytest.mark.parametrize(
    ("tail", "step"),
    [
        ([np.nan] * 20, 3050),
        ([np.inf], 4000),
        ([1e35], 4000),
        ([4.3] * 9, 3600),
        ([1e3, 1e9], 3950),
    ],
)
def test_a_run_that_has_diverged_gets_no_forecast(tail, step):
    curve = swept(0.01, 4000).copy()
    curve[-len(tail) :] = tail
    with pytest.raises(sg.InputError, match=f"diverged at step {step}"):
        sg.fit(curve)


def test_a_log_that_ends_in_nan_is_said_to_have_diverged(command):
    lines = (FAULTS / "sweep" / "cos_0.01.log").read_text().splitlines()
    lines[-20:] = [re.sub(r"loss [\d.]+", "loss nan", line) for line in lines[-20:]]
    Path("run.log").write_text("\n".join(lines) + "\n")
    done = command("fit", "run.log", "--metric", "val_loss")
    assert (done.status, done.out) == (2, "")
    assert "diverged at step 3050" in done.err


def test_a_table_that_ends_between_two_evaluations_has_not_diverged():
    step = np.arange(1, 210)
    table = pd.DataFrame({"step": step, "loss": np.where(step % 10, np.nan, 1 + step**-0.5)})
    assert sg.fit(table).window[1] == 200


def test_a_run_that_leaves_its_plateau_is_refused():
    with pytest.raises(sg.InputError, match="the schedule law does not fit"):
        sg.fit(swept(0.1, 3000))


def test_a_flat_run_is_left_out_by_name():
    with pytest.warns(UserWarning, match="Left out run 3: .* not learning"):
        fit = sg.fit([swept(peak, 2000) for peak in (0.003, 0.01, 0.1)])
    assert covers(fit, 1.991)


def test_a_new_run_has_a_stated_peak_and_the_best_logged_run_beside_it(command, unseen):
    logs = [FAULTS / "sweep" / f"cos_{peak}.log" for peak in PEAKS[:-1]]
    done = command("whatif", *logs, "--metric", "val_loss", "--new-run", "--until", 4000)
    peak, value = re.search(r"cosine to zero \(a new run\) +(\S+) +4000 +(\S+)", done.out).groups()
    assert (float(peak), float(value)) == (0.01, pytest.approx(1.991, rel=0.01))
    assert re.search(r"best logged: \S+cos_0.01.log +0.01 +4000 +1.991", done.out)


@pytest.mark.parametrize("rate", [None, "none"])
def test_a_run_that_overfits_names_its_best_step(rate):
    fit = sg.fit(sg.read_log(FAULTS / "overfit.log", "val_loss", lr_column=rate))
    assert fit.regime == "rising"
    assert "its best value was at step 200" in fit.notes[0]


@pytest.mark.parametrize("cut", [1300, 1500, 1790, 2100])
def test_a_loss_that_drops_at_each_epoch_is_refused_or_covered(cut):
    step = np.arange(10, 3001, 10)
    loss = (1 + 3 * step**-0.5) * 0.6 ** ((step - 1) // 600)
    scatter = np.exp(0.05 * np.random.default_rng(0).standard_normal(step.size))
    seen = pd.DataFrame({"step": step, "loss": loss * scatter, "lr": 1e-4 * (1 - step / 3000)})
    seen = seen[step <= cut]
    with pytest.raises(sg.InputError, match=r"does not fit.*drops at each epoch"):
        sg.fit(seen)
    assert covers(sg.fit(seen.drop(columns="lr"), 3000), loss[-1])


def test_an_error_that_is_all_noise_may_fall_far_in_the_last_steps_of_a_decay():
    rate = sg.schedules.cosine(4, until=1e4)
    run = sg.solve(sg.Softmax(3, 100), sg.SGD(rate), at=np.linspace(100, 1e4, 100))
    assert covers(sg.fit(run.error[:50], schedule=rate), run.error[-1])
