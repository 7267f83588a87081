"""What the mean risk of linear regression depends on: variances, and the teacher's part in each.

With random features these are the eigenvalues of WᵀΛW. Their mean over W comes from the
deterministic equivalent of its resolvent (Paquette, Paquette, Xiao and Pennington, 2024).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from sgdcurves.arrays import Floats

_MOST_EXACT = 400  # distinct variances that are followed one by one
_BIN_WIDTH, _EDGE = 0.07, 3e-3
_FEATURE_RATIO = 1.08
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_NUMBERS_PER_DRAW = 2**22

Complex = NDArray[np.complex128]


class Modes(NamedTuple):
    """Groups of modes that share a variance λ."""

    variances: Floats
    counts: Floats
    signals: Floats  # Σ λ·teacher²
    remainder: float = 0.0  # the part of the label's variance that no student can express


def grouped(spectrum: Floats, teacher: Floats) -> Modes:
    """Equal variances together, and nearly equal ones too where there are many.

    The late decay hangs on the smallest variances, and divergence on the largest, so the bins
    narrow towards both ends. A bin is two groups, since its signal and its share of SGD's noise
    have different mean variances. That leaves an error of second order in its width.
    """
    live = spectrum > 0
    spectrum, signals = spectrum[live], (spectrum * teacher**2)[live]
    values, groups = np.unique(spectrum, return_inverse=True)
    if values.size <= _MOST_EXACT:
        return Modes(
            values, np.bincount(groups).astype(float), np.bincount(groups, signals).astype(float)
        )
    least, most = values[0], values[-1]
    depth = np.log((spectrum - least + _EDGE * least) / (most - spectrum + _EDGE * most))
    bins = np.unique(depth // _BIN_WIDTH, return_inverse=True)[1]
    first, second, signal, weighted = (
        np.bincount(bins, part).astype(float)
        for part in (spectrum, spectrum**2, signals, signals * spectrum)
    )
    taught = signal > 0
    return _joined(
        second / first, first**2 / second, weighted[taught] / signal[taught], signal[taught]
    )


def _joined(noisy: Floats, counts: Floats, taught: Floats, signals: Floats) -> Modes:
    return Modes(
        np.append(noisy, taught), np.append(counts, 0 * signals), np.append(0 * counts, signals)
    )


def mean_features(modes: Modes, features: int) -> Modes:
    """The modes of many random features, on average over W.

    The resolvent is G = 1/(λm − z), with m = 1/(1 + Σ λG/d). Its integral over a half circle
    above a bin of eigenvalues gives what the bin holds.
    """
    variances, counts, signals, _ = modes
    ridge = _ridge(modes, features)
    remainder = float(signals @ (ridge / (variances + ridge)))
    trace = counts @ variances
    top = 1.5 * (math.sqrt(variances.max()) + math.sqrt(trace / features)) ** 2
    bottom = 1e-5 * max(ridge, variances.min())
    edges = np.geomspace(bottom, top, math.ceil(math.log(top / bottom, _FEATURE_RATIO)))
    centres, radii = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2

    # Newton's method finds the right root only from nearby, so z comes down from far above.
    m = np.ones(centres.size, dtype=complex)
    for height in np.geomspace(10 * top, radii, math.ceil(math.log2(10 * top / radii[0]))):
        m = _improved(m, centres + 1j * height, modes, features)
    moments = np.zeros((2, 2, centres.size))  # the 0th and 1st, of the counts and of the signals
    angles = np.pi / 2 * (1 + _NODES[:6])
    for side in 1, -1:
        own, last = m, np.pi / 2
        for angle, weight in zip(angles[::-1], _WEIGHTS[5::-1], strict=True):
            for between in np.geomspace(last, angle, 5)[1:]:
                offsets = radii * (side * math.cos(between) + 1j * math.sin(between))
                own = _improved(own, centres + offsets, modes, features)
            last, z = angle, centres + offsets
            sums = np.array([counts, signals]) @ (1 / (variances[:, None] * own - z))
            moments -= weight / 2 * (np.array([sums, z * sums]) * offsets).real
    (count, signal), first = moments
    means = np.clip(first / np.where(moments[0] > 0, moments[0], np.inf), edges[:-1], edges[1:])
    has_modes, taught = count > 1e-9, signal > 1e-15 * signals.sum()
    found = _joined(means[0, has_modes], count[has_modes], means[1, taught], signal[taught])
    return found._replace(remainder=remainder)


def _ridge(modes: Modes, features: int) -> float:
    """κ, with Σ λ/(λ + κ) = d; zero where the features span every mode."""
    variances, counts, *_ = modes
    if counts.sum() <= features:
        return 0.0

    def excess(log_ridge: float) -> float:
        return float(counts @ (variances / (variances + math.exp(log_ridge)))) - features

    ends = math.log(variances.min()) - 40, math.log(counts @ variances / features) + 1
    return math.exp(optimize.brentq(excess, *ends))


def _improved(m: Complex, z: Complex, modes: Modes, features: int) -> Complex:
    """Two Newton steps on m·(1 + Σ λG/d) = 1."""
    has_modes = modes.counts > 0
    variances, shares = modes.variances[has_modes, None], modes.counts[has_modes] / features
    for _ in range(2):
        terms = variances / (variances * m - z)
        first, second = 1 + shares @ terms, shares @ (terms * terms)
        m = m - (m * first - 1) / (first - m * second)
    return m


def drawn_features(
    spectrum: Floats, teacher: Floats, features: int, rng: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """One W: its principal components' variances, the best student in those, and the remainder."""
    gram, pull = np.zeros((features, features)), np.zeros(features)
    size = max(1, _NUMBERS_PER_DRAW // features)
    for start in range(0, spectrum.size, size):
        roots = np.sqrt(spectrum[start : start + size])
        rows = rng.standard_normal((roots.size, features)) * (roots / math.sqrt(features))[:, None]
        gram += rows.T @ rows
        pull += rows.T @ (roots * teacher[start : start + size])
    variances, axes = linalg.eigh(gram)
    # LAPACK's signs vary with the processor, and a kept state must not.
    variances, pull = variances[::-1], np.abs(pull @ axes)[::-1]
    live = variances > 1e-15 * features * variances[0]
    best = np.divide(pull, variances, out=np.zeros(features), where=live)
    return variances * live, best, max(float(spectrum @ teacher**2 - best @ pull), 0.0)
