"""Polynomial activations, and teachers that differ from their students."""

import math

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, HermiteE, Polynomial
from plain_sgd import ACTIVATIONS, overlap_runs, same_distribution
from scipy import integrate

import sgdcurves as sg

HE3, MIXED = HermiteE([0, 0, 0, 1]), Polynomial([0.1, 0.5, -0.2, 0.1])
START = sg.Overlaps([[0.8, 0.2], [0.2, 0.6]], [[0.4], [-0.2]])
PAIRS = [(MIXED, None), (MIXED, HermiteE([0, 1, 0.3])), ("erf", MIXED), (MIXED, "relu")]


def functions(activation):
    if isinstance(activation, str):
        return ACTIVATIONS[activation]
    return activation, activation.deriv()


def plain_signal(student, teacher, noise=0.3):
    (value, slope), (label, _) = functions(student), functions(teacher or student)

    def signal(u, t, rng):
        miss = label(u).mean(axis=1) + noise * rng.standard_normal(len(u)) - value(t).mean(axis=1)
        return miss[:, None] * slope(t) / t.shape[1]

    return signal


def committee(student, teacher, dim, **more):
    return sg.Committee(2, 1, dim, 0.09, student, teacher_activation=teacher, **more)


@pytest.mark.parametrize(("student", "teacher"), [*PAIRS, ("erf", "relu")])
def test_the_risk_and_the_first_slope_match_monte_carlo(student, teacher):
    rng, lr, step = np.random.default_rng(0), 0.7, 1e-4
    q, m = np.array(START.Q), np.array(START.M)
    fields = rng.multivariate_normal(np.zeros(3), np.block([[q, m], [m.T, 1.0]]), 1_000_000)
    t, u = fields[:, :2], fields[:, 2:]
    g = plain_signal(student, teacher)(u, t, rng)
    misses = functions(teacher or student)[0](u[:, 0]) - functions(student)[0](t).mean(axis=1)
    pulled = lr * g[:, :, None] * t[:, None]
    samples = {
        "risk": misses**2 / 2,
        "M": lr * g[:, :, None] * u[:, None],
        "Q": pulled + pulled.swapaxes(1, 2) + lr**2 * g[:, :, None] * g[:, None],
    }
    theory = sg.solve(committee(student, teacher, 10**6, init=START), sg.SGD(lr), at=[0, step])
    for name, values in samples.items():
        found = theory[name].values
        found = found[0] if name == "risk" else (found[1] - found[0]) / step
        assert (np.abs(found - values.mean(axis=0)) < 5e-3 * values.std(axis=0)).all(), name


@pytest.mark.parametrize(("student", "teacher"), PAIRS[1:])
def test_runs_have_the_law_of_plain_runs(student, teacher):
    def expected(teacher):
        return overlap_runs(plain_signal(student, teacher), 2, np.eye(1), 8, 30, 1500, 0.1)

    runs = sg.simulate(committee(student, teacher, 8), sg.SGD(0.1), at=[30 / 8], seeds=1500)
    runs = runs.isel(alpha=0)
    assert same_distribution(expected(teacher), runs)
    assert not same_distribution(expected(Polynomial([0, -1])), runs)


def test_two_polynomials_need_no_sampling_in_any_basis():
    curves = [
        sg.solve(committee(one, HE3, 1000, init=START), sg.SGD(0.01), at=[30]).risk
        for one in (
            MIXED,
            MIXED.convert(kind=Chebyshev, domain=[-2, 3]),
            MIXED.convert(kind=HermiteE),
        )
    ]
    np.testing.assert_allclose(curves[1:], [curves[0]] * 2, rtol=1e-7)
    assert "accuracy" not in curves[0].attrs


@pytest.mark.parametrize(("degree", "overlap"), [(3, 1e-3), (3, 1e-5), (4, 1e-3)])
def test_the_escape_from_a_tiny_overlap_takes_the_time_of_its_drift(degree, overlap):
    start = sg.Overlaps([[1.0]], [[overlap]])
    model = sg.Committee(1, 1, 10**12, activation=HermiteE.basis(degree), init=start)
    sgd, stop = sg.SGD(1.0, spherical=True), ("M", 0.5)
    found = sg.solve(model, sgd, at=[1e7], terms="learning", stop=stop).stopped_at

    def time_per_log(log):
        m = math.exp(log)
        return m / (degree * math.factorial(degree) * m ** (degree - 1) * (1 - m * m))

    expected = integrate.quad(time_per_log, math.log(overlap), math.log(0.5))[0]
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_command_takes_series_and_records_them(command):
    flags = "--activation", "hermite:0,1,0.2", "--teacher-activation", "relu", "--until", 1
    done = command("run", "committee", "--students", 1, "--teachers", 1, *flags, "--out", "out")
    assert done.status == 0, done.err
    assert "activation = hermite:0,1,0.2" in done.out
    assert "teacher_activation = relu" in done.out


@pytest.mark.parametrize(
    "activation", [HermiteE([1]), HermiteE.basis(9), Polynomial([0, np.nan]), "hermite:x", "gelu"]
)
def test_a_bad_activation_is_refused_by_name(activation):
    with pytest.raises(sg.InputError, match="teacher_activation"):
        sg.Committee(1, 1, 10, teacher_activation=activation)
