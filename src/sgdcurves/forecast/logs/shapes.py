"""Cutting the numbers out of many printed lines at once.

A line's shape is the line with each run of digits cut to one 0, unless it is part of a word such
as top5. A log has few shapes, so Python parses those, and NumPy cuts out the numbers.
"""

import itertools
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sgdcurves.arrays import Array
from sgdcurves.forecast.logs.line_parser import fields_of, wording_of

_WIDEST_NUMBER, _MOST_JOINS = 32, 3
_IN_WORDS = np.array([bytes([code]).isalpha() or code in b"_@" for code in range(256)])
_JOINS = np.array([code in b"-./" for code in range(256)])
_DIGITS = re.compile(r"[0-9]+")
_CUT = 0xFF  # which UTF-8 never holds


class Numbers(NamedTuple):
    """For each number of a text: its name's code, its line counted from 0, and its characters."""

    codes: Array
    lines: Array
    cells: Array  # padded with zero bytes up to a line end


def numbers_in(
    text: str, code_of: Callable[[tuple[int, str]], int], wording_code: Callable[[str], int]
) -> tuple[Numbers, Array]:
    """The numbers, and the code of each line's wording."""
    letters = np.frombuffer(f"\n\n{text}\n{' ' * (_WIDEST_NUMBER + 1)}".encode(), np.uint8)
    shaped, cut_before = _shaped(letters)
    lines = shaped.split(b"\n")[2:-1]
    numbering: dict[bytes, int] = defaultdict(itertools.count().__next__)
    shape = np.fromiter(map(numbering.__getitem__, lines), np.intp, len(lines))
    shapes, fields = [], list[tuple[int, ...]]()
    for raw in numbering:
        line = raw.decode()
        runs = [run.start() for run in _DIGITS.finditer(line)]
        own = {code_of((field.kind, field.name)): field for field in fields_of(line)}
        wording = wording_code(wording_of(line) if own else "")
        shapes.append((len(raw) + 1, len(runs), len(own), len(fields), wording))
        offsets: Any = range(len(raw) + 1)  # of each character, in bytes
        if own and not line.isascii():
            offsets = np.flatnonzero(np.frombuffer(raw + b" ", np.uint8) >> 6 != 2)
        fields += (
            (code, offsets[start], offsets[end], bisect_left(runs, start), bisect_left(runs, end))
            for code, (_, _, start, end) in own.items()
        )
    size, run_count, field_count, first_field, worded = np.array(shapes, np.int32).T.take(shape, 1)
    # The fields of each line's shape, one line after another.
    row = np.repeat(np.arange(size.size), field_count)
    field = np.arange(row.size) + (first_field - _sums_before(field_count)[:-1]).take(row)
    code, start, end, start_run, end_run = (
        np.array(fields, np.int32).reshape(-1, 5).T.take(field, 1)
    )
    place, run = _sums_before(size).take(row) + 2, _sums_before(run_count).take(row)
    first = place + start + cut_before.take(run + start_run)
    lengths = place + end + cut_before.take(run + end_run) - first
    width = 1 + int(min(lengths.max(initial=0), _WIDEST_NUMBER))
    cells = np.ndarray(letters.size - width, f"S{width}", letters, strides=1)[first]
    cells.view(np.uint8)[:] *= (
        np.tri(width, k=-1, dtype=np.uint8).take(lengths, 0, mode="clip").ravel()
    )
    cells.view(np.uint8)[width - 1 :: width] = ord("\n")
    kept = slice(None) if lengths.max(initial=0) < width else lengths < width
    numbers = Numbers(code[kept].copy(), row.astype(np.int32)[kept], cells[kept])
    return numbers, worded.copy()


def _sums_before(counts: Array) -> Array:
    sums = np.zeros(counts.size + 1, np.int32)
    np.cumsum(counts, dtype=np.int32, out=sums[1:])
    return sums


def _shaped(letters: Array) -> tuple[bytes, Array]:
    """The shapes of the lines, and how many digits are cut before each run of them."""
    digit = letters - np.uint8(ord("0")) < 10
    edges = np.flatnonzero(digit[1:] != digit[:-1])
    last, starts, ends = letters.take(edges[::2]), edges[::2] + 1, edges[1::2] + 1
    in_word, joins = _IN_WORDS.take(last), _JOINS.take(last)
    in_word |= joins & _IN_WORDS.take(letters.take(starts - 2))
    joined = joins[1:] & (ends[:-1] + 1 == starts[1:])
    for _ in range(_MOST_JOINS):  # as in mAP50-95
        in_word[1:] |= joined & in_word[:-1]
    shaped, cut, words = (
        letters | digit * np.uint8(_CUT),
        ends - starts - 1,
        np.flatnonzero(in_word),
    )
    shaped[starts] = ord("0")
    lengths, cut[words] = cut[words] + 1, 0
    kept = np.repeat(ends[words] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    shaped[kept] = letters[kept]
    return shaped.tobytes().translate(None, bytes([_CUT])), _sums_before(cut)
