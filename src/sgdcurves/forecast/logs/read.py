"""One metric of a log as a curve, with the learning rate that goes with it."""

import contextlib
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.formats import open_logs
from sgdcurves.forecast.logs.log import SCALES, choose, is_rate, main_group, scale_of
from sgdcurves.forecast.logs.sources import Source, find_sources, on_steps
from sgdcurves.forecast.logs.steps import (
    COUNTERS,
    ROW,
    Clock,
    carried,
    find_clock,
    is_bookkeeping,
    log_calls,
    named,
    silence,
    without_zeros,
)
from sgdcurves.tables.cells import rounding_error
from sgdcurves.tables.text import encoded_as, printable


def read_log(
    path: str | os.PathLike[str],
    metric: str,
    step: str | None = None,
    *,
    accuracy: str = "auto",
    lr_column: str | None = None,
    pattern: str | None = None,
    encoding: str | None = None,
) -> xr.DataArray:
    """Read one curve from a training log or a saved result.

    After a restart, or where a step repeats, the values written last are kept. Whatever is left
    out raises a warning. Several seeds are averaged.

    Args:
        path: What a training script printed, a table (CSV, Keras, Lightning, W&B, MLflow), JSON or
            JSON Lines, a Hugging Face Trainer state, a TensorBoard event file or export, a file
            written by `save`, or a folder of such logs.
        metric: The column or tag. Letter case does not matter, and its last words will do.
        step: The column that counts the steps, or "row" to count the values. By default it is one
            that counts up through the whole log, or a running count over the epochs.
        accuracy: An accuracy or a like score becomes an error from 0 to 1. "auto" goes by the
            metric's name and range; "share", "percent" and "no" decide it.
        lr_column: The column of the learning rate, or "none". By default it is found by its name.
        pattern: A regular expression for the lines of a text log. Its named groups are the columns.
        encoding: That of a text file, such as "cp1252"; detected by default.

    Returns:
        The values on a rising `step`, with the coordinate `lr` if the log has the rate. The
        attributes are `metric`, `step_name` and `lr_name` as the file spells them, and `notes`, a
        line for each thing that was decided or left out. `accuracy` is "share" or "percent" if one
        became an error. `lr_steps` and `lr_values` hold a rate that was logged at other steps.
        `source` says in a sentence where each came from, and how many rows were left out.
        `lr_resolution` is the most by which a written rate may have been rounded. `diverged_at` is
        the step from which every value is NaN or infinite. `step_unit` is "log calls" if the step
        is only W&B's count of them.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "train.log")
    ...     _ = path.write_text("step 10: loss 2.5, lr 0.1\\nstep 20: loss 1.5, lr 0.05\\n")
    ...     curve = read_log(path, "loss")
    >>> curve.step.values.tolist(), curve.values.tolist(), curve.lr.values.tolist()
    ([10.0, 20.0], [2.5, 1.5], [0.1, 0.05])
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read_log takes the path of a file, not {type(path).__name__}")
    if not all(
        isinstance(text, str) for text in (metric, step or "", lr_column or "", pattern or "")
    ):
        raise InputError(
            "metric, step and lr_column must be names, and pattern a regular expression, as text"
        )
    accuracy, path = checks.choice("accuracy", accuracy, SCALES), Path(path)
    with encoded_as(encoding):
        sources = find_sources(path, open_logs(path, pattern, metric))
    name = choose(path, "metric", printable(metric), sources, lambda own: sources[own].size())
    source = sources[name]
    values, cautions = source.values(), source.log.cautions
    if values.empty:
        raise InputError(f"{path} has no values of {name}; choose another metric")
    clock = find_clock(path, source.log, source.column, values.index, step)
    notes = [clock.note] if clock.note else []
    curve = on_steps(path, source.log, values, clock, notes, cautions)
    if " - " not in source.column:  # in W&B's "run - metric", the later steps are other runs'
        cautions += silence(name, clock.steps.reindex(values.index), source.within(clock.steps))
    attrs = {"metric": name, "step_name": printable(clock.name), **curve.attrs}
    left_out = values.size - attrs.pop("used") + curve.size
    curve = without_zeros(name, curve, cautions)
    left_out -= curve.size
    if step is None and clock.name == log_calls(source.log):
        attrs["step_unit"] = "log calls"
    if scale := scale_of(name, source.quantity, curve, accuracy):
        curve, attrs["accuracy"] = 1 - curve / (100 if scale == "percent" else 1), scale
        form = "in percent" if scale == "percent" else "as a share"
        notes.append(f"{name} is taken for an accuracy {form}, and becomes an error.")
    coords = {"step": curve.index.to_numpy()}
    result = xr.DataArray(curve.to_numpy(), coords, name="error" if scale else name, attrs=attrs)
    if (rate := find_rate(path, sources, source, clock, lr_column)) is not None:
        if str(rate.name).lower().replace("_", " ") != "learning rate":
            notes.append(f"The learning rate is {rate.name}.")
        result.coords["lr"] = "step", np.interp(curve.index, rate.index, rate.to_numpy())
        result.attrs["lr_name"] = rate.name
        result.attrs["lr_resolution"] = _resolution(sources[str(rate.name)])
        if not rate.index.equals(curve.index):
            result.attrs |= {"lr_steps": rate.index.to_numpy(), "lr_values": rate.to_numpy()}
    result.attrs["source"] = printable(
        f"From {path.name}, the metric is {name}, the step is {clock.name}, and "
        + ("no learning rate is read" if rate is None else f"the learning rate is {rate.name}")
        + f"; {left_out or 'no'} row{' is' if left_out == 1 else 's are'} left out."
    )
    for caution in (cautions := [*dict.fromkeys(map(printable, cautions))]):
        warnings.warn(caution, stacklevel=2)
    return result.assign_attrs(notes="\n".join([*map(printable, notes), *cautions]))


def find_rate(
    path: Path, sources: dict[str, Source], metric: Source, clock: Clock, wanted: str | None
) -> pd.Series | None:
    """The rate of the metric's run, on the same clock, and named after its column."""
    if wanted == "none" or (wanted is None and is_rate(metric.quantity)):
        return None
    own = {name: source for name, source in sources.items() if source.run in (metric.run, "")}
    if wanted is not None:
        name = choose(path, "lr-column", wanted, own, lambda name: own[name].size())
        return _rate(path, own[name], metric, clock).rename(name)
    rates = {}
    for name, source in own.items():
        ours = (name, clock.name) == ("rate", "alpha") and name != metric.column  # a saved result
        if (ours or is_rate(source.quantity)) and source.size() > 1:  # one value is a setting
            with contextlib.suppress(InputError):
                rates[name] = _rate(path, source, metric, clock).rename(name)
    rate = rates[main_group(rates)] if rates else None
    if rate is not None and metric.log.printed and (rate == 0).mean() > 0.5:
        metric.log.cautions.append(f"{rate.name} is printed with too few digits, and is not used.")
        return None
    return rate


