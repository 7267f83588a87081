"""Where a learning curve is heading."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import FEWEST_POINTS, binned, checked_curve, local_slope
from sgdcurves.forecast.posterior import Forecaster, Posterior, Run, fit_law
from sgdcurves.forecast.power_law import LAST_VALUE, POWER, POWER_AND_FLOOR, fit_by_steps, fitted
from sgdcurves.forecast.rates import (
    RateOfStep,
    Rates,
    checked_rates,
    checked_schedule,
    contradiction,
    end_of,
    joined,
    sampled,
)
from sgdcurves.forecast.result import Fit
from sgdcurves.forecast.schedule_law import Parts

__all__ = ["Fit", "fit"]

_MOST_RUNS = 100

_ERROR = re.compile(r"(?<![a-z])(err|error|errors|wer|cer)(?![a-z])")
_LOSS = re.compile(r"squared?|abs|loss")

SCHEDULE_LAW = "schedule law"
_PATH_POINTS = 100
_CLOSE, _FAR, _WORSE_TOGETHER = 0.003, 0.03, 3.0
_LEAST_FLOOR = 0.02  # as a share of the last value


class _Log(NamedTuple):
    place: int
    curve: xr.DataArray
    rates: Rates | None

    @property
    def last(self) -> float:
        return float(self.curve.step[-1])


def fit(
    curve: xr.DataArray | Sequence[xr.DataArray],
    until: float | None = None,
    *,
    schedule: Callable[[Any], Any] | float | None = None,
    warmup: float | None = None,
) -> Fit:
    """Find the law at the end of an error or loss curve, and carry it forward.

    Where the learning rate is known and changes, the law is that of Kühn et al. with free
    exponents: progress follows the summed rate, and noise relaxes toward the present rate.
    Otherwise it is the power of the step that best predicts the curve's end from its own past,
    which holds only if training goes on as it has.

    Args:
        curve: Values on `step`, as from `read_log`, with the rate as the coordinate `lr` if it is
            known; or a result's variable on `alpha`, which is averaged over `seed`. Of a list of
            runs of one model, the forecast is for the last that agrees with `schedule`.
        until: The step to forecast, in the curve's own steps. By default it is where the schedule
            ends, or else ten times the last step.
        schedule: The rate as a function of the step, up to `until`: one of `schedules`, your own
            function, or a number. By default the rate stays at its last value.
        warmup: The length of a linear warm-up that ended before the log begins.

    >>> import numpy as np, xarray as xr, sgdcurves as sg
    >>> step = np.geomspace(1e4, 1e8, 41)
    >>> fit = sg.fit(xr.DataArray(2 * step ** (-1 / 3) + 0.01, {"step": step}))
    >>> fit.regime, round(fit.exponent, 3), round(fit.forecast, 3)
    ('nearing a floor', 0.333, 0.012)
    """
    notes: list[str] = []
    logs = _checked_logs(curve, notes)
    until = None if until is None else checks.number("until", until)
    warmup = None if warmup is None else checks.number("warmup", warmup)
    if schedule is None:
        until = _horizon(until, logs[-1].last, 0.0)
    else:
        logs, until = _on_schedule(logs, checked_schedule(schedule), until, notes)
    own = logs[-1]
    if len(logs) == 1 and own.rates is None:
        if warmup is not None:
            raise InputError("warmup needs a rate, and the curve has none; give its schedule too")
        return fit_by_steps(own.curve, until, notes)
    curves, rates = [log.curve for log in logs], [_rates_of(log) for log in logs]
    if len(logs) == 1 and schedule is None and rates[0].is_constant:
        for_what_ifs = gathered(curves, rates, warmup, [])
        return replace(fit_by_steps(own.curve, until, notes), _forecaster=for_what_ifs)
    law, cautions = gathered(curves, rates, warmup, notes), list[str]()
    if schedule is None and until > own.last and not rates[-1].is_constant:
        # Several runs are fitted for `predict` more often than for the last one's future.
        (cautions if len(logs) == 1 else notes).append(
            "The rate has been changing, and no schedule is given. The forecast assumes that it "
            f"stays at its last value, {rates[-1].lr[-1]:.3g}."
        )
    if len(logs) > 1:
        notes.append(f"The law is fitted to {len(logs)} runs, and run {own.place + 1} goes on.")
    result = fit_by_schedule(law, own.curve, until, [log.place for log in logs], notes, cautions)
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    return result


def _checked_logs(given: Any, notes: list[str]) -> list[_Log]:
    curves = given if isinstance(given, list | tuple) else [given]
    if not 0 < len(curves) <= _MOST_RUNS:
        raise InputError(f"fit takes from 1 to {_MOST_RUNS} runs, not {len(curves)}")
    logs, places = [], dict[str, list[str]]()
    for place, curve in enumerate(curves):
        own: list[str] = []
        try:
            logs.append(_Log(place, *checked_curve(curve, own)))
        except InputError as error:
            raise InputError(f"run {place + 1}: " * (len(curves) > 1) + str(error)) from None
        for note in [*own, *str(curve.attrs.get("notes", "")).splitlines()]:
            places.setdefault(note, []).append(str(place + 1))
    for note, runs in places.items():
        notes.append(note if len(runs) >= len(curves) else f"Run {', '.join(runs)}: {note}")
    return logs


def _rates_of(log: _Log) -> Rates:
    if log.rates is None:
        raise InputError(
            f"run {log.place + 1} has no learning rate, and runs are fitted together by their "
            "rates; name its column with --lr-column, or give the curve a coordinate lr"
        )
    return log.rates


def _horizon(until: float | None, last: float, end: float) -> float:
    if until is None:
        return end if last <= end <= 1e12 * last else 10 * last
    if until < last:
        raise InputError(
            f"until is the step to forecast, and {until:g} is before the curve's last, {last:g}; "
            "raise it"
        )
    return checks.number("until", until, most=1e12 * last)


def _on_schedule(
    logs: list[_Log], schedule: RateOfStep, until: float | None, notes: list[str]
) -> tuple[list[_Log], float]:
    """The runs, ending in one that the schedule carries on; and the step that it goes to."""
    conflicts = []
    for log in [log for log in logs if until is None or log.last <= until][::-1] or logs[-1:]:
        end = _horizon(until, log.last, end_of(schedule))
        planned = sampled(schedule, log.last, end)
        if log.rates is None:
            curve = log.curve.assign_coords(lr=("step", planned(log.curve.step.values)))
            own = _Log(log.place, curve, checked_rates(planned, "the schedule", "correct it"))
        elif conflict := contradiction(log.rates, planned):
            conflicts.append(conflict)
            continue
        else:
            own = log._replace(rates=joined(log.rates, planned))
        if log.last <= (bend := end_of(schedule)) < end and np.ptp(planned.lr):
            notes.append(f"The schedule's last bend is at step {bend:g}, before the forecast.")
        return [*(other for other in logs if other is not log), own], end
    raise InputError(
        f"the schedule contradicts the logged rates: {conflicts[0]}; give the schedule that this "
        "run follows, or ask about a new run with predict or sgdcurves whatif"
    )


def is_error(curve: xr.DataArray) -> bool:
    """Whether the curve is a share of mistakes, as its name tells."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(curve.name)).lower()
    return bool(_ERROR.search(name)) and not _LOSS.search(name)


