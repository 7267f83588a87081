"""`rank`: which runs of a sweep will end best, and which can be stopped now."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import NORMAL_95, Diverged, NotLearning, Run, TooShort, checked_run
from sgdcurves.forecast.fit import forecast
from sgdcurves.forecast.forecaster import PoorFit
from sgdcurves.forecast.result import Fit
from sgdcurves.forecast.run_schedule import continued, on_schedule

_MOST_RUNS = 1000
_KEPT_CHANCE = 0.95
# Runs at one peak rate share most of the law's error, and those at different rates little of it:
# the correlation is this times the ratio of the peaks. benchmarks/rank.py names its tuning runs.
_CORRELATION, _WITHOUT_A_RATE = 0.9, 0.5
_DRAWS = 10_000
_NO_FORECAST = NotLearning, PoorFit, TooShort


def rank(
    curves: Mapping[Any, Any], until: float | None = None, *, schedule: Any = None
) -> pd.DataFrame:
    """Forecast each run of a sweep, and say which are worth finishing.

    The runs to keep are the fewest that hold the best one with a chance of 95%. A run that has
    diverged, or has never improved, comes last and is not kept. One that cannot be forecast for
    another reason is kept. Neither has a forecast, and a warning names each.

    Args:
        curves: A dict from names to curves, each as for `fit`.
        until: The step at which to compare them. By default each run goes to the end of its
            schedule; those without an end go to the latest end, or to ten times the longest log.
        schedule: One for all, as for `fit`, or a dict from the names to theirs. A shape such as
            "cosine" takes each run's own peak and warm-up.

    Returns:
        A DataFrame on the names, best first: `forecast`, its 90% interval `low` and `high`,
        `chance_best`, and `keep`.

    >>> import numpy as np, pandas as pd, sgdcurves as sg
    >>> step = np.arange(100, 5001, 100)
    >>> early = pd.Series(2.0 + 5 * step**-0.5, step)
    >>> late = pd.Series(1.0 + 90 * step**-0.5, step)
    >>> sg.rank({"ahead now": early, "still falling": late}, until=50_000).keep.to_dict()
    {'still falling': True, 'ahead now': False}
    """
    table, _, cautions = ranked(curves, until, schedule)
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    return table


def ranked(
    curves: Mapping[Any, Any], until: float | None, schedule: Any
) -> tuple[pd.DataFrame, dict[Any, Fit], list[str]]:
    """The table, the fits in its order, and a warning for each run that has none.

    In place of a curve there may be the `Diverged` that reading its log raised.
    """
    if not isinstance(curves, Mapping) or not 0 < len(curves) <= _MOST_RUNS:
        raise InputError(f"rank takes a dict from names to curves, with 1 to {_MOST_RUNS} of them")
    until = None if until is None else checks.number("until", until, positive=True)
    plans = schedule if isinstance(schedule, Mapping) else dict.fromkeys(curves, schedule)
    for name in (name for name in plans if name not in curves):
        raise InputError(f"schedule names {name!r}, which is not a run; correct the name")

    failures: dict[Any, InputError] = {
        name: curve for name, curve in curves.items() if isinstance(curve, Diverged)
    }

    def each(runs: Mapping[Any, Any], work: Any) -> dict[Any, Any]:
        done = {}
        for name, run in runs.items():
            try:
                done[name] = work(name, run)
            except _NO_FORECAST as error:
                failures[name] = error
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return done

    read = {name: curve for name, curve in curves.items() if name not in failures}
    runs = each(read, lambda name, curve: checked_run(curve, [], str(name)))
    if len({run.kind for run in runs.values()}) > 1:
        raise InputError("the runs mix errors and losses; read one metric from each")
    planned = each(runs, lambda name, run: _planned(run, plans.get(name), until))
    ends = [end for _, end, _ in planned.values() if end is not None]
    latest = max(ends, default=10 * max((run.last for run in runs.values()), default=0))

    def fitted(name: Any, plan: tuple[Run, float | None, list[str]]) -> Fit:
        run, end, notes = plan
        if end is None:
            run, end, notes = _planned(runs[name], plans.get(name), max(latest, run.last), False)
        assert end is not None
        return forecast([run], end, plans.get(name) is not None, notes, [])

    fits = dict(sorted(each(planned, fitted).items(), key=lambda item: item[1].forecast))
    if not fits:
        name, error = next(iter(failures.items()))
        raise InputError(f"no run can be forecast. {name}: {error}")
    cautions = [f"No forecast for {name}: {error}." for name, error in failures.items()]
    return _table(fits, failures), fits, cautions


def _planned(
    run: Run, schedule: Any, until: float | None, is_given: bool = True
) -> tuple[Run, float | None, list[str]]:
    """The run with its future rates; their end, if they have one; and notes on them."""
    if not is_given:  # a step that comes from the logs is in their unit, whatever that is
        run = replace(run, curve=run.curve.assign_attrs(step_unit=""))
    if until is not None and until < run.last:
        run = checked_run(run.curve.sel(step=slice(until)), [], run.name)
    notes: list[str] = []
    if schedule is None:
        run, end = continued(run, until, notes, True)
    else:
        run, end = on_schedule(run, schedule, until, notes)
    return run, None if until is None and end == 10 * run.last else end, notes


def _table(fits: Mapping[Any, Fit], failures: Mapping[Any, InputError]) -> pd.DataFrame:
    values = np.array([[fit.forecast, *fit.forecast_interval] for fit in fits.values()])
    chances = chances_of_best(values, np.array([peak_rate(fit) for fit in fits.values()]))
    rows = [[*row, *rest] for row, *rest in zip(values, chances, kept(chances), strict=True)]
    faults = {
        name: isinstance(error, NotLearning) + isinstance(error, Diverged)
        for name, error in failures.items()
    }
    last = sorted(faults, key=faults.__getitem__)
    rows += [[np.nan] * 3 + ([0.0, False] if faults[name] else [np.nan, True]) for name in last]
    index = pd.Index([*fits, *last], name="run", tupleize_cols=False)
    return pd.DataFrame(rows, index, ["forecast", "low", "high", "chance_best", "keep"])


def peak_rate(fit: Fit) -> float:
    """The highest so far, or NaN if the forecast did not use the rate."""
    return float(fit.curve.lr.max()) if fit.parameters else np.nan


def chances_of_best(values: Floats, peaks: Floats) -> Floats:
    """From rows with a forecast and the ends of its 90% interval, and each run's peak rate."""
    middle, low, high = np.log(np.maximum(values.T, 1e-300))
    shared = np.sqrt(np.where(np.isnan(peaks), _WITHOUT_A_RATE, _CORRELATION))
    logs = np.log(np.nan_to_num(peaks) + 1e-300)
    correlation = np.outer(shared, shared) * np.exp(-np.abs(logs[:, None] - logs))
    np.fill_diagonal(correlation, 1)
    normal = np.random.default_rng(0).standard_normal((_DRAWS, middle.size))
    errors = normal @ np.linalg.cholesky(correlation).T
    ends = middle + errors * np.where(errors < 0, middle - low, high - middle) / NORMAL_95
    return np.bincount(ends.argmin(axis=1), minlength=middle.size) / _DRAWS


def kept(chances: Floats) -> Floats:
    """The fewest runs that hold the best with the wanted chance, and the first in any case."""
    falling = np.sort(chances)[::-1]
    least = falling[np.searchsorted(np.cumsum(falling), _KEPT_CHANCE)]
    return (chances >= least) | (np.arange(chances.size) == 0)
