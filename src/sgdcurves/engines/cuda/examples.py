"""A run's examples on the GPU. Example n is the same however the run is cut into windows."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sgdcurves.engines.cuda.signals import Signal
from sgdcurves.engines.state import RunState
from sgdcurves.models.base import Learner

Examples = tuple[Tensor, Tensor]  # inputs in single precision, and labels

NUMBERS_PER_DRAW, _MOST_PER_DRAW = 2**22, 2**15


class Queue:
    """The examples to come. They stay until they are dropped, so a window can be tried again."""

    def __init__(self, pieces: Iterator[Examples]) -> None:
        self._pieces, self._held = pieces, next(pieces)

    def first(self, count: int) -> Examples:
        pieces, held = [self._held], len(self._held[0])
        while held < count:
            pieces.append(next(self._pieces))
            held += len(pieces[-1][0])
        if len(pieces) > 1:
            inputs, labels = map(torch.cat, zip(*pieces, strict=True))
            self._held = inputs, labels
        return self._held[0][:count], self._held[1][:count]

    def drop(self, count: int) -> None:
        self._held = self._held[0][count:], self._held[1][count:]


def drawn(
    learner: Learner, state: RunState, signal: Signal, device: torch.device
) -> Iterator[Examples]:
    """Gaussian inputs. Each draw has its own seed, so a run can be taken up anywhere."""
    size = max(1, min(NUMBERS_PER_DRAW // learner.dim, _MOST_PER_DRAW))
    (first, used), generator = divmod(state.examples, size), torch.Generator(device)
    basis = scales = None
    if state.teachers.size:
        basis = torch.tensor(learner.directions(state.teachers)[0], device=device).float()
    if learner.variances is not None:
        scales = torch.tensor(learner.variances**0.5, device=device).float()
    for number in itertools.count(first):
        seeds = np.random.SeedSequence(state.generator[:2].tolist(), spawn_key=(number,))
        generator.manual_seed(int(seeds.generate_state(1, np.uint64)[0]))
        x = torch.randn(size, learner.dim, generator=generator, device=device, dtype=torch.float32)
        labels = signal.label(x[:, : learner.teachers] if basis is None else x @ basis.T, generator)
        yield (x if scales is None else x.mul_(scales))[used:], labels[used:]
        used = 0
