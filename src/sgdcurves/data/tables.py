"""A whole small table, as people and spreadsheets save it. `dialect` serves the large ones."""

import csv
import io
import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.data.cells import decimal_mark, value_of
from sgdcurves.data.dialect import Dialect, is_comment, records, sniff, trimmed
from sgdcurves.data.text import read_text
from sgdcurves.errors import InputError


def folded(name: str) -> str:
    """A name without what people vary: letter case, and how its words are joined."""
    return re.sub(r"[\s_\-/.]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Table:
    """Cells as text, each row with `dialect.width` of them.

    Attributes:
        lines: The line on which each row starts, from 1.
        notes: What the user should know about how the file was read.
        unfinished: The last row has no line end, so its last cell may be cut short.
    """

    path: Path
    dialect: Dialect
    rows: list[list[str]]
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

    def numbers(self, column: int) -> NDArray[np.float64]:
        """A column's values, with NaN for blanks. Any other text is refused."""
        cells = [row[column] for row in self.rows]
        decimal = self.dialect.decimal
        values = [value_of(cell, decimal) for cell in cells]
        if None in values and (own := decimal_mark(cells)):  # the head may have shown no mark
            values = [value_of(cell, own) for cell in cells]
        if self.unfinished and values[-1] is None:
            values[-1] = math.nan
        if None in values:
            row = values.index(None)
            name = self.names[column] if self.names else column + 1
            raise InputError(
                f"line {self.lines[row]} of {self.path} has {checks.shown(cells[row])} in column "
                f"{checks.shown(name)}, which is not a number like the others; correct or delete it"
            )
        return np.array(values, dtype=np.float64)


def read_table(path: Path) -> Table:
    """Read every row. Blank rows, comments and repeats of the header are left out."""
    dialect = sniff(path)
    text = read_text(path)
    source = io.StringIO(text).readlines()[dialect.skipped_lines :]
    cut_line = None if text.endswith("\n") else dialect.skipped_lines + len(source)
    header = [folded(name) for name in trimmed(list(dialect.names or ()))]
    rows, lines, notes = list[list[str]](), list[int](), list[str]()
    reader, line = records(source, dialect.delimiter, strict=True), dialect.skipped_lines + 1
    dropped = False
    try:
        for record in reader:
            cells, start = [cell.strip() for cell in record], line
            line = dialect.skipped_lines + reader.line_num + 1
            if not any(cells) or is_comment(cells) or _repeats(header, cells):
                continue
            if len(cells) < dialect.width and start == cut_line:
                dropped = True
            elif len(cells) < dialect.width or any(cells[dialect.width :]):
                raise InputError(
                    f"line {start} of {path} has {len(cells)} fields where the table has "
                    f"{dialect.width}; correct or delete it"
                )
            else:
                rows.append(cells[: dialect.width])
                lines.append(start)
    except csv.Error as error:
        if line != cut_line:
            raise InputError(
                f"line {line} of {path} has a stray quote or a huge field ({error}); "
                "correct or delete it"
            ) from None
        dropped = True
    if not rows:
        raise InputError(f"{path} is cut short in its first row; copy it again")
    unfinished = lines[-1] == cut_line
    if dropped or unfinished:
        notes.append(last_line_note(path, kept=unfinished))
    return Table(path, dialect, rows, lines, notes, unfinished)


def last_line_note(path: Path, kept: bool) -> str:
    """What became of a last line with no line end, which a running job may still be writing."""
    if kept:
        return (
            f"The last line of {path.name} has no line end. It is kept, but if the job is still "
            "writing, its last number may be cut short."
        )
    return f"The last line of {path.name} is incomplete, and is left out."


def _repeats(header: list[str], cells: list[str]) -> bool:
    if not header or folded(cells[0]) != header[0]:
        return False
    return [folded(cell) for cell in trimmed(cells)] == header
