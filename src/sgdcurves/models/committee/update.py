"""The committee's update: g_j = v_j·σ'(t_j)·miss and h_j = σ(t_j)·miss, for miss = label − output.

Its settings are the noise's deviation, whether v is trained and whether the teachers are mixed;
each activation's number, degree and coefficients; then the first v, the teacher's, and the mixing.
"""

from functools import lru_cache
from types import FunctionType
from typing import Any

import numba
import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import absolute, lane, lane_numbers, spread, where
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rule import SIGNAL, Context, signal
from sgdcurves.kernels.vector_math import erf_and_slope, exp
from sgdcurves.kernels.vector_types import Lanes
from sgdcurves.models.committee.polynomial import MAX_DEGREE, Series
from sgdcurves.theory.gaussian_averages import ACTIVATIONS, ERF, RELU, SQUARE, TANH

OWN, _POLYNOMIAL = -1, -2
_ROOM = MAX_DEGREE + 3
STUDENT, _TEACHER, _HEADER = 3, 3 + _ROOM, 3 + 2 * _ROOM


def activation_settings(activation: Any) -> Floats:
    if isinstance(activation, Series):
        own = [_POLYNOMIAL, activation.degree, *activation.powers]
    else:
        own = [OWN if callable(activation) else ACTIVATIONS.index(activation)]
    return np.pad(np.array(own, dtype=float), (0, _ROOM - len(own)))


@signal
def squared_loss(
    settings: Pointer,
    u: Pointer,
    teachers: int,
    t: Pointer,
    students: int,
    g: Pointer,
    context: Context,
) -> None:
    trained, miss, output = settings[1] > 0, spread(0.0), spread(0.0)
    teacher_v = _HEADER + students
    for r in range(teachers):
        field = u[r]
        if settings[2]:
            field = spread(0.0)
            for b in range(teachers):
                field += settings[teacher_v + (r + 1) * teachers + b] * u[b]
        miss += settings[teacher_v + r] * activation_of(settings, _TEACHER, field, context.runs)[0]
    for j in range(students):
        v = context.scalars[j] if trained else spread(settings[_HEADER + j])
        t[j], slope = activation_of(settings, STUDENT, t[j], context.runs)
        output, g[j] = output + v * t[j], v * slope
    miss -= output
    if settings[0] > 0:
        miss += settings[0] * u[teachers]
    for j in range(students):
        g[j] *= miss
        if trained:
            context.scalar_out[j] = t[j] * miss


@inline
def activation_of(settings: Pointer, at: int, x: Lanes, runs: int) -> tuple[Lanes, Lanes]:
    """σ(x) and σ'(x). For a user's function, another takes this one's place."""
    return built_in(settings, at, x)


@inline
def built_in(settings: Pointer, at: int, x: Lanes) -> tuple[Lanes, Lanes]:
    kind = int(settings[at])
    if kind == ERF:
        return erf_and_slope(x)
    if kind == RELU:
        return where(x > 0.0, x, 0.0), where(x > 0.0, 1.0, 0.0)
    if kind == SQUARE:
        return x * x, 2.0 * x
    if kind == TANH:
        small = exp(-2.0 * absolute(x))
        size = (1.0 - small) / (1.0 + small)
        # Near zero that has lost its digits.
        value = where(size < 1e-4, x - x * x * x / 3.0, where(x < 0.0, -size, size))
        return value, 1.0 - value * value
    if kind == _POLYNOMIAL:
        value = slope = spread(0.0)
        for k in range(MAX_DEGREE, -1, -1):  # a fixed count keeps a GPU's state in its registers
            if k <= settings[at + 1]:
                value, slope = value * x + settings[at + 2 + k], slope * x + value
        return value, slope
    return x, spread(1.0)


@lru_cache(maxsize=32)
def own_activation(student: Any, teacher: Any) -> Any:
    """The compiled signal for a user's activations, which take one number at a time."""

    @inline
    def lane_by_lane(settings: Pointer, at: int, x: Lanes, runs: int) -> tuple[Lanes, Lanes]:
        if settings[at] != OWN:
            return built_in(settings, at, x)
        values = slopes = spread(0.0)
        for i in range(runs):
            value, slope = student(lane(x, i)) if at == STUDENT else teacher(lane(x, i))
            here = lane_numbers() == i
            values, slopes = where(here, value, values), where(here, slope, slopes)
        return values, slopes

    scope = globals() | {"activation_of": lane_by_lane}
    return numba.cfunc(SIGNAL)(FunctionType(squared_loss.function.__code__, scope))
