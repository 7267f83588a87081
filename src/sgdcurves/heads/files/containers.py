"""Recognising a file's format, and opening those that hold named arrays."""

import json
import math
import tokenize
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import feature_file, idx, pt, stored
from sgdcurves.heads.files.stored import MAX_ARRAYS, MAX_NESTING, Shape, Stored, reading

TEXT, PARQUET = "text", "Parquet"

_MAGIC = {b"\x93NUMPY": ".npy", b"\x89HDF": "HDF5", b"PAR1": PARQUET}
_SUFFIXES = {
    **{suffix: suffix for suffix in (".npy", ".npz", ".pt", ".safetensors")},
    ".pth": ".pt",
    ".h5": "HDF5",
    ".hdf5": "HDF5",
    ".parquet": PARQUET,
    ".pq": PARQUET,
}
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))

_NUMBERS_LOOKED_AT = 100_000

_TYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{
        f"{k}{bits}": np.dtype(f"<{k.lower()}{bits // 8}") for k in "IU" for bits in (8, 16, 32, 64)
    },
}


def format_of(path: Path) -> str:
    """By the first bytes where they tell, and otherwise by the name."""
    with reading(path, "feature"):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file; save the data to one, and name it")
        with path.open("rb") as file:
            head = file.read(9)
    if not head:
        raise InputError(f"{path} is empty; name a file that holds data")
    if head[4:] == b"\0\0\0\0{":  # before pickles: the header's length may look like their mark
        return ".safetensors"
    if head.startswith(_PICKLES):
        raise InputError(
            f"{path} needs pickle, which can run code; if you trust it, load it yourself and save "
            "it with np.savez, or with torch.save from PyTorch 1.6 or later"
        )
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        raise InputError(f"{path} is an Arrow or Feather file; save the table as Parquet")
    if head.startswith(b"PK\x03\x04"):
        with (
            reading(path, _SUFFIXES.get(path.suffix.lower(), "zip")),
            zipfile.ZipFile(path) as archive,
        ):
            members = archive.namelist()
        if any(name.endswith("/data.pkl") for name in members):
            return ".pt"
        return ".npz" if any(name.endswith(".npy") for name in members) else TEXT
    by_magic = next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)
    return by_magic or _SUFFIXES.get(path.suffix.lower()) or ("idx" if idx.is_idx(path) else TEXT)


def open_arrays(path: Path, kind: str) -> dict[str, Stored]:
    """The arrays of a file whose format is neither text nor Parquet."""
    openers: dict[str, Callable[[Path], dict[str, Stored]]] = {
        ".npy": open_npy,
        ".npz": open_npz,
        ".pt": pt.open_pt,
        ".safetensors": open_safetensors,
        "HDF5": open_hdf5,
        "idx": idx.open_idx,
    }
    with reading(path, kind):
        arrays = openers[kind](path)
        feature_file.check_version(path, arrays)
    if not any(len(array.shape) > 1 for array in arrays.values()):  # any features are objects
        for fault in filter(None, (array.fault for array in arrays.values())):
            raise InputError(fault)
    return {name: a._replace(load=reading(path, kind)(a.load)) for name, a in arrays.items()}


class _Header(NamedTuple):
    shape: Shape
    fortran: bool
    dtype: np.dtype[Any]
    length: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def open_npy(path: Path) -> dict[str, Stored]:
    with path.open("rb") as file:
        header = _header(file)

    def load() -> Array:
        if header.length + header.size < path.stat().st_size:
            raise InputError(f"{path} has more arrays after its first; join them, and save once")
        return _mapped(path, 0, header)

    array = _objects(header, str(path)) if header.dtype.hasobject else Stored(header.shape, load)
    return {path.stem: array}


def open_npz(path: Path) -> dict[str, Stored]:
    headers = {}
    with zipfile.ZipFile(path) as archive:
        if len(archive.infolist()) > stored.MAX_ARRAYS:
            raise stored.too_intricate(path)
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    headers[member] = _header(file)
    arrays = {}
    for member, header in headers.items():
        name = member.filename.removesuffix(".npy")
        arrays[name] = Stored(header.shape, partial(_load_member, path, member, header))
        if header.dtype.hasobject:
            arrays[name] = _objects(header, f"{name!r} in {path}")
    return arrays


def _header(file: IO[bytes]) -> _Header:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    try:
        return _Header(*read(file), file.tell())
    except (SyntaxError, tokenize.TokenError) as error:
        raise ValueError from error


def _load_member(path: Path, member: zipfile.ZipInfo, header: _Header) -> Array:
    if header.length + header.size != member.file_size:
        raise EOFError
    if member.compress_type == zipfile.ZIP_STORED and header.size >= stored.MAPPED_FROM_BYTES:
        return _mapped(path, stored.member_offset(path, member), header)
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        file.read(header.length)
        if header.fortran:
            return stored.streamed(file, header.dtype, header.shape[::-1]).T
        return stored.streamed(file, header.dtype, header.shape)


def _mapped(path: Path, start: int, header: _Header) -> Array:
    offset = start + header.length
    return stored.mapped(path, offset, header.dtype, header.shape, "F" if header.fortran else "C")


