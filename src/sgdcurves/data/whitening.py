"""Whitening that is fitted on the training rows, and safe where they do not fill their space."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_NUMBERS_PER_CHUNK = 2_000_000
# A direction whose variance is below this share of the largest is rounding, not data.
_NULL_VARIANCE = 1e-10


class Projection(NamedTuple):
    """The map x → (x − mean)·matrix."""

    mean: Floats
    matrix: Floats


def chunks(x: NDArray[Any], rows: Indices) -> Iterator[tuple[slice, Floats]]:
    """x[rows] in float64, a piece at a time, with each piece's place in `rows`."""
    size = max(1, _NUMBERS_PER_CHUNK // x.shape[1])
    for start in range(0, len(rows), size):
        place = slice(start, min(start + size, len(rows)))
        yield place, x[rows[place]].astype(np.float64, copy=False)


def fit_projection(
    x: NDArray[Any], rows: Indices, whiten: bool, components: int | None
) -> Projection:
    """Centre x[rows], and map them to their leading `components`, or to all that are not null.

    With `whiten`, each of the new columns has variance one.
    """
    mean, covariance = _moments(x, rows)
    precision = np.finfo(x.dtype).eps if x.dtype.kind == "f" else 0.0
    spread = np.sqrt(np.diag(covariance))
    varies = spread > 1e-12 * np.abs(mean)
    if not varies.any():
        raise InputError("every feature is constant over the training rows; check the features")
    # The rank is judged on standardised columns, so that a column's unit cannot hide it.
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    variances, axes = _principal_axes(covariance * np.outer(scale, scale))
    rank = int((variances > max(_NULL_VARIANCE * variances[0], float(precision) ** 2)).sum())
    if components is None:
        return Projection(mean, scale[:, None] * axes[:, :rank] / np.sqrt(variances[:rank]))
    variances, axes = _principal_axes(covariance)
    rank = min(rank, int((variances > 1e-14 * variances[0]).sum()))
    if components > rank:
        raise InputError(
            f"components is {components}, but the training rows span only {rank} directions; "
            f"ask for {rank} or fewer"
        )
    lengths = np.sqrt(variances[:components]) if whiten else 1.0
    return Projection(mean, axes[:, :components] / lengths)


def _moments(x: NDArray[Any], rows: Indices) -> tuple[Floats, Floats]:
    mean = np.sum([chunk.sum(axis=0) for _, chunk in chunks(x, rows)], axis=0) / len(rows)
    covariance = np.zeros((x.shape[1], x.shape[1]))
    for _, chunk in chunks(x, rows):
        chunk -= mean
        covariance += chunk.T @ chunk
    return mean, covariance / (len(rows) - 1)


def _principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """Variances from the largest down, and their axes with a sign that LAPACK does not choose."""
    variances, axes = np.linalg.eigh(covariance)
    largest = axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))]
    return variances[::-1], (axes * np.sign(largest))[:, ::-1]
