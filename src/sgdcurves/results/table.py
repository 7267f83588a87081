"""A result as a CSV table."""

import re
from typing import Any

import xarray as xr

# A spreadsheet runs a cell that begins so as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|\t")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def to_csv(result: xr.Dataset) -> str:
    """One row for each seed and α. An unfinished result has a column `partial`."""
    dims = sorted(result.dims, key=lambda name: name == "alpha")
    frame = result.to_dataframe(dim_order=dims) if dims else result.to_pandas().to_frame().T
    if result.attrs.get("partial"):
        frame = frame.dropna().assign(partial=1)
    frame = frame.reset_index(names=None if dims else "")
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_as_text)
    return frame.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a name from a user's file as text."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", "\n")  # only the line end that is in use gets quoted
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
