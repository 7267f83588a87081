"""What a training script printed.

A line's shape is the line with each run of digits cut to one 0, unless it is part of a word such
as top5. A log has few shapes, so Python parses those, and NumPy cuts out the numbers. Shapes with
the same words come from one print statement, and have one wording.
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
from sgdcurves.forecast.logs.line_parser import (
    BAR_COUNT,
    IN_BAR,
    LABEL,
    MEAN,
    TOTAL,
    VALUE,
    fields_of,
    wording_of,
)
from sgdcurves.forecast.logs.log import INITIAL, Log, is_rate, is_score, sparse_log
from sgdcurves.forecast.logs.steps import COUNTERS, EPOCHS, is_bookkeeping, named
from sgdcurves.tables.cells import lacks_decimals, to_number, values_of
from sgdcurves.tables.names import words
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
_MOST_NAMES_SEEN, _MOST_NAMES_KEPT, _TAIL_CHARACTERS = 200_000, 1000, 20_000
_LONGEST_CHANCE_RISE, _LATE_LINES = 5, 20
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}

_Found = dict[tuple[int, str], tuple[Array, Array]]  # each kind and name's lines and cells

_WIDEST_NUMBER = 32
_IN_WORDS = np.array([chr(code).isalpha() or chr(code) in "_@" for code in range(128)] + [False])
_JOINS = np.array([chr(code) in "-./" for code in range(129)])
_MOST_JOINS = 3


def read_text_log(path: Path) -> Log:
    """Each line is a row, and each name that stands before a number is a column."""
    log = Log({}, printed=True)
    found = _found(path, log)
    read = {
        key: cache(partial(_column, path, log, key[1], *own))
        for key, own in found.items()
        if key[0] != LABEL
    }
    log.totals = {name: own for (kind, name), own in read.items() if kind == TOTAL}
    log.means = {name: own for (kind, name), own in read.items() if kind == MEAN}
    log.columns = {name: own for (kind, name), own in read.items() if kind in (VALUE, BAR_COUNT)}
    log.texts = {name: own[1].copy for (kind, name), own in found.items() if kind == VALUE}
    for name in named(log, *COUNTERS, *EPOCHS):
        log.columns[name] = cache(partial(_without_strays, log, log.columns[name]))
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
            log.in_bars.add(name)
    for name in filter(is_score, log.columns.keys() & log.totals.keys()):  # Accuracy: 980/1000
        log.columns[name] = partial(_share, log.columns[name], log.totals[name])
    labels = defaultdict(list)
    for (kind, name), (lines, _) in found.items():
        if kind == LABEL:
            labels[name.partition("\n")[0]].append(pd.Series(name.partition("\n")[2], lines))
    log.labels = {name: pd.concat(own).groupby(level=0).first() for name, own in labels.items()}
    return log


def _found(path: Path, log: Log) -> _Found:
    """The numbers under each name. The lines' wordings and any caution go to `log`."""
    keys: dict[tuple[int, str], int] = {}
    wordings = {"": 0}
    blocks, worded, line, count = list[Numbers](), [np.zeros(1, np.int32)], 1, 0
    tail = ""
    with open_text(path, errors="replace") as file:
        while text := file.read(BLOCK_CHARACTERS) + file.readline(MOST_LINE_CHARACTERS):
            plain = COLOUR_CODE.sub("", text) if "\x1b" in text else text
            plain = plain.replace("\xa0", " ").replace("−", "-")
            tail = (tail + plain)[-_TAIL_CHARACTERS:]
            own, each = numbers_in(plain, partial(_code, keys), partial(_code, wordings))
            blocks.append(own._replace(lines=(own.lines + line).astype(np.int32)))
            worded.append(each[:-1])  # the last is of a line that has no end yet
            line, count = line + each.size - 1, count + own.codes.size
            if count > MOST_NUMBERS:
                raise InputError(
                    f"{path} is past the limit of {MOST_NUMBERS:,} named numbers; keep only the "
                    "lines of the metric, as with grep"
                )
    if not count:
        return {}
    log.wordings = pd.Categorical.from_codes(np.concatenate([*worded, each[-1:]]), [*wordings, "…"])
    numbers = Numbers(*(np.concatenate(part) for part in zip(*blocks, strict=True)))
    if numbers.lines[-1] == line:
        log.cut_rows = int(_is_cut(tail))
        log.cautions.append(last_line_note(path, kept=not log.cut_rows))
    end = np.searchsorted(numbers.lines, line + 1 - log.cut_rows)
    codes, lines, cells = (part[:end] for part in numbers)
    counts = np.bincount(codes, minlength=len(keys))[: len(keys)]
    # What is printed once is a banner, but for a rate and the mark of a Trainer's summary.
    wanted = counts > 1
    names = [*keys]
    for code in np.flatnonzero(counts == 1)[:_MOST_NAMES_KEPT]:
        wanted[code] = names[code][0] == VALUE and is_rate(INITIAL.sub("", names[code][1]))
    wanted |= [name == "train_runtime" for _, name in names] & (counts > 0)
    repeated = np.flatnonzero(wanted)
    kept = np.sort(repeated[np.argsort(-counts[repeated], kind="stable")][:_MOST_NAMES_KEPT])
    ranks = np.full(_MOST_NAMES_SEEN + 1, kept.size, np.uint16)
    ranks[kept] = np.arange(kept.size)
    groups = np.split(np.argsort(ranks[codes], kind="stable"), np.cumsum(counts[kept]))
    return {names[code]: (lines[own], cells[own]) for code, own in zip(kept, groups, strict=False)}


