"""The committee's risk, from its overlaps."""

import math
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import Callback
from sgdcurves.models.committee.activation import compiled_activation
from sgdcurves.models.committee.settings import CommitteeSettings
from sgdcurves.theory import committee
from sgdcurves.theory.gaussian_averages import ACTIVATIONS, FUNCTION


def risks(model: CommitteeSettings, q: Floats, m: Floats, p: Floats, v: Floats) -> Floats:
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
    committee.write_risks(kind, address, *stack, model.teacher_v, room, found)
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
