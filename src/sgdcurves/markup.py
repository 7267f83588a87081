"""Paragraphs and tables for notebooks, reports and `print`. Whatever is put in HTML stays text."""

from collections.abc import Container, Iterable, Sequence
from html import escape

from rich.console import Console
from rich.table import Table
from rich.text import Text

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
        grid.add_row(*map(Text, cells))
    lines = Console(width=_WIDEST, force_jupyter=False).render_lines(grid, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)
