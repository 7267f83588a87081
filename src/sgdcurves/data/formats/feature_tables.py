"""Features and labels from tables, whichever their format, in one file or in shards."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sgdcurves import checks
from sgdcurves.data.formats import stored
from sgdcurves.data.formats.parts import Part, divided
from sgdcurves.data.formats.pick_columns import Column, pick_columns
from sgdcurves.data.formats.stored import Array
from sgdcurves.errors import InputError
from sgdcurves.tables import names


class TableFile(Protocol):
    path: Path
    columns: list[Column]

    def batches(self, features: list[int], others: list[int]) -> Iterator[tuple[Array, list[Any]]]:
        """Successive rows of the features, each with a list of values for each other column."""

    def labels(self, values: list[Any], text: bool) -> Array:
        """A whole column's values as labels; `text` says that earlier labels were text."""


def read_tables(
    opener: Callable[[Path], TableFile],
    shards: dict[str, list[Path]],
    x: str | None,
    y: str | None,
    labelled: bool = True,
) -> Iterator[Part]:
    """Each part in turn, all from the columns that are picked in the first shard."""
    first = opener(next(iter(shards.values()))[0])
    features, label, split = pick_columns(first.path, first.columns, x, y, labelled)
    split, text = split if len(shards) == 1 and labelled else None, False
    for part, paths in shards.items():
        files = (first if path == first.path else opener(path) for path in paths)
        rows, labels, marks = _read(first, files, features, label, split, text, part != "train")
        text = labels.dtype.kind == "U"
        whole = Part(part, rows, labels)
        if split is None:
            yield whole
        else:
            yield from divided(first.path, whole, first.columns[split].name, np.array(marks, str))


def read_named(
    opener: Callable[[Path], TableFile], paths: list[Path], wanted: Sequence[str]
) -> Array:
    """These columns, in this order."""

    def chunks() -> Iterator[Array]:
        for file in map(opener, paths):
            places = {column.name: place for place, column in enumerate(file.columns)}
            if missing := [name for name in wanted if name not in places]:
                raise InputError(
                    f"{file.path} lacks {names.listed(missing)}, which the head was fitted to; "
                    "add them, or list the columns in the head's order with --x"
                )
            for rows, _ in file.batches([places[name] for name in wanted], []):
                yield rows

    return stored.stacked(paths[0], chunks())


def _read(
    first: TableFile,
    files: Iterator[TableFile],
    features: list[int],
    label: int | None,
    split: int | None,
    text: bool,
    held_out: bool,
) -> tuple[Array, Array, list[Any]]:
    labels: list[Array] = []
    marks: list[Any] = []

    def chunks() -> Iterator[Array]:
        for file in files:
            has_label = label is not None and (not held_out or _places(first, file, [label], False))
            others = [p for p in (split, label if has_label else None) if p is not None]
            values: list[Any] = []
            for rows, columns in file.batches(
                _places(first, file, features), _places(first, file, others)
            ):
                marks.extend(() if split is None else columns[0])
                values += columns[-1] if has_label else [None] * len(rows)
                yield rows
            labels.append(file.labels(values, text) if has_label else np.array(values))

    rows = stored.stacked(first.path, chunks())
    return rows, np.concatenate([own for own in labels if own.size]), marks


def _places(first: TableFile, file: TableFile, places: list[int], needed: bool = True) -> list[int]:
    """Where a shard has the columns that the first has in these places."""
    wanted, own = ([column.name for column in table.columns] for table in (first, file))
    if wanted == own:
        return places
    found = {name: place for place, name in enumerate(own)}
    for name in (wanted[place] for place in places if needed and wanted[place] not in found):
        raise InputError(f"{file.path} lacks the column {checks.shown(name)}; make the files alike")
    return [found[wanted[place]] for place in places if wanted[place] in found]
