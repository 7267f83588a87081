"""What a training script printed.

A line's shape is the line with each run of digits cut to one 0, unless it is part of a word such
as top5. A log has few shapes, so Python parses those, and NumPy cuts out the numbers.
"""

import contextlib
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.line_parser import BAR_COUNT, IN_BAR, LABEL, TOTAL, VALUE, fields_of
from sgdcurves.forecast.logs.log import Log, is_measure, is_score, sparse_log
from sgdcurves.forecast.logs.steps import is_bookkeeping
from sgdcurves.tables.cells import to_number, values_of
from sgdcurves.tables.reader import EXACT
from sgdcurves.tables.text import (
    COLOUR_CODE,
    MOST_LINE_CHARACTERS,
    last_line_note,
    numbered_lines,
    open_text,
)

MOST_NUMBERS = 30_000_000
BLOCK_CHARACTERS = 1 << 18  # so that a block's arrays stay in the cache
_MOST_NAMES_SEEN, _MOST_NAMES_KEPT = 200_000, 1000
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}

_Found = dict[tuple[int, str], tuple[Array, Array]]  # each kind and name's lines and cells

_WIDEST_NUMBER = 32
_IN_WORDS = np.array([chr(code).isalpha() or chr(code) in "_@" for code in range(128)] + [False])
_JOINS = np.array([chr(code) in "-./" for code in range(129)])
_MOST_JOINS = 3


def read_text_log(path: Path) -> Log:
    """Each line is a row, and each name that stands before a number is a column."""
    log = Log({}, printed=True)
    found = _without_settings(_found(path, log.cautions))
    read = {
        key: cache(partial(_column, path, key[1], *own))
        for key, own in found.items()
        if key[0] != LABEL
    }
    log.totals = {name: own for (kind, name), own in read.items() if kind == TOTAL}
    log.columns = {name: own for (kind, name), own in read.items() if kind in (VALUE, BAR_COUNT)}
    log.texts = {name: own[1].copy for (kind, name), own in found.items() if kind == VALUE}
    # A bar shows running means, so it counts only for what is not printed elsewhere; and where
    # each epoch has a bar, only its last state does.
    full = pd.Index([])
    for kind, name in read:
        if kind == BAR_COUNT and "epoch" in log.columns and name in log.totals:
            count = log.sound(name)
            full = count.index[count == log.totals[name]().reindex(count.index)]
    for (kind, name), own in read.items():
        if kind == IN_BAR and name not in log.columns:
            log.columns[name] = partial(_at, own, full) if full.size > 1 else own
    for name in filter(is_score, log.columns.keys() & log.totals.keys()):  # Accuracy: 980/1000
        log.columns[name] = partial(_share, log.columns[name], log.totals[name])
    labels = defaultdict(list)
    for (kind, name), (lines, _) in found.items():
        if kind == LABEL:
            labels[name.partition("\n")[0]].append(pd.Series(name.partition("\n")[2], lines))
    log.labels = {name: pd.concat(own).groupby(level=0).first() for name, own in labels.items()}
    return log


