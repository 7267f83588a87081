"""The softmax's theory under each criterion, start and optimiser."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_sgd import softmax_labels
from scipy import special

import sgdcurves as sg
from sgdcurves.models.softmax import hinge, soft_teacher
from sgdcurves.models.softmax.closure_table import HINGE, closure_table, rates_at
from sgdcurves.models.softmax.learner import _centred

NAMES = ["error", "loss", "alignment", "residual"]
DECAYING, SPECTRUM = sg.schedules.power(1, 10, 0.5), sg.power_spectrum(300, 0.5)


def softmax(**options):
    return sg.Softmax(3, 300, **options)


def gap(measured, predicted, names=NAMES):
    return float(abs(sg.compare(measured, predicted).deviation.sel(quantity=names)).max())


def hinge_sample(classes, d, delta, noise=0.0, temperature=0.0):
    """Draws whose means are A, b and the chance of a missed margin."""
    rng, rows = np.random.default_rng(0), np.arange(200_000)
    u, z = rng.standard_normal((2, rows.size, classes))
    labels, t = softmax_labels(u, rng, noise, temperature), d * u + np.sqrt(delta) * z
    own, t[rows, labels] = t[rows, labels], -np.inf
    rivals, missed = t.argmax(axis=1), own - t.max(axis=1) < 1
    along, across = (missed * (x[rows, labels] - x[rows, rivals]) / (classes - 1) for x in (u, z))
    return np.array([along, -across / np.sqrt(delta), missed])


def assert_means(samples, values):
    assert (abs(samples.mean(axis=1) - values) < 4 * samples.std(axis=1) / 200_000**0.5).all()


@pytest.mark.parametrize(("classes", "temperature"), [(2, 0), (5, 0), (3, 0.02), (4, 3)])
@pytest.mark.parametrize(("d", "delta"), [(0.2, 0.1), (10, 2)])
def test_the_hinges_averages_match_monte_carlo(classes, temperature, d, delta):
    samples = hinge_sample(classes, d, delta, temperature=temperature)
    assert_means(samples, hinge.averages(classes, temperature, d, delta))


def test_the_hinge_under_label_noise_matches_monte_carlo():
    found = rates_at(closure_table(3, 0.3, 0.0, 0.0, HINGE), 1.5, 0.4, np.empty(24))
    assert_means(hinge_sample(3, 1.5, 0.4, noise=0.3), found)


@given(st.floats(-3, 3), st.floats(-4, 4))
def test_the_hinges_table_matches_its_quadrature(log_d, log_delta):
    found = rates_at(closure_table(3, 0.0, 0.0, 0.0, HINGE), 10**log_d, 10**log_delta, np.empty(24))
    assert found == pytest.approx(hinge.averages(3, 0.0, 10**log_d, 10**log_delta), rel=2e-3)


@pytest.mark.parametrize("temperature", [0.69, 0.7, 10])
def test_a_warm_teacher_matches_monte_carlo(temperature):
    u, z = np.random.default_rng(0).standard_normal((2, 200_000, 4))
    hits = special.softmax(u / temperature, axis=1) * special.softmax(2 * u + z, axis=1)
    assert_means(1 - hits.sum(axis=1)[None], [soft_teacher.miss(4, temperature, 2.0, 1.0)])


@pytest.mark.parametrize(
    ("model", "sgd"),
    [
        (softmax(criterion="hinge"), sg.SGD(1.0)),
        (softmax(criterion="hinge", init="zero", label_noise=0.1), sg.SGD(0.5, average=True)),
        (softmax(criterion="squared", label_smoothing=0.1), sg.SGD(1.0)),
        (softmax(criterion="squared"), sg.SGD(0.5, spherical=True)),
        (softmax(label_smoothing=0.2, init="zero"), sg.SGD(sg.schedules.warmup(1.0, 2))),
        (softmax(), sg.SGD(1.0, spherical=True, weight_decay=0.1)),
    ],
)
def test_runs_lie_on_the_theory(model, sgd):
    at = [1, 4, 30]
    runs, theory = sg.simulate(model, sgd, at=at, seeds=32), sg.solve(model, sgd, at=at)
    assert gap(runs, theory) < 0.05
    assert gap(runs, sg.solve(softmax(), sg.SGD(sgd.lr), at=at)) > 0.2


@pytest.mark.parametrize(
    ("model", "adam"),
    [
        (softmax(), sg.Adam(0.3)),
        (softmax(spectrum=SPECTRUM), sg.Adam(1.0, batch=2, weight_decay=0.01)),
        (softmax(criterion="squared"), sg.Adam(0.2, betas=(0.5, 0.99), eps=0.1)),
    ],
)
def test_adams_runs_lie_on_the_theory(model, adam):
    at = [100, 200]
    assert gap(sg.simulate(model, adam, at=at, seeds=8), sg.solve(model, adam, at=at)) < 0.05


def test_adams_theory_ends_before_few_gradients_in_its_memory_make_it_wrong():
    adam, at = sg.Adam(3.0, betas=(0.5, 0.995)), [30, 1e3]
    runs = sg.simulate(softmax(), adam, at=at, seeds=8)
    with pytest.warns(UserWarning, match="fewer than 10 examples"):
        theory = sg.solve(softmax(), adam, at=at)
    unchecked = sg.solve(softmax(), adam, at=at, check=False)
    early, late = runs.residual.mean("seed").values / unchecked.residual.values
    assert late < 0.9 < early < 1.1
    assert theory.residual.notnull().values.tolist() == [True, False]
    with warnings.catch_warnings(action="error"):
        sg.solve(softmax(), sg.Adam(1.0), 1e3)


@pytest.mark.parametrize("criterion", ["cross-entropy", "hinge", "squared"])
def test_a_zero_start(criterion):
    first = sg.solve(softmax(criterion=criterion, init="zero"), sg.SGD(1.0), at=[0, 1]).isel(
        alpha=0
    )
    loss = {"cross-entropy": np.log(3), "hinge": 1, "squared": 0.5}[criterion]
    assert [first[name].item() for name in NAMES] == pytest.approx([2 / 3, loss, 0, 0], abs=1e-4)


def test_the_squared_loss_has_its_closed_form_and_diverges_past_two():
    alpha, lr = np.array([0.5, 2, 50]), 0.5
    found = sg.solve(softmax(criterion="squared"), sg.SGD(lr), at=alpha)
    # Linear regression: the excess loss decays at the rate 2η − η², toward η/(2 − η) of the least.
    least = (1 - (1.5 / np.sqrt(np.pi)) ** 2 / 2) / 2
    rest = least * 2 / (2 - lr)
    np.testing.assert_allclose(
        found.loss, rest + (2 - rest) * np.exp((lr * lr - 2 * lr) * alpha), 1e-6
    )
    with pytest.warns(UserWarning, match="diverged"):
        assert np.isnan(sg.solve(softmax(criterion="squared"), sg.SGD(3.0), 1e3).loss[-1])


@pytest.mark.parametrize(
    ("model", "sgd", "exponent"),
    [
        (softmax(criterion="hinge"), sg.SGD(1.0), -1 / 3),
        (softmax(criterion="hinge"), sg.SGD(DECAYING), -5 / 12),
        (softmax(criterion="hinge"), sg.SGD(1.0, average=True), -2 / 3),
        (softmax(criterion="squared"), sg.SGD(0.5), 0),
        (softmax(criterion="squared"), sg.SGD(DECAYING), -1 / 4),
        (softmax(label_smoothing=0.1), sg.SGD(1.0), 0),
        (softmax(label_noise=0.1), sg.SGD(DECAYING), -1 / 4),
        (softmax(), sg.SGD(1.0, spherical=True), 0),
        (softmax(), sg.Adam(1e-3), -3 / 10),
        (softmax(spectrum=SPECTRUM), sg.Adam(10.0, batch=2), -1 / 3),
        (softmax(), sg.Adam(DECAYING), -2 / 5),
    ],
)
def test_each_law_is_the_end_of_its_flow(model, sgd, exponent):
    law, exact = (ask(model, sgd, at=[1e11, 1e12], check=False) for ask in (sg.asymptote, sg.solve))
    assert gap(exact, law) < 0.01
    assert law.error.exponent == pytest.approx(exponent)
    for name in NAMES:
        slope = np.log10(exact[name][1] / exact[name][0])
        assert slope == pytest.approx(law[name].exponent, abs=0.01)


def test_a_table_that_still_decays_has_no_exponent():
    alpha = np.geomspace(1, 1e4, 30) - 1
    sgd = sg.SGD(sg.schedules.table(alpha, DECAYING(alpha)))
    for model in softmax(), sg.Perceptron(300):
        law = sg.asymptote(model, sgd, 1e4)
        assert law.law == "changing rate"
        assert not any("exponent" in law[name].attrs for name in NAMES)
    assert sg.asymptote(softmax(), sgd, 1e8).error.exponent == pytest.approx(-1 / 3)


@pytest.mark.parametrize(
    ("ask", "model", "sgd", "cause"),
    [
        (sg.solve, softmax(), sg.Adam(1, betas=(0, 0)), "signSGD"),
        (sg.asymptote, softmax(), sg.Adam(1, betas=(0, 0)), "signSGD"),
        (sg.solve, softmax(spectrum=SPECTRUM), sg.SGD(1, spherical=True), "spectrum"),
        (sg.solve, softmax(init="zero"), sg.SGD(1, spherical=True), "zero"),
        (sg.asymptote, softmax(), sg.Adam(1, average=True), "no late-time law"),
        (sg.asymptote, softmax(criterion="squared"), sg.SGD(1, average=True), "no late-time law"),
        (sg.asymptote, softmax(criterion="squared"), sg.SGD(3), "diverge"),
    ],
)
def test_what_has_no_theory_is_refused(ask, model, sgd, cause):
    with pytest.raises(ValueError, match=cause):
        ask(model, sgd, 10)


@pytest.mark.parametrize(
    ("model", "sgd", "keep"),
    [
        (softmax(init="zero"), sg.SGD(DECAYING), False),
        (softmax(), sg.SGD(1.0, spherical=True), False),
        (softmax(criterion="squared", spectrum=SPECTRUM), sg.SGD(0.5, average=True), True),
        (softmax(), sg.Adam(0.3), True),
    ],
)
def test_a_curve_cut_in_two_is_the_whole_curve(model, sgd, keep):
    first = sg.solve(model, sgd, at=[2], keep_state=keep)
    rest, whole = sg.solve(model, sgd, at=[3, 30], start=first), sg.solve(model, sgd, at=[3, 30])
    for name in whole.data_vars:
        np.testing.assert_allclose(rest[name], whole[name], rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "first", "then"),
    [
        (softmax(), sg.SGD(3.0), sg.SGD(0.2, average=True)),
        (softmax(spectrum=SPECTRUM), sg.SGD(1.0, average=True), sg.SGD(0.5, average=True)),
        (softmax(criterion="squared"), sg.SGD(0.1), sg.SGD(0.5, spherical=True)),
    ],
)
def test_the_theory_goes_on_from_runs(model, first, then):
    begun = sg.simulate(model, first, at=[10], seeds=8, keep_state=True)
    runs, theory = (ask(model, then, at=[10.5, 15], start=begun) for ask in (sg.simulate, sg.solve))
    assert gap(runs, theory) < 0.05


def test_a_curve_stops_where_it_crosses():
    when = sg.solve(softmax(), sg.SGD(1.0), 1e4, stop=("error", 0.05)).stopped_at.item()
    assert sg.solve(softmax(), sg.SGD(1.0), at=[when]).error.item() == pytest.approx(0.05, 1e-4)


@pytest.mark.parametrize("classes", [2, 3, 40])
def test_a_random_start_has_the_covariance_of_centred_students(classes):
    factor = _centred(np.eye(classes - 1))
    np.testing.assert_allclose(factor @ factor.T, np.eye(classes - 1) - 1 / classes, atol=1e-14)
