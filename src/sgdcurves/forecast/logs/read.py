"""One metric of a log as a curve, with the learning rate that goes with it."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.formats import open_logs
from sgdcurves.forecast.logs.learning_rate import find_rate
from sgdcurves.forecast.logs.log import SCALES, choose, is_rate, on_rows, scale_of
from sgdcurves.forecast.logs.readings import Reading, chosen, readings_of
from sgdcurves.forecast.logs.restarts import on_steps, silence, without_zeros
from sgdcurves.forecast.logs.sources import Source, find_sources
from sgdcurves.forecast.logs.steps import log_calls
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
            written by `save`, MLflow's database, or a folder of such logs.
        metric: The column or tag. Letter case does not matter, and its last words will do. Of
            several curves with one name, "loss#2" is the second.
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
    notes: list[str] = []
    name, source, reading = _wanted(path, sources, printable(metric), step, notes)
    values, clock, cautions = (
        reading.values,
        reading.clocked(path, source, step),
        source.log.cautions,
    )
    notes += [clock.note] * bool(clock.note)
    curve = on_steps(path, source.log, values, clock, notes, cautions)
    if " - " not in source.column:  # in W&B's "run - metric", the later steps are other runs'
        steps = source.within(clock.steps).loc[reading.stage]
        cautions += silence(name, on_rows(clock.steps, values.index), steps)
    attrs = {"metric": name, "step_name": printable(clock.name), **curve.attrs}
    left_out = source.size() + source.log.cut_rows - attrs.pop("used") + curve.size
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
    if rate := find_rate(path, sources, source, reading._replace(clock=clock), lr_column):
        if not (lr_column or is_rate(sources[rate.name].quantity) or rate.name == "rate"):
            notes.append(
                f"The learning rate is {rate.name}, a multiple of a rate that is not read."
            )
        elif rate.name.lower().replace("_", " ") != "learning rate":
            notes.append(f"The learning rate is {rate.name}.")
        steps, rates = rate.values.index.to_numpy(), rate.values.to_numpy()
        beside = np.array_equal(steps, curve.index)
        result.coords["lr"] = "step", rates if beside else np.interp(curve.index, steps, rates)
        result.attrs |= {"lr_name": rate.name, "lr_resolution": rate.resolution}
        if not beside:
            result.attrs |= {"lr_steps": steps, "lr_values": rates}
    rows = {0: "no rows are", 1: "1 row is"}.get(left_out, f"{left_out:,} rows are")
    told = f"the learning rate is {rate.name}" if rate else "no learning rate is read"
    result.attrs["source"] = printable(
        f"From {path.name or path}, the metric is {name}, the step is {clock.name}, and {told}; "
        f"{rows} left out."
    )
    for caution in (cautions := [*dict.fromkeys(map(printable, cautions))]):
        warnings.warn(caution, stacklevel=2)
    return result.assign_attrs(notes="\n".join([*map(printable, notes), *cautions]))


def _wanted(
    path: Path, sources: dict[str, Source], metric: str, step: str | None, notes: list[str]
) -> tuple[str, Source, Reading]:
    """The curve of this name. Of several curves with one name, loss#2 is the second."""
    numbered = re.fullmatch(r"(.+)#(\d{1,9})", metric) if metric not in sources else None
    wanted = numbered[1] if numbered else metric
    try:
        name = choose(path, "metric", wanted, sources, lambda own: sources[own].size())
    except InputError as fault:
        limits = {source.log.past_limit for source in sources.values()} - {""}
        raise InputError("; ".join([str(fault), *limits])) from None
    if (source := sources[name]).values().empty:
        raise InputError(f"{path} has no values of {name}; choose another metric")
    readings = readings_of(path, source, step, notes)
    if not numbered:
        return name, source, chosen(path, name, source.log, readings, notes)
    if not 1 <= (number := int(numbered[2])) <= len(readings):
        raise InputError(f"{path} has no {name}#{number}; --list names its curves")
    return f"{name}#{number}", source, readings[number - 1]


def curves_in(path: Path, step: str | None, pattern: str | None) -> Iterator[tuple[str, ...]]:
    """Each curve's name, count, last step and last value as written, and a remark."""
    for name, source in find_sources(path, open_logs(path, pattern)).items():
        try:
            readings = readings_of(path, source, step, []) if source.values().size else []
            for number, reading in enumerate(readings, 1):
                clock = reading.clocked(path, source, step)
                curve = on_steps(path, source.log, reading.values, clock, [], [])
                yield (
                    f"{name}#{number}" if len(readings) > 1 else name,
                    f"{curve.size:,}",
                    f"{curve.index[-1]:.12g}",
                    f"{curve.iloc[-1]:.6g}",
                    ", ".join(filter(None, (f"by {clock.name}", reading.mark))),
                )
        except InputError as fault:
            yield name, f"{source.size():,}", "", "", str(fault)
