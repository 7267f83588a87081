"""`sgdcurves fit`."""

import warnings
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import OUTPUT, OutputFlags
from sgdcurves.cli.folder import claim, figure_names, write_figure
from sgdcurves.cli.forecast_flags import SCHEDULE_HELP, Logs, Warmup, without_glyph_warnings
from sgdcurves.cli.log_flags import LOG, LogFlags
from sgdcurves.cli.printing import print_json, print_notes, print_table

if TYPE_CHECKING:
    from sgdcurves.forecast.fit import Fit

_FILES = ("fit.csv", *figure_names("fit"))


def fit(
    log: Logs,
    *,
    until: float | None = None,
    schedule: Annotated[
        str | None, Parameter(help=f"The run's rate up to --until: {SCHEDULE_HELP}")
    ] = None,
    warmup: Warmup = None,
    reading: LogFlags = LOG,
    output: OutputFlags = OUTPUT,
) -> None:
    """Find the law at the end of a training log, and forecast it.

    Args:
        until: The step to forecast; by default where the schedule ends, or ten times the last.
    """
    from sgdcurves.cli.step_schedules import parse_schedule
    from sgdcurves.forecast import report

    curves, rate = [reading.read(path) for path in log], None
    if schedule is not None:
        rate = parse_schedule(schedule, curves[-1], warmup, until, until)
        until = rate.alpha[-1] if until is None else until
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = sg.fit(curves, until, schedule=rate, warmup=warmup)
    claim(output.out, _FILES, output.overwrite)
    sg.save(result.path.assign(metric=result.curve.metric), output.out / _FILES[0])
    with without_glyph_warnings():
        write_figure(lambda: sg.plot(result), output.out, "fit")
    doubts = [str(doubt.message) for doubt in caught]
    if output.json:
        print_json(_content(result) | {"files": [output.out / name for name in _FILES]})
    else:
        print(f"{report.headline(result)}\nRegime: {result.regime}\n")
        print_table(report.HEADER, report.rows(result))
        print()
        notes = [*report.method(result), *(note for note in result.notes if note not in doubts)]
        print_notes([*notes, f"Wrote to {output.out}: {', '.join(_FILES)}"])
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=1)


def _content(result: "Fit") -> dict[str, Any]:
    from sgdcurves.forecast.report import shown, whole_score

    curve = result.curve
    content = {"metric": curve.metric, "step": curve.step_name, "points": curve.size}
    content |= {part.name: getattr(result, part.name) for part in fields(result) if part.repr}
    if whole_score(curve):
        content["accuracy"] = {
            "forecast": shown(curve, result.forecast),
            "forecast_interval": [shown(curve, end) for end in result.forecast_interval[::-1]],
            "ceiling": shown(curve, result.floor),
        }
    return content
