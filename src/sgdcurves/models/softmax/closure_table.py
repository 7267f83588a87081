"""The closure's averages as Chebyshev series, which take a microsecond to evaluate.

With σ² = 1 + Δ and ρ = σ/(σ + D), the whole quadrant of (D, Δ) is the unit square of (ρ, 1/σ), on
which A/ρ², Vσ/ρ and W/ρ are smooth up to the edges. So one series serves every state, to 2e-8.
The hinge's averages have a corner at D = Δ = 0, and take two squares, which meet at D = 1.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.models.softmax import closure, hinge, soft_teacher
from sgdcurves.models.softmax.boundary_layer import gap_density

# Past D/σ = 25/T a soft teacher's W is held; it is then within about 1e-3 of its limit.
_SOFT_REACH = 25.0
CROSS_ENTROPY, HINGE, SQUARED = range(3)


class Table(NamedTuple):
    """What the flow needs to know of the classes, their labels and the criterion."""

    classes: int
    hard: Floats  # series for the logarithms of A/ρ², Vσ/ρ and W/ρ; or the hinge's six
    soft: Floats  # a series for log W under a soft teacher, in asinh(D/σ) and 1/σ
    soft_edge: float  # the largest asinh(D/σ) in that series; zero for a hard teacher
    softness: float  # T, up to one
    label_noise: float
    smoothing: float
    lost_drive: float  # E[largest u] − E[target·u]
    whole_drive: float  # E[largest u]
    criterion: int


def lost_drive(classes: int, label_noise: float, temperature: float) -> float:
    """E[largest u] − E[u of the label]. The loss on such labels gains D times this."""
    soft = soft_teacher.lost_drive(classes, temperature)
    return label_noise * gap_density(classes) + (1 - label_noise) * soft


def closure_table(
    classes: int,
    label_noise: float,
    temperature: float,
    smoothing: float = 0.0,
    criterion: int = CROSS_ENTROPY,
) -> Table:
    hard, soft, edge = np.zeros((1, 1, 1)), np.zeros((1, 1)), 0.0
    if criterion == HINGE:
        hard = _hinge_series(classes, temperature)
    elif criterion == CROSS_ENTROPY:
        hard = _hard_series(classes)
        soft, edge = _soft_series(classes, temperature) if temperature else (soft, edge)
    lost = lost_drive(classes, label_noise + smoothing * (1 - label_noise), temperature)
    labels = min(temperature, 1.0), label_noise, smoothing, lost, gap_density(classes)
    return Table(classes, hard, soft, edge, *labels, criterion)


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


@lru_cache(maxsize=32)
def _hinge_series(classes: int, temperature: float) -> Floats:
    """The inverse of the maps in `_hinge_averages`, for D under one and then over it."""
    softness = min(temperature, 1.0)
    edge = math.asinh(1 / softness) if softness else 0.0

    def scaled(alignment: float, noise: float, thin: float) -> list[float]:
        pull, stiffness, missed = hinge.averages(classes, temperature, alignment, noise**2)
        size = noise + alignment
        return [pull / (thin**2 + softness**2), stiffness * size, missed / (thin + softness)]

    def both(first: float, second: float) -> list[float]:
        size, noise = first / (1 - first * second), second / (1 - second)
        thin = softness * math.sinh(first * edge) if softness else first
        short = scaled((1 - second) * size, second * size, 1.0)
        return short + scaled((1 + noise) / thin - noise, noise, thin)

    return _interpolate(both, (20 + int(3 * edge) + 8 * (classes > 10), 16))


def _interpolate(function: Callable[[float, float], Any], shape: tuple[int, int]) -> Floats:
    """The coefficients of a function on the unit square, with any axis of its own first."""
    x, y = (chebyshev.chebpts1(size) for size in shape)
    values = np.array([[function((a + 1) / 2, (b + 1) / 2) for b in y] for a in x])
    left, right = (np.linalg.inv(chebyshev.chebvander(nodes, nodes.size - 1)) for nodes in (x, y))
    return np.ascontiguousarray(np.einsum("ia,jb,ab...->...ij", left, right, values))


@kernel
def rates_at(
    table: Table, alignment: float, residual: float, scratch: Floats
) -> tuple[float, float, float]:
    """`flow_rates`, for Python."""
    return flow_rates(table, alignment, residual, scratch)


@inline
def flow_rates(
    table: Table, alignment: float, residual: float, scratch: Floats
) -> tuple[float, float, float]:
    """A, b and n in D' = ηA and Δ' = η²n − 2ηbΔ. `scratch` has room for 24 numbers."""
    rivals, random, smoothing = table.classes - 1, table.label_noise, table.smoothing
    if table.criterion == SQUARED:
        best = (table.whole_drive - table.lost_drive) / rivals
        unexplained = (1 - smoothing) ** 2 / table.classes - best * best
        return best - alignment, 1.0, unexplained + (best - alignment) ** 2 + residual
    alignment = max(alignment, 0.0)
    if table.criterion == HINGE:
        pull, stiffness, missed = _hinge_averages(table, alignment, math.sqrt(residual), scratch)
        if random > 0:  # to a random label, the whole of each logit is noise
            size = math.sqrt(alignment**2 + residual)
            _, blind_stiffness, blind_missed = _hinge_averages(table, 0.0, size, scratch)
            pull += random * (-alignment * blind_stiffness - pull)
            stiffness += random * (blind_stiffness - stiffness)
            missed += random * (blind_missed - missed)
        return pull, stiffness, 2 * missed / rivals
    width = math.sqrt(1 + residual)
    near = width / (width + alignment)
    _write_polynomials(1 / width, table.hard.shape[2], scratch)
    pull = near * near * math.exp(_series(table.hard[0], near, scratch))
    spread = near / width * math.exp(_series(table.hard[1], near, scratch))
    if table.soft_edge > 0:
        share = min(math.asinh(alignment / width) / table.soft_edge, 1.0)
        miss = math.exp(_series(table.soft, share, scratch))
    else:
        miss = near * math.exp(_series(table.hard[2], near, scratch))
    miss += random * (rivals / table.classes - miss)
    squared_signal = smoothing**2 * rivals / table.classes + 2 * (1 - smoothing) * miss - spread
    return pull - table.lost_drive / rivals, spread / rivals, max(squared_signal, 0.0) / rivals


@inline
def _hinge_averages(
    table: Table, alignment: float, noise: float, scratch: Floats
) -> tuple[float, float, float]:
    size, softness = noise + alignment, table.softness
    square, thin, first = 0, 1.0, size / (1 + noise)
    if alignment > 1:
        square, thin = 3, 1 / first
        first = math.asinh(thin / softness) / math.asinh(1 / softness) if softness else thin
    _write_polynomials(noise / (noise + min(alignment, 1.0)), table.hard.shape[2], scratch)
    return (
        _series(table.hard[square], first, scratch) * (thin**2 + softness**2),
        _series(table.hard[square + 1], first, scratch) / size,
        _series(table.hard[square + 2], first, scratch) * (thin + softness),
    )


@inline
def _write_polynomials(second: float, count: int, out: Floats) -> None:
    out[0], out[1] = 1.0, 2 * second - 1
    for j in range(2, count):
        out[j] = 2 * out[1] * out[j - 1] - out[j - 2]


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
