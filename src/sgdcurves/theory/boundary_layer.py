"""The constants of the late-time softmax laws (Kühn et al., Sections 4 and 5)."""

import math
from functools import lru_cache

import numpy as np
from scipy import integrate, optimize, special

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


@lru_cache(maxsize=4096)
def residual_floor(lr: float) -> float:
    """Δ*, the root of 2Δ = η·B(Δ) (Eq. 51)."""
    if lr == 0:
        return 0.0
    ratio = optimize.brentq(
        lambda ratio: 2 * ratio - gradient_noise(ratio * lr), KAPPA / 2, 1 + lr, xtol=1e-15
    )
    return ratio * lr
