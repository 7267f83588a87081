"""The late-time closed form, and the time from which it can be trusted."""

import math
import warnings
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.models.base import Course, Law, Model, Solution
from sgdcurves.optimizer import Optimizer
from sgdcurves.questions.solve import long_memory, withheld
from sgdcurves.questions.support import require
from sgdcurves.results.build import build_result
from sgdcurves.results.grid import MAX_ALPHA, alpha_grid
from sgdcurves.schedules import Schedule
from sgdcurves.theory.finite_size import Gap

TOLERANCE = 0.05


def asymptote(
    model: Model,
    sgd: Optimizer,
    until: float | None = None,
    *,
    at: ArrayLike | None = None,
    check: bool = True,
) -> xr.Dataset:
    """The paper's late-time law. `until` and `at` are as in `simulate`.

    Like `solve`, it is NaN where runs at the model's `dim` are known to leave the limit, unless
    `check` is False.

    Returns:
        A Dataset on `alpha`. Its attribute `valid_from` is the α from which every variable stays
        within 5% of `solve`, or infinity if that is not so by α = 1e12. Each variable has its own
        `valid_from`, and an `exponent` if it is a power of α.

    Raises:
        UnsupportedError: If no law applies: the rate reaches zero, or decays faster than 1/α.

    >>> import sgdcurves as sg
    >>> law = sg.asymptote(sg.Softmax(3, 500), sg.SGD(1.0), until=1e6)
    >>> round(float(law.error.exponent), 3)
    -0.333
    """
    require("asymptote", model, sgd)
    alpha = alpha_grid(until, at)
    law = _before_the_end(model.law(sgd, alpha), sgd.schedule, alpha[-1])
    check = checks.flag("check", check) and model.is_limit
    starts, validity, gaps = _check(model, sgd, law, alpha[-1], check)
    kept = withheld(Solution(law.curves, gaps=gaps), alpha)
    cautions = [*long_memory(model, sgd), *kept.cautions] if check else []
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    variables = {}
    for name, values in kept.curves.items():
        found = {"valid_from": starts.get(name), "exponent": law.exponents.get(name)}
        variables[name] = "alpha", values, {k: v for k, v in found.items() if v is not None}
    attributes: dict[str, str | float] = {"law": law.name}
    if starts:
        attributes["valid_from"] = max(starts.values())
    notes = [*cautions, *validity, *law.notes]
    return build_result(
        "asymptote", model.settings(), model.units, sgd, alpha, variables, notes, **attributes
    )


def _before_the_end(law: Law, schedule: Schedule, until: float) -> Law:
    """A law's exponents are those of the schedule's last piece, which may not yet have told."""
    last = max(schedule.breakpoints, default=0.0)
    if not last or schedule.integral(until) > 2 * schedule.integral(last):
        return law
    note = (
        f"The schedule changes its form until alpha = {last:g}, so these curves have no exponent. "
        f"The law for a {law.name} sets in well after that."
    )
    return replace(law, name="changing rate", exponents={}, notes=[*law.notes, note])


def _check(
    model: Model, sgd: Optimizer, law: Law, until: float, at_dim: bool
) -> tuple[dict[str, float], list[str], tuple[Gap, ...]]:
    """From when each curve holds, notes, and the limit's gaps.

    It looks far past `until`, so that a short run learns it too.
    """
    if "solve" not in model.support.questions:
        return {}, [], ()
    if not law.horizon:
        return {}, ["The model is too wide to check this law against the exact theory."], ()
    times = _checked_times(sgd, max(until, law.horizon))
    with threadpool_limits(1):
        exact = model.solve(sgd, Course(times, checked=at_dim))
    starts = {}
    for name, predicted in model.law(sgd, times).curves.items():
        reached = exact.curves[name]
        padded = np.pad(reached, (0, times.size - reached.size), constant_values=np.nan)
        starts[name] = _valid_from(times, predicted, padded)
    notes = [_validity(law.name, starts, times[-1]), *exact.notes, *exact.cautions]
    return starts, notes, exact.gaps


def _checked_times(sgd: Optimizer, horizon: float) -> Floats:
    """A logarithmic grid, begun again at the last breakpoint, where a law is last upset."""
    breakpoints = np.array(sgd.schedule.breakpoints)
    last = breakpoints.max(initial=0.0)
    horizon = min(max(horizon, 1e3 * last, 1.0), MAX_ALPHA)
    grid = np.geomspace(1e-3, horizon, round(15 * math.log10(horizon / 1e-3)) + 1)
    some = breakpoints[:: -1 - breakpoints.size // 100]
    times = np.unique(np.concatenate([grid, some, last + grid[grid < last]]))
    return times[times <= horizon]


def _valid_from(alpha: Floats, predicted: Floats, exact: Floats) -> float:
    """Where the relative gap last falls to the tolerance, rounded up to two digits."""
    excess = np.abs(predicted / np.maximum(exact, 1e-200) - 1) - TOLERANCE
    outside = np.flatnonzero(~(excess <= 0))
    if outside.size == 0:
        return float(alpha[0])
    last = outside[-1]
    if last == alpha.size - 1:
        return math.inf
    share = 1 + excess[last + 1] / (np.fmin(excess[last], 1e9) - excess[last + 1])
    crossing = alpha[last] + share * (alpha[last + 1] - alpha[last])
    unit = 10.0 ** (math.floor(math.log10(crossing)) - 1)
    return float(f"{math.ceil(crossing / unit) * unit:.2g}")


def _validity(law: str, starts: dict[str, float], horizon: float) -> str:
    def when(start: float) -> str:
        return f"from alpha = {start:g}" if start < math.inf else f"not by alpha = {horizon:g}"

    each = ", ".join(f"{name} {when(start)}" for name, start in starts.items())
    return f"The law for a {law} is within {TOLERANCE:.0%} of the exact theory: {each}."
