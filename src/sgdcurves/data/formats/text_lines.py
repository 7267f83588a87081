"""Lines and labels in text files of any size."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from sgdcurves import checks
from sgdcurves.data.cells import decimal_mark, is_missing, to_number
from sgdcurves.data.formats import names
from sgdcurves.data.formats.stored import Array, labels_from
from sgdcurves.data.tables import last_line_note
from sgdcurves.data.text import open_text
from sgdcurves.errors import InputError

MAX_LINE_CHARACTERS = 10_000_000

_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


class Lines:
    """A file's lines, with the number of the latest and whether it lacks a line end."""

    def __init__(self, path: Path, file: IO[str], skipped: int = 0) -> None:
        self._path, self._file = path, file
        self.number, self.unfinished = skipped, False

    def __iter__(self) -> Iterator[str]:
        while line := self._file.readline(MAX_LINE_CHARACTERS):
            self.number, self.unfinished = self.number + 1, not line.endswith("\n")
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"line {self.number} of {self._path} is past the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters; write a line for each row"
                )
            yield line


def read_label_lines(path: Path) -> Array:
    """A file with one label on each line, perhaps under a heading such as "label"."""
    with open_text(path) as file:
        lines = Lines(path, file)
        rows = [(lines.number, line.strip().strip('"')) for line in lines if line.strip()]
    if rows and names.means(rows[0][1], names.LABELS):
        del rows[0]
    if all({*",;\t"} & {*text} for _, text in rows):
        raise InputError(f"{path} is empty or has several columns; save one label on each line")
    if lines.unfinished:
        warnings.warn(last_line_note(path, kept=True), stacklevel=1)
    return typed_labels(path, [text for _, text in rows], [number for number, _ in rows])


def typed_labels(path: Path, cells: list[str], lines: Sequence[int]) -> Array:
    """Whole numbers if all the cells are, and otherwise text."""
    counts = Counter(cells)
    decimal = decimal_mark(counts) or "."
    numbers = {cell: to_number(cell, decimal) for cell in counts}
    words = [cell for cell, number in numbers.items() if number is None]
    among_numbers = len(words) < len(counts) and all(is_missing(w) or counts[w] == 1 for w in words)
    for cell, number in numbers.items():
        if number is None:
            is_summary = counts[cell] == 1 and cell.casefold().rstrip(":") in _SUMMARIES
            fine = cell and not is_summary and not among_numbers
        else:
            fine = number % 1 == 0 or (bool(words) and not among_numbers and number == number)
        if not fine:
            raise InputError(
                f"line {lines[cells.index(cell)]} of {path} has the label {checks.shown(cell)}, "
                "but labels are all whole numbers or all names of classes; correct or delete it"
            )
    if not words and all(abs(number or 0) <= 2**53 for number in numbers.values()):
        return np.array([numbers[cell] for cell in cells]).astype(np.int64)
    spellings = Counter(word.casefold() for word in words)
    if alike := sorted(word for word in words if spellings[word.casefold()] > 1):
        warnings.warn(
            f"The labels {names.listed(alike)} in {path.name} differ only in letter case, and "
            "count as different classes.",
            stacklevel=1,
        )
    return labels_from(path, cells)
