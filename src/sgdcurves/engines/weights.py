"""The engines that step rows of weights: explicit ones, or short ones in a window."""

import math
from collections.abc import Sequence

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Halt, OneRunEngine
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.engines.products import NO_EXAMPLES, Products, products_pay, rounded_triangle
from sgdcurves.engines.state import BARE, RunState, compact, first_state
from sgdcurves.kernels.inputs import Directions, new_directions
from sgdcurves.kernels.one_pass import LEAST_SIGNAL, advance_in_one_pass, new_one_pass
from sgdcurves.kernels.optimiser import block_count, options_of, reported
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rule import Pause, for_one_run
from sgdcurves.kernels.shells import Shells
from sgdcurves.kernels.twins import find_twins, made_exact
from sgdcurves.kernels.weights import Shape, advance_network, network_bytes, new_network
from sgdcurves.kernels.window import Window, new_window, window_width
from sgdcurves.models.base import Learner, Measurement, State, only_point
from sgdcurves.optimizer.adam import Adam

# With more students, plain SGD gains more by leaving out those that an example does not change.
_MOST_IN_ONE_PASS = 5


class WeightEngine(OneRunEngine[Learner]):
    form = "weights"

    def __init__(self, learner: Learner, seeds: list[int], states: Sequence[RunState]) -> None:
        self._learner, (self._seed,), (state,) = learner, seeds, states
        self._options, self._window = options_of(learner.sgd), self._new_window(state)
        shape = shape_of(learner, self._columns())
        if state.weights_block == BARE:
            state = self._laid_out(state)
            state = state.with_blocks(learner.sgd, self._options, state.blocks[0])
        self._directions, self._shells = self._new_directions(state), self._new_shells(state)
        self._is_plain = len(state.blocks) == 1 and not self._options.spherical
        explicit = self._window is None and self._shells is None
        on_axes = explicit and self._is_plain and self._directions is None
        rule = learner.rule(self._seed)._replace(origin=state.origin)
        self._rule = rule = for_one_run(rule, with_own_batch=on_axes and learner.may_round)
        stream = state.generator[None]
        self._network = network = new_network(shape, len(state.blocks), state.twins, stream, rule)
        given = state.blocks[..., : shape.columns]
        network.weights[..., : given.shape[2]] = given
        network.scalars[:, : shape.scalars] = state.scalars
        network.clocks[0], network.settled[:] = state.clock, state.settled
        self.clocks, self.ended = network.clocks, network.ended
        self._first = state._replace(blocks=np.zeros(0))
        self._products = self._one_pass = None
        if rule.row_signal and explicit and products_pay(learner, shape.students):
            signal = rule.row_signal, rule.settings, shape.teachers
            self._products = Products(network.weights, self._options, *signal)
        elif rule.row_signal and explicit and self._directions and _suits_one_pass(learner):
            self._one_pass = new_one_pass(self._directions, shape.students, len(state.blocks))

    @staticmethod
    def first_state(learner: Learner, seed: int) -> RunState:
        if learner.variances is None:
            return first_state(seed, np.hstack(learner.start(seed)), learner.scalars)
        return placed_state(learner, seed)

    def _new_window(self, state: RunState) -> Window | None:
        return None

    def _new_shells(self, state: RunState) -> Shells | None:
        return None

    def _columns(self) -> int:
        return self._learner.dim if self._window is None else self._window.width

    def _new_directions(self, state: RunState) -> Directions | None:
        learner = self._learner
        if not state.teachers.size:
            return None
        scales = np.ones(learner.dim) if learner.variances is None else learner.variances**0.5
        return new_directions(scales, *learner.directions(state.teachers), learner.students)

    def _laid_out(self, state: RunState) -> RunState:
        """The first axes are special to an optimiser that rotations change, so leave them."""
        learner = self._learner
        if learner.sgd.ignores_rotations or state.teachers.size:
            return state
        rows = compact(state.blocks[0], learner.teachers, learner.students)
        students, teachers = learner.placed(self._seed, State(*np.hsplit(rows, [learner.teachers])))
        twins = state.twins if state.origin == 0 else find_twins(state.blocks[0])
        return state._replace(blocks=made_exact(students, twins)[None], teachers=teachers)

    def train(self, rate: Rate, stop: int, pause: Pause, halt: Halt) -> None:
        if self._one_pass is None:
            return self._train(rate, stop, pause, halt)
        options = None if self._is_plain else self._options
        parts = self._network, self._rule, options, self._directions, self._one_pass
        while advance_in_one_pass(*parts, rate, stop, pause, halt):
            clock = int(self.clocks[0])
            if self.ended[0] or halt[0] or clock >= min(stop, pause.example):
                break
            # One batch in double precision, so that no pause changes which loop takes the next.
            self._train(rate, stop, pause._replace(single=True), halt)
        return None

    def _train(self, rate: Rate, stop: int, pause: Pause, halt: Halt) -> None:
        inputs = self._directions, self._window, self._shells
        parts = self._rule, None if self._is_plain else self._options, *inputs
        products = self._products
        dense = products.examples if products else NO_EXAMPLES
        while count := advance_network(self._network, *parts, rate, stop, pause, dense, halt):
            assert products
            products.learn(count, int(self.clocks[0]) - count, rate)

    def measure(self, run: int) -> Measurement:
        network, directions, clock = self._network, self._directions, self.clocks[0]
        weights = reported(self._options, network.weights, network.settled[:, None], clock)
        scalars = reported(self._options, network.scalars, network.settled[0], clock)
        if directions is None:
            overlaps, rest = np.hsplit(
                weights[:, : network.shape.columns], [network.shape.teachers]
            )
        else:
            weights = weights * directions.scales
            overlaps = weights @ directions.duals.T
            rest = weights - overlaps @ directions.basis
        # With products, a few more columns cost less to measure than to remove.
        if rest.shape[1] > rest.shape[0] * (2 if self._products else 1):
            rest = (rounded_triangle if self._products else triangle)(rest)
        stack = State(overlaps[None].copy(), rest[None].astype(float, order="C"))
        own = scalars[None, : network.shape.scalars].copy()
        return only_point(self._learner.measure_stack(self._seed, stack, own))

    def state(self, run: int) -> RunState:
        network = self._network
        return self._first._replace(
            blocks=network.weights[..., : network.shape.columns].copy(),
            scalars=network.scalars[:, : network.shape.scalars].copy(),
            generator=network.generators[0].copy(),
            clock=int(self.clocks[0]),
            settled=network.settled.copy(),
        )

    @staticmethod
    def weights(learner: Learner, state: RunState) -> dict[str, Floats]:
        students = reported(
            options_of(learner.sgd), state.blocks, state.settled[:, None], state.clock
        )
        axes = state.teachers if state.teachers.size else np.eye(learner.teachers, learner.dim)
        length = math.sqrt(learner.units.rate_divisor)
        return {
            "weights": length * students,
            "teacher_weights": length * learner.own_teachers(axes),
        }

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        # Measuring makes two copies of the weights, and directions five of the teachers.
        placed = learner.variances is not None or not learner.sgd.ignores_rotations
        copies = 3 + 2 * block_count(options_of(learner.sgd))
        directions = 8 * 5 * learner.teachers * learner.dim * placed
        return network_bytes(shape_of(learner, learner.dim), copies) + directions

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        return step_nanoseconds(learner, alpha, learner.dim)

    @staticmethod
    def objection(learner: Learner) -> str | None:
        if learner.sgd.spherical and learner.variances is not None:
            return "with a spectrum, Q is no length and there is no one sphere; leave one out"
        return None


