"""Whitening that is fitted on the training rows, and safe where they do not fill their space."""

import threading
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.data.chunks import Indices, chunks
from sgdcurves.errors import InputError
from sgdcurves.progress import Progress

# A direction whose variance is below this share of the largest is rounding, not data.
_NULL_VARIANCE = 1e-10


class Projection(NamedTuple):
    """The map x → (x − mean)·matrix."""

    mean: Floats
    matrix: Floats


def fit_projection(
    x: NDArray[Any],
    rows: Indices,
    whiten: bool,
    components: int | None,
    progress: bool | None = None,
) -> Projection:
    """Centre x[rows], and map them to their leading `components`, or to all that are not null.

    With `whiten`, each of the new columns has variance one.
    """
    mean, covariance = _moments(x, rows, Progress("Measuring the covariance", progress))
    precision = np.finfo(x.dtype).eps if x.dtype.kind == "f" else 0.0
    spread = np.sqrt(np.maximum(np.diag(covariance), 0))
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


def _moments(x: NDArray[Any], rows: Indices, progress: Progress) -> tuple[Floats, Floats]:
    """The mean and covariance in one pass, about a rough mean so that no digits cancel."""
    origin = next(chunks(x, rows))[1].mean(axis=0, dtype=np.float64)
    total, products = np.zeros(x.shape[1]), np.zeros((x.shape[1], x.shape[1]))
    for _, chunk in chunks(x, rows, progress):
        shifted = np.subtract(chunk, origin, dtype=np.float64)
        total += shifted.sum(axis=0)
        products += shifted.T @ shifted
    offset = total / len(rows)
    return origin + offset, (products - np.outer(total, offset)) / (len(rows) - 1)


def _principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """Variances from the largest down, and their axes with a sign that LAPACK does not choose."""
    variances, axes = _interruptible_eigh(covariance)
    largest = axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))]
    return variances[::-1], (axes * np.sign(largest))[:, ::-1]


def _interruptible_eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """LAPACK takes minutes on thousands of columns and ignores Ctrl-C, so it gets a thread."""
    answer: Future[tuple[Floats, Floats]] = Future()

    def work() -> None:
        try:
            answer.set_result(np.linalg.eigh(matrix))
        except Exception as failure:  # raised again on the calling thread
            answer.set_exception(failure)

    threading.Thread(target=work, daemon=True).start()
    while not answer.done():
        wait([answer], timeout=0.1)
    return answer.result()
