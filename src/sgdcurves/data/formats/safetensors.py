"""safetensors files. The format's own library gives neither maps nor bfloat16 to NumPy."""

import json
import math
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.data.formats.stored import Array, Stored, from_bfloat16, mapped
from sgdcurves.errors import InputError

MAX_HEADER_BYTES = 100_000_000  # the format's own limit

_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


def open_safetensors(path: Path) -> dict[str, Stored]:
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        if length > min(MAX_HEADER_BYTES, path.stat().st_size):
            raise EOFError
        header = dict(json.loads(file.read(length)))
    header.pop("__metadata__", None)
    ends = [entry["data_offsets"][1] for entry in header.values()]
    if 8 + length + max(ends, default=0) != path.stat().st_size:
        raise EOFError
    return {
        name: Stored(tuple(map(int, entry["shape"])), partial(_load, path, 8 + length, name, entry))
        for name, entry in header.items()
    }


def _load(path: Path, start: int, name: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] not in _TYPES:
        raise InputError(
            f"{checks.shown(name)} in {path} has the type {checks.shown(entry['dtype'])}; "
            "save it as float32, float16 or bfloat16"
        )
    dtype, shape = np.dtype(_TYPES[entry["dtype"]]), tuple(entry["shape"])
    first, last = entry["data_offsets"]
    if first < 0 or last - first != math.prod(shape) * dtype.itemsize:
        raise ValueError
    array = mapped(path, start + first, dtype, shape)
    return from_bfloat16(array) if entry["dtype"] == "BF16" else array
