"""Averages of an activation σ over jointly Gaussian fields (Veiga et al., App. C, corrected).

Each takes the activation's number, a covariance matrix, and the indices of its fields.

    I2(a, b) = E[σ(a) σ(b)]               J2(a, b) = E[σ'(a) σ'(b)]
    K2(a, b) = E[σ''(a) σ(b)]             I4(a, b, c, d) = E[σ'(a) σ'(b) σ(c) σ(d)]

By Stein's lemma their I3(a, b, c) = E[σ'(a) b σ(c)] is C_ab·K2(a, c) + C_bc·J2(a, c).

tanh is a scale mixture of error functions: tanh(x) = E[sign(x + ε)] for a noise ε that is normal
with a random variance (Stefanski, 1991). With four variances the value is within 1.4e-5 everywhere,
and the slope within 4.5e-5. Each average is then a sum of the error function's closed forms.

The sectors end where a field is zero, so a kink there costs nothing. The rule treats the two
fields alike, so its errors cancel in a risk as a student nears its teacher.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import absolute, polynomial, spread, sqrt, where
from sgdcurves.kernels.memory import load, pointer, store
from sgdcurves.kernels.vector_math import fit_polynomial, maximum, total
from sgdcurves.kernels.vector_types import WIDTH, Lanes

ACTIVATIONS = ("erf", "relu", "square", "identity", "tanh")
ERF, RELU, SQUARE, IDENTITY, TANH = range(5)

# For the ReLU's I4: Gauss-Legendre nodes in u, where t = 1 − u⁴ removes the singularity at t = 1.
_U, _W = np.polynomial.legendre.leggauss(32)
_T, _T_WEIGHTS = 1 - ((_U + 1) / 2) ** 4, 2 * _W * ((_U + 1) / 2) ** 3
_PAIRS = np.array(
    [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2], [1, 2, 0, 3], [1, 3, 0, 2], [2, 3, 0, 1]]
)

# A minimax fit of the value and the slope together.
SHARES = np.array([0.0908453, 0.4403294, 0.3984335, 0.0703918])
VARIANCES = np.array([0.2296662, 0.4880349, 1.0576108, 2.3458021])

_TERMS = SHARES.size
_PAIR_SHARES = np.outer(SHARES, SHARES).ravel()
_FIRST, _SECOND = np.repeat(VARIANCES, _TERMS), np.tile(VARIANCES, _TERMS)
_ARCSINE = fit_polynomial(lambda x: math.asin(math.sqrt(x)) / math.sqrt(x), 0, 0.25, 12)

FUNCTION = types.float64(types.float64)

_X, _POLAR_WEIGHTS = np.polynomial.legendre.leggauss(24)
_TURNS, _TURN_WEIGHTS = (_X + 1) / 2, _POLAR_WEIGHTS / 2
# The radii crowd towards zero, where a long student's activation turns.
_RADII = 7.5 * _TURNS**1.5
_RADIUS_WEIGHTS = _TURN_WEIGHTS * _TURNS**2 * np.exp(-(_RADII**2) / 2)


@inline
def _angle(first: float, second: float, shared: float) -> tuple[float, float]:
    """The area between two fields, and π minus the angle between them."""
    area = math.sqrt(max(first * second - shared * shared, 0.0))
    return area, math.atan2(area, -shared)


@inline
def _erf_pair(
    first: float, second: float, shared: float, one: float, other: float
) -> tuple[float, float, float]:
    """I2, J2 and K2, where one field meets erf(x/√(2·one)) and the other erf(x/√(2·other))."""
    own_area = max(first * second - shared * shared, 0.0)
    area = math.sqrt(one * other + other * first + one * second + own_area)
    slope = 2 / (math.pi * area)
    return 2 / math.pi * math.atan2(shared, area), slope, -slope * shared / (one + first)


@inline
def _tanh_pair(first: float, second: float, shared: float) -> tuple[float, float, float]:
    values = slopes = curvature = 0.0
    for r in range(SHARES.size):
        for s in range(SHARES.size):
            i2, j2, k2 = _erf_pair(first, second, shared, VARIANCES[r], VARIANCES[s])
            share = SHARES[r] * SHARES[s]
            values += share * i2
            slopes += share * j2
            curvature += share * k2
    return values, slopes, curvature


@inline
def pair_averages(kind: int, c: Floats, a: int, b: int) -> tuple[float, float, float]:
    """I2, J2 and K2."""
    first, second, shared = c[a, a], c[b, b], c[a, b]
    if kind == ERF:
        return _erf_pair(first, second, shared, 1.0, 1.0)
    if kind == RELU:
        if not (first > 0 and second > 0):  # a unit with no weights is dead: σ'(0) = 0
            return 0.0, 0.0, 0.0
        area, angle = _angle(first, second, shared)
        turn = 2 * math.pi
        return (area + shared * angle) / turn, angle / turn, area / (first * turn)
    if kind == SQUARE:
        return first * second + 2 * shared * shared, 4 * shared, 2 * second
    if kind == TANH:
        return _tanh_pair(first, second, shared)
    return shared, 1.0, 0.0


@inline
def i4(kind: int, c: Floats, fields: tuple[int, int, int, int], scratch: Floats) -> float:
    """I4, but for tanh, which has only its sum. `scratch` is a 4 × 4 array."""
    j, k, a, b = fields
    if kind == ERF:
        first, second, shared = 1 + c[j, j], 1 + c[k, k], c[j, k]
        area = first * second - shared * shared
        ja, ka = second * c[j, a] - shared * c[k, a], first * c[k, a] - shared * c[j, a]
        jb, kb = second * c[j, b] - shared * c[k, b], first * c[k, b] - shared * c[j, b]
        own_a = area * (1 + c[a, a]) - ja * c[j, a] - ka * c[k, a]
        own_b = area * (1 + c[b, b]) - jb * c[j, b] - kb * c[k, b]
        cosine = (area * c[a, b] - ja * c[j, b] - ka * c[k, b]) / math.sqrt(own_a * own_b)
        return 4 / math.pi**2 * math.asin(min(max(cosine, -1.0), 1.0)) / math.sqrt(area)
    if kind == RELU:
        return _relu_i4(c, fields, scratch)
    if kind == SQUARE:
        crossed = c[j, a] * c[k, b] + c[j, b] * c[k, a]
        own = c[j, a] * c[k, a] * c[b, b] + c[j, b] * c[k, b] * c[a, a]
        both = c[a, a] * c[b, b] + 2 * c[a, b] ** 2
        return 4 * (c[j, k] * both + 2 * own + 4 * c[a, b] * crossed)
    return c[a, b]


@inline
def _relu_i4(c: Floats, fields: tuple[int, int, int, int], r: Floats) -> float:
    """Price's theorem, integrated from independent fields to these, to 1e-9 even if singular."""
    for i in range(4):
        if not c[fields[i], fields[i]] > 0:
            return 0.0
        for j in range(i):
            norms = math.sqrt(c[fields[i], fields[i]] * c[fields[j], fields[j]])
            r[i, j] = r[j, i] = min(max(c[fields[i], fields[j]] / norms, -1.0), 1.0)
    total = 0.0
    for node in range(_T.size):
        t, change = _T[node], 0.0
        for pair in range(6):
            i, j, m, n = _PAIRS[pair, 0], _PAIRS[pair, 1], _PAIRS[pair, 2], _PAIRS[pair, 3]
            # The other two fields, given that fields i and j are zero.
            shared = t * r[i, j]
            free = (1 - shared) * (1 + shared)
            mi, ni = t * r[m, i], t * r[n, i]
            mj, nj = t * r[m, j] - shared * mi, t * r[n, j] - shared * ni
            cross = t * r[m, n] - mi * ni - mj * nj / free
            area, angle = _angle(1 - mi * mi - mj * mj / free, 1 - ni * ni - nj * nj / free, cross)
            factor = r[2, 3] * (1 - t) * r[i, j]
            for source, other in (i, j), (j, i):
                if source < 2:
                    for gate, rest in (2, 3), (3, 2):
                        with_other = 1.0 if rest == other else t * r[rest, other]
                        factor += r[source, gate] * (with_other - t * r[rest, source] * shared)
            term = factor * angle + (r[0, 1] * (area + cross * angle) if pair == 0 else 0.0)
            change += term / math.sqrt(free)
        total += _T_WEIGHTS[node] * change
    scale = math.sqrt(c[fields[2], fields[2]] * c[fields[3], fields[3]])
    return scale * (1 / (8 * math.pi) + r[2, 3] / 16 + total / (4 * math.pi**2))


