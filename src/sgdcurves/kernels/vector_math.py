"""Elementary functions on `Lanes`, to a relative error of about 1e-10."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import (
    absolute,
    as_bits,
    as_lanes,
    as_singles,
    as_words,
    lane,
    polynomial,
    sum_across,
    where,
)
from sgdcurves.kernels.vector_types import Lanes, Singles


def fit_polynomial(function: Callable[[float], float], low: float, high: float, degree: int) -> Any:
    """The power-series coefficients of a near-best polynomial on [low, high]."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    return tuple(series.convert(kind=Polynomial).coef.tolist())


def _scaled_tail(t: float) -> float:
    x = 4 / t - 4
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t


def _fit_erfc(degree: int) -> Any:
    """erfc(x/√2) = t·polynomial(t)·exp(−x²/2) for t = 1/(2.5 + x), to a small absolute error."""
    x = np.linspace(0, 7, 500)
    t, wanted = 1 / (_ERFC_SHIFT + x), np.vectorize(math.erfc)(x / math.sqrt(2))
    weight = t * np.exp(-x * x / 2)
    return tuple(Polynomial.fit(t, wanted / weight, degree, w=weight).convert().coef.tolist())


def _fit_erf_ratio(degree: int) -> tuple[Any, Any]:
    """erf(x/√2) = x·P(x²)/Q(x²), to a small relative error, by reweighted least squares."""
    x = _SURE * np.cos(np.linspace(0, math.pi / 2, 400)[:-1])
    wanted = np.vectorize(math.erf)(x / math.sqrt(2)) / x
    powers, below = np.vander((x / _SURE) ** 2, degree + 1, increasing=True), np.eye(degree + 1)[0]
    for _ in range(4):
        terms = np.hstack([powers / wanted[:, None], -powers[:, 1:]])
        weights = 1 / (powers @ below)
        found = np.linalg.lstsq(terms * weights[:, None], weights, rcond=None)[0]
        above, below[1:] = np.split(found, [degree + 1])
    units = _SURE ** (2 * np.arange(degree + 1))
    return tuple((above / units).tolist()), tuple((below / units).tolist())


_SURE = 5.5  # from here on, erf(x/√2) is one in single precision
_ERF_ABOVE, _ERF_BELOW = _fit_erf_ratio(5)
_LOG_2, _ERFC_SHIFT = math.log(2), 2.5
_ERFC = _fit_erfc(8)
_EXP = fit_polynomial(math.exp, -_LOG_2 / 2, _LOG_2 / 2, 8)
_SINGLE_EXP2 = fit_polynomial(lambda x: 2**x * math.sqrt(2 / math.pi), -0.5, 0.5, 5)
_LOG = fit_polynomial(lambda x: math.log1p(x) / x, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 12)
_SIN = fit_polynomial(
    lambda square: math.sin(math.pi * math.sqrt(square)) / math.sqrt(square), 0, 0.25, 5
)
_TAIL = fit_polynomial(_scaled_tail, 1 / 6, 1, 13)

# exp stops here, at 1e-87, so that its square is not a subnormal number: those are very slow.
_EXP_FLOOR = -200.0
# Adding this leaves a number's nearest integer, plus the exponent's bias, in the low bits.
_ROUNDER, _SINGLE_ROUNDER = 1.5 * 2.0**52 + 1023, 1.5 * 2.0**23 + 127
_ONE, _ROOT_HALF, _TWO_TO_52 = np.array([1, math.sqrt(0.5), 2.0**52]).view(np.int64).tolist()
_FRACTION, _SIGN = 2**52 - 1, -(2**63)


@inline
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """The larger in each lane; a NaN in `a` survives."""
    return where(a < b, b, a)


@inline
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """The smaller in each lane; a NaN in `a` survives."""
    return where(a > b, b, a)


@inline
def total(x: Lanes) -> float:
    """The sum of the lanes."""
    return lane(sum_across(x), 0)


@inline
def exp(x: Lanes) -> Lanes:
    """eˣ for x < 709. Below −200 it gives e⁻²⁰⁰."""
    x = where(x < _EXP_FLOOR, _EXP_FLOOR, x)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    return polynomial(rest, _EXP) * as_lanes(as_bits(rounded) << 52)


@inline
def log(x: Lanes) -> Lanes:
    """The logarithm of a positive, normal number."""
    bits = as_bits(x) + (_ONE - _ROOT_HALF)  # so that the mantissa lies between √½ and √2
    exponent = as_lanes((bits >> 52) | _TWO_TO_52) - (2.0**52 + 1023)
    rest = as_lanes((bits & _FRACTION) + _ROOT_HALF) - 1.0
    return exponent * _LOG_2 + rest * polynomial(rest, _LOG)


@inline
def sin_pi(x: Lanes) -> Lanes:
    """sin(πx) for |x| ≤ ½."""
    return x * polynomial(x * x, _SIN)


@inline
def normal_density(x: Lanes) -> Lanes:
    """φ(x)."""
    return exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


@inline
def normal_tail(x: Lanes) -> Lanes:
    """1 − Φ(x), with a small relative error far into the tail."""
    t = 4.0 / (4.0 + absolute(x))
    tail = t * polynomial(t, _TAIL) * exp(-0.5 * x * x)
    return where(x < 0.0, 1.0 - tail, tail)


@inline
def erf_and_slope(x: Lanes) -> tuple[Lanes, Lanes]:
    """erf(x/√2), to an absolute error of 1e-9, and its derivative."""
    t, bell = 1.0 / (_ERFC_SHIFT + absolute(x)), exp(-0.5 * x * x)
    size = 1.0 - t * bell * polynomial(t, _ERFC)
    return as_lanes(as_bits(size) ^ (as_bits(x) & _SIGN)), math.sqrt(2 / math.pi) * bell


@inline
def single_erf_and_slope(x: Singles) -> tuple[Singles, Singles]:
    """The same to 5e-7, which for the value is a relative error."""
    power = maximum(x * x * (-0.5 / _LOG_2), -120.0)
    rounded, x = power + _SINGLE_ROUNDER, minimum(maximum(x, -_SURE), _SURE)
    rest = polynomial(power - (rounded - _SINGLE_ROUNDER), _SINGLE_EXP2)
    value = x * polynomial(x * x, _ERF_ABOVE) / polynomial(x * x, _ERF_BELOW)
    return value, rest * as_singles(as_words(rounded) << 23)
