"""A grid of simulations that can be stopped, resumed and grown."""

import itertools
import os
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves import checks
from sgdcurves.atomic import write_atomically
from sgdcurves.cli.output import locked
from sgdcurves.engines.base import Engine, Halt
from sgdcurves.engines.driver import Task, route_of
from sgdcurves.engines.state import Trace
from sgdcurves.engines.threads import thread_count, work_in_threads
from sgdcurves.errors import InputError, Interrupted
from sgdcurves.kernels.rule import Pause
from sgdcurves.progress import Progress
from sgdcurves.results.storage import save
from sgdcurves.sweeps.gather import gather
from sgdcurves.sweeps.jobs import Endings, lost_runs, pack, run_here
from sgdcurves.sweeps.points import checked_points, digest_of
from sgdcurves.sweeps.spec import Source, read_spec
from sgdcurves.sweeps.store import RunName, Store

RESULT_FILE, FIGURE_FILES = "sweep.nc", ("sweep.png", "sweep.pdf")

_TRIALS, _TRIAL_SECONDS = 5, 0.2


def sweep(
    spec: Source,
    out: str | os.PathLike[str],
    *,
    scheduler: Any = None,
    timeout: float = 10,
    threads: int | None = None,
    plot: bool = True,
    overwrite: bool = False,
    progress: bool | None = None,
    device: str | None = None,
) -> xr.Dataset:
    """Simulate every point of a grid, doing only the runs that `out` does not hold yet.

    Every point is checked before any starts. A run has the very numbers that `simulate` gives for
    its seed and settings, unless a release with other random streams stored it, which the result's
    notes then say. A point that fails or diverges gives a warning, and the rest go on.

    Args:
        spec: A TOML file's path or a dict, with the tables `model`, `sgd`, `run` and `grid`.
        out: The folder for the finished runs, the result `sweep.nc` and its figure.
        scheduler: A Dask client, or a scheduler's address; by default, this machine's cores.
        timeout: How many seconds a scheduler has to answer.
        threads: How many to use on this machine; by default, all cores.
        plot: Whether to write `sweep.png` and `sweep.pdf`.
        overwrite: Replace files of those names in a folder that is not a sweep's.
        progress: As in `simulate`.
        device: "cpu" or "cuda", in place of the `device` in `run`.

    Returns:
        A Dataset with a dimension for each swept setting, then `seed` and `alpha`. Its coordinate
        `failure` says why a point failed, and is empty for the others.

    Raises:
        Interrupted: At Ctrl-C. The finished runs are stored, and its `result` holds them.

    >>> import sgdcurves as sg
    >>> spec = {"model": {"kind": "softmax", "classes": 3, "dim": 100}, "run": {"until": 10}}
    >>> sg.sweep(spec | {"grid": {"sgd.lr": [0.5, 1, 2]}}, "rates", plot=False).error.dims
    ('lr', 'seed', 'alpha')
    """
    work = Sweep(spec, out, threads, overwrite, progress, device)
    result = work.finish(scheduler, timeout, plot)
    if work.store.damaged:
        warnings.warn(damage_note(work.store.damaged), stacklevel=2)
    if result.failed:
        first = result.notes.splitlines()[0]
        warnings.warn(
            f"{result.failed:,} of {len(work.points):,} points failed. {first}", stacklevel=2
        )
    return result


def damage_note(count: int) -> str:
    return f"Stored runs that were damaged, and count as missing: {count:,}."


