import numba
import numpy as np
import pytest
from scipy import special

from sgdcurves.kernels import vector_math
from sgdcurves.kernels.lanes import halves, joined
from sgdcurves.kernels.memory import load, pointer, store


def applied(function, x):
    @numba.njit
    def loop(values):
        for i in range(0, values.size, 8):
            store(pointer(values), i, function(load(pointer(values), i)))
        return values

    return loop(np.array(x, dtype=float))


@pytest.mark.parametrize(
    ("name", "exact", "x", "tolerance"),
    [
        ("exp", np.exp, np.linspace(-200, 700, 80_000), 1e-11),
        ("log", np.log, np.geomspace(1e-300, 1e300, 80_000), 1e-10),
        ("log", np.log, 1 + np.linspace(-0.5, 1, 80_000), 1e-10),
        ("sin_pi", lambda x: np.sin(np.pi * x), np.linspace(-0.5, 0.5, 8000), 1e-10),
        ("normal_tail", lambda x: special.ndtr(-x), np.linspace(-19, 19, 80_000), 1e-9),
    ],
)
def test_relative_error(name, exact, x, tolerance):
    np.testing.assert_allclose(applied(getattr(vector_math, name), x), exact(x), rtol=tolerance)


def test_erf_is_right_to_an_absolute_error():
    erf_and_slope, x = vector_math.erf_and_slope, np.linspace(-40, 40, 80_000)
    found = applied(numba.njit(lambda x: erf_and_slope(x)[0]), x)
    np.testing.assert_allclose(found, special.erf(x / np.sqrt(2)), rtol=0, atol=1e-9)


def test_erf_in_single_precision_is_right_even_near_zero():
    both, x = vector_math.single_erf_and_slope, np.geomspace(1e-15, 1e15, 40_000)
    x = np.concatenate([-x, np.linspace(0.001, 6, 40_000)])
    value = applied(numba.njit(lambda x: halves(both(joined(x, -x))[0])[0]), x)
    slope = applied(numba.njit(lambda x: halves(both(joined(x, -x))[1])[1]), x)
    np.testing.assert_allclose(value, special.erf(x / np.sqrt(2)), rtol=5e-7)
    np.testing.assert_allclose(slope, np.sqrt(2 / np.pi) * np.exp(-x * x / 2), rtol=0, atol=5e-7)


def test_exp_stays_normal_and_keeps_nan():
    values = applied(vector_math.exp, [-1e3, -1e300, -np.inf, np.nan, 0, 0, 0, 0])
    np.testing.assert_allclose(values[:3], np.exp(-200))
    assert np.isnan(values[3])
