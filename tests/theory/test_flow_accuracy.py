"""Curves that are easy to get plausibly wrong: tiny risks, thin layers, twins and ridges."""

import math

import numpy as np
import pytest
from custom_rules import METRICS, erf_rule, softmax_rule
from scipy import integrate, special

import sgdcurves as sg
from sgdcurves.models.committee.risk import risks

LATE = np.array([1, 30, 1e3, 1e5])
BLANK = sg.Overlaps([[1]], [[0]])


def one_student(u, t, noise, out, context):
    kind, label = context.params.kind, 1.0 if u[0] > context.params.threshold else -1.0
    field = t[0] - context.params.threshold * context.M[0, 0]
    if kind == 0:
        out[0] = u[0] - t[0]
    elif kind == 1:  # AdaTron
        out[0] = -field * (label * field < 0)
    elif kind == 2:  # Rosenblatt's rule
        out[0] = label * (label * field < 0)
    else:
        slope = math.sqrt(2 / math.pi) * math.exp(-(t[0] ** 2) / 2)
        out[0] = (label - math.erf(t[0] / math.sqrt(2))) * slope


def relu_rule(u, t, noise, out):
    miss = math.sqrt(0.1) * noise
    for j in range(2):
        miss += (max(u[j], 0.0) - max(t[j], 0.0)) / 2
    for j in range(2):
        out[j] = miss * (t[j] > 0) / 2


def solved(kind, at, threshold=0):
    metrics = {
        "risk": lambda q, m, p: (q - 2 * m + p) / 2,
        "error": lambda q, m, p: np.arctan2(np.sqrt(np.abs(q - m * m)), m) / np.pi,
    }
    params = {"kind": kind, "threshold": threshold}
    model = sg.Custom(one_student, 1, 1, 500, init=BLANK, metrics=metrics, params=params)
    return sg.solve(model, sg.SGD(1), at=at)


def assert_bounded(found, exact, most):
    """The claimed accuracy holds, and is worth having."""
    axes = tuple(range(1, found.ndim))
    errors = np.abs(found.values - np.asarray(exact)).max(axes) / np.abs(found.values).max(axes)
    assert errors.max() <= found.accuracy < most


def test_a_risk_falls_as_far_as_rounding_allows():
    assert_bounded(solved(0, [1, 10, 30]).risk, np.exp([-1, -10, -30]), 0.02)


@pytest.mark.parametrize("kind", [1, 2], ids=["AdaTron", "Rosenblatt"])
def test_rules_with_jumps_match_their_closed_forms(kind):
    def slope(alpha, state):
        length, angle = state
        sine, cosine = math.sin(angle), math.cos(angle)
        if kind == 1:
            noise = length**2 * (angle - sine * cosine) / math.pi
            along, across = -noise / length, length * sine**2 / math.pi
        else:
            noise = angle / math.pi
            along, across = np.array([cosine - 1, sine]) / math.sqrt(2 * math.pi)
        spread = noise / (2 * length)
        return along + spread, (spread * cosine / sine - across) / length

    question = slope, (0, LATE[-1]), [1, math.pi / 2], "LSODA", LATE
    exact = integrate.solve_ivp(*question, rtol=1e-9, atol=1e-14).y[1] / math.pi
    assert_bounded(solved(kind, LATE).error, exact, 0.05)


def test_a_layer_away_from_zero_is_found():
    error = solved(1, [1e4, 1e5], threshold=0.8).error
    assert error[0] / error[1] == pytest.approx(10, rel=0.02)


@pytest.mark.long
def test_the_built_in_models_as_rules():
    sgd = sg.SGD(1)
    assert_bounded(solved(3, LATE).error, sg.solve(sg.Perceptron(500), sgd, at=LATE).error, 0.02)
    start = sg.Overlaps(np.eye(3), np.zeros((3, 3)))
    own = sg.solve(sg.Custom(softmax_rule, 3, 3, 500, init=start, metrics=METRICS), sgd, at=LATE)
    for name in METRICS:
        assert_bounded(own[name], sg.solve(sg.Softmax(3, 500), sgd, at=LATE)[name], 0.05)
    own = sg.solve(sg.Custom(erf_rule, 2, 2, 500), sgd, at=LATE)
    assert_bounded(own.M, sg.solve(sg.Committee(2, 2, 500, 0.1), sgd, at=LATE).M, 0.05)


