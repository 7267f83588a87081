"""Features and labels from CSV, TSV or Parquet tables of any size, in one file or in shards."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.files import stored
from sgdcurves.heads.files.columns import (
    HEAD_ROWS,
    Column,
    Kind,
    Picks,
    Places,
    has_header,
    pick_columns,
    whole_kind,
)
from sgdcurves.heads.files.labels import Part, as_written, divided, typed_labels
from sgdcurves.tables import cells as cell
from sgdcurves.tables.dialect import sniff
from sgdcurves.tables.reader import Block, blocks
from sgdcurves.tables.text import last_line_note

_BATCH_ROWS = 2048


class TableFile(Protocol):
    path: Path
    columns: list[Column]

    def batches(self, features: list[int], others: list[int]) -> Iterator[tuple[Array, list[Any]]]:
        """Successive rows of the features, each with a list of values for each other column."""

    def labels(self, values: list[Any], text: bool) -> Array:
        """A whole column's values as labels; `text` says that earlier labels were text."""


def read_tables(
    opener: Callable[[Path], TableFile], shards: dict[str, list[Path]], picks: Picks
) -> Iterator[Part]:
    """Each part in turn, all from the columns that are picked in the first shard."""
    first = opener(next(iter(shards.values()))[0])
    features, others = pick_columns(first.path, first.columns, picks)
    if len(shards) > 1:
        others.pop("split", None)
    picked = [first.columns[place] for place in features]
    columns = () if any(own.kind == "list" for own in picked) else [own.name for own in picked]
    named = has_header(first.columns) and len({*columns}) == len(columns)
    text = False
    for part, paths in shards.items():
        files = (first if path == first.path else opener(path) for path in paths)
        wanted = text if picks.labelled else None
        rows, found = _read(first, files, Places(features, others), wanted, part != "train")
        labels, marks = found.pop("label", np.full(len(rows), "")), found.pop("split", None)
        text = labels.dtype.kind == "U"
        whole = Part(part, rows, labels, found, columns, named)
        if marks is None:
            yield whole
        else:
            name = first.columns[others["split"]].name
            yield from divided(first.path, whole, name, marks, quietly=not picks.labelled)


def _read(
    first: TableFile, files: Iterator[TableFile], places: Places, text: bool | None, held_out: bool
) -> tuple[Array, dict[str, Array]]:
    """The features, and the other columns by role. With `text` None, labels stay as written."""
    found: dict[str, list[Array]] = {role: [] for role in places.others}

    def chunks() -> Iterator[Array]:
        for file in files:
            own = {
                role: place
                for role, wanted in places.others.items()
                for place in _places(first, file, [wanted], role == "label" and not held_out)
            }
            distinct, count = sorted({*own.values()}), 0
            values: dict[int, list[Any]] = {place: [] for place in distinct}
            for rows, columns in file.batches(_places(first, file, places.features), distinct):
                for place, column in zip(distinct, columns, strict=True):
                    values[place] += column
                count += len(rows)
                yield rows
            for role, pieces in found.items():
                cells = values[own[role]] if role in own else [None] * count
                if role != "label" or text is None:
                    pieces.append(as_written(cells))
                else:
                    pieces.append(file.labels(cells, text) if role in own else np.array(cells))

    rows = stored.stacked(first.path, chunks())
    return rows, {
        role: np.concatenate([piece for piece in pieces if piece.size])
        for role, pieces in found.items()
    }


def _places(first: TableFile, file: TableFile, places: list[int], needed: bool = True) -> list[int]:
    """Where a shard has the columns that the first has in these places."""
    wanted, own = ([column.name for column in table.columns] for table in (first, file))
    if wanted == own:
        return places
    found = {name: place for place, name in enumerate(own)}
    for name in (wanted[place] for place in places if needed and wanted[place] not in found):
        raise InputError(f"{file.path} lacks the column {checks.shown(name)}; make the files alike")
    return [found[wanted[place]] for place in places if wanted[place] in found]


