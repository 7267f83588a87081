"""What `fit` returns."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import Run
from sgdcurves.forecast.forecaster import Forecaster
from sgdcurves.forecast.rates import Rates, checked_rates
from sgdcurves.forecast.report import as_html, as_text


@dataclass(frozen=True)
class Fit:
    """A curve's late law and its forecast.

    Without a rate the law is value = c · step^(−exponent) + floor. The schedule law is
    value = floor + progress + noise, where progress falls as (summed rate)^(−exponent). An
    accuracy is held as an error. Of a perplexity, the laws describe the logarithm.

    Attributes:
        exponent: Positive for a falling curve. Where the form is "last value", it is the late
            slope with its sign turned.
        exponent_interval: Its 90% interval.
        floor: The level that the law tends to: 0 for a plain power law, and the present level for
            "last value".
        floor_interval: Its 90% interval.
        regime: "power law", "nearing a floor", "floor", "transient", "rising" or "unclear".
        forecast: The value at `until`.
        forecast_interval: The 90% interval for the value that will be logged there.
        until: The step of the forecast.
        form: "schedule law", "power law", "power law and floor" or "last value".
        window: The first and last steps that the form was fitted to.
        backtest: For each form, its typical relative error in predicting the curve's own end.
        notes: The evidence for the regime, and what was left out or assumed.
        curve: The values used; of several runs, those of the one that goes on.
        local_slope: The slope on logarithmic axes, along the curve.
        path: `forecast`, `low` and `high` on `step`. The law begins with the window, and the
            interval at the last step. The schedule law adds `lr`, `floor`, `progress` and `noise`.
        parameters: The schedule law's, in the log's units; empty for another form.
        part_intervals: The 90% intervals of the last value's `floor`, `progress` and `noise`;
            empty for another form.
    """

    exponent: float
    exponent_interval: tuple[float, float]
    floor: float
    floor_interval: tuple[float, float]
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
    parameters: dict[str, float] = field(default_factory=dict)
    part_intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    _forecaster: Forecaster | None = field(default=None, repr=False, compare=False)

    def predict(
        self,
        step: ArrayLike,
        lr: ArrayLike,
        *,
        size: float | None = None,
        batch: float | None = None,
        warmup: float | None = None,
    ) -> xr.DataArray:
        """The curve of a new run. Each keyword is by default the last run's.

        The law is for late times: it is rough in the first fiftieth of a run.

        Args:
            step: Rising steps.
            lr: The rate at each, which is linear between them; or one rate for all.
            size: The model's parameters. A new size needs a fit to three sizes or more.
            batch: The tokens or examples in a step, if `fit` was given those of its runs.
            warmup: The length of a linear warm-up, unless `lr` has its own.

        Returns:
            The values on `step`. The coordinates `low` and `high` are their 90% interval, and
            `floor`, `progress` and `noise` add up to them.

        >>> import numpy as np, xarray as xr, sgdcurves as sg
        >>> step = np.arange(100, 10_001, 100)
        >>> fit = sg.fit(xr.DataArray(2.5 + 20 / step**0.5, {"step": step, "lr": 1e-3}, "step"))
        >>> cooled = fit.predict([100, 10_000, 12_000], [1e-3, 1e-3, 0])
        >>> bool(cooled[-1] < fit.predict([100, 12_000], 1e-3)[-1])
        True
        """
        law = self._law()
        steps, rates = checks.times("step", step, most=1e30), checks.series("lr", lr)
        if rates.size not in (1, steps.size):
            raise InputError(
                f"step has {steps.size} values but lr has {rates.size}; give one of each"
            )
        given = checked_rates(Rates(steps, rates + 0 * steps), "lr", "correct it")
        given_by_name = {"size": size, "batch": batch, "warmup": warmup}
        changes: dict[str, Any] = {
            name: checks.number(name, value, positive=name != "warmup", most=1e30)
            for name, value in given_by_name.items()
            if value is not None
        }
        like = replace(law.own, **changes)
        if all(run.size != like.size for run in law.runs):
            law.check_ladder()
        if like.batch != 1 and all(run.batch == 1 for run in law.runs):
            raise InputError("the batch of the fitted runs is not known; give batch to fit too")
        if given.lr.max() > 1.05 * max(law.peaks):
            warnings.warn(
                f"The rate reaches {given.lr.max():.3g}, and the logs only {max(law.peaks):.3g}. "
                "The law knows nothing of instability.",
                stacklevel=2,
            )
        return self._along(given.from_start(like.warmup or 0.0), steps, like)

    def best_schedule(self, until: float | None = None, *, new_run: bool = False) -> xr.DataArray:
        """The schedule under which the law ends lowest, and its curve, as from `predict`.

        The law knows nothing of instability, so the rate is capped at the largest that was logged.

        Args:
            until: The budget in steps; by default, that of the forecast.
            new_run: Plan a new run with the same warm-up, rather than the rest of this one.

        Returns:
            The values on `step`, from 0. The coordinate `lr` is the rate, linear between them.

        >>> import numpy as np, xarray as xr, sgdcurves as sg
        >>> step = np.arange(100, 10_001, 100)
        >>> fit = sg.fit(xr.DataArray(2.5 + 20 / step**0.5, {"step": step, "lr": 1e-3}, "step"))
        >>> best = fit.best_schedule(20_000)
        >>> float(best.lr.max()), bool(best.lr[-1] < 1e-4)
        (0.001, True)
        """
        law = self._law()
        past = law.warming_up(law.own_peaks[-1]) if checks.flag("new_run", new_run) else law.past
        until = self.until if until is None else until
        until = checks.number("until", until, most=1e12 * self.window[1])
        if until <= past.step[-1] * (1 + 1e-6):
            fix = "the warm-up" if new_run else "the log; raise it, or plan a new run"
            raise InputError(f"until is {until:g}, which leaves no steps to plan after {fix}")
        rates = law.best_rates(past, until)
        return self._along(rates, np.union1d(rates.step, np.linspace(0, until, 101)))

    def _law(self) -> Forecaster:
        if self._forecaster is None:
            raise InputError(
                "the learning rate of this run is not known; log it, name its column with "
                "--lr-column, or give the run's schedule"
            )
        self._forecaster.check_fit()
        return self._forecaster

    def _along(self, rates: Rates, step: Floats, like: Run | None = None) -> xr.DataArray:
        found = self._law().along(rates, step, like)
        values = found.set_coords([name for name in found if name != "forecast"]).forecast
        return values.rename(self.curve.name)

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
