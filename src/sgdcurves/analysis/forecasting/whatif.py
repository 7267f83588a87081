"""The futures that `sgdcurves whatif` sets side by side."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from sgdcurves.forecast.rates import RateOfStep, Rates, contradiction, end_of, sampled
from sgdcurves.forecast.result import Fit

BEST = "best"
_COOLDOWN, _POINTS = 0.2, 200


class Future(NamedTuple):
    """A curve as from `Fit.predict`: the rest of the logged run, or the whole of a new one."""

    curve: xr.DataArray
    is_new_run: bool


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
