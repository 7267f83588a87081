"""Saving and loading results."""

import io
import os
from pathlib import Path

import numpy as np
import xarray as xr

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.results.atomic import write_atomically
from sgdcurves.results.build import FORMAT_VERSION
from sgdcurves.results.table import to_csv

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def save(result: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF, or as a plain table if `path` ends in ".csv".

    The write is atomic, and replaces a file that is already there. Only netCDF can be loaded.
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"save takes a result and then a path, not {type(result).__name__} first")
    path = Path(path)
    if path.suffix.lower() == ".csv":
        write_atomically(path, to_csv(result).encode())
        return
    stamped = result.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    numeric = [name for name, data in stamped.variables.items() if data.dtype.kind in "fiu"]
    checksums = {name: {"fletcher32": True} for name in numeric if stamped[name].ndim}
    buffer = io.BytesIO()
    try:
        stamped.to_netcdf(buffer, engine="h5netcdf", encoding=checksums)
    except (TypeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"netCDF holds only text and numbers, and refused: {reason}") from error
    write_atomically(path, buffer.getbuffer())


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a saved result into memory. It is `identical` to the one that was saved."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            signature = file.read(len(_HDF5_SIGNATURE))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; name a saved .nc file") from error
    if signature != _HDF5_SIGNATURE:
        problem = "is not an sgdcurves result" if signature else "is empty"
        raise InputError(f"{path} {problem}; name a .nc file written by save or sgdcurves run")
    try:
        with xr.open_dataset(path, engine="h5netcdf", phony_dims="sort") as stored:
            _check_version(path, stored.attrs.get("format_version"))
            checks.memory(f"reading {path}", stored.nbytes, "open it lazily with xarray")
            return stored.load().drop_encoding()
    except InputError:
        raise
    except Exception as error:  # HDF5 reports damage through many types of exception
        raise InputError(f"{path} is truncated or damaged; copy it again, or rerun it") from error


def _check_version(path: Path, version: object) -> None:
    if not isinstance(version, int | np.integer):
        raise InputError(f"{path} is not an sgdcurves result: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this sgdcurves reads up to "
            f"{FORMAT_VERSION}; upgrade sgdcurves"
        )
