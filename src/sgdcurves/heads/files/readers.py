"""Finding the features and the labels in a user's file."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import folders, idx, stored
from sgdcurves.heads.files.columns import Column, pick_columns
from sgdcurves.heads.files.containers import PARQUET, TEXT, format_of, open_arrays
from sgdcurves.heads.files.labels import Part, divided, read_label_lines, with_labels
from sgdcurves.heads.files.libsvm import looks_like_libsvm, read_libsvm
from sgdcurves.heads.files.stored import Pair, Stored
from sgdcurves.heads.files.tables import Delimited, Parquet, read_named, read_tables
from sgdcurves.tables import names
from sgdcurves.tables.text import encoded_as

FilePath = str | os.PathLike[str]

StoredPair = tuple[Stored, Stored]


def read_features(
    path: FilePath,
    x: str | None = None,
    y: FilePath | None = None,
    *,
    keep_minus_one: bool = False,
    encoding: str | None = None,
) -> Pair:
    """The features, a row for each example, and their labels.

    Where the data come divided into training and test rows, these are the training rows. Rows
    without a label are left out, with a warning. Features of 64 MiB or more come as a read-only
    `numpy.memmap`, so the file may be larger than memory.

    Args:
        path: A .npy, .npz, .safetensors, .pt, HDF5, Parquet, CSV, TSV, libsvm or idx file; a
            folder of such files; or a folder that `sgdcurves embed` wrote.
        x: The name of the features, if it is not plain. For columns, a comma-separated list of
            names or globs.
        y: The name of the labels, if it is not plain; or the path of a file that holds them.
        keep_minus_one: Among labels from 0 up, take −1 for a class and not for "unlabelled".
        encoding: That of a text file, such as "cp1252"; detected by default.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rows.csv")
    ...     _ = path.write_text("a,b,label\\n0.5,1.5,cat\\n2.5,0.5,dog\\n")
    ...     x, y = read_features(path)
    >>> x.shape, y.tolist()
    ((2, 2), ['cat', 'dog'])
    """
    with encoded_as(encoding):
        return next(_labelled(path, x, y, keep_minus_one))


def read_parts(
    path: FilePath, x: str | None = None, y: FilePath | None = None, *, keep_minus_one: bool = False
) -> tuple[Pair, Pair | None]:
    """The training rows, and the test or else validation rows if the data have labelled ones."""
    pairs = _labelled(path, x, y, keep_minus_one)
    return next(pairs), next(pairs, None)


def read_rows(
    path: FilePath, x: str | None = None, y: str | None = None, columns: Sequence[str] = ()
) -> Array:
    """Rows to label. The file needs no labels; `y` names a column of them to leave out.

    A table with a header gives the named `columns`, in their order, unless `x` picks others.
    """
    path = Path(path)
    files, kind = _first_files(path)
    if kind in (TEXT, PARQUET):
        own = feature_names(path, x, y, labelled=False) if x and columns else []
        if columns and _header(files[0], kind) and (not x or {*own} == {*columns}):
            opener: Any = Parquet if kind == PARQUET else Delimited
            return read_named(opener, files, columns)
        return next(_tables({"train": files}, x, y, labelled=False)).x
    arrays = open_arrays(files[0], kind) if kind else folders.open_folder(path)
    return _as_rows(path, arrays[pick_features(path, arrays, x)].load())


def feature_names(path: Path, x: str | None, y: str | None, labelled: bool = True) -> list[str]:
    """The features' names, where they are a table's columns and each has a name of its own."""
    files, kind = _first_files(path)
    with warnings.catch_warnings(action="ignore"):  # reading the rows says it all
        if not (columns := _header(files[0], kind) if kind in (TEXT, PARQUET) else []):
            return []
        apart = bool(y and Path(y).suffix and Path(y).is_file())
        if path.is_dir():
            apart = bool(folders.features_and_labels(path, _first_part(path))[1])
        places = pick_columns(files[0], columns, x, None if apart else y, labelled and not apart)[0]
    found, every = [columns[place].name for place in places], Counter(c.name for c in columns)
    plain = all(every[columns[p].name] == 1 and columns[p].kind != "list" for p in places)
    return found if plain else []


def _first_part(folder: Path) -> list[Path]:
    return next(iter(folders.files_by_part(folder).values()), [])


def _first_files(path: Path) -> tuple[list[Path], str | None]:
    """The files that hold the first part's features, and their format."""
    files = _first_part(path) if path.is_dir() else [path]
    kind = format_of(files[0]) if files else None
    if path.is_dir() and kind in (TEXT, PARQUET):
        files = folders.features_and_labels(path, files)[0]
    return files, kind


