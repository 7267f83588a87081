"""Where a learning curve is heading."""

import math
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from sgdcurves import checks
from sgdcurves.analysis.forecasting.backtest import Trial, trials, winner
from sgdcurves.analysis.forecasting.forms import LAST_VALUE, POWER, POWER_AND_FLOOR
from sgdcurves.analysis.forecasting.intervals import exponent_with_interval, forecast_interval
from sgdcurves.analysis.forecasting.points import Points, binned, checked_curve
from sgdcurves.analysis.forecasting.regime import regime
from sgdcurves.errors import InputError

_PATH_POINTS = 21


@dataclass(frozen=True)
class Fit:
    """A curve's late law, value = c · step^(−exponent) + floor, and its forecast.

    Attributes:
        exponent: Positive for a falling curve. Where the form is "last value", it is the late
            slope with its sign turned.
        exponent_interval: Its 90% interval.
        floor: The level that the law tends to: 0 for a plain power law, and the present level for
            "last value".
        regime: "power law", "nearing a floor", "floor", "transient", "rising" or "unclear".
        forecast: The value at `until`.
        forecast_interval: The 90% interval for the value that will be logged there.
        until: The step of the forecast.
        form: "power law", "power law and floor" or "last value".
        window: The first and last steps that the form was fitted to.
        backtest: For each form, its typical relative miss in foretelling the curve's own end.
        notes: The evidence for the regime, and what was left out or assumed.
        curve: The values used.
        local_slope: The slope on logarithmic axes, along the curve.
        path: `forecast`, `low` and `high` on `step`. The law begins with the window, and the
            interval at the last step.
    """

    exponent: float
    exponent_interval: tuple[float, float]
    floor: float
    regime: str
    forecast: float
    forecast_interval: tuple[float, float]
    until: float
    form: str
    window: tuple[float, float]
    backtest: dict[str, float]
    notes: tuple[str, ...]
    curve: xr.DataArray = field(repr=False, compare=False)
    local_slope: xr.DataArray = field(repr=False, compare=False)
    path: xr.Dataset = field(repr=False, compare=False)


def fit(curve: xr.DataArray, until: float | None = None) -> Fit:
    """Find the law at the end of an error or loss curve, and carry it forward.

    The form and the window are those that best foretell the curve's end from its own past. No
    exponent is assumed. The forecast holds only if training goes on as it has.

    Args:
        curve: Values on `step`, as from `read_log`; or a result's variable on `alpha`, which is
            averaged over `seed`.
        until: The step to forecast, in the curve's own steps; ten times the last by default.
    """
    notes: list[str] = []
    curve = checked_curve(curve, notes)
    last = float(curve.step[-1])
    until = 10 * last if until is None else checks.number("until", until, most=1e12 * last)
    if until < last:
        raise InputError(
            f"until is the step to forecast, and {until:g} is before the curve's last, {last:g}; "
            "raise it"
        )
    points = binned(curve, notes)
    tried = trials(points)
    best = winner(tried)
    name, evidence = regime(points, tried, best)
    if until > 10.5 * last:
        notes.append(
            f"The forecast is for {until / last:.3g} times the last step. The intervals are "
            "calibrated for ten times."
        )
    exponent, exponent_interval = exponent_with_interval(points, tried, best)
    path = _path(points, tried, best, last, until)
    if curve.name == "error" and curve.max() <= 1:
        path["high"] = path.high.clip(max=1)
    return Fit(
        exponent=exponent,
        exponent_interval=exponent_interval,
        floor=best.shape.floor,
        regime=name,
        forecast=float(path.forecast[-1]),
        forecast_interval=(float(path.low[-1]), float(path.high[-1])),
        until=until,
        form=best.shape.form,
        window=(last * math.exp(best.time[0]), last),
        backtest={
            form: min(trial.miss for trial in tried if trial.form == form)
            for form in (POWER, POWER_AND_FLOOR, LAST_VALUE)
        },
        notes=(evidence, *notes, *str(curve.attrs.get("notes", "")).splitlines()),
        curve=curve,
        local_slope=_local_slope(points, last),
        path=path,
    )


def _path(points: Points, tried: list[Trial], best: Trial, last: float, until: float) -> xr.Dataset:
    start = last * math.exp(best.time[0])
    parts = np.geomspace(start, last, _PATH_POINTS), np.geomspace(last, until, _PATH_POINTS)
    steps = np.unique(np.clip(np.concatenate(parts), start, until))
    time = np.log(steps / last)
    low, high = np.transpose(
        [forecast_interval(points, tried, best, t) if t >= 0 else (np.nan, np.nan) for t in time]
    )
    columns = {"forecast": best.shape(time), "low": low, "high": high}
    return xr.Dataset({name: ("step", column) for name, column in columns.items()}, {"step": steps})


def _local_slope(points: Points, last: float) -> xr.DataArray:
    ends = range(4, points.time.size + 1)
    middles = [points.slope_window(end)[0].mean() for end in ends]
    slopes = [points.slope(end).slope for end in ends]
    return xr.DataArray(slopes, {"step": last * np.exp(middles)}, name="slope")
