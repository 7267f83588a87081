"""The times at which a question is answered."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.errors import InputError

MIN_UNTIL, MAX_ALPHA = 1e-9, 1e15
MAX_POINTS = 100_000
_POINTS_PER_DECADE = 10


def alpha_grid(until: Any, at: Any) -> NDArray[np.float64]:
    """The user's own times `at`, or a logarithmic grid that depends only on `until`."""
    if (until is None) == (at is None):
        raise InputError("give either until (the last alpha) or at (a list of alphas), not both")
    if at is not None:
        alpha = checks.times("at", at, most=MAX_ALPHA)
        if alpha.size > MAX_POINTS:
            raise InputError(f"at has {alpha.size:,} times, past the limit of {MAX_POINTS:,}")
        return alpha
    until = checks.number("until", until, positive=True, most=MAX_ALPHA)
    if until < MIN_UNTIL:
        raise InputError(f"until must be at least {MIN_UNTIL:g}, not {until:g}")
    last = math.ceil(_POINTS_PER_DECADE * math.log10(until))
    first = min(-_POINTS_PER_DECADE, last - 2 * _POINTS_PER_DECADE)
    # Three digits make the grid the same on every machine, so that results subtract.
    points = [float(f"{10 ** (i / _POINTS_PER_DECADE):.3g}") for i in range(first, last)]
    return np.array([point for point in points if point < 0.98 * until] + [until])
