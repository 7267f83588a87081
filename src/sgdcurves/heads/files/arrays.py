"""Telling the features from the labels among a file's named arrays, and their parts."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import folders, idx, stored
from sgdcurves.heads.files.columns import Picks, detail_names
from sgdcurves.heads.files.containers import PARQUET, TEXT, format_of, open_arrays
from sgdcurves.heads.files.feature_file import is_feature_file, recipe_in
from sgdcurves.heads.files.labels import ALL_PARTS, OTHER, Part, divided, read_label_lines
from sgdcurves.heads.files.stored import Stored
from sgdcurves.tables import names


class Unread(NamedTuple):
    """A part's arrays, in their own shapes."""

    name: str  # of the features
    x: Stored
    y: Stored | None


def read_arrays(path: Path, picks: Picks) -> Iterator[Part]:
    """The parts of one file, or of a folder whose files are its arrays."""
    arrays, parts = open_parts(path, picks)
    for part, (name, rows, labels) in parts.items():
        x = _as_rows(path, rows.load())
        y = np.full(len(x), "") if labels is None else as_labels(labels.load())
        details = _details(path, arrays, name, picks, needed=part == "train")
        whole = Part(part, x, y, details, recipe=recipe_in(path, arrays))
        splits = [
            key
            for key, own in arrays.items()
            if own.shape == (len(x),) and _is_split(key) and not own.fault and own is not labels
        ]
        if len(parts) == 1 and splits:
            marks = stored.decoded(arrays[splits[0]].load())
            yield from divided(path, whole, splits[0], marks, quietly=not picks.labelled)
        else:
            yield whole


def open_parts(path: Path, picks: Picks) -> tuple[dict[str, Stored], dict[str, Unread]]:
    """All the arrays, and those that each part has among them. The training part is first."""
    y, kind = picks.y, None if path.is_dir() else format_of(path)
    if kind in (TEXT, PARQUET):
        raise InputError(f"{path} holds no arrays; name a .npz file, or a folder")
    arrays = open_arrays(path, kind) if kind else folders.open_folder(path)
    if y is None and kind == "idx":
        y = idx.labels_beside(path)
    if y is None and kind in (".npy", "idx") and picks.labelled:
        raise InputError(
            f"{path} holds a single array; name the file of features, and give --y the path of "
            "the file of labels"
        )
    x = _pick_features(path, arrays, picks.x)
    if kind and y and not names.spelt_as(y, arrays) and (len(arrays) == 1 or Path(y).is_file()):
        labels = labels_in(Path(y), str(path), arrays[x])
        return arrays, {"train": Unread(x, arrays[x], labels)}
    if picks.labelled or y is not None:
        y = _pick_labels(path, arrays, y, names.part(x))
    else:
        y = _plain_labels(path, arrays, x)
    parts = {}
    for part in ALL_PARTS if _part(x) in ("train", "") else ALL_PARTS[:1]:
        own_x, own_y = (n if part == "train" else n and _twin(arrays, n, part) for n in (x, y))
        if own_x and own_y:
            _same_length(f"{own_x!r} in {path}", arrays[own_x], repr(own_y), arrays[own_y])
        if own_x and (own_y or not picks.labelled):
            parts[part] = Unread(own_x, arrays[own_x], arrays[own_y] if own_y else None)
    return arrays, parts


def labels_in(path: Path, x_name: str, x: Stored) -> Stored:
    """The labels that a file of their own has for these features."""
    kind = format_of(path)
    if kind == PARQUET:
        raise InputError(f"{path} is a table; save its labels as .npy, or one on each line")
    if kind == TEXT:
        lines = read_label_lines(path)
        labels = Stored(lines.shape, lambda: lines)
    else:
        arrays = open_arrays(path, kind)
        labels = arrays[
            next(iter(arrays)) if len(arrays) == 1 else _pick_labels(path, arrays, None)
        ]
    _same_length(x_name, x, str(path), labels)
    return labels


def as_labels(y: Array) -> Array:
    return stored.decoded(y[:, 0] if y.shape[1:] == (1,) else y)


def _as_rows(path: Path, x: Array) -> Array:
    if x.dtype.kind not in "fiub" or x.ndim < 2:
        raise InputError(
            f"the features in {path} are {x.dtype} of the shape {x.shape}; "
            "save rows of real numbers, or pick other features with --x"
        )
    shape = len(x), math.prod(x.shape[1:])
    if x.ndim > 2 and not x.flags.c_contiguous:  # reshaping would copy it all into memory
        return stored.spooled(stored.row_chunks(x), x.dtype, shape)
    return x.reshape(shape)


