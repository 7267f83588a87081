"""`fit`: from curves and a schedule to a forecast, by the schedule law or a power of the step."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast import power_law
from sgdcurves.forecast.curve import NotLearning, Run, best_step, check_learning, checked_run
from sgdcurves.forecast.forecaster import Forecaster
from sgdcurves.forecast.result import Fit
from sgdcurves.forecast.run_schedule import Contradiction, continued, on_schedule

SCHEDULE_LAW = "schedule law"
_MOST_RUNS = 100
_PATH_POINTS = 100
_LEAST_FLOOR = 0.02  # as a share of the last value


def fit(
    curve: Any,
    until: float | None = None,
    *,
    schedule: Callable[[Any], Any] | float | str | None = None,
    warmup: float | Sequence[float] | None = None,
    size: float | Sequence[float] | None = None,
    batch: float | Sequence[float] | None = None,
) -> Fit:
    """Find the law at the end of an error or loss curve, and carry it forward.

    Where the learning rate is known and changes, the law is that of Kühn et al. with free
    exponents: progress follows the summed rate, and noise relaxes toward the present rate.
    Otherwise it is a power of the step, which holds only if training goes on as it has. A run
    that has diverged, or that the law does not fit, is refused.

    Args:
        curve: Values on `step`, as from `read_log`, with the rate as the coordinate `lr` if it is
            known; a result's variable on `alpha`, which is averaged over `seed`; a pandas Series
            on the step; or a DataFrame or dict with `step`, one metric and perhaps `lr`. Of a list
            of runs, the forecast is for the last that agrees with `schedule`.
        until: The step to forecast, in the curve's own steps. By default it is where the schedule
            ends, or else ten times the last step.
        schedule: The rate up to `until`: one of `schedules`, your own function of the step, a
            number, or text as on the command line, such as "cosine". "constant" holds the last
            rate. By default the shape that the logged rates follow is continued.
        warmup: The length of a linear warm-up that ended before the log begins, or a list of them.
        size: The parameters of each run's model. One law then covers all the sizes.
        batch: The tokens or examples in a step of each run.

    >>> import numpy as np, pandas as pd, sgdcurves as sg
    >>> step = np.geomspace(1e4, 1e8, 41)
    >>> fit = sg.fit(pd.Series(2 * step ** (-1 / 3) + 0.01, step))
    >>> fit.regime, round(fit.exponent, 3), round(fit.forecast, 3)
    ('nearing a floor', 0.333, 0.012)
    """
    curves = list(curve) if isinstance(curve, list | tuple) else [curve]
    named = [(f"run {place + 1}", one) for place, one in enumerate(curves)]
    result, cautions = fit_named(named, until, schedule, warmup=warmup, size=size, batch=batch)
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    return result


def fit_named(
    curves: Sequence[tuple[str, Any]], until: float | None, schedule: Any, **settings: Any
) -> tuple[Fit, list[str]]:
    """`fit` for curves that messages call by name; and those of its notes that are warnings."""
    notes, cautions = list[str](), list[str]()
    runs = checked_runs(curves, settings, notes, cautions)
    until = None if until is None else checks.number("until", until)
    if schedule is None:
        runs[-1], until = continued(runs[-1], until, notes, len(runs) == 1)
    else:
        runs, until = _ending_in_one_on(schedule, runs, until, notes)
    return forecast(runs, until, schedule is not None, notes, cautions), cautions


def checked_runs(
    curves: Sequence[tuple[str, Any]],
    settings: dict[str, Any],
    notes: list[str],
    cautions: list[str],
) -> list[Run]:
    """Of several runs, those that are not learning are left out with a warning."""
    if not 0 < len(curves) <= _MOST_RUNS:
        raise InputError(f"fit takes from 1 to {_MOST_RUNS} runs, not {len(curves)}")
    columns = {
        key: _for_each_run(key, given, len(curves))
        for key, given in settings.items()
        if given is not None
    }
    runs, names = list[Run](), dict[str, list[str]]()
    for place, (name, curve) in enumerate(curves):
        own: list[str] = []
        try:
            run = checked_run(curve, own, name)
            if len(curves) > 1:
                check_learning(run)
        except InputError as error:
            if len(curves) == 1:
                raise
            if not isinstance(error, NotLearning) or (not runs and place == len(curves) - 1):
                raise InputError(f"{name}: {error}") from None
            cautions.append(f"Left out {name}: {error}.")
            continue
        runs.append(replace(run, **{key: column[place] for key, column in columns.items()}))
        for note in [*own, *str(run.curve.attrs.get("notes", "")).splitlines()]:
            names.setdefault(note, []).append(name)
    for note, some in names.items():
        notes.append(note if len(some) >= len(runs) else f"In {', '.join(some)}: {note}")
    for run in runs:
        if run.warmup is not None and run.warmup >= run.last:
            raise InputError(
                f"warmup is {run.warmup:g}, and the log ends at step {run.last:g}; give the length "
                "of a warm-up that ended before the log begins"
            )
    return runs


def _for_each_run(name: str, given: Any, count: int) -> list[Any]:
    values = checks.series(name, given, most=1e30).tolist()
    if np.ndim(given) and len(values) != count:
        raise InputError(f"{name} has {len(values)} numbers for {count} runs; give one for each")
    checks.number(name, min(values), positive=name != "warmup")
    return values if np.ndim(given) else values * count


def _ending_in_one_on(
    schedule: Any, runs: list[Run], until: float | None, notes: list[str]
) -> tuple[list[Run], float]:
    """The runs, ending in one that the schedule carries on; and the step that it goes to."""
    conflicts = []
    for run in [run for run in runs if until is None or run.last <= until][::-1] or runs[-1:]:
        try:
            own, end = on_schedule(run, schedule, until, notes)
        except Contradiction as conflict:
            conflicts.append(conflict)
        else:
            return [*(other for other in runs if other is not run), own], end
    raise conflicts[0]


def forecast(
    runs: list[Run], until: float, has_schedule: bool, notes: list[str], cautions: list[str]
) -> Fit:
    """The forecast of the last run, whose rates reach `until`."""
    own = runs[-1]
    if len(runs) == 1 and own.rates is None:
        if own.warmup is not None:
            raise InputError("warmup needs a rate, and the curve has none; give its schedule too")
        return _by_steps(own, until, notes)
    if len(runs) == 1 and not has_schedule and own.rates and own.rates.is_constant:
        return replace(_by_steps(own, until, notes), _forecaster=Forecaster.of(runs, []))
    law = Forecaster.of(runs, notes)
    check_learning(own)
    if law.rise:
        return _rising(law, until, [*cautions, *notes])
    return by_schedule(law, until, notes, cautions)


def _path_steps(first: float, last: float, until: float) -> Floats:
    parts = [
        space(*ends, _PATH_POINTS)
        for ends in ((first, last), (last, until))
        for space in (np.linspace, np.geomspace)
    ]
    return np.unique(np.clip(np.concatenate(parts), first, until))


def _at_the_end(path: xr.Dataset, last: float) -> dict[str, Any]:
    """The fields of a `Fit` that come from its path, whose interval begins at the last step."""
    path = path.assign({end: path[end].where(path.step >= last) for end in ("low", "high")})
    return {
        "path": path,
        "until": float(path.step[-1]),
        "window": (float(path.step[0]), last),
        "forecast": float(path.forecast[-1]),
        "forecast_interval": (float(path.low[-1]), float(path.high[-1])),
    }


# A power of the step


def _by_steps(run: Run, until: float, notes: list[str], rising: str | None = None) -> Fit:
    """`rising` is evidence from elsewhere that the curve rises."""
    points = power_law.binned(run, notes)
    law = power_law.fit_power_law(points)
    hidden = min(power_law.DECADE, -points.time[0] / 2) / 2
    backtest = power_law.backtest(points, -hidden)
    regime, evidence = power_law.regime(run, points, law, backtest[law.form])
    if rising:
        regime, evidence = "rising", rising
    if until > 10.5 * run.last:
        notes.append(
            f"The forecast is for {until / run.last:.3g} times the last step. The intervals are "
            "calibrated for ten times."
        )
    first = run.step[-2] if regime == "rising" else run.last * math.exp(law.start)
    steps = np.union1d(_path_steps(first, run.last, until)[::5], [run.last, until])
    columns = run.as_logged(power_law.along(points, law, regime, np.log(steps / run.last)))
    names = "forecast", "low", "high"
    path = xr.DataArray(columns, {"name": list(names), "step": steps}).to_dataset("name")
    form, (exponent, exponent_interval), floors = law.form, law.exponent(), law.floor()
    floor, low, high = run.as_logged(np.array(floors)).tolist()
    if regime == "rising":
        slope, stderr = points.slope()
        form, floor = power_law.LAST_VALUE, float(path.forecast[-1])
        exponent, exponent_interval = -slope, (-slope - 2 * stderr, -slope + 2 * stderr)
        high = max(high, floor)
    return Fit(
        exponent=exponent,
        exponent_interval=exponent_interval,
        floor=floor,
        floor_interval=(min(low, floor), high),
        regime=regime,
        form=form,
        backtest=backtest,
        notes=(evidence, *notes),
        curve=run.curve,
        local_slope=power_law.local_slope(points, run.last),
        **_at_the_end(path, run.last),
    )


def _rising(law: Forecaster, until: float, notes: list[str]) -> Fit:
    """The schedule law cannot rise. But the run may recover, so the interval reaches down to it."""
    evidence = (
        f"The curve ends {law.rise:.1%} above its lowest, and no rise of the rate explains it: the "
        f"run overfits or diverges; {best_step(law.own)}."
    )
    found = _by_steps(law.own, until, notes, evidence)
    recovered = law.along(law.rates[-1], found.path.step.values).low
    path = found.path.assign(low=np.minimum(found.path.low, recovered))
    return replace(found, _forecaster=law, **_at_the_end(path, law.own.last))


# The schedule law


def by_schedule(law: Forecaster, until: float, notes: list[str], cautions: list[str]) -> Fit:
    """`cautions` become warnings."""
    law.check_fit()
    posterior, own = law.posterior, law.own
    path = law.along(law.rates[-1], _path_steps(law.bins[-1].first, own.last, until))
    now, intervals = path.sel(step=own.last), law.part_intervals()
    regime, evidence = _regime(law, now, intervals)
    if spikes := sum(bins.spikes for bins in law.bins):
        notes.append(f"Spikes are left out: {spikes:,} of the values.")
    if len(law.runs) > 1:
        notes.append(f"The law is fitted to {len(law.runs)} runs, and {own.name} goes on.")
        cautions.extend(filter(None, [law.disagreement()]))
    if min(bins.rates(bins.run.last) for bins in law.bins) > 0.15 * max(law.peaks):
        notes.append(
            "Until the rate has fallen near zero, a log cannot tell floor from noise, so the size "
            f"of the noise leans on the prior for {posterior.modes[0].prior.name}. A run with a "
            "full decay would measure it."
        )
    if until > 4.2 * max(run.last for run in law.runs):
        notes.append("The intervals are tested only up to four times the steps that were seen.")
    points, parameters = power_law.binned(own, []), law.parameters()
    others = power_law.backtest(points, math.log(law.bins[-1].step[law.hidden_from] / own.last))
    return Fit(
        exponent=parameters["p"],
        exponent_interval=posterior.interval("p"),
        floor=float(own.as_logged(parameters["L0"])),
        floor_interval=intervals["floor"],
        regime=regime,
        form=SCHEDULE_LAW,
        backtest={SCHEDULE_LAW: law.backtest[0], **others},
        notes=(evidence, *cautions, *notes),
        curve=own.curve,
        local_slope=power_law.local_slope(points, own.last),
        parameters=parameters,
        part_intervals=intervals,
        _forecaster=law,
        **_at_the_end(path, own.last),
    )


def _regime(
    law: Forecaster, now: xr.Dataset, intervals: dict[str, tuple[float, float]]
) -> tuple[str, str]:
    value = float(now.forecast)
    floor, progress, noise = (
        f"{float(now[name]) / value:.1%} ({low / value:.1%} to {high / value:.1%})"
        for name, (low, high) in intervals.items()
    )
    split = (
        f"Of the last {'error' if law.is_error else 'value'}, {floor} is floor, {progress} is "
        f"progress still to come, and {noise} is noise, which a slow decay removes."
    )
    least, nothing = intervals["floor"][0], float(law.own.as_logged(0.0))
    if least > 0.98 * value:
        return "floor", split
    return "nearing a floor" if least - nothing > _LEAST_FLOOR * value else "power law", split
