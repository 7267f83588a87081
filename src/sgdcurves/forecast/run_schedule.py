"""A run's rates beyond its log: from a schedule that is given, or from the shape they follow."""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from sgdcurves import checks, schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import STEP_NAMES, Run
from sgdcurves.forecast.logs.log import rate_names
from sgdcurves.forecast.rates import Rates, checked_rates
from sgdcurves.schedule_text import parse_schedule, read_schedule

RateOfStep = Callable[[Any], Any]

NO_SCHEDULE = "No schedule is given."
_SAMPLES = 1500
_SLACK, _SLACK_OF_PEAK = 0.05, 0.01
_SHAPE_SLACK = 0.005  # as a share of the peak
_SHAPE_POINTS, _FEWEST_FALLING = 400, 4
_MOST_END_ERROR = 0.05
_COARSEST = 0.06  # rates that are rounded more, as a share of the peak, fit any shape


class Contradiction(InputError):
    """The schedule is not the one that the run has followed."""


def continued(run: Run, until: float | None, notes: list[str], is_alone: bool) -> tuple[Run, float]:
    """The run with its rates up to the forecast's step, and that step, without a schedule.

    Several runs are fitted for `predict` more often than for the last one's future, so unless
    the run `is_alone`, that future is needed only where `until` asks for it.
    """
    steady = run.rates is None or run.rates.is_constant
    shape = None if steady else logged_shape(run)
    if until is not None and not (shape and math.isclose(until, shape.end, rel_tol=0.02)):
        check_step_unit(run)
    if run.rates is None or steady:
        return run, _horizon(until, run.last, 0.0)
    if shape is None:
        has_ended = run.rates.lr[-1] <= 0.01 * run.rates.lr.max()
        if until is None and (has_ended or not is_alone):
            notes.append(f"{NO_SCHEDULE} Nothing is forecast beyond the log.")
        elif _horizon(until, run.last, 0.0) > run.last:
            raise InputError(
                "the rate has been changing, and its future cannot be told from the log; give the "
                "schedule, such as --schedule cosine --until 50000, or --schedule constant to "
                f"hold it at its last value, {run.rates.lr[-1]:.3g}"
            )
        return run, run.last
    until = _horizon(until, run.last, shape.end and max(shape.end, run.last))
    notes.append(
        f"{NO_SCHEDULE} The logged rates follow {shape.words}, and the forecast continues that."
    )
    return replace(run, rates=_joined(run, sampled(shape.rate, run.last, until), False)), until


def on_schedule(
    run: Run, schedule: Any, until: float | None, notes: list[str]
) -> tuple[Run, float]:
    """The run with its rates up to the forecast's step, and that step."""
    if isinstance(schedule, str):
        name = schedule.strip().lower()
        if name == "constant" and run.rates is not None:
            check_step_unit(run)
            return run, _horizon(until, run.last, 0.0)
        if until is None and (shape := logged_shape(run)) and shape.name == name:
            return continued(run, None, [], True)
        schedule = schedule_of_run(schedule, run, until, until)
        until = (end_of(schedule) or None) if until is None else until
    schedule = checked_schedule(schedule)
    until = _horizon(until, run.last, bend := end_of(schedule))
    planned = sampled(schedule, run.last, until)
    check_step_unit(run, planned)
    if run.rates is None:
        curve = run.curve.assign_coords(lr=("step", planned(run.step)))
        run = replace(run, curve=curve, rates=checked_rates(planned, "the schedule", "correct it"))
    elif conflict := contradiction(run.rates, planned, run.rate_resolution):
        raise Contradiction(
            f"the schedule contradicts the logged rates: {conflict}; give the schedule that this "
            "run follows, or ask about a new run with predict or sgdcurves whatif"
        )
    else:
        run = replace(run, rates=_joined(run, planned, True))
    if run.last <= bend < until and np.ptp(planned.lr):
        notes.append(f"The schedule's last bend is at step {bend:g}, before the forecast.")
    return run, until


def _horizon(until: float | None, last: float, end: float) -> float:
    if until is None:
        return end if last <= end <= 1e12 * last else 10 * last
    if until < last:
        raise InputError(
            f"until is the step to forecast, and {until:g} is before the curve's last, {last:g}; "
            "raise it"
        )
    return checks.number("until", until, most=1e12 * last)


def check_step_unit(run: Run, planned: Rates | None = None) -> None:
    """A count of log calls is seldom the unit that `until` or a schedule is meant in.

    The logged rates confirm the unit if they follow the schedule, and would not in another unit.
    """
    if run.curve.attrs.get("step_unit") != "log calls":
        return
    if run.rates is not None and planned is not None:
        others = [Rates(planned.step * factor, planned.lr) for factor in (1, 0.5, 2)]
        fits = [not contradiction(run.rates, other, run.rate_resolution) for other in others]
        if fits == [True, False, False]:
            return
    raise InputError(
        f"the log's {run.curve.step_name} counts log calls, which may not be the unit of until or "
        "of the schedule; name the step with --step (step= in Python), which states the unit"
    )


