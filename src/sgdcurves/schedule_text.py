"""Schedules as text: the grammar of --lr and --schedule, CSV files, and code for PyTorch."""

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks, schedules
from sgdcurves.errors import InputError
from sgdcurves.tables.reader import read_table
from sgdcurves.words import number, numbers, words

SCHEDULE_HELP = (
    "A number. Or constant, linear, cosine or wsd (stable, then a linear decay), with peak, until, "
    "warmup, final and decay in that order or by name: cosine:2,100 or wsd:peak=3e-4,decay=0.1. "
    "Or power:LR,SCALE,EXPONENT; steps:TIME=LR,...; table:TIME=LR,...; warmup:SCHEDULE,UNTIL; "
    "a multiple, such as '0.5*cosine:2,100'; or a CSV file."
)
SHAPES = {
    "constant": ("peak", "until", "warmup"),
    "linear": ("peak", "until", "warmup", "final"),
    "cosine": ("peak", "until", "warmup", "final"),
    "wsd": ("peak", "until", "warmup", "final", "decay"),
}
_POINTS = {"steps": schedules.steps, "table": schedules.table}
_COSINE_POINTS = 201


def read_schedule(
    path: Path, times: Sequence[str] = ("alpha",), rates: Callable[[Any], list[str]] | None = None
) -> schedules.Table:
    """The table through a CSV file's points. Other columns are ignored.

    Args:
        times: The names that the column of times may have, the preferred first.
        rates: The same for the rates, from the file's own names; by default, lr.
    """
    table, points = read_table(path), []
    for names in times, rates(table.names) if rates else ["lr"]:
        columns = [place for name in names if (place := table.column(name)) is not None]
        if not columns:
            raise InputError(f"{path} must have a line that names the columns {times[0]} and lr")
        points.append(table.numbers(columns[0]))
    for row in np.flatnonzero(np.isnan(points).any(axis=0)):
        line = table.lines[row]
        raise InputError(f"line {line} of {path} must have a number for {times[0]} and lr")
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    time = checks.times(f"in {path}, {times[0]}", points[0])
    for row in np.flatnonzero(points[1] < 0):
        raise InputError(f"the rate in {path} is negative at {times[0]} {time[row]:g}; correct it")
    lr = checks.series(f"in {path}, lr", points[1], most=schedules.MAX_RATE)
    return schedules.Table(tuple(time.tolist()), tuple(lr.tolist()))


def parse_schedule(
    text: str,
    flag: str = "--lr",
    defaults: Mapping[str, float] | None = None,
    read: Callable[[Path], schedules.Schedule] = read_schedule,
) -> float | schedules.Schedule:
    """A rate or a schedule, as `SCHEDULE_HELP` describes it. Its times are in the caller's unit.

    Args:
        flag: What messages call the text.
        defaults: What a shape takes for the settings that it leaves out.
        read: What reads a file.
    """
    factor, times, rest = text.partition("*")
    if times and ":" not in factor and not Path(text).is_file():
        return number(flag, factor) * parse_schedule(rest.strip(), flag, defaults, read)
    kind, _, rest = text.partition(":")
    if (kind := kind.lower()) in SHAPES:
        return _shape(f"{flag} {text}", kind, _settings(flag, text, kind), defaults)
    if kind == "warmup":
        inner, comma, until = rest.rpartition(",")
        if not comma:
            raise InputError(
                f"{flag} {text} must have the form warmup:LR,UNTIL, where LR may be a schedule"
            )
        return schedules.warmup(parse_schedule(inner, flag, defaults, read), number(flag, until))
    if kind == "power":
        if len(values := numbers(flag, rest)) != 3:
            raise InputError(f"{flag} {text} must have the form power:LR,SCALE,EXPONENT")
        return schedules.power(*values)
    if kind in _POINTS:
        points = [word.split("=") for word in words(rest)]
        if not points or any(len(point) != 2 for point in points):
            raise InputError(f"{flag} {text} must have the form {kind}:TIME=LR,TIME=LR,...")
        return _POINTS[kind](*([number(flag, point[i]) for point in points] for i in (0, 1)))
    with contextlib.suppress(ValueError):
        return float(text)
    if names_a_file(text):
        return read(Path(text))
    raise InputError(
        f"{flag} must be a number, a CSV file, or a schedule such as cosine:2,100 "
        f"({', '.join([*SHAPES, 'power', *_POINTS])}, warmup); not {text!r}"
    )


def names_a_file(text: str) -> bool:
    return text.lower().endswith((".csv", ".tsv", ".txt")) or Path(text).is_file()


def _settings(flag: str, text: str, shape: str) -> dict[str, float]:
    found, keys = {}, SHAPES[shape]
    for place, word in enumerate(words(text.partition(":")[2])):
        key, _, value = (part.strip() for part in word.rpartition("="))
        key = {"lr": "peak", "": keys[place] if place < len(keys) else ""}.get(key, key)
        if key not in keys or key in found:
            raise InputError(
                f"{flag} {text} cannot take {word!r}; {shape} has {', '.join(keys)}, once each"
            )
        found[key] = checks.number(f"{key} in {flag} {text}", number(flag, value))
    return found


def _shape(
    named: str, shape: str, given: Mapping[str, float], defaults: Mapping[str, float] | None
) -> float | schedules.Schedule:
    """A linear warm-up to the peak, then the decay. `decay` is a share of `until`, or a time."""
    given = {**(defaults or {}), **given}
    if "peak" not in given:
        raise InputError(f"{named} needs its peak, as in {shape}:peak=3e-4")
    peak, warmup, final = given["peak"], given.get("warmup", 0.0), given.get("final", 0.0)
    if "until" not in given:
        if shape == "constant":
            return schedules.warmup(peak, warmup) if warmup else peak
        other = "" if defaults is None else ", or add --until"
        raise InputError(f"{named} needs its end, as in {shape}:{peak:g},until=1000{other}")
    until, decay = given["until"], given.get("decay", 0.2)
    if shape in ("linear", "cosine") and not warmup and not final:
        return getattr(schedules, shape)(peak, until)
    start = until - (decay * until if decay <= 1 else decay) if shape == "wsd" else warmup
    start = max(start, warmup) if decay <= 1 else start
    if not warmup <= start < until:
        raise InputError(
            f"{named} ends at {until:g}, which must leave room for its warm-up of "
            f"{warmup:g} and then its decay; correct until, warmup or decay"
        )
    done = np.linspace(0, 1, _COSINE_POINTS if shape == "cosine" else 2)
    left = {"cosine": (1 + np.cos(np.pi * done)) / 2, "constant": done**0}.get(shape, 1 - done)
    points = {0.0: 0.0, warmup: peak}
    points |= zip(np.linspace(start, until, done.size), final + (peak - final) * left, strict=True)
    return schedules.table(list(points), list(points.values()))


def scheduler_snippet(path: str | os.PathLike[str], column: str = "torch_lr") -> str:
    """PyTorch code that gives an `optimizer` the rates in a CSV file with a column `step`.

    `LambdaLR` multiplies the optimiser's own rate, which must therefore be 1. The factor is a
    plain `float`, because a checkpoint that holds NumPy's does not load with `weights_only`.
    """
    return scheduler_code(repr(os.fspath(path)), column)


def scheduler_code(path_as_code: str, column: str) -> str:
    return (
        f'table = np.genfromtxt({path_as_code}, delimiter=",", names=True, ndmin=1)\n'
        "scheduler = torch.optim.lr_scheduler.LambdaLR(\n"
        f'    optimizer, lambda step: float(np.interp(step, table["step"], table["{column}"]))\n'
        ")\n"
    )
