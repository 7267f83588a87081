"""What SGD does at this dimension."""

import os
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.engines.choice import (
    Gpu,
    check_same_device,
    checked_gpu,
    choose_engine,
    choose_on_gpu,
    cumulative_seconds,
    earlier_choice,
)
from sgdcurves.engines.crossing import checked_stop
from sgdcurves.engines.driver import Job, Lane, Logbook, group_size, run_jobs
from sgdcurves.engines.epochs import with_rows
from sgdcurves.engines.state import Trace
from sgdcurves.engines.threads import thread_count
from sgdcurves.errors import InputError, Interrupted, UnsupportedError
from sgdcurves.models.base import Model, Trainable
from sgdcurves.optimizer import Optimizer
from sgdcurves.progress import Progress
from sgdcurves.questions.checkpoint import Checkpoint
from sgdcurves.questions.continuation import Start, checked_start, state_variables
from sgdcurves.questions.support import require, require_engine, seed_list
from sgdcurves.results.build import build_result, curve_variables
from sgdcurves.results.grid import alpha_grid, times_after, with_breakpoints
from sgdcurves.units import Units

_BYTES_PER_POINT = 1000  # while a run holds it as Python objects
_DEFAULT_SEEDS = 6

# Examples are numbered in float64 inside the kernels, which counts exactly up to 9e15.
MAX_EXAMPLES = 1e15
MAX_ROWS = 10**12


def simulate(
    model: Model,
    sgd: Optimizer,
    until: float | None = None,
    *,
    at: ArrayLike | None = None,
    seeds: int | Sequence[int] = _DEFAULT_SEEDS,
    engine: str = "auto",
    skip: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
    start: xr.Dataset | None = None,
    keep_state: bool = False,
    stop: tuple[str, float] | None = None,
    device: str = "cpu",
    tolerance: float | None = None,
    breakpoints: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    rows: int | None = None,
) -> xr.Dataset:
    """Run online SGD, and measure it at the whole step nearest to each α = examples/dim.

    >>> import sgdcurves as sg
    >>> runs = sg.simulate(sg.Softmax(3, 500), sg.SGD(1.0), at=[10, 100], seeds=4)
    >>> runs.error.dims, runs.error.shape
    (('seed', 'alpha'), (4, 2))

    Args:
        model: What is learned.
        sgd: How it is learned.
        until: The last α of a logarithmic grid.
        at: Your own increasing times, in place of `until`.
        seeds: A list of seeds, or a count n for 0 to n − 1; by default six, or those of `start`.
            A seed's curve does not depend on the other seeds or on `threads`.
        engine: "overlaps", whose cost does not depend on `dim`; "shells", the same for inputs with
            a spectrum; "weights"; or "auto", the cheapest. All have the law of explicit SGD, but
            shells merge variances that lie within 10% of each other, and keep no `weights`. So
            "auto" leaves them out under `keep_state`, and under `skip=False` if they would merge.
        skip: Keep the examples that barely move the student only by chance, with weighted steps.
            That changes the drift and the noise by about 1e-4. It turns itself off where it is
            invalid; the result's attribute `skip` says whether it was on. False also keeps every
            step in double precision, where single would move the fields by about 1e-6.
        threads: How many to use; by default, all cores.
        progress: Whether to show the time left on standard error; by default, only on a terminal
            or in a notebook.
        start: A result that kept its state, fresh or loaded. Its seeds go on from its last α, on
            its engine. The schedule is still read at α from zero. An optimiser that differs in
            more than its rate begins with no momentum, moments or mean.
        keep_state: Keep each run's last state, and its `weights` if the engine has them.
        stop: A variable and a value. Each run ends where it first crosses the value, at the α
            `stopped_at`. A crossing that is undone within 256 examples, or 1% of α, may be missed.
        device: "cpu", or "cuda" for an NVIDIA GPU. Its runs have the CPU's law but not its numbers,
            skip nothing, and may depend on how many seeds there are.
        tolerance: How closely a GPU solves a window of steps: 1e-3 by default, and 0 to rounding.
        breakpoints: Measure also where the schedule jumps or bends.
        checkpoint: A file in which the runs are kept as they go. The same call again goes on from
            it, to the same numbers. It is yours to remove once the result is saved.
        rows: Each seed draws this many examples once, and passes over them in a new random order
            each epoch. The variables stay those of fresh examples, and `train_error`, `train_loss`
            or `train_risk` are added. A `start` keeps its own rows.

    Returns:
        A Dataset on `seed` and `alpha`.

    Raises:
        Interrupted: At Ctrl-C. Its `result` holds the points reached.
    """
    require("simulate", model, sgd)
    begun = None if start is None else checked_start(start, model, sgd)
    traces, threads = _first_traces(seeds, begun), thread_count(threads)
    gpu = checked_gpu(device, tolerance, len(traces))
    wanted = checked_stop(stop), checks.flag("keep_state", keep_state)
    asked = until, at, engine, skip, begun, breakpoints, gpu, wanted[1], rows
    setup = checked_setup(model, sgd, *asked)
    skip, threads = setup.skip, 1 if gpu else threads
    kept = None
    if checkpoint is not None:
        states = [trace.state for trace in traces.values()] if begun else None
        run = [model.identity(), sgd.settings()]
        own: list[Any] = [skip, setup.examples, *wanted, states, *([gpu.tolerance] if gpu else [])]
        own += [{"rows": setup.engine.rows}] * bool(setup.engine.rows)
        try:
            kept = Checkpoint(checkpoint, [*run, setup.engine.form, *own], model, sgd)
        except InputError:
            if not (earlier := earlier_choice(engine, setup.engine)):
                raise
            kept = Checkpoint(checkpoint, [*run, earlier.form, *own], model, sgd)
            setup = setup._replace(engine=earlier)
        traces |= {seed: kept.traces[seed] for seed in traces if seed in kept.traces}
    cost = cumulative_seconds(setup.engine, setup.learner, setup.alpha[-1])
    job = Job(setup.engine, skip, setup.examples, [], cost, *wanted)
    groups = min(threads, len(traces)) + keep_state * len(traces) // setup.engine.most_runs
    setup.check_memory(model, groups, len(traces))
    interrupted = run_seeds(
        model, sgd, job, traces, threads, Progress("Simulating", progress), kept
    )
    result = _result(model, setup, job, traces, begun, interrupted)
    if interrupted:
        raise Interrupted(result)
    if diverged := _diverged(traces):
        if result is None:
            raise UnsupportedError(divergence(diverged, model.units))
        warnings.warn(divergence(diverged, model.units), stacklevel=2)
    assert result is not None
    return result


