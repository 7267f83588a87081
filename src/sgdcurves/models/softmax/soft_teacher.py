"""The softmax averages for labels drawn from softmax(u/T).

The label is then the winner of a second race, of u + T·Gumbel. Given its winning score s, the
classes are again independent, but each gap v = s − u, the label's own included, has a soft edge.
"""

import math

import numpy as np
from scipy.special import ndtr

from sgdcurves.arrays import Floats
from sgdcurves.models.softmax import closure
from sgdcurves.models.softmax.closure import normal_density

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_GUMBEL_EDGES = np.array([-3.5, -2, -1, 0, 1.5, 3, 5, 7, 10, 13, 17, 22, 28])
_NORMAL_RANGE = 6.5
_WARM = 0.7


def lost_drive(classes: int, temperature: float) -> float:
    """E[largest u] − E[u of the label]: by Stein's lemma, (K − 1)·A at D = 1/T and Δ = 0."""
    return (
        (classes - 1) * closure.averages(classes, 1 / temperature, 0.0).pull if temperature else 0
    )


def winning_scores(classes: int, temperature: float, fineness: float) -> tuple[Floats, float]:
    """Even nodes over the range of the largest u + T·Gumbel, and their spacing."""
    step = fineness * max(temperature, 1 / math.sqrt(math.log(classes + 1)))
    top = temperature * (16 + math.log(classes)) + _NORMAL_RANGE
    return np.arange(-3 * temperature - _NORMAL_RANGE, top + step, step), step


def miss(classes: int, temperature: float, alignment: float, residual: float) -> float:
    """W = E[1 − p of the label], to about 1e-6. The cost grows with D·min(T, 1)/√(1 + Δ)."""
    low, high = closure.noise_range(classes, residual)
    width, (scores, _) = math.sqrt(1 + residual), winning_scores(classes, temperature, 0.25)
    fine = min(1.0, width / max(alignment, 1e-9))
    # `lags` are how far a class's field lies under a reference, which all the logits may share.
    if temperature >= _WARM:  # the reference is zero, since the gaps to s would range too widely
        lags = np.arange(-_NORMAL_RANGE, _NORMAL_RANGE, 0.4 * min(fine, temperature))
        fields, gaps = normal_density(lags) * (lags[1] - lags[0]), scores[:, None] + lags
        own_top = _NORMAL_RANGE
    else:
        gumbel, reach = temperature * _GUMBEL_EDGES, scores[-1] + _NORMAL_RANGE
        own_top = min(gumbel[-1], reach)
        farthest = min(reach, own_top + (high - low) / max(alignment, 1e-9))
        even = np.linspace(gumbel[0], farthest, 2 + int((farthest - gumbel[0]) / (2 * fine)))
        lags, weights = _panels(np.union1d(even, gumbel[gumbel < farthest]))
        fields, gaps = normal_density(scores[:, None] - lags) * weights, lags
    hazard = np.exp(-gaps / temperature)
    below, own = np.exp(-hazard), fields * (hazard * np.exp(-hazard) / temperature)
    behind = _below(scores, temperature)

    step = 0.3 * max(width, alignment * min(temperature, 1)) / math.sqrt(math.log(classes + 1))
    levels = np.arange(low - alignment * own_top, high - alignment * lags[0], step)
    density, survival = _noise_law(residual, low, high, alignment * lags, levels)
    beaten = np.clip((fields * below) @ survival / behind[:, None], 0.0, 1 - 1e-16)
    lost = -np.expm1((classes - 1) * np.log1p(-beaten))
    others = behind ** (classes - 1)
    return float(others @ ((own @ density) * lost).sum(axis=1) * step / (others @ own.sum(axis=1)))


def _panels(edges: Floats) -> tuple[Floats, Floats]:
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (_NODES + 1)).ravel(), (half * _WEIGHTS).ravel()


def _below(scores: Floats, temperature: float) -> Floats:
    """The distribution function of u + T·Gumbel, as a mean over whichever term is narrower."""
    if temperature < 1:
        g = np.arange(-4, 32, 0.25)
        found = ndtr(scores[:, None] - temperature * g) @ np.exp(-g - np.exp(-g))
    else:
        u = np.arange(-8, 8, 0.25)
        found = np.exp(-np.exp((u - scores[:, None]) / temperature)) @ normal_density(u)
    return np.clip(0.25 * found, 1e-300, 1.0)


def _noise_law(
    residual: float, low: float, high: float, shifts: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    """The density and survival function of √Δ·z + Gumbel at each shift plus each level."""
    frequencies, log_transform = closure.noise_transform(residual, high - low)
    by_shift = np.exp(log_transform - 1j * frequencies * shifts[:, None]) * (2 / (high - low))
    by_level = np.exp(-1j * frequencies[:, None] * levels)
    at = shifts[:, None] + levels
    inside = (low <= at) & (at < high)
    survival = np.where(inside, 0.5 + (by_shift / frequencies @ by_level).imag, at < low)
    return (by_shift @ by_level).real * inside, survival