class Sweep:
    """A checked grid, and what its folder holds of it. Until `finish`, nothing is written."""

    def __init__(
        self,
        source: Source,
        out: Any,
        threads: int | None,
        overwrite: bool,
        progress: bool | None,
        device: str | None = None,
    ) -> None:
        if not isinstance(out, str | os.PathLike):
            raise InputError(f"out must name a folder, not be {checks.shown(out)}")
        self.spec, self.folder, self.threads = read_spec(source), Path(out), thread_count(threads)
        self.store, self._progress = Store(self.folder), Progress("Sweeping", progress)
        for path in (self.folder / name for name in (RESULT_FILE, *FIGURE_FILES)):
            if path.exists() and not self.store.exists and not checks.flag("overwrite", overwrite):
                raise InputError(
                    f"{path} exists and no sweep wrote it; choose another folder, or overwrite it"
                )
        if device is not None:
            self.spec.tables["run"] = self.spec.tables["run"] | {"device": device}
        self.points = checked_points(self.spec, self.threads)
        self._on_gpu = any(point.engine.name == "cuda" for point in self.points)
        self.threads = 1 if self._on_gpu else self.threads
        distinct = {point.key: point for point in self.points}.values()
        self._endings: Endings = {}
        self._homes: dict[RunName, str] = {}  # the key under which each stored run was found
        for point, seed in itertools.product(distinct, self.spec.seeds):
            for key in point.keys:
                if run := self.store.get(RunName(key, seed)):
                    name = RunName(point.key, seed)
                    self._endings[name], self._homes[name] = run, key
                    break
        self._endings |= lost_runs(self.points)
        self.runs, self.reused = len(distinct) * len(self.spec.seeds), len(self._endings)
        self.files: list[Path] = []

    @property
    def stored(self) -> int:
        return sum(isinstance(ending, Trace) for ending in self._endings.copy().values())

    def estimate(self) -> tuple[float, float]:
        """About how many seconds the missing runs take on one core, and on all the threads."""
        return estimate_seconds(self._tasks(self.threads), self.threads, self._progress)

    def finish(self, scheduler: Any, timeout: float, plot: bool) -> xr.Dataset:
        """Do the missing runs, and write the result."""
        timeout = checks.number("timeout", timeout, positive=True, most=1e6)
        plot = checks.flag("plot", plot)
        if self._on_gpu and scheduler is not None:
            raise InputError('device "cuda" uses this machine\'s GPU; leave the scheduler out')
        try:
            if scheduler is None:
                self.store.create()
                run_here(self._tasks(self.threads), self._keep, self.threads, self._progress)
            else:
                self._run_on_cluster(scheduler, timeout)
        except KeyboardInterrupt:
            endings = self._endings.copy()
            raise Interrupted(
                gather(self.spec, self.points, endings, self._homes) if endings else None
            ) from None
        result = gather(self.spec, self.points, self._endings, self._homes)
        with locked(self.folder / RESULT_FILE, wait=True):  # so that the figure is this result's
            self._write(result, plot)
        return result

    def _run_on_cluster(self, scheduler: Any, timeout: float) -> None:
        from sgdcurves.sweeps import cluster

        with cluster.connected(scheduler, timeout) as client:
            self.store.create()
            tasks = self._tasks(max(cluster.worker_threads(client), 1))
            cluster.run_on_cluster(tasks, self._keep, client, self._progress)

    def _tasks(self, threads: int) -> list[Task]:
        return pack(self.points, self.spec.seeds, self._endings, threads)

    def _keep(self, endings: Endings) -> None:
        for name, ending in endings.items():
            if isinstance(ending, Trace):  # a failure is not stored, so that it is tried again
                self.store.put(name, ending)
            self._endings[name] = ending

    def _write(self, result: xr.Dataset, plot: bool) -> None:
        # Each grid keeps a copy of its own, so that another sweep in this folder loses nothing.
        identity = digest_of(
            [result.attrs["points"], self.spec.seeds, result.alpha.values.tolist()]
        )
        own = self.folder / "grids" / f"{identity[:16]}.nc"
        save(result, own)
        write_atomically(self.folder / RESULT_FILE, own.read_bytes())
        self.files = [self.folder / RESULT_FILE]
        figures = [self.folder / name for name in FIGURE_FILES]
        if plot and any("seed" in data.dims for data in result.data_vars.values()):
            from sgdcurves.style import save_figure
            from sgdcurves.sweeps.plot import plot_sweep

            figure = plot_sweep(result)
            for path in figures:
                save_figure(figure, path)
            self.files += figures
        else:
            for path in figures:  # an earlier sweep's figure must not pass for this one's
                path.unlink(missing_ok=True)


def estimate_seconds(tasks: list[Task], threads: int, progress: Progress) -> tuple[float, float]:
    """The time on one core, and on this many."""
    if not tasks:
        return 0.0, 0.0
    weights = np.array([job.weight for _, job in tasks])
    # Each trial stands for an equal share of the work.
    shares = (np.arange(_TRIALS) + 0.5) / _TRIALS
    chosen = np.searchsorted(np.cumsum(weights), shares * weights.sum()).tolist()
    paces: dict[int, float] = {}

    def try_out(index: int, halt: Halt) -> None:
        paces[index] = _trial(tasks[index]) / weights[index]

    work_in_threads(try_out, sorted(set(chosen)), 1, progress, lambda: 0.0)
    pace = float(np.mean([paces[index] for index in chosen]))
    return pace * weights.sum(), pace * max(weights.sum() / threads, weights.max())


def _trial(task: Task) -> float:
    """A job's seconds, from its start, its first steps and one measurement."""
    model, job = task
    seeds, halt = [lane.seed for lane in job.lanes], np.zeros(1, dtype=np.bool_)
    earlier = job.lanes[0].earlier.state
    origin, clock = (earlier.origin, earlier.clock) if earlier else (0, 0)
    route = route_of([lane.sgd for lane in job.lanes], model.units, job.examples, origin)
    route = route.part(int(np.argmax(route.stops >= clock)))
    route = route._replace(measured=np.zeros_like(route.measured))

    def begin() -> Engine[Any]:
        learner = model.learner(job.lanes[0].sgd, job.skip).of_seed(seeds[0])
        first = job.engine.first_state
        states = [lane.earlier.state or first(learner, lane.seed) for lane in job.lanes]
        return job.engine(learner, seeds, states)

    group = begin()
    group.advance(route, Pause(0), halt)  # these two compile
    group.measure(0)
    began, group = time.perf_counter(), begin()
    started, alarm = time.perf_counter(), threading.Timer(_TRIAL_SECONDS, halt.fill, [True])
    alarm.start()
    while route.stops.size and not halt[0] and not group.ended.all():
        route = route.part(group.advance(route, Pause(), halt)[0])
    alarm.cancel()
    trained = time.perf_counter()
    alive = np.flatnonzero(~group.ended)
    if alive.size == 0:
        return trained - began
    group.measure(alive[0])
    measuring = (time.perf_counter() - trained) * alive.size * job.examples.size
    clocks = clock, max(group.clocks.max(), clock + 1)
    before, now = (
        job.cost.up_to((origin + one) / model.units.examples_per_alpha) for one in clocks
    )
    reached = (now - before) / max(job.cost.seconds[-1] - before, now - before)
    return float(started - began + (trained - started) / reached + measuring)
