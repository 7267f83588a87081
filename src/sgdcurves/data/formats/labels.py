"""Labels in text, and rows that have none."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgdcurves import checks
from sgdcurves.data.formats.stored import Array, labels_from
from sgdcurves.errors import InputError
from sgdcurves.tables import names
from sgdcurves.tables.cells import decimal_mark, is_missing, to_number
from sgdcurves.tables.text import last_line_note, numbered_lines

_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


def read_label_lines(path: Path) -> Array:
    """A file with one label on each line, perhaps under a heading such as "label"."""
    lines = [(number, line) for number, line in numbered_lines(path) if line.strip()]
    rows = [(number, line.strip().strip('"')) for number, line in lines]
    if rows and names.means(rows[0][1], names.LABELS):
        del rows[0]
    if all({*",;\t"} & {*text} for _, text in rows):
        raise InputError(f"{path} is empty or has several columns; save one label on each line")
    if not lines[-1][1].endswith("\n"):
        warnings.warn(last_line_note(path, kept=True), stacklevel=1)
    return typed_labels(path, [text for _, text in rows], [number for number, _ in rows])


def typed_labels(path: Path, cells: list[str], lines: Sequence[int], text: bool = False) -> Array:
    """Whole numbers if all the cells are, and otherwise text. An empty cell is None or empty.

    With `text` they are text in any case, as the training labels were.
    """
    counts = Counter(filter(None, cells))
    decimal = decimal_mark(counts) or "."
    numbers = {cell: to_number(cell, decimal) for cell in counts}
    words = [cell for cell, number in numbers.items() if number is None]
    among_numbers = len(words) < len(counts) and all(is_missing(w) or counts[w] == 1 for w in words)
    for cell, number in () if text else numbers.items():
        if number is None:
            is_summary = counts[cell] == 1 and cell.casefold().rstrip(":") in _SUMMARIES
            fine = not is_summary and not among_numbers
        else:
            fine = number % 1 == 0 or (bool(words) and not among_numbers and number == number)
        if not fine:
            raise InputError(
                f"line {lines[cells.index(cell)]} of {path} has the label {checks.shown(cell)}, "
                "but labels are all whole numbers or all names of classes; correct or delete it"
            )
    # 1, +1 and 1.0 are one number, but 01 and 1 are two codes.
    alike: dict[str, object] = {}
    for cell, number in numbers.items():
        if number is None:
            alike[unicodedata.normalize("NFC", cell)] = (
                unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
            )
        else:
            alike[re.sub(r"^\+|[.,]0*(e\+00)?$", "", unicodedata.normalize("NFKC", cell))] = number
    uses = Counter(alike.values())
    if twins := sorted(cell for cell, meaning in alike.items() if uses[meaning] > 1):
        warnings.warn(
            f"The labels {names.listed(twins)} in {path.name} differ only in letter case or in how "
            "they are written, and count as different classes.",
            stacklevel=1,
        )
    if text or words or twins or any(abs(number or 0) > 2**53 for number in numbers.values()):
        return labels_from(path, cells)
    whole = {cell: int(number or 0) for cell, number in numbers.items()}
    return np.array([whole.get(cell) for cell in cells])


def lacking(y: Array) -> Array:
    """Which labels are empty: None, NaN or no text."""
    if y.dtype.kind in "OU":
        return np.isin(y.astype(str), ["", "None"] if y.dtype.kind == "O" else [""])
    return np.isnan(y) if y.dtype.kind == "f" else np.zeros(y.shape, bool)


def minus_one_is_no_class(training: Array) -> bool:
    """Whether the classes count from 0 up, so that −1 marks a row without one. ±1 are classes."""
    if training.dtype.kind not in "ifu":
        return False
    return bool(training.min(initial=0) >= -1 and np.unique(training[training >= 0]).size > 1)