def new_scratch(fields: int) -> Floats:
    """For `weighted_square`."""
    return np.empty((fields, _TERMS * WIDTH))


@inline
def weighted_square(c: Floats, weights: Floats, j: int, k: int, scratch: Floats) -> float:
    """E[σ'(j) σ'(k) (Σ weights[a] σ(a))²], which is I4 summed over its last two fields.

    Two terms of the slopes are a Gaussian factor, which only changes the fields' covariance. The
    lanes go across such pairs of terms.
    """
    result = spread(0.0)
    for start in range(0, _PAIR_SHARES.size, WIDTH):
        first = load(pointer(_FIRST), start) + c[j, j]
        second = load(pointer(_SECOND), start) + c[k, k]
        inverse = 1.0 / (first * second - c[j, k] * c[j, k])
        square = spread(0.0)
        for a in range(weights.size):
            on_j = (second * c[j, a] - c[j, k] * c[k, a]) * inverse
            on_k = (first * c[k, a] - c[j, k] * c[j, a]) * inverse
            variance = c[a, a] - on_j * c[j, a] - on_k * c[k, a]
            for r in range(_TERMS):
                store(pointer(scratch[a]), r * WIDTH, 1.0 / sqrt(variance + VARIANCES[r]))
            for b in range(a + 1):
                shared = c[a, b] - on_j * c[j, b] - on_k * c[k, b]
                angles = _mean_arcsine(shared, scratch[a], scratch[b])
                square += weights[a] * weights[b] * (1 + (a != b)) * angles
        result += load(pointer(_PAIR_SHARES), start) * sqrt(inverse) * square
    return 4 / math.pi**2 * total(result)


