"""Packing the missing runs into jobs that share vector lanes, and running a job."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.engines.driver import Halt, Leg, Trace, follow, group_size, legs
from sgdcurves.models.base import Model
from sgdcurves.optimizer import SGD
from sgdcurves.sweeps.points import Point
from sgdcurves.sweeps.store import Run, RunName

_SECONDS_PER_MEASUREMENT = 3e-4  # roughly; it weighs short jobs against long ones

Ending = Run | str  # a finished run, or why there is none
Endings = dict[RunName, Ending]


class Lane(NamedTuple):
    name: RunName
    sgd: SGD


@dataclass(frozen=True, eq=False)
class Job:
    """Runs of one model that differ only in their seeds and rates, and so advance together."""

    engine: type[Engine]
    skip: bool
    examples: NDArray[np.int64]
    lanes: list[Lane]
    cost: tuple[Floats, Floats]  # of its dearest run, as in `Point`

    @property
    def weight(self) -> float:
        """About how many seconds it takes."""
        return len(self.lanes) * (self.cost[1][-1] + _SECONDS_PER_MEASUREMENT * self.examples.size)

    def start(self, model: Model) -> tuple[Engine, list[list[Leg]]]:
        """The group of runs, and each one's route."""
        learner = model._learner(self.lanes[0].sgd, self.skip)
        optimisers = {lane.name.key: lane.sgd for lane in self.lanes}
        routes = {key: list(legs(sgd, model.dim, self.examples)) for key, sgd in optimisers.items()}
        group = self.engine(learner, [lane.name.seed for lane in self.lanes])
        return group, [routes[lane.name.key] for lane in self.lanes]


Task = tuple[Model, Job]  # apart, because a large model travels once for all of its jobs


def pack(
    points: list[Point], seeds: list[int], finished: Container[RunName], threads: int
) -> list[Task]:
    """Jobs for the runs that are not finished, the longest first."""
    families: dict[Any, list[tuple[Point, int]]] = defaultdict(list)
    totals: Counter[type[Engine]] = Counter()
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
            lanes = [Lane(RunName(point.key, seed), point.sgd) for point, seed in some]
            cost = max((point.cost for point, _ in some), key=lambda cost: cost[1][-1])
            job = Job(first.engine, first.skip, first.examples, lanes, cost)
            tasks.append((first.built.model, job))
    return sorted(tasks, key=lambda task: -task[1].weight)


def _family(point: Point) -> Any:
    """What runs must share to share lanes. A run's numbers depend on where its route stops."""
    stops = tuple(leg[1:] for leg in legs(point.sgd, point.built.model.dim, point.examples))
    return point.built.digest, point.engine, point.skip, tuple(point.sgd._options.items()), stops


def run_job(
    model: Model, job: Job, halt: Halt, watch: Callable[[Engine], None] = lambda group: None
) -> Endings:
    """How each run ended. Nothing is returned for runs that `halt` cut short."""
    traces = [Trace() for _ in job.lanes]
    try:
        group, routes = job.start(model)
        watch(group)
        follow(group, routes, traces, halt)
    except Exception as error:  # whatever it is, the other runs go on
        if len(job.lanes) == 1:
            return {job.lanes[0].name: reason_for(error)}
        alone = [run_job(model, replace(job, lanes=[lane]), halt) for lane in job.lanes]
        return {name: ending for endings in alone for name, ending in endings.items()}
    if halt[0]:
        return {}
    return {lane.name: _finished(trace) for lane, trace in zip(job.lanes, traces, strict=True)}


def reason_for(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def _finished(trace: Trace) -> Run:
    names = trace.points[0] if trace.points else ()
    curves = {name: np.array([point[name] for point in trace.points], float) for name in names}
    return Run(curves, trace.diverged_at)