@pytest.mark.long
def test_the_relu_committee_as_a_rule():
    own = sg.solve(sg.Custom(relu_rule, 2, 2, 500), sg.SGD(1), at=LATE)
    exact = sg.solve(sg.Committee(2, 2, 500, 0.1, "relu"), sg.SGD(1), at=LATE)
    assert_bounded(own.Q, exact.Q, 0.05)


def test_twins_stay_twins_and_the_dead_stay_dead():
    start = sg.Overlaps([[1, 1, 0], [1, 1, 0], [0, 0, 0]], [[0.1, 0.05], [0.1, 0.05], [0, 0]])
    theory = sg.solve(sg.Committee(3, 2, 500, activation="relu", init=start), sg.SGD(1), at=[300])
    q = theory.Q.values[0]
    assert q[0, 0] == q[0, 1] == q[1, 1] > 0
    assert not q[2].any()
    assert not theory.notes


def test_a_tiny_start_leaves_its_plateau_on_time():
    def slope(alpha, state):
        square, q = math.exp(2 * state[0]), state[1]
        noise = 4 * (3 * q + 12 * square - 6 * q * q - 24 * q * square + 15 * q**3)
        return 0.12 * (1 - q), 0.08 * (q + 2 * square - 3 * q * q) + 0.02**2 * noise

    def crossed(alpha, state):
        return state[0] - math.log(0.5)

    exact = integrate.solve_ivp(slope, (0, 900), [math.log(1e-30), 1], events=crossed, rtol=1e-9)
    model = sg.Committee(1, 1, 500, activation="square", init=sg.Overlaps([[1]], [[1e-30]]))
    with pytest.warns(UserWarning, match="near a ridge"):
        assert sg.solve(model, sg.SGD(0.02), 2000, stop=("M", 0.5)).stopped_at.isnull()
    theory = sg.solve(model, sg.SGD(0.02), 2000, stop=("M", 0.5), check=False)
    assert theory.stopped_at.item() == pytest.approx(exact.t_events[0][0], rel=2e-3)


def test_a_curve_that_hangs_on_sampling_errors_ends():
    start = sg.Overlaps(np.eye(2), 1e-12 * np.eye(2))
    with pytest.warns(UserWarning, match="hangs on the errors|near a ridge"):
        own = sg.solve(sg.Custom(erf_rule, 2, 2, 500, init=start), sg.SGD(1), at=[10, 1e4])
    assert own.M.notnull().all(["student", "teacher"]).values.tolist() == [True, False]
    exact = sg.solve(sg.Committee(2, 2, 500, 0.1, init=start), sg.SGD(1), at=[1e4], check=False)
    rest = sg.solve(sg.Committee(2, 2, 500, 0.1), sg.SGD(1), at=[1e4]).M.values[0]
    np.testing.assert_allclose(exact.M[0], rest[np.argsort(rest.argmax(axis=1))], atol=1e-4)


def test_the_risk_of_any_activation():
    rng = np.random.default_rng(0)
    rows, v = rng.standard_normal((5, 3, 4)), rng.standard_normal((5, 3))
    states = rows @ rows.swapaxes(1, 2), rows[..., :2], np.eye(2), v

    def risk(activation):
        return risks(sg.Committee(3, 2, 9, activation=activation), *states)

    np.testing.assert_allclose(risk(lambda x: max(x, 0.0)), risk("relu"), rtol=1e-8)
    x = special.ndtri(rng.random((4, 200_000)))
    losses = (np.tanh(x[:2]).mean(axis=0) - (v[..., None] * np.tanh(rows @ x)).sum(axis=1)) ** 2 / 2
    np.testing.assert_allclose(risk("tanh"), losses.mean(axis=1), rtol=0.01)