def _found(path: Path, cautions: list[str]) -> _Found:
    keys: dict[tuple[int, str], int] = {}
    blocks, line, count = list[Numbers](), 1, 0

    def code_of(kind: int, name: str) -> int:
        if len(keys) < _MOST_NAMES_SEEN:
            return keys.setdefault((kind, name), len(keys))
        return keys.get((kind, name), _MOST_NAMES_SEEN)

    with open_text(path, errors="replace") as file:
        while text := file.read(BLOCK_CHARACTERS) + file.readline(MOST_LINE_CHARACTERS):
            plain = COLOUR_CODE.sub("", text) if "\x1b" in text else text
            own = numbers_in(plain.replace("\xa0", " ").replace("−", "-"), code_of)
            blocks.append(own._replace(lines=(own.lines + line).astype(np.int32)))
            line, count = line + text.count("\n"), count + own.codes.size
            if count > MOST_NUMBERS:
                raise InputError(
                    f"{path} is past the limit of {MOST_NUMBERS:,} named numbers; keep only the "
                    "lines of the metric, as with grep"
                )
    if not count:
        return {}
    codes, lines, cells = (np.concatenate(part) for part in zip(*blocks, strict=True))
    if lines[-1] == line:
        cautions.append(last_line_note(path, kept=True))
    counts = np.bincount(codes, minlength=len(keys))[: len(keys)]
    # What is printed once is a banner, but for the mark of a Trainer's summary.
    repeated = np.flatnonzero((counts > 1) | [name == "train_runtime" for _, name in keys])
    kept = np.sort(repeated[np.argsort(-counts[repeated], kind="stable")][:_MOST_NAMES_KEPT])
    ranks = np.full(_MOST_NAMES_SEEN + 1, kept.size, np.uint16)
    ranks[kept] = np.arange(kept.size)
    groups = np.split(np.argsort(ranks[codes], kind="stable"), np.cumsum(counts[kept]))
    names = [*keys]
    return {names[code]: (lines[own], cells[own]) for code, own in zip(kept, groups, strict=False)}


def _without_settings(found: _Found) -> _Found:
    """Before the first metric, a line that is further on than the run's start gives its length."""
    begins = min((own[0][0] for (_, name), own in found.items() if is_measure(name)), default=0)
    settings = []
    for (kind, name), (lines, cells) in found.items():
        early = int(np.searchsorted(lines, begins))
        if kind == VALUE and is_bookkeeping(name) and 0 < early < lines.size:
            *before, first = (to_number(c.decode("latin-1"), ".") or 0 for c in cells[: early + 1])
            settings += lines[:early][np.array(before) > first].tolist()
    if not settings:
        return found
    kept = {key: ~np.isin(lines, settings) for key, (lines, _) in found.items()}
    return {
        key: (lines[kept[key]], cells[kept[key]])
        for key, (lines, cells) in found.items()
        if kept[key].any()
    }


def _column(path: Path, name: str, lines: Array, cells: Array) -> pd.Series:
    letters = np.insert(cells.view(np.uint8).reshape(cells.size, -1), cells.itemsize, ord("\n"), 1)
    with contextlib.suppress(ValueError, OverflowError):  # pandas is faster than astype
        text = io.BytesIO(letters.tobytes().replace(b"\0", b""))
        plain = pd.read_csv(
            text, sep="\t", header=None, dtype=float, skip_blank_lines=False, **EXACT
        )
        return _once_a_line(plain[0].to_numpy(), lines)
    texts = [cell.decode("latin-1") for cell in cells.tolist()]
    scales = np.array([_SCALES.get(text[-1:], 1) for text in texts])
    texts = [text.rstrip("kKMB") for text in texts]
    values = values_of(path, name, texts, lines.tolist(), "." if is_bookkeeping(name) else None)
    return _once_a_line(np.array(values) * scales, lines)


def _once_a_line(values: Array, lines: Array) -> pd.Series:
    first = np.diff(lines, prepend=0) > 0
    return pd.Series(values[first], lines[first].astype(np.int64))


def _at(read: Any, rows: pd.Index) -> pd.Series:
    return read()[read().index.isin(rows)]


def _share(read: Any, totals: Any) -> pd.Series:
    return read() / totals().reindex(read().index, fill_value=1)


