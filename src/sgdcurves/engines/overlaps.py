"""The engine that steps the overlaps alone, with runs as vector lanes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine, Halt, Looks, Route, Samples
from sgdcurves.engines.state import BARE, RunState, compact, first_state
from sgdcurves.kernels.chain import (
    Snapshots,
    advance_chains,
    chain_bytes,
    is_unrolled,
    new_chains,
    new_snapshots,
)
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
        route = route.part(0, min(_MOST_LEGS, self._most_snapshots))
        done, taken = self._take(route, route.stops, pause, halt)
        return done, self._points(taken, route.measured, taken.reached)

    def skim(self, route: Route, looks: Looks, halt: Halt) -> tuple[int, list[Curves]]:
        chains, going = self._chains, np.flatnonzero(~self.ended)
        # The legs that end among the looks, with each look as a further goal on its leg.
        ends = route.stops[route.stops <= looks.clocks[-1]]
        inner = np.setdiff1d(looks.clocks[looks.clocks < route.stops[-1]], ends)
        order = np.argsort(np.append(ends, inner), kind="stable")[: self._most_snapshots]
        goals, is_end = np.append(ends, inner)[order], order < ends.size
        legs = is_end.cumsum() - is_end
        way = Route(route.rates[legs], route.stops[legs], route.measured[legs] & is_end)
        own = chains.states[: len(self._seeds)], chains.settled, chains.clocks, chains.generators
        before, ended = [part.copy() for part in own], self.ended.copy()
        _, taken = self._take(way, goals, Pause(), halt)
        clear = int(taken.reached[going].min())
        if clear:
            values = self._seen(taken, going, clear, looks)
            across = ~((values - looks.value) * looks.sides[going, None] > 0).all(axis=0)
            clear = int(np.argmax(np.append(across, True)))
        for part, first, later in zip(own, before, taken, strict=False):
            part[going] = later[going, clear - 1] if clear else first[going]
        self.ended[:] = ended
        return int(is_end[:clear].sum()), self._points(taken, way.measured, clear * ~ended)

    @property
    def _most_snapshots(self) -> int:
        return 1 + _MOST_NUMBERS // int(self._chains.states.shape[1])

    def _take(
        self, route: Route, goals: NDArray[np.int64], pause: Pause, halt: Halt
    ) -> tuple[int, Snapshots]:
        taken, options = new_snapshots(self._chains, goals.size), self._options
        parts = self._chains, self._rule, None if self._is_plain else options
        return advance_chains(*parts, route.rates, route.stops, goals, pause, taken, halt), taken

    def _points(
        self, taken: Snapshots, measured: NDArray[np.bool_], reached: NDArray[np.int64]
    ) -> list[Curves]:
        found: list[Curves] = [{} for _ in self._seeds]
        wanted = measured & (np.arange(measured.size) < reached[:, None])
        for some in self._together(np.flatnonzero(wanted.any(axis=1))):
            places, legs = np.nonzero(wanted[some])
            stack = self._reported(*(part[some[places], legs] for part in taken[:3]))
            curves = self._learner.measure_stack(self._seeds[some[0]], *stack)
            ends = np.bincount(places).cumsum().tolist()
            for run, first, end in zip(some, [0, *ends], ends, strict=False):
                found[run] = {name: one[first:end] for name, one in curves.items()}
        return found

    def _together(self, runs: NDArray[np.intp]) -> NDArray[np.intp]:
        """These runs, in rows that one call can measure."""
        return runs[:, None] if self._learner.measures_by_seed or not runs.size else runs[None]

    def _seen(self, taken: Snapshots, runs: NDArray[np.intp], count: int, looks: Looks) -> Floats:
        """The watched variable in the first snapshots, with a row for each of these runs."""
        learner, found = self._learner, []
        for some in self._together(runs):
            seed = self._seeds[some[0]]
            parts: list[Any] = [part[some, :count] for part in taken[:3]]
            stack = self._reported(*(part.reshape(-1, *part.shape[2:]) for part in parts))
            if isinstance(learner, Samples):
                found.append(learner.estimate(seed, stack[0], looks.variable, looks.value))
            else:
                found.append(learner.measure_stack(seed, *stack)[looks.variable])
        return np.reshape(found, (runs.size, count))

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
