"""The engine that steps explicit weights on fresh Gaussian inputs."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.engines.blocks import first_blocks, reported_rows
from sgdcurves.kernels.inputs import new_spectrum
from sgdcurves.kernels.optimiser import optimiser_of
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.kernels.weights import advance_network, network_bytes, new_network
from sgdcurves.kernels.window import Window
from sgdcurves.models.base import Learner, Measurement, State


class WeightEngine(Engine):
    name = "weights"

    def __init__(self, learner: Learner, seeds: list[int]) -> None:
        self._learner, (self._seed,) = learner, seeds
        self._optimiser, self._spectrum = optimiser_of(learner.sgd), None
        if learner.variances is None:
            start = np.hstack(learner.start(self._seed))
        else:
            start, teachers = learner.explicit_start(self._seed)
            self._spectrum = new_spectrum(learner.variances, teachers, learner.students)
        self._rule = learner.rule(self._seed)
        blocks, stream = first_blocks(self._optimiser, start), generators(seeds, Stream.EXAMPLES)
        self._window = self._new_window()
        columns = learner.dim if self._window is None else self._window.width
        self._network = new_network(columns, learner.teachers, blocks, stream)
        self.clocks, self.diverged = self._network.clocks, self._network.diverged

    def _new_window(self) -> Window | None:
        return None

    def advance(self, rate: Rate, stop: int, halt: NDArray[np.bool_]) -> None:
        optimiser = self._optimiser if self._optimiser.blocks > 1 else None
        inputs = self._spectrum, self._window
        advance_network(self._network, self._rule, optimiser, *inputs, rate, stop, halt)

    def measure(self, run: int) -> Measurement:
        network, learner = self._network, self._learner
        times = network.settled[:, None], self.clocks[0]
        weights = reported_rows(self._optimiser, network.weights, *times)
        if self._spectrum is None:
            overlaps, rest = np.split(weights[:, : network.dim], [learner.teachers], axis=1)
        else:
            overlaps = weights @ self._spectrum.duals.T
            rest = weights - overlaps @ self._spectrum.teachers
        if rest.shape[1] > rest.shape[0]:
            rest = np.transpose(np.linalg.qr(rest.T, mode="r"))
        return learner.measure(self._seed, State(overlaps.copy(), rest.copy()))

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        # Measuring makes two copies of the weights, and a spectrum three of the teachers.
        rows = learner.students * (2 + optimiser_of(learner.sgd).blocks)
        rows += 0 if learner.variances is None else 3 * learner.teachers
        return network_bytes(rows, learner.teachers, learner.dim)

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        return WeightEngine._step_nanoseconds(learner, alpha, learner.dim)

    @staticmethod
    def _step_nanoseconds(learner: Learner, alpha: Floats, columns: float) -> Floats:
        rows = learner.active_students(alpha) * optimiser_of(learner.sgd).blocks
        step = 60 + 0.5 * columns + 2 * learner.teachers + rows * (12 + 0.2 * columns)
        return learner.kept_share(alpha) * step
