"""What SGD does at this dimension."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.engines.choice import choose_engine
from sgdcurves.engines.driver import Outcome, run_seeds
from sgdcurves.errors import InputError, Interrupted, UnsupportedError
from sgdcurves.models.base import Model
from sgdcurves.optimizer import SGD
from sgdcurves.progress import Progress
from sgdcurves.questions.seeds import seed_list
from sgdcurves.questions.support import require, require_engine
from sgdcurves.results.build import axes_of, build_result
from sgdcurves.results.grid import alpha_grid

# Examples are numbered in float64 inside the kernels, which counts exactly up to 9e15.
MAX_EXAMPLES = 1e15
_BYTES_PER_POINT = 1000


class Setup(NamedTuple):
    """What the runs of one setting share."""

    alpha: Floats
    examples: NDArray[np.int64]
    learner: Any
    engine: type[Engine]


def simulate(
    model: Model,
    sgd: SGD,
    until: float | None = None,
    *,
    at: ArrayLike | None = None,
    seeds: int | Sequence[int] = 6,
    engine: str = "auto",
    skip: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run online SGD, and measure it at the whole step nearest to each α = examples/dim.

    Args:
        model: What is learned.
        sgd: How it is learned.
        until: The last α of a logarithmic grid.
        at: Your own increasing times, in place of `until`.
        seeds: A list of seeds, or a count n for 0 to n − 1. A seed's curve does not depend on
            the other seeds or on `threads`.
        engine: "overlaps", whose cost does not depend on `dim`; "weights"; or "auto", the cheaper.
            Both have the law of explicit SGD.
        skip: Leave out the examples whose gradient is of order e⁻¹² or less. That loses about
            1e-4 of the drift. It turns itself off where it is invalid; the result's attribute
            `skip` says whether it was on.
        threads: How many to use; by default, all cores.
        progress: Whether to show the time left on standard error; by default, only on a terminal
            or in a notebook.

    Returns:
        A Dataset on `seed` and `alpha`.

    Raises:
        Interrupted: At Ctrl-C. Its `result` holds the points reached.
    """
    alpha, examples, learner, chosen = checked_setup(model, sgd, until, at, engine, skip)
    listed, threads = seed_list(seeds), thread_count(threads)
    checks.memory(
        f"the {chosen.name} engine with its results",
        chosen.size_in_bytes(learner) * min(threads, len(listed))
        + (_BYTES_PER_POINT + 16 * model._numbers_per_point) * len(listed) * alpha.size,
        "use engine auto, or fewer dimensions, threads, seeds or times",
    )
    shown = Progress("Simulating", progress)
    outcome = run_seeds(chosen, learner, sgd, examples, listed, threads, shown)
    skips = int(getattr(learner, "skips", False))
    result = _assemble(model, sgd, alpha, examples, outcome, engine=chosen.name, skip=skips)
    if outcome.interrupted:
        raise Interrupted(result)
    if outcome.diverged:
        if result is None:
            raise UnsupportedError(divergence(outcome.diverged, model.dim))
        warnings.warn(divergence(outcome.diverged, model.dim), stacklevel=2)
    assert result is not None
    return result


def checked_setup(model: Model, sgd: SGD, until: Any, at: Any, engine: Any, skip: Any) -> Setup:
    """Refuse what cannot be simulated, and choose the engine."""
    require("simulate", model, sgd)
    require_engine(engine, model)
    alpha, skip = alpha_grid(until, at), checks.flag("skip", skip)
    examples, learner = _examples(alpha, model.dim, sgd.batch), model._learner(sgd, skip)
    return Setup(alpha, examples, learner, choose_engine(engine, learner, alpha[-1]))


def thread_count(threads: Any) -> int:
    """The `threads` argument: by default, all cores."""
    return cores() if threads is None else checks.count("threads", threads, least=1, most=4096)


def divergence(diverged: dict[int, int], dim: int) -> str:
    """Which seeds diverged, from the examples that each had seen."""
    ends = [f"seed {seed} by alpha = {seen / dim:.4g}" for seed, seen in sorted(diverged.items())]
    more = f" and {len(ends) - 8} more" if len(ends) > 8 else ""
    return f"Diverged: {', '.join(ends[:8])}{more}. Later points are NaN; lower the rate."


def _examples(alpha: Floats, dim: int, batch: int) -> NDArray[np.int64]:
    if alpha[-1] * dim > MAX_EXAMPLES:
        raise InputError(
            f"alpha = {alpha[-1]:g} at dim = {dim} is {alpha[-1] * dim:.3g} steps, past the limit "
            f"of {MAX_EXAMPLES:g}; lower until or dim, or use solve"
        )
    return batch * np.rint(alpha * dim / batch).astype(np.int64)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _assemble(
    model: Model,
    sgd: SGD,
    alpha: Floats,
    examples: NDArray[np.int64],
    outcome: Outcome,
    **attributes: str | int,
) -> xr.Dataset | None:
    """The points reached, with NaN for those that a seed did not reach."""
    runs = {seed: points for seed, points in outcome.points.items() if points}
    if not runs:
        return None
    notes = []
    if outcome.interrupted:
        reached = max(map(len, runs.values()))
        notes.append(f"Partial: interrupted on the way to alpha = {alpha[-1]:g}.")
        alpha, examples = alpha[:reached], examples[:reached]
    else:
        runs = outcome.points
    if outcome.diverged:
        notes.append(divergence(outcome.diverged, model.dim))
    variables: dict[str, object] = {"seed": list(runs)}
    for name, first in next(points[0] for points in runs.values() if points).items():
        values = np.full((len(runs), alpha.size, *np.shape(first)), np.nan)
        for row, points in zip(values, runs.values(), strict=True):
            for i, point in enumerate(points):
                row[i] = point[name]
        variables[name] = ("seed", "alpha", *axes_of(name, np.ndim(first))), values
    variables["examples"] = "alpha", examples
    notes += model._notes(alpha)
    partial = int(outcome.interrupted)
    return build_result(
        "simulate", model._settings(), sgd, alpha, variables, notes, partial=partial, **attributes
    )
