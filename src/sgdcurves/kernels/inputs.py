"""Gaussian inputs with given teacher fields, for the loop on explicit weights.

Isotropic inputs (None) let the teachers be the first axes: an input's first coordinates are then
its teacher fields, and the first columns of J/√N are the overlaps M.

With a spectrum λ, an input is ξ = √λ·x for a standard normal x, and the loop holds J·√λ/√N. Its
fields are then plain products with x, and its update is along λ·x. Such a rule must read only
the differences of the teacher fields, since x is given no more than those.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane_numbers, where
from sgdcurves.kernels.linear import add_multiple, dot, leading, listed_dots
from sgdcurves.kernels.memory import Pointer, aligned_zeros, load, padded, pointer, shifted, store
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.vector_types import WIDTH


class Spectrum(NamedTuple):
    """Rows padded by zeros to whole vectors."""

    variances: NDArray[np.float64]
    teachers: NDArray[np.float64]  # u = teachers·x
    duals: NDArray[np.float64]  # the teachers' dual basis: x given u has the mean u·duals
    contrasts: NDArray[np.float64]  # each teacher but the last, less the last
    contrast_duals: NDArray[np.float64]
    direction: NDArray[np.float64]  # room for λ·x
    overlaps: NDArray[np.float64]  # room for the students' regression on u
    places: NDArray[np.int64]  # 0, 1, 2 and so on, for each teacher


def new_spectrum(
    variances: NDArray[np.float64], teachers: NDArray[np.float64], students: int
) -> Spectrum:
    def stored(rows: NDArray[np.floating]) -> NDArray[np.float64]:
        room = aligned_zeros((len(rows), padded(variances.size)))
        room[:, : variances.size] = rows
        return room

    contrasts = teachers[:-1] - teachers[-1]
    return Spectrum(
        stored(variances[None]),
        stored(teachers),
        stored(np.linalg.pinv(teachers).T),
        stored(contrasts),
        stored(np.linalg.pinv(contrasts).T),
        stored(variances[None]),
        np.zeros((students + WIDTH, len(teachers))),
        np.arange(len(teachers)),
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
def set_fields(spectrum: Spectrum | None, u: Pointer, teachers: int, x: Pointer) -> Pointer:
    """Give x its teacher fields, and return the direction of the update."""
    if spectrum is None:
        whole = teachers - teachers % WIDTH
        for i in range(0, whole, WIDTH):
            store(x, i, load(u, i))
        rest = load(x, whole) - leading(load(x, whole), teachers - whole)
        store(x, whole, rest + leading(load(u, whole), teachers - whole))
        return x
    width, missing = spectrum.teachers.shape[1], pointer(spectrum.overlaps)
    contrasts, count = pointer(spectrum.contrasts), teachers - 1
    listed_dots(contrasts, width, pointer(spectrum.places), count, x, width, missing)
    for b in range(count):
        missing[b] = u[b] - u[count] - missing[b]
    if count == 2:  # with a constant count, the compiler unrolls the paper's case
        return _condition(spectrum, (missing[0], missing[1]), 2, x)
    return _condition(spectrum, missing, count, x)


@inline
def _condition(spectrum: Spectrum, missing: Any, count: int, x: Pointer) -> Pointer:
    """Add to x what its teacher fields lack, and return λ·x."""
    width = spectrum.teachers.shape[1]
    duals, direction = pointer(spectrum.contrast_duals), pointer(spectrum.direction)
    for i in range(0, width, WIDTH):
        part = load(x, i)
        for b in range(count):
            part += missing[b] * load(duals, b * width + i)
        store(x, i, part)
        store(direction, i, part * load(pointer(spectrum.variances), i))
    return direction


@inline
def split_students(
    spectrum: Spectrum | None,
    weights: Pointer,
    students: int,
    teachers: int,
    width: int,
    residuals: Pointer,
) -> tuple[Pointer, int]:
    """Write each student's squared length outside the teachers' span. Returns M and its stride."""
    if spectrum is None:
        whole = teachers + -teachers % WIDTH
        for a in range(students):
            row = shifted(weights, a * width + whole)
            edge = where(lane_numbers() < WIDTH + teachers - whole, 0.0, load(row, -WIDTH))
            residuals[a] = total(edge * edge) + dot(row, row, width - whole)
        return weights, width
    rest = pointer(spectrum.direction)
    for a in range(students):
        for i in range(0, width, WIDTH):
            store(rest, i, load(weights, a * width + i))
        for b in range(teachers):
            along = dot(shifted(pointer(spectrum.duals), b * width), rest, width)
            add_multiple(rest, -along, shifted(pointer(spectrum.teachers), b * width), width)
            spectrum.overlaps[a, b] = along
        residuals[a] = dot(rest, rest, width)
    return pointer(spectrum.overlaps), teachers
