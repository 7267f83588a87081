"""`sgdcurves scale`: a model not yet trained, from a ladder of smaller ones."""

import csv
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import xarray as xr
from cyclopts import Parameter

from sgdcurves import checks
from sgdcurves.cli.flags import OUTPUT, OutputFlags, reads_text
from sgdcurves.cli.output import claim, figure_names, print_table
from sgdcurves.errors import InputError
from sgdcurves.forecast import report
from sgdcurves.forecast.command import draw, finish
from sgdcurves.forecast.curve import Run
from sgdcurves.forecast.fit import by_schedule, checked_runs
from sgdcurves.forecast.forecaster import Forecaster
from sgdcurves.forecast.logs.flags import LOG, LogFlags
from sgdcurves.forecast.rates import Rates, checked_rates
from sgdcurves.forecast.run_schedule import check_step_unit, end_of, sampled, schedule_from_text
from sgdcurves.results.storage import save
from sgdcurves.schedule_text import SCHEDULE_HELP
from sgdcurves.tables.dialect import Dialect, NoTable, delimiter_of, head_lines
from sgdcurves.tables.reader import Table, read_table

_FILES = ("scale.csv", *figure_names("scale"))
_COLUMNS = {
    "log": ("log", "file", "path"),
    "size": ("size", "params", "parameters"),
    "batch": ("batch", "batch_tokens", "batch_size"),
    "warmup": ("warmup",),
    "metric": ("metric",),
}
_FLOPS = 6  # for each parameter and token (Kaplan et al., 2020)
_TOKENS_PER_PARAMETER = np.geomspace(1e4, 0.3, 121)
_POINTS, _DRAWS = 200, 2000
_TESTED_REACH = 5


@reads_text
def scale(
    ladder: Path,
    *,
    size: str | None = None,
    until: float | None = None,
    budget: float | None = None,
    schedule: Annotated[
        str | None,
        Parameter(help=f"The new run's rate; by default, like the largest run's. {SCHEDULE_HELP}"),
    ] = None,
    batch: str | None = None,
    warmup: float | None = None,
    reading: LogFlags = LOG,
    output: OutputFlags = OUTPUT,
) -> None:
    """Forecast a model not yet trained, or find the best size for a budget of compute.

    The batch, the warm-up and the peak rate follow the ladder's trend with size, unless given.

    Args:
        ladder: A table with a row for each run: log, size, and perhaps batch, warmup and metric.
        size: The new model's parameters, such as 3.2e9 or 3.2B.
        until: Its steps; by default where the schedule ends.
        budget: FLOPs to spend, as 6 × size × tokens, in place of --size and --until.
        batch: The tokens or examples in a step of the new run.
        warmup: The steps of its linear warm-up.
    """
    if (size is None) == (budget is None) or (budget is not None and until is not None):
        raise InputError("give either --size with --until, for one new run, or --budget")
    claim(output.out, _FILES, output.overwrite)
    curves, settings = _read_ladder(ladder, reading)
    if "batch" not in settings and (batch is not None or budget is not None):
        raise InputError(
            f"--batch and --budget need each run's tokens in a step; add a column batch to {ladder}"
        )
    notes, cautions = list[str](), list[str]()
    runs = checked_runs(curves, settings, notes, cautions)
    for run in runs:
        check_step_unit(run)
    law = Forecaster.of(sorted(runs, key=lambda run: (run.size, run.last * run.batch)), notes)
    law.check_ladder()
    recipe = Recipe(
        law,
        schedule,
        None if batch is None else _count("--batch", batch),
        None if warmup is None else checks.number("--warmup", warmup),
    )
    if size is not None:
        new, sizes = recipe.new_run(_count("--size", size), until), None
    else:
        new, sizes = best_size(recipe, checks.number("--budget", budget, positive=True, most=1e40))
    fit, curve = by_schedule(law, law.own.last, [], cautions), new.predicted(law)

    save(curve.reset_coords(), output.out / _FILES[0])
    draw(lambda plots: plots.plot_scale(fit, curve, sizes), output, "scale")
    notes = [*_notes(recipe, new), *notes, *cautions]
    content = _content(new, curve, sizes) | {"parameters": fit.parameters, "notes": notes}
    if not output.json:
        print(f"{report.shown_name(fit.curve)}: {len(runs)} runs\n")
        print_table(report.HEADER, _rows(content, fit.curve))
    finish(output, {"metric": fit.curve.metric} | content, _FILES, [fit.curve], notes, cautions)


# The table of logs


