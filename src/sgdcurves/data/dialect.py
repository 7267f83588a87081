"""How a delimited text file is laid out, found from its head alone."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from sgdcurves.data.cells import decimal_mark, is_missing, is_number
from sgdcurves.data.text import open_text
from sgdcurves.errors import InputError

# In order of preference: a comma may be a decimal mark, and a space may be part of a name.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_MOST_LINE_CHARACTERS = 10_000_000
_HEAD_CHARACTERS, _FEWEST_HEAD_LINES, _MOST_HEAD_LINES = 200_000, 12, 400


@dataclass(frozen=True)
class Dialect:
    """The layout of a table.

    Attributes:
        delimiter: One character. A space stands for any run of spaces.
        decimal: "." or ",".
        names: A name for each column, "" where the header has none; None without a header.
        width: The number of columns. A row may end in further empty fields.
        skipped_lines: The lines before the first row of data: titles, comments and the header.
    """

    delimiter: str
    decimal: str
    names: tuple[str, ...] | None
    width: int
    skipped_lines: int

    @contextlib.contextmanager
    def open_rows(self, path: Path) -> Iterator[IO[str]]:
        """The decoded file, at its first row of data."""
        with open_text(path) as file:
            for _ in range(self.skipped_lines):
                file.readline()
            yield file

    def pandas_options(self) -> dict[str, Any]:
        """Keywords of `pandas.read_csv` for `open_rows`. The columns are numbered from 0."""
        separator = r"\s+" if self.delimiter == " " else self.delimiter
        return {"sep": separator, "decimal": self.decimal, "header": None, "skipinitialspace": True}


class _Row(NamedTuple):
    line: int  # of the row's start, from 0
    cells: list[str]


def sniff(path: Path) -> Dialect:
    """Find the layout from the first few hundred lines, so that the file may be of any size."""
    lines = _head(path)
    if hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE):  # Excel's own note
        lines[0], candidates = "\n", [hint[1]]
    else:
        candidates = [mark for mark in _DELIMITERS if any(mark in line for line in lines)]
    readings = {mark: _rows(lines, mark) for mark in candidates or [","]}
    delimiter = max(readings, key=lambda mark: _evidence(readings[mark]))
    rows = readings[delimiter]
    if not _evidence(rows)[0] or _is_one_column_with_commas(lines):
        delimiter, rows = "\t", _rows(lines, "\t")
    if not rows:
        raise InputError(f"{path} has no rows of data; name a file that holds a table")
    header, data = _split(rows)
    if not data:
        raise InputError(f"{path} has no rows of numbers; name a file that holds a table")
    widths = Counter(len(trimmed(row.cells)) for row in data)
    if header is None:
        header = _commented_header(lines[: data[0].line], delimiter, max(widths))
    names = None if header is None else trimmed(header.cells)
    if header and min(widths) > len(header.cells):
        raise InputError(
            f"line {header.line + 1} of {path} names {len(header.cells)} columns, but the rows "
            f"have {min(widths)} fields; name every column, and quote numbers that hold a comma"
        )
    fields = _usual_width(data)
    width = max([len(names or ()), *(width for width in widths if width <= fields)])
    padded = None if names is None else (*names, *[""] * (width - len(names)))
    return Dialect(delimiter, _decimal(path, data), padded, width, data[0].line)


def records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """A `csv.reader` of the lines."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def trimmed(cells: list[str]) -> list[str]:
    """The cells up to the last that is not empty."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def is_comment(cells: list[str]) -> bool:
    """Whether a row is a remark or a code fence. "#N/A" is a spreadsheet's cell, and is neither."""
    return bool(re.match(r"#(?![A-Z/0]+[!?]?$)|```", cells[0]))


def _head(path: Path) -> list[str]:
    lines, size = list[str](), 0
    with open_text(path) as file:
        while len(lines) < (_MOST_HEAD_LINES if size < _HEAD_CHARACTERS else _FEWEST_HEAD_LINES):
            if not (line := file.readline(_MOST_LINE_CHARACTERS)):
                break
            if len(line) == _MOST_LINE_CHARACTERS:
                raise InputError(
                    f"line {len(lines) + 1} of {path} is past the limit of "
                    f"{_MOST_LINE_CHARACTERS:,} characters; write a line for each row"
                )
            lines.append(line)
            size += len(line)
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty; name a file that holds data")
    return lines


