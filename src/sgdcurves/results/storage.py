"""Saving and loading results, as netCDF or as a CSV table."""

import io
import json
import os
import re
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import H5NetCDFStore

from sgdcurves import checks
from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError
from sgdcurves.markup import for_spreadsheet
from sgdcurves.results.build import FORMAT_VERSION, SERIES_PREFIX, axes_of

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_STACKED = "stacked_dimensions"  # netCDF has no such index, so a file holds its levels

_MOST_STUDENTS = 32


def save(result: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF, or as a plain table if `path` ends in ".csv".

    The write is atomic, and replaces a file that is already there. Only netCDF can be loaded.

    >>> import tempfile, sgdcurves as sg
    >>> theory = sg.solve(sg.Perceptron(dim=100), sg.SGD(1.0), until=10)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sg.save(theory, f"{folder}/theory.nc")
    ...     sg.load(f"{folder}/theory.nc").identical(theory)
    True
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"save takes a result and then a path, not {type(result).__name__} first")
    path = Path(path)
    if path.suffix.lower() == ".csv":
        write_atomically(path, to_csv(result).encode())
        return
    stamped = result.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    indexes = ((dim, stamped.indexes.get(dim)) for dim in stamped.dims)
    if stacks := {dim: list(one.names) for dim, one in indexes if isinstance(one, pd.MultiIndex)}:
        stamped = stamped.reset_index(list(stacks)).assign_attrs({_STACKED: json.dumps(stacks)})
    numeric = [name for name, data in stamped.variables.items() if data.dtype.kind in "fiu"]
    checksums = {name: {"fletcher32": True} for name in numeric if stamped[name].ndim}
    for name in (name for name in checksums if str(name).startswith(SERIES_PREFIX)):
        checksums[name] |= {"zlib": True, "shuffle": True}
    buffer = io.BytesIO()
    try:
        # `to_netcdf` would ask an open Dask client for a lock, which fails on a buffer.
        with h5netcdf.File(buffer, "w") as file:
            stamped.compute().dump_to_store(H5NetCDFStore(file, mode="w"), encoding=checksums)
    except (TypeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"netCDF holds only text and numbers, and refused: {reason}") from error
    write_atomically(path, buffer.getbuffer())


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a saved result into memory. It is `identical` to the one that was saved.

    >>> import sgdcurves as sg
    >>> theory = sg.solve(sg.Perceptron(500), sg.SGD(1.0), until=10)
    >>> sg.save(theory, "theory.nc")
    >>> sg.load("theory.nc").identical(theory)
    True
    """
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
            result = stored.load().drop_encoding()
        return result.set_index(json.loads(result.attrs.pop(_STACKED, "{}")))
    except InputError:
        raise
    except Exception as error:  # HDF5 reports damage through many types of exception
        raise InputError(f"{path} is truncated or damaged; copy it again, or rerun it") from error


def load_start(path: Path) -> xr.Dataset:
    """A saved result, or the simulation in a folder that `sgdcurves run` wrote."""
    return load(path / "simulation.nc" if path.is_dir() else path)


def _check_version(path: Path, version: object) -> None:
    if not isinstance(version, int | np.integer):
        raise InputError(f"{path} is not an sgdcurves result: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this sgdcurves reads up to "
            f"{FORMAT_VERSION}; upgrade sgdcurves"
        )


def to_csv(result: xr.Dataset) -> str:
    """One row for each seed and α. An unfinished result has a column `partial`."""
    result = _flattened(result)
    dims = sorted(result.dims, key=lambda name: name == "alpha")
    frame = result.to_dataframe(dim_order=dims) if dims else result.to_pandas().to_frame().T
    if result.attrs.get("partial"):
        measured = [name for name, data in result.items() if {"seed", "alpha"} <= set(data.dims)]
        frame = frame.dropna(subset=measured or None, how="all").assign(partial=1)
    frame = frame.reset_index(names=None if dims else "")
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(for_spreadsheet)
    return frame.rename(columns=for_spreadsheet).to_csv(index=False, lineterminator="\n")


def _flattened(result: xr.Dataset) -> xr.Dataset:
    """Each entry of a vector or a matrix as a column of its own, such as v_0 or M_0_1.

    What is not a curve is left out: states, weights, and the matrices of very many students.
    """
    timed = [data for data in result.values() if "alpha" in data.dims]
    outer = {dim for data in timed for dim in data.dims} or set(result.dims)
    columns, gone = {}, []
    for name, data in result.data_vars.items():
        own = [dim for dim in data.dims if _is_entry(str(name), str(dim))]
        too_many = len(own) > 1 and data.sizes.get("student", 0) > _MOST_STUDENTS
        is_state = str(name).startswith("state_") and "state_clock" in result
        if too_many or is_state or "coordinate" in data.dims or not outer >= set(data.dims):
            gone.append(name)
        elif own:
            gone.append(name)
            entries = data.variable.transpose(..., *own)
            for at in np.ndindex(entries.shape[-len(own) :]):
                if name != "Q" or at[0] <= at[-1]:
                    column = "_".join(map(str, (name, *at)))
                    columns[column] = entries.dims[: -len(own)], entries.values[(..., *at)]
    result = result.drop_vars(gone).assign(columns)
    used = {dim for data in result.values() for dim in data.dims}
    return result.drop_dims(set(result.dims) - used) if gone else result


def _is_entry(name: str, dim: str) -> bool:
    return dim in (*axes_of(name, 1), *axes_of(name, 2)) or bool(re.search(r"_axis_\d+$", dim))