def _objects(header: _Header, name: str) -> Stored:
    return stored.unreadable(
        header.shape,
        f"{name} needs pickle, which can run code; save it as numbers or text, "
        "for example with np.stack(rows) or .astype(str)",
    )


def open_hdf5(path: Path) -> dict[str, Stored]:
    """Every data set, by its path in the file. Links to other files are not followed."""
    arrays: dict[str, Stored] = {}

    def visit(name: str, item: Any) -> None:
        if name.count("/") >= MAX_NESTING or len(arrays) >= MAX_ARRAYS:
            raise stored.too_intricate(path)
        if "pandas_type" in item.attrs:
            raise InputError(
                f"{path} is in pandas' own layout, which can need pickle; "
                "save the table with to_parquet"
            )
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            arrays[name] = Stored(item.shape, partial(_load_dataset, path, name))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        for name in file:
            if isinstance(file.get(name, getlink=True), h5py.ExternalLink):
                fault = f"{checks.shown(name)} in {path} is a link to another file; name that file"
                arrays[name] = stored.unreadable((), fault)
    return arrays


def _load_dataset(path: Path, name: str) -> Array:
    with h5py.File(path, "r") as file:
        data = file[name]
        if fault := _fault(data):
            raise InputError(f"{checks.shown(name)} in {path} {fault}")
        if h5py.check_string_dtype(data.dtype):
            return stored.labels_from(path, data.asstr("utf-8", "backslashreplace")[()].tolist())
        offset = data.id.get_offset()
        if offset is not None and data.id.get_type() == h5py.h5t.py_create(data.dtype):
            return stored.mapped(path, offset, data.dtype, data.shape)
        # Whole chunks at a time, or each would be decompressed many times over.
        rows = stored.row_chunks(data, multiple=data.chunks[0] if data.chunks else 1)
        return stored.spooled(rows, data.dtype, data.shape)


def _fault(data: Any) -> str | None:
    """Why it cannot be read. HDF5 itself would give zeros for whatever is absent."""
    if data.dtype.kind not in "fiub" and not h5py.check_string_dtype(data.dtype):
        return "holds records or rows of varying length; save a plain array of numbers"
    if data.is_virtual or data.external:
        return "keeps its numbers in other files; copy them into one, or name one of those"
    layout = data.id.get_create_plist()
    if not all(
        h5py.h5z.filter_avail(layout.get_filter(i)[0]) for i in range(layout.get_nfilters())
    ):
        return 'is compressed by a plug-in; save it with compression="gzip" or "lzf"'
    if data.chunks:
        wanted = math.prod(-(-n // size) for n, size in zip(data.shape, data.chunks, strict=True))
        whole = data.id.get_num_chunks() >= wanted
    else:
        whole = data.id.get_storage_size() > 0
    whole = whole and not _has_blank_stretch(data)
    return (
        None
        if whole
        else (
            "has parts that were never written, or a stretch of blank rows; finish the job "
            "that writes it, or drop those rows"
        )
    )


def _has_blank_stretch(data: Any) -> bool:
    """Whether successive rows hold only the fill value. Inside a chunk, or without chunks, HDF5
    keeps no other record of what was written. Blank rows that are scattered are data.
    """
    if (
        data.ndim < 2
        or data.dtype.kind not in "fiu"
        or math.prod(data.shape[1:]) < 2
        or not data.size
    ):
        return False
    last, count = len(data) - 1, min(500, 4 + _NUMBERS_LOOKED_AT // math.prod(data.shape[1:]))
    if data.chunks:  # a chunk is slow to unpack, and only the last is likely to be half full
        sample = data[max(0, last - count) :]
    else:
        spread = np.linspace(0, last, count).astype(int)
        sample = data[np.unique(np.r_[spread, max(0, last - 8) : last])]
    blank = (sample == data.fillvalue).reshape(len(sample), -1).all(axis=1)
    stretches = np.count_nonzero(np.diff(blank.astype(int), prepend=0) == 1)
    return bool(blank.sum() >= 4 * stretches > 0 or (blank[-2:].all() and stretches == 1))


def open_safetensors(path: Path) -> dict[str, Stored]:
    try:
        with safe_open(path, "numpy") as file:
            views = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            found = {
                name: (view.get_dtype(), tuple(view.get_shape())) for name, view in views.items()
            }
    except SafetensorError as error:
        raise ValueError from error
    return {
        name: Stored(shape, partial(_load_tensor, path, name, kind, shape))
        if kind in _TYPES
        else stored.unreadable(
            shape,
            f"{checks.shown(name)} in {path} has the type {kind}; "
            "save it as float32, float16 or bfloat16",
        )
        for name, (kind, shape) in found.items()
    }


def _load_tensor(path: Path, name: str, kind: str, shape: stored.Shape) -> Array:
    if path.stat().st_size < stored.MAPPED_FROM_BYTES:
        with safe_open(path, "numpy") as file:
            return stored.widened(file.get_tensor(name))
    # The library copies a whole tensor into memory, and does not tell where it lies.
    with path.open("rb") as raw:
        header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
        start = raw.tell() + header[name]["data_offsets"][0]
    return stored.widened(stored.mapped(path, start, _TYPES[kind], shape))
