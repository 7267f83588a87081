"""A rough forecast of a run's time, for choosing an engine and for showing the time left."""

from typing import Any

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine


def cumulative_seconds(engine: type[Engine], learner: Any, until: float) -> tuple[Floats, Floats]:
    """Times from 0 to `until`, and about how long one run takes to reach each."""
    alpha = np.append(0.0, np.geomspace(1e-6, 1, 60) * max(until, 1 / learner.dim))
    middles = (alpha[1:] + alpha[:-1]) / 2
    seconds = engine.nanoseconds(learner, middles) * 1e-9 * np.diff(alpha) * learner.dim
    return alpha, np.append(0.0, np.cumsum(seconds))
