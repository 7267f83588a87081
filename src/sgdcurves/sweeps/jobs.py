"""Packing the missing runs into jobs that share vector lanes, and running a job."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

from sgdcurves.engines.base import Engine, Halt
from sgdcurves.engines.driver import Job, Lane, Logbook, Task, follow, group_size, legs, run_jobs
from sgdcurves.engines.state import Trace
from sgdcurves.models.base import Model
from sgdcurves.progress import Progress
from sgdcurves.sweeps.points import Point
from sgdcurves.sweeps.store import RunName

Ending = Trace | str  # a finished run, or why there is none
Endings = dict[Any, Ending]  # by `RunName`


def pack(
    points: list[Point], seeds: list[int], finished: Container[RunName], threads: int
) -> list[Task]:
    """Jobs for the runs that are not finished, the longest first."""
    families: dict[Any, list[tuple[Point, int]]] = defaultdict(list)
    totals: Counter[type[Engine[Any]]] = Counter()
    for point in {point.key: point for point in points}.values():
        if missing := [(point, seed) for seed in seeds if (point.key, seed) not in finished]:
            families[_family(point)] += missing
            totals[point.engine] += len(missing)
    tasks = []
    for runs in families.values():
        first = runs[0][0]
        count = math.ceil(len(runs) / group_size(first.engine, totals[first.engine], threads))
        for i in range(count):
            some = runs[i * len(runs) // count : (i + 1) * len(runs) // count]
            lanes = [
                Lane(RunName(point.key, seed), seed, point.sgd, point.earlier(seed))
                for point, seed in some
            ]
            cost = max((point.cost for point, _ in some), key=lambda cost: cost.seconds[-1])
            job = Job(first.engine, first.skip, first.examples, lanes, cost, *first.wanted)
            tasks.append((first.built.model, job))
    return sorted(tasks, key=lambda task: -task[1].weight)


def lost_runs(points: list[Point]) -> Endings:
    """Those that had diverged before their start, and so have nothing to do."""
    begun = ((point.key, point.start.traces) for point in points if point.start)
    return {RunName(key, s): t for key, traces in begun for s, t in traces.items() if not t.state}


def _family(point: Point) -> Any:
    """What runs must share to share lanes. A run's numbers depend on where its route stops."""
    sgd, origin = point.sgd, point.start.origin if point.start else 0
    stops = tuple(leg[1:] for leg in legs(sgd, point.built.model.units, point.examples, origin))
    begun = point.start and (point.start.alpha, origin)
    optimiser = type(sgd), repr(sgd.options)
    model = point.built.digest, *point.built.checks
    return model, point.engine, point.skip, optimiser, stops, point.wanted, begun


def run_job(model: Model, job: Job, log: Logbook, halt: Halt) -> Endings:
    """How each run ended. Nothing is returned for runs that `halt` cut short."""
    try:
        follow(model, job, log, halt)
    except Exception as error:  # whatever it is, the other runs go on
        if len(job.lanes) == 1:
            return {job.lanes[0].name: reason_for(error)}
        alone = [run_job(model, replace(job, lanes=[lane]), Logbook(), halt) for lane in job.lanes]
        return {name: ending for endings in alone for name, ending in endings.items()}
    traces, log.traces, log.resumable = log.traces, {}, {}
    return {} if halt[0] else dict(traces)


def run_here(
    tasks: list[Task], keep: Callable[[Endings], None], threads: int, progress: Progress
) -> None:
    """Run every job on this machine's cores, and hand each one's runs to `keep` as it ends."""
    logs = [Logbook() for _ in tasks]
    run_jobs(tasks, logs, threads, progress, run=lambda *work: keep(run_job(*work)))


def reason_for(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
