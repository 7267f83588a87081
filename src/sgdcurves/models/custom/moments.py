"""The moments of a user's signal, by quasi-Monte Carlo."""

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.stats import qmc

from sgdcurves.arrays import Floats
from sgdcurves.theory.overlap_flow import Moments

_LOG2_POINTS = 13


def sampled_moments(
    signal: Callable[[Floats, Floats, Floats], Floats], students: int, teachers: int, scramble: int
) -> Moments:
    """Averages over one fixed set of Sobol points, so that the flow is a plain function."""
    cube = qmc.Sobol(teachers + students + 1, seed=scramble).random_base2(_LOG2_POINTS)
    points = special.ndtri(cube + 2.0**-31)
    # Mirroring z and the noise cancels a false drift that would not vanish with the residual.
    points = np.vstack([points, points * np.repeat([1, -1], [teachers, students + 1])])
    # Exact second moments make the averages exact for a linear rule, and close for a smooth one.
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    points = points @ (axes / np.sqrt(variances)) @ axes.T
    u, z, noise = (part.copy() for part in np.split(points, [teachers, -1], axis=1))

    def moments(overlaps: Floats, gram: Floats, noisy: bool) -> tuple[Floats, Floats, Floats]:
        if not np.isfinite(gram).all():
            return overlaps * np.nan, gram, gram
        variances, axes = np.linalg.eigh(gram)
        lengths = np.sqrt(np.maximum(variances, 1e-20))
        g = signal(u, u @ overlaps.T + z @ ((axes * lengths) @ axes.T), noise.ravel())
        response = (g.T @ z) @ ((axes / lengths) @ axes.T)
        return g.T @ u / len(g), response / len(g), g.T @ g / len(g)

    return moments