def gathered(
    curves: Sequence[xr.DataArray], rates: Sequence[Rates], warmup: float | None, notes: list[str]
) -> Forecaster:
    """The last curve is the one that goes on."""
    if len({is_error(curve) for curve in curves}) > 1:
        names = ", ".join(dict.fromkeys(repr(curve.name) for curve in curves))
        raise InputError(f"the runs mix errors and losses ({names}); read one metric from each")
    shown = [own.from_start(np.inf).warmup for own in rates if own.shows_warmup]
    if warmup is None and shown:
        warmup = shown[-1]
    elif warmup is not None and warmup >= curves[-1].step[-1]:
        raise InputError(
            f"warmup is {warmup:g}, and the log ends at step {float(curves[-1].step[-1]):g}; give "
            "the length of a warm-up that ended before the log begins"
        )
    unknown_sum = 0.0
    if warmup is None:
        # It took anything from none of the steps before the first to all of them.
        first = min(rates, key=lambda own: own.step[0])
        warmup, unknown_sum = first.step[0] / 2, first.step[0] * first.lr[0] / 4
        if first.step[0] > 0.03 * curves[-1].step[-1]:
            notes.append(
                f"The rates begin at step {first.step[0]:g}. Before it, a warm-up of unknown "
                "length and then a steady rate are assumed; give warmup, or the whole schedule."
            )
    runs = []
    for curve, own in zip(curves, rates, strict=True):
        whole = own.from_start(warmup)
        if np.count_nonzero(whole.summed(curve.step.values)) < FEWEST_POINTS:
            raise InputError(
                "the rate is zero until the log's last few points; train for longer, or fit "
                "without a rate with --lr-column none"
            )
        runs.append(Run(curve.step.values, curve.values, whole))
    errors = is_error(curves[-1])
    ceiling = 1.0 if errors and max(float(curve.max()) for curve in curves) <= 1 else np.inf
    return Forecaster(tuple(runs), float(warmup), float(unknown_sum), errors, ceiling)


