"""A window for each shell of a spectrum, with the shells as vector lanes.

Within a shell the inputs are isotropic, so its weights need only a window (`kernels.window`). A row
begins with its explicit columns: the modes that are in no shell, and each shell's teacher axes.
Column j of every window follows, for j = 0, 1, 2 and so on. All the windows fill and fold together.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels import memory
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import spread, sqrt
from sgdcurves.kernels.memory import Pointer, load, padded, pointer, shifted, store, vectors
from sgdcurves.kernels.variates import fill_normal, to_chi_square
from sgdcurves.kernels.vector_types import WIDTH, Lanes


class Shells(NamedTuple):
    explicit: int  # the columns before the windows, in whole vectors
    rows: int
    width: int  # of a window
    used: NDArray[np.int64]  # the columns of each window that are in use, as one element
    freedom: Floats  # each shell's modes outside the teachers' span; it must exceed the width
    triangle: Floats  # room for the folded rows of eight shells


def new_shells(explicit: int, rows: int, width: int, freedom: NDArray[np.intp]) -> Shells:
    """Windows whose first `rows` columns are in use."""
    lanes = memory.aligned_zeros(padded(freedom.size))
    lanes[:], lanes[: freedom.size] = freedom.max(), freedom
    triangle = memory.aligned_zeros(rows * rows * WIDTH)
    return Shells(explicit, rows, width, np.array([rows]), lanes, triangle)


@inline
def draw_in_shells(
    shells: Shells, generator: Pointer, rows: Pointer, stride: int, x: Pointer, spare: Pointer
) -> int:
    """Draw a standard normal input, turned onto the windows. Returns its length."""
    lanes = shells.freedom.size
    if shells.used[0] == shells.width:
        for first in range(shells.explicit, shells.explicit + lanes, WIDTH):
            _fold(shells, vectors(shifted(rows, first)), stride // WIDTH, lanes // WIDTH)
        shells.used[0] = shells.rows
    used = shells.used[0]
    last = shells.explicit + used * lanes
    fill_normal(generator, x, last + lanes)
    for i in range(0, lanes, WIDTH):
        beyond = shifted(x, last + i)
        to_chi_square(generator, load(pointer(shells.freedom), i) - used, beyond, spare)
        store(beyond, 0, sqrt(load(beyond, 0)))
    shells.used[0] = used + 1
    return last + lanes


@inline
def _fold(shells: Shells, rows: Pointer, stride: int, step: int) -> None:
    """Make eight shells' rows lower-triangular, by modified Gram-Schmidt."""
    count, end, triangle = shells.rows, shells.width * step, vectors(pointer(shells.triangle))
    for j in range(count):
        row = shifted(rows, j * stride)
        square = _product(row, row, end, step)
        inverse = 1.0 / sqrt(square + 1e-300)  # so that a row of zeros stays so
        triangle[j * count + j] = square * inverse
        for i in range(j + 1, count):
            later = shifted(rows, i * stride)
            along = triangle[i * count + j] = _product(later, row, end, step) * inverse
            for place in range(0, end, step):
                later[place] -= along * inverse * row[place]
        for i in range(shells.width):
            row[i * step] = triangle[j * count + i] if i <= j else spread(0.0)


@inline
def _product(a: Pointer, b: Pointer, end: int, step: int) -> Lanes:
    total = spread(0.0)
    for place in range(0, end, step):
        total += a[place] * b[place]
    return total
