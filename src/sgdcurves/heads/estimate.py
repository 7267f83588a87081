"""A number with its 90% interval."""

import math
from typing import NamedTuple

from sgdcurves.arrays import Floats

QUANTILES = (0.5, 0.05, 0.95)
_NORMAL_QUANTILE = 1.645


class Estimate(NamedTuple):
    """The likeliest value, and the ends of its 90% interval."""

    value: float
    low: float
    high: float


def share_of(mistakes: float, rows: int) -> Estimate:
    """Wilson's interval, which keeps its width when there is no mistake."""
    square = _NORMAL_QUANTILE**2
    centre = (mistakes + square / 2) / (rows + square)
    half = math.sqrt(square * (mistakes * (1 - mistakes / rows) + square / 4)) / (rows + square)
    share = mistakes / rows
    return Estimate(share, max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half)))


def from_draws(draws: Floats) -> Estimate:
    ordered = sorted(draws.tolist())
    return Estimate(*(ordered[int(quantile * len(ordered))] for quantile in QUANTILES))


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def ranged(error: Estimate) -> str:
    return f"{percent(error.value)} ({percent(error.low)} to {percent(error.high)})"