def _first_traces(seeds: Any, start: Start | None) -> dict[int, Trace]:
    listed = seed_list(seeds)
    if start is None:
        return dict.fromkeys(listed, Trace())
    if seeds is not _DEFAULT_SEEDS and listed != list(start.traces):
        raise InputError(
            "start goes on with its own seeds; leave seeds out, and choose among them with "
            "start.sel(seed=[...])"
        )
    return dict(start.traces)


def run_seeds(
    model: Model,
    sgd: Optimizer,
    job: Job,
    traces: dict[int, Trace],
    threads: int,
    progress: Progress,
    kept: Checkpoint | None = None,
) -> bool:
    """Bring each seed's trace to its end, in jobs like `job`. Returns whether Ctrl-C came first."""
    alike: dict[Hashable, list[Lane]] = defaultdict(list)
    skips = model.learner(sgd, job.skip).skips
    for seed, trace in traces.items():
        if trace.points < job.examples.size and not trace.ended_early:
            # Only runs that skip can share a group without sharing a clock.
            clock = trace.state and not skips and trace.state.clock
            alike[trace.points, clock].append(Lane(seed, seed, sgd, trace))
    size = group_size(job.engine, max(1, sum(map(len, alike.values()))), threads)
    tasks = [
        (model, replace(job, lanes=lanes[i : i + size]))
        for lanes in alike.values()
        for i in range(0, len(lanes), size)
    ]
    logs, interrupted = [Logbook() for _ in tasks], False
    try:
        run_jobs(
            tasks, logs, threads, progress, meanwhile=lambda: kept.tend(logs) if kept else None
        )
    except KeyboardInterrupt:
        interrupted = True
    if kept:
        kept.finish(logs)
    for log in logs:
        traces.update(log.traces)  # type: ignore[arg-type]
    return interrupted


def _diverged(traces: dict[int, Trace]) -> dict[int, int]:
    return {seed: one.diverged_at for seed, one in traces.items() if one.diverged_at is not None}


class Setup(NamedTuple):
    """What the runs of one setting share."""

    alpha: Floats
    examples: NDArray[np.int64]
    learner: Trainable
    engine: type[Engine[Any]]
    skip: bool  # as asked, unless the device or the rows rule it out

    def check_memory(self, model: Model, groups: int, runs: int) -> None:
        """Refuse to hold so many groups, and the curves of so many runs, if they would not fit."""
        curve = (_BYTES_PER_POINT + 16 * model.numbers_per_point) * self.alpha.size
        first = "fewer rows" if self.engine.rows else "engine auto"
        checks.memory(
            self.engine.holdings(),
            groups * self.engine.size_in_bytes(self.learner) + runs * curve,
            f"use {first}, or fewer dimensions, threads, seeds or times",
        )


