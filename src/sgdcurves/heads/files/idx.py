"""The idx files of MNIST and its relatives."""

import gzip
import math
import re
import struct
from pathlib import Path
from typing import IO, cast

import numpy as np

from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files.stored import Stored, mapped, reading, streamed

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"[-_.]idx\d?(\b|_)", re.IGNORECASE)


def is_idx(path: Path) -> bool:
    """Whether the file is named like one: train-images-idx3-ubyte.gz, or labels.idx."""
    return bool(_NAME.search(path.name)) and path.suffix.lower() not in (".npy", ".csv", ".txt")


def open_idx_files(paths: list[Path]) -> dict[str, Stored]:
    """Images and labels: x_train and y_train, and x_test and y_test if they are among the files."""
    found: dict[str, Path] = {}
    for path in sorted(paths):
        name = path.name.lower()
        part = "test" if "t10k" in name or "test" in name else "train"
        key = f"{'y' if 'label' in name else 'x'}_{part}"
        if key in found and found[key].name + ".gz" != path.name:
            raise InputError(
                f"{path.parent} has both {found[key].name} and {path.name}; "
                "keep one data set a folder, or name its file of images"
            )
        found.setdefault(key, path)
    for key, path in found.items():
        if {"x": "y", "y": "x"}[key[0]] + key[1:] not in found:
            missing = "labels" if key[0] == "x" else "images"
            raise InputError(f"{path} has no file of {missing} beside it; add that file")
    return {key: open_idx(path)[path.name] for key, path in found.items()}


def labels_beside(images: Path) -> str | None:
    """The file of labels for a file of images, if one has the usual name."""
    prefix, found, _ = images.name.partition("images")
    beside = (p for p in sorted(images.parent.iterdir()) if p.name.startswith(f"{prefix}labels"))
    return next((str(path) for path in beside if found and is_idx(path)), None)


def open_idx(path: Path) -> dict[str, Stored]:
    """One idx file, gzipped or not."""
    with reading(path, "idx"), _opened(path) as file:
        zeros, code, dimensions = struct.unpack(">HBB", file.read(4))
        if zeros != 0 or code not in _TYPES or not 0 < dimensions <= 8:
            raise InputError(f"{path} is not an idx file: its first bytes are wrong")
        shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
    dtype, start = np.dtype(_TYPES[code]), 4 + 4 * dimensions

    @reading(path, "idx")
    def load() -> Array:
        with _opened(path) as file:
            if isinstance(file, gzip.GzipFile):
                file.read(start)
                return streamed(file, dtype, shape)
        if start + math.prod(shape) * dtype.itemsize != path.stat().st_size:
            raise EOFError
        return mapped(path, start, dtype, shape)

    return {path.name: Stored(shape, load)}


def _opened(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")
