import functools
import math
import pickle
import warnings

import numpy as np
import pytest
import xarray as xr
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from plain_schedule_law import END, LAW, PEAK, STEPS, WARMUP, logged, plain_law, rates_of

import sgdcurves as sg
from sgdcurves.forecast import posterior
from sgdcurves.forecast.rates import Rates

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COOLDOWN = sg.schedules.table(*rates_of("cooldown"))


def truth(shape):
    return logged(shape, scatter=0)


def first_half(shape, **changes):
    return logged(shape, **changes).sel(step=slice(END / 2))


@pytest.fixture(scope="module")
def three():
    return sg.fit([logged(shape, seed=i) for i, shape in enumerate(["linear", "drop", "constant"])])


@pytest.fixture(scope="module")
def half():
    return sg.fit(first_half("cooldown"), schedule=COOLDOWN)


@pytest.mark.parametrize("shape", ["cooldown", "restart"])
def test_three_runs_predict_a_fourth(three, shape):
    other = truth(shape)
    other, predicted = other[4:], three.predict(other.step, other.lr)[4:]
    assert predicted.values == pytest.approx(other.values, rel=1.5e-3)
    assert ((predicted.low < other) & (other < predicted.high)).all()
    assert (predicted.floor + predicted.progress + predicted.noise).values == pytest.approx(
        predicted.values
    )


def test_the_fields_are_the_laws(three):
    assert (three.form, three.regime) == ("schedule law", "nearing a floor")
    assert three.exponent_interval[0] < LAW["p"] < three.exponent_interval[1]
    assert three.floor == three.parameters["L0"] == pytest.approx(LAW["L0"], rel=0.02)
    assert three.backtest["schedule law"] < three.backtest["last value"] / 5
    assert pickle.loads(pickle.dumps(three)).predict([END], PEAK) == three.predict([END], PEAK)


@pytest.mark.parametrize("shape", ["cooldown", "drop", "restart"])
def test_the_fast_law_is_the_plain_one_with_the_reported_parameters(three, shape):
    knots, rates = rates_of(shape)
    steps = np.union1d(knots, [3000, 10_300, 19_900, END])
    fast = three.predict(steps, np.interp(steps, knots, rates))[2:]
    slow = plain_law(three.parameters, knots, rates, fast.step.values)
    assert fast.values == pytest.approx(slow, rel=1e-4)


def test_a_rate_for_every_step_gives_what_its_corners_give(three):
    knots, rates = rates_of("restart")
    steps = np.arange(END + 1.0)
    dense = three.predict(steps, np.interp(steps, knots, rates))
    assert np.isfinite(dense).all()
    assert dense.sel(step=knots[2:]).values == pytest.approx(
        three.predict(knots, rates)[2:].values, rel=1e-4
    )


def test_half_a_run_foretells_its_cooldown_with_the_priors_doubt(half, three):
    low, high = half.forecast_interval
    end = float(truth("cooldown")[-1])
    assert (half.until, half.forecast) == (END, pytest.approx(end, rel=0.015))
    assert low < end < high
    known = three.predict(*rates_of("cooldown"))[-1]
    assert high - low > 2 * (known.high - known.low)
    assert any("leans on the prior" in note for note in half.notes)
    assert half.predict(*rates_of("cooldown"))[-1] == pytest.approx(half.forecast, rel=1e-3)


def test_a_measured_decay_overrules_the_prior():
    quiet = LAW | {"B": LAW["B"] / 3}
    fit = sg.fit([logged("drop", quiet), logged("constant", quiet, seed=1)])
    end = float(logged("cooldown", quiet, scatter=0)[-1])
    assert fit.predict(*rates_of("cooldown"))[-1] == pytest.approx(end, rel=2e-3)


