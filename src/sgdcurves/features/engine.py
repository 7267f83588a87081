"""The engine that steps explicit weights through stored rows, reshuffled for each pass."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Halt, OneRunEngine
from sgdcurves.engines.products import Products, products_pay
from sgdcurves.engines.state import BARE, RunState, first_state
from sgdcurves.features.kernel import new_layer, train_plainly, train_with_options
from sgdcurves.features.prepare import Prepared
from sgdcurves.features.store import Stretch
from sgdcurves.features.teacher import Teacher
from sgdcurves.kernels.memory import aligned_zeros
from sgdcurves.kernels.optimiser import options_of, weights_block
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rule import DIVERGED, Pause
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import Measurement, Trainable
from sgdcurves.models.softmax.update import cross_entropy, row_cross_entropy
from sgdcurves.optimizer import Optimizer

_ROWS_FOR_TRAIN_ERROR = 5000
_HARD_LABELS = np.zeros(8)


class RowLearner(Trainable):
    takes_rows = True

    def __init__(self, data: Prepared, teacher: Teacher | None, sgd: Optimizer) -> None:
        self.dim, self.classes, self.train, self.sgd = data.dim, len(data.classes), data.train, sgd
        self._data, self._teacher, self.columns = data, teacher, data.dim + data.bias
        # From every shard, because the one that was trained on last is fitted best.
        shards = self.train.shards()
        each = math.ceil(_ROWS_FOR_TRAIN_ERROR / len(shards))
        self._train_sample = [shard[:each] for shard in shards]

    def signal(self) -> tuple[int, Floats]:
        """The address of the compiled signal, and its settings."""
        return cross_entropy.address, _HARD_LABELS

    def row_signal(self) -> tuple[int, Floats]:
        return row_cross_entropy.address, _HARD_LABELS

    def start(self, seed: int) -> Floats:
        """The first weights of `torch.nn.Linear`, which the paper used."""
        weights = aligned_zeros((self.classes, self.train.width))
        used, bound = weights[:, : self.columns], 1 / math.sqrt(self.dim)
        used[:] = numpy_generator(seed, Stream.START).uniform(-bound, bound, used.shape)
        return weights

    def examples(self, seed: int) -> Iterator[Stretch]:
        return self.train.passes(numpy_generator(seed, Stream.EXAMPLES))

    def measure(self, weights: Floats) -> Measurement:
        scores = self._data.test.scores(weights)
        found, count = {name: rows.mean() for name, rows in scores.items()}, len(self._data.test)
        # One more right and one more wrong row, so that no mistakes do not look like certainty.
        share = (scores["error"].sum() + 1) / (count + 2)
        found["error_stderr"] = math.sqrt(share * (1 - share) / count)
        largest = scores["loss"].max() or 1.0  # or the squares would overflow as a run diverges
        found["loss_stderr"] = largest * (scores["loss"] / largest).std() / math.sqrt(count)
        errors = [part.scores(weights)["error"] for part in self._train_sample]
        found["train_error"] = np.concatenate(errors).mean()
        if self._teacher is not None:
            teacher, centred = self._teacher.weights, weights - weights.mean(axis=0)
            alignment = np.vdot(centred, teacher) / (self.classes - 1)
            residual = np.square(centred - alignment * teacher).sum() / (self.classes - 1)
            found |= {"alignment": alignment, "residual": residual}
            if self._teacher.margin_density is not None:
                found["margin_density"] = self._teacher.margin_density
        return found


class RowEngine(OneRunEngine[RowLearner]):
    form = "rows"

    def __init__(self, learner: RowLearner, seeds: list[int], states: Sequence[RunState]) -> None:
        (seed,), (state,), sgd = seeds, states, learner.sgd
        self._learner, self._options = learner, options_of(sgd, takes_steps=sgd.average)
        if state.weights_block == BARE:
            state = state.with_blocks(sgd, self._options, state.blocks[0])
        self._layer = new_layer(state.blocks.shape, *learner.signal())
        self._layer.blocks[:], self._layer.clocks[0] = state.blocks, state.clock
        self.clocks, self.ended = self._layer.clocks, np.zeros(1, dtype=np.bool_)
        self._first, self._stretches = state._replace(blocks=np.zeros(0)), learner.examples(seed)
        self._rows, self._labels, self._waiting = next(self._stretches)
        self._products = None
        if products_pay(learner, learner.classes):
            signal = *learner.row_signal(), learner.classes
            self._products = Products(self._layer.blocks, self._options, *signal)
        seen = state.examples
        while seen:  # the seed fixes the order, so a run finds its place by counting
            seen -= self._take(seen).size

    @staticmethod
    def first_state(learner: RowLearner, seed: int) -> RunState:
        return first_state(seed, learner.start(seed), np.zeros(0))

    def train(self, rate: Rate, stop: int, pause: Pause, halt: Halt) -> None:
        layer, end = self._layer, min(stop, pause.example)
        while self.clocks[0] < end and not halt[0]:
            if self._products:
                self._train_by_products(self._products, rate, end if pause.exact else stop)
                continue
            order = self._take(end - self.clocks[0])
            if self._options.takes_steps:
                train_with_options(
                    layer, self._options, self._rows, self._labels, order, rate, halt
                )
            else:
                train_plainly(layer, self._rows, self._labels, order, rate, halt)
        self.ended[0] = not np.abs(layer.blocks[weights_block(self._options)]).max() < DIVERGED

    def _train_by_products(self, products: Products, rate: Rate, stop: int) -> None:
        clock, (x, u) = int(self.clocks[0]), products.examples
        order = self._take(min(stop - clock, len(x) - clock % len(x)))
        labels = np.arange(order.size), self._labels[order]
        x[: order.size], u[labels] = self._rows[order], 1.0
        products.learn(order.size, clock, rate)
        u[labels] = 0.0
        self.clocks[0] += order.size

    def _take(self, most: int) -> NDArray[np.int64]:
        """The places of the next examples among the rows at hand."""
        if self._waiting.size == 0:
            self._rows, self._labels, self._waiting = next(self._stretches)
        order, self._waiting = self._waiting[:most], self._waiting[most:]
        return order

    def measure(self, run: int) -> Measurement:
        block = -1 if self._options.has_mean else weights_block(self._options)
        return self._learner.measure(self._layer.blocks[block])

    def state(self, run: int) -> RunState:
        return self._first._replace(blocks=self._layer.blocks.copy(), clock=int(self.clocks[0]))

    @staticmethod
    def weights(learner: RowLearner, state: RunState) -> dict[str, Floats]:
        block = state.blocks[-1 if learner.sgd.average else state.weights_block]
        return {"weights": block[:, : learner.columns]}

    @staticmethod
    def size_in_bytes(learner: RowLearner) -> int:
        return 8 * 8 * learner.classes * learner.train.width + 2 * learner.train.bytes_per_reader

    @staticmethod
    def nanoseconds(learner: RowLearner, alpha: Floats) -> Floats:
        return np.full(alpha.shape, 30 + learner.classes * (6 + 0.08 * learner.dim))
