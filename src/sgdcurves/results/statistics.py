"""A result's main curves, and their means over the seeds."""

from typing import Any

import numpy as np
import xarray as xr

from sgdcurves import registry
from sgdcurves.models.base import Boundaries, Model
from sgdcurves.results.build import settings_of
from sgdcurves.results.points import swept_sizes


def declared_model(result: xr.Dataset) -> Any:
    """The class of the result's model, for what it declares; or the defaults, if it is unknown."""
    return registry.MODELS.get(settings_of(result, "model").get("kind", ""), Model)


def curves_of(result: xr.Dataset) -> list[str]:
    """The variables that are one number at each time."""
    outer = {*swept_sizes(result), *result.indexes}
    return [
        str(name)
        for name, data in result.data_vars.items()
        if "alpha" in data.dims and set(data.dims) <= outer
    ]


def quantities_of(result: xr.Dataset) -> list[str]:
    """The result's main curves: those that its model declares, and its metrics."""
    curves, metrics = curves_of(result), settings_of(result, "model").get("metrics", [])
    wanted = dict.fromkeys([*declared_model(result).quantities, *metrics])
    others = [name for name in curves if name not in ("rate", "examples")]
    return [name for name in wanted if name in curves] or others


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


def boundaries_of(settings: dict[str, Any]) -> Boundaries | None:
    """What the model that a result records says of its classes, if it is a known classifier."""
    known = registry.MODELS.get(settings.get("kind", ""))
    return known.boundaries(settings) if known else None
