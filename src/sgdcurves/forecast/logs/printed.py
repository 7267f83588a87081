"""What a training script printed.

Lines with the same words come from one print statement, and have one wording. A name that is
printed only once is no column, and a counter counts only in wordings that are records of the run.
"""

import contextlib
import io
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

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
)
from sgdcurves.forecast.logs.log import INITIAL, Log, is_rate, is_score, sparse_log
from sgdcurves.forecast.logs.shapes import Numbers, numbers_in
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
BLOCK_CHARACTERS = 1 << 19
_MOST_NAMES_SEEN, _MOST_NAMES_KEPT, _TAIL_CHARACTERS = 200_000, 1000, 20_000
_LONGEST_CHANCE_RISE, _LATE_LINES, _SHOWN_CELLS = 5, 20, 500
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}

_Found = dict[
    tuple[int, str], Callable[[], tuple[Array, bytes]]
]  # each kind and name's lines and cells


def read_text_log(path: Path) -> Log:
    """Each line is a row, and each name that stands before a number is a column."""
    log = Log({}, printed=True)
    found = _found(path, log)
    read = {
        key: cache(partial(_column, path, log, key[1], own))
        for key, own in found.items()
        if key[0] != LABEL
    }
    log.totals = {name: own for (kind, name), own in read.items() if kind == TOTAL}
    log.means = {name: own for (kind, name), own in read.items() if kind == MEAN}
    log.columns = {name: own for (kind, name), own in read.items() if kind in (VALUE, BAR_COUNT)}
    log.texts = {name: partial(_cells, own) for (kind, name), own in found.items() if kind == VALUE}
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
    for (kind, name), numbers in found.items():
        if kind == LABEL:
            labels[name.partition("\n")[0]].append(pd.Series(name.partition("\n")[2], numbers()[0]))
    log.labels = {name: pd.concat(own).groupby(level=0).first() for name, own in labels.items()}
    return log


def _found(path: Path, log: Log) -> _Found:
    """The numbers under each name. The lines' wordings and any caution go to `log`."""
    keys: dict[tuple[int, str], int] = {}
    wordings, counts = {"": 0}, np.zeros(_MOST_NAMES_SEEN + 1, int)
    blocks, worded, line, tail = list[Numbers](), [np.zeros(1, np.int32)], 1, ""
    with open_text(path, errors="replace") as file:
        while text := file.read(BLOCK_CHARACTERS) + file.readline(MOST_LINE_CHARACTERS):
            plain = COLOUR_CODE.sub("", text) if "\x1b" in text else text
            plain = plain.replace("\xa0", " ").replace("−", "-")
            tail = (tail + plain[-_TAIL_CHARACTERS:])[-_TAIL_CHARACTERS:]
            own, each = numbers_in(plain, partial(_code, keys), partial(_code, wordings))
            if len(text) >= MOST_LINE_CHARACTERS and not text.endswith("\n"):
                each = np.append(each, 0)  # an endless line is taken as several
            blocks.append(own._replace(lines=own.lines + line))
            worded.append(each[:-1])  # the last is of a line that has no end yet
            line += each.size - 1
            counts[: len(keys) + 1] += np.bincount(own.codes, minlength=len(keys) + 1)
            if counts[: len(keys) + 1].sum() > MOST_NUMBERS:
                raise InputError(
                    f"{path} is past the limit of {MOST_NUMBERS:,} named numbers; keep only the "
                    "lines of the metric, as with grep"
                )
    if not keys:
        return {}
    log.wordings = pd.Categorical.from_codes(np.concatenate([*worded, each[-1:]]), [*wordings, "…"])
    if (unfinished := blocks[-1].lines == line).any():
        log.cut_rows = int(_is_cut(tail))
        log.cautions.append(last_line_note(path, kept=not log.cut_rows))
        if log.cut_rows:
            np.subtract.at(counts, blocks[-1].codes[unfinished], 1)
            blocks[-1] = Numbers(*(part[~unfinished] for part in blocks[-1]))
    # What is printed once is a banner, but for a rate and the mark of a Trainer's summary.
    names, counts = [*keys], counts[: len(keys)]
    once = [code for code in np.flatnonzero(counts == 1) if _counts_alone(*names[code])]
    wanted = np.append(np.flatnonzero(counts > 1), once).astype(int)
    kept = np.sort(wanted[np.argsort(-counts[wanted], kind="stable")][:_MOST_NAMES_KEPT])
    if wanted.size > kept.size or len(keys) == _MOST_NAMES_SEEN:
        log.past_limit = (
            f"the log is past the limit of {_MOST_NAMES_KEPT:,} names, and the rarest are left "
            "out; keep only the lines of the metric, as with grep"
        )
    return {names[code]: partial(_numbers_of, blocks, code) for code in kept.tolist()}


