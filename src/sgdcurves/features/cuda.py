"""The engine that steps a head through stored rows on a GPU. It imports PyTorch on first use."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.engines.cuda.wide import WideEngine, wide_nanoseconds
from sgdcurves.engines.state import RunState
from sgdcurves.features.engine import RowEngine, RowLearner
from sgdcurves.kernels.optimiser import options_of
from sgdcurves.models.base import Measurement


class StoredEngine(WideEngine[RowLearner]):
    form = "cuda_rows"
    first_state = staticmethod(RowEngine.first_state)
    weights = staticmethod(RowEngine.weights)
    size_in_bytes = staticmethod(RowEngine.size_in_bytes)

    def _begun(self, state: RunState) -> RunState:
        return state.with_blocks(self._learner.sgd, options_of(self._learner.sgd), state.blocks[0])

    def _source(self, state: RunState, device: Any) -> tuple[Any, Any]:
        from sgdcurves.engines.cuda.signals import classifier

        return classifier(), _stored(self._learner, self._seed, state.examples, device)

    def measure(self, run: int) -> Measurement:
        state = self.state(run)
        block = -1 if self._learner.sgd.average else state.weights_block
        return self._learner.measure(state.blocks[block])

    @staticmethod
    def nanoseconds(learner: RowLearner, alpha: Floats) -> Floats:
        return wide_nanoseconds(learner, learner.classes, np.ones(alpha.shape))


def _stored(learner: RowLearner, seed: int, seen: int, device: Any) -> Iterator[Any]:
    """The stored rows, in the order that the seed gives on a CPU."""
    import torch

    from sgdcurves.engines.cuda.examples import NUMBERS_PER_DRAW

    size = max(1, NUMBERS_PER_DRAW // learner.train.width)
    for rows, labels, order in learner.examples(seed):
        order, seen = order[seen:], max(0, seen - order.size)
        if order.size:
            inputs, classes = (torch.tensor(part, device=device) for part in (rows, labels))
            for places in torch.tensor(order, device=device).split(size):
                yield inputs[places], classes[places, None].long()
