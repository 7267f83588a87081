import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import sgdcurves as sg
from sgdcurves.forecast import power_law
from sgdcurves.forecast.curve import checked_run

STEPS = np.geomspace(1e4, 1e8, 41)
LAW = 2 * STEPS ** (-1 / 3) + 0.01


def on_steps(values, steps=STEPS):
    return xr.DataArray(values, {"step": steps})


def noisy(values, size, seed=0):
    return values * np.exp(size * np.random.default_rng(seed).standard_normal(np.shape(values)))


@pytest.mark.parametrize("steps", [STEPS, np.geomspace(1e4, 1e8, 9), np.linspace(1e4, 1e8, 5000)])
def test_one_third_and_its_floor_come_back(steps):
    fit = sg.fit(on_steps(2 * steps ** (-1 / 3) + 0.01, steps))
    assert (fit.exponent, fit.floor) == pytest.approx((1 / 3, 0.01), rel=1e-3)
    assert (fit.until, fit.forecast) == pytest.approx((1e9, 0.012), rel=1e-3)
    assert fit.exponent_interval[0] < 1 / 3 < fit.exponent_interval[1]
    assert fit.forecast_interval[0] < 0.012 < fit.forecast_interval[1]
    assert fit.regime == "nearing a floor"


@settings(max_examples=15, phases=[Phase.explicit, Phase.generate])  # shrinking would take minutes
@example(exponent=0.109375, floor=0.2, step_unit=1, unit=1)
@given(
    exponent=st.floats(0.1, 1.5),
    floor=st.sampled_from([0, 0.2, 2]),
    step_unit=st.floats(1e-6, 1e6),
    unit=st.floats(1e-6, 1e6),
)
def test_any_exact_law_comes_back_in_any_units(exponent, floor, step_unit, unit):
    fit = sg.fit(on_steps(unit * ((STEPS / 1e8) ** -exponent + floor), step_unit * STEPS))
    assert (fit.exponent, fit.floor / unit) == pytest.approx((exponent, floor), rel=1e-3)
    assert fit.forecast == pytest.approx(unit * (10**-exponent + floor), rel=1e-3)


def test_the_posterior_is_that_of_plain_sampling_with_full_covariances():
    steps = STEPS[-11:]
    time, logs = np.log(steps / 1e8), np.log(noisy((steps / 1e8) ** -0.6 + 1, 0.01))
    rng, count = np.random.default_rng(0), 20_000
    families = np.array([*power_law._FAMILIES])
    free = rng.choice(families, count, p=[*power_law._FAMILIES.values()]).T[:, :, None]
    p = 0.5 * np.exp(0.7 * rng.standard_normal((count, 1)))
    f, offset = free[1] * rng.random((count, 1)), free[2] * 0.3 * rng.random((count, 1))
    left = np.diff(logs - np.log(f + (1 - f) * ((steps / 1e8 + offset) / (1 + offset)) ** -p))
    white, walk = np.diff(np.eye(11), axis=0), np.diag(np.diff(time) * np.exp(-time[1:]))
    weights = sum(
        multivariate_normal(cov=noise**2 * (white @ white.T + ratio**2 * walk)).pdf(left)
        for noise in power_law._NOISES[10:-3]
        for ratio in power_law._WALKS_OVER_NOISE
    )
    law = power_law.fit_power_law(power_law.Points(time, logs, np.ones(11)))
    for fast, slow in (law.shape.exponent, p), (law.shape.floor, f):
        mean = np.average(slow[:, 0], weights=weights)
        deviation = np.average((slow[:, 0] - mean) ** 2, weights=weights) ** 0.5
        assert fast.mean() == pytest.approx(mean, abs=0.2 * deviation)
        assert fast.std() == pytest.approx(deviation, rel=0.2)


def test_a_floor_that_keeps_sinking_stays_in_the_interval():
    """A sum of two powers looks like the steeper one on a floor."""
    values = 3 * (STEPS / 1e8) ** -0.1 + 0.3 * (STEPS / 1e8) ** -1.0
    fit = sg.fit(on_steps(noisy(values, 0.002)))
    assert fit.forecast_interval[0] < 3 * 10**-0.1 + 0.03 < fit.forecast


def test_the_image_curves_are_extrapolated_as_well_as_promised(shared):
    table, errors = pd.read_csv(shared / "curves" / "revisiting" / "vision.csv"), []
    for _, curve in table.groupby(["Task", "Model"]):
        seen, later = (
            curve[curve.Training == flag].groupby("Seen Examples").Loss.mean() for flag in (1, 0)
        )
        law = power_law.fit_power_law(power_law.binned(checked_run(seen, []), []))
        logs = law.forecast(np.log(later.index.to_numpy() / seen.index[-1]))[0]
        errors.append(np.sqrt(np.mean((logs - np.log(later)) ** 2)))
    assert len(errors) == 36
    assert np.mean(errors) < 0.040


