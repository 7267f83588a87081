"""The engine that steps explicit weights through stored rows, reshuffled for each pass."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rows import new_head, train_plainly, train_with_options
from sgdcurves.models.base import Measurement
from sgdcurves.models.features.learner import RowLearner

# Only weight decay can make weights grow exponentially. Past this size they have diverged.
_DIVERGED = 1e100


class RowEngine(Engine):
    name = "weights"

    def __init__(self, learner: RowLearner, seeds: list[int]) -> None:
        (seed,) = seeds
        self._learner, self._stretches = learner, learner.examples(seed)
        self._head = new_head(learner.start(seed), learner.sgd, *learner.signal())
        self._train = train_with_options if learner.sgd._options else train_plainly
        self._rows, self._labels, self._waiting = next(self._stretches)
        self.clocks, self.diverged = self._head.clocks, np.zeros(1, dtype=np.bool_)

    def advance(self, rate: Rate, stop: int, halt: NDArray[np.bool_]) -> None:
        while self.clocks[0] < stop and not halt[0] and not self.diverged[0]:
            if self._waiting.size == 0:
                self._rows, self._labels, self._waiting = next(self._stretches)
            count = stop - self.clocks[0]
            order, self._waiting = self._waiting[:count], self._waiting[count:]
            self._train(self._head, self._rows, self._labels, order, rate, halt)
            self.diverged[0] = not np.abs(self._head.weights).max() < _DIVERGED

    @property
    def weights(self) -> Floats:
        """Those that the results describe."""
        return self._head.mean if self._learner.sgd.average else self._head.weights

    def measure(self, run: int) -> Measurement:
        return self._learner.measure(self.weights)

    @staticmethod
    def size_in_bytes(learner: RowLearner) -> int:
        return 8 * 6 * learner.classes * learner.train.width + 2 * learner.train.bytes_per_reader

    @staticmethod
    def nanoseconds(learner: RowLearner, alpha: Floats) -> Floats:
        return np.full(alpha.shape, 30 + learner.classes * (6 + 0.08 * learner.dim))
