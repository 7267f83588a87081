"""How a delimited text file is laid out, found from its head alone."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import clevercsv

from sgdcurves.errors import InputError
from sgdcurves.tables import names
from sgdcurves.tables.cells import is_list, is_missing, is_number, mark_of, to_number
from sgdcurves.tables.text import numbered_lines, read_text

_DELIMITERS = ("\t", ";", "|", ",", " ")
# A blank row, a code fence, or the line that Markdown draws under a header.
RULE = re.compile(r'[\s",;|]*+(?:```.*+\s*+|:?[-=+]{3}[-=+:\s,;|]*+)?')
_PRINTED_LIST = re.compile(r"\[[^\[\]]*+\]")  # one cell, whatever divides its numbers
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+(e[-+]?\d+)?%?", re.IGNORECASE)
# The sniffer fails on a zero byte, and its search for URLs takes hours on a long word.
_UNSNIFFED = re.compile(r"\0|[\w.-]{40,}")
_ROWS_SNIFFED, _MOST_HEADERS = 8, 100
_HEAD_CHARACTERS, _FEWEST_HEAD_LINES, _MOST_HEAD_LINES = 200_000, 12, 400


class NoTable(InputError):
    """The file has no rows that could be a table's."""


@dataclass(frozen=True)
class Dialect:
    """The layout of a table.

    Attributes:
        delimiter: One character. A space stands for any run of spaces.
        decimal: "." or ","; None if the first rows prove neither.
        names: A name for each column, "" where the header has none; None without a header.
        width: The number of columns. A row may end in further empty fields.
        skipped_lines: The lines before the first row of data: titles, comments and the header.
        starts_with_text: Whether the first column holds text, so that #00ff00 is no comment.
        last_line: Where the table ends, if another header follows it.
    """

    delimiter: str
    decimal: str | None
    names: tuple[str, ...] | None
    width: int
    skipped_lines: int
    starts_with_text: bool
    last_line: int | None = None


class _Row(NamedTuple):
    line: int  # of the row's start, from 0
    cells: list[str]


def sniff(path: Path) -> Dialect:
    """Find the layout from the first few hundred lines, so that the file may be of any size."""
    lines = head_lines(path)
    if hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE):  # Excel's own note
        lines[0], delimiter = "\n", hint[1]
    else:
        delimiter = _delimiter_of_numbers(lines)
    rows = _without_comments(_rows(lines, delimiter))
    header, data = _split(rows) if rows else (None, [])
    if not data:
        _refuse_long_field(path, lines, delimiter)
        held = "numbers" if rows else "data"
        raise NoTable(f"{path} has no rows of {held}; name a file that holds a table")
    widths = Counter(len(trimmed(row.cells)) for row in data)
    if header is None:
        header = _commented_header(lines[: data[0].line], delimiter, max(widths))
    titles = None if header is None else trimmed(header.cells)
    if header and min(widths) > len(header.cells):
        raise InputError(
            f"line {header.line + 1} of {path} names {len(header.cells)} columns, but the rows "
            f"have {min(widths)} fields; name every column, and quote numbers that hold a comma"
        )
    fields = _usual_width(data)
    width = max([len(titles or ()), *(width for width in widths if width <= fields)])
    padded = None if titles is None else (*titles, *[""] * (width - len(titles)))
    decimal = _decimal(path, data)
    text = any(not _is_value(row.cells[0]) and not is_missing(row.cells[0]) for row in data)
    text |= bool(titles and names.means(titles[0], names.LABELS))
    return Dialect(delimiter, decimal, padded, width, data[0].line, text)


def _refuse_long_field(path: Path, lines: list[str], delimiter: str) -> None:
    for number, line in enumerate(lines, 1):
        if max(map(len, [*line.split(delimiter), *line.split('"')[1::2]])) > csv.field_size_limit():
            raise InputError(
                f"line {number} of {path} has a field past the limit of "
                f"{csv.field_size_limit():,} characters; shorten it, or delete its column"
            )


