"""The committee's update: g_j = σ'(t_j)·(label − output)/p."""

import math

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import spread, where
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rule import Rule, every_example, signal
from sgdcurves.kernels.vector_math import erf_and_slope
from sgdcurves.kernels.vector_types import Lanes
from sgdcurves.theory.gaussian_averages import ACTIVATIONS, ERF, RELU, SQUARE


def committee_rule(activation: str, noise_variance: float, mixing: Floats | None) -> Rule:
    """`mixing` turns orthonormal fields into the teachers' own, where they differ."""
    settings = [ACTIVATIONS.index(activation), math.sqrt(noise_variance), mixing is not None]
    numbers = np.append(settings, [] if mixing is None else mixing)
    return Rule(_squared_loss.address, every_example.address, numbers, noisy=noise_variance > 0)


@signal
def _squared_loss(
    settings: Pointer, u: Pointer, teachers: int, t: Pointer, students: int, g: Pointer
) -> None:
    kind, label, output = int(settings[0]), spread(0.0), spread(0.0)
    for r in range(teachers):
        field = u[r]
        if settings[2]:
            field = spread(0.0)
            for b in range(teachers):
                field += settings[3 + r * teachers + b] * u[b]
        label += _activation(kind, field)[0]
    for j in range(students):
        value, g[j] = _activation(kind, t[j])
        output += value
    miss = label * (1 / teachers) - output * (1 / students)
    if settings[1] > 0:
        miss += settings[1] * u[teachers]
    miss *= 1 / students
    for j in range(students):
        g[j] *= miss


@inline
def _activation(kind: int, x: Lanes) -> tuple[Lanes, Lanes]:
    """σ(x) and σ'(x)."""
    if kind == ERF:
        return erf_and_slope(x)
    if kind == RELU:
        return where(x > 0.0, x, 0.0), where(x > 0.0, 1.0, 0.0)
    if kind == SQUARE:
        return x * x, 2.0 * x
    return x, spread(1.0)