def _result(
    model: Model,
    setup: Setup,
    job: Job,
    traces: dict[int, Trace],
    start: Start | None,
    interrupted: bool,
) -> xr.Dataset | None:
    """The points reached, with NaN for those that a seed did not reach."""
    alpha, examples, learner, engine, _ = setup
    reached = {
        seed: one for seed, one in traces.items() if one.points or one.stopped_at is not None
    }
    if not reached:
        return None
    notes = [note for note in (engine.note, engine.approximation(learner)) if note]
    attributes: dict[str, Any] = {"engine": engine.name, "skip": int(learner.skips)}
    if interrupted:
        count = max(1, *(trace.points for trace in reached.values()))
        notes.append(f"Partial: interrupted on the way to alpha = {alpha[-1]:g}.")
        alpha, examples, traces = alpha[:count], examples[:count], reached
    if diverged := _diverged(traces):
        notes.append(divergence(diverged, model.units))
    times = np.arange(alpha.size)
    runs = [((row,), times, trace.curves()) for row, trace in enumerate(traces.values())]
    variables, _ = curve_variables(runs, {"seed": len(traces)}, alpha.size)
    if start:  # what the first part could not tell of the runs, this one cannot either
        for name in set(model.history_variables) - start.variables:
            variables.pop(name, None)
        attributes["started_at"] = start.alpha
    added: dict[str, Any] = {}
    if job.stop:
        ends = [trace.stopped_at for trace in traces.values()]
        added["stopped_at"] = "seed", np.array(ends, dtype=float) / model.units.examples_per_alpha
        notes.append(job.stop.note(len(ends) - ends.count(None), len(ends)))
    if job.keeps_state and not interrupted:
        added |= state_variables(engine, learner, {seed: one.state for seed, one in traces.items()})
        added |= model.kept_variables()
        attributes["engine_form"] = engine.form
    for name in added.keys() & variables.keys():
        variables[f"metric_{name}"] = variables.pop(name)
        notes.append(f"The metric {name} is called metric_{name} here.")
    variables = {"seed": list(traces), **variables, **added, "examples": ("alpha", examples)}
    notes += model.notes(alpha)
    parts = model.settings(), engine.units_of(model), learner.sgd, alpha, variables, notes
    return build_result("simulate", *parts, partial=int(interrupted), **attributes)


def checked_setup(
    model: Model,
    sgd: Optimizer,
    until: Any,
    at: Any,
    engine: Any,
    skip: Any,
    start: Start | None = None,
    breakpoints: Any = False,
    gpu: Gpu | None = None,
    keeps_state: bool = False,
    rows: Any = None,
) -> Setup:
    """Refuse what cannot be simulated, and choose the engine."""
    require("simulate", model, sgd)
    require_engine(engine, model)
    alpha, skip = alpha_grid(until, at), checks.flag("skip", skip)
    if checks.flag("breakpoints", breakpoints):
        alpha = with_breakpoints(alpha, sgd.schedule)
    if start:
        alpha = times_after(alpha, start.alpha, given=at is not None)
    examples = _examples(alpha, model.units, sgd.batch, start.origin if start else 0)
    rows = _checked_rows(rows, model, engine, start, gpu)
    skip = skip and not (gpu or rows)
    learner = model.learner(sgd, skip)
    if start:
        check_same_device(start.form, gpu)
    if rows:
        choose_engine("weights", learner, alpha[-1])  # for its objections
        chosen: type[Engine[Any]] = with_rows(rows)
    elif gpu:
        chosen = choose_on_gpu(start.form if start else engine, learner, alpha[-1], gpu)
    elif start:
        fix = 'run the first part with engine "weights"'
        chosen = choose_engine(start.form, learner, alpha[-1], False, fix)
        if engine not in ("auto", chosen.name):
            raise InputError(f"start goes on with its own engine, {chosen.name}; leave engine out")
    else:
        chosen = choose_engine(engine, learner, alpha[-1], not skip, "use engine auto", keeps_state)
    return Setup(alpha, examples, learner, chosen, skip)


def _checked_rows(
    rows: Any, model: Model, engine: str, start: Start | None, gpu: Gpu | None
) -> int | None:
    rows = None if rows is None else checks.count("rows", rows, least=1, most=MAX_ROWS)
    if start and rows not in (None, start.rows):
        own = f"{start.rows:,} rows" if start.rows else "fresh examples"
        raise InputError(f"start was run on {own}, and goes on with them; leave rows out")
    rows = start.rows if start else rows
    if rows and model.takes_rows:
        raise UnsupportedError(f"{type(model).__name__} has its own rows; leave rows out")
    if rows and (gpu or engine not in ("auto", "weights")):
        raise UnsupportedError(
            'rows needs explicit weights on a CPU; use engine "weights" and device "cpu"'
        )
    return rows


def _examples(alpha: Floats, units: Units, batch: int, origin: int) -> NDArray[np.int64]:
    examples = alpha * units.examples_per_alpha
    if examples[-1] > MAX_EXAMPLES:
        raise InputError(
            f"alpha = {alpha[-1]:g} is {examples[-1]:.3g} steps, past the limit "
            f"of {MAX_EXAMPLES:g}; lower until or dim, or use solve"
        )
    return origin + batch * np.rint((examples - origin).clip(0) / batch).astype(np.int64)


def divergence(diverged: dict[int, int], units: Units) -> str:
    """Which seeds diverged, from the examples that each had seen."""
    times = {seed: seen / units.examples_per_alpha for seed, seen in sorted(diverged.items())}
    ends = [f"seed {seed} by alpha = {alpha:.4g}" for seed, alpha in times.items()]
    more = f" and {len(ends) - 8} more" if len(ends) > 8 else ""
    return f"Diverged: {', '.join(ends[:8])}{more}. Later points are NaN; lower the rate."