def _read_ladder(path: Path, reading: LogFlags) -> tuple[list[Any], dict[str, list[float]]]:
    """The named curves, and their sizes and the like. A log's path starts at the table's folder."""
    table, columns = _table(path), {}
    for key, names in _COLUMNS.items():
        places = [place for name in names if (place := table.column(name)) is not None]
        if places:
            columns[key] = [str(cell).strip() for cell in table.cells[places[0]].fillna("")]
    if not {"log", "size"} <= set(columns):
        raise InputError(f"{path} must have a line that names the columns log and size")

    def number(key: str, row: int) -> float:
        cell = columns[key][row].replace(table.dialect.decimal or ".", ".")
        return _count(f"{key} in line {table.lines[row]} of {path}", cell, key != "warmup")

    rows = range(len(table.lines))
    keys: list[str] = [key for key in ("size", "batch", "warmup") if key in columns]
    settings = {key: [number(key, row) for row in rows] for key in keys}
    curves = []
    for log, metric in zip(columns["log"], columns.get("metric", [""] * len(rows)), strict=True):
        if not log:
            raise InputError(f"a row of {path} names no log; fill it in")
        flags = replace(reading, metric=metric or reading.metric)
        curves.append((f"{log} {metric}".strip(), flags.read(path.parent / log)))
    return curves, settings


def _table(path: Path) -> Table:
    try:
        return read_table(path)
    except NoTable:  # sizes such as 190M leave no number to tell the rows from the header by
        lines = head_lines(path)
        delimiter = delimiter_of(lines, ",;\t")
        names = [name.strip() for name in next(csv.reader(lines, delimiter=delimiter), [])]
        return read_table(path, Dialect(delimiter, None, (*names,), len(names), 1, True))


def _count(name: str, text: str, positive: bool = True) -> float:
    unit = report.UNITS.get(text[-1:].upper())
    try:
        value = float(text[:-1] if unit else text) * (unit or 1)
    except ValueError:
        raise InputError(f"{name} must be a number such as 1.9e8 or 190M, not {text!r}") from None
    return checks.number(name, value, positive=positive, most=1e30)


# The new run


class NewRun(NamedTuple):
    """`like` has its size, batch and warm-up, and `rates` go from step 0 to its end."""

    like: Run
    rates: Rates

    def predicted(self, law: Forecaster, points: int = _POINTS) -> xr.DataArray:
        steps = np.linspace(0, self.rates.step[-1], points + 1)[1:]
        found = law.along(self.rates, steps, self.like)
        curve = found.set_coords([name for name in found if name != "forecast"]).forecast
        return curve.assign_attrs(parameters=self.like.size, batch=self.like.batch)


@dataclass(frozen=True)
class Recipe:
    """How a model of any size is trained. What is None follows the ladder."""

    law: Forecaster
    schedule: str | None
    batch: float | None
    warmup: float | None

    def like(self, size: float) -> Run:
        runs = self.law.runs
        batch = self.batch or max(round(self._trend([run.batch for run in runs], size)), 1)
        usual = round(self._trend([run.warmup or 0.0 for run in runs], size))
        warmup = usual if self.warmup is None else self.warmup
        return replace(self.law.own, size=size, batch=batch, warmup=warmup)

    def new_run(self, size: float, until: float | None) -> NewRun:
        like, peak = self.like(size), self._trend(self.law.peaks, size)
        warmup = like.warmup or 0.0
        defaults = {"peak": peak, "warmup": warmup}
        if until is not None:
            defaults["until"] = until = checks.number("--until", until, most=1e15)
        schedule = schedule_from_text(self.schedule, defaults, until) if self.schedule else None
        until = until or (end_of(schedule) if schedule else 0)
        if not until:
            raise InputError("the new run needs its length; add --until")
        if until <= warmup:
            raise InputError(f"the new run ends within its warm-up of {warmup:g}; raise --until")
        if schedule is None:
            rates = self._stretched(peak, warmup, until)
        else:
            rates = checked_rates(sampled(schedule, until, until), "the schedule", "correct it")
        rates = rates.from_start(warmup)
        return NewRun(replace(like, warmup=rates.warmup), rates)

    def _trend(self, values: list[float], size: float) -> float:
        """The power of the size that is nearest to the runs' values."""
        if min(values) <= 0:
            return values[-1]
        sizes = np.log([run.size for run in self.law.runs])
        return math.exp(np.polyval(np.polyfit(sizes, np.log(values), 1), math.log(size)))

    def _stretched(self, peak: float, warmup: float, until: float) -> Rates:
        """The largest run's rates after its warm-up, at another peak and length."""
        past, own = self.law.past, self.law.own
        start, done = min(own.warmup or 0.0, own.last / 2), np.linspace(0, 1, _POINTS + 1)
        shares = past(np.maximum(start + done * (own.last - start), past.step[past.top]))
        return Rates(warmup + done * (until - warmup), peak * shares / shares.max())


