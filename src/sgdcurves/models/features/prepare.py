"""From the user's rows to the training and held-out tables that the kernel reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.data.chunks import Indices, chunks
from sgdcurves.data.labelled import MAX_MAGNITUDE, Labelled, checked, chosen_classes
from sgdcurves.data.whitening import Projection, fit_projection
from sgdcurves.errors import InputError
from sgdcurves.kernels.memory import padded
from sgdcurves.models.features.part import Part
from sgdcurves.models.features.store import Rows, Store
from sgdcurves.models.softmax.model import MAX_CLASSES
from sgdcurves.progress import Progress

MOST_BYTES_IN_MEMORY = 256_000_000


class Prepared(NamedTuple):
    train: Part
    test: Part
    classes: list[Any]  # the user's labels, sorted
    dim: int
    bias: bool  # if set, column `dim` holds ones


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
    given = checked(x, y, progress=progress)
    own_test = _own_test_rows(test, given, progress) if isinstance(test, tuple | list) else None
    classes = np.unique(given.y if own_test is None else np.concatenate([given.y, own_test.y]))
    if keep_classes is not None:
        classes = chosen_classes(classes, keep_classes)
    train_rows = np.flatnonzero(np.isin(given.y, classes))
    _check_classes(classes, given.y[train_rows], "the labels")
    if own_test is None:
        train_rows, test_rows = _split(train_rows, test, rng)
        _check_classes(classes, given.y[train_rows], "the training rows")
    else:
        test_rows = np.flatnonzero(np.isin(own_test.y, classes))
        if test_rows.size == 0:
            raise InputError("no test row has a label in keep_classes; give test as a share")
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
        mapped = _mapped(source.x, rows, projection, dim, bias, shown)
        pieces = ((places[place], piece) for place, piece in mapped)
        return Part(Store(rows.size, width, pieces, large, progress), labels)

    train = part(given, train_rows, "training")
    return Prepared(
        train, part(own_test or given, test_rows, "held-out"), classes.tolist(), dim, bias
    )


def _own_test_rows(test: Any, train: Labelled, progress: bool | None) -> Labelled:
    if len(test) != 2:
        raise InputError("test must be a share, such as 0.1, or a pair (x, y)")
    held_out = checked(test[0], test[1], "test ", progress)
    if held_out.x.shape[1] != train.x.shape[1]:
        raise InputError(
            f"the test features have {held_out.x.shape[1]} columns, but the training features "
            f"have {train.x.shape[1]}; give both the same columns"
        )
    if (held_out.y.dtype.kind == "U") != (train.y.dtype.kind == "U"):
        raise InputError("one set of labels is text and the other is numbers; make them alike")
    return held_out


def _check_classes(classes: NDArray[Any], labels: NDArray[Any], where: str) -> None:
    present = np.unique(labels)
    if present.size < 2:
        found = f"a single class, {checks.shown(present[0])}" if present.size else "no class"
        raise InputError(f"{where} have {found}; a classifier needs at least two classes")
    if classes.size > MAX_CLASSES:
        raise InputError(
            f"the labels have {classes.size:,} classes, past the limit of {MAX_CLASSES:,}; "
            "choose some with keep_classes"
        )


def _split(rows: Indices, share: Any, rng: np.random.Generator) -> tuple[Indices, Indices]:
    share = checks.number("test", share, positive=True)
    if share >= 1:
        raise InputError(f"test is the share of the rows to hold out: below 1, not {share:g}")
    held_out, shuffled = max(1, round(share * rows.size)), rng.permutation(rows)
    return np.sort(shuffled[held_out:]), np.sort(shuffled[:held_out])


def _mapped(
    x: NDArray[Any],
    rows: Indices,
    projection: Projection | None,
    dim: int,
    bias: bool,
    progress: Progress,
) -> Iterator[tuple[slice, Rows]]:
    """x[rows] as the kernel reads them, a piece at a time."""
    for place, chunk in chunks(x, rows, progress):
        if projection is not None:
            chunk = np.subtract(chunk, projection.mean, dtype=np.float64) @ projection.matrix
            if max(chunk.max(), -chunk.min()) > MAX_MAGNITUDE:
                row = rows[place][np.abs(chunk).max(axis=1).argmax()]
                raise InputError(
                    f"row {row} (counted from 0) lies far outside the training rows; drop it"
                )
        piece = np.zeros((len(chunk), padded(dim + bias)), dtype=np.float32)
        piece[:, :dim], piece[:, dim : dim + bias] = chunk, 1
        yield place, piece
