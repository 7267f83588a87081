"""Rules that read the time, and rules whose drift is tiny."""

import math

import numpy as np
import pytest
from custom_rules import hermite_rule, switching_rule
from scipy import integrate

import sgdcurves as sg

ZERO = sg.Overlaps([[0.0]], [[0.0]])


@pytest.mark.parametrize(("begin", "end"), [(5, 6), (500, 520), (50, 55), (777.7, 777.71)])
def test_a_window_in_time_is_found(begin, end):
    model = sg.Custom(switching_rule, 1, 1, 1000, init=ZERO, params={"begin": begin, "end": end})
    theory = sg.solve(model, sg.SGD(0.5), at=[1000])
    assert theory.M.item() == pytest.approx(-math.expm1((begin - end) / 2), rel=1e-3)


def test_a_smooth_pulse_is_found():
    def pulse(u, t, noise, out, context):
        out[0] = (u[0] - t[0]) * math.exp(-((context.alpha - 300) ** 2))

    theory = sg.solve(sg.Custom(pulse, 1, 1, 1000, init=ZERO), sg.SGD(0.5), at=[1000])
    assert theory.M.item() == pytest.approx(-math.expm1(-math.sqrt(math.pi) / 2), rel=1e-3)


@pytest.mark.parametrize(
    ("degree", "overlap", "lr"), [(3, 0.01, 0.002), (3, 0.001, 2e-4), (4, 0.03, 1e-5)]
)
def test_the_escape_from_a_small_overlap_takes_the_time_of_a_plain_quadrature(degree, overlap, lr):
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    he, (u, z) = np.polynomial.HermiteE.basis(degree), np.meshgrid(nodes, nodes)

    def time_per_log(log):
        m = math.exp(log)
        t = m * u + math.sqrt(1 - m * m) * z
        g = he(u) * he.deriv()(t) / math.factorial(degree)
        return m / (weights @ (lr * g * (u - m * t) - lr**2 * g**2 * m / 2) @ weights / math.tau)

    start = sg.Overlaps([[1.0]], [[overlap]])
    model = sg.Custom(hermite_rule, 1, 1, 10**4, init=start, params={"degree": degree})
    theory = sg.solve(model, sg.SGD(lr, spherical=True), at=[1e9], stop=("M", 0.5))
    expected = integrate.quad(time_per_log, math.log(overlap), math.log(0.5))[0]
    assert theory.stopped_at == pytest.approx(expected, rel=1e-3)
    assert np.isnan(theory.M.accuracy)  # it stopped before its only point