def _code(codes: dict[Any, int], key: Any) -> int:
    if len(codes) < _MOST_NAMES_SEEN:
        return codes.setdefault(key, len(codes))
    return codes.get(key, _MOST_NAMES_SEEN)


def _is_cut(text: str) -> bool:
    """Whether the last line stops short of the lines before it, in its fields or its decimals."""
    *earlier, last = text.split("\n")
    *shapes, shape = re.sub(r" +", "", re.sub(r"\d+", "0", text)).split("\n")
    if shape not in shapes:
        return any(other.startswith(shape) for other in shapes)
    alike = [line for line, own in zip(earlier, shapes, strict=True) if own == shape]
    return lacks_decimals([*alike, last])


def _without_strays(log: Log, read: Callable[[], pd.Series]) -> pd.Series:
    """A counter, without the lines that only look as if they had it: settings, samples of text.

    A wording counts if it is the commonest, holds a measure or keeps rising. Others must fit in
    among those.
    """
    counter = read()
    wording = log.wording(counter.index)
    if counter.empty or wording.min() == wording.max():
        return counter
    changes = counter.groupby(wording).diff()
    rises, falls, stays = (
        own.groupby(wording).transform("sum") for own in (changes > 0, changes < 0, changes == 0)
    )
    constant = (stays > 1) & (rises + falls == 0)  # as a process's number is
    records = (log.measured(counter.index) | (wording == wording.mode()[0])) & ~constant
    counts = records | (rises > _LONGEST_CHANCE_RISE + 3 * falls)
    if not counts.any():
        return counter
    before = counter.where(counts).ffill().fillna(-np.inf)
    after = counter.where(counts).bfill().fillna(before + counter[counts].diff().abs().max())
    above, below = counter >= before - 1, counter <= after + 1
    fits = (above & below).where(before <= after, above | below)
    return counter[counts | (fits.groupby(wording).transform("mean") > 0.5)]


def _breaks_off(log: Log, name: str, lines: Array, cells: Array) -> bool:
    """Whether its last line was cut inside this number, and other text went on from there."""
    assert log.wordings is not None
    *before, own = log.wordings[lines[-_LATE_LINES:]]
    if not before or own in before or not words(name):
        return False
    texts = [cell.decode("latin-1") for cell in cells[-_LATE_LINES:].tolist()]
    start, found, _ = before[-1].lower().partition(words(name)[-1])
    return bool(found) and own.lower().startswith(start + found) and lacks_decimals(texts)


def _column(path: Path, log: Log, name: str, lines: Array, cells: Array) -> pd.Series:
    if _breaks_off(log, name, lines, cells):
        log.cautions.append(f"Line {lines[-1]} breaks off in {name}, whose value is left out.")
        lines, cells = lines[:-1], cells[:-1]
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


def numbers_in(
    text: str, code_of: Callable[[tuple[int, str]], int], wording_code: Callable[[str], int]
) -> tuple[Numbers, Array]:
    """The numbers, and the code of each line's wording."""
    encoding, unit = ("ascii", np.uint8) if text.isascii() else ("utf-32-le", np.uint32)
    padded = f"\n\n{text}\n{' ' * _WIDEST_NUMBER}"
    letters = np.frombuffer(padded.encode(encoding, "replace"), unit)
    places, shaped = _shaped(letters)
    starts = np.flatnonzero(shaped == ord("\n"))[1:-1] + 1
    lines = shaped.tobytes().decode(encoding).split("\n")[2:-1]
    numbering: dict[str, int] = defaultdict(itertools.count().__next__)
    shape = np.fromiter(map(numbering.__getitem__, lines), np.intp, len(lines))
    fields = [fields_of(line) for line in numbering]
    table = [(code_of((f.kind, f.name)), f.start, f.end) for own in fields for f in own]
    code, start, end = np.array(table, np.int64).reshape(-1, 3).T
    sizes = np.array([len(own) for own in fields])
    wordings = (
        wording_of(line) if own else "" for line, own in zip(numbering, fields, strict=True)
    )
    worded = np.fromiter(map(wording_code, wordings), np.int32)[shape]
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
    return Numbers(code.astype(np.int32)[field][kept], line[kept], cells[kept]), worded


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
