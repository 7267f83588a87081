"""Running jobs: groups of runs that advance together, and are measured on the way."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.engines.base import Engine, Halt, Route
from sgdcurves.engines.choice import Cost
from sgdcurves.engines.crossing import Stop, Watcher, next_look
from sgdcurves.engines.state import Trace
from sgdcurves.engines.threads import work_in_threads
from sgdcurves.kernels.rates import Rate, rate_of
from sgdcurves.kernels.rule import Pause
from sgdcurves.models.base import Model, stacked
from sgdcurves.optimizer import Optimizer
from sgdcurves.progress import Progress
from sgdcurves.schedules import pieces
from sgdcurves.units import Units

_SECONDS_PER_MEASUREMENT = 3e-4  # roughly; it weighs short jobs against long ones
# A group hands in what it has about this often, so Ctrl-C loses no more.
_SECONDS_PER_SLICE = 0.2


class Lane(NamedTuple):
    name: Hashable
    seed: int
    sgd: Optimizer
    earlier: Trace = Trace()  # where the run goes on from


@dataclass(frozen=True, eq=False)
class Job:
    """Runs of one model that differ only in their seeds and rates, and so advance together."""

    engine: type[Engine[Any]]
    skip: bool
    examples: NDArray[np.int64]
    lanes: list[Lane]
    cost: Cost  # of its dearest run
    stop: Stop | None = None
    keeps_state: bool = False

    @property
    def weight(self) -> float:
        """About how many seconds it takes."""
        measuring = _SECONDS_PER_MEASUREMENT * self.examples.size
        return float(len(self.lanes) * (self.cost.seconds[-1] + measuring))


Task = tuple[Model, Job]  # apart, because a large model travels once for all of its jobs


@dataclass
class Logbook:
    """Where a job's thread leaves what other threads read. Each entry is replaced whole."""

    traces: dict[Hashable, Trace] = field(default_factory=dict)
    resumable: dict[Hashable, Trace] = field(default_factory=dict)  # the last that had states
    wants_states: bool = False
    alpha: float = 0.0  # how far the group is


def group_size(engine: type[Engine[Any]], runs: int, threads: int) -> int:
    """As many runs to a group as keeps every thread equally busy."""
    rounds = math.ceil(runs / (threads * engine.most_runs))
    return math.ceil(runs / (threads * rounds))


def follow(model: Model, job: Job, log: Logbook, halt: Halt) -> None:
    """Take a job's runs to their last point, unless `halt` is set first."""
    names, seeds, sgds, traces = map(list, zip(*job.lanes, strict=True))
    learner, per_alpha = model.learner(sgds[0], job.skip), model.units.examples_per_alpha
    learner = learner.of_seed(seeds[0])
    states = [
        lane.earlier.state or job.engine.first_state(learner, lane.seed) for lane in job.lanes
    ]
    group, origin = job.engine(learner, seeds, states), states[0].origin
    del states
    route = route_of(sgds, model.units, job.examples[traces[0].points :], origin)
    route = route.part(int(np.argmax(route.measured | (route.stops > group.clocks.min()))))
    watcher = job.stop and Watcher(job.stop, group, learner, seeds)
    going = list(range(len(seeds)))
    while going:
        clock = int(group.clocks[going].min())
        log.alpha = (origin + clock) / per_alpha
        ahead = job.cost.reached(log.alpha, _SECONDS_PER_SLICE / len(seeds)) * per_alpha - origin
        pause = int(min(max(ahead, clock + 1), 2**62))
        skimmed = watcher.skim(route, pause, halt) if watcher else None
        looking = None if skimmed else watcher
        legs, pause = (route.part(0, 1), next_look(clock)) if looking else (route, pause)
        done, found = skimmed or group.advance(legs, Pause(pause), halt)
        route = route.part(done)
        for run in going:
            if group.ended[run] and not halt[0]:
                seen = origin + int(group.clocks[run])
                traces[run] = traces[run].extended(found[run])._replace(diverged_at=seen)
            elif looking and not halt[0] and (crossed := looking.crossing(run, legs, halt)):
                # With no point at all, a run still tells what its variables are.
                none = {name: one[:0] for name, one in stacked([group.measure(run)]).items()}
                on_time = found[run] if found[run] and crossed.clock == legs.stops[0] else none
                traces[run] = traces[run].extended(on_time)._replace(stopped_at=crossed.examples)
                traces[run] = traces[run]._replace(state=crossed if job.keeps_state else None)
                group.ended[run] = True
            elif not (looking and halt[0]):
                traces[run] = traces[run].extended(found[run])
        if halt[0]:
            log.traces = dict(zip(names, traces, strict=True))
            return
        going = [run for run in going if not group.ended[run]]
        with_states = job.keeps_state if route.stops.size == 0 else log.wants_states
        for run in going if with_states else ():
            traces[run] = traces[run]._replace(state=group.state(run))
        going = going if route.stops.size else []
        log.traces = dict(zip(names, traces, strict=True))
        if with_states or not going:
            log.resumable, log.wants_states = log.traces, False
    log.alpha = math.inf


