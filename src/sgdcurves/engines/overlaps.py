"""The engine that steps the overlaps alone, with runs as vector lanes."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.engines.blocks import first_blocks, reported_rows
from sgdcurves.kernels.chain import advance_chains, chain_bytes, new_chains
from sgdcurves.kernels.optimiser import optimiser_of
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models.base import Learner, Measurement, State


class OverlapEngine(Engine):
    name = "overlaps"
    most_runs = WIDTH

    def __init__(self, learner: Learner, seeds: list[int]) -> None:
        self._learner, self._seeds, self._rule = learner, seeds, learner.rule(seeds[0])
        self._optimiser = optimiser_of(learner.sgd)
        free, rows, teachers = learner.free_students, _rows(learner), learner.teachers
        states = np.zeros((len(seeds), rows, teachers + rows))
        for state, seed in zip(states, seeds, strict=True):
            start = np.hstack(learner.start(seed))[:free, : teachers + free]
            state[:, : start.shape[1]] = first_blocks(self._optimiser, start).reshape(rows, -1)
        overlaps, factors = np.split(states, [teachers], axis=2)
        streams = generators(seeds, Stream.EXAMPLES)
        self._chains = new_chains(learner.dim, free, overlaps, factors, streams)
        self.clocks, self.diverged = self._chains.clocks, self._chains.diverged

    def advance(self, rate: Rate | list[Rate], stop: int, halt: NDArray[np.bool_]) -> None:
        """Here each run may have a rate of its own."""
        no_room = self._learner.dim == self._learner.teachers + _rows(self._learner)
        optimiser = self._optimiser if self._optimiser.blocks > 1 or no_room else None
        rates = np.array(rate if isinstance(rate, list) else [rate] * len(self._seeds))
        advance_chains(self._chains, self._rule, optimiser, rates, stop, halt)

    def measure(self, run: int) -> Measurement:
        learner, chains = self._learner, self._chains
        rows = _rows(learner)
        overlaps, triangle, pending = np.split(chains.states[run], [rows * learner.teachers, -rows])
        parts = overlaps, np.column_stack([triangle.reshape(rows, rows), pending])
        blocks = (part.reshape(self._optimiser.blocks, learner.free_students, -1) for part in parts)
        times = chains.settled[run], self.clocks[run]
        state = State(*(reported_rows(self._optimiser, part, *times) for part in blocks))
        return learner.measure(self._seeds[run], state)

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        return 2 * chain_bytes(_rows(learner), learner.teachers)

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        # For six runs in the lanes. The real count must not matter, or it would change a curve.
        rows = _rows(learner)
        return learner.kept_share(alpha) * (10 + 7 * rows + 0.45 * rows * (rows + learner.teachers))

    @staticmethod
    def objection(learner: Learner) -> str | None:
        if learner.variances is not None:
            return "with a spectrum, the overlaps alone do not fix the next step"
        least = learner.teachers + _rows(learner)
        return f"it needs dim of at least {least}" if learner.dim < least else None


def _rows(learner: Learner) -> int:
    return learner.free_students * optimiser_of(learner.sgd).blocks