def _resolution(rate: Source) -> float:
    written = rate.log.texts.get(rate.column)
    cells = written() if written else rate.values().tolist()
    return rounding_error(np.array(cells[:: 1 + len(cells) // 1000]).astype(str).tolist())


def _rate(path: Path, source: Source, metric: Source, clock: Clock) -> pd.Series:
    values = source.values()
    if source.log is not metric.log:
        clock = find_clock(path, source.log, source.column, values.index, clock.name)
    elif values.size and not _covers(clock.steps, values):
        clock = clock._replace(steps=_steps_of_other_rows(source, values, clock))
    # Where the step is an epoch, the rate that counts is the mean over it.
    stretches = (clock.steps.reindex(values.index).diff() != 0).cumsum()
    return on_steps(path, source.log, values.groupby(stretches).transform("mean"), clock, [], [])


def _steps_of_other_rows(source: Source, values: pd.Series, clock: Clock) -> pd.Series:
    if clock.name == ROW:
        return clock.steps.reindex(values.index, method="bfill")
    counters = named(source.log, *COUNTERS)
    if clock.name in counters and not clock.built:  # one line may say iter where another says step
        for steps in map(source.log.sound, counters):
            if _covers(steps, values):
                return steps
    for steps in map(source.log.sound, filter(is_bookkeeping, source.log.columns)):
        if _covers(steps, values) and _agrees(steps, clock.steps):
            return steps
    return carried(clock.steps, values.index)


def _agrees(steps: pd.Series, others: pd.Series) -> bool:
    """Whether two counters on different lines of a log count the same thing."""
    last, following = (steps.reindex(others.index, method=way) for way in ("ffill", "bfill"))
    return bool(((last <= others) & (others <= following.fillna(last + 1))).mean() > 0.8)


def _covers(steps: pd.Series, values: pd.Series) -> bool:
    return bool(values.index.isin(steps.index).mean() > 0.5)
