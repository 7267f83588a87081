"""`sgdcurves whatif`: schedules side by side, for the rest of a run or for a new one."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import xarray as xr
from cyclopts import Parameter

from sgdcurves.atomic import write_atomically
from sgdcurves.cli.flags import OUTPUT, OutputFlags, reads_text
from sgdcurves.cli.output import claim, figure_names, print_table
from sgdcurves.errors import InputError
from sgdcurves.forecast import report
from sgdcurves.forecast.command import Logs, Warmup, draw, finish
from sgdcurves.forecast.curve import Run, check_learning
from sgdcurves.forecast.fit import by_schedule, checked_runs
from sgdcurves.forecast.forecaster import Forecaster
from sgdcurves.forecast.logs.flags import LOG, LogFlags
from sgdcurves.forecast.rates import Rates
from sgdcurves.forecast.result import Fit
from sgdcurves.forecast.run_schedule import (
    RateOfStep,
    check_step_unit,
    contradiction,
    end_of,
    on_schedule,
    sampled,
    schedule_of_run,
)
from sgdcurves.results.storage import save
from sgdcurves.schedule_text import SCHEDULE_HELP, scheduler_snippet

_CURVES, _SCHEDULE, _SNIPPET, *_ = _FILES = (
    "whatif.csv",
    "schedule.csv",
    "scheduler.py",
    *figure_names("whatif"),
)
_MOST_SCHEDULES = 12

BEST = "best"
_COOLDOWN, _POINTS = 0.2, 200
_INSTABILITY = (
    "The law knows nothing of instability, so the best schedule stays at or below the largest "
    "rate in the logs, and that rate may not be the best one."
)


class Future(NamedTuple):
    """A curve as from `Fit.predict`: the rest of the logged run, or the whole of a new one."""

    curve: xr.DataArray
    is_new_run: bool

    @property
    def peak(self) -> float:
        return float(self.curve.lr.max())


@reads_text
def whatif(
    log: Logs,
    *,
    until: float | None = None,
    schedule: Annotated[
        list[str] | None,
        Parameter(help=f"One to compare, in place of the usual ones; repeat it. {SCHEDULE_HELP}"),
    ] = None,
    new_run: bool = False,
    so_far: str | None = None,
    warmup: Warmup = None,
    reading: LogFlags = LOG,
    output: OutputFlags = OUTPUT,
) -> None:
    """Compare schedules for a logged run, and export the best one for PyTorch.

    Args:
        until: The budget in steps; twice the last logged step by default.
        new_run: Plan a new run from step 0, rather than the rest of this one.
        so_far: The schedule that the run has followed, if the log has no rate.
    """
    if len(schedule or ()) > _MOST_SCHEDULES:
        raise InputError(f"--schedule is given more than {_MOST_SCHEDULES} times; compare fewer")
    curves = [(str(path), reading.read(path)) for path in log]
    claim(output.out, _FILES, output.overwrite)
    notes, cautions = list[str](), list[str]()
    *others, own = checked_runs(curves, {"warmup": warmup}, notes, cautions)
    own = _with_rates(own, so_far, until)
    budget = 2 * own.last if until is None else until
    plans = {text: schedule_of_run(text, own, budget, until) for text in schedule or ()}
    for plan in plans.values():
        check_step_unit(own, sampled(plan, own.last, own.last))
    if until is not None and not plans:
        check_step_unit(own)
    check_learning(own)
    fit = by_schedule(Forecaster.of([*others, own], notes), own.last, notes, cautions)

    best = fit.best_schedule(budget, new_run=new_run)
    if plans:
        futures = _given_futures(fit, plans, math.inf if until is None else until, new_run)
    else:
        futures = _usual_futures(fit, budget, new_run)
    futures[BEST] = Future(best.sel(step=slice(0 if new_run else own.last, None)), new_run)
    _write(fit, futures, best, output)

    notes = [*fit.notes, _INSTABILITY]
    if any(one.peak > 1.05 * max(fit._law().peaks) for one in futures.values()):
        notes.append("A schedule goes above every logged rate, and may diverge.")
    content = _content(fit, futures) | {"notes": notes}
    if not output.json:
        _print(fit, content)
    finish(output, content, _FILES, dict(curves).values(), notes, cautions)


def _with_rates(run: Run, so_far: str | None, until: float | None) -> Run:
    if so_far is not None:
        return on_schedule(run, schedule_of_run(so_far, run, until, run.last), run.last, [])[0]
    if run.rates is None:
        raise InputError(
            "the log has no learning rate; name its column with --lr-column, or give the run's "
            "schedule with --so-far, such as constant:3e-4"
        )
    return run


def _usual_futures(fit: Fit, until: float, new_run: bool) -> dict[str, Future]:
    """For a new run, each is at the logged peak under which it ends lowest."""
    law, found = fit._law(), dict[str, Future]()
    for past in map(law.warming_up, law.own_peaks) if new_run else [law.past]:
        for name, plan in _usual_plans(past, until, new_run).items():
            future = _future(fit, past.then(plan), new_run)
            if name not in found or future.curve[-1] < found[name].curve[-1]:
                found[name] = future
    return found


def _usual_plans(past: Rates, until: float, new_run: bool) -> dict[str, Rates]:
    start, rate = past.step[-1], past.lr[-1]
    left, done = until - start, np.linspace(0, 1, _POINTS)

    def line(step: list[float], lr: list[float]) -> Rates:
        return Rates(np.array(step), np.array(lr))

    plans = {"constant": line([until], [rate])}
    if rate == 0:  # nothing is left to decay
        return plans
    if not new_run and _COOLDOWN * start < left:
        plans["cool down now"] = line([float(f"{(1 + _COOLDOWN) * start:.3g}")], [0])
    plans["linear to zero"] = line([until], [0])
    plans["cosine to zero"] = Rates(start + done * left, rate * (1 + np.cos(np.pi * done)) / 2)
    if _COOLDOWN * until < left:
        plans["cool down late"] = line([(1 - _COOLDOWN) * until, until], [rate, 0])
    return plans


def _given_futures(
    fit: Fit, plans: Mapping[str, RateOfStep], most: float, new_run: bool
) -> dict[str, Future]:
    """A schedule carries the run on if it agrees with the log, and is a new run otherwise."""
    law, found = fit._law(), {}
    last = float(law.past.step[-1])
    for name, schedule in plans.items():
        until = min(end_of(schedule), most)
        planned = sampled(schedule, min(last, until), until)
        if new_run or until <= last or contradiction(law.past, planned, law.own.rate_resolution):
            warmup = np.inf if planned.shows_warmup else law.own.warmup or 0.0
            found[name] = _future(fit, planned.from_start(warmup).up_to(until), True)
        else:
            found[name] = _future(fit, law.past.then(planned), False)
    return found


def _future(fit: Fit, rates: Rates, new_run: bool) -> Future:
    start = 0.0 if new_run else fit.window[1]
    steps = np.linspace(start, rates.step[-1], _POINTS + 1)
    bends = rates.grid(steps[-1:])
    return Future(fit._along(rates, np.union1d(steps, bends[bends >= start])), new_run)


def _write(fit: Fit, futures: dict[str, Future], best: xr.DataArray, output: OutputFlags) -> None:
    curves = {name: one.curve for name, one in futures.items()}
    tables = [
        one.rename("forecast").reset_coords().assign(schedule=("step", [name] * one.size))
        for name, one in curves.items()
    ]
    save(xr.concat(tables, "step"), output.out / _CURVES)
    save(best.lr.reset_coords(drop=True).to_dataset(), output.out / _SCHEDULE)
    snippet = scheduler_snippet((output.out / _SCHEDULE).absolute(), "lr")
    advice = f"# Give the optimiser lr=1, and call scheduler.step() each {fit.curve.step_name!r}.\n"
    write_atomically(
        output.out / _SNIPPET, f"import numpy as np\nimport torch\n\n{advice}{snippet}".encode()
    )
    draw(lambda plots: plots.plot_whatif(fit.curve, curves), output, "whatif")


def _content(fit: Fit, futures: dict[str, Future]) -> dict[str, Any]:
    def row(name: str, future: Future) -> dict[str, Any]:
        end = future.curve[-1]
        return {
            "schedule": name,
            "new_run": future.is_new_run,
            "peak": future.peak,
            "until": float(end.step),
            "forecast": float(end),
            "forecast_interval": [float(end.low), float(end.high)],
        }

    law, now = fit._law(), fit.path.isel(step=-1)
    run, peak = min(zip(law.runs, law.peaks, strict=True), key=lambda pair: pair[0].value[-1])
    best = {"run": run.name, "peak": peak, "until": run.last, "value": float(run.curve[-1])}
    return {
        "metric": fit.curve.metric,
        "is_error": law.is_error,
        "now": {name: float(now[name]) for name in fit.part_intervals},
        "now_intervals": fit.part_intervals,
        "table": [row(*entry) for entry in futures.items()],
        "best_logged": best,
    }


def _print(fit: Fit, content: dict[str, Any]) -> None:
    curve = fit.curve

    def cells(name: str, row: dict[str, Any], value: float) -> list[str]:
        shown = f"{report.shown(curve, value):.4g}"
        interval = report.shown_interval(curve, row.get("forecast_interval", ()))
        return [name, f"{row['peak']:.3g}", f"{row['until']:g}", shown, interval]

    rows = [
        cells(row["schedule"] + " (a new run)" * row["new_run"], row, row["forecast"])
        for row in content["table"]
    ]
    if any(row["new_run"] for row in content["table"]):
        best = content["best_logged"]
        rows.append(cells(f"best logged: {best['run']}", best, best["value"]))
    print(f"{report.headline(fit)}, where it is {report.shown(curve, float(curve[-1])):.4g}\n")
    print_table(["schedule", "peak rate", "ends at", "value", "90% interval"], rows)
