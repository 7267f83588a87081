"""Numbers as people and spreadsheets write them."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from sgdcurves import checks
from sgdcurves.errors import InputError

_MISSING = {"", "-", "na", "n/a", "#n/a", "<na>", "none", "null"}
_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = re.compile(r"-?\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?", re.ASCII)
_SHORT = re.compile(r"-?\d{1,30}(?:\.\d{0,30})?(?:[eE][-+]?0?\d\d?)?", re.ASCII)
_MAY_BE_A_NUMBER = re.compile(r"\d|nan|inf", re.IGNORECASE)
_NOT_PLAIN = re.compile(r"[^-+.\deE]", re.ASCII)
# How NumPy, PyTorch, JAX and TensorFlow print a number, or a list of them.
WRAPPER = (
    r"(?:(?:np|numpy|torch|jnp|tf)\.)?"
    r"(?i:tensor|(?:device)?array|b?float\d*|u?int\d*|decimal)\("
)
_WRAPPED = re.compile(rf"{WRAPPER}['\[]*+([^,()'\]]++)['\]]*+(?:, *[a-z_]+=.*)?\)")
_LIST_START = re.compile(rf"(?:{WRAPPER})?\[[\s\[]*+(?:{WRAPPER})?[-+]?\.?\d")
_LIST_MARKS = re.compile(rf"{WRAPPER}|\b(?:dtype|device|grad_fn)=[^,)]*+|[\[\](),]")


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{digits}|nan|inf|infinity)", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    if _PLAIN.fullmatch(cell) or not _MAY_BE_A_NUMBER.search(cell):
        return bool(_PLAIN.fullmatch(cell))
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def to_number(cell: str, decimal: str) -> float | None:
    """The cell's value, or None if it is not a number. "50%" is 0.5."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    if wrapped := _WRAPPED.fullmatch(text):
        text, decimal = wrapped[1], "."
    digits = text.removesuffix("%").rstrip()
    if not _SPELLINGS[decimal].fullmatch(digits):
        return None
    return float(digits.translate(_TO_PLAIN[decimal])) / (1 if digits == text else 100)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove, or None if none proves one: 1,234 reads both ways."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        readings = [mark for mark in votes if to_number(cell, mark) is not None]
        if len(readings) == 1:
            votes[readings[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def mark_of(path: Path, cells: Sequence[str], lines: Sequence[int]) -> str | None:
    """Like `decimal_mark`, but a comma that may be either is refused."""
    if mark := decimal_mark(cell for cell in cells if "," in cell or "." in cell):
        return mark
    for line, cell in zip(lines, cells, strict=True):
        if "," in cell and to_number(cell, ".") != to_number(cell, ","):
            raise InputError(
                f"line {line} of {path} has {cell}, whose comma may mark decimals or thousands; "
                "save the numbers with a decimal point and no grouping"
            )
    return None


def value_of(cell: str, decimal: str) -> float | None:
    """Like `to_number`, with 1 and 0 for truth, and NaN for a cell that says it has no value."""
    if (number := to_number(cell, decimal)) is not None:
        return number
    return math.nan if is_missing(cell) else _TRUTH.get(cell.strip().lower())


def values_of(
    path: Path, name: object, cells: Sequence[str], lines: Sequence[int], decimal: str | None
) -> list[float]:
    """A column's values, with NaN for blanks. Any other text is refused with its line."""
    if decimal != "," and not _NOT_PLAIN.search("".join(cells)):
        with contextlib.suppress(ValueError):
            return [float(cell or "nan") for cell in cells]
    decimal = decimal or mark_of(path, cells, lines) or "."
    values = [value_of(cell, decimal) for cell in cells]
    if None in values and (own := decimal_mark(cells)):  # columns may differ in their marks
        values = [value_of(cell, own) for cell in cells]
    if None in values:
        row = values.index(None)
        raise not_a_number(path, lines[row], name, cells[row])
    return values  # type: ignore[return-value]


def rounding_error(cells: Iterable[str]) -> float:
    """The most by which one of these numbers may have been rounded, to decimals or to digits."""
    texts = (cell.strip().replace(",", ".") for cell in cells)
    numbers = [Decimal(text) for text in texts if _SHORT.fullmatch(text)]
    if not numbers:
        return 0.0
    # Trailing zeros may have been dropped, so the fullest number shows the format.
    place = min(int(number.as_tuple().exponent) for number in numbers)
    if (digits := max(len(number.as_tuple().digits) for number in numbers)) > 1:
        place = max(place, max(map(abs, numbers)).adjusted() - digits + 1)
    return 10.0**place / 2


def lacks_decimals(texts: Sequence[str]) -> bool:
    """Whether the last stops short of the decimals that all the others end in."""
    *before, own = (len(text.rpartition(".")[2]) * ("." in text) for text in texts)
    if len(before) < 3 or min(before) < max(before) or texts[-1][-1:] not in "0123456789.e-":
        return False
    # Where trailing zeros are dropped, one number in ten is a digit short.
    return own < before[0] - (not any(text.endswith("0") or "e" in text[-4:] for text in texts))


def not_a_number(path: Path, line: int, name: object, cell: object) -> InputError:
    return InputError(
        f"line {line} of {path} has {checks.shown(cell)} in column {checks.shown(name)}, "
        "which is not a finite number like the others; correct or delete it"
    )


def is_list(cell: str) -> bool:
    """Whether the cell is a printed list of numbers, such as [1, 2] or tensor([1., 2.])."""
    return bool(_LIST_START.match(cell))


def list_items(cell: str) -> list[str]:
    if "(" in cell:
        return _LIST_MARKS.sub(" ", cell).split()
    return cell.replace("[", " ").replace("]", " ").replace(",", " ").split()