@inline
def _mean_arcsine(shared: Lanes, scales: Floats, other_scales: Floats) -> Lanes:
    mean = spread(0.0)
    for r in range(_TERMS):
        scaled = shared * load(pointer(scales), r * WIDTH)
        for s in range(_TERMS):
            cosine = scaled * load(pointer(other_scales), s * WIDTH)
            mean += SHARES[r] * SHARES[s] * _arcsine(cosine)
    return mean


@inline
def _arcsine(x: Lanes) -> Lanes:
    """To rounding, since the terms of a small miss cancel."""
    size = absolute(x)
    far = size > 0.5
    square = where(far, maximum(0.5 - 0.5 * size, spread(0.0)), x * x)
    angle = where(far, sqrt(square), size) * polynomial(square, _ARCSINE)
    angle = where(far, math.pi / 2 - 2.0 * angle, angle)
    return where(x < 0.0, -angle, angle)


_RADIUS_WEIGHTS /= _RADIUS_WEIGHTS.sum()


@intrinsic
def _call(typing: Any, address: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.float64(types.int64, types.float64), emit


@inline
def polar_average(sigma: int, tau: int, first: float, second: float, shared: float) -> float:
    """E[σ(x)·τ(y)], from two addresses, the fields' variances and their covariance."""
    between = math.atan2(math.sqrt(max(first * second - shared * shared, 0.0)), shared)
    a, b, total = math.sqrt(max(first, 0.0)), math.sqrt(max(second, 0.0)), 0.0
    for width, sign in (math.pi - between, 1.0), (between, -1.0):
        for i in range(_TURNS.size if width else 0):
            x, y = a * math.sin(width * _TURNS[i]), sign * b * math.sin(width * _TURNS[-1 - i])
            for j in range(_RADII.size):
                s, t = x * _RADII[j], y * _RADII[j]
                both = _call(sigma, s) * _call(tau, t) + _call(sigma, -s) * _call(tau, -t)
                total += width * _TURN_WEIGHTS[i] * _RADIUS_WEIGHTS[j] * both
    return total / (2 * math.pi)
