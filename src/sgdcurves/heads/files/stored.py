"""Arrays in files: described without reading them, and read without filling the memory."""

import contextlib
import itertools
import math
import os
import shutil
import struct
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError

Pair = tuple[Array, Array]
Shape = tuple[int, ...]

MAPPED_FROM_BYTES = 2**26
CHUNK_BYTES = 2**23
MAX_ARRAYS = 10_000
MAX_NESTING = 16

_CHECKED_BYTES = 2**18
_PARSER_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


class Stored(NamedTuple):
    """An array that is read only if it is picked, so that the file's other contents do no harm."""

    shape: Shape
    load: Callable[[], Array]
    fault: str = ""  # why it cannot be read, where that is known beforehand


def unreadable(shape: Shape, fault: str) -> Stored:
    """An entry that stays a candidate, so that no other is taken in its place."""

    def refuse() -> Array:
        raise InputError(fault)

    return Stored(shape, refuse, fault)


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into one line. Also works as a decorator."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except _PARSER_ERRORS as error:
        raise InputError(
            f"{path} is not a whole {kind} file: it is truncated or damaged; save or copy it again"
        ) from error


def mapped(
    path: Path, offset: int, dtype: DTypeLike, shape: Shape, order: Literal["C", "F"] = "C"
) -> Array:
    """The array whose bytes start at `offset`: in memory if it is small, and otherwise mapped."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if min(offset, *shape, 0) < 0 or offset + size > path.stat().st_size:
        raise EOFError
    if size < MAPPED_FROM_BYTES:
        return np.fromfile(path, dtype, count, offset=offset).reshape(shape, order=order)
    return np.memmap(path, dtype, "r", offset, shape, order)


def spooled(chunks: Iterable[Array], dtype: DTypeLike, shape: Shape) -> Array:
    """The chunks end to end, with -1 in `shape` for a length that is not known yet.

    A large array is a map of a nameless temporary file, which goes when the array does.
    """
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape) * itemsize
    if size >= MAPPED_FROM_BYTES and size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise _no_room(f"it takes {size / 1e9:,.1f} GB")
    with tempfile.SpooledTemporaryFile(MAPPED_FROM_BYTES) as file:
        for chunk in chunks:
            content = np.ascontiguousarray(chunk, dtype).reshape(-1).view(np.uint8)
            try:
                file.write(content.data)
                file.flush()
            except OSError as error:
                raise _no_room(error.strerror) from error
        if file.tell() >= MAPPED_FROM_BYTES:
            return np.memmap(file, dtype, "r").reshape(shape)
        file.seek(0)
        return np.frombuffer(bytearray(file.read()), dtype).reshape(shape)


def stacked(path: Path, chunks: Iterator[Array]) -> Array:
    """Successive rows, all of the width and type of the first."""
    if (first := next(chunks, None)) is None:
        raise InputError(f"{path} has no whole row; save some, or copy it again")

    def alike() -> Iterator[Array]:
        for chunk in itertools.chain([first], chunks):
            if chunk.shape[1] != first.shape[1] or not np.can_cast(chunk.dtype, first.dtype):
                raise InputError(
                    f"the rows of {path} are {first.shape[1]} of {first.dtype}, but later ones are "
                    f"{chunk.shape[1]} of {chunk.dtype}; make them all one length and type"
                )
            yield chunk

    return spooled(alike(), first.dtype, (-1, first.shape[1]))


def streamed(file: IO[bytes], dtype: DTypeLike, shape: Shape) -> Array:
    """The array that fills the rest of a stream, such as a decompressor."""

    def chunks() -> Iterator[Array]:
        left = math.prod(shape) * np.dtype(dtype).itemsize
        step = max(1, CHUNK_BYTES // np.dtype(dtype).itemsize) * np.dtype(dtype).itemsize
        while left and (content := file.read(min(left, step))):
            left -= len(content)
            yield np.frombuffer(content, dtype)
        if left or file.read(1):  # reading to the end also verifies the checksum
            raise EOFError

    return spooled(chunks(), dtype, shape)


def row_chunks(array: Any, multiple: int = 1, like: Any = None) -> Iterator[Array]:
    """Successive rows of anything that can be sliced: a few megabytes of it, or else of `like`."""
    width = math.prod((array if like is None else like).shape[1:])
    rows = multiple * max(1, CHUNK_BYTES // max(1, 4 * multiple * width))
    return (array[start : start + rows] for start in range(0, len(array), rows))


def widened(array: Array) -> Array:
    """bfloat16 as float32, which NumPy and numba can compute with."""
    if array.dtype.name != "bfloat16":
        return array
    return spooled(row_chunks(np.atleast_1d(array)), np.float32, array.shape)


def labels_from(path: Path, values: Sequence[Any]) -> Array:
    """An array of a list's labels. NumPy pads all text to the longest, so that is limited."""
    longest = max((len(value) for value in values if isinstance(value, str | bytes)), default=0)
    checks.memory(f"the labels of {path}", 4 * longest * len(values), "pick others with --y")
    return decoded(np.array(values))


def decoded(labels: Array) -> Array:
    """Labels with bytes turned into text, and each accented letter in one Unicode form."""
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    if labels.dtype.kind != "U" or not labels.size:
        return labels
    known, places = np.unique(labels, return_inverse=True)
    return np.array([unicodedata.normalize("NFC", name) for name in known.tolist()])[places]


def too_intricate(path: Path) -> InputError:
    return InputError(
        f"{path} is past the limit of {MAX_NESTING} levels of nesting or {MAX_ARRAYS:,} entries; "
        "save the features as one array and the labels as another"
    )


def member_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """Where the bytes of an uncompressed member start in its archive, if its checksum holds.

    `torch.save` can be told to write zero in place of a checksum.
    """
    with path.open("rb") as file:
        file.seek(member.header_offset)
        magic, name_length, extra_length = struct.unpack("<4s22xHH", file.read(30))
        start, checksum = file.seek(name_length + extra_length, os.SEEK_CUR), 0
        for left in range(member.file_size * bool(member.CRC), 0, -_CHECKED_BYTES):
            checksum = zlib.crc32(file.read(min(left, _CHECKED_BYTES)), checksum)
    if magic != b"PK\x03\x04" or checksum != member.CRC:
        raise zipfile.BadZipFile
    return start


def _no_room(reason: str | None) -> InputError:
    return InputError(
        f"there is no room to unpack the features in {tempfile.gettempdir()}: {reason}; "
        "set TMPDIR to a folder on a larger disk"
    )
