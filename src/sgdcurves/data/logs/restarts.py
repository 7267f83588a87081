"""Making one curve of steps that repeat or go back."""

from pathlib import Path

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError

# A job restarts now and then. Steps that go back more often than this have another cause.
_MOST_RESTARTS, _MOST_RESTART_SHARE = 3, 0.2


def in_order(path: Path, curve: pd.Series, doubts: list[str]) -> pd.Series:
    """The curve on rising steps. What was written last wins, and a restart undoes what follows."""
    steps = curve.index.to_numpy()
    back = np.flatnonzero(np.diff(steps) < 0)
    if back.size > max(_MOST_RESTARTS, _MOST_RESTART_SHARE * steps.size):
        if not curve.index.is_unique:
            raise InputError(
                f"the steps in {path} repeat and go back {back.size:,} times, as if several runs "
                "were mixed; keep one run, or name another column with --step"
            )
        doubts.append("The rows are not in the order of their steps, and were sorted.")
        return curve.sort_index()
    lowest_later = np.append(np.minimum.accumulate(steps[::-1])[-2::-1], np.inf)
    kept = steps < lowest_later
    repeats = int(np.count_nonzero(np.diff(steps) == 0))
    if back.size:
        doubts.append(
            f"The run restarts {_times(back.size)}, last from step {steps[back[-1]]:.12g} back to "
            f"{steps[back[-1] + 1]:.12g}. The {np.count_nonzero(~kept) - repeats:,} values that "
            "it went back over are left out."
        )
    if repeats:
        doubts.append(f"A step is repeated {_times(repeats)}; the last value of each is kept.")
    return curve[kept]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
