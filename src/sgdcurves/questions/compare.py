"""Measured against predicted."""

import warnings

import numpy as np
import xarray as xr

from sgdcurves.errors import InputError
from sgdcurves.results.build import check_result, settings_of
from sgdcurves.results.labels import is_spread, quantities_of
from sgdcurves.results.statistics import before_stops, estimate, mean_and_stderr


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
        and the loss also counts the test rows. If `predicted` has a spread, there are also its
        `spread` and `z`: the gap over the standard error that this spread gives a mean of so many
        runs. One run is then enough to judge by.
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
    if all(is_spread(predicted, f"{name}_std") for name in names):
        spreads = xr.Dataset({name: predicted[f"{name}_std"] for name in names})
        spread, _ = mean_and_stderr(spreads.sel(alpha=left.alpha).to_dataarray("quantity"))
        expected_error = spread.where(spread > 0) / np.sqrt(measured.sizes.get("seed", 1))
        columns |= {"spread": spread, "z": (mean - expected) / expected_error}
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
