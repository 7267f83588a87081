"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_MISSING = {"", "-", "na", "n/a", "#n/a", "<na>", "none", "null"}
_TENSOR = re.compile(r"tensor\(([^,()]+)(?:,.*)?\)")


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
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def to_number(cell: str, decimal: str) -> float | None:
    """The cell's value, or None if it is not a number. "50%" is 0.5."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    if wrapped := _TENSOR.fullmatch(text):
        text = wrapped[1]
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


def value_of(cell: str, decimal: str) -> float | None:
    """Like `to_number`, with NaN for a cell that says it has no value."""
    return math.nan if is_missing(cell) else to_number(cell, decimal)
