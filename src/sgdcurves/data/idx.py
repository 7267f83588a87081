"""The idx files of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx_folder(folder: Path) -> dict[str, NDArray[Any]]:
    """A folder's images and labels: x_train and y_train, and x_test and y_test if it has them."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if "idx" not in name or name.startswith(".") or not path.is_file():
            continue
        part = "test" if "t10k" in name or "test" in name else "train"
        key = f"{'y' if 'label' in name else 'x'}_{part}"
        if key in found and found[key].name + ".gz" != path.name:
            raise InputError(
                f"{folder} has both {found[key].name} and {path.name}; keep one data set a folder"
            )
        found.setdefault(key, path)
    if not found:
        raise InputError(f"{folder} has no idx files, such as train-images-idx3-ubyte.gz")
    for key, path in found.items():
        if {"x": "y", "y": "x"}[key[0]] + key[1:] not in found:
            missing = "labels" if key[0] == "x" else "images"
            raise InputError(f"{path} has no file of {missing} beside it; add that file")
    return {key: read_idx(path) for key, path in found.items()}


def read_idx(path: Path) -> NDArray[Any]:
    """One idx file, gzipped or not."""
    truncated = InputError(f"{path} is truncated or damaged; download it again")
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            zeros, code, dimensions = struct.unpack(">HBB", file.read(4))
            if zeros != 0 or code not in _TYPES or not 0 < dimensions <= 8:
                raise InputError(f"{path} is not an idx file: its first bytes are wrong")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            dtype = np.dtype(_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            checks.memory(f"reading {path}", size, "check that it is an idx file")
            content = file.read(size + 1)
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise truncated from error
    if len(content) != size or size == 0:
        raise truncated
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
