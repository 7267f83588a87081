"""The optimiser's blocks of rows: laying them out at the start, and reading the result."""

from typing import Any

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.optimiser import Optimiser, share_kept


def first_blocks(optimiser: Optimiser, weights: Floats) -> Floats:
    """The velocity starts at zero, and the mean at the weights."""
    velocity = [np.zeros_like(weights)] * optimiser.has_velocity
    return np.array(velocity + [weights] * (1 + optimiser.has_mean))


def reported_rows(optimiser: Optimiser, blocks: Floats, settled: Any, examples: int) -> Floats:
    """A copy of the weights, or of their mean brought up to date."""
    weights = blocks[int(optimiser.has_velocity)]
    if not optimiser.has_mean:
        return weights.copy()
    return weights + share_kept(settled, float(examples // optimiser.batch)) * (
        blocks[-1] - weights
    )
