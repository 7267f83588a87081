"""Reading a table that may be larger than memory, a piece at a time."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves.progress import Progress

Indices = NDArray[np.intp]

_NUMBERS_PER_CHUNK = 1_000_000


def chunks(
    x: NDArray[Any], rows: Indices, progress: Progress | None = None
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Copies of x[rows] in pieces, with each piece's place in `rows`."""
    size, mapping = max(1, _NUMBERS_PER_CHUNK // x.shape[1]), _read_only_mapping(x)
    try:
        for start in range(0, len(rows), size):
            if progress is not None:
                progress.update(start / len(rows))
            place = slice(start, min(start + size, len(rows)))
            chunk = x[rows[place]]
            if mapping is not None:  # or each page that was read would stay in this process
                mapping.madvise(mmap.MADV_DONTNEED)
            yield place, chunk
    finally:
        if progress is not None:
            progress.close()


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
