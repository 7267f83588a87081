"""Gaussian averages with polynomial activations, in closed form.

By Wick's theorem, E[Π f_i(x_i)] is a sum over the numbers k_ij of pairings between different
fields, of Π (C_ij^k_ij / k_ij!) · Π E[f_i^(n_i)(x_i)], where n_i = Σ_j k_ij. A polynomial ends the
sum. Each term is a power of the overlaps, so a tiny overlap keeps its relative accuracy.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.polynomial import HermiteE, Polynomial, hermite_e
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError

MAX_DEGREE = 8
SERIES = (
    Polynomial,
    HermiteE,
    np.polynomial.Hermite,
    np.polynomial.Chebyshev,
    np.polynomial.Legendre,
    np.polynomial.Laguerre,
)
# Gauss-Legendre nodes on each side of zero, where an activation may have a kink. They crowd there.
_X, _W = np.polynomial.legendre.leggauss(80)
_HALF = 10 * ((_X + 1) / 2) ** 2
_NODES = np.append(-_HALF, _HALF)
_WEIGHTS = np.tile(5 * _W * (_X + 1) * np.exp(-(_HALF**2) / 2), 2) / math.sqrt(2 * math.pi)
_PAIRS = list(itertools.combinations(range(4), 2))


@dataclass(frozen=True)
class Series:
    """A polynomial by its coefficients of He_k, whose means vanish exactly at unit variance."""

    hermite: tuple[float, ...]

    @staticmethod
    def of(name: str, series: Any) -> "Series":
        plain = (
            isinstance(series, HermiteE)
            and series.has_samedomain(HermiteE([1]))
            and series.has_samewindow(HermiteE([1]))
        )
        given = checks.signed_numbers(
            name, (series if plain else series.convert(kind=HermiteE)).coef
        )
        found = Series(tuple(hermite_e.hermetrim(given).tolist()))
        if not 1 <= found.degree <= MAX_DEGREE:
            raise InputError(
                f"{name} must have a degree from 1 to {MAX_DEGREE}, not {found.degree}"
            )
        return found

    @property
    def degree(self) -> int:
        return len(self.hermite) - 1

    @cached_property
    def powers(self) -> Floats:
        """The coefficients of 1, x, x², ..."""
        return hermite_e.herme2poly(self.hermite).astype(float)

    def on_arrays(self, x: Any) -> tuple[Any, Any]:
        """σ and σ', on arrays or tensors."""
        value = slope = 0 * x
        for coefficient in self.powers[::-1].tolist():
            value, slope = value * x + coefficient, slope * x + value
        return value, slope

    def derivative_means(self, variances: Floats, count: int) -> Floats:
        """E[σ^(n)(x)] for n below `count`, along a new last axis."""
        # E[He_2j(x)] = (2j − 1)!!·(variance − 1)^j, and He_k' = k·He_(k−1).
        return (variances[..., None] - 1) ** np.arange(self.degree // 2 + 1) @ _table(self, count)


@cache
def _table(series: Series, count: int) -> Floats:
    table = np.zeros((series.degree // 2 + 1, count))
    for j, n in np.ndindex(table.shape):
        if (k := n + 2 * j) <= series.degree:
            table[j, n] = series.hermite[k] * math.factorial(k) / (2**j * math.factorial(j))
    return table


def derivative_means(sigma: Callable[[Floats], Any], variances: Floats, count: int) -> Floats:
    """The same for any σ and a variance s², by Stein's lemma: E[σ(x)·He_n(x/s)]/s^n."""
    widths = np.sqrt(np.maximum(variances, 1e-12))[..., None]
    values = sigma((widths * _NODES).reshape(-1, _NODES.size))[0].reshape(*variances.shape, -1)
    means = (values * _WEIGHTS) @ hermite_e.hermevander(_NODES, count - 1)
    is_rounding = np.abs(means) < 1e-13 * np.abs(means).max(axis=-1, keepdims=True)
    return np.where(is_rounding, 0.0, means) / widths ** np.arange(count)


def series_terms(*activations: Any) -> int:
    """Those of a pair's average; none unless one is a polynomial."""
    return min((one.degree + 1 for one in activations if isinstance(one, Series)), default=0)


def pair_average(first: Floats, second: Floats, shared: Floats, terms: int) -> Floats:
    """E[f(x_a)·g(x_b)] for each a and b, from the means of the derivatives and the covariances."""
    return sum(  # type: ignore[return-value]
        first[..., :, None, n] * second[..., None, :, n] * shared**n / math.factorial(n)
        for n in range(terms)
    )


@cache
def pairings(student: int, teacher: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For σ'·σ'·σ·σ with these degrees: each k of the six pairs, and each n of the four fields."""
    most = np.array([student - 1] * 2 + [max(student, teacher)] * 2)
    counts = np.indices([min(most[i], most[j]) + 1 for i, j in _PAIRS]).reshape(6, -1).T
    orders = counts @ np.array([np.isin(range(4), pair) for pair in _PAIRS]).astype(int)
    possible = (orders <= most).all(axis=1)
    return counts[possible], orders[possible]


def slopes_times_square(
    means: Floats, c: Floats, students: int, degrees: tuple[int, int]
) -> Floats:
    """E[σ'(x_j)·σ'(x_k)·(Σ_a f_a(x_a))²] for the students j and k, which come first.

    `means` has a row of E[f_a^(n)] for each field, and then one of E[σ^(n)] for each student.
    """
    (counts, orders), fields = pairings(*degrees), len(c)
    own, weighted = means[fields:, 1:].T, means[:fields].T
    exponents = np.arange(max(degrees) + 1)
    powers = c ** exponents[:, None, None] / np.cumprod(exponents.clip(1))[:, None, None]
    jk, ja, jb, ka, kb, ab = (powers[column] for column in counts.T)
    with_a, with_b = (
        weighted[orders[:, i], None, None] * of_j[:, :students, None] * of_k[:, None, :students]
        for i, of_j, of_k in ((2, ja, ka), (3, jb, kb))
    )
    squares = (with_a @ ab[:, None] * with_b).sum(axis=-1)
    slopes = own[orders[:, 0], :, None] * own[orders[:, 1], None] * jk[:, :students, :students]
    return (slopes * squares).sum(axis=0)
