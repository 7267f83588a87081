"""A user's rows and labels: checking them, and choosing which are held out."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.heads.chunks import Indices, chunks
from sgdcurves.heads.files.stored import decoded
from sgdcurves.progress import Progress
from sgdcurves.tables import names

MAX_MAGNITUDE = 1e30
MAX_CLASSES = 25_000


class NotClasses(InputError):
    """The labels are of a kind that names no classes, such as fractions."""


class Labelled(NamedTuple):
    """A table of real numbers, and a label for each row."""

    x: NDArray[Any]
    y: NDArray[Any]


def checked(x: Any, y: Any, prefix: str = "", progress: bool | None = None) -> Labelled:
    """Flatten images into rows, and refuse what cannot be learned from. Nothing is copied."""
    for values, name in (x, "features"), (y, "labels"):
        if np.ma.is_masked(values):  # as an array, it would show what lies under its mask
            row = np.argwhere(values.mask)[0, 0]
            raise InputError(f"row {row} of the {prefix}{name} (counted from 0) is masked; drop it")
    features, labels = _table(x, f"{prefix}features"), _labels(y, f"{prefix}labels")
    if len(features) != len(labels):
        raise InputError(
            f"there are {len(features):,} rows of {prefix}features but {len(labels):,} labels; "
            "give one label for each row"
        )
    if features.dtype.kind == "f":
        shown = Progress(f"Checking the {prefix}features", progress)
        limit = np.float32(MAX_MAGNITUDE)
        for place, part in chunks(features, np.arange(len(features)), shown):
            if not (-limit <= part.min() and part.max() <= limit):
                row, column = np.argwhere(~(np.abs(part) <= limit))[0]
                value = "NaN" if np.isnan(part[row, column]) else f"{part[row, column]:g}"
                raise InputError(
                    f"row {place.start + row} of the {prefix}features (counted from 0) has {value} "
                    f"in column {column}; drop or mend that row"
                )
    return Labelled(features, labels)


def chosen_classes(present: NDArray[Any], wanted: Any) -> NDArray[Any]:
    """Those of the sorted labels `present` that `wanted` names, as values or as text."""
    if isinstance(wanted, str) or not np.iterable(wanted):
        raise InputError(f"keep_classes must be a list of labels, not {checks.shown(wanted)}")
    values = present.tolist()
    places = {str(value): i for i, value in enumerate(values)} | {
        v: i for i, v in enumerate(values)
    }
    wanted = [label.item() if hasattr(label, "item") else label for label in wanted]
    for label in wanted:
        if not isinstance(label, str | int | float) or label not in places:
            known = ", ".join(map(repr, values[:20])) + (", …" if len(values) > 20 else "")
            raise InputError(
                f"keep_classes names {checks.shown(label)}, but the labels are {known}"
            )
    return present[sorted({places[label] for label in wanted})]


def by_name(x: Any, columns: list[Any], name: str) -> Any:
    """These columns of a DataFrame, in this order. Rows without names stay as they are."""
    own = column_names(x)
    if not columns or not own or own == columns:
        return x
    if missing := sorted({*columns} - {*own}, key=str):
        if own == list(range(len(own))) or columns == list(range(len(columns))):
            return x  # pandas' own numbers name nothing
        raise InputError(
            f"the {name} lack the columns {names.listed(missing)} of the training features; "
            "name them alike, or pass an array with the columns in the same order"
        )
    if len(set(own)) < len(own) or len(set(columns)) < len(columns):
        raise InputError(f"a column's name occurs twice, so the {name} cannot be matched by name")
    return x[columns]


def column_names(x: Any) -> list[Any]:
    """A DataFrame's, if they are text or numbers."""
    columns = list(getattr(x, "columns", ()))
    return columns if all(isinstance(name, str | int | float) for name in columns) else []


def numbered(groups: Any, rows: int) -> Indices:
    """The user's names of groups as numbers from 0. A row without one is a group of its own."""
    given = np.asarray(groups, dtype=object)
    if given.shape != (rows,):
        raise InputError(f"groups has the shape {given.shape}; give {rows:,}, one for each row")
    numbers = pd.factorize(given)[0]
    alone = (numbers < 0) | (given.astype(str) == "")
    numbers[alone] = numbers.max() + 1 + np.arange(alone.sum())
    return np.unique(numbers, return_inverse=True)[1]


def _table(x: Any, name: str) -> NDArray[Any]:
    if hasattr(x, "toarray"):
        size = math.prod(x.shape) * x.dtype.itemsize
        checks.memory(f"making the sparse {name} dense", size, "use fewer rows or columns")
    try:
        table = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
        if table.dtype.kind == "O":
            table = table.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"the {name} must be numbers, in rows of one length") from None
    if table.dtype.kind not in "fiub":
        raise InputError(f"the {name} must be real numbers, not {table.dtype}")
    if table.ndim < 2 or table.size == 0:
        raise InputError(f"the {name} must have rows and columns, but their shape is {table.shape}")
    return table.reshape(len(table), -1)