def best_size(recipe: Recipe, flops: float) -> tuple[NewRun, xr.DataArray]:
    """The run that ends lowest for this compute; and each size's last value, with the interval."""
    law, runs = recipe.law, []
    for size in np.sqrt(flops / _FLOPS / _TOKENS_PER_PARAMETER).tolist():
        like = recipe.like(size)
        if (steps := round(flops / _FLOPS / size / like.batch)) > 2 * max(like.warmup or 0, 10):
            runs.append(recipe.new_run(size, steps))
    if len(runs) < 3:
        raise InputError(f"{flops:.3g} FLOPs leave too few steps for any size; raise --budget")
    if recipe.schedule and recipe.schedule.lower() != "constant":
        lengths = [{"peak": 1.0, "until": until} for until in (1e9, 2e9)]
        if len({end_of(schedule_from_text(recipe.schedule, one, None)) for one in lengths}) == 1:
            raise InputError("--budget tries many lengths; give a shape without its end, as cosine")
    law.check_fit()
    paths = [law.trajectory(run.rates, run.rates.step[-1:], run.like) for run in runs]
    ends = xr.concat([run.predicted(law, 1) for run in runs], "step")
    sizes, best = np.array([run.like.size for run in runs]), int(ends.values.argmin())
    if best in (0, len(runs) - 1):
        raise InputError(
            f"the law finds no best size for {flops:.3g} FLOPs between {report.in_short(sizes[0])} "
            f"and {report.in_short(sizes[-1])}; check that --budget counts FLOPs and batch "
            "tokens, and that the ladder has runs of several lengths"
        )
    winners = law.posterior.joint_draws(paths, _DRAWS).argmin(axis=1)
    low, high = np.quantile(winners, [0.05, 0.95], method="nearest")
    # Each size stands for those that are nearer to it than to its neighbours.
    half_step = math.sqrt(sizes[1] / sizes[0])
    interval = sizes[min(low, best)] / half_step, sizes[max(high, best)] * half_step
    ends = ends.assign_coords(parameters=("step", sizes)).drop_attrs()
    near = (sizes > interval[0] / 4) & (sizes < interval[1] * 4)
    return runs[best], ends[near].assign_attrs(flops=flops, size_interval=interval)


# What is printed


def _content(new: NewRun, curve: xr.DataArray, sizes: xr.DataArray | None) -> dict[str, Any]:
    like, end = new.like, curve[-1]
    content: dict[str, Any] = {
        "size": like.size,
        "batch": like.batch,
        "warmup": round(like.warmup or 0),
        "peak": float(new.rates.lr.max()),
        "until": float(end.step),
        "tokens": float(end.step) * like.batch,
        "forecast": float(end),
        "forecast_interval": [float(end.low), float(end.high)],
    }
    if sizes is not None:
        content["size_interval"] = ends = sizes.attrs["size_interval"]
        content["tokens_interval"] = [sizes.attrs["flops"] / _FLOPS / size for size in ends[::-1]]
    return content


def _rows(content: dict[str, Any], curve: xr.DataArray) -> list[list[str]]:
    def count(title: str, key: str) -> list[str]:
        ends = content.get(f"{key}_interval", ())
        return [title, report.in_short(content[key]), " to ".join(map(report.in_short, ends))]

    rows = [count("best size" if "size_interval" in content else "size", "size")]
    if content["batch"] != 1:
        rows += [count("tokens", "tokens"), count("batch", "batch")]
    value = f"{report.shown(curve, content['forecast']):.4g}"
    interval = report.shown_interval(curve, content["forecast_interval"])
    return [
        *rows,
        ["warm-up", str(content["warmup"]), ""],
        ["peak rate", f"{content['peak']:.3g}", ""],
        [f"forecast at {content['until']:g}", value, interval],
    ]


def _notes(recipe: Recipe, new: NewRun) -> list[str]:
    law = recipe.law
    notes = ["Unless given, the batch, the warm-up and the peak rate follow the ladder's trend."]
    if recipe.schedule is None:
        notes.append(f"The schedule is that of {law.own.name}, stretched to the new length.")
    if new.rates.lr.max() > 1.05 * max(law.own_peaks):
        notes.append("The rate is above that of the largest runs; the law knows no instability.")
    if (reach := new.like.size / law.own.size) > _TESTED_REACH:
        notes.append(
            f"The model is {reach:.3g} times the ladder's largest. The intervals are tested only "
            "up to four times."
        )
    return notes
