"""`sgdcurves fit`, and the flags that the forecasts share."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from sgdcurves.cli.flags import OUTPUT, OutputFlags, reads_text
from sgdcurves.cli.output import (
    claim,
    figure_names,
    print_json,
    print_notes,
    print_table,
    write_figure,
)
from sgdcurves.forecast import report
from sgdcurves.forecast.curve import schedule_of_run
from sgdcurves.forecast.fit import Fit
from sgdcurves.forecast.fit import fit as fit_curves
from sgdcurves.forecast.logs.flags import LOG, LogFlags
from sgdcurves.forecast.rates import end_of
from sgdcurves.forecast.report import shown, whole_score
from sgdcurves.results.storage import save
from sgdcurves.schedule_text import SCHEDULE_HELP

FROM_THE_LOG = "What a shape leaves out comes from the log and --until; a file has step and lr."
_FILES = ("fit.csv", *figure_names("fit"))
Logs = Annotated[
    list[Path],
    Parameter(
        name="--log",
        help="What a training script printed, a CSV or JSON log, a TensorBoard event file or its "
        "folder, an MLflow metric file, or a saved result. Several are runs of one model, with "
        "the one that goes on last.",
    ),
]
Warmup = Annotated[
    float | None,
    Parameter(help="The steps of a linear warm-up that ended before the log begins."),
]


@reads_text
def fit(
    log: Logs,
    *,
    until: float | None = None,
    schedule: Annotated[
        str | None, Parameter(help=f"The run's rate up to --until. {SCHEDULE_HELP} {FROM_THE_LOG}")
    ] = None,
    warmup: Warmup = None,
    reading: LogFlags = LOG,
    output: OutputFlags = OUTPUT,
) -> None:
    """Find the law at the end of a training log, and forecast it.

    Args:
        until: The step to forecast; by default where the schedule ends, or ten times the last.
    """

    curves, rate = [reading.read(path) for path in log], None
    if schedule is not None:
        rate = schedule_of_run(schedule, curves[-1], warmup, until, until)
        until = (end_of(rate) or None) if until is None else until
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = fit_curves(curves, until, schedule=rate, warmup=warmup)
    claim(output.out, _FILES, output.overwrite)
    save(result.path.assign(metric=result.curve.metric), output.out / _FILES[0])

    def draw() -> object:
        from sgdcurves.forecast.plots import plot_fit

        return plot_fit(result)

    with without_glyph_warnings():
        write_figure(draw, output.out, "fit")
    cautions = [str(caution.message) for caution in caught]
    if output.json:
        print_json(_content(result) | {"files": [output.out / name for name in _FILES]})
    else:
        print(f"{report.headline(result)}\nRegime: {result.regime}\n")
        print_table(report.HEADER, report.rows(result))
        print()
        notes = [*report.method(result), *(note for note in result.notes if note not in cautions)]
        print_notes([*notes, f"Wrote to {output.out}: {', '.join(_FILES)}"])
    for caution in cautions:
        warnings.warn(caution, stacklevel=1)


def _content(result: Fit) -> dict[str, Any]:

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


@contextlib.contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """A name in a script that the font lacks would raise a warning for every letter."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield
