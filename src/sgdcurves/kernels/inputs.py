"""Gaussian inputs with given teacher fields, for the loop on explicit weights.

Where nothing depends on the basis (None), the teachers are the first axes: an input's first
coordinates are then its teacher fields, and the first columns of J/√N are the overlaps M.

Otherwise an input is ξ = √λ·x for a standard normal x, which is given the drawn fields along
the `Directions` that the rule reads.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels import memory
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane_numbers, spread, where
from sgdcurves.kernels.linear import add_multiple, dot, leading, listed_dots
from sgdcurves.kernels.memory import Pointer, load, padded, pointer, shifted, store
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.vector_types import WIDTH


class Directions(NamedTuple):
    """Rows padded by zeros to whole vectors."""

    scales: Floats  # √λ
    basis: Floats  # the students' overlaps are their regression on the fields basis·x
    duals: Floats  # its dual basis
    read: Floats  # the sampler's first fields are read·x
    read_duals: Floats
    example: Floats  # room for ξ
    overlaps: Floats  # room for the students' regression
    places: NDArray[np.int64]  # 0, 1, 2 and so on, for each teacher


def new_directions(scales: Floats, basis: Floats, read: Floats, students: int) -> Directions:
    """`basis` and `read` may be shorter than `scales`, and are then zero in the other columns."""

    def stored(rows: NDArray[np.floating], columns: int = scales.size) -> Floats:
        room = memory.aligned_zeros((len(rows), padded(columns)))
        room[:, : rows.shape[1]] = rows
        return room

    return Directions(
        stored(scales[None]),
        stored(basis),
        stored(np.linalg.pinv(basis).T),
        stored(read, read.shape[1]),
        stored(np.linalg.pinv(read).T, read.shape[1]),
        stored(scales[None]),
        memory.aligned_zeros((students + WIDTH, len(basis))),
        np.arange(len(basis)),
    )


@inline
def draw_normals(
    generator: Pointer, first: int, dim: int, x: Pointer, previous: Pointer, spare: int
) -> int:
    """Fill x from `first` to `dim`, and pad it with zeros.

    The `spare` normals past the previous x's end come first. Returns how many lie past this one's.
    """
    last = dim - 1 - (dim - 1) % WIDTH
    for i in range(0, spare, WIDTH):
        store(x, first + i, load(previous, last + WIDTH + i))
    missing = last + WIDTH - first - spare
    fill_normal(generator, shifted(x, first + spare), missing)
    if dim % WIDTH:
        store(x, last, leading(load(x, last), dim - last))
    return -missing % OVERRUN


@inline
def set_fields(
    directions: Directions | None, u: Pointer, teachers: int, x: Pointer, size: int
) -> Pointer:
    """Give x, which has this size, its teacher fields, and return the input ξ."""
    if directions is None:
        whole = teachers - teachers % WIDTH
        for i in range(0, whole, WIDTH):
            store(x, i, load(u, i))
        rest = load(x, whole) - leading(load(x, whole), teachers - whole)
        store(x, whole, rest + leading(load(u, whole), teachers - whole))
        return x
    (count, width), missing = directions.read.shape, pointer(directions.overlaps)
    listed_dots(
        pointer(directions.read), width, pointer(directions.places), count, x, width, missing
    )
    for b in range(count):
        missing[b] = u[b] - missing[b]
    for i in range(width, size, WIDTH):
        store(pointer(directions.example), i, load(x, i) * load(pointer(directions.scales), i))
    if count == 2:  # with a constant count, the compiler unrolls the paper's case
        return _condition(directions, (missing[0], missing[1]), 2, x)
    return _condition(directions, missing, count, x)


@inline
def _condition(directions: Directions, missing: Any, count: int, x: Pointer) -> Pointer:
    """Add to x what its teacher fields lack, and scale it."""
    width = directions.read.shape[1]
    duals, example = pointer(directions.read_duals), pointer(directions.example)
    for i in range(0, width, WIDTH):
        part = load(x, i)
        for b in range(count):
            part += missing[b] * load(duals, b * width + i)
        store(example, i, part * load(pointer(directions.scales), i))
    return example


@inline
def split_students(
    directions: Directions | None,
    weights: Pointer,
    students: int,
    teachers: int,
    width: int,
    residuals: Pointer,
    rest: Pointer,
) -> tuple[Pointer, int]:
    """Write each student's squared length outside the teachers' span. Returns M and its stride."""
    if directions is None:
        whole = teachers + -teachers % WIDTH
        for a in range(students):
            row = shifted(weights, a * width + whole)
            edge = where(lane_numbers() < WIDTH + teachers - whole, 0.0, load(row, -WIDTH))
            residuals[a] = total(edge * edge) + dot(row, row, width - whole)
        return weights, width
    for a in range(students):
        for i in range(0, width, WIDTH):
            store(rest, i, load(weights, a * width + i) * load(pointer(directions.scales), i))
        for b in range(teachers):
            along = dot(shifted(pointer(directions.duals), b * width), rest, width)
            add_multiple(rest, -along, shifted(pointer(directions.basis), b * width), width)
            directions.overlaps[a, b] = along
        residuals[a] = dot(rest, rest, width)
    return pointer(directions.overlaps), teachers


@inline
def covariance(directions: Directions | None, a: Pointer, b: Pointer, width: int) -> float:
    """That of two students' fields."""
    if directions is None:
        return dot(a, b, width)
    sums = spread(0.0)
    for i in range(0, width, WIDTH):
        scale = load(pointer(directions.scales), i)
        sums += load(a, i) * load(b, i) * (scale * scale)
    return total(sums)