def fit_by_schedule(
    law: Forecaster,
    curve: xr.DataArray,
    until: float,
    order: list[int],
    notes: list[str],
    cautions: list[str],
) -> Fit:
    """`order` is each run's place in the list that the user gave. `cautions` become warnings."""
    posterior, last, first = law.posterior, float(curve.step[-1]), float(law.bins[-1].first)
    parts = [
        space(*ends, _PATH_POINTS)
        for ends in ((first, last), (last, until))
        for space in (np.linspace, np.geomspace)
    ]
    steps = np.unique(np.clip(np.concatenate(parts), first, until))
    path = law.along(law.runs[-1].rates, steps)
    for end in "low", "high":
        path[end] = path[end].where(path.step >= last)
    regime, evidence = _regime(law, path.sel(step=last))
    if spikes := sum(run.spikes for run in law.bins):
        notes.append(f"Spikes are left out: {spikes:,} of the values.")
    if len(law.runs) > 1:
        _check_agreement(law, order, cautions)
    if np.ptp(posterior.seen.residual) < 0.5 * posterior.seen.residual.max():
        notes.append(
            "The rate has not fallen far yet, so the size of the noise leans on the prior for "
            f"{posterior.modes[0].prior.name}. A run with a decay would measure it."
        )
    if until > 4.2 * max(run.step[-1] for run in law.runs):
        notes.append("The intervals are tested only up to four times the steps that were seen.")
    parameters = law.parameters()
    return Fit(
        exponent=parameters["p"],
        exponent_interval=posterior.interval("p"),
        floor=parameters["L0"],
        regime=regime,
        forecast=float(path.forecast[-1]),
        forecast_interval=(float(path.low[-1]), float(path.high[-1])),
        until=until,
        form=SCHEDULE_LAW,
        window=(first, last),
        backtest={SCHEDULE_LAW: law.backtest[0], **_rival_misses(law)},
        notes=(evidence, *cautions, *notes),
        curve=curve,
        local_slope=local_slope(binned(curve, []), last),
        path=path,
        parameters=parameters,
        _forecaster=law,
    )


def _regime(law: Forecaster, now: xr.Dataset) -> tuple[str, str]:
    posterior, own = law.posterior, law.bins[-1]
    lowest = np.convolve(own.value, np.ones(3) / 3, "valid").min()
    above = math.log(np.median(own.value[-3:]) / lowest)
    scatter = own.scatter / math.sqrt(np.median(own.size))
    if above > max(4 * scatter, 0.01) and _falling_rate(law):
        return "rising", (
            f"The curve ends {above:.1%} above its lowest, and no rise of the rate explains it: "
            "the run overfits or diverges. The law does not apply, so do not rely on the forecast."
        )
    if posterior.misfit > _FAR:
        return "unclear", (
            f"The law misses the logged values by {posterior.misfit:.1%} beyond their scatter, so "
            "do not rely on the forecast."
        )
    floor, progress, noise = (float(now[name] / now.forecast) for name in Parts._fields)
    split = (
        f"Of the last {'error' if law.is_error else 'value'}, {floor:.1%} is floor, {progress:.1%} "
        f"is progress still to come, and {noise:.1%} is noise, which a slow decay removes."
    )
    if progress + noise < 0.01:
        return "floor", split
    sure = posterior.interval("floor")[0] > 0 and floor > _LEAST_FLOOR
    return "nearing a floor" if sure else "power law", split


def _falling_rate(law: Forecaster) -> bool:
    """Whether the rate is no higher than it was at the curve's lowest."""
    own = law.bins[-1]
    return bool(own.rates(own.step[-1]) <= 1.1 * own.rates(own.step[own.value.argmin()]))


def _check_agreement(law: Forecaster, order: list[int], cautions: list[str]) -> None:
    """Runs of one model fit together about as well as each does alone."""
    together = _late_misses(law.posterior)
    if np.abs(together).max() < _CLOSE:
        return
    alone = [_late_misses(fit_law([run], law.is_error, law.unknown_sum))[0] for run in law.bins]
    if np.mean(together) > _WORSE_TOGETHER * np.mean(alone):
        each = ", ".join(f"run {order[i] + 1} by {together[i]:.2%}" for i in np.argsort(order))
        cautions.append(
            f"The runs do not fit one law together: it misses {each}, against {np.mean(alone):.2%} "
            "for a run alone. Check that they share a model, data and batch size, and fit those "
            "that do not apart.",
        )


def _late_misses(posterior: Posterior) -> Floats:
    return np.array([np.abs(missed[missed.size // 4 :]).mean() for missed in posterior.misses])


def _rival_misses(law: Forecaster) -> dict[str, float]:
    """How the forms that know no rate do in the law's back-test."""
    own, end = law.bins[-1], law.hidden_from
    time = np.log(own.step / own.step[-1])
    start = min(int(np.searchsorted(time, time[end] - math.log(10))), max(end - 5, 0))
    misses = {}
    for form in POWER, POWER_AND_FLOOR, LAST_VALUE:
        shape = fitted(form if end > 3 else LAST_VALUE, time[start:end], own.value[start:end])
        predicted = np.maximum(shape(time[end:]), 1e-300)
        misses[form] = math.sqrt(np.mean(np.log(predicted / own.value[end:]) ** 2))
    return misses
