"""A simulation and its predictions at a few times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves.results.build import units_of
from sgdcurves.results.statistics import before_stops, estimate, quantities_of

_MOST_TIMES = 5


def summary_rows(runs: xr.Dataset, predictions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
    """A row for each quantity at the last few powers of ten and at the end, and for `stopped_at`.

    A row has `measured` and `stderr`, and for each prediction its value and its `_deviation`.
    On features it also has `epochs`, `examples` and `torch_lr`.
    """
    names, runs = quantities_of(runs), before_stops(runs)
    if not names and "M" in runs:  # a rule without metrics: its first student has to speak for it
        runs, names = _with_first_overlaps(runs), ["M_0_0", "Q_0_0"]
        predictions = {source: _with_first_overlaps(one) for source, one in predictions.items()}
    if "train_error" in runs and "train_error" not in names:
        names.insert(1, "train_error")
    alpha = runs.alpha.values
    if "stopped_at" in runs:
        alpha = alpha[alpha <= runs.stopped_at.fillna(np.inf).values.min()]
    if alpha.size > _MOST_TIMES:
        decades = alpha[np.isin(alpha, 10.0 ** np.arange(16))]
        some = decades if decades.size > 1 else alpha[:: -(alpha.size // -_MOST_TIMES)]
        alpha = np.union1d(some, alpha[-1])[-_MOST_TIMES:]
    runs = runs.sel(alpha=alpha)
    predictions = {source: result.sel(alpha=alpha) for source, result in predictions.items()}
    rows = []
    for name in names + ["stopped_at"] * ("stopped_at" in runs):
        times = alpha if "alpha" in runs[name].dims else [np.nan]
        means, stderrs = (part.values.ravel() for part in estimate(runs, name))
        columns = {"alpha": times, "measured": means, "stderr": stderrs}
        columns |= _in_epochs(runs, np.array(times))
        for source, result in predictions.items():
            expected = _expected(runs[name], result[name]) if name in result else means * np.nan
            deviation = means / np.where(expected != 0, expected, np.nan) - 1
            columns |= {source: expected, f"{source}_deviation": deviation}
        cells = zip(*columns.values(), strict=True)
        rows += [{"quantity": name} | dict(zip(columns, row, strict=True)) for row in cells]
    return rows


def _expected(measured: xr.DataArray, predicted: xr.DataArray) -> Any:
    """A theory for each seed's start is averaged over the very seeds that the runs' mean has."""
    if "seed" in predicted.dims:
        there = measured.notnull()
        own = predicted.sel(seed=measured.seed).where(there, 0.0).sum("seed", skipna=False)
        predicted = own / there.sum("seed").where(there.any("seed"))
    return predicted.values.ravel()


def _in_epochs(runs: xr.Dataset, alpha: Any) -> dict[str, Any]:
    units = units_of(runs)
    if not units.in_epochs:
        return {}
    points = runs[["examples", "rate"]].reindex(alpha=alpha)
    examples, rate = points.examples.values, points.rate.values / units.rate_divisor
    return {"epochs": examples / units.rows, "examples": examples, "torch_lr": rate}


def _with_first_overlaps(result: xr.Dataset) -> xr.Dataset:
    return result.assign({f"{n}_0_0": result[n][..., 0, 0] for n in ("M", "Q") if n in result})
