"""Finding the times at which a rule that reads α changes, which a solver would step over."""

from collections.abc import Callable, Iterable

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError

MAX_CHANGES = 2000
_POINTS = 50_000  # in each of an even and a logarithmic grid
_JUMP = 5.0  # a difference, over the larger of its neighbours' on the calmer side
_SHARE = 0.25  # of the signal's range, by which it may vary between two cuts


def changes_in_time(
    signature: Callable[[Floats], Floats], hints: Iterable[float], begin: float, end: float
) -> Floats:
    """The first time after each jump, and enough others to resolve smooth pulses and waves.

    Args:
        signature: For each time, one number that sums up the rule's signal on fixed examples.
        hints: Numbers that the rule holds. They are looked at too, so that a window between two
            of them is found however short it is.
    """
    given = np.array([abs(hint) for hint in hints][:100])
    given = np.concatenate(
        [given, *(pair.outer(given, given).ravel() for pair in (np.add, np.subtract))]
    )
    shares = np.append(np.linspace(0, 1, _POINTS), np.geomspace(1e-6 / (1 + end), 1, _POINTS))
    times = np.union1d(begin + (end - begin) * shares, np.outer(given, 1 + 1e-9 * np.arange(-2, 3)))
    times = times[(begin <= times) & (times <= end)]
    values = np.nan_to_num(signature(times), posinf=0.0, neginf=0.0)
    differences = np.abs(np.diff(values))
    if not differences.any():
        return np.zeros(0)
    slopes = np.pad(differences / np.diff(times), 1, mode="reflect")
    is_steep = slopes[1:-1] > _JUMP * np.minimum(slopes[:-2], slopes[2:])
    jumps = np.flatnonzero(is_steep & (differences > 1e-9 * np.abs(values).max()))
    varied = np.flatnonzero(np.diff(differences.cumsum() // (_SHARE * np.ptp(values)), prepend=0))
    if (count := np.union1d(jumps, varied).size) > MAX_CHANGES:
        raise UnsupportedError(
            f"the rule changes with alpha at {count:,} times or more, past the limit of "
            f"{MAX_CHANGES:,} for the ODE; stop sooner, or use simulate"
        )
    low, high = times[jumps], times[jumps + 1]
    for _ in range(60 * bool(jumps.size)):
        middle = (low + high) / 2
        found = signature(middle)
        is_past = np.abs(found - values[jumps + 1]) < np.abs(found - values[jumps])
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return np.union1d(high, times[np.setdiff1d(varied, jumps) + 1])