def _labels(y: Any, name: str) -> NDArray[Any]:
    try:
        # In a list of words, NumPy would turn a NaN into the word "nan".
        labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    except ValueError:
        raise InputError(f"the {name} must be one value for each row") from None
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(
            f"the {name} must be one value for each row, but their shape is {labels.shape}; "
            "turn one-hot labels into classes with argmax"
        )
    if labels.dtype.kind in "OT":
        for row, label in enumerate(labels):
            label = label.item() if getattr(label, "ndim", None) == 0 else label
            if not isinstance(label, str | bytes | int | float) or label != label:
                raise InputError(f"row {row} of the {name} (counted from 0) is missing; drop it")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "SU":
        return decoded(labels)
    if labels.dtype.kind == "f":
        for row in np.flatnonzero(~(np.abs(labels) <= 2**53) | (labels != np.rint(labels)))[:1]:
            raise NotClasses(
                f"row {row} of the {name} (counted from 0) is {labels[row]:g}; "
                "labels must be whole numbers or text"
            )
        return labels.astype(np.int64)
    if labels.dtype.kind not in "iubU":
        raise NotClasses(f"the {name} must be whole numbers or text, not {labels.dtype}")
    return labels


class Split(NamedTuple):
    """The user's own arrays, and the places in them, in rising order."""

    train: Labelled
    train_rows: Indices
    test: Labelled
    test_rows: Indices
    classes: NDArray[Any]


def split_rows(
    x: Any, y: Any, test: Any, keep_classes: Any, rng: np.random.Generator, progress: bool | None
) -> Split:
    """`test` is a share of the rows, drawn plainly at random, or a pair (x, y)."""
    split = kept_rows(x, y, test, keep_classes, progress)
    if split.test_rows.size:
        return split
    held_out = max(1, round(checked_share(test) * split.train_rows.size))
    shuffled = rng.permutation(split.train_rows)
    check_classes(split.classes, split.train.y[shuffled[held_out:]], "the training rows")
    return split._replace(
        train_rows=np.sort(shuffled[held_out:]), test_rows=np.sort(shuffled[:held_out])
    )


def kept_rows(x: Any, y: Any, test: Any, keep_classes: Any, progress: bool | None) -> Split:
    """The rows of the chosen classes. None is a test row unless `test` is a pair (x, y)."""
    given, own_test = checked(x, y, progress=progress), None
    if isinstance(test, tuple | list):
        own_test = _own_test_rows(test, given, column_names(x), progress)
    classes = np.unique(given.y if own_test is None else np.concatenate([given.y, own_test.y]))
    if keep_classes is not None:
        classes = chosen_classes(classes, keep_classes)
    train_rows = np.flatnonzero(np.isin(given.y, classes))
    check_classes(classes, given.y[train_rows], "the labels")
    if own_test is None:
        return Split(given, train_rows, given, train_rows[:0], classes)
    test_rows = np.flatnonzero(np.isin(own_test.y, classes))
    if test_rows.size == 0:
        raise InputError("no test row has a label in keep_classes; give test as a share")
    if not np.isin(own_test.y[test_rows], given.y).any():
        raise InputError(
            f"no test label ({checks.shown(np.unique(own_test.y).tolist())}) is among the "
            f"training labels ({checks.shown(np.unique(given.y).tolist())}); spell both alike, "
            "or give test as a share"
        )
    return Split(given, train_rows, own_test, test_rows, classes)


def _own_test_rows(
    test: Any, train: Labelled, columns: list[Any], progress: bool | None
) -> Labelled:
    if len(test) != 2:
        raise InputError("test must be a share, such as 0.1, or a pair (x, y)")
    held_out = checked(by_name(test[0], columns, "test features"), test[1], "test ", progress)
    if held_out.x.shape[1] != train.x.shape[1]:
        raise InputError(
            f"the test features have {held_out.x.shape[1]} columns, but the training features "
            f"have {train.x.shape[1]}; give both the same columns"
        )
    if (held_out.y.dtype.kind == "U") != (train.y.dtype.kind == "U"):
        raise InputError("one set of labels is text and the other is numbers; make them alike")
    return held_out


def check_classes(classes: NDArray[Any], labels: NDArray[Any], where: str) -> None:
    present = np.unique(labels)
    if present.size < 2:
        found = f"a single class, {checks.shown(present[0])}" if present.size else "no class"
        raise InputError(f"{where} have {found}; a classifier needs more than one class")
    if classes.size > MAX_CLASSES:
        raise InputError(
            f"the labels have {classes.size:,} classes, past the limit of {MAX_CLASSES:,}; "
            "choose some with keep_classes"
        )


def checked_share(test: Any) -> float:
    share = checks.number("test", test, positive=True)
    if share >= 1:
        raise InputError(f"test is the share of the rows to hold out: below 1, not {share:g}")
    return share