@settings(max_examples=4)
@given(*[st.floats(1e-4, 1e4)] * 3)
def test_no_unit_matters(half, step_unit, rate_unit, unit):
    curve = first_half("cooldown")
    curve = (unit * curve).assign_coords(
        step=step_unit * curve.step.values, lr=("step", rate_unit * curve.lr.values)
    )
    knots, rates = rates_of("cooldown")
    fit = sg.fit(curve, schedule=sg.schedules.table(step_unit * knots, rate_unit * rates))
    assert fit.forecast / unit == pytest.approx(half.forecast, rel=1e-3)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda step: PEAK * min(step / WARMUP, 1, (END - step) / 4000),
        sg.schedules.table([16_000, END], [PEAK, 0]),
    ],
    ids=["a function of one number", "the future alone"],
)
def test_any_form_of_the_schedule_will_do(half, schedule):
    fit = sg.fit(first_half("cooldown"), END, schedule=schedule)
    assert fit.forecast == pytest.approx(half.forecast, rel=1e-4)


def test_the_schedule_stands_in_for_a_rate_that_was_not_logged(half):
    fit = sg.fit(first_half("cooldown").drop_vars("lr"), schedule=COOLDOWN)
    assert fit.forecast == pytest.approx(half.forecast, rel=2e-3)


def test_a_constant_rate_changes_nothing_but_allows_what_ifs(half):
    curve = first_half("constant")
    fit = sg.fit(curve)
    assert fit == sg.fit(curve.drop_vars("lr")) == sg.fit(curve.assign_coords(lr=0.1))
    assert fit.predict(*rates_of("cooldown"))[-1] == pytest.approx(half.forecast, rel=1e-3)
    with pytest.raises(sg.InputError, match="rate of this run is not known"):
        sg.fit(curve.drop_vars("lr")).predict([1, 2], [1, 1])


def test_a_changing_rate_is_held_only_when_asked_to_be():
    curve = logged("drop").sel(step=slice(15_000))
    with pytest.raises(sg.InputError, match=r"give the schedule.*its last value, 9e-05"):
        sg.fit(curve, END)
    fit = sg.fit(curve, END, schedule="constant")
    assert fit.forecast == pytest.approx(float(truth("drop")[-1]), rel=2e-3)


def test_of_several_runs_the_one_that_follows_the_schedule_goes_on():
    fit = sg.fit([first_half("cooldown"), logged("linear", seed=1)], schedule=COOLDOWN)
    assert fit.window[1] == END / 2
    assert fit.forecast == pytest.approx(float(truth("cooldown")[-1]), rel=3e-3)


@pytest.mark.parametrize("warmup", [WARMUP, None])
def test_logs_may_begin_after_their_warm_up(warmup):
    fit = sg.fit([logged(shape)[4:] for shape in ("linear", "drop")], warmup=warmup)
    other = truth("cooldown")[9:]
    assert fit.predict(other.step, other.lr).values == pytest.approx(other.values, rel=2e-3)
    assert any("unknown length" in note for note in fit.notes) == (warmup is None)


def test_spikes_are_left_out():
    clean = logged("linear").sel(step=slice(14_000))
    spiky = clean.copy()
    spiky[[20, 40, 41, 42, 43, -1]] += [3, 1, 0.3, 0.1, 0.02, 0.5]
    schedule = sg.schedules.table(*rates_of("linear"))
    fit = sg.fit(spiky, schedule=schedule)
    assert fit.forecast == pytest.approx(sg.fit(clean, schedule=schedule).forecast, rel=1e-3)
    assert fit.regime == "nearing a floor"
    assert any("Spikes are left out" in note for note in fit.notes)


def test_a_dense_noisy_log_is_averaged():
    curve = logged("restart", scatter=0.02, steps=np.arange(1.0, 15_001))
    fit = sg.fit(curve, schedule=sg.schedules.table(*rates_of("restart")))
    assert fit.forecast == pytest.approx(float(truth("restart")[-1]), rel=5e-3)
    low, high = fit.forecast_interval
    assert math.log(high / low) / 2 == pytest.approx(1.645 * 0.02, rel=0.2)


def test_rates_logged_between_the_values_count_unless_they_are_stale():
    curve = first_half("constant")
    pause = {"lr_steps": np.array([0, 500, 6010, 6020, 6180, 6190, END])}
    pause["lr_values"] = PEAK * np.array([0, 1, 1, 0, 0, 1, 1])
    assert sg.fit(curve.assign_attrs(pause), END / 2).form == "schedule law"
    assert sg.fit(curve.assign_attrs(pause).assign_coords(lr=1.0)).form != "schedule law"


