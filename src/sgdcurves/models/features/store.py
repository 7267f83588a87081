"""Where prepared rows are kept: in memory, or in a temporary file if they are many."""

import contextlib
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.data.chunks import Indices
from sgdcurves.errors import InputError
from sgdcurves.kernels.memory import aligned_zeros
from sgdcurves.progress import Progress

Rows = NDArray[np.float32]
Pieces = Iterable[tuple[Indices, Rows]]

BYTES_PER_SHARD = 32_000_000


class Store:
    """A table of float32, filled from pieces: the places of some rows, and those rows.

    A `large` table is read a shard at a time. Its shards depend on its size alone, so that a curve
    does not depend on whether a temporary file could be had.
    """

    def __init__(
        self, count: int, width: int, pieces: Pieces, large: bool, progress: bool | None
    ) -> None:
        self.width, self._row_bytes, self._count, self._large = width, 4 * width, count, large
        size = count * self._row_bytes
        self.shard_rows = max(1, BYTES_PER_SHARD // self._row_bytes) if large else count
        self._file = _temporary_file(size) if large else None
        if self._file is None:
            fix = "set TMPDIR to a folder with that much room, use fewer components"
            checks.memory("the prepared features", size, fix)
            self._table = aligned_zeros((count, width), np.float32)
            for places, rows in pieces:
                self._table[places] = rows
            return
        weakref.finalize(self, _close, self._file)
        shown = Progress("Shuffling the rows", progress)
        try:
            self._write(self._file, count, pieces, shown)
        except OSError as error:
            raise InputError(
                f"cannot keep {size / 1e9:,.1f} GB of prepared features in "
                f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a folder with more room"
            ) from error
        finally:
            shown.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine gets the rows, and finds its own place for them."""
        pieces = [(np.arange(self._count), self.read(0, self._count))]
        return Store, (self._count, self.width, pieces, self._large, False)

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def read(self, start: int, stop: int) -> Rows:
        """These rows, read-only. Those of a file take memory only while the array lives."""
        if self._file is None:
            rows = self._table[start:stop]
            rows.flags.writeable = False
            return rows
        first, end = start * self._row_bytes, stop * self._row_bytes
        offset = first - first % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(
            self._file.fileno(), end - offset, offset=offset, access=mmap.ACCESS_READ
        )
        if hasattr(mmap, "MADV_WILLNEED"):  # one long read, where the rows will be taken at random
            mapped.madvise(mmap.MADV_WILLNEED)
        return np.frombuffer(mapped, np.float32, offset=first - offset).reshape(-1, self.width)

    def _write(self, file: IO[bytes], count: int, pieces: Pieces, progress: Progress) -> None:
        """Add each row to the end of its shard, then sort each shard: a disk likes long writes."""
        starts = np.arange(0, count, self.shard_rows)
        ends, belongs_at = starts.copy(), np.empty(count, dtype=np.intp)
        for places, rows in pieces:
            shards = places // self.shard_rows
            for shard in np.unique(shards):
                members = np.flatnonzero(shards == shard)
                file.seek(ends[shard] * self._row_bytes)
                file.write(rows[members].data)
                belongs_at[ends[shard] : ends[shard] + members.size] = places[members]
                ends[shard] += members.size
        file.flush()
        in_order = np.empty((self.shard_rows, self.width), dtype=np.float32)
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            progress.update(start / count)
            in_order[belongs_at[start:end] - start] = self.read(start, end)
            file.seek(start * self._row_bytes)
            file.write(in_order[: end - start].data)
        file.flush()


def _temporary_file(size: int) -> IO[bytes] | None:
    """A file that vanishes with the process, if a temporary folder has the room."""
    with contextlib.suppress(OSError):
        if shutil.disk_usage(tempfile.gettempdir()).free > 1.1 * size:
            return tempfile.TemporaryFile(prefix="sgdcurves-")
    return None


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()
