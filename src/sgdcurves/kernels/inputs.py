"""Gaussian inputs with given teacher fields, for the loop on explicit weights.

Isotropic inputs (None) let the teachers be the first axes: an input's first coordinates are then
its teacher fields, and the first columns of J/√N are the overlaps M.

With a spectrum λ, an input is ξ = √λ·x for a standard normal x, and the loop holds J·√λ/√N. Its
fields are then plain products with x, and its update is along λ·x.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane_numbers, spread, where
from sgdcurves.kernels.linear import add_multiple, dot, listed_dots
from sgdcurves.kernels.memory import Pointer, aligned_zeros, load, padded, pointer, shifted, store
from sgdcurves.kernels.variates import fill_normal
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.vector_types import WIDTH


class Spectrum(NamedTuple):
    """Rows padded by zeros to whole vectors."""

    variances: NDArray[np.float64]
    teachers: NDArray[np.float64]  # u = teachers·x
    duals: NDArray[np.float64]  # the teachers' dual basis: x given u has the mean u·duals
    direction: NDArray[np.float64]  # room for λ·x
    overlaps: NDArray[np.float64]  # room for the students' regression on u
    places: NDArray[np.float64]  # 0, 1, 2 and so on, for each teacher


def new_spectrum(
    variances: NDArray[np.float64], teachers: NDArray[np.float64], students: int
) -> Spectrum:
    def stored(rows: NDArray[np.floating]) -> NDArray[np.float64]:
        room = aligned_zeros((len(rows), padded(variances.size)))
        room[:, : variances.size] = rows
        return room

    return Spectrum(
        stored(variances[None]),
        stored(teachers),
        stored(np.linalg.pinv(teachers).T),
        stored(variances[None]),
        np.zeros((students + WIDTH, len(teachers))),
        np.arange(float(len(teachers))),
    )


@inline
def draw_normals(
    spectrum: Spectrum | None, generator: Pointer, teachers: int, x: Pointer, dim: int
) -> None:
    """The part of x that does not depend on its teacher fields, and zeros after it."""
    first = teachers - teachers % WIDTH if spectrum is None else 0
    fill_normal(generator, shifted(x, first), dim - first)
    store(x, dim, spread(0.0))


@inline
def set_fields(spectrum: Spectrum | None, u: Pointer, teachers: int, x: Pointer) -> Pointer:
    """Give x its teacher fields, and return the direction of the update."""
    if spectrum is None:
        for i in range(0, teachers, WIDTH):
            store(x, i, where(lane_numbers() < teachers - i, load(u, i), load(x, i)))
        return x
    width, missing = spectrum.teachers.shape[1], pointer(spectrum.overlaps)
    listed_dots(pointer(spectrum.teachers), pointer(spectrum.places), teachers, x, width, missing)
    for b in range(teachers):
        missing[b] = u[b] - missing[b]
    if teachers == 3:  # with a constant count, the compiler unrolls the paper's case
        return _condition(spectrum, (missing[0], missing[1], missing[2]), 3, x)
    return _condition(spectrum, missing, teachers, x)


@inline
def _condition(spectrum: Spectrum, missing: Any, teachers: int, x: Pointer) -> Pointer:
    """Add to x what its teacher fields lack, and return λ·x."""
    width = spectrum.teachers.shape[1]
    duals, direction = pointer(spectrum.duals), pointer(spectrum.direction)
    for i in range(0, width, WIDTH):
        part = load(x, i)
        for b in range(teachers):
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
        for a in range(students):
            outside = spread(0.0)
            for i in range(teachers - teachers % WIDTH, width, WIDTH):
                part = load(weights, a * width + i)
                outside += where(lane_numbers() < teachers - i, 0.0, part * part)
            residuals[a] = total(outside)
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
