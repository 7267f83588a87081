"""The value of --schedule: a named shape in a log's own steps, or a file."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from sgdcurves import checks, schedules
from sgdcurves.cli.words import number, words
from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import checked_curve
from sgdcurves.forecast.logs.log import rate_names
from sgdcurves.forecast.rates import Rates, checked_rates
from sgdcurves.tables.reader import read_table

_KEYS = {
    "constant": ("peak", "until", "warmup"),
    "linear": ("peak", "until", "warmup", "final"),
    "cosine": ("peak", "until", "warmup", "final"),
    "wsd": ("peak", "until", "warmup", "final", "decay"),
}
_COSINE_POINTS = 201


def parse_schedule(
    text: str, curve: xr.DataArray, warmup: float | None, length: float | None, reach: float | None
) -> schedules.Table:
    """What a shape leaves out comes from the log.

    Args:
        length: The last step of a shape that names none.
        reach: The step that a file must reach.
    """
    shape, _, rest = text.partition(":")
    if (shape := shape.lower()) in _KEYS:
        given = _defaults(shape, curve, length, warmup) | _settings(text, shape, rest)
        rates = _shape(text, shape, given)
    elif Path(text).is_file() or Path(text).suffix.lower() in (".csv", ".tsv", ".txt"):
        rates = checked_rates(_from_file(Path(text), reach), f"the rate in {text}", "correct it")
    else:
        raise InputError(
            f"--schedule must be a CSV file, or a shape such as cosine:3e-4,50000,warmup=500 "
            f"({', '.join(_KEYS)}); not {text!r}"
        )
    steps = checks.times(f"the steps of {text}", rates.step)
    return schedules.Table(tuple(steps.tolist()), tuple(rates.lr.tolist()))


def _settings(text: str, shape: str, rest: str) -> dict[str, float]:
    found, keys = {}, _KEYS[shape]
    for place, word in enumerate(words(rest)):
        key, _, value = (part.strip() for part in word.rpartition("="))
        key = {"lr": "peak", "": keys[place] if place < len(keys) else ""}.get(key, key)
        if key not in keys or key in found:
            raise InputError(
                f"--schedule {text} cannot take {word!r}; {shape} has {', '.join(keys)}, once each"
            )
        found[key] = checks.number(f"{key} in --schedule {text}", number("--schedule", value))
    return found


def _defaults(
    shape: str, curve: xr.DataArray, until: float | None, warmup: float | None
) -> dict[str, float]:
    found = {"warmup": 0.0, "final": 0.0, "decay": 0.2}
    curve, logged = checked_curve(curve, [])
    if shape == "constant":
        found["until"] = 10 * float(curve.step[-1])
    if logged:
        found["peak"] = float(logged.lr.max())
        if logged.shows_warmup:
            found["warmup"] = logged.from_start(np.inf).warmup
    given = {"until": until, "warmup": warmup}
    return found | {key: checks.number(key, n) for key, n in given.items() if n is not None}


def _shape(text: str, shape: str, given: dict[str, float]) -> Rates:
    if "peak" not in given:
        raise InputError(f"the log has no rate, so --schedule needs its peak: {shape}:peak=3e-4")
    if "until" not in given:
        raise InputError(f"--schedule {text} needs its last step; add --until")
    peak, until, warmup, final, decay = (given[key] for key in _KEYS["wsd"])
    start = until - (decay * until if decay <= 1 else decay) if shape == "wsd" else warmup
    start = max(start, warmup) if decay <= 1 else start
    if not warmup <= start < until:
        raise InputError(
            f"--schedule {text} ends at step {until:g}, which must leave room for its warm-up of "
            f"{warmup:g} and then its decay; correct until, warmup or decay"
        )
    done = np.linspace(0, 1, _COSINE_POINTS if shape == "cosine" else 2)
    left = {"cosine": (1 + np.cos(np.pi * done)) / 2, "constant": done**0}.get(shape, 1 - done)
    decaying = Rates(np.linspace(start, until, done.size), final + (peak - final) * left)
    opening = Rates(np.array([0.0, warmup]), np.array([0.0, peak]))
    if not warmup:
        opening = Rates(np.zeros(1), np.array([peak]))
    return opening.then(decaying)


def _from_file(path: Path, until: float | None) -> Rates:
    table = read_table(path)
    # A file from `plan` has the rate in the papers' units too.
    found = [table.column(name) for name in ("torch_lr", "lr", *rate_names(table.names))]
    clocks = [table.column(name) for name in ("step", "steps", "iteration", "iter", "epoch")]
    lr, step = (next((one for one in some if one is not None), None) for some in (found, clocks))
    if step is None or lr is None:
        raise InputError(f"{path} must have a line that names the columns step and lr")
    rates = Rates(table.numbers(step), table.numbers(lr))
    for row in np.flatnonzero(np.isnan(rates).any(axis=0)):
        raise InputError(f"line {table.lines[row]} of {path} must have a number for step and lr")
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    if not rates.step.size:
        raise InputError(f"{path} has no rows; give a step and a rate on each line")
    # A row for each of N steps ends at N − 1.
    each_step = rates.step.size > 1 and rates.step[-1] - rates.step[-2] == 1
    if until is not None and rates.step[-1] + each_step < until:
        raise InputError(
            f"{path} ends at step {rates.step[-1]:g}, before --until {until:g}; extend the "
            "schedule, or lower --until"
        )
    return rates
