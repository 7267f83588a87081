"""The committee's risk and moments, from the covariance of its p + k fields.

The students come first. Field b has the weight a_b, which is −v for a student and v for a teacher,
so that the miss is Σ a_b σ(b). Student j's signal is g_j = v_j·σ'(j)·(miss + label noise).
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numba
import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import Callback, inline, kernel
from sgdcurves.models.committee.update import compiled_activation
from sgdcurves.theory.gaussian_averages import (
    ACTIVATIONS,
    FUNCTION,
    TANH,
    i4,
    pair_averages,
    polar_average,
    weighted_square,
)

if TYPE_CHECKING:
    from sgdcurves.models.committee.model import Committee


def risks(model: "Committee", q: Floats, m: Floats, p: Floats, v: Floats) -> Floats:
    """The risk of each state in a stack. They share the teachers' overlap p."""
    stack = (np.array(part, dtype=np.float64, order="C") for part in (q, m, p, v))
    found, room = np.empty(len(q)), np.empty((2, 2))
    # The closed form for tanh is a fit, and a quadrature is closer.
    if model.activation in ACTIVATIONS and model.activation != "tanh":
        kind, function = ACTIVATIONS.index(model.activation), None
    else:
        own = callable(model.activation)
        kind, function = -1, _value(compiled_activation(model.activation)) if own else _TANH
    address = function.address if function else 0
    write_risks(kind, address, *stack, model.teacher_v, room, found)
    return found


def _tanh(x: float) -> float:
    if abs(x) < 0.1:
        return math.tanh(x)
    small = math.exp(-2 * abs(x))  # three times as fast as tanh
    return math.copysign((1 - small) / (1 + small), x)


_TANH = Callback(FUNCTION, _tanh)


@lru_cache(maxsize=32)
def _value(value_and_slope: Any) -> Any:
    return numba.cfunc(FUNCTION)(lambda x: value_and_slope(x)[0])


@kernel
def write_risks(
    kind: int,
    sigma: int,
    q: Floats,
    m: Floats,
    p: Floats,
    v: Floats,
    teacher_v: Floats,
    pair: Floats,
    out: Floats,
) -> None:
    """½·E[miss²] for a stack of states, without the label noise. Rounding limits it to 1e-16.

    An activation with no closed form is given by its address, `sigma`. `pair` is a 2 × 2 array.
    """
    teachers = _mean_square(kind, sigma, p, teacher_v, pair)
    for i in range(out.size):
        total = teachers + _mean_square(kind, sigma, q[i], v[i], pair)
        for a in range(m.shape[1]):
            for r in range(m.shape[2]):
                shared = _i2(kind, sigma, q[i, a, a], p[r, r], m[i, a, r], pair)
                total -= 2 * v[i, a] * teacher_v[r] * shared
        out[i] = 0.0 if total < 0 else total / 2


@inline
def _mean_square(kind: int, sigma: int, c: Floats, v: Floats, pair: Floats) -> float:
    total = 0.0
    for a in range(v.size):
        for b in range(a + 1):
            total += (
                v[a] * v[b] * _i2(kind, sigma, c[a, a], c[b, b], c[a, b], pair) * (1 + (a != b))
            )
    return total


@inline
def _i2(kind: int, sigma: int, first: float, second: float, shared: float, pair: Floats) -> float:
    if sigma:
        return polar_average(sigma, first, second, shared)
    pair[0, 0], pair[1, 1], pair[0, 1] = first, second, shared
    return pair_averages(kind, pair, 0, 1)[0]


@kernel
def write_response(kind: int, c: Floats, weights: Floats, out: Floats, push: Floats) -> None:
    """E[∂g_j/∂(field b)], a row for each student; and E[σ(j)·miss], which moves v."""
    for j in range(out.shape[0]):
        own = push[j] = 0.0
        for b in range(weights.size):
            values, slopes, curvature = pair_averages(kind, c, j, b)
            push[j] += weights[b] * values
            out[j, b] = -weights[j] * weights[b] * slopes
            own -= weights[j] * weights[b] * curvature
        out[j, j] += own


@kernel
def write_noise(
    kind: int, c: Floats, weights: Floats, noise_variance: float, scratch: Floats, out: Floats
) -> None:
    """E[g gᵀ]."""
    for j in range(out.shape[0]):
        for k in range(j + 1):
            total = noise_variance * pair_averages(kind, c, j, k)[1]
            for a in range(weights.size):
                for b in range(a + 1):
                    average = i4(kind, c, (j, k, a, b), scratch)
                    total += weights[a] * weights[b] * average * (1 + (a != b))
            out[j, k] = out[k, j] = total * weights[j] * weights[k]


@kernel
def write_tanh_noise(
    c: Floats, weights: Floats, noise_variance: float, scratch: Floats, out: Floats
) -> None:
    """The same for tanh. It is a kernel of its own, so that the others need not compile it."""
    for j in range(out.shape[0]):
        for k in range(j + 1):
            total = noise_variance * pair_averages(TANH, c, j, k)[1]
            total += weighted_square(c, weights, j, k, scratch)
            out[j, k] = out[k, j] = total * weights[j] * weights[k]
