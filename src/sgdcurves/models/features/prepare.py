"""From the user's rows to the training and held-out tables that the kernel reads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.data.labelled import MAX_MAGNITUDE, Labelled, checked, chosen_classes
from sgdcurves.data.whitening import Indices, Projection, chunks, fit_projection
from sgdcurves.errors import InputError
from sgdcurves.kernels.memory import aligned_zeros, padded
from sgdcurves.models.softmax.model import MAX_CLASSES


class Part(NamedTuple):
    """Rows, padded by zeros to whole vectors, and the number of each one's class."""

    rows: NDArray[np.float32]
    labels: NDArray[np.int64]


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
) -> Prepared:
    """Check, select, split and whiten."""
    given = checked(x, y)
    own_test = _own_test_rows(test, given) if isinstance(test, tuple | list) else None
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
    columns, projected = given.x.shape[1], whiten or components is not None
    checks.memory(
        "preparing the features",
        4 * (train_rows.size + test_rows.size) * (components or columns)
        + projected * 40 * columns**2,
        "use fewer rows, columns or components",
    )
    projection = fit_projection(given.x, train_rows, whiten, components) if projected else None
    dim = columns if projection is None else projection.matrix.shape[1]
    parts = [
        _part(source, rows, classes, projection, dim, bias)
        for source, rows in ((given, train_rows), (own_test or given, test_rows))
    ]
    return Prepared(parts[0], parts[1], classes.tolist(), dim, bias)


def _own_test_rows(test: Any, train: Labelled) -> Labelled:
    if len(test) != 2:
        raise InputError("test must be a share, such as 0.1, or a pair (x, y)")
    held_out = checked(test[0], test[1], "test ")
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


def _part(
    source: Labelled,
    rows: Indices,
    classes: NDArray[Any],
    projection: Projection | None,
    dim: int,
    bias: bool,
) -> Part:
    table = aligned_zeros((rows.size, padded(dim + bias)), np.float32)
    for place, chunk in chunks(source.x, rows):
        mapped = chunk if projection is None else (chunk - projection.mean) @ projection.matrix
        if np.abs(mapped).max() > MAX_MAGNITUDE:
            row = rows[place][np.abs(mapped).max(axis=1).argmax()]
            raise InputError(
                f"row {row} (counted from 0) lies far outside the training rows; drop or mend it"
            )
        table[place, :dim] = mapped
    table[:, dim : dim + bias] = 1
    return Part(table, np.searchsorted(classes, source.y[rows]).astype(np.int64))