class Delimited:
    """A CSV or TSV file, as a `TableFile`."""

    def __init__(self, path: Path) -> None:
        self.path, self._dialect = path, sniff(path)
        self._names = self._dialect.names or [str(place) for place in range(self._dialect.width)]
        self._lines: list[int] = []
        self._widths: dict[int, int] = {}
        head = next(blocks(path, self._dialect, [], HEAD_ROWS)).frame()
        self.columns = [_text_column(self._names[place], own) for place, own in head.items()]

    def batches(self, features: list[int], others: list[int]) -> Iterator[tuple[Array, list[Any]]]:
        notes: list[str] = []
        for block in blocks(self.path, self._dialect, notes):
            if block.unfinished:
                kept = self._ends_whole(block, features, others)
                notes.append(last_line_note(self.path, kept))
                if not kept and len(block.rows) > 1:
                    del block.lines[-1], block.rows[-1]
                elif not kept:
                    continue
            self._lines += block.lines
            yield self._parsed(block, features, others)
        for note in notes:
            warnings.warn(note, stacklevel=1)

    def labels(self, values: list[Any], text: bool) -> Array:
        return typed_labels(self.path, values, self._lines, text)

    def _ends_whole(self, block: Block, features: list[int], others: list[int]) -> bool:
        ends = Block(
            block.dialect, block.lines[:1] + block.lines[-1:], block.rows[:1] + block.rows[-1:]
        )
        ends.rows[0] = ends.rows[0].removesuffix("\n") + "\n"
        try:
            columns = self._parsed(ends, features, others)[1]
            return all(column[-1] for column in columns if column[0])
        except InputError:
            return False

    def _parsed(
        self, block: Block, features: list[int], others: list[int]
    ) -> tuple[Array, list[Any]]:
        frame = block.frame(usecols=[*features, *others], dtype=dict.fromkeys(others, object))
        kinds, numbers = frame.dtypes, frame[features]
        # pandas leaves as text what is spelt in another way, such as 50% or tensor(0.5).
        if spelt := [place for place in features if kinds[place].kind not in "fiub"]:
            texts = {place: frame[place].astype(str).tolist() for place in spelt}
            every = [text for column in texts.values() for text in column]
            mark = self._dialect.decimal or ("." if any(k.kind == "f" for k in kinds) else None)
            mark = mark or cell.mark_of(self.path, every, block.lines * len(spelt))
            parts = [
                self._spelt(place, texts[place], block.lines, mark)
                if place in texts
                else frame[place]
                for place in features
            ]
            x = np.column_stack(parts).astype(np.float64)
        else:
            x = numbers.to_numpy(np.float64)
        for row, column in np.argwhere(~np.isfinite(x))[:1]:
            ends = np.cumsum([self._widths.get(place, 1) for place in features])
            place = features[np.searchsorted(ends, column, "right")]
            written = str(frame[place].iloc[row])
            raise cell.not_a_number(self.path, block.lines[row], self._names[place], written)
        return x, [[text.strip() for text in frame[place]] for place in others]

    def _spelt(self, place: int, texts: list[str], lines: list[int], mark: str | None) -> Array:
        name = self._names[place]
        if self.columns[place].kind != "list":
            return np.array(cell.values_of(self.path, name, texts, lines, mark))
        rows = []
        for line, items in zip(lines, map(cell.list_items, texts), strict=True):
            if "..." in items:
                raise InputError(
                    f"line {line} of {self.path} has a list that was cut short with ... when it "
                    "was printed; save it with .tolist(), or as Parquet"
                )
            if len(items) != self._widths.setdefault(place, len(items)):
                raise InputError(
                    f"line {line} of {self.path} has {len(items)} features where the first row has "
                    f"{self._widths[place]}; make them all one length"
                )
            rows.append(np.array(cell.values_of(self.path, name, items, [line] * len(items), ".")))
        return np.array(rows)


def _text_column(name: str, head: pd.Series) -> Column:
    values = filled = head.tolist()
    kind: Kind = "text"
    if head.dtype.kind not in "fiub":
        filled = [text.strip() for text in map(str, filled) if not cell.is_missing(text)]
        found = (cell.value_of(text, "," if "," in text else ".") for text in filled)
        values = [value for value in found if value is not None]
        if 2 * sum(map(cell.is_list, filled)) > len(filled):
            kind = "list"
    if not filled and not name:
        kind = "empty"
    elif 2 * len(values) >= len(filled):
        # A stray word or a gap among numbers is reported with its line, not taken for text.
        kind = whole_kind(values) if values and all(v % 1 == 0 for v in values) else "real"
    return Column.of(name, kind, head.tolist())


