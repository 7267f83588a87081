"""libsvm's sparse text: on each line a label, then index:value for what is not zero."""

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import stored
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.labels import Part
from sgdcurves.tables.text import last_line_note, numbered_lines, open_text

MAX_INDEX = 100_000

_SNIFFED_CHARACTERS = 2**16


def looks_like_libsvm(path: Path) -> bool:
    with open_text(path) as file:
        head = file.read(_SNIFFED_CHARACTERS)
    lines = [line for line in head.split("\n") if len(line.partition("#")[0].split()) > 1]
    return bool(lines and re.match(r"\s*[-+\d.,]+\s+(qid:\d+\s+)?\d+:[^\s:,;]+(\s|$)", lines[0]))


def read_libsvm(shards: dict[str, list[Path]], picks: Picks) -> Iterator[Part]:
    """Dense rows. `x` is the range of indices, such as 0-63, which the files do not record."""
    x = picks.x
    span = re.fullmatch(r"(\d{1,9})-(\d{1,9})", x or "", re.ASCII)
    if (
        picks.y
        or picks.id
        or picks.groups
        or (x is not None and not (span and int(span[1]) <= int(span[2])))
    ):
        raise InputError(
            f"{next(iter(shards.values()))[0]} is in libsvm's format, whose labels come first "
            "and whose columns have no names; leave out --y, --id and --groups, and give --x only "
            "a range of indices, such as 1-64"
        )
    for part, paths in shards.items():
        pairs, counts, labels = _entries(paths)
        if part == next(iter(shards)):
            first, last = min(1, int(pairs[:, 0].min())), int(pairs[:, 0].max())
            if span:
                first, last = (
                    int(span[1]),
                    checks.count("--x", int(span[2]), least=0, most=MAX_INDEX),
                )
            elif len(pairs) < len(labels) * (last + 1 - first):
                warnings.warn(
                    f"{paths[0].name} is read as {last + 1 - first} columns, with the indices "
                    f"{first} to {last}. The format cannot show columns of zeros at either end; "
                    "--x FIRST-LAST sets the range.",
                    stacklevel=1,
                )
        if (labels % 1).any():
            raise InputError(
                f"{paths[0]} has the label {labels[labels % 1 != 0][0]:g}, but labels are whole "
                "numbers; correct or delete its line"
            )
        shape = len(labels), last + 1 - first
        rows = stored.spooled(_dense(pairs, counts, first, shape[1]), np.float64, shape)
        yield Part(part, rows, labels.astype(np.int64))


def _entries(paths: list[Path]) -> tuple[Array, list[int], Array]:
    """Every index and value, how many each row has, and the labels."""
    counts, labels = list[int](), list[float]()

    def pairs() -> Iterator[Array]:
        for matrix, own in (block for path in paths for block in _blocks(path)):
            counts.extend(np.diff(matrix.indptr).tolist())
            labels.extend(own.tolist())
            yield np.column_stack([matrix.indices, matrix.data])

    if len(found := stored.spooled(pairs(), np.float64, (-1, 2))) == 0:
        raise InputError(f"{paths[0]} has no index:value pairs; name a file that holds features")
    return found, counts, np.array(labels)


def _blocks(path: Path) -> Iterator[tuple[Any, Array]]:
    """scikit-learn holds all that it reads and names no line, so it gets a block at a time."""
    lines = numbered_lines(path)
    while True:
        block, size = {}, 0
        for number, line in lines:
            block[number] = line
            if (size := size + len(line)) > stored.CHUNK_BYTES:
                break
        if not block:
            return
        if not line.endswith("\n") and line.partition("#")[0].strip():
            warnings.warn(last_line_note(path, kept := bool(_parsed(line))), stacklevel=1)
            block[number] *= kept
        # It wants the indices in order, which not every writer keeps.
        found = _parsed("".join(block.values())) or _parsed("".join(map(_sorted, block.values())))
        if not found:
            number = next(n for n, line in block.items() if not _parsed(_sorted(line)))
            raise InputError(
                f"line {number} of {path} is not one label and then index:value pairs, each value "
                f"finite and each index once, up to the limit of {MAX_INDEX:,}; correct or "
                "delete it"
            )
        yield found


def _parsed(text: str) -> tuple[Any, Array] | None:
    from sklearn.datasets import load_svmlight_file  # slow to import

    try:
        x, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError):
        return None
    fine = x.shape[1] <= MAX_INDEX + 1 and np.isfinite(x.data).all() and (np.abs(y) <= 2**53).all()
    return (x, y) if fine else None


def _sorted(line: str) -> str:
    words = line.partition("#")[0].split()
    pairs = sorted(words[1:], key=lambda pair: (pair[0] != "q", pair.partition(":")[0].zfill(12)))
    return " ".join(words[:1] + pairs) + "\n"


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