def _details(
    path: Path, arrays: dict[str, Stored], x: str, picks: Picks, needed: bool
) -> dict[str, Array]:
    """What lies beside the features `x` and says which row is which."""
    beside = {
        _stem(name): own
        for name, own in arrays.items()
        if _part(name) in (_part(x), "") and own.shape == arrays[x].shape[:1] and not own.fault
        if _part(name) == _part(x) or needed
    }
    wanted = detail_names(beside) if picks.details else {}
    if picks.details and is_feature_file(arrays):
        wanted |= {"row": "source", "group": "group"}
    for role, flag, name in ("id", "--id", picks.id), ("group", "--groups", picks.groups):
        if name is not None:
            wanted[role] = _stem(_found(path, arrays, name, role, flag))
            if needed and wanted[role] not in beside:
                raise InputError(f"{flag} names {name!r} in {path}; save one value for each row")
    found = {role: stored.decoded(beside[n].load()) for role, n in wanted.items() if n in beside}
    if "row" in found and found["row"].dtype.kind == "U":
        found["file"] = found.pop("row")
    return found


def _plain_labels(path: Path, arrays: dict[str, Stored], x: str) -> str | None:
    """The labels of rows that need none, if an array is plainly they."""
    with contextlib.suppress(InputError):
        y = _pick_labels(path, arrays, None, names.part(x))
        if names.means(y, names.LABELS) and arrays[y].shape == arrays[x].shape[:1]:
            return y
    return None


def _pick_features(path: Path, arrays: dict[str, Stored], wanted: str | None) -> str:
    if wanted is None:
        tables = [
            name
            for name, array in arrays.items()
            if (array.shape[1:] not in ((), (1,)) and not names.means(name, names.LABELS))
            or ((array.shape or array.fault) and names.means(name, names.FEATURES))
        ]
        wanted = _plain(_of_part(tables, "train", "", "test"), names.FEATURES)
    return _found(path, arrays, wanted, "features", "--x")


def _pick_labels(path: Path, arrays: dict[str, Stored], wanted: str | None, part: str = "") -> str:
    if wanted is None and is_feature_file(arrays) and "y" not in arrays:
        raise InputError(f"{path} has no labels; embed again, and name their column with --y")
    if wanted is None:
        columns = [
            name
            for name, array in arrays.items()
            if ((array.shape or array.fault) and names.means(name, names.LABELS))
            or (array.shape and array.shape[1:] in ((), (1,)) and not _is_other(name))
        ]
        # A list of the classes often lies beside the labels.
        columns = [name for name in columns if names.stem(name) != "classes"] or columns
        wanted = _plain(_of_part(columns, part, "", *(() if part else ("train",))), names.LABELS)
    return _found(path, arrays, wanted, "labels", "--y")


def _same_length(x_name: str, x: Stored, y_name: str, y: Stored) -> None:
    if not x.shape or 0 in x.shape:
        raise InputError(f"{x_name} has no rows of features: its shape is {x.shape}; save some")
    if x.shape[:1] != y.shape[:1]:
        raise InputError(
            f"{x_name} has the shape {x.shape} but {y_name} has {y.shape}; "
            "save a row of features for each label, or pick other arrays with --x and --y"
        )


def _is_other(name: str) -> bool:
    return names.is_identifier(name) or names.means(name, names.FEATURES) or _is_split(name)


def _is_split(name: str) -> bool:
    return bool(names.marked_part(name, "train") or names.marked_part(name, True))


def _of_part(candidates: list[str], *parts: str) -> list[str]:
    """Those of the first of these parts that has any."""
    groups = ([name for name in candidates if names.part(name) == part] for part in parts)
    return next(filter(None, groups), [])


def _plain(candidates: list[str], meanings: frozenset[str]) -> str | None:
    named = [name for name in candidates if names.means(name, meanings)] or candidates
    return named[0] if len(named) == 1 else None


def _found(path: Path, arrays: dict[str, Stored], wanted: str | None, role: str, flag: str) -> str:
    matches = [] if wanted is None else names.spelt_as(wanted, arrays)
    if len(matches) == 1:
        if fault := arrays[matches[0]].fault:
            raise InputError(fault)
        return matches[0]
    if not arrays:
        raise InputError(f"{path} holds no arrays; save the features and the labels in it")
    held = names.listed(arrays, {name: array.shape for name, array in arrays.items()})
    if wanted is not None:
        raise InputError(f"{flag} names {checks.shown(wanted)}, but {path} holds {held}")
    other_file = ", or give --y the path of a file of labels" if flag == "--y" else ""
    raise InputError(
        f"cannot tell which are the {role} in {path}, which holds {held}; "
        f"pick them with {flag}{other_file}"
    )


def _twin(arrays: dict[str, Stored], name: str, part: str) -> str | None:
    twins = [other for other in arrays if _part(other) == part and _stem(other) == _stem(name)]
    return twins[0] if len(twins) == 1 else None


def _part(name: str) -> str:
    return OTHER if name.endswith(f"_{OTHER}") else names.part(name)


def _stem(name: str) -> str:
    return names.stem(name.removesuffix(f"_{OTHER}"))
