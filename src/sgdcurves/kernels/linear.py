"""Dot products and updates of rows whose length is a whole number of vectors."""

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import spread
from sgdcurves.kernels.memory import Pointer, load, store
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.vector_types import WIDTH


@inline
def dot(a: Pointer, b: Pointer, size: int) -> float:
    # Four sums, because each addition must wait for the one before it.
    first = second = third = fourth = spread(0.0)
    bulk = size - size % (4 * WIDTH)
    for i in range(0, bulk, 4 * WIDTH):
        first += load(a, i) * load(b, i)
        second += load(a, i + WIDTH) * load(b, i + WIDTH)
        third += load(a, i + 2 * WIDTH) * load(b, i + 2 * WIDTH)
        fourth += load(a, i + 3 * WIDTH) * load(b, i + 3 * WIDTH)
    for i in range(bulk, size, WIDTH):
        first += load(a, i) * load(b, i)
    return total((first + second) + (third + fourth))


@inline
def add_multiple(row: Pointer, factor: float, x: Pointer, size: int) -> None:
    """row += factor·x."""
    for i in range(0, size, WIDTH):
        store(row, i, load(row, i) + factor * load(x, i))


@inline
def mix(row: Pointer, keep: float, x: Pointer, add: float, size: int) -> None:
    """row = keep·row + add·x."""
    for i in range(0, size, WIDTH):
        store(row, i, keep * load(row, i) + add * load(x, i))