def placed_state(learner: Learner, seed: int) -> RunState:
    """A first state whose teachers are in general position."""
    students, teachers = learner.placed(seed)
    students = learner.with_exact_twins(seed, students)
    return first_state(seed, students, learner.scalars, teachers)


def _suits_one_pass(learner: Learner) -> bool:
    sgd = learner.sgd
    if not learner.may_round or sgd.batch > 1 or sgd.average or sgd.spherical:
        return False
    if learner.variances is not None and not 1e-8 < learner.variances.max() < 1e8:
        return False
    if type(sgd) is Adam:  # a longer memory, or a smaller eps, would show the rounding
        return max(sgd.betas) <= 0.9995 and sgd.eps >= 1e5 * LEAST_SIGNAL
    return sgd.is_plain and learner.students <= _MOST_IN_ONE_PASS


def triangle(rows: Floats) -> Floats:
    """A lower triangle with the same products of rows."""
    return np.transpose(np.linalg.qr(rows.T, mode="r"))


def shape_of(learner: Learner, columns: int) -> Shape:
    scalars, reads_state = learner.scalars.size, int(learner.reads_state)
    inputs = learner.dim, learner.units.examples_per_alpha
    return Shape(learner.students, learner.teachers, scalars, columns, reads_state, *inputs)


def step_nanoseconds(learner: Learner, alpha: Floats, columns: float) -> Floats:
    rows = learner.active_students(alpha) * block_count(options_of(learner.sgd))
    rows += learner.reads_state * learner.students**2 / 2
    step = 60 + 0.5 * columns + 2 * learner.teachers + rows * (12 + 0.2 * columns)
    return learner.kept_share(alpha) * step


class WindowEngine(WeightEngine):
    form = "window"

    def _new_window(self, state: RunState) -> Window:
        window = new_window(self._learner.dim, _rows(self._learner), self._learner.teachers)
        if state.window.size:
            window.used[0], window.squares[:] = state.window[0], state.window[1:]
        return window

    def _laid_out(self, state: RunState) -> RunState:
        weights = compact(state.blocks[0], self._learner.teachers, self._learner.students)
        return state._replace(blocks=weights[None])

    def state(self, run: int) -> RunState:
        assert self._window is not None
        return (
            super().state(run)._replace(window=np.append(self._window.used, self._window.squares))
        )

    @staticmethod
    def weights(learner: Learner, state: RunState) -> dict[str, Floats]:
        return {}

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        shape = shape_of(learner, window_width(_rows(learner), learner.teachers))
        return network_bytes(shape, 4 * block_count(options_of(learner.sgd)))

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        rows = _rows(learner)
        columns = (learner.teachers + rows + window_width(rows, learner.teachers)) / 2
        folding = learner.kept_share(alpha) * rows * (1.5 + 0.06 * rows)
        return folding + step_nanoseconds(learner, alpha, columns)

    @staticmethod
    def objection(learner: Learner) -> str | None:
        least = window_width(_rows(learner), learner.teachers) + 1
        too_small = f"it needs dim of at least {least}" if learner.dim < least else None
        return OverlapEngine.objection(learner) or too_small


def _rows(learner: Learner) -> int:
    return learner.students * block_count(options_of(learner.sgd))