@pytest.mark.parametrize(
    ("regime", "curve"),
    [
        ("power law", on_steps(noisy(STEPS**-0.5, 0.01))),
        ("floor", on_steps(noisy(0.2 + 1e4 / STEPS, 0.003))),
        ("transient", on_steps(np.exp(-((STEPS / 1e8) ** 0.7)))),
        ("rising", on_steps(LAW + 1e-5 * STEPS**0.4)),
        ("unclear", on_steps(noisy(STEPS**-0.02, 0.5))),
        ("unclear", on_steps(np.arange(100, 200) ** -0.5, np.arange(100, 200))),
    ],
)
def test_the_regime_is_named(regime, curve):
    assert sg.fit(curve).regime == regime


def test_the_window_leaves_out_an_early_transient():
    fit = sg.fit(on_steps(np.minimum((STEPS / 1e6) ** -0.5, 1)))
    assert fit.window[0] >= 0.99e6
    assert (fit.exponent, fit.floor) == pytest.approx((0.5, 0))


def test_the_last_value_wins_where_no_law_helps():
    fit = sg.fit(on_steps(1e-5 * STEPS**0.4))
    assert (fit.form, fit.forecast) == ("last value", pytest.approx(1e-5 * 1e8**0.4, rel=1e-3))
    assert fit.exponent == pytest.approx(-0.4)
    assert fit.forecast_interval[1] > 1e-5 * 1e9**0.4


def test_until_moves_the_forecast_and_not_the_law():
    curve = on_steps(noisy(LAW, 0.01))
    near, far = sg.fit(curve, 2e8), sg.fit(curve, 1e11)
    assert (near.exponent, near.floor) == (far.exponent, far.floor)
    assert near.forecast > far.forecast
    assert np.divide(*near.forecast_interval) > np.divide(*far.forecast_interval)
    assert any("calibrated for ten times" in note for note in far.notes)


def test_a_result_is_averaged_over_its_seeds():
    runs = xr.DataArray([0.9 * LAW, 1.1 * LAW], {"seed": [0, 1], "alpha": STEPS})
    assert sg.fit(runs).forecast == pytest.approx(0.012, rel=1e-3)


def test_the_exact_theory_is_foretold():
    error = sg.solve(sg.Softmax(3, 100), sg.SGD(1.0), until=1e5).error
    fit = sg.fit(error.sel(alpha=slice(1e4)))
    assert fit.exponent == pytest.approx(1 / 3, abs=0.02)
    assert fit.forecast == pytest.approx(float(error[-1]), rel=0.03)


@given(
    st.lists(st.floats(0, 1e30) | st.just(np.nan), min_size=8, max_size=30),
    st.lists(st.floats(1e-9, 1e12), min_size=30, max_size=30, unique=True),
)
@example([1.0] * 5 + [5e-324, 1e15, 1.0], range(1, 31))
@example([5e-324] * 6 + [1e15] + [5e-324] * 7, range(1, 31))
@example(list(LAW[:30]), STEPS)
def test_any_curve_gets_finite_numbers_or_a_refusal(values, steps):
    steps = np.array(steps[: len(values)])
    try:
        fit = sg.fit(on_steps(values, steps))
    except sg.InputError:
        is_sound = np.all(np.diff(np.log(steps)) > 0.1) and np.all(np.diff(values) < 0)
        assert not (is_sound and min(values) > 1e-9 and steps[0] >= 1)
        return
    assert np.isfinite([fit.floor, *fit.exponent_interval, *fit.forecast_interval]).all()
    assert fit.forecast_interval[0] <= fit.forecast <= fit.forecast_interval[1]
    assert fit.exponent_interval[0] <= fit.exponent <= fit.exponent_interval[1]


@settings(max_examples=15)
@given(st.floats(0.1, 1.5), st.floats(0, 1), st.floats(1e-6, 1e6), st.integers(12, 41))
def test_any_falling_curve_gets_a_forecast(exponent, floor, scale, count):
    values = scale * ((STEPS[:count] / STEPS[0]) ** -exponent + floor)
    assert (
        scale * floor / 2 <= sg.fit(on_steps(values, STEPS[:count])).forecast <= values[-1] * 1.01
    )


