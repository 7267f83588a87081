"""The weights engine on a finite training set, which each seed draws once."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np

from sgdcurves.engines.base import Halt
from sgdcurves.engines.state import RunState
from sgdcurves.engines.weights import WeightEngine, placed_state, shape_of
from sgdcurves.kernels.epochs import advance_on_rows, draw_rows, new_rows, rows_bytes
from sgdcurves.kernels.optimiser import reported
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rule import Pause
from sgdcurves.kernels.variates import Stream, generators, numpy_generator
from sgdcurves.kernels.weights import new_network
from sgdcurves.models.base import Learner, Measurement, TrainingSet

_NO_RATE = Rate(0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class EpochEngine(WeightEngine):
    """Its states are the weights engine's, since the rows and their orders follow from the seed."""

    rows: ClassVar[int]

    def __init__(self, learner: Learner, seeds: list[int], states: Sequence[RunState]) -> None:
        super().__init__(learner, seeds, states)
        self._products = None  # so that `measure` keeps double precision
        shape, key = self._network.shape, numpy_generator(self._seed, Stream.ORDER).bytes(8)
        self._rows = new_rows(shape, self.rows, np.frombuffer(key, np.uint64)[0])
        stream = generators(seeds, Stream.ROWS)
        blank = new_network(shape, 1, states[0].twins, stream, self._rule)
        blank.scalars[0, : shape.scalars] = learner.scalars
        assert self._directions is not None
        draw_rows(blank, self._rule, self._directions, _NO_RATE, self._rows)

    @staticmethod
    def first_state(learner: Learner, seed: int) -> RunState:
        """In general position, so that the rows are the same under every optimiser."""
        return placed_state(learner, seed)

    def train(self, rate: Rate, stop: int, pause: Pause, halt: Halt) -> None:
        assert self._directions is not None
        options = None if self._is_plain else self._options
        parts = self._network, self._rule, options, self._directions, self._rows
        if not self.ended[0]:
            advance_on_rows(*parts, rate, min(stop, pause.example), halt)

    def measure(self, run: int) -> Measurement:
        network, (x, u, first_signal, *_), clock = self._network, self._rows, self.clocks[0]
        weights = reported(self._options, network.weights, network.settled[:, None], clock)
        scalars = reported(self._options, network.scalars, network.settled[0], clock)
        teachers, scalars = network.shape.teachers, scalars[: network.shape.scalars]
        rows = TrainingSet(u[:, :teachers], u[:, teachers], first_signal)
        own = self._learner.on_training_set(self._seed, rows, x @ weights.T, scalars)
        return super().measure(run) | own

    @classmethod
    def size_in_bytes(cls, learner: Learner) -> int:
        shape = shape_of(learner, learner.dim)
        measuring = 8 * 4 * cls.rows * (shape.students + shape.teachers)
        return WeightEngine.size_in_bytes(learner) + rows_bytes(shape, cls.rows) + measuring


@cache
def with_rows(rows: int) -> type[EpochEngine]:
    note = f"Each run passed over its own {rows:,} rows, in a new order each epoch."
    return type(EpochEngine.__name__, (EpochEngine,), {"rows": rows, "note": note})