class Parquet:
    """A Parquet file, as a `TableFile`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with stored.reading(path, "Parquet"):
            file = _opened(path)
            head = next(file.iter_batches(HEAD_ROWS, use_threads=False), None)
            self.columns = [
                Column(name, "real") if head is None else _parquet_column(name, head.column(place))
                for place, name in enumerate(file.schema_arrow.names)
            ]

    def batches(self, features: list[int], others: list[int]) -> Iterator[tuple[Array, list[Any]]]:
        numbers, rest = ([self.columns[p].name for p in places] for places in (features, others))
        with stored.reading(self.path, "Parquet"):
            start = 0
            for batch in _opened(self.path).iter_batches(
                _BATCH_ROWS, columns=numbers + rest, use_threads=False
            ):
                blocks = [_numbers(self.path, name, batch.column(name), start) for name in numbers]
                start += batch.num_rows
                yield np.concatenate(blocks, axis=1), [batch.column(n).to_pylist() for n in rest]

    def labels(self, values: list[Any], text: bool) -> Array:
        kinds = {*map(type, values)}
        if not kinds <= {str, bytes, int, float, bool, type(None)}:
            raise InputError(
                f"the labels in {self.path} are not one number or word a row; pick others with --y"
            )
        if kinds & {str, bytes}:
            values = [value or "" for value in values]
        return stored.labels_from(self.path, values)


def _opened(path: Path) -> Any:
    parquet = require("pyarrow.parquet", "parquet", f"reading {path}")
    # With a buffer, a row group is read page by page, however large it is.
    return parquet.ParquetFile(
        path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
    )


def _parquet_column(name: str, head: Any) -> Column:
    from pyarrow import types

    head = _plain(head)
    kind: Kind = "other"
    if _is_list(head):
        while _is_list(head):
            head = head.flatten()
        return Column(name, "list" if _is_numeric(head) else "other")
    if types.is_integer(head.type) or types.is_boolean(head.type):
        kind = whole_kind(head.drop_null().to_pylist())
    elif _is_numeric(head):
        kind = "real"
    elif "string" in str(head.type) and not types.is_nested(head.type):
        kind = "text"
    return Column.of(name, kind, head.to_pylist() if kind != "other" else [])


def _numbers(path: Path, name: str, column: Any, start: int) -> Array:
    """A column of numbers, or of lists of them, as rows."""
    values, rows = _plain(column), len(column)
    _refuse_nulls(path, name, values, start)
    while _is_list(values):
        lengths = values.value_lengths().to_numpy(zero_copy_only=False)
        for place in np.flatnonzero(lengths != lengths[0])[:1]:
            raise InputError(
                f"row {start + place * rows // len(values)} of {path} (counted from 0) has a list "
                f"of {lengths[place]} in {checks.shown(name)}, where row {start} has "
                f"{lengths[0]}; make them all one length"
            )
        values = values.flatten()
        if len(values) == 0:
            raise InputError(f"row {start} of {path} has an empty {checks.shown(name)}; drop it")
        _refuse_nulls(path, name, values, start, len(values) // rows)
    if not _is_numeric(values):
        raise InputError(f"{checks.shown(name)} in {path} is not numbers; make the files alike")
    numbers = values.to_numpy(zero_copy_only=False)
    return (numbers.astype(float) if numbers.dtype == object else numbers).reshape(rows, -1)


def _refuse_nulls(path: Path, name: str, values: Any, start: int, per_row: int = 1) -> None:
    if values.null_count:
        row = start + values.is_null().index(True).as_py() // per_row
        raise InputError(
            f"row {row} of {path} (counted from 0) lacks a value in {checks.shown(name)}; "
            "drop or mend that row"
        )


def _plain(column: Any) -> Any:
    """Without the wrapping of a categorical column or of a tensor type."""
    column = getattr(column, "storage", column)
    return column.dictionary_decode() if hasattr(column, "dictionary_decode") else column


def _is_list(column: Any) -> bool:
    return hasattr(column, "value_lengths") and not hasattr(column, "keys")


def _is_numeric(column: Any) -> bool:
    from pyarrow import types

    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(column.type) for test in tests)
