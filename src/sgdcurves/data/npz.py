"""NumPy's .npz archives, read without pickle."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.errors import InputError


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    """Every array in the archive, by name."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
            size = sum(info.file_size for info in members)
            checks.memory(f"reading {path}", size, "save fewer rows")
            return {info.filename[:-4]: _read_member(path, archive, info) for info in members}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        raise InputError(f"{path} is not a whole .npz file; save it again with np.savez") from error


def _read_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(info) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise InputError(
                f"{info.filename[:-4]!r} in {path} needs pickle, which can run code; "
                "save it as numbers or text, for example with .astype(str)"
            ) from error
