"""`sgdcurves fit` and `sgdcurves rank`, and what the forecasts' commands share."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import xarray as xr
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
from sgdcurves.errors import InputError
from sgdcurves.forecast import report
from sgdcurves.forecast.curve import Diverged
from sgdcurves.forecast.fit import fit_named
from sgdcurves.forecast.logs.flags import LOG, LogFlags
from sgdcurves.forecast.logs.read import curves_in
from sgdcurves.forecast.rank import ranked
from sgdcurves.forecast.report import shown, whole_score
from sgdcurves.forecast.result import Fit
from sgdcurves.forecast.run_schedule import NO_SCHEDULE
from sgdcurves.results.storage import save
from sgdcurves.schedule_text import SCHEDULE_HELP

FROM_THE_LOG = "What a shape leaves out comes from the log and --until; a file has step and lr."
_FIT_FILES = ("fit.csv", *figure_names("fit"))
_RANK_FILES = ("rank.csv", *figure_names("rank"))
Logs = Annotated[
    list[Path],
    Parameter(
        name="--log",
        help="What a training script printed, a CSV or JSON log, a TensorBoard event file or its "
        "folder, an MLflow store, or a saved result. Several are runs of one model, with "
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
    curves = [(str(path), reading.read(path)) for path in log]
    result, cautions = fit_named(curves, until, schedule, warmup=warmup)
    claim(output.out, _FIT_FILES, output.overwrite)
    save(result.path.assign(metric=result.curve.metric), output.out / _FIT_FILES[0])
    draw(lambda plots: plots.plot_fit(result), output, "fit")
    if not output.json:
        print(f"{report.headline(result)}\nRegime: {result.regime}\n")
        print_table(report.HEADER, report.rows(result))
    notes = [*report.method(result), *result.notes]
    finish(output, _content(result), _FIT_FILES, dict(curves).values(), notes, cautions)


def _content(result: Fit) -> dict[str, Any]:
    curve = result.curve
    content = {"metric": curve.metric, "step": curve.step_name, "points": curve.size}
    content |= {part.name: getattr(result, part.name) for part in fields(result) if part.repr}
    if whole_score(curve):
        content["accuracy"] = {
            "forecast": shown(curve, result.forecast),
            "forecast_interval": [shown(curve, end) for end in result.forecast_interval[::-1]],
            "ceiling": shown(curve, result.floor),
            "ceiling_interval": [shown(curve, end) for end in result.floor_interval[::-1]],
        }
    return content


@reads_text
def rank(
    log: Annotated[
        list[Path],
        Parameter(
            name="--log",
            help="A log for each run, of any kind that fit reads; or one that holds them all.",
        ),
    ],
    *,
    until: float | None = None,
    schedule: Annotated[
        str | None,
        Parameter(help=f"The runs' rate. A shape takes each run's own peak. {SCHEDULE_HELP}"),
    ] = None,
    reading: LogFlags = LOG,
    output: OutputFlags = OUTPUT,
) -> None:
    """Say which runs of a sweep will end best, and which can be stopped now.

    Args:
        until: The step at which to compare the runs; by default where each schedule ends.
    """
    if len(set(log)) < len(log):
        raise InputError("a log is given twice; give each once")
    claim(output.out, _RANK_FILES, output.overwrite)
    curves = _sweep(log, reading)
    table, fits, cautions = ranked(curves, until, schedule)
    save(
        xr.Dataset(table.set_axis(np.array(table.index, str)).rename_axis("run")),
        output.out / _RANK_FILES[0],
    )
    draw(lambda plots: plots.plot_rank(table, fits), output, "rank")
    notes = [
        f"Keep {table.keep.sum()} of {len(table)}: by these forecasts, the best run is among them "
        "with a chance of 95% or more.",
        *dict.fromkeys(
            note for fit in fits.values() for note in fit.notes if note.startswith(NO_SCHEDULE)
        ),
    ]
    curve = next(iter(fits.values())).curve
    if not output.json:
        print_table(*report.ranking(table, fits))
    content = {"metric": curve.metric, "table": table.reset_index().to_dict("records")}
    notes += cautions
    # The best run's source stands for all: a line for each would bury the table.
    finish(output, content | {"notes": notes}, _RANK_FILES, [curve], notes, cautions)


def _sweep(logs: list[Path], reading: LogFlags) -> dict[str, xr.DataArray | Diverged]:
    """A curve from each log; or from a single log, every curve whose name ends in the metric."""
    runs = {str(path): (path, reading) for path in logs}
    if len(logs) == 1 and reading.metric:
        ending = re.compile(rf"(?i)(.+?)(?: - |/){re.escape(reading.metric)}")
        names = (name for name, *_ in curves_in(logs[0], reading.step, reading.pattern))
        found = filter(None, map(ending.fullmatch, names))
        runs = {name[1]: (logs[0], replace(reading, metric=name[0])) for name in found} or runs
    curves: dict[str, xr.DataArray | Diverged] = {}
    for name, (path, flags) in runs.items():
        try:
            curve = flags.read(path)
            curves[name] = curve if flags is reading else curve.assign_attrs(metric=reading.metric)
        except Diverged as error:
            curves[name] = error
    return curves


def draw(make: Callable[[Any], object], output: OutputFlags, stem: str) -> None:
    """Write the figure that `make` draws, given the module of plots."""

    def figure() -> object:
        from sgdcurves.forecast import plots

        return make(plots)

    # A name in a script that the font lacks would raise a warning for every letter.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        write_figure(figure, output.out, stem)


def finish(
    output: OutputFlags,
    content: dict[str, Any],
    files: Sequence[str],
    curves: Iterable[xr.DataArray],
    notes: Sequence[str],
    cautions: Sequence[str],
) -> None:
    """Print the JSON, or what follows the table; and then the warnings."""
    sources = dict.fromkeys(filter(None, (curve.attrs.get("source") for curve in curves)))
    if output.json:
        paths = [output.out / name for name in files]
        print_json(content | {"source": " ".join(sources), "files": paths})
    else:
        print()
        others = [note for note in notes if note not in cautions]
        print_notes([*others, *sources, f"Wrote to {output.out}: {', '.join(files)}"])
    for caution in cautions:
        warnings.warn(caution, stacklevel=1)
