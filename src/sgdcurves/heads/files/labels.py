"""Labels in text, rows that have none, and the training and held-out parts of a data set."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import stored
from sgdcurves.heads.files.feature_file import check_recipes
from sgdcurves.heads.files.stored import labels_from
from sgdcurves.tables import names
from sgdcurves.tables.cells import decimal_mark, is_missing, to_number
from sgdcurves.tables.text import last_line_note, numbered_lines

OTHER = "other"  # the part of rows that are marked for none
ALL_PARTS = (*names.PARTS, OTHER)
READINGS = ("refuse", "keep", "clean")

_KEEP, _CLEAN = "--ambiguous-labels keep", "--ambiguous-labels clean"
_MARKS = (-1, -100)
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
    alike = {
        re.sub(r"^\+|[.,]0*(e\+00)?$", "", unicodedata.normalize("NFKC", cell)): number
        for cell, number in numbers.items()
        if number is not None
    }
    uses = Counter(alike.values())
    if twins := sorted(cell for cell, meaning in alike.items() if uses[meaning] > 1):
        warnings.warn(
            f"The labels {names.listed(twins)} in {path.name} are one number written in "
            "different ways, and count as different classes.",
            stacklevel=1,
        )
    if text or words or twins or any(abs(number or 0) > 2**53 for number in numbers.values()):
        return labels_from(path, cells)
    whole = {cell: int(number or 0) for cell, number in numbers.items()}
    return np.array([whole.get(cell) for cell in cells])


def as_written(cells: Sequence[Any]) -> Array:
    """Cells as text, with an empty one for None or NaN. No cell is padded to the longest."""
    return np.array(["" if c is None or c != c else str(c) for c in cells], dtype=object)


def lacking(y: Array) -> Array:
    """Which labels are empty: None, NaN or no text."""
    if y.dtype.kind == "O":
        return as_written(y.tolist()) == ""
    if y.dtype.kind == "U":
        return y == ""
    return np.isnan(y) if y.dtype.kind == "f" else np.zeros(y.shape, bool)


def marked(y: Array) -> Array:
    """Which labels are −1 or −100, by which scikit-learn and PyTorch mark a row without one."""
    if y.dtype.kind in "OU":
        return np.isin(y.astype(str), [form.format(m) for m in _MARKS for form in ("{}", "{}.0")])
    return np.isin(y, _MARKS) if y.dtype.kind in "if" else np.zeros(y.shape, bool)


class Part(NamedTuple):
    """The training, test, validation or other rows of a data set."""

    name: str  # one of ALL_PARTS
    x: Array
    y: Array
    details: Mapping[str, Array] = {}  # for each row, by role: row, id, group, text or file
    columns: Sequence[str] = ()  # of a table, if each holds one feature
    named: bool = False  # whether those are a header's names, each its own
    recipe: dict[str, Any] | None = None  # of the features that `embed` made

    @property
    def rows(self) -> Array:
        """Each row's number in its source, from 0."""
        return self.details.get("row", np.arange(len(self.x)))

    def only(self, kept: Array) -> "Part":
        if kept.all():
            return self
        pieces = zip(stored.row_chunks(self.x), stored.row_chunks(kept, like=self.x), strict=True)
        shape = int(kept.sum()), self.x.shape[1]
        x = stored.spooled((rows[own] for rows, own in pieces), self.x.dtype, shape)
        y = self.y[kept]
        details = {role: own[kept] for role, own in {**self.details, "row": self.rows}.items()}
        y = np.array(y.tolist()) if y.dtype.kind == "O" else y
        return self._replace(x=x, y=y, details=details)


def parts_marked(path: Path, name: str, marks: Array, quietly: bool = False) -> Array:
    """Each row's part, by a column such as split or is_test."""
    known, places = np.unique(marks.astype(str), return_inverse=True)
    parts = np.array([names.marked_part(name, mark) or OTHER for mark in known.tolist()])[places]
    if not quietly and "train" in parts and (parts != "train").any():
        counts = ", ".join(f"{(parts == p).sum():,} {p}" for p in names.PARTS if p in parts)
        rest = f"; {(parts == OTHER).sum():,} others are in no part" if OTHER in parts else ""
        _say(f"{checks.shown(name)} divides the rows of {path.name}: {counts}{rest}.")
    return parts


def divided(path: Path, whole: Part, name: str, marks: Array, quietly: bool) -> Iterator[Part]:
    """The parts that these marks give. Without training rows, all train."""
    parts = parts_marked(path, name, marks, quietly)
    parts = parts if "train" in parts else np.full(len(parts), "train")
    return (whole.only(parts == part)._replace(name=part) for part in ALL_PARTS if part in parts)


def with_labels(
    path: Path, parts: Iterator[Part], ambiguous: str, keep_marks: bool
) -> Iterator[Part]:
    """The labelled training rows, and then those of each held-out part that has any.

    `ambiguous` is one of READINGS. `keep_marks` settles −1 and −100 alone, as classes.
    """
    checks.choice("ambiguous_labels", ambiguous, READINGS)
    classes, recipe, spellings = None, None, dict[str, str]()
    for part in (part for part in parts if part.name != OTHER):
        check_recipes(recipe := recipe or part.recipe, part.recipe, path)
        if part.y.ndim != 1:  # refused later, with advice
            yield part
            continue
        absent = _unlabelled(path, part, classes, "keep" if keep_marks else ambiguous)
        if absent.all():
            if classes is None:
                raise InputError(f"no row of {path} has a label; pick other labels with --y")
            _say(f"The {part.name} rows of {path.name} are unlabelled, and are not used.")
            continue
        if absent.any():
            _say(
                f"{absent.sum():,} of the {absent.size:,} {part.name} rows of {path.name} are "
                "unlabelled, and are left out."
            )
        part = part.only(~absent)
        if part.y.dtype.kind == "U" and ambiguous != "keep":
            part = part._replace(y=_spelt_alike(path, part.y, spellings, ambiguous == "clean"))
        if classes is None:
            classes = np.unique(part.y) if part.y.dtype.kind in "biufU" else np.array([])
        elif classes.size and not {*classes.tolist()} & {*part.y.tolist()}:
            raise InputError(
                f"no label of the {part.name} rows of {path} is a training label: they have "
                f"{names.listed(np.unique(part.y))}, not {names.listed(classes)}; label both "
                "alike, or hold out training rows with --test 0.1"
            )
        yield part


def _unlabelled(path: Path, part: Part, classes: Array | None, reading: str) -> Array:
    """The rows without a label. `classes` are the training part's, unless this is that part."""
    absent, marks = lacking(part.y), marked(part.y)
    trained_on = classes is not None and marked(classes).any()
    if not marks.any() or (reading == "keep" and trained_on):
        return absent
    if (absent | marks).all():
        return absent | marks
    found, others = (
        np.unique(as_written(part.y[rows].tolist())) for rows in (marks, ~marks & ~absent)
    )
    # ±1 are two classes, and so is −1 on a scale that goes on below zero.
    on_a_scale = any(label.startswith("-") for label in others)
    plain = on_a_scale or (len(others) == 1 and all(float(mark) == -1 for mark in found))
    if reading == "keep" or (plain if classes is None else trained_on):
        return absent
    if reading == "clean":
        return absent | marks
    raise InputError(
        f"{marks.sum():,} of the {part.name} rows of {path} have the label {float(found[0]):g}; "
        f"if that is a class, add {_KEEP}, and if it means unlabelled, add {_CLEAN}"
    )


def _spelt_alike(path: Path, y: Array, spellings: dict[str, str], merge: bool) -> Array:
    """Refuse, or else merge, labels that differ only in letter case or in their spaces."""
    known, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    usual = known.tolist()
    for place in np.argsort(-counts, kind="stable"):
        label = usual[place]
        usual[place] = spellings.setdefault(folded(label), label)
        if usual[place] != label and not merge:
            raise InputError(
                f"the labels {usual[place]!r} and {label!r} in {path} differ only in letter case "
                f"or in their spaces; if they are different classes, add {_KEEP}, and to merge "
                f"them, add {_CLEAN}"
            )
    return np.array(usual)[places]


def folded(label: str) -> str:
    """A label without its letter case, and with one plain space between its words."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().replace("\u200b", " ").split())


def _say(note: str) -> None:
    warnings.warn(note, stacklevel=1)