@pytest.mark.parametrize(
    ("curve", "until", "message"),
    [
        (on_steps(LAW)[:7], None, "too few points to fit: the curve has 7"),
        (on_steps(LAW), 1e6, "before the curve's last"),
        (on_steps(LAW), float("nan"), "finite"),
        (on_steps(LAW - 0.02), None, "positive values"),
        (on_steps(0 * LAW), None, "zero throughout"),
        (on_steps(LAW, np.round(STEPS, -6)), None, "repeated"),
        (on_steps(LAW, 1.7e9 + np.arange(41)), None, "from the start of training"),
        (on_steps(LAW).expand_dims(lr=[1, 2]), None, "choose one curve"),
        (on_steps(LAW).to_dataset(name="error"), None, "not Dataset"),
    ],
)
def test_bad_curves_are_refused(curve, until, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(curve, until)


def write_log(name, values):
    rows = "".join(f"{step},{value}\n" for step, value in zip(STEPS, values, strict=True))
    Path("log.csv").write_text(f"step,{name}\n{rows}")


def test_the_command_prints_draws_and_overwrites_nothing(command):
    write_log("val_acc", 100 * (1 - LAW))
    done = command("fit", "log.csv", "--metric", "acc", "--until", "8e9")
    assert "nearing a floor" in done.out
    assert re.search(r"ceiling +99 +\S+ to \S+\n.*\nforecast at 8e\+09 +98.9 ", done.out)
    assert "accuracy in percent" in done.out
    assert Path("results/fit.png").read_bytes().startswith(b"\x89PNG")
    again = command("fit", "log.csv", "--metric", "acc")
    assert (again.status, "--overwrite" in again.err) == (2, True)


def test_names_from_a_log_stay_text(command):
    name = r"=1+1 $\nosuchcommand$"
    write_log(name, LAW)
    printed = json.loads(command("fit", "log.csv", "--metric", name, "--json").out)
    assert (printed["metric"], printed["floor"]) == (name, pytest.approx(0.01, rel=1e-3))
    rows = list(csv.DictReader(Path("results/fit.csv").read_text().splitlines()))
    assert {row["metric"] for row in rows} == {"'" + name}
    assert float(rows[-1]["high"]) == printed["forecast_interval"][1]


def test_saved_tables_guard_names_and_leave_numbers(tmp_path):
    result = xr.Dataset({"@sum": ("run", [-1.5, 2, 3])}, {"run": ["=1+1", "-2", "a\r+b"]})
    sg.save(result, tmp_path / "table.csv")
    expected = b"run,'@sum\n'=1+1,-1.5\n-2,2.0\n\"a\n+b\",3.0\n"
    assert (tmp_path / "table.csv").read_bytes() == expected


@pytest.mark.parametrize("where", [-1, -2, 50])
def test_a_spike_does_not_move_the_forecast(where):
    steps = np.arange(10, 1001, 10)
    values = noisy(6 * steps**-0.3 + 0.5, 0.005)
    values[where] *= 8
    fit = sg.fit(on_steps(values, steps))
    assert fit.forecast == pytest.approx(6 * 1e4**-0.3 + 0.5, rel=0.05)
    assert f"the first at step {steps[where]}." in fit.notes[1]


def test_a_few_more_mistakes_on_a_small_test_set_are_no_spike():
    mistakes = np.ones(41)
    mistakes[:10], mistakes[30] = np.arange(11, 1, -1), 3
    assert not any("Spikes" in note for note in sg.fit(on_steps(mistakes / 1000)).notes)


def test_a_seed_that_ends_early_leaves_no_jump():
    values = np.outer([1, 1.1, 2], STEPS**-0.3)
    values[2, 35:] = np.nan
    fit = sg.fit(xr.DataArray(values, {"seed": [0, 1, 2], "step": STEPS}))
    assert fit.exponent == pytest.approx(0.3)
    assert "Seeds that end early are left out: 1 of 3." in fit.notes


def test_a_transient_may_stop_at_once_or_fall_twice_as_far():
    curve = on_steps(np.exp(-((STEPS / 1e8) ** 0.7)))
    fit = sg.fit(curve)
    low, high = fit.forecast_interval
    assert low < fit.forecast**2 / curve[-1] < curve[-1] < high


def test_a_notebook_shows_the_table_and_names_stay_text():
    page = sg.fit(on_steps(LAW).rename("<script>"))._repr_html_()
    assert "<td>forecast at 1e+09</td><td>0.012</td>" in page
    assert "&lt;script&gt;" in page


def test_a_logged_spike_is_left_out():
    fit = sg.fit(sg.read_log(Path(__file__).parents[1] / "faults" / "spike.csv", "loss"))
    assert fit.forecast == pytest.approx(0.88, rel=0.05)