def sections(path: Path, dialect: Dialect, key: str | None) -> list[Dialect]:
    """The tables of a file whose header changes, as when a logger gains a column.

    Each header has the column `key`, and no number.
    """
    if not key:
        return [dialect]
    text, headers, line, end = read_text(path), list[_Row](), 0, 0
    while (found := text.find(key, end)) >= 0:
        start = text.rfind("\n", 0, found) + 1
        line, end = line + text.count("\n", end, start), text.find("\n", found) % (len(text) + 1)
        for row in _rows([text[start:end].lstrip("\ufeff")], dialect.delimiter):
            cells = trimmed(row.cells)
            is_new = not headers or cells != headers[-1].cells
            if is_new and key in cells and len(cells) > 1 and not any(map(_is_value, cells)):
                headers.append(_Row(line, cells))
    if len(headers) > _MOST_HEADERS:
        raise InputError(f"{path} is past the limit of {_MOST_HEADERS} headers; give it one")
    if len(headers) < 2:
        return [dialect]
    lines = text.split("\n")
    tables = [
        replace(dialect, names=(*cells,), width=len(cells), skipped_lines=at + 1, last_line=last)
        for (at, cells), (last, _) in itertools.pairwise([*headers, _Row(len(lines), [])])
        if any(re.search(r"\d", row) for row in lines[at + 1 : last])
    ]
    return tables or [dialect]


def delimiter_of(lines: list[str], candidates: Iterable[str]) -> str:
    """What divides these lines into fields. For a single column it is a tab."""
    text = _UNSNIFFED.sub("0", "".join(lines))
    found = clevercsv.Detector().detect(text, list(candidates), method="consistency")
    return (found and found.delimiter) or "\t"


