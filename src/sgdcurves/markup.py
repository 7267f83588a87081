"""Paragraphs and tables for pages, terminals and spreadsheets. A user's text stays text in each."""

import re
from collections.abc import Container, Iterable, Sequence
from html import escape
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

# A spreadsheet runs a cell that begins so as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|\t")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069]")
_WIDEST = 100_000  # so that no cell is ever cut


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"


def plain_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] | None = None
) -> str:
    """Columns flush left, or flush right but for those in `left`."""
    grid = Table.grid(padding=(0, 2))
    for i in range(len(header)):
        grid.add_column(justify="left" if left is None or i in left else "right", no_wrap=True)
    for cells in header, *rows:
        grid.add_row(*(Text(for_terminal(cell)) for cell in cells))
    lines = Console(width=_WIDEST, force_jupyter=False).render_lines(grid, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)


def for_terminal(text: str) -> str:
    """The text with each code that a terminal would act on as an escape. Letters stay as typed."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def for_spreadsheet(cell: Any) -> Any:
    """A leading apostrophe keeps a user's text from being run as a formula."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", "\n")  # only the line end that is in use gets quoted
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
