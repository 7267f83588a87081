"""The constants of the late-time softmax laws (Kühn et al., Sections 4 and 5)."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special

from sgdcurves.arrays import Floats

KAPPA = math.log(2) - 0.5  # Δ/η as η → 0 (Eq. 62)
SOFTNESS = math.pi**2 / 6  # the boundary layer's own part of the drift and the loss (Eq. 44)


@lru_cache(maxsize=64)
def boundary_density(classes: int) -> float:
    """c_K, the density of examples on the boundary between two given classes (Eq. 9)."""
    s, step = np.linspace(-12, 12, 385, retstep=True)
    return float(np.exp((classes - 2) * special.log_ndtr(s) - s * s).sum() * step / (2 * math.pi))


def gap_density(classes: int) -> float:
    """K(K−1)c_K, the density at zero of the gap between the top two teacher fields."""
    return classes * (classes - 1) * boundary_density(classes)


@lru_cache(maxsize=64)
def slowest_mode(classes: int) -> float:
    """The stiffness, over b, of the K(K−3)/2 symmetric modes of M with no diagonal and no row sums.

    On the boundary between two classes they are felt only through the fields of the others, which
    are normals cut off at the level s of the tie.
    """
    s = np.linspace(-8, 8, 257)
    weights = np.exp((classes - 2) * special.log_ndtr(s) - s * s)
    hazard = np.exp(-s * s / 2 - special.log_ndtr(s)) / math.sqrt(2 * math.pi)
    return float(np.average(1 - s * hazard - hazard**2, weights=weights)) * (1 - 1 / classes)


def gradient_noise(residual: float) -> float:
    """B(Δ), the mean squared gradient across a boundary layer (Eq. 11)."""
    slope = math.sqrt(2 * residual)
    rest, _ = integrate.quad(
        lambda z: math.exp(-z * z / 2) * math.log1p(math.exp(-slope * z)),
        0,
        40 / (4 + slope),
        epsabs=1e-15,
        epsrel=1e-13,
    )
    return 2 * math.sqrt(residual / math.pi) - 1 + 4 * rest / math.sqrt(2 * math.pi)


class Layer(NamedTuple):
    """With c = Kc_K/D, the late flow has A = c·width/2D, b = c·stiffness, n = c·noise."""

    width: float
    stiffness: float
    noise: float


@lru_cache(maxsize=4096)
def layer(residual: float, hinge: bool = False) -> Layer:
    """The integrals across a boundary, for the cross-entropy or the hinge."""
    if not hinge:
        return Layer(SOFTNESS + residual, 1.0, gradient_noise(residual))
    spread = math.sqrt(2 * residual) or 1e-100
    within = special.ndtr(1 / spread)
    beyond = spread * math.exp(-0.5 / spread**2) / math.sqrt(2 * math.pi)
    return Layer((1 + spread**2) * within + beyond, 2 * within, 2 * (within + beyond))


def resting_rate(residual: float, hinge: bool = False) -> float:
    """The η at which Δ rests at this value (Eq. 51)."""
    _, stiffness, noise = layer(residual, hinge)
    return 2 * residual * stiffness / noise


@lru_cache(maxsize=4096)
def residual_floor(lr: float, hinge: bool = False) -> float:
    """Δ*, at which Δ rests under this rate."""
    if lr == 0:
        return 0.0
    return lr * optimize.brentq(
        lambda ratio: resting_rate(ratio * lr, hinge) / lr - 1, KAPPA / 2, 1 + lr, xtol=1e-15
    )


def signal_fullness(residual: Floats) -> Floats:
    """E[g⁴]/E[g²] for the cross-entropy across a boundary: 0.14 at Δ = 0, and one as Δ → ∞."""
    z = np.linspace(-5, 5, 41)
    lead = np.sqrt(2 * residual)[..., None] * z
    miss, weights = special.expit(-lead), np.exp(-z * z / 2)
    second = np.logaddexp(0, -lead) - miss
    return (second - miss**2 / 2 - miss**3 / 3) @ weights / (second @ weights)
