"""A result as a CSV table."""

import xarray as xr


def to_csv(result: xr.Dataset) -> str:
    """One row for each seed and α. An unfinished result has a column `partial`."""
    dims = sorted(result.dims, key=lambda name: name == "alpha")
    frame = result.to_dataframe(dim_order=dims) if dims else result.to_pandas().to_frame().T
    if result.attrs.get("partial"):
        frame = frame.dropna().assign(partial=1)
    return frame.to_csv(lineterminator="\n")
