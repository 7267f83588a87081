"""Whitening that is fitted on the training rows, and safe where they do not fill their space."""

import threading
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.heads.chunks import Indices, chunks
from sgdcurves.progress import Progress

# A direction whose variance is below this share of the largest is rounding, not data.
_NULL_VARIANCE = 1e-10
_FEWEST_ACTIVE_ROWS = 10


class Projection(NamedTuple):
    """The map x → (x − mean)·matrix."""

    mean: Floats
    matrix: Floats

    def folded(self, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """The weights and bias on raw rows of a head on the mapped rows."""
        raw = weights @ self.matrix.T
        return raw, bias - raw @ self.mean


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
    mean, covariance, active = _moments(x, rows, Progress("Measuring the covariance", progress))
    spread = np.sqrt(np.maximum(np.diag(covariance), 0))
    varies = spread > 1e-12 * np.abs(mean)
    if not varies.any():
        raise InputError("every feature is constant over the training rows; check the features")
    # A few faint values say nothing of a column's scale, and new rows would be blown up by it.
    faint = spread * np.sqrt(len(rows)) < np.median(spread[varies]) / 10
    varies &= ~(faint & rarely_active(active, len(rows)))
    # The rank is judged on standardised columns, so that a column's unit cannot hide it.
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    variances, axes = _principal_axes(covariance * np.outer(scale, scale))
    # Rounding grows with a number's size, so it is larger in a column that is far from zero.
    rounding = _precision(next(chunks(x, rows))[1]) ** 2 * (1 + (mean * scale) ** 2 @ axes**2 / 4)
    real = variances > np.maximum(_NULL_VARIANCE * variances[0], rounding)
    real[0] = True
    rank = int(real.sum())
    if components is None:
        return Projection(mean, scale[:, None] * axes[:, real] / np.sqrt(variances[real]))
    variances, axes = _principal_axes(covariance)
    rank = min(rank, int((variances > 1e-14 * variances[0]).sum()))
    if components > rank:
        raise InputError(
            f"components is {components}, but the training rows span only {rank} directions; "
            f"ask for {rank} or fewer"
        )
    lengths = np.sqrt(variances[:components]) if whiten else 1.0
    return Projection(mean, axes[:, :components] / lengths)


def rarely_active(active: Floats, rows: int) -> NDArray[np.bool_]:
    """Whether columns that are not zero in `active` of some rows have a scale that is unknown."""
    return active < min(_FEWEST_ACTIVE_ROWS, rows / 10)


def _precision(sample: NDArray[Any]) -> float:
    """The relative spacing of the narrowest type that holds these values exactly."""
    if sample.dtype.kind != "f" or (sample == np.rint(sample)).all():
        return 0.0
    with np.errstate(over="ignore"):
        for kind in ml_dtypes.bfloat16, np.float16, np.float32:
            if (sample.astype(kind).astype(sample.dtype) == sample).all():
                return float(ml_dtypes.finfo(kind).eps)
    return float(np.finfo(np.float64).eps)


def _moments(x: NDArray[Any], rows: Indices, progress: Progress) -> tuple[Floats, Floats, Floats]:
    """The mean, the covariance, and a count of the first rows in which each column is not zero.

    The sums are about a rough mean, so that no digits cancel.
    """
    origin = next(chunks(x, rows))[1].mean(axis=0, dtype=np.float64)
    total, products = np.zeros(x.shape[1]), np.zeros((x.shape[1], x.shape[1]))
    active = np.zeros(x.shape[1])
    for _, chunk in chunks(x, rows, progress):
        unsure = active < _FEWEST_ACTIVE_ROWS
        active[unsure] += np.count_nonzero(chunk[:, unsure], axis=0)
        shifted = np.subtract(chunk, origin, dtype=np.float64)
        total += shifted.sum(axis=0)
        products += shifted.T @ shifted
    offset = total / len(rows)
    return origin + offset, (products - np.outer(total, offset)) / (len(rows) - 1), active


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
