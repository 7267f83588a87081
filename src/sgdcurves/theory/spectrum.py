"""Dividing a spectrum into bins, or shells, of nearly equal variance."""

import math

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats

# A mode this far below the largest cannot learn within the longest run, so its rate is no matter.
_INERT = 1e-20
# A spectrum with at most so many different values keeps them all apart.
_FEW_LEVELS = 64


def bins_of(spectrum: Floats, ratio: float, most: int) -> NDArray[np.intp]:
    """Each mode's logarithmic bin, from 0 for the largest; or −1 if its variance counts as none.

    A bin spans this `ratio` of variances, or more where there would be over `most` bins.
    """
    used, bins = spectrum > 1e-12 * spectrum.max(), np.full(spectrum.size, -1)
    depth = np.log(spectrum.max() / spectrum[used])
    width = max(math.log(ratio), depth.max() / (most - 0.5))
    bins[used] = np.unique((depth / width).astype(int), return_inverse=True)[1]
    return bins


def shells_of(
    spectrum: Floats, ratio: float, fewest: int
) -> tuple[NDArray[np.intp], list[NDArray[np.intp]]]:
    """The modes that stay single, and those of each shell. Modes with no variance are in neither.

    A shell has at least `fewest` modes, and spans at most this `ratio` of variances.
    """
    modes = np.argsort(-spectrum, kind="stable")[: np.count_nonzero(spectrum)]
    falling = spectrum[modes]
    starts = np.flatnonzero(np.diff(falling))
    if starts.size >= _FEW_LEVELS:
        depth = -np.log(np.maximum(falling / falling[0], _INERT))
        starts = np.flatnonzero(np.diff(np.floor(depth / math.log(ratio))))
    groups = np.split(modes, starts + 1)
    single = np.concatenate([modes[:0], *(group for group in groups if group.size < fewest)])
    return single, [group for group in groups if group.size >= fewest]


def most_shells(ratio: float) -> int:
    """A bound on the groups into which `shells_of` cuts any spectrum."""
    return max(_FEW_LEVELS, 2 + int(-math.log(_INERT) / math.log(ratio)))
