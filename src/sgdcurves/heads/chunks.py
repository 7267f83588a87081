"""Passing over a table that may be larger than memory, a piece at a time."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves.progress import Progress

Indices = NDArray[np.intp]

_NUMBERS_PER_CHUNK = 1_000_000
_FEWEST_REPEATS = 12  # with fewer, a column may match the labels by chance


def chunks(
    x: NDArray[Any], rows: Indices, progress: Progress | None = None, numbers: int | None = None
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """x[rows] in pieces, which are not to be changed, with each piece's place in `rows`."""
    size, mapping = max(1, (numbers or _NUMBERS_PER_CHUNK) // x.shape[1]), _read_only_mapping(x)
    plain = type(x) is np.ndarray and mapping is None and x.flags.c_contiguous
    whole = plain and np.array_equal(rows, np.arange(len(x)))
    try:
        for start in range(0, len(rows), size):
            if progress is not None:
                progress.update(start / len(rows))
            place = slice(start, min(start + size, len(rows)))
            chunk = x[place] if whole else x[rows[place]]
            if mapping is not None:  # or each page that was read would stay in this process
                mapping.madvise(mmap.MADV_DONTNEED)
            yield place, chunk
    finally:
        if progress is not None:
            progress.close()


class Stacked:
    """Two tables end to end, which `chunks` reads without their being joined."""

    def __init__(self, first: NDArray[Any], second: NDArray[Any]) -> None:
        self._first, self._second = first, second
        self.shape = len(first) + len(second), first.shape[1]
        self.dtype = np.promote_types(first.dtype, second.dtype)

    def __getitem__(self, rows: Indices) -> NDArray[Any]:
        taken, early = np.empty((len(rows), self.shape[1]), self.dtype), rows < len(self._first)
        taken[early] = self._first[rows[early]]
        taken[~early] = self._second[rows[~early] - len(self._first)]
        return taken


def label_columns(x: NDArray[Any], rows: Indices, labels: NDArray[Any]) -> Indices:
    """The columns of x[rows] that map one to one to the labels, and so give them away."""
    classes, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    if len(classes) < 2 or len(rows) - len(classes) < _FEWEST_REPEATS:
        return first[:0]
    columns = np.arange(x.shape[1])
    for place, chunk in chunks(x, rows):
        some, own = np.unique(numbers[place], return_inverse=True)
        columns = columns[(chunk[:, columns] == x[np.ix_(rows[first[some]], columns)][own]).all(0)]
        if not columns.size:
            return columns
    values = np.sort(x[np.ix_(rows[first], columns)], axis=0)
    return columns[(values[1:] != values[:-1]).all(axis=0)]


def is_mapped(x: NDArray[Any]) -> bool:
    """Whether `x` is a view of a file."""
    return isinstance(_owner(x), mmap.mmap)


def _read_only_mapping(x: Any) -> mmap.mmap | None:
    """The mapped file behind `x`, if its pages can be dropped. A writable one may hold edits."""
    x = _owner(x)
    if isinstance(x, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(x).readonly:
        return x
    return None


def _owner(x: Any) -> Any:
    while isinstance(x, np.ndarray | memoryview):
        x = x.base if isinstance(x, np.ndarray) else x.obj
    return x
