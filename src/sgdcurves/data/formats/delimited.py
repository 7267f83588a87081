"""CSV and TSV tables of features, of any size."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sgdcurves.data.formats.labels import typed_labels
from sgdcurves.data.formats.pick_columns import HEAD_ROWS, Column, Kind, whole_kind
from sgdcurves.data.formats.stored import Array
from sgdcurves.errors import InputError
from sgdcurves.tables import cells as cell
from sgdcurves.tables.dialect import sniff
from sgdcurves.tables.reader import Block, blocks
from sgdcurves.tables.text import last_line_note


class Delimited:
    """One file. See `feature_tables.TableFile`."""

    def __init__(self, path: Path) -> None:
        self.path, self._dialect = path, sniff(path)
        self._names = self._dialect.names or [str(place) for place in range(self._dialect.width)]
        self._lines: list[int] = []
        self._widths: dict[int, int] = {}
        head = next(blocks(path, self._dialect, [], HEAD_ROWS)).frame()
        self.columns = [_column(self._names[place], own) for place, own in head.items()]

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
            return all(column[-1] for column in self._parsed(ends, features, others)[1])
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
                    "was "
                    "printed; save it with .tolist(), or as Parquet"
                )
            if len(items) != self._widths.setdefault(place, len(items)):
                raise InputError(
                    f"line {line} of {self.path} has {len(items)} features where the first row has "
                    f"{self._widths[place]}; make them all one length"
                )
            rows.append(np.array(cell.values_of(self.path, name, items, [line] * len(items), ".")))
        return np.array(rows)


def _column(name: str, head: pd.Series) -> Column:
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
    return Column.of(name, kind, filled)
