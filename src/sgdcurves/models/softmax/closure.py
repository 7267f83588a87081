"""The exact softmax flow of Kühn et al. (Eqs. 31-33), at a cost that does not depend on K.

The logits are t = D·u + √Δ·z. The softmax is a race: p_a is the chance that t_a plus a Gumbel
variable is the largest. Given the top teacher field s, the rivals are independent, so every
average becomes an integral over s and the winning level n of powers of one-rival integrals over
the gap v. docs/theory.md has the formulas.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sgdcurves.arrays import Floats

_TAIL = 25.0  # every range is cut where its integrand falls to e^(−25)
_TOPS, _LEVELS = 56, 128
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)


class Averages(NamedTuple):
    """The rate-free averages behind the flow, with y the teacher's class and p the softmax."""

    pull: float  # A = E[Σ p_a (u_y − u_a)] / (K − 1)
    spread: float  # V = E[1 − Σ p_a²]
    miss: float  # W = E[1 − p_y]
    loss: float  # E[−log p_y]


def averages(classes: int, alignment: float, residual: float) -> Averages:
    """A, V, W and the test loss at (D, Δ), to about 1e-9."""
    low, high = noise_range(classes, residual)
    period = high - low
    gaps, rivals, weights = _gap_rule(classes, period / alignment if alignment > 0 else math.inf)
    shifts = np.concatenate([[0.0], alignment * gaps])
    density, survival = _noise_law(residual, low, period, shifts)

    beaten = np.clip(rivals @ survival[1:], 0.0, 1 - 1e-16)
    tied, tied_gap = rivals @ density[1:], (rivals * gaps) @ density[1:]
    log_safe = np.log1p(-beaten)
    lost, others = -np.expm1((classes - 1) * log_safe), np.exp((classes - 2) * log_safe)
    own_density, own_below = density[0], 1 - survival[0]

    def mean(by_top: Floats, by_level: Floats) -> float:
        return float(weights @ by_top @ by_level) * period / _LEVELS

    spread = 2 * (classes - 1) * mean(tied * others, own_density)
    if classes > 2:
        two_tied = tied * tied * np.exp((classes - 3) * log_safe)
        spread += (classes - 1) * (classes - 2) * mean(two_tied, own_below)
    pull = mean(tied_gap * others, own_below)
    return Averages(pull, spread, mean(lost, own_density), mean(lost, own_below))


def error(classes: int, alignment: float, residual: float) -> float:
    """The test error at (D, Δ). It depends only on D/√Δ."""
    if alignment == 0:
        return 1 - 1 / classes
    if residual == 0:
        return 0.0
    ratio, edge = alignment / math.sqrt(residual), math.sqrt(2 * _TAIL)
    gaps, rivals, weights = _gap_rule(classes, 2 * edge / ratio if ratio > 0 else math.inf)
    levels, step = np.linspace(-edge, edge, _LEVELS, endpoint=False, retstep=True)
    beaten = np.clip(rivals @ special.ndtr(-levels - ratio * gaps[:, None]), 0.0, 1 - 1e-16)
    lost = -np.expm1((classes - 1) * np.log1p(-beaten))
    return float(weights @ lost @ normal_density(levels) * step)


def noise_range(classes: int, residual: float) -> tuple[float, float]:
    """Where √Δ·z + Gumbel lies, but for tails too thin to matter among K classes."""
    reach = _TAIL + math.log(classes)
    low = -math.log(2 * _TAIL) - math.sqrt(2 * _TAIL * residual)
    return low, reach + residual / 2 if residual < 2 * reach else math.sqrt(2 * reach * residual)


def noise_transform(residual: float, period: float) -> tuple[Floats, NDArray[np.complex128]]:
    """Frequencies for a Fourier series, and the log of that noise's characteristic function."""
    frequencies = (np.arange(_LEVELS) + 0.5) * (2 * math.pi / period)
    return frequencies, special.loggamma(1 - 1j * frequencies) - residual * frequencies**2 / 2


def normal_density(x: Floats) -> Floats:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@lru_cache(maxsize=64)
def _top_rule(classes: int) -> tuple[Floats, Floats, Floats]:
    """Nodes for the largest teacher field, their weights, and Φ at each."""
    low, high = special.ndtri([math.exp(-_TAIL / classes), math.exp(-_TAIL) / classes])
    tops = np.linspace(low, -high, _TOPS)
    weights = normal_density(tops) * np.exp((classes - 1) * special.log_ndtr(tops))
    return tops, weights / weights.sum(), special.ndtr(tops)


def _gap_rule(classes: int, widest: float) -> tuple[Floats, Floats, Floats]:
    """Nodes for a rival's gap, their weights given each top field, and the top fields' weights.

    The range shrinks with the boundary layer, so one rule serves every D.
    """
    tops, weights, below = _top_rule(classes)
    half = min(tops[-1] + math.sqrt(2 * _TAIL), widest) / 2
    gaps = half * (_NODES + 1)
    rivals = normal_density(tops[:, None] - gaps) * (half * _NODE_WEIGHTS) / below[:, None]
    return gaps, rivals, weights


def _noise_law(residual: float, low: float, period: float, shifts: Floats) -> tuple[Floats, Floats]:
    """The density and survival function of √Δ·z + Gumbel at each level plus each shift."""
    index = np.arange(_LEVELS)
    frequencies, log_transform = noise_transform(residual, period)
    terms = np.exp(log_transform - 1j * frequencies * (low + shifts[:, None]))
    half_step = np.exp(-1j * math.pi * index / _LEVELS) * (2 / period)
    density = (np.fft.fft(terms) * half_step).real
    survival = 0.5 + (np.fft.fft(terms / frequencies) * half_step).imag
    inside = index * (period / _LEVELS) + shifts[:, None] < period  # the series repeats beyond
    return density * inside, survival * inside