def _header(path: Path, kind: str | None) -> list[Column]:
    """A table's columns, unless they are only numbered."""
    if kind == TEXT and looks_like_libsvm(path):
        return []
    columns = (Parquet(path) if kind == PARQUET else Delimited(path)).columns
    return [] if all(own.name == str(place) for place, own in enumerate(columns)) else columns


def open_pairs(path: Path, x: str | None = None, y: str | None = None) -> list[StoredPair]:
    """The training arrays and then any test arrays, unread and in their own shapes."""
    return [*_stored(path, x, y)[1].values()][:2]


def _labelled(path: FilePath, x: str | None, y: FilePath | None, keep: bool) -> Iterator[Pair]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file or a folder, not be a {type(path).__name__}")
    if not isinstance(x, str | None) or not isinstance(y, str | os.PathLike | None):
        raise InputError('x and y must be text, such as x="f0,f1" or x="f*", and y="label"')
    path, y = Path(path), None if y is None else os.fspath(y)
    files = folders.files_by_part(path) if path.is_dir() else {}
    return with_labels(path, _in_files(path, files, x, y) if files else _in_one(path, x, y), keep)


def _in_one(path: Path, x: str | None, y: str | None) -> Iterator[Part]:
    """The parts of one file, or of a folder whose files are its arrays."""
    if not path.is_dir() and format_of(path) in (TEXT, PARQUET):
        if y is None or not (Path(y).suffix and Path(y).is_file()):
            yield from _tables({"train": [path]}, x, y)
        else:
            yield _joined(next(_tables({"train": [path]}, x, None, labelled=False)), path, Path(y))
        return
    arrays, pairs = _stored(path, x, y)
    for name, (rows, labels) in pairs.items():
        part = Part(name, _as_rows(path, rows.load()), _as_labels(labels.load()))
        split = pick_split(arrays, len(part.x)) if len(pairs) == 1 else None
        if split is None or arrays[split] is labels:
            yield part
        else:
            yield from divided(path, part, split, stored.decoded(arrays[split].load()))


def _in_files(
    folder: Path, files: dict[str, list[Path]], x: str | None, y: str | None
) -> Iterator[Part]:
    """The parts of a folder that has files for each."""
    found = {part: folders.features_and_labels(folder, own) for part, own in files.items()}
    shards, apart = next(iter(found.values()))
    if format_of(shards[0]) in (TEXT, PARQUET):
        for part in _tables({name: own for name, (own, _) in found.items()}, x, y, not apart):
            labels = found[part.name][1] if apart else None
            yield part if labels is None else _joined(part, found[part.name][0][0], labels)
        return
    for name, (shards, labels) in found.items():
        if len(shards) > 1:
            raise InputError(f"{folder} has several files of {name} arrays; join them, or name one")
        yield next(_in_one(shards[0], x, str(labels) if labels else y))._replace(name=name)


def _tables(
    shards: dict[str, list[Path]], x: str | None, y: str | None, labelled: bool = True
) -> Iterator[Part]:
    first = next(iter(shards.values()))[0]
    if format_of(first) == PARQUET:
        return read_tables(Parquet, shards, x, y, labelled)
    if looks_like_libsvm(first):
        return read_libsvm(shards, x, y)
    return read_tables(Delimited, shards, x, y, labelled)


def _joined(part: Part, path: Path, labels_path: Path) -> Part:
    labels = _labels_in(labels_path)
    same_length(str(path), Stored(part.x.shape, lambda: part.x), str(labels_path), labels)
    return part._replace(y=_as_labels(labels.load()))


