"""The engine that steps the overlaps alone, with runs as vector lanes."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.engines.base import Engine
from sgdcurves.kernels.chain import advance_chains, chain_bytes, new_chains
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models.base import Floats, Learner, Measurement, State


class OverlapEngine(Engine):
    name = "overlaps"
    most_runs = WIDTH

    def __init__(self, learner: Learner, seeds: list[int]) -> None:
        self._learner, self._seeds, self._rule = learner, seeds, learner.rule()
        free, starts = learner.free_students, [learner.start(seed) for seed in seeds]
        self._chains = new_chains(
            learner.dim,
            np.array([start.overlaps[:free] for start in starts]),
            np.array([start.factor[:free, :free] for start in starts]),
            generators(seeds, Stream.EXAMPLES),
        )
        self.clocks, self.diverged = self._chains.clocks, self._chains.diverged

    def advance(self, rate: Rate, stop: int, halt: NDArray[np.bool_]) -> None:
        advance_chains(self._chains, self._rule, rate, stop, halt)

    def measure(self, run: int) -> Measurement:
        free, teachers = self._learner.free_students, self._learner.teachers
        overlaps, factor = np.split(self._chains.states[run].copy(), [free * teachers])
        state = State(overlaps.reshape(free, teachers), factor.reshape(free, free))
        return self._learner.measure(self._seeds[run], state)

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        return 2 * chain_bytes(learner.free_students, learner.teachers)

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        # For six runs in the lanes. The real count must not matter, or it would change a curve.
        free, teachers = learner.free_students, learner.teachers
        return learner.kept_share(alpha) * (10 + 7 * free + 0.45 * free * (free + teachers))

    @staticmethod
    def objection(learner: Learner) -> str | None:
        least = learner.teachers + learner.free_students
        return f"it needs dim of at least {least}" if learner.dim < least else None
