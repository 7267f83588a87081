"""What `fit` returns."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.posterior import Forecaster
from sgdcurves.forecast.rates import Rates, checked_rates, running_sum
from sgdcurves.forecast.report import as_html, as_text
from sgdcurves.forecast.schedule_law import Course, parts, state

INSTABILITY = (
    "The law knows nothing of instability, so the best schedule stays at or below the largest "
    "rate in the logs, and that rate may not be the best one."
)
_KNOTS, _BETWEEN = 40, 6
_FIRST_RAMP = 0.01  # the share of the steps left in which the rate may go back to its cap
_NUDGE = 1e-6


@dataclass(frozen=True)
class Fit:
    """A curve's late law and its forecast.

    Without a rate the law is value = c · step^(−exponent) + floor. The schedule law is
    value = floor + progress + noise, where progress falls as (summed rate)^(−exponent). An
    accuracy is held as an error.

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
        form: "schedule law", "power law", "power law and floor" or "last value".
        window: The first and last steps that the form was fitted to.
        backtest: For each form, its typical relative miss in predicting the curve's own end.
        notes: The evidence for the regime, and what was left out or assumed.
        curve: The values used; of several runs, those of the one that goes on.
        local_slope: The slope on logarithmic axes, along the curve.
        path: `forecast`, `low` and `high` on `step`. The law begins with the window, and the
            interval at the last step. The schedule law adds `lr`, `floor`, `progress` and `noise`.
        parameters: The schedule law's, in the log's units; empty for another form.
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
    parameters: dict[str, float] = field(default_factory=dict)
    _forecaster: Forecaster | None = field(default=None, repr=False, compare=False)

    def predict(self, step: ArrayLike, lr: ArrayLike) -> xr.DataArray:
        """The curve of a new run of this model with the same warm-up, under other rates.

        The law is for late times: it is rough in the first fiftieth of a run.

        Args:
            step: Rising steps.
            lr: The rate at each, which is linear between them; or one rate for all.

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
        if given.lr.max() > 1.05 * law.peak:
            warnings.warn(
                f"The rate reaches {given.lr.max():.3g}, and the logs only {law.peak:.3g}. The law "
                "knows nothing of instability.",
                stacklevel=2,
            )
        return self._along(given.from_start(law.warmup), steps)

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
        past = law.warming_up if checks.flag("new_run", new_run) else law.past
        until = self.until if until is None else until
        until = checks.number("until", until, most=1e12 * self.window[1])
        if until <= past.step[-1] * (1 + 1e-6):
            fix = "the warm-up" if new_run else "the log; raise it, or plan a new run"
            raise InputError(f"until is {until:g}, which leaves no steps to plan after {fix}")
        rates = best_rates(law, past, until)
        return self._along(rates, np.union1d(rates.step, np.linspace(0, until, 101)))

    def _law(self) -> Forecaster:
        if self._forecaster is None:
            raise InputError(
                "the learning rate of this run is not known; log it, name its column with "
                "--lr-column, or give the run's schedule"
            )
        return self._forecaster

    def _along(self, rates: Rates, step: Floats) -> xr.DataArray:
        found = self._law().along(rates, step)
        values = found.set_coords([name for name in found if name != "forecast"]).forecast
        return values.rename(self.curve.name)

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def best_rates(forecaster: Forecaster, past: Rates, until: float) -> Rates:
    """`past`, and then the best rates that never rise once they have begun at the cap or below.

    Left free, the rate would swing between the cap and zero, because η^m is concave. No log
    supports the law there.
    """
    posterior, start = forecaster.posterior, past.step[-1]
    law, units = posterior.law, posterior.units
    # The last steps matter most, so they get the most knots.
    shares = 1 - (1 - _FIRST_RAMP) * np.linspace(1, 0, _KNOTS) ** 1.7
    knots = np.append(start, until - (1 - shares) * (until - start))
    fine = np.interp(np.arange(1, _KNOTS * _BETWEEN + 1) / _BETWEEN, np.arange(_KNOTS + 1), knots)
    spread = np.array([np.interp(fine, knots, row) for row in np.eye(_KNOTS + 1)])
    before = past.grid(past.step[-1:])

    def rates(kept: Floats) -> Floats:
        """Each knot keeps a share of the rate at the one before."""
        ahead = forecaster.peak * np.cumprod(kept, axis=-1)
        return np.insert(ahead, 0, past.lr[-1], axis=-1)

    def ends(kept: Floats) -> Floats:
        ahead = rates(kept) @ spread
        summed = running_sum(np.append(start, fine), np.insert(ahead, 0, past.lr[-1], axis=-1))
        known, rows = past.summed(before), (len(kept), 1)
        rate = np.hstack([np.tile(past(before), rows), ahead])
        summed = np.hstack([np.tile(known, rows), known[-1] + summed[:, 1:]])
        at = state(law, Course(rate / units.rate, summed / units.summed, -1), posterior.earliest)
        found = parts(law, at, posterior.is_error)
        return np.log(found.progress + found.noise)

    def end_and_slopes(kept: Floats) -> tuple[float, Floats]:
        values = ends(kept + _NUDGE * np.eye(_KNOTS + 1, _KNOTS, k=-1))
        return float(values[0]), (values[1:] - values[0]) / _NUDGE

    cooldowns = np.array(
        [
            np.clip((1 - shares) / length, 1e-3, 1) ** power
            for length in (1e-9, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
            for power in (1, 2)
        ]
    )
    starts = cooldowns / np.insert(cooldowns[:, :-1], 0, 1, axis=1)
    found = minimize(
        end_and_slopes,
        starts[ends(starts).argmin()],
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-3, 1)] * _KNOTS,
        options={"maxiter": 150, "ftol": 1e-8},
    )
    return past.then(Rates(knots, rates(found.x)))
