"""How long the missing runs will take, from short trials on this machine."""

import threading
import time

import numpy as np

from sgdcurves.engines.driver import Halt, Leg, Trace, follow, work_in_threads
from sgdcurves.progress import Progress
from sgdcurves.sweeps.jobs import Task

_TRIALS, _TRIAL_SECONDS = 5, 0.2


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
    traces, halt = [Trace() for _ in job.lanes], np.zeros(1, dtype=np.bool_)
    group, routes = job.start(model)
    follow(group, [[Leg(route[0].rate, 0, True)] for route in routes], traces, halt)  # compiles
    began = time.perf_counter()
    group, routes = job.start(model)
    started, alarm = time.perf_counter(), threading.Timer(_TRIAL_SECONDS, halt.fill, [True])
    alarm.start()
    follow(group, [[leg._replace(measured=False) for leg in way] for way in routes], traces, halt)
    alarm.cancel()
    trained = time.perf_counter()
    alive = np.flatnonzero(~group.diverged)
    if alive.size == 0:
        return trained - began
    group.measure(alive[0])
    measuring = (time.perf_counter() - trained) * alive.size * job.examples.size
    reached = np.interp(max(group.clocks.max(), 1) / model.dim, *job.cost) / job.cost[1][-1]
    return started - began + (trained - started) / reached + measuring
