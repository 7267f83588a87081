"""Measured against predicted."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves import registry
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.results.build import check_result, settings_of
from sgdcurves.results.points import swept_sizes


def compare(measured: xr.Dataset, predicted: xr.Dataset) -> xr.Dataset:
    """Set one result, averaged over its seeds, against another at the times that they share.

    Where the start is random, as a committee's is, give `solve` the seeds of the runs. A result
    with `stop` has a mean only until the first of its runs stops.

    >>> import sgdcurves as sg
    >>> model, sgd = sg.Perceptron(dim=500), sg.SGD(1.0)
    >>> table = sg.compare(sg.simulate(model, sgd, at=[10]), sg.solve(model, sgd, at=[10]))
    >>> bool(abs(table.deviation.sel(quantity="error", alpha=10)) < 0.05)
    True

    Returns:
        A Dataset on `quantity` and `alpha`, with `measured`, `predicted`, their relative
        `deviation` (measured/predicted − 1), and the `stderr` of `measured` over the seeds. That
        is NaN for one seed, and zero for a result without seeds. On features, that of the error
        and the loss also counts the test rows.
    """
    check_result(measured, "measured")
    check_result(predicted, "predicted")
    names = [name for name in quantities_of(measured) if name in predicted]
    if not names:
        raise InputError(
            "the two results have no quantity in common; compare the same model, and give a "
            "Custom one some metrics"
        )
    if np.intersect1d(measured.alpha, predicted.alpha).size == 0:
        raise InputError("the two results share no alpha; give both the same until or at")
    if other_starts(measured, predicted):
        warnings.warn(
            "The theory begins from other random starts than the runs do, so the two may leave a "
            "plateau at different times; give solve the seeds of the runs.",
            stacklevel=2,
        )
    predicted = _same_seeds(measured, predicted)
    left, right = (before_stops(result)[names] for result in (measured, predicted))
    left, right = xr.align(left, right, join="inner", exclude=["seed"])
    mean, stderr = mean_and_stderr(left.to_dataarray("quantity"))
    if settings_of(measured, "model").get("test_rows"):
        whole = before_stops(measured).sel(alpha=left.alpha)
        stderr = xr.Dataset({n: estimate(whole, n)[1] for n in names}).to_dataarray("quantity")
    expected, _ = mean_and_stderr(right.to_dataarray("quantity"))
    deviation = xr.where(mean == expected, 0.0, mean / expected - 1)
    columns = {"measured": mean, "stderr": stderr, "predicted": expected, "deviation": deviation}
    return xr.Dataset(columns).drop_attrs()


def other_starts(runs: xr.Dataset, theory: xr.Dataset) -> bool:
    """Whether a theory that depends on a random start lacks some of the runs' starts."""
    asked = runs.attrs.get("question"), theory.attrs.get("question")
    if asked != ("simulate", "solve") or "seed" not in runs.coords or "M" not in theory:
        return False
    solved = theory.seed.values if "seed" in theory.coords else 0
    random = settings_of(theory, "model").get("init") == "gaussian"
    return random and not np.isin(runs.seed.values, solved).all()


def _same_seeds(runs: xr.Dataset, theory: xr.Dataset) -> xr.Dataset:
    paired = theory.attrs.get("question") == "solve" and "seed" in theory.dims
    if paired and "seed" in runs.coords and np.isin(runs.seed, theory.seed).all():
        return theory.sel(seed=np.atleast_1d(runs.seed.values))
    return theory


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
