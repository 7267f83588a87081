"""The softmax model as the engines see it.

Adding one vector to every student changes no probability, so the engines train the centred
students. These add up to zero, and the overlap chain leaves the last one out.
"""

import math

import numpy as np

from sgdcurves.kernels.rule import Rule, every_example
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import Floats, Learner, Measurement, State
from sgdcurves.models.gaussian_start import gaussian_start
from sgdcurves.models.softmax import sampler
from sgdcurves.models.softmax.measure import error_and_loss
from sgdcurves.models.softmax.order import raw_overlaps
from sgdcurves.models.softmax.update import cross_entropy
from sgdcurves.optimizer import SGD
from sgdcurves.theory.boundary_layer import SOFTNESS, gap_density


class SoftmaxLearner(Learner):
    def __init__(self, classes: int, dim: int, sgd: SGD, skip: bool) -> None:
        self.dim, self.teachers, self.students = dim, classes, classes
        self.free_students = classes - 1
        self._sgd, self._skip = sgd, skip
        self._mean_students: dict[int, tuple[float, float]] = {}

    def rule(self) -> Rule:
        draw = sampler.near_boundaries if self._skip else every_example
        return Rule(cross_entropy.address, draw.address, np.array([sampler.MARGIN]))

    def start(self, seed: int) -> State:
        classes, rng = self.teachers, numpy_generator(seed, Stream.START)
        independent = gaussian_start(classes - 1, classes, self.dim, rng)
        centring = np.linalg.cholesky(np.eye(classes - 1) - 1 / classes)
        # The mean student is independent of the centred ones, and only two of its overlaps count.
        along = rng.standard_normal() / math.sqrt(self.dim)
        self._mean_students[seed] = along, along**2 + rng.chisquare(self.dim - 1) / self.dim
        return State(*(self._with_last(centring @ part) for part in independent))

    def measure(self, seed: int, state: State) -> Measurement:
        classes = self.teachers
        overlaps, factor = (self._with_last(part) for part in state)
        alignment = np.trace(overlaps) / (classes - 1)
        # Summing the deviations keeps Δ exact where Q − D² would have no digits left.
        off_axis = overlaps - alignment * (np.eye(classes) - 1 / classes)
        residual = (np.square(off_axis).sum() + np.square(factor).sum()) / (classes - 1)
        return {
            **error_and_loss(overlaps, factor, alignment, residual, seed),
            "alignment": alignment,
            "residual": residual,
            **raw_overlaps(classes, alignment, residual, *self._mean_students[seed]),
        }

    def active_students(self, alpha: Floats) -> Floats:
        return np.minimum(self.students, 1 + np.exp(np.minimum(self._rivals(alpha), 10.0)))

    def kept_share(self, alpha: Floats) -> Floats:
        return -np.expm1(-self._rivals(alpha))

    def _rivals(self, alpha: Floats) -> Floats:
        """The gap τ, in units of the typical gap, if D follows the one-third law."""
        if not self._skip:
            return np.full(alpha.shape, np.inf)
        density = gap_density(self.teachers)
        drive = 1.5 * density / self.free_students * SOFTNESS * self._sgd._schedule.integral(alpha)
        return density * sampler.MARGIN / np.cbrt(drive + 1e-9)

    def _with_last(self, rows: Floats) -> Floats:
        free = rows[: self.free_students]
        return np.vstack([free, -free.sum(axis=0)])
