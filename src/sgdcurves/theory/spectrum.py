"""Dividing a spectrum into bins of nearly equal variance."""

import math

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats


def bins_of(spectrum: Floats, ratio: float, most: int) -> NDArray[np.intp]:
    """Each mode's logarithmic bin, from 0 for the largest; or −1 if its variance counts as none.

    A bin spans this `ratio` of variances, or more where there would be over `most` bins.
    """
    used, bins = spectrum > 1e-12 * spectrum.max(), np.full(spectrum.size, -1)
    depth = np.log(spectrum.max() / spectrum[used])
    width = max(math.log(ratio), depth.max() / (most - 0.5))
    bins[used] = np.unique((depth / width).astype(int), return_inverse=True)[1]
    return bins
