"""The committee's update: g_j = v_j·σ'(t_j)·miss and h_j = σ(t_j)·miss, for miss = label − output.

Its settings are the activation's number, the noise's deviation, whether v is trained and whether
the teachers are mixed; then the first v, the teacher's, and the mixing.
"""

import inspect
import math
from functools import lru_cache
from types import FunctionType
from typing import Any

import numba

from sgdcurves.errors import InputError
from sgdcurves.fingerprint import fingerprint, plain
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import absolute, lane, lane_numbers, spread, where
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rule import SIGNAL, Context, signal
from sgdcurves.kernels.vector_math import erf_and_slope, exp
from sgdcurves.kernels.vector_types import Lanes
from sgdcurves.models import user_code
from sgdcurves.theory.gaussian_averages import ERF, RELU, SQUARE, TANH

_HEADER = 4

# Half the width of the central difference. A smooth σ' is then good to about 1e-10.
_STEP = 2.0**-18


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
    kind, trained, miss, output = int(settings[0]), settings[2] > 0, spread(0.0), spread(0.0)
    teacher_v = _HEADER + students
    for r in range(teachers):
        field = u[r]
        if settings[3]:
            field = spread(0.0)
            for b in range(teachers):
                field += settings[teacher_v + (r + 1) * teachers + b] * u[b]
        miss += settings[teacher_v + r] * _activation(kind, field, context.runs)[0]
    for j in range(students):
        v = context.scalars[j] if trained else spread(settings[_HEADER + j])
        t[j], slope = _activation(kind, t[j], context.runs)
        output, g[j] = output + v * t[j], v * slope
    miss -= output
    if settings[1] > 0:
        miss += settings[1] * u[teachers]
    for j in range(students):
        g[j] *= miss
        if trained:
            context.scalar_out[j] = t[j] * miss


@inline
def _activation(kind: int, x: Lanes, runs: int) -> tuple[Lanes, Lanes]:
    """σ(x) and σ'(x)."""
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
    return x, spread(1.0)


@lru_cache(maxsize=32)
def own_activation(value_and_slope: Any) -> Any:
    """The compiled signal for a user's activation, which takes one number at a time."""

    @inline
    def lane_by_lane(kind: int, x: Lanes, runs: int) -> tuple[Lanes, Lanes]:
        values = slopes = spread(0.0)
        for i in range(runs):
            value, slope = value_and_slope(lane(x, i))
            here = lane_numbers() == i
            values, slopes = where(here, value, values), where(here, slope, slopes)
        return values, slopes

    scope = globals() | {"_activation": lane_by_lane}
    return numba.cfunc(SIGNAL)(FunctionType(squared_loss.function.__code__, scope))


def compiled_activation(function: Any) -> Any:
    """A compiled function from x to σ(x) and σ'(x)."""
    if not inspect.isfunction(plain(function)):  # such as np.sin, which numba knows
        function = _wrapped(function)
    return _compiled(function, fingerprint(function))


@lru_cache(maxsize=32)
def _wrapped(function: Any) -> Any:
    return lambda x: function(x)


@lru_cache(maxsize=32)
def _compiled(function: Any, fingerprint: str) -> Any:
    if user_code.required_arguments(function) != 1:
        raise InputError("activation must be a name, or a function of one number")
    value = user_code.compiled("activation", function, (numba.float64,))
    for x in -3.1, -0.4, 0.0, 0.3, 2.9:
        try:
            finite = math.isfinite(value(x))
        except Exception as error:
            raise InputError(f"activation must return a number, but at {x}: {error}") from error
        if not finite:
            raise InputError(f"activation is {value(x)} at {x}; keep it finite for every field")

    @numba.njit(error_model="numpy", nogil=True)
    def value_and_slope(x: float) -> tuple[float, float]:
        # At a kink at zero, as the ReLU has, a unit that starts there stays still, as in PyTorch.
        centre = x if abs(x) > _STEP else x + (_STEP if x > 0 else -_STEP)
        return 1.0 * value(x), (value(centre + _STEP) - value(centre - _STEP)) / (2 * _STEP)

    return value_and_slope
