"""The averages of Crammer and Singer's hinge, at a cost that does not depend on K.

A class's logit is q·x, with x standard normal and q² = D² + Δ. Its teacher field is (D/q)·x plus
independent noise, and the label is the class whose field plus T·Gumbel has the top score s. Given
s, the classes are independent, so each average is an integral over s and the best rival's x.
"""

import math

import numpy as np
from numpy.polynomial import legendre
from scipy.special import ndtr

from sgdcurves.arrays import Floats
from sgdcurves.models.softmax import closure
from sgdcurves.models.softmax.closure import normal_density
from sgdcurves.models.softmax.soft_teacher import winning_scores

_NODES, _WEIGHTS = legendre.leggauss(8)
# From a panel's values to its integrals up to each node.
_PARTIAL = legendre.legval(_NODES, legendre.legint(np.eye(8), lbnd=-1))
_PARTIAL = np.linalg.inv(legendre.legvander(_NODES, 7)).T @ _PARTIAL
_EDGES = np.array([-6.5, -4.5, -3, -2, -1, 0, 1, 1.75, 2.5, 3.25, 4, 5, 7])
_NORMAL_EDGES = np.array([-6.5, -4.2, -2.6, -1.3, 0, 1.3, 2.6, 4.2, 6.5])
_GUMBEL_EDGES = np.array([-3.2, -2, -1, 0, 1.5, 3.5, 7, 13, 24])
_SAMPLES = 2**13


def averages(
    classes: int, temperature: float, alignment: float, residual: float
) -> tuple[float, float, float]:
    """A, b and the chance that the margin is missed, to about 1e-6. Δ must be positive."""
    size = math.sqrt(alignment**2 + residual)
    along, across, margin = alignment / size, math.sqrt(residual) / size, 1 / size
    scores, step = winning_scores(classes, temperature, 0.35)
    # The panels follow the thin layer where a class's score ties with s, and its image a margin on.
    ties = scores[:, None] - across * _NORMAL_EDGES - temperature * _GUMBEL_EDGES
    ties = np.clip(ties / max(along, 1e-100), _EDGES[0], _EDGES[-1])
    edges = np.hstack([ties, np.tile(_EDGES, (scores.size, 1))])
    edges = np.sort(np.hstack([edges, edges - margin]))
    half = np.diff(edges)[..., None] / 2
    x = edges[:, :-1, None] + half * (_NODES + 1)

    def up_to(values: Floats) -> Floats:
        panels = (values * half) @ _WEIGHTS
        return (np.cumsum(panels, axis=1) - panels)[..., None] + (values * half) @ _PARTIAL

    def total(values: Floats) -> float:
        return classes * step * float(((values * half) @ _WEIGHTS).sum())

    # The densities of a rival at x and of the label at x + margin, and the same times u − s.
    logits = np.array([x, x + margin])
    leads = scores[:, None, None] - along * logits
    below, density, slope = normal_density(logits) * _noise_law(across, temperature, leads)
    rival, own = below[0], density[1]
    rival_field = -leads[0] * rival - across**2 * density[0]
    own_field = -leads[1] * own - across**2 * slope[1]

    behind, missed = up_to(rival), up_to(own)
    others = behind ** (classes - 2)
    pull = total(others * (rival * up_to(own_field) - rival_field * missed))
    two_rivals = (classes - 2) * rival * behind ** max(classes - 3, 0) * missed
    stiffness = total(rival * (2 * others * own + two_rivals)) / size
    return pull, stiffness, (classes - 1) * total(rival * others * missed)


def _noise_law(across: float, temperature: float, at: Floats) -> Floats:
    """The distribution function of across·z + T·Gumbel, its density and the density's slope."""
    if not temperature:
        density = normal_density(at / across) / across
        return np.array([ndtr(at / across), density, -at / across**2 * density])
    low, high = closure.noise_range(2, (across / temperature) ** 2)
    frequencies, log_transform = closure.noise_transform((across / temperature) ** 2, high - low)
    terms = np.exp(log_transform - 1j * frequencies * low) * (2 / (high - low))
    factors = np.array([1j / frequencies, 1 + 0 * frequencies, -1j * frequencies])
    half_step = np.exp(-1j * math.pi * np.arange(_SAMPLES) / _SAMPLES)
    known = (np.fft.fft(terms * factors, _SAMPLES) * half_step).real
    known = known / temperature ** np.arange(3)[:, None] + [[0.5], [0], [0]]
    place = np.clip((at / temperature - low) * (_SAMPLES / (high - low)), 0, _SAMPLES - 2)
    index = place.astype(int)
    return known.take(index, axis=1) + (place - index) * np.diff(known).take(index, axis=1)
