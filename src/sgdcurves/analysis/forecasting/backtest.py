"""Choosing a form and a window by how well each foretells the curve's own end from its past.

The constants were set on the tuning curves of benchmarks/forecasts.py, and on no others.
"""

import math
from typing import NamedTuple

import numpy as np

from sgdcurves.analysis.forecasting.forms import LAST_VALUE, POWER, POWER_AND_FLOOR, Shape, fitted
from sgdcurves.analysis.forecasting.points import Points
from sgdcurves.arrays import Floats

DECADE = math.log(10)
_WINDOWS = tuple(math.log(ratio) for ratio in (3, 10, 30, 100, 1000))
_FEWEST = {LAST_VALUE: 1, POWER: 4, POWER_AND_FLOOR: 5}
_HIDDEN_SHARES = (0.25, 0.5, 0.75, 1.0)
_TIE = 1.2
# Most real curves have a floor, and a back-test can barely see one that is only now showing.
_FLOOR_DISCOUNT = 0.7
_EXACT = 1e-6  # a smaller miss than this is rounding


class Trial(NamedTuple):
    """One form on one window: its fit to the end of the curve, and its miss in the back-tests."""

    form: str
    time: Floats
    values: Floats
    shape: Shape
    miss: float

    @property
    def score(self) -> float:
        return self.miss * (_FLOOR_DISCOUNT if self.form == POWER_AND_FLOOR else 1)


def trials(points: Points) -> list[Trial]:
    """Hide up to the last decade, or half of the curve, and let each candidate foretell it."""
    time, values, _ = points
    reach = min(DECADE, (time[-1] - time[0]) / 2, time[-1] - time[4])
    starts = time[-1] - reach * np.array(_HIDDEN_SHARES)
    ends = np.minimum(np.searchsorted(time, starts + 1e-9), time.size - 1)

    def trial(form: str, span: float) -> Trial:
        misses = []
        for end in ends:
            past = fitted(form, *points.last(span, _FEWEST[form], end))
            foretold = np.maximum(past(time[end:]), 1e-300)
            misses.append(np.sqrt(np.mean(np.log(foretold / values[end:]) ** 2)))
        window = points.last(span, _FEWEST[form])
        shape = fitted(form, *window)
        used = window if shape.exponent else points.last(0.0, 1)
        return Trial(form, *used, shape, float(np.mean(misses)) + _EXACT)

    fits = [trial(form, span) for form in (POWER, POWER_AND_FLOOR) for span in _WINDOWS]
    return [trial(LAST_VALUE, 0.0), *fits]


def votes(tried: list[Trial]) -> Floats:
    """Each trial's weight: the inverse of its squared score. They sum to one."""
    weights = np.array([trial.score for trial in tried]) ** -2.0
    return weights / weights.sum()


def log_forecasts(tried: list[Trial], time: float) -> Floats:
    return np.log(np.maximum([trial.shape(time) for trial in tried], 1e-300))


def winner(tried: list[Trial]) -> Trial:
    """The least score. In a near tie, the trial whose forecast the others most agree with."""
    ahead = log_forecasts(tried, DECADE)
    distance = np.round(np.abs(ahead - votes(tried) @ ahead), 9)
    least = min(trial.score for trial in tried)
    close = [i for i, trial in enumerate(tried) if trial.score <= _TIE * least]
    return tried[min(close, key=distance.__getitem__)]
