"""Finding the features and the labels in a user's file or folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.heads.chunks import label_columns
from sgdcurves.heads.files import folders
from sgdcurves.heads.files.arrays import as_labels, labels_in, read_arrays
from sgdcurves.heads.files.columns import Picks, flag_for, is_plain
from sgdcurves.heads.files.containers import PARQUET, TEXT, format_of
from sgdcurves.heads.files.labels import Part, with_labels
from sgdcurves.heads.files.libsvm import looks_like_libsvm, read_libsvm
from sgdcurves.heads.files.stored import Pair, Stored
from sgdcurves.heads.files.tables import Delimited, Parquet, read_tables
from sgdcurves.tables.text import encoded_as

FilePath = str | os.PathLike[str]


def read_features(
    path: FilePath,
    x: str | None = None,
    y: FilePath | None = None,
    *,
    keep_minus_one: bool = False,
    encoding: str | None = None,
    ambiguous_labels: str = "refuse",
) -> Pair:
    """The features, a row for each example, and their labels.

    Where the data come divided into training and test rows, these are the training rows. Rows
    without a label are left out, with a warning. Features of 64 MiB or more come as a read-only
    `numpy.memmap`, so the file may be larger than memory.

    Args:
        path: A .npy, .npz, .safetensors, .pt, HDF5, Parquet, CSV, TSV, libsvm or idx file; a
            folder of such files; or a folder that `sgdcurves embed` wrote.
        x: The name of the features, if it is not plain. For columns, a comma-separated list of
            names or globs; +name adds to the plain choice, and !name takes from it.
        y: The name of the labels, if it is not plain; or the path of a file that holds them.
        keep_minus_one: Take −1 and −100 for classes.
        encoding: That of a text file, such as "cp1252"; detected by default.
        ambiguous_labels: What to do with −1 or −100 beside other classes, and with labels such as
            "Cat" and "cat". "keep" takes each for a class; "clean" leaves out the rows of the
            first kind as unlabelled, and merges the second; "refuse" asks.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rows.csv")
    ...     _ = path.write_text("a,b,label\\n0.5,1.5,cat\\n2.5,0.5,dog\\n")
    ...     x, y = read_features(path)
    >>> x.shape, y.tolist()
    ((2, 2), ['cat', 'dog'])
    """
    with encoded_as(encoding):
        return next(_pairs(path, x, y, ambiguous_labels, keep_minus_one))


def read_parts(
    path: FilePath,
    x: str | None = None,
    y: FilePath | None = None,
    *,
    keep_minus_one: bool = False,
    ambiguous_labels: str = "refuse",
) -> tuple[Pair, Pair | None]:
    """The training rows, and the test or else validation rows if the data have labelled ones."""
    pairs = _pairs(path, x, y, ambiguous_labels, keep_minus_one)
    return next(pairs), next(pairs, None)


def read_split(
    path: Path,
    x: str | None,
    y: str | None,
    test: float | None,
    keep_classes: list[str] | None,
    ambiguous_labels: str = "refuse",
) -> tuple[Pair, Pair | float]:
    """The training pair, and the held-out pair or share, as the commands' flags choose them."""
    pairs = _pairs(path, x, y, ambiguous_labels, keep_marks=bool(keep_classes))
    return next(pairs), next(pairs, 0.1) if test is None else test


def _pairs(
    path: FilePath, x: str | None, y: FilePath | None, ambiguous: str, keep_marks: bool
) -> Iterator[Pair]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file or a folder, not be a {type(path).__name__}")
    if not isinstance(x, str | None) or not isinstance(y, str | os.PathLike | None):
        raise InputError('x and y must be text, such as x="f0,f1" or x="f*", and y="label"')
    path, picks = Path(path), Picks(x, None if y is None else os.fspath(y))
    for part in with_labels(path, every_part(path, picks), ambiguous, keep_marks):
        if part.name == "train" and part.columns and part.y.ndim == 1 and is_plain(x):
            for column in label_columns(part.x, np.arange(len(part.x)), part.y):
                raise leaking(path, part.columns[column], flag_for("+", [part.columns[column]]))
        yield part.x, part.y


def leaking(path: Path, column: str | int, flag: str) -> InputError:
    """The refusal of a table's column by its name, or of an array's by its place."""
    fix = f"leave it out with {flag_for('!', [column])}" if isinstance(column, str) else "drop it"
    return InputError(
        f"the column {checks.shown(column)} of {path} maps one to one to the labels; {fix}, or add "
        f"{flag} if new rows will have it too"
    )


def every_part(path: Path, picks: Picks) -> Iterator[Part]:
    """All the rows, part by part, with their labels as they stand. The training part is first."""
    files = folders.files_by_part(path) if path.is_dir() else {}
    return _in_files(path, files, picks) if files else _in_one(path, picks)


def _in_one(path: Path, picks: Picks) -> Iterator[Part]:
    if path.is_dir() or format_of(path) not in (TEXT, PARQUET):
        return read_arrays(path, picks)
    if picks.y is None or not (Path(picks.y).suffix and Path(picks.y).is_file()):
        return _tables({"train": [path]}, picks)
    parts = [*_tables({"train": [path]}, picks._replace(y=None, labelled=False))]
    return _joined(parts, path, Path(picks.y))


def _in_files(folder: Path, files: dict[str, list[Path]], picks: Picks) -> Iterator[Part]:
    """The parts of a folder that has files for each."""
    found = {part: folders.features_and_labels(folder, own) for part, own in files.items()}
    shards, apart = next(iter(found.values()))
    if format_of(shards[0]) in (TEXT, PARQUET):
        picks = picks._replace(labelled=False) if apart else picks
        for part in _tables({name: own for name, (own, _) in found.items()}, picks):
            shards, labels = found.get(part.name, ([], None)) if apart else ([], None)
            yield from [part] if labels is None else _joined([part], shards[0], labels)
        return
    for name, (shards, labels) in found.items():
        if len(shards) > 1:
            raise InputError(f"{folder} has several files of {name} arrays; join them, or name one")
        own = picks._replace(y=str(labels)) if labels else picks
        parts = read_arrays(shards[0], own)
        yield from parts if len(found) == 1 else [next(parts)._replace(name=name)]


def _tables(shards: dict[str, list[Path]], picks: Picks) -> Iterator[Part]:
    first = next(iter(shards.values()))[0]
    if format_of(first) == PARQUET:
        return read_tables(Parquet, shards, picks)
    if looks_like_libsvm(first):
        return read_libsvm(shards, picks)
    return read_tables(Delimited, shards, picks)


def _joined(parts: list[Part], path: Path, labels_path: Path) -> Iterator[Part]:
    """The parts of one table, with the labels that another file has for its rows."""
    shape = sum(len(part.x) for part in parts), parts[0].x.shape[1]
    labels = as_labels(labels_in(labels_path, str(path), Stored(shape, lambda: parts[0].x)).load())
    return (part._replace(y=labels[part.rows]) for part in parts)