def contradiction(logged: Rates, planned: Rates, resolution: float) -> str | None:
    """Where a schedule is not the one that was logged, in words. A warm-up may be left out."""
    step, lr = (part[logged.top :] for part in logged)
    # Loggers differ on whether a rate belongs to the step before or after, or is a mean.
    spacing = np.minimum(np.gradient(step), 0.02 * step[-1]) if step.size > 1 else 0 * step
    near = np.array([planned(step - spacing), planned(step), planned(step + spacing)])
    slack = _SLACK * lr + _SLACK_OF_PEAK * logged.lr.max() + resolution
    beyond = np.maximum(near.min(axis=0) - lr, lr - near.max(axis=0)) - slack
    beyond[step < planned.step[0]] = 0
    if beyond.max() <= 0:
        return None
    worst = beyond.argmax()
    return f"at step {step[worst]:g} it gives {near[1, worst]:.4g}, and the log has {lr[worst]:.4g}"


def _joined(run: Run, planned: Rates, tells_the_start: bool) -> Rates:
    """The logged rates, with the planned ones before and after them."""
    assert run.rates is not None
    (step, lr), slack = run.rates, run.rate_resolution
    # A rounded rate stands for an interval, in which the schedule knows better.
    finer = np.clip(planned(step), lr - slack, lr + slack)
    logged = Rates(step, np.where(step >= planned.step[0], finer, lr))
    before = planned.step < step[0]
    if tells_the_start and before.any() and not logged.shows_warmup:
        logged = Rates(planned.step[before], planned.lr[before]).then(logged)
    return logged.then(planned)


# A schedule that is given


def schedule_of_run(
    text: str, run: Run, length: float | None, reach: float | None
) -> schedules.Schedule:
    """A schedule in the log's own steps. What a shape leaves out comes from the log.

    Args:
        length: The last step of a shape that names none.
        reach: The step that a file must reach.
    """
    defaults = {}
    if text.lower().startswith("constant"):
        defaults["until"] = 10 * run.last
    if run.rates is not None:
        defaults["peak"] = float(run.rates.lr.max())
        if run.rates.shows_warmup:
            defaults["warmup"] = run.rates.from_start(np.inf).warmup
    given = {"until": length, "warmup": run.warmup}
    defaults |= {key: checks.number(key, n) for key, n in given.items() if n is not None}
    return schedule_from_text(text, defaults, reach)


def schedule_from_text(
    text: str, defaults: dict[str, float], reach: float | None
) -> schedules.Schedule:
    def read(path: Path) -> schedules.Table:
        # A file from `plan` has the rate in the papers' units too.
        table = read_schedule(path, STEP_NAMES, lambda own: ["torch_lr", "lr", *rate_names(own)])
        each_step = np.diff(table.alpha[-2:]).tolist() == [1]  # a row for each of N ends at N − 1
        if reach is not None and table.alpha[-1] + each_step < reach:
            raise InputError(
                f"{path} ends at step {table.alpha[-1]:g}, before --until {reach:g}; extend the "
                "schedule, or lower --until"
            )
        return table

    found = parse_schedule(text, "--schedule", defaults, read)
    if isinstance(found, schedules.Schedule):
        return found
    return schedules.Constant(checks.number("--schedule", found))


def checked_schedule(schedule: Any) -> RateOfStep:
    if isinstance(schedule, numbers.Real):
        return schedules.Constant(checks.number("schedule", schedule, most=schedules.MAX_RATE))
    if not callable(schedule):
        raise InputError(
            "schedule must be a number, a shape such as 'cosine', one of sgdcurves.schedules or a "
            f"function of the step; not {checks.shown(schedule)}"
        )
    return schedule


def end_of(schedule: RateOfStep) -> float:
    """The last step at which a schedule is known to bend, or 0."""
    if isinstance(schedule, schedules.Table):
        return schedule.alpha[-1]
    return max(getattr(schedule, "breakpoints", ()), default=0.0)


def sampled(schedule: RateOfStep, last: float, until: float) -> Rates:
    """The schedule up to `until`. A table says nothing of the steps before its first."""
    if isinstance(schedule, schedules.Table):
        table = Rates(np.array(schedule.alpha), np.array(schedule.lr))
        steps = np.union1d(table.step[table.step < until], [last, until])
        steps = steps[steps >= min(table.step[0], last)]
        return Rates(steps, table(steps))
    bends = np.array(getattr(schedule, "breakpoints", ()))
    parts = [bends, bends * (1 - 1e-9), np.geomspace(last / 1e4, until, _SAMPLES)]
    parts += [np.linspace(0, last, _SAMPLES), np.linspace(last, until, _SAMPLES)]
    steps = np.unique(np.concatenate(parts))
    steps = steps[steps <= until]
    return checked_rates(Rates(steps, _values(schedule, steps)), "the schedule", "correct it")


