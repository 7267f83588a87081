"""Tables as people and spreadsheets save them, read by pandas a block of rows at a time."""

import io
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.tables.cells import is_number, value_of, values_of
from sgdcurves.tables.dialect import RULE, Dialect, is_comment, sniff, trimmed
from sgdcurves.tables.names import folded
from sgdcurves.tables.text import (
    MOST_LINE_CHARACTERS,
    last_line_note,
    numbered_lines,
    refuse_if_long,
)

# pandas has a cost for each column of each block, so only wide tables get large blocks.
BLOCK_CHARACTERS, _CHARACTERS_PER_COLUMN = 1 << 23, 1 << 13
_NAMES_THAT_TELL_A_HEADER = 8
# Before 3.1, pandas rounds the last digit unless it is told not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
EXACT = {"float_precision": "round_trip"} if _OLD_PANDAS else {}


class Block(NamedTuple):
    """Rows of data as text, each with the table's number of fields, and the lines they start on."""

    dialect: Dialect
    lines: list[int]
    rows: list[str]

    @property
    def unfinished(self) -> bool:
        """Whether the last row has no line end, so that its last cell may be cut short."""
        return not self.rows[-1].endswith("\n")

    def frame(self, **options: Any) -> pd.DataFrame:
        """The cells, in columns that are numbered from 0. No word stands for a missing value."""
        return pd.read_csv(
            io.BytesIO("".join(self.rows).encode()),
            sep=r"\s+" if self.dialect.delimiter == " " else self.dialect.delimiter,
            decimal=self.dialect.decimal or ".",
            names=range(self.dialect.width),
            skipinitialspace=True,
            skip_blank_lines=False,
            na_filter=False,
            low_memory=False,
            **EXACT,
            **options,
        )


def blocks(
    path: Path, dialect: Dialect, notes: list[str], most: int | None = None
) -> Iterator[Block]:
    """The first `most` rows, or every row, of a file of any size.

    What the user should know is added to `notes`.
    """
    block, size = Block(dialect, [], []), 0
    full = min(BLOCK_CHARACTERS, _CHARACTERS_PER_COLUMN * max(16, dialect.width))
    for line, row in itertools.islice(_rows(path, dialect, notes), most):
        if size > full:
            yield block
            block, size = Block(dialect, [], []), 0
        block.lines.append(line)
        block.rows.append(row)
        size += len(row)
    if not block.rows:
        raise InputError(f"{path} is cut short in its first row; copy it again")
    yield block


def _rows(path: Path, dialect: Dialect, notes: list[str]) -> Iterator[tuple[int, str]]:
    """pandas pads a short row, and cannot name a row's line, so the fields are counted here."""
    mark, width, header = dialect.delimiter, dialect.width, _header_pattern(dialect)
    edge, opening = (r"\s", '"') if mark == " " else (re.escape(mark), ' *+"')
    opened = re.compile(rf"(?<![^{edge}]){opening}")
    quoted = re.compile(rf'{opened.pattern}(?:[^"]++|"")*+"(?= *(?:[{edge}\n]|$))')
    lines = itertools.islice(numbered_lines(path), dialect.skipped_lines, dialect.last_line)
    comments = []
    for number, row in lines:
        if RULE.fullmatch(row) or (header and header.match(row)):
            continue
        bare = quoted.sub("q", row) if '"' in row else row
        remark, stray = row.lstrip(' "')[0] == "#", '"' in bare and opened.search(bare)
        if stray and not remark:
            row = _with_later_lines(row, lines)
            stray = opened.search(bare := quoted.sub("q", row))
        fields = len(bare.split()) if mark == " " else bare.count(mark) + 1
        if fields > width and mark != " ":
            kept = row.rsplit(mark, fields - width)[0]
            if not row[len(kept) :].strip(f'{mark} "\n'):
                row, fields = kept + "\n", width
        if remark and (
            stray or fields != width or is_comment(row.lstrip(' "'), dialect.starts_with_text)
        ):
            comments += [number] * (fields == width > 1)
        elif fields == width and not stray and "\0" not in row:
            yield number, row.strip(" \t") if mark == " " else row
        elif "\n" not in row and fields <= width + bool(stray):
            notes.append(last_line_note(path, kept=False))
        else:
            fault = f"{fields} fields where the table has {width}"
            fault = "a stray quote" if stray else "a zero byte" if "\0" in row else fault
            raise InputError(f"line {number} of {path} has {fault}; correct or delete it")
    if comments:
        notes.append(
            f"Rows of {path.name} that start with # are left out as comments: {len(comments):,} "
            f"of them, the first on line {comments[0]}."
        )


