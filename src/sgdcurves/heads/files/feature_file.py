"""The feature file that `sgdcurves embed` writes: an uncompressed .npz with a format version."""

import json
import shlex
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves.arrays import Array
from sgdcurves.atomic import atomic_file
from sgdcurves.errors import InputError
from sgdcurves.heads.files.stored import Stored, reading, row_chunks

FILE_NAME = "features.npz"
UNFINISHED_NAME = "features.unfinished"
FORMAT_VERSION = 1
RECIPE_KEYS = ("model", "revision", "pooling", "prefix")
FOLDER_REVISION = "sha256:"  # a model in a folder is known by its files

_VERSION_KEY = "sgdcurves_format"
_ALIGNMENT = 64
_PADDING_FIELD = 0xD935  # the zip extra field that Android's zipalign uses for the same end
_FIXED_HEADER_BYTES = 30 + 20 + 4  # a local header, its zip64 field, and the padding's own head


def write_feature_file(path: Path, arrays: dict[str, Array], settings: dict[str, Any]) -> None:
    """Stream the arrays to `path`, each on a boundary that suits mapping."""
    header = {
        _VERSION_KEY: np.array(FORMAT_VERSION),
        "settings": np.array(json.dumps(settings)),
    }
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in (header | arrays).items():
            member = zipfile.ZipInfo(f"{name}.npy")
            padding = -(file.tell() + _FIXED_HEADER_BYTES + len(member.filename)) % _ALIGNMENT
            member.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as content:
                description = {"descr": array.dtype.str, "fortran_order": False}
                np.lib.format.write_array_header_1_0(content, description | {"shape": array.shape})
                for chunk in row_chunks(np.atleast_1d(array)):
                    content.write(chunk.tobytes())


def is_feature_file(arrays: dict[str, Stored]) -> bool:
    return _VERSION_KEY in arrays


def recipe_in(path: Path, arrays: dict[str, Stored]) -> dict[str, Any] | None:
    """How the features were made, as far as the file says."""
    if not is_feature_file(arrays) or "settings" not in arrays:
        return None
    with reading(path, "feature"):
        settings = json.loads(arrays["settings"].load().tolist())
        return {key: settings[key] for key in RECIPE_KEYS if key in settings} or None


def check_recipes(wanted: dict[str, Any] | None, found: dict[str, Any] | None, path: Path) -> None:
    """Refuse features that were made in another way than the head's. What is unknown passes."""
    if not wanted or not found:
        return
    # Version 0.2 recorded no revision, and None where no prefix was given.
    keys = [key for key in RECIPE_KEYS if key in wanted and key in found]
    if "revision" in keys and wanted["revision"] == found["revision"]:
        keys = [key for key in keys if key != "model"]  # a folder may move, or a name change
    for key in (key for key in keys if (wanted[key] or "") != (found[key] or "")):
        flags = " ".join(
            f"--{name} {shlex.quote(str(value))}"
            for name, value in wanted.items()
            if value and not str(value).startswith(FOLDER_REVISION)
        )
        raise InputError(
            f"{path} was embedded with the {key} {found[key] or ''!r}, but the head's training "
            f"rows with {wanted[key] or ''!r}; embed again with {flags}"
        )


def check_version(path: Path, arrays: dict[str, Stored]) -> None:
    """Refuse a feature file from a later sgdcurves, whose arrays may mean something else."""
    if _VERSION_KEY in arrays and (found := arrays[_VERSION_KEY].load().tolist()) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {found}, but this sgdcurves reads version "
            f"{FORMAT_VERSION}; upgrade sgdcurves"
        )
