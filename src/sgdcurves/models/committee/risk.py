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
from sgdcurves.models.committee.activations import compiled_activation, means_of
from sgdcurves.models.committee.polynomial import (
    Series,
    pair_average,
    series_terms,
    slopes_times_square,
)
from sgdcurves.theory.gaussian_averages import (
    ACTIVATIONS,
    FUNCTION,
    TANH,
    i4,
    new_scratch,
    pair_averages,
    polar_average,
    weighted_square,
)

if TYPE_CHECKING:
    from sgdcurves.models.committee.model import Committee

Layer = tuple[Any, Floats, Floats]  # an activation, its fields' variances and their weights


def risks(model: "Committee", q: Floats, m: Floats, p: Floats, v: Floats) -> Floats:
    """The risk of each state in a stack. They share the teachers' overlap p."""
    pair, found = model.activations, np.zeros(len(q))
    if others := [one for one in pair if not isinstance(one, Series)]:
        # The kernel gives a polynomial's units no weight.
        layers = [
            layer * (one in others) for one, layer in zip(pair, (v, model.teacher_v), strict=True)
        ]
        stack = (np.array(part, dtype=np.float64, order="C") for part in (q, m, p, *layers))
        # The closed form for tanh is a fit, and a quadrature is closer.
        if others[0] == others[-1] != "tanh" and others[0] in ACTIVATIONS:
            kind, sigma, tau = ACTIVATIONS.index(others[0]), 0, 0
        else:
            kind, sigma, tau = -1, _address(others[0]), _address(others[-1])
        write_risks(kind, sigma, tau, *stack, np.empty((2, 2)), found)
    if len(others) < 2:
        students = pair[0], np.einsum("...aa->...a", q), v
        teachers = pair[1], np.diag(p), model.teacher_v
        found += _with_a_series(students, students, q) / 2 - _with_a_series(students, teachers, m)
        found += _with_a_series(teachers, teachers, p) / 2
    return np.maximum(found, 0.0)


def _with_a_series(first: Layer, second: Layer, shared: Floats) -> Any:
    """The mean product of two layers' outputs, or zero if neither is a polynomial."""
    if not (terms := series_terms(first[0], second[0])):
        return 0.0
    one, other = (
        v[..., None] * means_of(f, variances, terms) for f, variances, v in (first, second)
    )
    return pair_average(one, other, shared, terms).sum(axis=(-2, -1))


def _address(activation: Any) -> int:
    if activation == "tanh":
        return _TANH.address
    return int(_value(compiled_activation(_SCALAR.get(activation, activation))).address)


def _tanh(x: float) -> float:
    if abs(x) < 0.1:
        return math.tanh(x)
    small = math.exp(-2 * abs(x))  # three times as fast as tanh
    return math.copysign((1 - small) / (1 + small), x)


_TANH = Callback(FUNCTION, _tanh)
_SCALAR = {
    "erf": lambda x: math.erf(x / math.sqrt(2)),
    "relu": lambda x: max(x, 0.0),
    "square": lambda x: x * x,
    "identity": lambda x: x,
}


@lru_cache(maxsize=32)
def _value(value_and_slope: Any) -> Any:
    return numba.cfunc(FUNCTION)(lambda x: value_and_slope(x)[0])


@kernel
def write_risks(
    kind: int,
    sigma: int,
    tau: int,
    q: Floats,
    m: Floats,
    p: Floats,
    v: Floats,
    teacher_v: Floats,
    pair: Floats,
    out: Floats,
) -> None:
    """½·E[miss²] for a stack of states, without the label noise. Rounding limits it to 1e-16.

    Without a closed form, `sigma` and `tau` are the activations' addresses. `pair` is 2 × 2.
    """
    teachers = _mean_square(kind, tau, p, teacher_v, pair)
    for i in range(out.size):
        total = teachers + _mean_square(kind, sigma, q[i], v[i], pair)
        for a in range(m.shape[1]):
            for r in range(m.shape[2]):
                shared = _i2(kind, sigma, tau, q[i, a, a], p[r, r], m[i, a, r], pair)
                total -= 2 * v[i, a] * teacher_v[r] * shared
        out[i] = total / 2


@inline
def _mean_square(kind: int, sigma: int, c: Floats, v: Floats, pair: Floats) -> float:
    total = 0.0
    for a in range(v.size):
        for b in range(a + 1):
            total += (
                v[a]
                * v[b]
                * _i2(kind, sigma, sigma, c[a, a], c[b, b], c[a, b], pair)
                * (1 + (a != b))
            )
    return total


@inline
def _i2(
    kind: int, sigma: int, tau: int, first: float, second: float, shared: float, pair: Floats
) -> float:
    if sigma:
        return polar_average(sigma, tau, first, second, shared)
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


def named_moments(
    model: "Committee", c: Floats, weights: Floats, noisy: bool
) -> tuple[Floats, Floats, Floats]:
    """The response, push and noise for one named activation."""
    p, fields = model.students, (ACTIVATIONS.index(model.activation), c, weights)
    response, push, noise = np.empty((p, len(c))), np.empty(p), np.zeros((p, p))
    write_response(*fields, response, push)
    if noisy and model.activation == "tanh":
        write_tanh_noise(c, weights, model.noise_variance, new_scratch(len(c)), noise)
    elif noisy:
        write_noise(*fields, model.noise_variance, np.empty((4, 4)), noise)
    return response, push, noise


def series_moments(
    model: "Committee", c: Floats, weights: Floats, noisy: bool
) -> tuple[Floats, Floats, Floats]:
    """The same with a polynomial. The noise needs two."""
    (student, teacher), p = model.activations, model.students
    count = max(one.degree for one in model.activations if isinstance(one, Series)) + 3
    own = means_of(student, np.diag(c)[:p], count)
    fields = weights[:, None] * np.vstack([own, means_of(teacher, np.diag(c)[p:], count)])
    values, slopes, curvatures = (
        pair_average(own[:, i:], fields[:, j:], c[:p], count - 2)
        for i, j in ((0, 0), (1, 1), (2, 0))
    )
    response, push, noise = np.zeros((p, len(c))), np.zeros(p), np.zeros((p, p))
    if not isinstance(student, Series):
        values[:, :p] = slopes[:, :p] = curvatures[:, :p] = 0.0
        among, kind = np.empty((p, p)), ACTIVATIONS.index(student)
        write_response(kind, c[:p, :p].copy(), weights[:p], among, push)
        response[:, :p] = among
    response -= weights[:p, None] * (slopes + np.eye(p, len(c)) * curvatures.sum(axis=1)[:, None])
    if noisy:
        noise = slopes_times_square(
            np.vstack([fields, own]), c, p, (student.degree, teacher.degree)
        )
        noise += model.noise_variance * pair_average(own[:, 1:], own[:, 1:], c[:p, :p], count - 2)
    return response, push + values.sum(axis=1), noise * np.outer(weights[:p], weights[:p])
