"""`sgdcurves whatif`."""

import math
import warnings
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import OUTPUT, OutputFlags
from sgdcurves.cli.folder import claim, figure_names, write_figure
from sgdcurves.cli.forecast_flags import SCHEDULE_HELP, Logs, Warmup, without_glyph_warnings
from sgdcurves.cli.log_flags import LOG, LogFlags
from sgdcurves.cli.printing import print_json, print_notes, print_table
from sgdcurves.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from sgdcurves.analysis.forecasting.whatif import Future
    from sgdcurves.forecast.fit import Fit

_CURVES, _SCHEDULE, _SNIPPET, *_ = _FILES = (
    "whatif.csv",
    "schedule.csv",
    "scheduler.py",
    *figure_names("whatif"),
)
_MOST_SCHEDULES = 12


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
    from sgdcurves.analysis.forecasting.whatif import BEST, Future, given_futures, usual_futures
    from sgdcurves.cli.step_schedules import parse_schedule
    from sgdcurves.forecast.result import INSTABILITY

    if len(schedule or ()) > _MOST_SCHEDULES:
        raise InputError(f"--schedule is given more than {_MOST_SCHEDULES} times; compare fewer")
    curves = [reading.read(path) for path in log]
    claim(output.out, _FILES, output.overwrite)
    fit, doubts = _fit_so_far(curves, so_far, warmup, until)
    last = fit.window[1]
    budget = 2 * last if until is None else until
    best = fit.best_schedule(budget, new_run=new_run)
    if schedule:
        logged = curves[-1] if so_far is None else fit.curve
        plans = {text: parse_schedule(text, logged, warmup, budget, until) for text in schedule}
        futures = given_futures(fit, plans, math.inf if until is None else until, new_run)
    else:
        futures = usual_futures(fit, budget, new_run)
    futures[BEST] = Future(best.sel(step=slice(0 if new_run else last, None)), new_run)
    _write(fit, futures, best, output)
    notes = [*fit.notes, INSTABILITY]
    if any(float(one.curve.lr.max()) > 1.05 * fit._law().peak for one in futures.values()):
        notes.append("A schedule goes above every logged rate, and may diverge.")
    _print(fit, futures, notes if output.json else [n for n in notes if n not in doubts], output)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=1)


def _fit_so_far(
    curves: "list[xr.DataArray]", so_far: str | None, warmup: float | None, until: float | None
) -> "tuple[Fit, list[str]]":
    """The schedule law up to the last step, even where the rate is constant; and its warnings."""
    from sgdcurves.cli.step_schedules import parse_schedule
    from sgdcurves.forecast.curve import checked_curve

    own, logged = checked_curve(curves[-1], [])
    last = float(own.step[-1])
    rate: sg.schedules.Schedule
    if so_far is not None:
        rate = parse_schedule(so_far, curves[-1], warmup, until, last)
    elif logged is not None:
        rate = sg.schedules.table(*logged)
    else:
        raise InputError(
            "the log has no learning rate; name its column with --lr-column, or give the run's "
            "schedule with --so-far, such as constant:3e-4"
        )
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        fit = sg.fit(curves, last, schedule=rate, warmup=warmup)
    return fit, [str(doubt.message) for doubt in caught]


def _write(
    fit: "Fit", futures: "dict[str, Future]", best: "xr.DataArray", output: OutputFlags
) -> None:
    import xarray as xr

    from sgdcurves.atomic import write_atomically
    from sgdcurves.data.schedule_file import scheduler_snippet

    curves = {name: one.curve for name, one in futures.items()}
    tables = [
        one.rename("forecast").reset_coords().assign(schedule=("step", [name] * one.size))
        for name, one in curves.items()
    ]
    sg.save(xr.concat(tables, "step"), output.out / _CURVES)
    sg.save(best.lr.reset_coords(drop=True).to_dataset(), output.out / _SCHEDULE)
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


def _print(fit: "Fit", futures: "dict[str, Future]", notes: list[str], output: OutputFlags) -> None:
    from sgdcurves.forecast import report

    curve, now = fit.curve, fit.path.isel(step=-1)

    def row(name: str, future: "Future") -> dict[str, Any]:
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