def test_two_models_get_a_warning_that_shows_the_misfit():
    larger = LAW | {"L0": 2.4}
    with pytest.warns(UserWarning, match=r"do not fit one law.*run 1 by \d.\d\d%, run 2 by"):
        sg.fit([logged("linear"), logged("drop", larger), logged("constant")])


def test_a_run_that_overfits_is_called_rising():
    curve = logged("linear") + 0.3 * np.maximum(STEPS / END - 0.5, 0) * 2
    fit = sg.fit(curve, END)
    assert fit.regime == "rising"
    assert "its best value was at step 10000" in fit.notes[0]


@pytest.mark.parametrize("name", ["loss", "error"])
def test_our_softmax_gives_the_papers_exponents_and_a_fourth_schedule(name, monkeypatch):
    *seen, fourth = (run[name].assign_coords(lr=run.rate) for run in softmax_runs())
    fit = sg.fit(seen, warmup=0)
    predicted = fit.predict(fourth.alpha, fourth.lr)
    assert predicted.values[5:] == pytest.approx(fourth.values[5:], rel=0.01)
    assert [fit.parameters[key] for key in "pqrm"] == pytest.approx([1 / 3] * 3 + [1], abs=0.05)
    assert fit.floor < 0.02 * fourth[-1]
    # The leading exponent owes nothing to the prior that holds it. An error is all noise.
    for priors in "FOR_LOSSES", "FOR_ERRORS":
        monkeypatch.setattr(posterior, priors, getattr(posterior, priors)[:1])
    found = sg.fit(seen, warmup=0).parameters
    assert found["q" if name == "error" else "p"] == pytest.approx(1 / 3, abs=0.01)


@functools.cache
def softmax_runs():
    shapes = [([0], [1]), ([0, 1], [1, 0.05]), ([0.5, 0.51], [1, 0.3]), ([0.7, 1], [1, 0.1])]
    rates = [sg.schedules.table(1e6 * np.array(x), 0.1 * np.array(y)) for x, y in shapes]
    at = np.linspace(1e4, 1e6, 100)
    return [sg.solve(sg.Softmax(3, 100), sg.SGD(rate), at=at) for rate in rates]


def test_an_error_follows_equation_20_within_its_bounds():
    knots, rates = rates_of("drop")
    law = LAW | {"L0": 0.1, "A": 0.05, "B": 3.0, "m": 1.0}
    curve = truth("drop").copy(data=plain_law(law, knots, rates, STEPS, True, 10)).rename("val_err")
    fit = sg.fit(curve, END)
    slow = plain_law(fit.parameters, [0, *STEPS], [0, *curve.lr.values], STEPS[10:], is_error=True)
    assert fit.predict(STEPS, curve.lr)[10:].values == pytest.approx(slow, rel=5e-4)
    assert slow == pytest.approx(curve[10:].values, rel=2e-3)
    assert fit.predict([0, 1], 1e-9).high.max() == 1


@pytest.mark.parametrize("new_run", [False, True])
def test_the_best_schedule_beats_the_usual_ones_under_the_cap(three, new_run):
    best = three.best_schedule(2 * END, new_run=new_run)
    assert (best.step[0], best.step[-1], best.lr.max()) == (0, 2 * END, pytest.approx(PEAK))
    if not new_run:
        assert best.lr.sel(step=slice(600, END)).values == pytest.approx(PEAK)
    start = 600 if new_run else END

    def ends(knots, rates):
        return plain_law(three.parameters, knots, rates, np.array([2.0 * END]), every=10)[0]

    assert best[-1] == pytest.approx(ends(best.step, best.lr), rel=2e-4)
    for stable in np.linspace(start, 2 * END, 6)[:-1]:
        knots = [0, WARMUP, stable, 2 * END]
        assert ends(best.step, best.lr) < ends(knots, [0, PEAK, PEAK, 0])


def test_a_rate_above_all_that_were_seen_gets_a_warning(three):
    with pytest.warns(UserWarning, match="instability"):
        three.predict([1000, END], 3 * PEAK)


