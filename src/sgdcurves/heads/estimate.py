"""A number with its 90% interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats

QUANTILES = (0.5, 0.05, 0.95)
_NORMAL_QUANTILE = 1.645


class Estimate(NamedTuple):
    """The likeliest value, and the ends of its 90% interval."""

    value: float
    low: float
    high: float


def share_of(mistakes: float, rows: float) -> Estimate:
    """Wilson's interval, which keeps its width when there is no mistake."""
    share = mistakes / rows
    low, high = wilson(share, rows, np.array([-_NORMAL_QUANTILE, _NORMAL_QUANTILE])).tolist()
    return Estimate(share, min(share, low), max(share, high))


def wilson(share: float, rows: float, z: Floats) -> Floats:
    """The true shares that lie `z` of their own standard errors above the measured one."""
    root = np.sqrt(rows * share * (1 - share) + z**2 / 4)
    return np.clip((share * rows + z**2 / 2 + z * root) / (rows + z**2), 0, 1)


def effective_rows(misses: Floats, groups: NDArray[np.intp]) -> float:
    """How many independent rows would tell as much: fewer, where a group's rows err together."""
    sizes, share = np.bincount(groups), misses.mean()
    count = np.count_nonzero(sizes)
    fewest = len(misses) ** 2 / np.square(sizes).sum()
    scatter = np.square(np.bincount(groups, misses - share)).sum()
    if count == len(misses) or scatter < 1e-12:
        return float(fewest)
    rows = share * (1 - share) * len(misses) ** 2 / scatter * (count - 1) / count
    return float(np.clip(rows, fewest, len(misses)))


def from_draws(draws: Floats) -> Estimate:
    ordered = sorted(draws.tolist())
    return Estimate(*(ordered[int(quantile * len(ordered))] for quantile in QUANTILES))


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def ranged(error: Estimate) -> str:
    return f"{percent(error.value)} ({percent(error.low)} to {percent(error.high)})"
