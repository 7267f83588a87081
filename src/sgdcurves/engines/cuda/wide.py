"""The engines that step one run's explicit weights in PyTorch, which they import on first use."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.checks import require
from sgdcurves.engines.base import Halt, OneRunEngine, Trained
from sgdcurves.engines.choice import TOLERANCE
from sgdcurves.engines.cuda import backend
from sgdcurves.engines.state import BARE, RunState
from sgdcurves.engines.weights import WeightEngine
from sgdcurves.errors import InputError
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rule import Pause
from sgdcurves.models.base import Learner, Measurement, Trainable
from sgdcurves.optimizer import Optimizer

_LARGEST_BATCH = 256  # in a window


def takes_windows(sgd: Optimizer) -> bool:
    """Whether a step only adds to the weights, and a chunk holds a batch."""
    only_adds = sgd.kind == "sgd" and sgd.options.keys() <= {"batch", "average"}
    return only_adds and sgd.batch <= _LARGEST_BATCH


class WideEngine(OneRunEngine[Trained]):
    tolerance = TOLERANCE

    def __init__(self, learner: Trained, seeds: list[int], states: Sequence[RunState]) -> None:
        device = backend.torch_device()
        from sgdcurves.engines.cuda.examples import Queue
        from sgdcurves.engines.cuda.trainer import Trainer

        self._learner, (self._seed,), sgd = learner, seeds, learner.sgd
        state = self._begun(states[0]) if states[0].weights_block == BARE else states[0]
        with _enough_memory():
            signal, pieces = self._source(state, device)
            self._trainer = Trainer(sgd, state, signal, Queue(pieces), self.tolerance, device)
        self.clocks, self.ended = np.array([state.clock]), np.zeros(1, dtype=np.bool_)

    @abstractmethod
    def _begun(self, state: RunState) -> RunState:
        """A bare state with the optimiser's blocks."""

    @abstractmethod
    def _source(self, state: RunState, device: Any) -> tuple[Any, Any]:
        """The signal, and the examples from this state on."""

    def train(self, rate: Rate, stop: int, pause: Pause, halt: Halt) -> None:
        batch = self._learner.sgd.batch
        # The weights stand still within a batch, so an exact pause may come at its start.
        end = min(stop, batch * ((pause.example + (0 if pause.exact else batch - 1)) // batch))
        with _enough_memory():
            self.ended[0] = not self._trainer.train(
                rate, end, takes_windows(self._learner.sgd), halt
            )
        self.clocks[0] = self._trainer.clock

    def state(self, run: int) -> RunState:
        return self._trainer.state()

    @staticmethod
    def find_gpu() -> None:
        backend.torch_device()


class GaussianEngine(WideEngine[Learner]):
    """The CPU's engine lays its weights out, and measures them."""

    form = "cuda_weights"
    first_state = staticmethod(WeightEngine.first_state)
    weights = staticmethod(WeightEngine.weights)
    size_in_bytes = staticmethod(WeightEngine.size_in_bytes)

    def _begun(self, state: RunState) -> RunState:
        return WeightEngine(self._learner, [self._seed], [state]).state(0)

    def _source(self, state: RunState, device: Any) -> tuple[Any, Any]:
        from sgdcurves.engines.cuda.examples import drawn
        from sgdcurves.engines.cuda.signals import signal_of

        form = self._learner.tensor_form(self._seed)
        assert form is not None
        signal = signal_of(form, device)
        return signal, drawn(self._learner, state, signal, device)

    def measure(self, run: int) -> Measurement:
        return WeightEngine(self._learner, [self._seed], [self.state(run)]).measure(0)

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        # The windows lengthen as ever fewer of the examples have a gradient.
        growth = np.sqrt(1 + alpha) if learner.quietens else np.ones(alpha.shape)
        return wide_nanoseconds(learner, learner.students, growth)

    @staticmethod
    def objection(learner: Learner) -> str | None:
        if learner.tensor_form(0) is None:
            return "its weights engine takes no function of your own"
        return WeightEngine.objection(learner)


def wide_nanoseconds(learner: Trainable, students: int, growth: Floats) -> Floats:
    """From the arithmetic alone: the products, the memory traffic, and the wait for launches."""
    products = 1e-3 * students * learner.dim + 0.05 * learner.dim + 0.3 * students
    if takes_windows(learner.sgd):
        return products + 2e6 / (learner.dim * growth)
    return np.full(growth.shape, products / 5 + 2e5 / learner.sgd.batch)


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except require("torch", "gpu", "a GPU").cuda.OutOfMemoryError as error:
        raise InputError(
            "the GPU has too little free memory for these weights; end what else uses it, "
            'lower dim, or use device "cpu"'
        ) from error