def with_rate(change):
    curve = first_half("linear")
    return curve.assign_coords(lr=change(curve.lr))


@pytest.mark.parametrize(
    ("curve", "keywords", "message"),
    [
        (with_rate(lambda lr: lr.where(lr.step != 800, -1)), {}, "negative at step 800"),
        (with_rate(lambda lr: 0 * lr), {}, "zero throughout"),
        (with_rate(lambda lr: lr.where(lr.step > 9500, 0)), {"until": 1e4}, "zero until"),
        (first_half("linear"), {"schedule": COOLDOWN}, "contradicts.*step 10000 it gives 0.0003"),
        (first_half("constant"), {"schedule": lambda step: PEAK - step}, "schedule is negative"),
        (first_half("constant"), {"schedule": lambda step: None}, "one number"),
        (first_half("constant"), {"schedule": [1, 2]}, "function of the step"),
        (first_half("constant"), {"schedule": "cosine"}, "needs its end"),
        (first_half("constant"), {"schedule": COOLDOWN, "until": 5}, "before the curve's last"),
        (first_half("constant"), {"warmup": END}, "ended before the log begins"),
        (first_half("constant").drop_vars("lr"), {"warmup": 5}, "needs a rate"),
        ([first_half("drop"), first_half("drop").drop_vars("lr")], {}, "run 2 has no learning"),
        ([first_half("drop"), first_half("drop")[:3]], {}, "run 2: too few"),
        ([first_half("drop"), first_half("drop").rename("error")], {}, "mix errors and losses"),
        ([], {}, "from 1 to"),
    ],
)
def test_bad_input_is_refused(curve, keywords, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(curve, **keywords)


@pytest.mark.parametrize(
    ("step", "lr", "message"),
    [
        ([1, 2, 3], [1, 1], "one of each"),
        ([2, 1], [1, 1], "must increase"),
        ([1, 2], [1, -1], "zero or positive"),
        ([1, 2], [0, 0], "zero throughout"),
    ],
)
def test_bad_what_ifs_are_refused(three, step, lr, message):
    with pytest.raises(sg.InputError, match=message):
        three.predict(step, lr)


SOUND = [(100.0 * n, 2 + n**-0.5, 1.0) for n in range(1, 21)]
POINTS = st.lists(
    st.tuples(st.floats(1e-3, 1e6), st.floats(0, 1e6), st.just(0.0) | st.floats(0, 10)),
    min_size=9,
    max_size=20,
    unique_by=lambda point: point[0],
)


@settings(max_examples=8, phases=[Phase.explicit, Phase.generate])  # shrinking would take minutes
@given(POINTS, st.sampled_from(["loss", "error"]))
@example(SOUND, "loss")
def test_any_run_gets_finite_numbers_or_a_refusal(points, name):
    step, value, lr = np.transpose(points)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            fit = sg.fit(xr.DataArray(value, {"step": step, "lr": ("step", lr)}, "step", name))
    except sg.InputError:
        assert points is not SOUND
        return
    assert np.isfinite([fit.floor, *fit.exponent_interval, *fit.forecast_interval]).all()
    assert fit.forecast_interval[0] <= fit.forecast <= fit.forecast_interval[1]


@given(POINTS)
def test_the_summed_rate_is_the_integral(points):
    step, _, lr = np.transpose(sorted(points))
    rates = Rates(step, lr).from_start(0)
    fine = np.union1d(rates.step, np.linspace(0, 2 * step[-1], 7))
    slow = [np.trapezoid(rates(fine[:end]), fine[:end]) for end in range(1, fine.size + 1)]
    assert rates.summed(fine) == pytest.approx(slow)


def test_the_published_protocol(shared):
    folder = shared / "curves" / "multipowerlaw" / "csv_400"
    runs = {path.stem: sg.read_log(path, "loss") for path in folder.glob("*.csv")}
    seen = [runs.pop(name) for name in ("cosine_24000", "constant_24000", "wsdcon_9")]
    fit = sg.fit(seen, warmup=2160)
    misses = [abs(fit.predict(run.step, run.lr).values / run - 1).mean() for run in runs.values()]
    assert len(misses) == 6
    assert np.mean(misses) < 0.00168
