"""Running many seeds on many threads, measuring on the way, and stopping at Ctrl-C."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba.core import event
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sgdcurves.engines.base import Engine
from sgdcurves.engines.cost import cumulative_seconds
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.kernels.rates import Rate, rate_of
from sgdcurves.models.base import Measurement
from sgdcurves.optimizer import SGD
from sgdcurves.progress import Progress
from sgdcurves.schedules import pieces

Halt = NDArray[np.bool_]  # one flag, which the compiled loops watch
Work = TypeVar("Work")

_POLL_SECONDS = 0.1
_COMPILING = "Compiling the kernels for this machine. Later runs will load them from a cache."


@dataclass
class Outcome:
    """What the runs reached."""

    points: dict[int, list[Measurement]]  # by seed; a list is short if its run ended early
    diverged: dict[int, int] = field(default_factory=dict)  # seed → the examples it had seen
    interrupted: bool = False


@dataclass
class Trace:
    """What one run has reached so far."""

    points: list[Measurement] = field(default_factory=list)
    diverged_at: int | None = None  # the examples that it had seen


class Leg(NamedTuple):
    """A stretch of one smooth rate."""

    rate: Rate
    stop: int  # the example that it stops at
    measured: bool


def run_seeds(
    engine: type[Engine],
    learner: Any,
    sgd: SGD,
    examples: NDArray[np.int64],
    seeds: list[int],
    threads: int,
    progress: Progress,
) -> Outcome:
    """Train a run for each seed, and measure it after each count of `examples`."""
    route, traces = list(legs(sgd, learner.dim, examples)), {seed: Trace() for seed in seeds}
    alpha, seconds = cumulative_seconds(engine, learner, examples[-1] / learner.dim)
    clocks = [np.zeros(0, dtype=np.int64)]

    def run_group(some: list[int], halt: Halt) -> None:
        group = engine(learner, some)
        clocks.append(group.clocks)
        follow(group, [route] * len(some), [traces[seed] for seed in some], halt)

    def share() -> float:
        spent = np.interp(np.concatenate(clocks[:]) / learner.dim, alpha, seconds).sum()
        return spent / (len(seeds) * seconds[-1])

    size, interrupted = group_size(engine, len(seeds), threads), False
    groups = [seeds[i : i + size] for i in range(0, len(seeds), size)]
    try:
        work_in_threads(run_group, groups, threads, progress, share)
    except KeyboardInterrupt:
        interrupted = True
    points = {seed: list(trace.points) for seed, trace in traces.items()}
    ends = {seed: run.diverged_at for seed, run in traces.items() if run.diverged_at is not None}
    return Outcome(points, ends, interrupted)


def group_size(engine: type[Engine], runs: int, threads: int) -> int:
    """As many runs to a group as keeps every thread equally busy."""
    rounds = math.ceil(runs / (threads * engine.most_runs))
    return math.ceil(runs / (threads * rounds))


def follow(group: Engine, routes: Sequence[list[Leg]], traces: list[Trace], halt: Halt) -> None:
    """Take each run of a group along its own route. The routes differ only in their rates."""
    for abreast in zip(*routes, strict=True):
        rate, stop, measured = abreast[0]
        if isinstance(group, OverlapEngine):
            group.advance([leg.rate for leg in abreast], stop, halt)
        else:
            group.advance(rate, stop, halt)
        for run, trace in enumerate(traces):
            if halt[0]:
                return
            if group.diverged[run]:
                trace.diverged_at = int(group.clocks[run])
            elif measured:
                trace.points.append(group.measure(run))


def work_in_threads(
    do: Callable[[Work, Halt], None],
    work: Sequence[Work],
    threads: int,
    progress: Progress,
    share: Callable[[], float],
) -> None:
    """Do each piece of work, in order. An exception or Ctrl-C halts them all, and is raised."""
    waiting, halt = list(work)[::-1], np.zeros(1, dtype=np.bool_)
    failures: list[Exception] = []

    def take_turns() -> None:
        while not halt[0]:
            try:
                piece = waiting.pop()
            except IndexError:
                return
            try:
                do(piece, halt)
            except Exception as failure:  # raised again on the calling thread
                failures.append(failure)
                halt[0] = True

    # Daemons, because a thread inside the compiler or BLAS cannot be stopped and is not awaited.
    workers = [threading.Thread(target=take_turns, daemon=True) for _ in waiting[:threads]]
    notice = _CompileNotice(progress)
    try:
        with threadpool_limits(1), event.install_listener("numba:compile", notice):
            for worker in workers:
                worker.start()
            for worker in workers:
                while worker.is_alive():
                    worker.join(_POLL_SECONDS)
                    progress.update(0.0 if notice.busy() else share())
    finally:
        halt[0] = True
        progress.close()
    if failures:
        raise failures[0]


def legs(sgd: SGD, dim: int, examples: NDArray[np.int64]) -> Iterator[Leg]:
    """A run's route, cut at each measurement and at each breakpoint of the schedule.

    A step whose first example is number n, counted from zero, has the rate η(n/dim). Every stop
    is a whole number of batches.
    """
    stops = examples.tolist()[::-1]
    for piece in pieces(sgd._schedule):
        rate, end = rate_of(piece, dim), _first_step_from(piece.end, dim, sgd.batch)
        while stops and stops[-1] <= end:
            yield Leg(rate, stops.pop(), True)
        if not stops:
            return
        yield Leg(rate, int(end), False)


def _first_step_from(alpha: float, dim: int, batch: int) -> float:
    if alpha * dim > 2**62:
        return math.inf
    nearest = batch * round(alpha * dim / batch)
    return nearest if nearest / dim >= alpha else nearest + batch


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first run waits, and keeps that wait out of the time left."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._depth, self._last = progress, 0, -math.inf

    def busy(self) -> bool:
        return self._depth > 0 or time.monotonic() - self._last < _POLL_SECONDS

    def on_start(self, happening: Any) -> None:
        if self._depth == 0 and self._last == -math.inf:
            self._progress.say(_COMPILING)
        self._depth += 1

    def on_end(self, happening: Any) -> None:
        self._depth, self._last = self._depth - 1, time.monotonic()
