"""Prepared rows with their labels: in memory, or in a temporary file if they are many."""

import contextlib
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.heads.chunks import Indices
from sgdcurves.kernels.memory import aligned_zeros
from sgdcurves.progress import Progress

Rows = NDArray[np.float32]
Pieces = Iterable[tuple[Indices, Rows]]

BYTES_PER_SHARD = 32_000_000

Labels = NDArray[np.int16]

_NUMBERS_PER_CHUNK, _FEWEST_ROWS_PER_CHUNK = 250_000, 100
# Small tables are shuffled many passes ahead, so that Python is seldom called.
_EXAMPLES_PER_SHUFFLE = 10_000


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


class Stretch(NamedTuple):
    """The next examples of a run: rows[order], with labels[order]."""

    rows: Rows
    labels: Labels
    order: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Part:
    """Consecutive rows of a store, and the number of each one's class.

    The rows are padded by zeros to whole vectors. They are in a random order, so that any slice
    is a fair sample.
    """

    store: Store
    labels: Labels
    first: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, place: slice) -> "Part":
        return Part(self.store, self.labels[place], self.first + place.indices(len(self))[0])

    @property
    def width(self) -> int:
        return self.store.width

    @property
    def rows(self) -> Rows:
        return self.store.read(self.first, self.first + len(self))

    @property
    def bytes_per_reader(self) -> int:
        """The memory that going through the rows takes, beside the store's own."""
        return 8 * self.store.shard_rows + BYTES_PER_SHARD * self.store.on_disk

    def shards(self) -> list["Part"]:
        size = self.store.shard_rows
        return [self[start : start + size] for start in range(0, len(self), size)]

    def logits(self, weights: Floats) -> Iterator[tuple[Rows, Labels, Floats]]:
        """A piece at a time: the rows, their labels, and their logits with a row for each class."""
        # The rows have single precision, so the product may too, once it cannot overflow.
        scale = np.abs(weights).max() or 1.0
        narrow = (weights / scale).astype(np.float32)
        size = max(_FEWEST_ROWS_PER_CHUNK, _NUMBERS_PER_CHUNK // len(weights))
        for shard in self.shards():
            rows = shard.rows
            for start in range(0, len(rows), size):
                piece = rows[start : start + size]
                logits = np.multiply((piece @ narrow.T).T, scale, dtype=np.float64, order="C")
                yield piece, shard.labels[start : start + size], logits

    def scores(self, weights: Floats) -> dict[str, Floats]:
        """The error and the loss of each row."""
        errors, losses = [], []
        for _, labels, logits in self.logits(weights):
            errors.append(logits.argmax(axis=0) != labels)
            logits -= logits.max(axis=0)
            own = logits[labels, np.arange(len(labels))]
            losses.append(np.log(np.exp(np.maximum(logits, -200.0)).sum(axis=0)) - own)
        return {"error": np.concatenate(errors, dtype=np.float64), "loss": np.concatenate(losses)}

    def passes(self, rng: np.random.Generator) -> Iterator[Stretch]:
        """Every row once, again and again: the shards in a random order, and the rows of each."""
        shards = self.shards()
        at_once = 1 + _EXAMPLES_PER_SHUFFLE // len(self) if len(shards) == 1 else 1
        while True:
            for shard in (shards[i] for i in rng.permutation(len(shards))):
                order = np.tile(np.arange(len(shard), dtype=np.int64), (at_once, 1))
                yield Stretch(
                    shard.rows, shard.labels, rng.permuted(order, axis=1, out=order).ravel()
                )
