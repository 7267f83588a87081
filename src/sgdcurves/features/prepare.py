"""From the user's rows to the training and held-out tables that the kernel reads."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.features.store import Part, Rows, Store
from sgdcurves.heads.chunks import Indices, chunks
from sgdcurves.heads.labelled import MAX_MAGNITUDE, Labelled, Split, split_rows
from sgdcurves.heads.whitening import Projection, fit_projection
from sgdcurves.kernels.memory import padded
from sgdcurves.progress import Progress

MOST_BYTES_IN_MEMORY = 256_000_000

_FAR_OUTSIDE = 1e3  # standard deviations of the training rows


class Prepared(NamedTuple):
    train: Part
    test: Part
    classes: list[Any]  # the user's labels, sorted
    dim: int
    bias: bool  # if set, column `dim` holds ones
    projection: Projection | None = None  # from the user's rows to these
    source: "Source | None" = None


class Source:
    """The user's own arrays, by reference. A copy for another process goes without them."""

    def __init__(self, split: Split | None = None) -> None:
        self.split = split

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, ()


def prepare(
    x: Any,
    y: Any,
    test: Any,
    whiten: bool,
    keep_classes: Any,
    components: int | None,
    bias: bool,
    rng: np.random.Generator,
    progress: bool | None,
) -> Prepared:
    """Check, select, split, whiten and shuffle."""
    split = split_rows(x, y, test, keep_classes, rng, progress)
    given, train_rows, held_out, test_rows, classes = split
    dim, projection = given.x.shape[1], None
    if whiten or components is not None:
        checks.memory(f"the covariance of {dim:,} columns", 40 * dim**2, "use fewer columns")
        projection = fit_projection(given.x, train_rows, whiten, components, progress)
        dim = projection.matrix.shape[1]
    width = padded(dim + bias)
    large = 4 * width * (train_rows.size + test_rows.size) > MOST_BYTES_IN_MEMORY

    def part(source: Labelled, rows: Indices, name: str) -> Part:
        places, labels = rng.permutation(rows.size), np.empty(rows.size, dtype=np.int16)
        labels[places] = np.searchsorted(classes, source.y[rows])
        shown = Progress(f"Preparing the {name} rows", progress)
        mapped = _mapped(source.x, rows, projection, whiten, dim, bias, shown)
        pieces = ((places[place], piece) for place, piece in mapped)
        return Part(Store(rows.size, width, pieces, large, progress), labels)

    parts = part(given, train_rows, "training"), part(held_out, test_rows, "held-out")
    return Prepared(*parts, classes.tolist(), dim, bias, projection, Source(split))


def _mapped(
    x: NDArray[Any],
    rows: Indices,
    projection: Projection | None,
    whiten: bool,
    dim: int,
    bias: bool,
    progress: Progress,
) -> Iterator[tuple[slice, Rows]]:
    """x[rows] as the kernel reads them, a piece at a time."""
    far = max(_FAR_OUTSIDE, len(x) ** 0.5) if whiten else np.inf  # no training row can be so far
    for place, chunk in chunks(x, rows, progress):
        if projection is not None:
            chunk = np.subtract(chunk, projection.mean, dtype=np.float64) @ projection.matrix
            if (largest := max(chunk.max(), -chunk.min())) > min(far, MAX_MAGNITUDE):
                row = rows[place][np.abs(chunk).max(axis=1).argmax()]
                outside = f"row {row} (counted from 0) lies far outside the training rows"
                if largest > MAX_MAGNITUDE:
                    raise InputError(f"{outside}; drop it")
                far = np.inf
                warnings.warn(
                    f"held-out {outside}, in a direction where they hardly vary. Whitening blows "
                    f"it up to {largest:.2g}, and the loss with it; use fewer components",
                    stacklevel=2,
                )
        piece = np.zeros((len(chunk), padded(dim + bias)), dtype=np.float32)
        piece[:, :dim], piece[:, dim : dim + bias] = chunk, 1
        yield place, piece
