"""The engine that steps the overlaps alone, with runs as vector lanes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine, Halt, Route
from sgdcurves.engines.state import BARE, RunState, compact, first_state
from sgdcurves.kernels.chain import Snapshots, advance_chains, chain_bytes, is_unrolled, new_chains
from sgdcurves.kernels.chain_step import Shape, state_sizes
from sgdcurves.kernels.memory import views
from sgdcurves.kernels.optimiser import block_count, options_of, reported
from sgdcurves.kernels.rule import Pause, for_chain
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models.base import Curves, Learner, Measurement, State, only_point

# Legs are measured after the call that takes them, so these bound the wait and the memory.
_MOST_LEGS, _MOST_NUMBERS = 100, 2**17


class OverlapEngine(Engine[Learner]):
    form = "chain"
    most_runs = WIDTH

    def __init__(self, learner: Learner, seeds: list[int], states: Sequence[RunState]) -> None:
        self._learner, self._seeds, self._options = learner, seeds, options_of(learner.sgd)
        self._shape = shape = _shape(learner)
        self._first = states = [self._begun(state) for state in states]
        streams, twins = np.array([state.generator for state in states]), states[0].twins
        self._chains = chains = new_chains(learner.dim, shape, twins, streams)
        for run, state in enumerate(states):
            parts = views(chains.states[run], state_sizes(shape))
            rows = state.blocks.reshape(shape.rows, -1)
            overlaps, factor, pending = np.split(rows, [shape.teachers, -1], axis=1)
            for part, values in zip(parts, (overlaps, factor, pending, state.scalars), strict=True):
                part[:] = values.ravel()
            chains.clocks[run], chains.settled[run] = state.clock, state.settled[0]
        self.clocks, self.ended = chains.clocks, chains.ended
        has_room = learner.dim > learner.teachers + shape.rows
        special = learner.sgd.spherical or learner.reads_state or twins.any()
        self._is_plain = shape.blocks == 1 and has_room and not special
        rule = learner.rule(seeds[0])._replace(origin=states[0].origin)
        self._rule = for_chain(rule, inline_signal=self._is_plain and is_unrolled(shape))

    @staticmethod
    def first_state(learner: Learner, seed: int) -> RunState:
        return first_state(
            seed, np.hstack(learner.start(seed))[: learner.free_students], learner.scalars
        )

    def _begun(self, state: RunState) -> RunState:
        if state.weights_block != BARE:
            return state
        students, teachers, _, _, rows = self._shape
        weights = compact(state.blocks[0], teachers, students)
        weights = np.pad(weights, [(0, 0), (0, teachers + rows + 1 - weights.shape[1])])
        state = state.with_blocks(self._learner.sgd, self._options, weights)
        # A column's sign is free, and the rotations leave the diagonal positive.
        factor = state.blocks.reshape(rows, -1)[:, teachers:-1]
        factor *= np.where(np.diag(factor) < 0, -1.0, 1.0) if self._options.takes_steps else 1.0
        return state

    def advance(self, route: Route, pause: Pause, halt: Halt) -> tuple[int, list[Curves]]:
        runs, size = len(self._seeds), self._chains.states.shape[1]
        rates, stops, measured = route.part(0, min(_MOST_LEGS, 1 + _MOST_NUMBERS // size))
        room = np.empty((runs, stops.size, size)), np.empty((runs, stops.size))
        taken = Snapshots(*room, reached=np.zeros(runs, dtype=np.int64))
        options = None if self._is_plain else self._options
        done = advance_chains(self._chains, self._rule, options, rates, stops, pause, taken, halt)
        found: list[Curves] = [{} for _ in range(runs)]
        for run, reached in enumerate(taken.reached):
            if (legs := np.flatnonzero(measured[:reached])).size:
                stack = self._reported(
                    taken.states[run, legs], taken.settled[run, legs], stops[legs]
                )
                found[run] = self._learner.measure_stack(self._seeds[run], *stack)
        return done, found

    def measure(self, run: int) -> Measurement:
        now, chains = slice(run, run + 1), self._chains
        stack = self._reported(chains.states[now], chains.settled[now], self.clocks[now])
        return only_point(self._learner.measure_stack(self._seeds[run], *stack))

    def state(self, run: int) -> RunState:
        rows, scalars = self._blocks(self._chains.states[run][None])
        return self._first[run]._replace(
            blocks=rows[:, 0],
            scalars=scalars[:, 0].copy(),
            generator=self._chains.generators[run].copy(),
            clock=int(self.clocks[run]),
            settled=self._chains.settled[run : run + 1].copy(),
        )

    def _blocks(self, states: Floats) -> tuple[Floats, Floats]:
        """The rows and the scalars of a stack of states, with the blocks' axis first."""
        shape, count = self._shape, len(states)
        *parts, scalars = views(states, state_sizes(shape))
        rows = [part.reshape(count, shape.blocks, shape.students, -1) for part in parts]
        scalars = scalars.reshape(count, shape.blocks, shape.scalars)
        return np.concatenate(rows, axis=-1).swapaxes(0, 1), scalars.swapaxes(0, 1)

    def _reported(
        self, states: Floats, settled: Floats, clocks: NDArray[np.int64]
    ) -> tuple[State, Floats]:
        (rows, scalars), teachers = self._blocks(states), self._shape.teachers
        rows = reported(self._options, rows, settled[:, None, None], clocks[:, None, None])
        scalars = reported(self._options, scalars, settled[:, None], clocks[:, None]).copy()
        return State(rows[..., :teachers], rows[..., teachers:]), scalars

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        return chain_bytes(_shape(learner)) + 8 * WIDTH * _MOST_NUMBERS

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        # For six runs in the lanes. The real count must not matter, or it would change a curve.
        rows = _shape(learner).rows
        return learner.kept_share(alpha) * (10 + 7 * rows + 0.45 * rows * (rows + learner.teachers))

    @staticmethod
    def objection(learner: Learner) -> str | None:
        if learner.variances is not None:
            return "with a spectrum, the overlaps alone do not fix the next step"
        if not learner.sgd.ignores_rotations:
            return f"{type(learner.sgd).__name__} treats each coordinate by itself"
        least = learner.teachers + _shape(learner).rows
        return f"it needs dim of at least {least}" if learner.dim < least else None


def _shape(learner: Learner) -> Shape:
    students, blocks = learner.free_students, block_count(options_of(learner.sgd))
    return Shape(students, learner.teachers, learner.scalars.size, blocks, students * blocks)
