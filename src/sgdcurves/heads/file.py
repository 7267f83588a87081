"""A head as a safetensors file: `weight` and `bias`, with the labels in the metadata."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError
from sgdcurves.heads.linear import Linear

FORMAT_VERSION = 1

_VERSION_KEY = "sgdcurves_head"
# A larger bias offsets rows that lie far from zero, and needs its digits.
_LARGEST_SINGLE_BIAS = 1e4


def write_head(
    path: Path, head: Linear, penalty: float | None, columns: Iterable[str] | None
) -> None:
    precision = np.float32 if np.abs(head.bias).max() < _LARGEST_SINGLE_BIAS else np.float64
    tensors = {"weight": head.weights, "bias": head.bias}
    about = {
        _VERSION_KEY: FORMAT_VERSION,
        "classes": head.classes.tolist(),
        "penalty": penalty,
        "columns": None if columns is None else list(columns),
    }
    content = save(
        {name: np.ascontiguousarray(values, precision) for name, values in tensors.items()},
        {"format": "pt"} | {key: json.dumps(value) for key, value in about.items()},
    )
    write_atomically(path, content)


def read_head(path: Path) -> tuple[Linear, float | None, list[str] | None]:
    """The head, its penalty, and the names of its columns."""
    fix = "name the head.safetensors that sgdcurves probe or Head.save wrote"
    if not path.is_file():
        raise InputError(f"there is no file {path}; {fix}")
    try:
        with safe_open(path, "numpy") as file:
            about = file.metadata() or {}
            version = json.loads(about[_VERSION_KEY])
            if version == FORMAT_VERSION:
                weights, bias = (file.get_tensor(n).astype(np.float64) for n in ("weight", "bias"))
                classes, penalty, columns = (
                    json.loads(about[key]) for key in ("classes", "penalty", "columns")
                )
                head = Linear(weights, bias, np.array(classes))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a head; {fix}") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this sgdcurves reads version "
            f"{FORMAT_VERSION}; upgrade sgdcurves"
        )
    fits = weights.ndim == 2 and weights.shape[:1] == bias.shape == head.classes.shape
    if not (fits and np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise InputError(f"the head in {path} is damaged; save it again")
    return head, penalty, columns
