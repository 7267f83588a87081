"""Gaussian classes, for the tests of heads."""

import numpy as np


def clouds(count, columns=40, gap=2.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    return rng.standard_normal((count, columns)) + gap * np.eye(3, columns)[y], y


def reworded(x, y, times=3, noise=0.25):
    """Each row several times, a little changed, and the number of each one's original."""
    origins = np.tile(np.arange(len(y)), times)
    shifts = noise * np.random.default_rng(5).standard_normal((len(origins), x.shape[1]))
    return x[origins] + shifts, y[origins], origins
