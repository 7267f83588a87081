"""The engine that steps explicit weights on fresh Gaussian inputs."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.engines.base import Engine
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.kernels.weights import advance_network, network_bytes, new_network
from sgdcurves.models.base import Floats, Learner, Measurement, State


class WeightEngine(Engine):
    name = "weights"

    def __init__(self, learner: Learner, seeds: list[int]) -> None:
        self._learner, (self._seed,), self._rule = learner, seeds, learner.rule()
        overlaps, factor = learner.start(self._seed)
        generator = generators(seeds, Stream.EXAMPLES)
        self._network = new_network(learner.dim, overlaps, factor, generator)
        self.clocks, self.diverged = self._network.clocks, self._network.diverged

    def advance(self, rate: Rate, stop: int, halt: NDArray[np.bool_]) -> None:
        advance_network(self._network, self._rule, rate, stop, halt)

    def measure(self, run: int) -> Measurement:
        weights, teachers = self._network.weights, self._learner.teachers
        factor = weights[:, teachers : self._learner.dim]
        if factor.shape[1] > factor.shape[0]:
            factor = np.transpose(np.linalg.qr(factor.T, mode="r"))
        state = State(weights[:, :teachers].copy(), factor.copy())
        return self._learner.measure(self._seed, state)

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        # Measuring makes two copies of the weights.
        return 3 * network_bytes(learner.students, learner.teachers, learner.dim)

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        rows = learner.active_students(alpha)
        step = 60 + 0.5 * learner.dim + 2 * learner.teachers + rows * (12 + 0.2 * learner.dim)
        return learner.kept_share(alpha) * step