def run_jobs(
    tasks: Sequence[Task],
    logs: Sequence[Logbook],
    threads: int,
    progress: Progress,
    run: Callable[[Model, Job, Logbook, Halt], None] = follow,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Run the jobs in order. The calling thread shows the time left, and does `meanwhile`."""
    begun: dict[int, float] = {}
    weights = np.array([job.weight for _, job in tasks])
    shares = np.zeros(len(tasks))

    def take(index: int, halt: Halt) -> None:
        model, job = tasks[index]
        earlier = job.lanes[0].earlier.state
        begun[index] = job.cost.up_to(
            earlier.examples / model.units.examples_per_alpha if earlier else 0.0
        )
        run(model, job, logs[index], halt)
        del begun[index]
        shares[index] = 1.0

    def share() -> float:
        meanwhile()
        spent = shares.copy()
        for index, before in begun.copy().items():
            cost = tasks[index][1].cost
            spent[index] = (cost.up_to(logs[index].alpha) - before) / (
                cost.seconds[-1] - before + 1e-9
            )
        return float(spent.clip(0, 1) @ weights / weights.sum())

    work_in_threads(take, range(len(tasks)), threads, progress, share)


class Leg(NamedTuple):
    rate: Rate
    stop: int
    measured: bool


def legs(
    sgd: Optimizer, units: Units, examples: NDArray[np.int64], origin: int = 0
) -> Iterator[Leg]:
    """The legs, by a clock that was zero at example `origin`.

    A step whose first example is number n, counted from zero, has the rate at α(n). Every stop
    is a whole number of batches.
    """
    stops = (examples - origin).tolist()[::-1]
    for piece in pieces(sgd.schedule):
        rate, end = (
            rate_of(piece, units),
            _first_step_from(piece.end, units.examples_per_alpha, sgd.batch, origin),
        )
        rate = rate._replace(origin=rate.origin - origin)
        while stops and stops[-1] <= end:
            yield Leg(rate, stops.pop(), True)
        if not stops:
            return
        yield Leg(rate, int(end), False)


def route_of(
    sgds: Sequence[Optimizer], units: Units, examples: NDArray[np.int64], origin: int
) -> Route:
    """The route of a group whose optimisers differ in their rates, but not in their stops."""
    rates = {}
    for sgd in {id(sgd): sgd for sgd in sgds}.values():
        own, stops, measured = zip(*legs(sgd, units, examples, origin), strict=True)
        rates[id(sgd)] = np.array(own, dtype=np.float64)
    abreast = np.stack([rates[id(sgd)] for sgd in sgds], axis=1)
    return Route(abreast, np.array(stops, dtype=np.int64), np.array(measured))


def _first_step_from(alpha: float, per_alpha: int, batch: int, origin: int) -> float:
    if alpha * per_alpha > 2**62:
        return math.inf
    nearest = batch * round((alpha * per_alpha - origin) / batch)
    return nearest if (origin + nearest) / per_alpha >= alpha else nearest + batch
