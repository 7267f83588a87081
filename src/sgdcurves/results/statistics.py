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
    """The mean over the seeds, and its standard error.

    Both are NaN where any seed has no value: the runs that have neither stopped nor diverged are
    no fair sample.
    """
    if "seed" not in values.dims:
        return values.drop_vars("seed", errors="ignore"), values.copy(data=np.zeros(values.shape))
    by_seed = np.moveaxis(values.values, values.get_axis_num("seed"), 0)
    with np.errstate(all="ignore"):
        runs = len(by_seed)
        mean = by_seed.sum(axis=0) / runs
        stderr = np.sqrt(((by_seed - mean) ** 2).sum(axis=0) / (runs * (runs - 1)))
    form = values.isel(seed=0, drop=True)
    return form.copy(data=mean), form.copy(data=stderr)


def least_mean_stop(result: xr.Dataset) -> xr.DataArray:
    """A lower bound on the mean of `stopped_at`: a run that did not stop counts its last time."""
    last = xr.zeros_like(result.stopped_at)
    for curve in result.data_vars.values():
        if set(curve.dims) == {*last.dims, "alpha"}:
            last = xr.ufuncs.maximum(last, result.alpha.where(curve.notnull(), 0.0).max("alpha"))
    return result.stopped_at.fillna(last).mean("seed")
