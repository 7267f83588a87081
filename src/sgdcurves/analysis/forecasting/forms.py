"""The shapes that a late curve may take, and fitting each by its relative misses."""

from typing import NamedTuple

import numpy as np

from sgdcurves.arrays import Floats

LAST_VALUE, POWER, POWER_AND_FLOOR = ("last value", "power law", "power law and floor")
_LEAST_EXPONENT, MOST_EXPONENT = 0.02, 4.0
_LEAST_FLOOR = 1e-3  # as a share of the last value
_ROUNDING = 1e-9
_GRID, _ZOOMS = 24, 5


class Line(NamedTuple):
    slope: float
    stderr: float


class Shape(NamedTuple):
    """excess · exp(−exponent · time) + floor, where time is the log of step over last step."""

    excess: float
    exponent: float
    floor: float

    @property
    def form(self) -> str:
        return LAST_VALUE if not self.exponent else POWER_AND_FLOOR if self.floor else POWER

    def __call__(self, time: Floats | float) -> Floats:
        return self.excess * np.exp(np.minimum(-self.exponent * time, 200)) + self.floor


def fitted(form: str, time: Floats, values: Floats) -> Shape:
    """The best shape of this form, or of a simpler one if the values show no floor or no fall."""
    exponent = 0 if form == LAST_VALUE else min(-line(time, np.log(values)).slope, MOST_EXPONENT)
    if exponent < _ROUNDING:
        return Shape(0.0, 0.0, float(values[-1]))
    power = Shape(float(np.exp(np.mean(np.log(values) + exponent * time))), exponent, 0.0)
    if form == POWER:
        return power
    floored = _with_floor(time, values)
    return power if floored is None else floored


def line(x: Floats, y: Floats) -> Line:
    """The least-squares line through three points or more."""
    centred = x - x.mean()
    slope = centred @ (y - y.mean()) / (centred @ centred)
    misses = y - y.mean() - slope * centred
    return Line(float(slope), float(np.sqrt(misses @ misses / (x.size - 2) / (centred @ centred))))


def exponent_stderr(shape: Shape, time: Floats, values: Floats) -> float:
    """The standard error of a fitted exponent, from the scatter about the shape."""
    if not shape.floor:
        return line(time, np.log(values)).stderr
    model = shape(time)
    power = (model - shape.floor) / model
    others, own = np.column_stack([power, shape.floor / model]), time * power
    apart = own - others @ np.linalg.lstsq(others, own)[0]
    misses = np.log(values / model)
    return float(np.sqrt(misses @ misses / (time.size - 3) / max(apart @ apart, 1e-100)))


def _with_floor(time: Floats, values: Floats) -> Shape | None:
    """At each exponent the rest is linear, so a narrowing grid of exponents finds the best."""
    low, high, level = _LEAST_EXPONENT, MOST_EXPONENT, 1 / values
    for _ in range(_ZOOMS):
        exponents = low * (high / low) ** (np.arange(_GRID) / (_GRID - 1))
        power = np.exp(-np.outer(exponents, time - time[0])) * level
        share = power @ level / (level @ level)
        apart = power - np.outer(share, level)
        excess = apart.sum(axis=1) / np.maximum((apart**2).sum(axis=1), 1e-300)
        floor = level.sum() / (level @ level) - excess * share
        misses = ((excess[:, None] * power + np.outer(floor, level) - 1) ** 2).sum(axis=1)
        best = int(misses.argmin())
        low, high = exponents[max(best - 1, 0)], exponents[min(best + 1, _GRID - 1)]
    if excess[best] <= 0 or floor[best] < _LEAST_FLOOR * values[-1]:
        return None
    at_end = excess[best] * np.exp(exponents[best] * time[0])
    return Shape(float(at_end), float(exponents[best]), float(floor[best]))