def _delimiter_of_numbers(lines: list[str]) -> str:
    """The sniffer knows no printed lists, decimal commas or titles, so it is shown none."""
    lines = _PRINTED_LIST.sub("0", "".join(lines)).splitlines(keepends=True)
    filled = [line for line in lines if not RULE.fullmatch(line)]
    first, *_ = rows = [line for line in filled if line[0] != "#"] or filled or [""]
    late = rows[len(rows) // 2 :][-_ROWS_SNIFFED:]
    named = "," not in first and not is_number(first)  # and so not two columns, as in 2,5
    for mark in "\t;| ":
        cut = [line.split(mark.strip(" ") or None) for line in late]
        with_commas = [cell.strip() for cells in cut for cell in cells if "," in cell]
        divides = min(map(len, cut)) > 1 or (named and mark == " ")
        if mark == " ":  # which may also lie within a text
            with_commas += [cell for cells in cut for cell in cells if not is_number(cell)]
        if divides and (all if mark == " " else any)(map(_DECIMAL_COMMA.fullmatch, with_commas)):
            late = [line.replace(",", "") for line in late]
    return delimiter_of(late, _DELIMITERS)


def trimmed(cells: list[str]) -> list[str]:
    """The cells up to the last that is not empty."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def is_comment(line: str, starts_with_text: bool) -> bool:
    """Whether a line with a row's fields is a remark all the same. #N/A is a spreadsheet's cell."""
    if starts_with_text:
        return line.startswith("# ")
    return bool(re.match(r"#(?!(N/A|[A-Z/0]+[!?])(\W|$))", line))


def head_lines(path: Path) -> list[str]:
    lines, size = list[str](), 0
    for number, line in numbered_lines(path, errors="replace"):
        lines.append(line)
        size += len(line)
        if number >= (_MOST_HEAD_LINES if size < _HEAD_CHARACTERS else _FEWEST_HEAD_LINES):
            break
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty; name a file that holds data")
    return lines


def _rows(lines: list[str], delimiter: str) -> list[_Row]:
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader, rows, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], 0
    with contextlib.suppress(csv.Error):  # the wrong delimiter makes one huge field of a line
        for record in reader:
            if not RULE.fullmatch("".join(record)):
                rows.append(_Row(line, [cell.strip() for cell in record]))
            line = reader.line_num
    return rows


def _without_comments(rows: list[_Row]) -> list[_Row]:
    """A row that starts with # stays if it is like the others, and they start with text."""
    plain = [row for row in rows if not row.cells[0].startswith("#")]
    data = [row for row in plain if any(map(_is_value, row.cells))]
    text = not data or not _is_value(data[-1].cells[0])
    text |= bool(plain) and names.means(plain[0].cells[0], names.LABELS)
    width = _usual_width((data or rows)[-20:]) if rows else 0

    def is_row(cells: list[str]) -> bool:
        fits = len(cells) == width and any(map(_is_value, cells[1:]))
        return fits and not is_comment(cells[0], text)

    return [row for row in rows if not row.cells[0].startswith("#") or is_row(row.cells)]


@lru_cache(4096)  # each cell of the head is asked about several times
def _is_value(cell: str) -> bool:
    return is_number(cell) or is_list(cell)


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _split(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """The header, if there is one, and the rows of data."""
    late = rows[len(rows) // 2 :][-20:]
    width, votes = _usual_width(late), Counter[int]()
    for row in late:
        for column, cell in enumerate(row.cells):
            votes[column] += 0 if is_missing(cell) else 1 if _is_value(cell) else -1

    def has_number(row: _Row) -> bool:
        return any(map(_is_value, row.cells))

    def is_data(row: _Row) -> bool:
        numeric = (cell for column, cell in enumerate(row.cells) if votes[column] > 0)
        fits = all(is_missing(cell) or _is_value(cell) for cell in numeric)
        return fits and has_number(row) and len(row.cells) >= width

    def could_be_header(row: _Row) -> bool:
        # A title fills only the first cell; a header over an index column leaves that empty.
        return width == 1 or any(row.cells[1:])

    start = next((i for i, row in enumerate(rows) if is_data(row)), None)
    if start is None:
        return None, []
    above = [i for i in range(start) if could_be_header(rows[i])]
    if not above:
        named = _is_header_of_numbers(rows[start].cells, [row.cells for row in rows[start + 1 :]])
        return (rows[start], rows[start + 1 :]) if named else (None, rows[start:])

    def merit(i: int) -> tuple[bool, bool, int, int]:
        cells = trimmed(rows[i].cells)
        named = sum(not is_missing(cell) for cell in cells)
        return not has_number(rows[i]), len(cells) <= width, named, i

    best = max(above, key=merit)
    below = itertools.dropwhile(lambda row: not has_number(row), rows[best + 1 :])  # units
    return rows[best], list(below)


def _is_header_of_numbers(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row is like pandas' 0,1,2,3, or like the wavelengths in 400,410,species."""
    numbers = {i: n for i, cell in enumerate(cells) if (n := _either_way(cell)) is not None}
    under = [[row[i] for row in below if i < len(row)] for i in range(len(cells))]
    if len(numbers) > 1 and [cells[i] for i in numbers] == [str(i) for i in range(len(numbers))]:
        whole = all(cell.isdigit() for i in numbers for cell in under[i][:5])
        if len(numbers) > 3 or not cells[0] or not whole:
            return True
    steps = [b - a for a, b in itertools.pairwise(numbers.values())]
    ordered = bool(steps) and (min(steps) > 0 or max(steps) < 0)
    # A word that never recurs, above words that do, names their column.
    return any(
        names.means(cell, names.LABELS) or (ordered and 2 * len({*under[i]}) <= len(under[i]))
        for i, cell in enumerate(cells)
        if i not in numbers and len(cell) > 1 and under[i] and cell not in under[i]
    )


def _either_way(cell: str) -> float | None:
    return to_number(cell, "," if "," in cell else ".")


def _commented_header(above: list[str], delimiter: str, width: int) -> _Row | None:
    """The "# step loss" that `numpy.savetxt` writes."""
    if not above or not above[-1].startswith("#") or ":" in above[-1]:
        return None
    rows = _rows([above[-1].lstrip("# ")], delimiter)
    return _Row(len(above) - 1, rows[0].cells) if rows and len(rows[0].cells) == width else None


def _decimal(path: Path, data: list[_Row]) -> str | None:
    has_commas = any("," in cell and is_number(cell) for row in data for cell in row.cells)
    rows = data if has_commas else data[:5]
    cells = [cell for row in rows for cell in row.cells]
    return mark_of(path, cells, [row.line + 1 for row in rows for _ in row.cells])
