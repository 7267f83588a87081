"""Updates of a lower-triangular factor L, stored row by row with a run in each lane."""

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import sqrt
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.vector_math import inverse_sqrt
from sgdcurves.kernels.vector_types import Lanes


@inline
def shrink(
    factor: Pointer, size: int, components: Pointer, rest: Lanes, y: Pointer
) -> tuple[Lanes, Lanes]:
    """Write y = Lz, and take from L its part along the example: LLᵀ −= yyᵀ/s, s = |z|² + r.

    That multiplies L by the Cholesky factor of 1 − zzᵀ/s, which the partial sums of s give in
    closed form. Returns s and 1/√s.
    """
    squared = rest + 1e-30  # r is zero when the overlaps span the whole space
    inverse = inverse_sqrt(squared)
    for j in range(size - 1, -1, -1):
        z = components[j]
        keep, mix, squared, inverse = shrinking(squared, inverse, z)
        y[j] = factor[j * size + j] * z
        factor[j * size + j] *= keep
        for i in range(j + 1, size):
            entry = factor[i * size + j]
            factor[i * size + j] = keep * entry - mix * y[i]
            y[i] += entry * z
    return squared, inverse


@inline
def shrinking(squared: Lanes, inverse: Lanes, z: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """What a column keeps of itself and loses of the later ones; and the sum with its z in."""
    grown = squared + z * z
    grown_inverse = inverse_sqrt(grown)
    both = inverse * grown_inverse
    return squared * both, z * both, grown, grown_inverse


@inline
def add_column(factor: Pointer, size: int, column: Pointer) -> None:
    """LLᵀ += column·columnᵀ, by Givens rotations. They cannot lose positivity, even from L = 0."""
    for j in range(size):
        diagonal, entry = factor[j * size + j] + 1e-100, column[j]
        squared = diagonal * diagonal + entry * entry
        length = sqrt(squared)
        factor[j * size + j] = length
        if j + 1 < size:
            inverse = 1.0 / length
            cos, sin = diagonal * inverse, entry * inverse
            for i in range(j + 1, size):
                old = factor[i * size + j]
                factor[i * size + j] = cos * old + sin * column[i]
                column[i] = cos * column[i] - sin * old
