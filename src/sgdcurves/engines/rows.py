"""The engine that steps explicit weights through stored rows, reshuffled for each pass."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.engines.base import Engine
from sgdcurves.kernels.memory import aligned_zeros
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rows import scratch_size, train_on_rows
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import Floats, Measurement
from sgdcurves.models.features.learner import RowLearner

# Small tables are shuffled many passes ahead, so that Python is seldom called.
_EXAMPLES_PER_SHUFFLE = 100_000


class RowEngine(Engine):
    name = "weights"

    def __init__(self, learner: RowLearner, seeds: list[int]) -> None:
        (seed,) = seeds
        self._learner, self._rule = learner, learner.rule()
        self._weights = learner.start(seed)
        self._scratch = aligned_zeros(scratch_size(*self._weights.shape))
        self._rng = numpy_generator(seed, Stream.EXAMPLES)
        self._waiting = np.empty(0, dtype=np.int64)
        self.clocks, self.diverged = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.bool_)

    def advance(self, rate: Rate, stop: int, halt: NDArray[np.bool_]) -> None:
        rows, labels = self._learner.train
        while self.clocks[0] < stop and not halt[0]:
            if self._waiting.size == 0:
                passes = np.tile(np.arange(len(rows)), (1 + _EXAMPLES_PER_SHUFFLE // len(rows), 1))
                self._waiting = self._rng.permuted(passes, axis=1).ravel()
            order, self._waiting = np.split(self._waiting, [stop - self.clocks[0]])
            train_on_rows(
                self._weights,
                rows,
                labels,
                order,
                self._rule,
                rate,
                self.clocks,
                self._scratch,
                halt,
            )
        self.diverged[0] = not np.isfinite(self._weights).all()

    def measure(self, run: int) -> Measurement:
        return self._learner.measure(self._weights)

    @staticmethod
    def size_in_bytes(learner: RowLearner) -> int:
        rows = learner.train.rows
        return 8 * (learner.classes * rows.shape[1] + 2 * len(rows))

    @staticmethod
    def nanoseconds(learner: RowLearner, alpha: Floats) -> Floats:
        return np.full(alpha.shape, 60 + learner.classes * (12 + 0.2 * learner.dim))