def _with_later_lines(row: str, lines: Iterator[tuple[int, str]]) -> str:
    """A row that goes on until its quotes are closed."""
    parts, quotes, size = [row], row.count('"'), len(row)
    while quotes % 2 and size < MOST_LINE_CHARACTERS and (line := next(lines, (0, ""))[1]):
        parts.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
    return "".join(parts)


def _header_pattern(dialect: Dialect) -> re.Pattern[str] | None:
    """What matches a repeat of the header, as in files that were joined."""
    names = trimmed(list(dialect.names or ()))[:_NAMES_THAT_TELL_A_HEADER]
    if len(names) < 4 and all(map(is_number, names)):  # a row of data could be the same
        return None
    edge, padding = re.escape(dialect.delimiter), '[ "\ufeff]*'
    fields = f"{padding}{edge}{padding}".join(map(re.escape, names))
    return re.compile(rf"{padding}+{fields}{padding}(?:{edge}|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A whole small table.

    Attributes:
        cells: As text, in columns that are numbered from 0.
        lines: The line on which each row starts, from 1.
        notes: What the user should know about how the file was read.
        unfinished: The last row has no line end, so its last cell may be cut short.
    """

    path: Path
    dialect: Dialect
    cells: pd.DataFrame
    lines: list[int]
    notes: list[str]
    unfinished: bool

    @property
    def names(self) -> tuple[str, ...]:
        """The header's names; none if there is no header."""
        return self.dialect.names or ()

    def column(self, name: str) -> int | None:
        """The column with this name, in any letter case."""
        found = [i for i, other in enumerate(self.names) if folded(other) == folded(name)]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name}; keep one")
        return found[0] if found else None

    def numbers(self, column: int) -> Floats:
        """A column's values, with NaN for blanks. Any other text is refused."""
        cells, decimal = self.cells[column].tolist(), self.dialect.decimal
        if self.unfinished and value_of(cells[-1], decimal or ".") is None:
            cells[-1] = str(math.nan)
        name = self.names[column] if self.names else column + 1
        return np.array(values_of(self.path, name, cells, self.lines, decimal))


def read_table(path: Path, dialect: Dialect | None = None) -> Table:
    """Read every row. Blank rows, comments and repeats of the header are left out."""
    dialect, notes, frames, lines, size = dialect or sniff(path), list[str](), [], [], 0
    for block in blocks(path, dialect, notes):
        refuse_if_long(path, size := size + sum(map(len, block.rows)))
        frames.append(block.frame(dtype=object))
        lines += block.lines
    if block.unfinished:
        notes.append(last_line_note(path, kept=True))
    cells = pd.concat(frames, ignore_index=True)
    return Table(path, dialect, cells, lines, notes, block.unfinished)


def joined_tables(tables: list[Table]) -> Table:
    """The sections of one file as one table. A column is blank where a section lacks it."""
    if len(tables) == 1:
        return tables[0]
    frames = []
    for table in tables:
        named = {name: table.column(name) for name in table.names if name}
        frames.append(pd.DataFrame({name: table.cells[i] for name, i in named.items()}))
    cells = pd.concat(frames, ignore_index=True).fillna("")
    return replace(
        tables[-1],
        dialect=replace(tables[-1].dialect, names=(*cells,), width=cells.shape[1]),
        cells=cells.set_axis(range(cells.shape[1]), axis=1),
        lines=[line for table in tables for line in table.lines],
        notes=[note for table in tables for note in table.notes],
    )
