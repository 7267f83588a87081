"""Means over the seeds, with their standard errors."""

import numpy as np
import xarray as xr

from sgdcurves.results.build import settings_of


def before_stops(result: xr.Dataset) -> xr.Dataset:
    """Without the times after the first run's stop, where a mean would be of the slowest runs."""
    if "stopped_at" not in result or "seed" not in result.stopped_at.dims:
        return result
    going = result.alpha <= result.stopped_at.fillna(np.inf).min("seed")
    timed = (name for name, data in result.items() if {"seed", "alpha"} <= set(data.dims))
    return result.assign({name: result[name].where(going) for name in timed})


def estimate(result: xr.Dataset, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    """A variable's mean over the seeds, with a standard error that counts any test rows too."""
    mean, stderr = mean_and_stderr(result[name])
    if not (rows := settings_of(result, "model").get("test_rows")):
        return mean, stderr
    # Every seed meets the same rows, so more seeds do not shrink this part.
    if f"{name}_stderr" in result:
        of_rows = mean_and_stderr(result[f"{name}_stderr"])[0]
    elif name == "error":  # a result from before these were recorded
        of_rows = (mean * (1 - mean) / rows + 1 / rows**2) ** 0.5
    else:
        return mean, stderr
    return mean, xr.apply_ufunc(np.hypot, stderr.fillna(0), of_rows)


def mean_and_stderr(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The mean over the seeds that reached each point, and its standard error."""
    if "seed" not in values.dims:
        return values.drop_vars("seed", errors="ignore"), values.copy(data=np.zeros(values.shape))
    by_seed = np.moveaxis(values.values, values.get_axis_num("seed"), 0)
    with np.errstate(all="ignore"):
        runs = np.count_nonzero(~np.isnan(by_seed), axis=0)
        mean = np.nansum(by_seed, axis=0) / runs
        stderr = np.sqrt(np.nansum((by_seed - mean) ** 2, axis=0) / (runs * (runs - 1)))
    form = values.isel(seed=0, drop=True)
    return form.copy(data=mean), form.copy(data=stderr)
