"""A head on stored rows, as its engine sees it. Its weights W are the paper's J/√N."""

import math

import numpy as np
from scipy import special

from sgdcurves.kernels.memory import aligned_zeros
from sgdcurves.kernels.rule import Rule
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import Floats, Measurement
from sgdcurves.models.features.prepare import Prepared
from sgdcurves.models.features.teacher import logit_chunks
from sgdcurves.models.softmax.update import cross_entropy


class RowLearner:
    def __init__(self, data: Prepared, teacher: Floats | None) -> None:
        self.dim, self.classes, self.train = data.dim, len(data.classes), data.train
        self._data, self._teacher = data, teacher

    def rule(self) -> Rule:
        return Rule(cross_entropy.address, sampler=0, settings=np.zeros(1))

    def start(self, seed: int) -> Floats:
        """The first weights of `torch.nn.Linear`, which the paper used."""
        weights = aligned_zeros((self.classes, self.train.rows.shape[1]))
        used, bound = weights[:, : self.dim + self._data.bias], 1 / math.sqrt(self.dim)
        used[:] = numpy_generator(seed, Stream.START).uniform(-bound, bound, used.shape)
        return weights

    def measure(self, weights: Floats) -> Measurement:
        test = self._data.test
        wrong, loss = 0, 0.0
        for place, rows, logits in logit_chunks(test, weights):
            wrong += int((logits.argmax(axis=1) != test.labels[place]).sum())
            loss -= special.log_softmax(logits, 1)[np.arange(len(rows)), test.labels[place]].sum()
        found = {"error": wrong / len(test.rows), "loss": loss / len(test.rows)}
        if self._teacher is not None:
            centred = weights - weights.mean(axis=0)
            alignment = np.vdot(centred, self._teacher) / (self.classes - 1)
            residual = np.square(centred - alignment * self._teacher).sum() / (self.classes - 1)
            found |= {"alignment": alignment, "residual": residual}
        return found
