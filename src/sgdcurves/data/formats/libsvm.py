"""libsvm's sparse text: on each line a label, then index:value for what is not zero."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sgdcurves import checks
from sgdcurves.data.formats import stored
from sgdcurves.data.formats.stored import Array, Pair
from sgdcurves.data.formats.text_lines import Lines, typed_labels
from sgdcurves.data.tables import last_line_note
from sgdcurves.data.text import open_text
from sgdcurves.errors import InputError

MAX_INDEX = 100_000

_LINE = re.compile(r"([^\s:,]+)(?:\s+qid:\d+)?((?:\s+\d+:[^\s:_]+)*+)", re.ASCII)
_SNIFFED_CHARACTERS = 2**16


def looks_like_libsvm(path: Path) -> bool:
    with open_text(path) as file:
        head = file.read(_SNIFFED_CHARACTERS)
    lines = [line for line in head.split("\n") if len(line.partition("#")[0].split()) > 1]
    return bool(lines and re.match(r"\s*[-+\d.,]+\s+(qid:\d+\s+)?\d+:[^\s:,;]+(\s|$)", lines[0]))


def read_libsvm(path: Path, x: str | None, y: str | None) -> Pair:
    """Dense rows. `x` is the range of indices, such as 0-63, which the file does not record."""
    span = re.fullmatch(r"(\d{1,9})-(\d{1,9})", x or "", re.ASCII)
    if y is not None or (x is not None and not (span and int(span[1]) <= int(span[2]))):
        raise InputError(
            f"{path} is in libsvm's format, whose labels come first and whose columns have no "
            "names; leave out --y, and give --x only a range of indices, such as 1-64"
        )
    labels: list[str] = []
    counts: list[int] = []
    lines: list[int] = []

    def entries() -> Iterator[Array]:
        for line, label, pairs in _rows(path):
            labels.append(label)
            counts.append(len(pairs))
            lines.append(line)
            yield pairs

    pairs = stored.spooled(entries(), np.float64, (-1, 2))
    if len(pairs) == 0:
        raise InputError(f"{path} has no index:value pairs; name a file that holds features")
    first, last = min(1, int(pairs[:, 0].min())), int(pairs[:, 0].max())
    if span:
        first, last = int(span[1]), checks.count("--x", int(span[2]), least=0, most=MAX_INDEX)
    elif len(pairs) < len(labels) * (last + 1 - first):
        warnings.warn(
            f"{path.name} is read as {last + 1 - first} columns, with the indices {first} to "
            f"{last}. The format cannot show columns of zeros at either end; --x FIRST-LAST "
            "sets the range.",
            stacklevel=1,
        )
    shape = len(labels), last + 1 - first
    rows = stored.spooled(_dense(pairs, counts, first, shape[1]), np.float64, shape)
    return rows, typed_labels(path, labels, lines)


def _rows(path: Path) -> Iterator[tuple[int, str, Array]]:
    with open_text(path) as file:
        lines = Lines(path, file)
        for line in lines:
            if not (text := line.partition("#")[0].strip()):
                continue
            row = _parsed(text)
            if lines.unfinished:
                warnings.warn(last_line_note(path, kept=row is not None), stacklevel=1)
            elif row is None:
                raise InputError(
                    f"line {lines.number} of {path} is not one label and then index:value pairs, "
                    "each index once and each value finite; correct or delete it"
                )
            if row is not None:
                if row[1][:, 0].max(initial=0) > MAX_INDEX:
                    raise InputError(
                        f"line {lines.number} of {path} has an index past the limit of "
                        f"{MAX_INDEX:,}; project the features to fewer columns"
                    )
                yield lines.number, *row


def _parsed(text: str) -> tuple[str, Array] | None:
    if not (match := _LINE.fullmatch(text)):
        return None
    try:
        pairs = np.array(match[2].replace(":", " ").split(), np.float64).reshape(-1, 2)
    except ValueError:
        return None
    fine = np.isfinite(pairs).all() and np.unique(pairs[:, 0]).size == len(pairs)
    return (match[1], pairs) if fine else None


def _dense(pairs: Array, counts: list[int], first: int, width: int) -> Iterator[Array]:
    step, used = max(1, stored.CHUNK_BYTES // (8 * width)), 0
    for start in range(0, len(counts), step):
        part = counts[start : start + step]
        rows = np.repeat(np.arange(len(part)), part)
        indices, values = pairs[used : used + len(rows)].T
        inside = (first <= indices) & (indices < first + width)
        chunk = np.zeros((len(part), width))
        chunk[rows[inside], indices[inside].astype(int) - first] = values[inside]
        used += len(rows)
        yield chunk
