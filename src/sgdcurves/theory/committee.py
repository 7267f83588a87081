"""The soft committee machine's risk and moments, from the covariance of its p + k fields.

The students come first. Field b has the weight a_b = −1/p or 1/k, so that the miss is Σ a_b σ(b),
and student j's signal is g_j = σ'(j)·(miss + label noise)/p.
"""

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import kernel
from sgdcurves.theory.gaussian_averages import i4, pair_averages


@kernel
def risk(kind: int, c: Floats, weights: Floats) -> float:
    """½·E[miss²], without the label noise. Rounding limits it to about 1e-16."""
    total = 0.0
    for a in range(weights.size):
        for b in range(a + 1):
            total += weights[a] * weights[b] * pair_averages(kind, c, a, b)[0] * (1 + (a != b))
    return 0.0 if total < 0 else total / 2


@kernel
def write_response(kind: int, c: Floats, weights: Floats, out: Floats) -> None:
    """E[∂g_j/∂(field b)], a row for each student."""
    for j in range(out.shape[0]):
        own = 0.0
        for b in range(weights.size):
            _, slopes, curvature = pair_averages(kind, c, j, b)
            out[j, b] = weights[b] * slopes / out.shape[0]
            own += weights[b] * curvature / out.shape[0]
        out[j, j] += own


@kernel
def write_noise(
    kind: int, c: Floats, weights: Floats, noise_variance: float, scratch: Floats, out: Floats
) -> None:
    """E[g gᵀ]."""
    for j in range(out.shape[0]):
        for k in range(j + 1):
            total = noise_variance * pair_averages(kind, c, j, k)[1]
            for a in range(weights.size):
                for b in range(a + 1):
                    average = i4(kind, c, (j, k, a, b), scratch)
                    total += weights[a] * weights[b] * average * (1 + (a != b))
            out[j, k] = out[k, j] = total / out.size