def _counts_alone(kind: int, name: str) -> bool:
    return kind == VALUE and (
        name in ("train_runtime", "train_samples_per_second") or is_rate(INITIAL.sub("", name))
    )


def _numbers_of(blocks: list[Numbers], code: int) -> tuple[Array, bytes]:
    """The lines of one name, and its numbers as text, one to a line."""
    found = [(own, np.flatnonzero(own.codes == code)) for own in blocks]
    lines = np.concatenate([own.lines.take(at) for own, at in found], dtype=np.int64)
    cells = b"".join(own.cells.take(at).tobytes().translate(None, b"\0") for own, at in found)
    return lines, cells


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
    counter = read().replace([np.inf, -np.inf], np.nan)
    wording = log.wording(counter.index)
    if counter.empty or wording.min() == wording.max():
        return counter
    order = np.argsort(wording.to_numpy(), kind="stable")
    codes, changes = wording.to_numpy()[order], np.diff(counter.to_numpy()[order], prepend=np.nan)
    changes[1:][np.diff(codes) != 0] = np.nan
    rises, falls, stays = (
        np.bincount(codes, own) for own in (changes > 0, changes < 0, changes == 0)
    )
    constant = (stays > 1) & (rises + falls == 0)  # as a process's number is
    counting = rises > _LONGEST_CHANCE_RISE + 3 * falls
    commonest = np.bincount(codes).argmax()
    counting[commonest] |= ~constant[commonest]
    if not (counts := counting[wording]).all():
        counts |= log.measured(counter.index) & ~constant[wording]
    if counts.all() or not counts.any():
        return counter
    before = counter.where(counts).ffill().fillna(-np.inf)
    after = counter.where(counts).bfill().fillna(before + counter[counts].diff().abs().max())
    above, below = counter >= before - 1, counter <= after + 1
    fits = (above & below).where(before <= after, above | below)
    return counter[counts | (fits.groupby(wording).transform("mean") > 0.5)]


def _breaks_off(log: Log, name: str, lines: Array, text: bytes) -> bool:
    """Whether its last line was cut inside this number, and other text went on from there."""
    assert log.wordings is not None
    *before, own = log.wordings[lines[-_LATE_LINES:]]
    if not before or own in before or not words(name):
        return False
    start, found, _ = before[-1].lower().partition(words(name)[-1])
    alike = bool(found) and own.lower().startswith(start + found)
    return alike and lacks_decimals(text.decode().rsplit(None, _LATE_LINES)[-len(before) :])


def _column(path: Path, log: Log, name: str, numbers: Callable[[], Any]) -> pd.Series:
    lines, text = numbers()
    if _breaks_off(log, name, lines, text):
        log.cautions.append(f"Line {lines[-1]} breaks off in {name}, whose value is left out.")
        lines, text = lines[:-1], text.rstrip().rpartition(b"\n")[0]
    with contextlib.suppress(ValueError, OverflowError):  # pandas is faster than astype
        plain = pd.read_csv(io.BytesIO(text), sep="\t", header=None, dtype=float, **EXACT)
        return pd.Series(plain[0].to_numpy(), pd.Index(lines, copy=False), copy=False)
    texts = text.decode().splitlines()
    scales = np.array([_SCALES.get(text[-1:], 1) for text in texts])
    texts = [text.rstrip("kKMB") for text in texts]
    values = values_of(path, name, texts, lines.tolist(), "." if is_bookkeeping(name) else None)
    return pd.Series(np.array(values) * scales, lines)


def _cells(numbers: Callable[[], tuple[Array, bytes]]) -> list[str]:
    """Those at both ends, which show the format."""
    text = numbers()[1]
    cells = text.split(b"\n", _SHOWN_CELLS)[:-1] + text.rsplit(b"\n", _SHOWN_CELLS)[1:-1]
    return [cell.decode() for cell in cells]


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
