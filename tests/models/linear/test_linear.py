"""Linear regression: its exact mean against the plain recursion, and both against plain runs."""

import json

import numpy as np
import plain_linear
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from plain_sgd import same_distribution

import sgdcurves as sg
from sgdcurves.models.linear.modes import drawn_features

J = np.arange(1.0, 301)
SPECTRUM, TEACHER = J**-1.5, J**-0.3 * (-1) ** J
RATES = sg.schedules
OPTIMISERS = {
    "plain": sg.SGD(0.2),
    "batch and momentum": sg.SGD(0.3, batch=4, momentum=0.9),
    "decay and mean": sg.SGD(RATES.power(0.2, 100, 0.5), weight_decay=1e-3, average=True),
    "all": sg.SGD(RATES.warmup(RATES.cosine(0.2, 2e4), 500), 2, 0.6, 1e-4, average=True),
    "steps": sg.SGD(RATES.steps([0, 3001, 9000], [0.2, 0.01, 0.3])),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_the_mean_risk_is_that_of_the_plain_recursion(name):
    at, sgd = [0, 4, 40, 1000, 8000, 12_000], OPTIMISERS[name]
    found = sg.solve(sg.Linear(SPECTRUM[:60], TEACHER[:60], 0.1), sgd, at=at).risk
    expected = plain_linear.mean_risk(SPECTRUM[:60], TEACHER[:60], 0.1, sgd, at)
    np.testing.assert_allclose(found, expected, rtol=3e-3)


@given(
    st.lists(st.floats(1e-4, 1), min_size=1, max_size=12),
    st.floats(0.01, 0.5),
    st.integers(1, 8),
    st.sampled_from([0, 0.5, 0.95]),
)
def test_so_it_is_for_any_small_spectrum(variances, share, batch, momentum):
    spectrum = np.array(variances)
    sgd = sg.SGD(share * (1 - momentum) / spectrum.sum(), batch, momentum)
    at = batch * np.array([1, 30, 400])
    expected = plain_linear.mean_risk(spectrum, np.ones(spectrum.size), 0.01, sgd, at)
    found = sg.solve(sg.Linear(spectrum, noise_variance=0.01), sgd, at=at).risk
    np.testing.assert_allclose(found, expected, rtol=3e-3)


def test_close_modes_are_grouped_within_the_bound():
    spectrum, sgd, at = np.arange(1.0, 3001) ** -1.2, sg.SGD(0.1), [10, 300, 1500]
    expected = plain_linear.mean_risk(spectrum, np.ones(3000), 0.0, sgd, at)
    np.testing.assert_allclose(sg.solve(sg.Linear(spectrum), sgd, at=at).risk, expected, rtol=3e-3)


def test_the_plain_recursion_is_the_mean_of_plain_runs():
    settings = SPECTRUM[:8], TEACHER[:8], 0.3, sg.SGD(0.1, 2, 0.6, 0.05, average=True), [4, 20, 60]
    runs = plain_linear.runs(*settings, 20_000)
    gaps = runs.mean(axis=0) - plain_linear.mean_risk(*settings)
    assert (np.abs(gaps) < 4 * runs.std(axis=0) / np.sqrt(len(runs))).all()


def test_it_shows_where_sgd_diverges():
    model = sg.Linear(np.ones(10))  # stable for rates below 2/(10 + 2)
    assert sg.solve(model, sg.SGD(0.166), at=[1e4]).risk < 1e-3
    with pytest.warns(UserWarning, match="diverged"):
        risk = sg.solve(model, sg.SGD(0.168), at=[1e3, 1e6]).risk
    assert risk[0] > 5
    assert np.isnan(risk[1])


@pytest.mark.parametrize("engine", ["weights", "shells"])
@pytest.mark.parametrize("sgd", [sg.SGD(0.1), sg.SGD(0.05, 2, 0.5, 0.02, average=True)], ids=str)
def test_runs_have_the_law_of_plain_runs(engine, sgd):
    spectrum, at = np.repeat([1.0, 0.1, 0.02], [1, 30, 40]), [6, 60]
    expected = {"risk": plain_linear.runs(spectrum, TEACHER[:71], 0.2, sgd, at, 600)}
    for noise, agrees in (0.2, True), (0.8, False):
        model = sg.Linear(spectrum, TEACHER[:71], noise)
        runs = sg.simulate(model, sgd, at=at, seeds=600, engine=engine, threads=1)
        assert same_distribution(expected, runs) == agrees


def test_runs_on_random_features_have_the_law_of_plain_runs():
    settings, sgd, at = (SPECTRUM[:12], TEACHER[:12], 0.1), sg.SGD(0.05), [10, 200]
    expected = {"risk": plain_linear.runs(*settings, sgd, at, 1000, features=5)}
    for features, agrees in (5, True), (4, False):
        runs = sg.simulate(sg.Linear(*settings, features), sgd, at=at, seeds=1000, threads=1)
        assert same_distribution(expected, runs) == agrees


@pytest.mark.parametrize(("a", "b"), [(0.7, 0.2), (1.0, 0.7)])
def test_random_features_are_near_the_mean_over_exact_draws(a, b):
    j, rng, at = np.arange(1.0, 1201), np.random.default_rng(0), [10, 1e3, 1e5, 1e7]
    spectrum, teacher, sgd, risks = j ** (-2 * a), j**-b, sg.SGD(0.1), []
    for _ in range(16):
        variances, weights, remainder = drawn_features(spectrum, teacher, 300, rng)
        exact = sg.solve(sg.Linear(variances, weights, remainder), sgd, at=at)
        risks.append(exact.risk.values + remainder / 2)
    found = sg.solve(sg.Linear(spectrum, teacher, features=300), sgd, at=at).risk
    np.testing.assert_allclose(found, np.mean(risks, axis=0), rtol=0.06)


@pytest.mark.parametrize(
    ("a", "b", "exponent"), [(1.0, 0.0, -0.5), (1.0, 0.7, -1.2), (0.7, 1.2, -2 + 1 / 1.4)]
)
def test_the_late_law_meets_the_exact_mean(a, b, exponent):
    j = np.arange(1.0, 100_001)
    model, sgd = sg.Linear(j ** (-2 * a), j**-b), sg.SGD(0.1)
    law = sg.asymptote(model, sgd, at=[1e5])
    assert law.risk.exponent == pytest.approx(exponent, abs=1e-3)
    assert law.valid_from < 1e5
    assert law.risk.item() == pytest.approx(sg.solve(model, sgd, at=[1e5]).risk.item(), rel=0.05)


def test_the_mean_stops_and_goes_on():
    model, sgd = sg.Linear(SPECTRUM, TEACHER, 0.01), sg.SGD(0.05, momentum=0.5)
    whole = sg.solve(model, sgd, at=np.arange(1, 2001))
    first = sg.solve(model, sgd, at=[100], keep_state=True)
    rest = sg.solve(model, sgd, at=[2000], start=first)
    assert rest.risk.item() == pytest.approx(whole.risk[-1].item(), rel=1e-3)
    stopped = sg.solve(model, sgd, until=2000, stop=("risk", 0.05)).stopped_at
    assert stopped == pytest.approx(whole.alpha[whole.risk <= 0.05][0].item(), abs=1)


def test_kept_weights_are_in_the_units_of_the_teacher():
    model = sg.Linear(SPECTRUM[:20], TEACHER[:20])
    runs = sg.simulate(model, sg.SGD(0.1), at=[500], seeds=2, keep_state=True)
    np.testing.assert_allclose(runs.teacher_weights[0, 0], TEACHER[:20])
    gaps = runs.weights.values[:, 0] - TEACHER[:20]
    np.testing.assert_allclose(gaps**2 @ SPECTRUM[:20] / 2, runs.risk[:, 0])


def test_a_run_on_random_features_goes_on():
    model, sgd = sg.Linear(SPECTRUM, TEACHER, features=20), sg.SGD(0.05)
    first = sg.simulate(model, sgd, at=[50], seeds=2, keep_state=True)
    whole = sg.simulate(model, sgd, at=[50, 300], seeds=2, engine="weights")
    xr.testing.assert_equal(sg.simulate(model, sgd, at=[300], start=first).risk, whole.risk[:, 1:])


def test_a_long_spectrum_is_a_variable_of_the_result(tmp_path):
    spectrum, sgd = np.arange(1.0, 50_001) ** -2, sg.SGD(0.1)
    first = sg.solve(sg.Linear(spectrum), sgd, until=100, keep_state=True)
    sg.save(first, tmp_path / "first.nc")
    loaded = sg.load(tmp_path / "first.nc")
    assert len(loaded.model) < 300
    assert (loaded.model_spectrum == spectrum).all()
    assert sg.solve(sg.Linear(spectrum), sgd, until=200, start=loaded).risk[-1] < first.risk[-1]
    with pytest.raises(sg.InputError, match="another model"):
        sg.solve(sg.Linear(spectrum * 1.01), sgd, until=200, start=loaded)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda: sg.Linear([1, -1]), "spectrum"),
        (lambda: sg.Linear([0, 0]), "spectrum"),
        (lambda: sg.Linear([1, 2], [1, 2, 3]), "teacher has the shape"),
        (lambda: sg.Linear([1, 2], noise_variance=-1), "noise_variance"),
        (lambda: sg.Linear([1, 2], features=0), "features"),
        (lambda: sg.solve(sg.Linear(SPECTRUM, features=3), sg.SGD(0.1), 10), "at least 20"),
        (lambda: sg.solve(sg.Linear(SPECTRUM), sg.Adam(0.1), 10), "Adam"),
        (lambda: sg.simulate(sg.Linear(SPECTRUM, features=10**6), sg.SGD(0.1), 10), "features"),
        (lambda: sg.asymptote(sg.Linear(np.exp(-J / 30)), sg.SGD(0.01), 10), "as a power"),
        (lambda: sg.asymptote(sg.Linear(SPECTRUM), sg.SGD(2.0), 10), "converges"),
    ],
)
def test_bad_settings_are_refused_by_name(ask, words):
    with pytest.raises(sg.InputError, match=words):
        ask()


def test_the_command_and_a_sweep_take_power_laws(command, tmp_path):
    flags = "--spectrum", "power:1.5,1,300", "--teacher", "power:0.3,1", "--until", 1000
    done = command("run", "linear", *flags, "--seeds", 2, "--out", "out", "--json")
    assert done.status == 0, done.err
    expected = sg.solve(sg.Linear(SPECTRUM, J**-0.3), sg.SGD(0.1), at=[1000]).risk.item()
    assert json.loads(done.out)["table"][-1]["theory"] == pytest.approx(expected, rel=1e-3)
    assert (tmp_path / "out/curves.png").exists()
    power = {"kind": "power", "beta": 1.5, "offset": 1, "size": 300}
    spec = {"model": {"kind": "linear", "spectrum": power}, "sgd": {"lr": 0.1}}
    spec |= {"run": {"at": [300], "seeds": 2}, "grid": {"model.features": [10, 30]}}
    swept = sg.sweep(spec, tmp_path / "grid")
    alone = sg.simulate(sg.Linear(SPECTRUM, features=30), sg.SGD(0.1), at=[300], seeds=2)
    np.testing.assert_allclose(swept.risk.sel(features=30), alone.risk)