def read_with_pattern(path: Path, pattern: str, metric: str) -> Log:
    """Each match is a row, and each named group a column. Plain groups are a step and a value."""
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"--pattern is not a regular expression ({error}); correct it") from None
    groups = dict(expression.groupindex)
    if not groups and expression.groups in (1, 2):
        groups = (
            {"step": 1, metric or "value": 2} if expression.groups == 2 else {metric or "value": 1}
        )
    if not groups:
        raise InputError(
            r"--pattern must name its groups, as in 'it (?P<step>\d+) L (?P<loss>\S+)', or have "
            "one for the value, or two for the step and the value"
        )
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    row, number, line, cautions = 0, 0, "", []
    for number, line in numbered_lines(path, errors="replace"):
        for match in expression.finditer(COLOUR_CODE.sub("", line)):
            row += 1
            for name, group in groups.items():
                if text := (match[group] or "").strip().rstrip(",;"):
                    value = to_number(text, ".")
                    if value is None and isinstance(next(iter(values[name].values()), None), float):
                        raise InputError(
                            f"in line {number} of {path}, --pattern takes {checks.shown(text)} for "
                            f"{name}, which is not a number like the others; narrow that group"
                        )
                    values[name][row] = text if value is None else value
            cautions = [] if line.endswith("\n") else [last_line_note(path, kept=True)]
    log = sparse_log(values, cautions)
    if not log.columns:
        raise InputError(f"--pattern finds no number in {path}; check it against a line of the log")
    log.printed = True
    return log


class Numbers(NamedTuple):
    """For each number of a text: its name's code, its line counted from 0, and its characters."""

    codes: Array
    lines: Array
    cells: Array


def numbers_in(text: str, code_of: Callable[[int, str], int]) -> Numbers:
    encoding, unit = ("ascii", np.uint8) if text.isascii() else ("utf-32-le", np.uint32)
    padded = f"\n\n{text}\n{' ' * _WIDEST_NUMBER}"
    letters = np.frombuffer(padded.encode(encoding, "replace"), unit)
    places, shaped = _shaped(letters)
    starts = np.flatnonzero(shaped == ord("\n"))[1:-1] + 1
    lines = shaped.tobytes().decode(encoding).split("\n")[2:-1]
    numbering: dict[str, int] = defaultdict(itertools.count().__next__)
    shape = np.fromiter(map(numbering.__getitem__, lines), np.intp, len(lines))
    fields = [fields_of(line) for line in numbering]
    table = [(code_of(f.kind, f.name), f.start, f.end) for own in fields for f in own]
    code, start, end = np.array(table, np.int64).reshape(-1, 3).T
    sizes = np.array([len(own) for own in fields])
    line = np.repeat(np.arange(shape.size), sizes[shape])
    # The fields of each line's shape, one line after another.
    field = np.arange(line.size) + (np.cumsum(sizes)[shape] - np.cumsum(sizes[shape]))[line]
    first = places[starts[line] + start[field]]
    lengths = places[starts[line] + end[field]] - first
    width = int(np.clip(lengths.max(initial=1), 1, _WIDEST_NUMBER))
    windows = np.ndarray(letters.size - width, f"S{width}", letters.astype(np.uint8), strides=1)
    cells = windows[first]
    cells.view(np.uint8)[:] *= (
        np.tri(width + 1, width, -1, np.uint8).take(lengths, 0, mode="clip").ravel()
    )
    kept = slice(None) if lengths.max(initial=0) <= width else lengths <= width
    return Numbers(code.astype(np.int32)[field][kept], line[kept], cells[kept])


def _shaped(letters: Array) -> tuple[Array, Array]:
    """The places of the characters that stay in the shapes, and those characters."""
    digit = letters - letters.dtype.type(ord("0")) < 10
    edges = np.flatnonzero(digit[1:] != digit[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    last = letters[starts - 1]
    in_word, joins = _IN_WORDS.take(last, mode="clip"), _JOINS.take(last, mode="clip")
    in_word |= joins & _IN_WORDS.take(letters[starts - 2], mode="clip")
    joined = joins[1:] & (ends[:-1] + 1 == starts[1:])
    for _ in range(_MOST_JOINS):  # as in mAP50-95
        in_word[1:] |= joined & in_word[:-1]
    kept, shaped = ~digit, letters.copy()
    kept[starts], shaped[starts[~in_word]] = True, ord("0")
    lengths = (ends - starts)[in_word]
    kept[np.repeat(ends[in_word] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())] = True
    places = np.flatnonzero(kept)
    return places, shaped[places]