def _rows(lines: list[str], delimiter: str) -> list[_Row]:
    reader, rows, line = records(lines, delimiter), [], 0
    with contextlib.suppress(csv.Error):  # the wrong delimiter makes one huge field of a line
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and not is_comment(cells):
                rows.append(_Row(line, cells))
            line = reader.line_num
    return rows


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _evidence(rows: list[_Row]) -> tuple[bool, int]:
    """Whether a delimiter cuts the late rows at all, and how many numbers it sets free."""
    late = rows[len(rows) // 2 :][-8:]
    if not late or _usual_width(late) == 1:
        return False, 0
    return True, sum(is_number(cell) for row in late for cell in row.cells)


def _is_one_column_with_commas(lines: list[str]) -> bool:
    first, *rest = [line.strip() for line in lines if line.strip()] or [""]
    numbers = all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in rest)
    return bool(rest) and numbers and "," not in first and not is_number(first)


def _split(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """The header, if there is one, and the rows of data."""
    late = rows[len(rows) // 2 :][-20:]
    width, votes = _usual_width(late), Counter[int]()
    for row in late:
        for column, cell in enumerate(row.cells):
            votes[column] += 0 if is_missing(cell) else 1 if is_number(cell) else -1

    def has_number(row: _Row) -> bool:
        return any(map(is_number, row.cells))

    def is_data(row: _Row) -> bool:
        numeric = (cell for column, cell in enumerate(row.cells) if votes[column] > 0)
        fits = all(is_missing(cell) or is_number(cell) for cell in numeric)
        return fits and has_number(row) and len(row.cells) >= width

    def could_be_header(row: _Row) -> bool:
        # A title fills only the first cell; a header over an index column leaves that empty.
        return width == 1 or any(row.cells[1:])

    start = next((i for i, row in enumerate(rows) if is_data(row)), None)
    if start is None:
        return None, []
    above = [i for i in range(start) if could_be_header(rows[i])]
    if not above:
        counted = _counts_columns(rows[start].cells, rows[start + 1 :])
        return (rows[start], rows[start + 1 :]) if counted else (None, rows[start:])

    def merit(i: int) -> tuple[bool, bool, int, int]:
        cells = trimmed(rows[i].cells)
        named = sum(not is_missing(cell) for cell in cells)
        return not has_number(rows[i]), len(cells) <= width, named, i

    best = max(above, key=merit)
    below = itertools.dropwhile(lambda row: not has_number(row), rows[best + 1 :])  # units
    return rows[best], list(below)


def _counts_columns(cells: list[str], below: list[_Row]) -> bool:
    """Whether a row is the header 0, 1, 2, ... that pandas gives to an array."""
    columns = [i for i, cell in enumerate(cells) if is_number(cell)]
    if len(columns) < 2 or [cells[i] for i in columns] != [str(i) for i in range(len(columns))]:
        return False
    under = (cell for row in below[:5] for cell in row.cells[columns[0] : columns[-1] + 1])
    return len(columns) > 4 or not cells[0] or (bool(below) and not any(map(str.isdigit, under)))


def _commented_header(above: list[str], delimiter: str, width: int) -> _Row | None:
    """The "# step loss" that `numpy.savetxt` writes."""
    if not above or not above[-1].startswith("#") or ":" in above[-1]:
        return None
    rows = _rows([above[-1].lstrip("# ")], delimiter)
    return _Row(len(above) - 1, rows[0].cells) if rows and len(rows[0].cells) == width else None


def _decimal(path: Path, data: list[_Row]) -> str:
    with_commas = [(row.line, c) for row in data for c in row.cells if "," in c and is_number(c)]
    if not with_commas:
        return "."
    if mark := decimal_mark(cell for row in data for cell in row.cells):
        return mark
    line, cell = with_commas[0]
    raise InputError(
        f"line {line + 1} of {path} has {cell}, whose comma may mark decimals or thousands; "
        "save the numbers with a decimal point and no grouping"
    )
