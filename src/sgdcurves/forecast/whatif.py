"""`sgdcurves whatif`."""

import math
import warnings
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import xarray as xr
from cyclopts import Parameter

from sgdcurves import schedules
from sgdcurves.atomic import write_atomically
from sgdcurves.cli.flags import OUTPUT, OutputFlags, reads_text
from sgdcurves.cli.output import (
    claim,
    figure_names,
    print_json,
    print_notes,
    print_table,
    write_figure,
)
from sgdcurves.errors import InputError
from sgdcurves.forecast import report
from sgdcurves.forecast.command import Logs, Warmup, without_glyph_warnings
from sgdcurves.forecast.curve import checked_curve, schedule_of_run
from sgdcurves.forecast.fit import fit as fit_curves
from sgdcurves.forecast.logs.flags import LOG, LogFlags
from sgdcurves.forecast.rates import RateOfStep, Rates, contradiction, end_of, sampled
from sgdcurves.forecast.result import INSTABILITY, Fit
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


class Future(NamedTuple):
    """A curve as from `Fit.predict`: the rest of the logged run, or the whole of a new one."""

    curve: xr.DataArray
    is_new_run: bool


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
    curves = [reading.read(path) for path in log]
    claim(output.out, _FILES, output.overwrite)
    fit, cautions = _fit_so_far(curves, so_far, warmup, until)
    last = fit.window[1]
    budget = 2 * last if until is None else until
    best = fit.best_schedule(budget, new_run=new_run)
    if schedule:
        logged = curves[-1] if so_far is None else fit.curve
        plans = {text: schedule_of_run(text, logged, warmup, budget, until) for text in schedule}
        futures = given_futures(fit, plans, math.inf if until is None else until, new_run)
    else:
        futures = usual_futures(fit, budget, new_run)
    futures[BEST] = Future(best.sel(step=slice(0 if new_run else last, None)), new_run)
    _write(fit, futures, best, output)
    notes = [*fit.notes, INSTABILITY]
    if any(float(one.curve.lr.max()) > 1.05 * fit._law().peak for one in futures.values()):
        notes.append("A schedule goes above every logged rate, and may diverge.")
    _print(fit, futures, notes if output.json else [n for n in notes if n not in cautions], output)
    for caution in cautions:
        warnings.warn(caution, stacklevel=1)


def _fit_so_far(
    curves: list[xr.DataArray], so_far: str | None, warmup: float | None, until: float | None
) -> tuple[Fit, list[str]]:
    """The schedule law up to the last step, even where the rate is constant; and its warnings."""

    own, logged = checked_curve(curves[-1], [])
    last = float(own.step[-1])
    rate: schedules.Schedule
    if so_far is not None:
        rate = schedule_of_run(so_far, curves[-1], warmup, until, last)
    elif logged is not None:
        rate = schedules.table(*logged)
    else:
        raise InputError(
            "the log has no learning rate; name its column with --lr-column, or give the run's "
            "schedule with --so-far, such as constant:3e-4"
        )
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        fit = fit_curves(curves, last, schedule=rate, warmup=warmup)
    return fit, [str(caution.message) for caution in caught]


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

    def draw() -> object:
        from sgdcurves.forecast.plots import plot_whatif

        return plot_whatif(fit.curve, curves)

    with without_glyph_warnings():
        write_figure(draw, output.out, "whatif")


def _print(fit: Fit, futures: dict[str, Future], notes: list[str], output: OutputFlags) -> None:

    curve, now = fit.curve, fit.path.isel(step=-1)

    def row(name: str, future: Future) -> dict[str, Any]:
        end = future.curve[-1]
        return {
            "schedule": name,
            "new_run": future.is_new_run,
            "until": float(end.step),
            "forecast": float(end),
            "forecast_interval": [float(end.low), float(end.high)],
        }

    table = [row(*entry) for entry in futures.items()]
    if output.json:
        split = {name: float(now[name]) for name in ("floor", "progress", "noise")}
        about = {"metric": curve.metric, "is_error": fit._law().is_error, "now": split}
        files = [output.out / name for name in _FILES]
        print_json(about | {"table": table, "notes": notes, "files": files})
        return
    cells = [
        [
            one["schedule"] + " (a new run)" * one["new_run"],
            f"{one['until']:g}",
            f"{report.shown(curve, one['forecast']):.4g}",
            report.shown_interval(curve, one["forecast_interval"]),
        ]
        for one in table
    ]
    print(f"{report.headline(fit)}, where it is {report.shown(curve, float(curve[-1])):.4g}\n")
    print_table(["schedule", "ends at", "value", "90% interval"], cells)
    print()
    print_notes([*notes, f"Wrote to {output.out}: {', '.join(_FILES)}"])


def usual_futures(fit: Fit, until: float, new_run: bool) -> dict[str, Future]:
    law = fit._law()
    past = law.warming_up if new_run else law.past
    start, rate = past.step[-1], past.lr[-1]
    left = until - start

    def line(step: list[float], lr: list[float]) -> Rates:
        return Rates(np.array(step), np.array(lr))

    done = np.linspace(0, 1, _POINTS)
    plans = {"constant": line([until], [rate])}
    if not new_run and _COOLDOWN * start < left:
        plans["cool down now"] = line([float(f"{(1 + _COOLDOWN) * start:.3g}")], [0])
    plans["linear to zero"] = line([until], [0])
    plans["cosine to zero"] = Rates(start + done * left, rate * (1 + np.cos(np.pi * done)) / 2)
    if _COOLDOWN * until < left:
        plans["cool down late"] = line([(1 - _COOLDOWN) * until, until], [rate, 0])
    if rate == 0:  # nothing is left to decay
        plans = {"constant": plans["constant"]}
    return {name: _future(fit, past.then(plan), new_run) for name, plan in plans.items()}


def given_futures(
    fit: Fit, plans: Mapping[str, RateOfStep], most: float, new_run: bool
) -> dict[str, Future]:
    """A schedule carries the run on if it agrees with the log, and is a new run otherwise."""
    law, found = fit._law(), {}
    last = float(law.past.step[-1])
    for name, schedule in plans.items():
        until = min(end_of(schedule), most)
        planned = sampled(schedule, min(last, until), until)
        if new_run or until <= last or contradiction(law.past, planned):
            warmup = np.inf if planned.shows_warmup else law.warmup
            found[name] = _future(fit, planned.from_start(warmup).up_to(until), True)
        else:
            found[name] = _future(fit, law.past.then(planned), False)
    return found


def _future(fit: Fit, rates: Rates, new_run: bool) -> Future:
    start = 0.0 if new_run else fit.window[1]
    steps = np.linspace(start, rates.step[-1], _POINTS + 1)
    bends = rates.grid(steps[-1:])
    return Future(fit._along(rates, np.union1d(steps, bends[bends >= start])), new_run)
