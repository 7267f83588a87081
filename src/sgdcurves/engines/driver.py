"""Running many seeds on many threads, measuring on the way, and stopping at Ctrl-C."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.core import event
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sgdcurves.engines.base import Engine
from sgdcurves.engines.cost import cumulative_seconds
from sgdcurves.kernels.rates import Rate, rate_of
from sgdcurves.models.base import Measurement
from sgdcurves.optimizer import SGD
from sgdcurves.progress import Progress
from sgdcurves.schedules import pieces

_POLL_SECONDS = 0.1
_COMPILING = "Compiling the kernels for this machine. Later runs will load them from a cache."


@dataclass
class Outcome:
    """What the runs reached."""

    points: dict[int, list[Measurement]]  # by seed; a list is short if its run ended early
    diverged: dict[int, int] = field(default_factory=dict)  # seed → the examples it had seen
    interrupted: bool = False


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
    crew = _Crew(engine, learner, sgd, examples, seeds, threads)
    # Daemons, because a thread inside the compiler or BLAS cannot be stopped and is not awaited.
    workers = [threading.Thread(target=crew.work, daemon=True) for _ in range(crew.threads)]
    alpha, seconds = cumulative_seconds(engine, learner, examples[-1] / learner.dim)
    notice = _CompileNotice(progress)
    try:
        with threadpool_limits(1), event.install_listener("numba:compile", notice):
            for worker in workers:
                worker.start()
            for worker in workers:
                while worker.is_alive():
                    worker.join(_POLL_SECONDS)
                    spent = np.interp(crew.clocks() / learner.dim, alpha, seconds).sum()
                    progress.update(0.0 if notice.busy() else spent / (len(seeds) * seconds[-1]))
    except KeyboardInterrupt:
        crew.outcome.interrupted = True
    finally:
        crew.halt[0] = True
        progress.close()
    if crew.failure is not None:
        raise crew.failure
    points = {seed: list(found) for seed, found in crew.outcome.points.items()}
    return Outcome(points, dict(crew.outcome.diverged), crew.outcome.interrupted)


def group_size(engine: type[Engine], runs: int, threads: int) -> int:
    """As many runs to a group as keeps every thread equally busy."""
    rounds = math.ceil(runs / (threads * engine.most_runs))
    return math.ceil(runs / (threads * rounds))


class _Crew:
    """The work that the threads share."""

    def __init__(
        self,
        engine: type[Engine],
        learner: Any,
        sgd: SGD,
        examples: NDArray[np.int64],
        seeds: list[int],
        threads: int,
    ) -> None:
        self._engine, self._learner = engine, learner
        self._legs = list(_legs(sgd, learner.dim, examples))
        size = group_size(engine, len(seeds), threads)
        self._waiting = [seeds[i : i + size] for i in range(0, len(seeds), size)][::-1]
        self._clocks: list[NDArray[np.int64]] = [np.zeros(0, dtype=np.int64)]
        self.threads = min(threads, len(self._waiting))
        self.halt = np.zeros(1, dtype=np.bool_)
        self.outcome = Outcome({seed: [] for seed in seeds})
        self.failure: Exception | None = None

    def clocks(self) -> NDArray[np.int64]:
        return np.concatenate(self._clocks[:])

    def work(self) -> None:
        while not self.halt[0]:
            try:
                seeds = self._waiting.pop()
            except IndexError:
                return
            try:
                self._run_group(seeds)
            except Exception as failure:  # raised again on the calling thread
                self.failure, self.halt[0] = failure, True

    def _run_group(self, seeds: list[int]) -> None:
        group = self._engine(self._learner, seeds)
        self._clocks.append(group.clocks)
        for rate, stop, measured in self._legs:
            group.advance(rate, stop, self.halt)
            for run, seed in enumerate(seeds):
                if self.halt[0]:
                    return
                if group.diverged[run]:
                    self.outcome.diverged[seed] = int(group.clocks[run])
                elif measured:
                    self.outcome.points[seed].append(group.measure(run))


def _legs(sgd: SGD, dim: int, examples: NDArray[np.int64]) -> Iterator[tuple[Rate, int, bool]]:
    """Stretches of one smooth rate: the rate, the example it stops at, and whether to measure.

    A step whose first example is number n, counted from zero, has the rate η(n/dim). Every stop
    is a whole number of batches.
    """
    stops = examples.tolist()[::-1]
    for piece in pieces(sgd._schedule):
        rate, end = rate_of(piece, dim), _first_step_from(piece.end, dim, sgd.batch)
        while stops and stops[-1] <= end:
            yield rate, stops.pop(), True
        if not stops:
            return
        yield rate, int(end), False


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
