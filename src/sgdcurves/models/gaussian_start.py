"""The overlaps of standard normal weights, drawn without the weights."""

import numpy as np

from sgdcurves.models.base import State


def gaussian_start(students: int, teachers: int, dim: int, rng: np.random.Generator) -> State:
    """M is normal, and the residual Gram matrix is Wishart: Bartlett's decomposition gives F."""
    overlaps = rng.standard_normal((students, teachers))
    columns = min(students, dim - teachers)
    factor = np.tril(rng.standard_normal((students, columns)), -1)
    diagonal = np.arange(columns)
    factor[diagonal, diagonal] = np.sqrt(rng.chisquare(dim - teachers - diagonal))
    return State(overlaps / np.sqrt(dim), factor / np.sqrt(dim))
