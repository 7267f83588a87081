"""Finding the features and the labels in a user's file."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from sgdcurves.data.idx import read_idx_folder
from sgdcurves.data.npz import read_npz
from sgdcurves.errors import InputError

Pair = tuple[NDArray[Any], NDArray[Any]]

_FEATURE_NAMES = ("x", "features", "embeddings", "data", "images")
_LABEL_NAMES = ("y", "labels", "label", "targets", "target")


def read_features(path: str | os.PathLike[str]) -> Pair:
    """The features, a row for each example, and the labels in a .npz file or a folder of idx files.

    Where the data come divided into training and test rows, these are the training rows.
    """
    return read_parts(Path(path))[0]


def read_parts(path: Path) -> tuple[Pair, Pair | None]:
    """The training rows, and the test rows if the data have their own."""
    try:
        arrays = read_idx_folder(path) if path.is_dir() else read_npz(path)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}; name a .npz file or a folder of idx files"
        ) from error
    train, test = _named(arrays, "train") or _named(arrays, ""), _named(arrays, "test")
    if train is None and test is not None:
        train, test = test, None
    if train is None and sorted(array.ndim > 1 for array in arrays.values()) == [False, True]:
        y, x = sorted(arrays.values(), key=lambda array: array.ndim)
        train = _as_rows(x), y
    if train is None:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "nothing"
        raise InputError(
            f"cannot tell the features from the labels in {path}, which holds {found}; "
            "name them x and y"
        )
    return train, test


def _named(arrays: dict[str, NDArray[Any]], part: str) -> Pair | None:
    def find(stems: tuple[str, ...]) -> NDArray[Any] | None:
        names = {name.strip("_") for s in stems for name in (f"{s}_{part}", f"{part}_{s}")}
        matches = [array for name, array in arrays.items() if name.lower() in names]
        return matches[0] if len(matches) == 1 else None

    x, y = find(_FEATURE_NAMES), find(_LABEL_NAMES)
    return None if x is None or y is None else (_as_rows(x), y)


def _as_rows(x: NDArray[Any]) -> NDArray[Any]:
    return x.reshape(len(x), -1) if x.ndim > 2 and x.size else x