def _values(schedule: RateOfStep, steps: Floats) -> Floats:
    if isinstance(schedule, schedules.Schedule):
        return schedule(steps)
    values = [schedule(step) for step in steps.tolist()]
    try:
        return np.array([float(value) for value in values])
    except (TypeError, ValueError):
        raise InputError(
            f"schedule must return one number for a step, not {checks.shown(values[0])}"
        ) from None


# The shape that the logged rates follow


class Shape(NamedTuple):
    """`end` is the step at which the decay ends, or 0 if it never does."""

    name: str
    rate: RateOfStep
    end: float
    words: str


class _Candidate(NamedTuple):
    """A shape's parameters, fitted to rates over their peak at steps over the last."""

    name: str
    x: Floats
    score: float
    end_error: float


def _decay(name: str, x: Floats, time: Any) -> Floats:
    if name == "power":
        level, scale, exponent = x
        return level * ((scale + time) / (scale + 1)) ** -exponent
    peak, start, length, final = [*x, 0][:4]
    done = np.clip((time - start) / length, 0, 1)
    return final + (peak - final) * (
        1 - done if name == "linear" else np.cos(np.pi * done / 2) ** 2
    )


def logged_shape(run: Run) -> Shape | None:
    """The cosine, line or power that the rates follow after their warm-up, if it is certain."""
    if run.rates is None:
        return None
    step, lr = (part[run.rates.top :] for part in run.rates)
    some = np.unique(np.linspace(0, step.size - 1, _SHAPE_POINTS).round().astype(int))
    peak, last = float(lr.max()), run.last
    time, share = step[some] / last, lr[some] / peak
    if np.count_nonzero(share < 1 - 1e-3) < _FEWEST_FALLING or share[-1] > 1 - _SHAPE_SLACK:
        return None
    found = _candidates(time, share, run.rate_resolution / peak)
    if not found or run.rate_resolution > _COARSEST * peak:
        return None
    name, x, _, end_error = min(found, key=lambda one: one.score)
    first = float(step[0]) / last

    def rate(step: Any) -> Floats:
        return peak * _decay(name, x, np.maximum(step / last, first))

    if name == "power":
        return Shape(name, rate, 0.0, f"a power of the step with exponent {-x[2]:.3g}")
    start, end = x[1] * last, (x[1] + x[2]) * last
    falling = np.count_nonzero((step > start) & (step < end))
    if end_error > _MOST_END_ERROR * end / last or falling < _FEWEST_FALLING:
        return None
    if math.isclose(end, rounded := float(f"{end:.3g}"), rel_tol=3e-4 + 2 * end_error):
        end = rounded
    end = last if math.isclose(end, last, rel_tol=2e-3) else end
    x = np.array([x[0], x[1], end / last - x[1], *x[3:]])
    final = float(rate(end)) if x.size > 3 else 0
    words = f"a {name} decay to {final:.3g} at step {end:.0f}"
    return Shape("wsd" if name == "linear" and x[1] > first + 0.05 else name, rate, end, words)


def _candidates(time: Floats, share: Floats, resolution: float) -> list[_Candidate]:
    """Those that stay within the rates' rounding. A line cannot tell its final rate, so it is 0."""
    steady, fallen = time[np.flatnonzero(share >= 1 - 1e-3)[-1]], 1 - share[-1]
    cosine = [1, time[0], (1 - time[0]) * math.pi / math.acos(1 - 2 * fallen)]
    starts = [
        ("linear", [1, steady, max(1 - steady, 1e-3) / fallen], [0, -np.inf, 1e-6]),
        ("cosine", cosine, [0, -np.inf, 1e-6]),
        ("cosine", [*cosine, share[-1] / 10], [0, -np.inf, 1e-6, 0]),
        ("power", [share[-1], 0.1, 0.5], [0, 1e-12, 0]),
    ]

    def residuals(x: Floats, name: str) -> Floats:
        return _decay(name, x, time) - share

    found = []
    for name, start, least in starts:
        most = [np.inf, 1e3, 10] if name == "power" else np.inf
        fit = least_squares(
            residuals, start, bounds=(least, most), args=(name,), x_scale="jac", gtol=1e-12
        )
        if np.abs(fit.fun).max() <= _SHAPE_SLACK + 1.5 * resolution:
            scatter = max(math.sqrt(np.mean(fit.fun**2)), 1e-5)
            covariance = scatter**2 * np.linalg.pinv(fit.jac.T @ fit.jac, rcond=1e-12)
            end_error = math.sqrt(max(covariance[1:3, 1:3].sum(), 0))
            # One more parameter must halve the scatter.
            found.append(_Candidate(name, fit.x, scatter * 2 ** len(start), end_error))
    return found