def _stored(
    path: Path, x: str | None, y: str | None
) -> tuple[dict[str, Stored], dict[str, StoredPair]]:
    """All the arrays, and the pair that each part has among them."""
    if path.is_dir():
        return (arrays := folders.open_folder(path)), pick_pairs(path, arrays, x, y)
    kind = format_of(path)
    if kind in (TEXT, PARQUET):
        raise InputError(f"{path} holds no arrays; name a .npz file, or a folder")
    arrays = open_arrays(path, kind)
    if y is None and kind == "idx":
        y = idx.labels_beside(path)
    if y is None and kind in (".npy", "idx"):
        raise InputError(
            f"{path} holds a single array; name the file of features, and give --y the path of "
            "the file of labels"
        )
    if y is None or names.spelt_as(y, arrays) or (len(arrays) > 1 and not Path(y).is_file()):
        return arrays, pick_pairs(path, arrays, x, y)
    features, labels = arrays[pick_features(path, arrays, x)], _labels_in(Path(y))
    same_length(str(path), features, y, labels)
    return arrays, {"train": (features, labels)}


def _labels_in(path: Path) -> Stored:
    kind = format_of(path)
    if kind == PARQUET:
        raise InputError(f"{path} is a table; save its labels as .npy, or one on each line")
    if kind == TEXT:
        labels = read_label_lines(path)
        return Stored(labels.shape, lambda: labels)
    arrays = open_arrays(path, kind)
    return arrays[next(iter(arrays)) if len(arrays) == 1 else pick_labels(path, arrays, None)]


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


def _as_labels(y: Array) -> Array:
    labels = y[:, 0] if y.shape[1:] == (1,) else y
    return stored.decoded(labels)


def pick_pairs(
    path: Path, arrays: dict[str, Stored], x: str | None, y: str | None
) -> dict[str, StoredPair]:
    """The training pair, and after it any test and validation pairs that the file has."""
    x = pick_features(path, arrays, x)
    y = pick_labels(path, arrays, y, names.part(x))
    pairs = {"train": (x, y)}
    for part in names.PARTS[1:] if names.part(x) in ("train", "") else ():
        twins = [_twin(arrays, name, part) for name in (x, y)]
        if twins[0] and twins[1]:
            pairs[part] = twins[0], twins[1]
    for features, labels in pairs.values():
        same_length(f"{features!r} in {path}", arrays[features], repr(labels), arrays[labels])
    return {part: (arrays[features], arrays[labels]) for part, (features, labels) in pairs.items()}


def pick_split(arrays: dict[str, Stored], rows: int) -> str | None:
    """The array, such as split or is_test, that may say which part each row is in."""
    found = (name for name, own in arrays.items() if own.shape == (rows,) and _is_split(name))
    return next((name for name in found if not arrays[name].fault), None)


def pick_features(path: Path, arrays: dict[str, Stored], wanted: str | None) -> str:
    if wanted is None:
        tables = [
            name
            for name, array in arrays.items()
            if (array.shape[1:] not in ((), (1,)) and not names.means(name, names.LABELS))
            or ((array.shape or array.fault) and names.means(name, names.FEATURES))
        ]
        wanted = _plain(_of_part(tables, "train", "", "test"), names.FEATURES)
    return _found(path, arrays, wanted, "features", "--x")


def pick_labels(path: Path, arrays: dict[str, Stored], wanted: str | None, part: str = "") -> str:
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


def same_length(x_name: str, x: Stored, y_name: str, y: Stored) -> None:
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
    twins = [n for n in arrays if names.part(n) == part and names.stem(n) == names.stem(name)]
    return twins[0] if len(twins) == 1 else None


def read_split(
    path: Path, x: str | None, y: str | None, test: float | None, keep_classes: list[str] | None
) -> tuple[Pair, Pair | float]:
    """The training pair, and the held-out pair or share, as the commands' flags choose them."""
    keep = "-1" in (keep_classes or ())
    if test is not None:
        return read_features(path, x, y, keep_minus_one=keep), test
    train, own_test = read_parts(path, x, y, keep_minus_one=keep)
    return train, own_test or 0.1
