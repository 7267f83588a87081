"""The softmax model as the engines see it.

Adding one vector to every student changes no probability, so the engines train the centred
students. These add up to zero, and the overlap chain leaves the last one out.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.kernels.rule import Rule, every_example
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import Learner, Measurement, State
from sgdcurves.models.gaussian_start import gaussian_start
from sgdcurves.models.softmax import sampler
from sgdcurves.models.softmax.measure import error_and_loss
from sgdcurves.models.softmax.order import has_raw_overlaps, raw_overlaps
from sgdcurves.models.softmax.update import cross_entropy, noisy_cross_entropy, row_cross_entropy
from sgdcurves.optimizer import SGD
from sgdcurves.theory.boundary_layer import SOFTNESS, gap_density
from sgdcurves.theory.closure_table import lost_drive

if TYPE_CHECKING:
    from sgdcurves.models.softmax.model import Softmax


class SoftmaxLearner(Learner):
    def __init__(self, model: "Softmax", sgd: SGD, skip: bool) -> None:
        self.dim, self.teachers, self.students = model.dim, model.classes, model.classes
        self.free_students, self.variances, self.sgd = model.classes - 1, model._variances, sgd
        # An easy example may carry a wrong label, and any step moves a velocity or decays weights.
        self.skips = skip and model._has_clean_labels and sgd._options.keys() <= {"average"}
        self._model = model
        self._lost_drive = lost_drive(model.classes, model.label_noise, model._temperature)
        self._coldness = 1 / model.teacher_temperature if model._temperature else 1e200
        self._mean_students: dict[int, tuple[float, float]] = {}
        self._mixings: dict[int, Floats] = {}

    def rule(self, seed: int) -> Rule:
        clean, margin = self._model._has_clean_labels, sampler.MARGIN if self.skips else math.inf
        settings = [self._model.label_noise, self._coldness, margin]
        draw = sampler.near_boundaries if self.skips else every_example
        if self.variances is not None:
            draw, mixing = sampler.correlated_fields, self._mixings[seed]
            settings += [float(np.linalg.norm(mixing, 2)) ** 2, *mixing.ravel()]
        numbers = np.array(settings)
        if not clean:
            return Rule(noisy_cross_entropy.address, draw.address, numbers, noisy=True)
        return Rule(cross_entropy.address, draw.address, numbers, False, row_cross_entropy.address)

    def start(self, seed: int) -> State:
        classes, rng = self.teachers, numpy_generator(seed, Stream.START)
        independent = gaussian_start(classes - 1, classes, self.dim, rng)
        centring = np.linalg.cholesky(np.eye(classes - 1) - 1 / classes)
        # The mean student is independent of the centred ones, and only two of its overlaps count.
        along = rng.standard_normal() / math.sqrt(self.dim)
        self._mean_students[seed] = along, along**2 + rng.chisquare(self.dim - 1) / self.dim
        return State(*(self._with_last(centring @ part) for part in independent))

    def explicit_start(self, seed: int) -> tuple[Floats, Floats]:
        assert self.variances is not None
        rng, scale = numpy_generator(seed, Stream.START), np.sqrt(self.variances)
        students, directions = rng.standard_normal((2, self.teachers, self.dim))
        basis, triangle = np.linalg.qr(directions.T)
        teachers = (basis * np.sign(np.diag(triangle))).T * scale
        self._mixings[seed] = np.transpose(np.linalg.qr(teachers.T, mode="r"))
        return (students - students.mean(axis=0)) * scale / math.sqrt(self.dim), teachers

    def measure(self, seed: int, state: State) -> Measurement:
        classes, mixing = self.teachers, self._mixings.get(seed)
        state = State(*(self._with_last(part) for part in state))
        # The students and the centred teachers, in an orthonormal basis of the teachers' span.
        along, teachers = state.overlaps, np.eye(classes) - 1 / classes
        if mixing is not None:
            along, teachers = along @ mixing, teachers @ mixing
            teachers *= math.sqrt((classes - 1) / np.square(teachers).sum())
        alignment = float(np.vdot(along, teachers)) / (classes - 1)
        # Summing the deviations keeps Δ exact where Q − D² would have no digits left.
        deviations = np.square(along - alignment * teachers).sum() + np.square(state.factor).sum()
        residual = deviations / (classes - 1)
        steepness = max(alignment, 0.0) / (1.5 + 1.5 * math.sqrt(residual))
        if mixing is None:
            found = error_and_loss(state, steepness, seed)
            found["loss"] += alignment * self._lost_drive  # exact for independent teacher fields
        else:
            added = None if self._model._has_clean_labels else self._loss_from_labels
            found = error_and_loss(state, steepness, seed, mixing, added)
        found |= {"alignment": alignment, "residual": residual}
        if has_raw_overlaps(self._model, self.sgd):
            found |= raw_overlaps(classes, alignment, residual, *self._mean_students[seed])
        return found

    def _loss_from_labels(self, u: Floats, logits: Floats) -> Floats:
        """How far the drawn label's logit lies below the clean label's, on average."""
        noise, soft = self._model.label_noise, special.softmax(self._coldness * u, axis=0)
        drawn = (1 - noise) * (soft * logits).sum(axis=0) + noise * logits.mean(axis=0)
        return logits[u.argmax(axis=0), np.arange(u.shape[1])] - drawn

    def active_students(self, alpha: Floats) -> Floats:
        return np.minimum(self.students, 1 + np.exp(np.minimum(self._rivals(alpha), 10.0)))

    def kept_share(self, alpha: Floats) -> Floats:
        return -np.expm1(-self._rivals(alpha))

    def _rivals(self, alpha: Floats) -> Floats:
        """The gap τ, in units of the typical gap, if D follows the one-third law."""
        if not self.skips:
            return np.full(alpha.shape, np.inf)
        density = gap_density(self.teachers)
        drive = 1.5 * density / self.free_students * SOFTNESS * self.sgd._schedule.integral(alpha)
        return density * sampler.MARGIN / np.cbrt(drive * self._model._mean_variance + 1e-9)

    def _with_last(self, rows: Floats) -> Floats:
        free = rows[: self.free_students]
        return np.vstack([free, -free.sum(axis=0)])
