"""Labels in text, rows that have none, and the training and held-out parts of a data set."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import stored
from sgdcurves.heads.files.stored import Pair, labels_from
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


class Part(NamedTuple):
    name: str  # one of names.PARTS
    x: Array
    y: Array

    def only(self, kept: Array) -> "Part":
        if kept.all():
            return self
        pieces = zip(stored.row_chunks(self.x), stored.row_chunks(kept, like=self.x), strict=True)
        shape = int(kept.sum()), self.x.shape[1]
        x = stored.spooled((rows[own] for rows, own in pieces), self.x.dtype, shape)
        y = self.y[kept]
        return Part(self.name, x, np.array(y.tolist()) if y.dtype.kind == "O" else y)


def divided(path: Path, whole: Part, name: str, marks: Array) -> Iterator[Part]:
    """The parts that a column such as split or is_test marks out."""
    known, places = np.unique(marks, return_inverse=True)
    parts = np.array([names.marked_part(name, mark) for mark in known.tolist()])[places]
    if "train" not in parts or (parts == "train").all():
        yield whole
        return
    counts = ", ".join(f"{(parts == part).sum():,} {part}" for part in names.PARTS if part in parts)
    rest = f"; {(parts == '').sum():,} others are left out" if "" in parts else ""
    _say(f"{checks.shown(name)} divides the rows of {path.name}: {counts}{rest}.")
    for part in names.PARTS:
        if part in parts:
            yield whole.only(parts == part)._replace(name=part)


def with_labels(path: Path, parts: Iterator[Part], keep_minus_one: bool) -> Iterator[Pair]:
    """The labelled training rows, and then those of each held-out part that has any."""
    classes, drop_minus_one = None, False
    for part in parts:
        if part.y.ndim != 1:  # refused later, with advice
            yield part.x, part.y
            continue
        absent = lacking(part.y)
        given = np.array(part.y[~absent].tolist()) if part.y.dtype.kind == "O" else part.y[~absent]
        if classes is None:
            drop_minus_one = not keep_minus_one and minus_one_is_no_class(given)
        # A held-out part may be marked with −1 throughout, even where the classes are named.
        marked = classes is not None and given.dtype.kind == "U" and "-1" not in classes
        minus_one = np.zeros_like(absent)
        if given.dtype.kind in "ifU" and (drop_minus_one or marked):
            minus_one[~absent] = given == ("-1" if given.dtype.kind == "U" else -1)
        sign = "the label -1" if minus_one.any() else "an empty label"
        if (absent := absent | minus_one).all():
            if classes is None:
                raise InputError(f"no row of {path} has a label; pick other labels with --y")
            _say(f"The {part.name} rows of {path.name} are unlabelled ({sign}), and are not used.")
            continue
        if absent.any():
            _say(
                f"{absent.sum():,} of the {absent.size:,} {part.name} rows of {path.name} have "
                f"{sign}, "
                "so they count as unlabelled and are left out."
                + " If -1 is a class, name it in --keep-classes."
                * bool(minus_one.any())
            )
        part = part.only(~absent)
        if classes is None:
            classes = np.unique(part.y) if part.y.dtype.kind in "biufU" else np.array([])
        elif classes.size and not {*classes.tolist()} & {*part.y.tolist()}:
            raise InputError(
                f"no label of the {part.name} rows of {path} is a training label: they have "
                f"{names.listed(np.unique(part.y))}, not {names.listed(classes)}; label both "
                "alike, "
                "or hold out training rows with --test 0.1"
            )
        yield part.x, part.y


def _say(note: str) -> None:
    warnings.warn(note, stacklevel=1)
