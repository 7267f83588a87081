"""The closure's averages as Chebyshev series, which take a microsecond to evaluate.

With σ² = 1 + Δ and ρ = σ/(σ + D), the whole quadrant of (D, Δ) is the unit square of (ρ, 1/σ), on
which A/ρ², Vσ/ρ and W/ρ are smooth up to the edges. So one series serves every state, to 2e-8.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline
from sgdcurves.theory import closure, soft_teacher
from sgdcurves.theory.boundary_layer import gap_density

# Past D/σ = 25/T a soft teacher's W is held; it is then within about 1e-3 of its limit.
_SOFT_REACH = 25.0


class Table(NamedTuple):
    """What the flow needs to know of the classes and their labels."""

    classes: int
    hard: Floats  # series for the logarithms of A/ρ², Vσ/ρ and W/ρ
    soft: Floats  # a series for log W under a soft teacher, in asinh(D/σ) and 1/σ
    soft_edge: float  # the largest asinh(D/σ) in that series; zero for a hard teacher
    label_noise: float
    lost_drive: float  # E[largest u] − E[u of the label]


def lost_drive(classes: int, label_noise: float, temperature: float) -> float:
    """E[largest u] − E[u of the label]. The loss on such labels gains D times this."""
    soft = soft_teacher.lost_drive(classes, temperature)
    return label_noise * gap_density(classes) + (1 - label_noise) * soft


def closure_table(classes: int, label_noise: float, temperature: float) -> Table:
    soft, edge = _soft_series(classes, temperature) if temperature else (np.zeros((1, 1)), 0.0)
    lost = lost_drive(classes, label_noise, temperature)
    return Table(classes, _hard_series(classes), soft, edge, label_noise, lost)


@lru_cache(maxsize=32)
def _hard_series(classes: int) -> Floats:
    def scaled(near: float, inverse: float) -> Floats:
        found = closure.averages(classes, (1 / near - 1) / inverse, inverse**-2 - 1)
        return np.log([found.pull / near**2, found.spread / (inverse * near), found.miss / near])

    return _interpolate(scaled, (24, 16) if classes <= 10 else (40, 24))


@lru_cache(maxsize=32)
def _soft_series(classes: int, temperature: float) -> tuple[Floats, float]:
    edge = math.asinh(_SOFT_REACH / temperature)

    def log_miss(share: float, inverse: float) -> float:
        alignment = math.sinh(share * edge) / inverse
        return math.log(soft_teacher.miss(classes, temperature, alignment, inverse**-2 - 1))

    return _interpolate(log_miss, (10 + int(3 * edge), 8)), edge


def _interpolate(function: Callable[[float, float], Any], shape: tuple[int, int]) -> Floats:
    """The coefficients of a function on the unit square, with any axis of its own first."""
    x, y = (chebyshev.chebpts1(size) for size in shape)
    values = np.array([[function((a + 1) / 2, (b + 1) / 2) for b in y] for a in x])
    left, right = (np.linalg.inv(chebyshev.chebvander(nodes, nodes.size - 1)) for nodes in (x, y))
    return np.ascontiguousarray(np.einsum("ia,jb,ab...->...ij", left, right, values))


@inline
def flow_rates(
    table: Table, alignment: float, residual: float, scratch: Floats
) -> tuple[float, float, float]:
    """A, b and n in D' = ηA and Δ' = η²n − 2ηbΔ. `scratch` has room for 24 numbers."""
    width, rivals = math.sqrt(1 + residual), table.classes - 1
    near = width / (width + max(alignment, 0.0))
    scratch[0], scratch[1] = 1.0, 2 / width - 1
    for j in range(2, table.hard.shape[2]):
        scratch[j] = 2 * scratch[1] * scratch[j - 1] - scratch[j - 2]
    pull = near * near * math.exp(_series(table.hard[0], near, scratch))
    spread = near / width * math.exp(_series(table.hard[1], near, scratch))
    if table.soft_edge > 0:
        share = min(math.asinh(max(alignment, 0.0) / width) / table.soft_edge, 1.0)
        miss = math.exp(_series(table.soft, share, scratch))
    else:
        miss = near * math.exp(_series(table.hard[2], near, scratch))
    miss += table.label_noise * (rivals / table.classes - miss)
    return pull - table.lost_drive / rivals, spread / rivals, (2 * miss - spread) / rivals


@inline
def _series(coefficients: Floats, first: float, of_second: Floats) -> float:
    """Clenshaw's recurrence in the first variable, given the polynomials of the second."""
    x, last, before = 2 * first - 1, 0.0, 0.0
    for i in range(coefficients.shape[0] - 1, -1, -1):
        term = 0.0
        for j in range(coefficients.shape[1]):
            term += coefficients[i, j] * of_second[j]
        last, before = term + 2 * x * last - before, last
    return last - x * before
