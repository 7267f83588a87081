"""The softmax model as the engines see it.

Except under the squared loss and on the sphere, adding one vector to every student changes
nothing. The engines then train the centred students. These add up to zero, and the overlap chain
leaves the last one out.
"""

import math
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import as_bits, spread
from sgdcurves.kernels.memory import Pointer, load, shifted, vectors
from sgdcurves.kernels.rule import BATCH_ROOM, Rule, Sampler, every_example, shortlist
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.kernels.vector_math import maximum
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models.base import (
    Curves,
    Form,
    Learner,
    Measurement,
    Placed,
    State,
    TrainingSet,
    gaussian_start,
    orthonormal,
)
from sgdcurves.models.softmax import sampler, wide
from sgdcurves.models.softmax.boundary_layer import SOFTNESS, gap_density
from sgdcurves.models.softmax.closure_table import lost_drive
from sgdcurves.models.softmax.measure import error_and_loss, has_raw_overlaps, raw_overlaps
from sgdcurves.models.softmax.update import (
    CRITERIA,
    HARD,
    any_criterion,
    cross_entropy,
    row_cross_entropy,
)
from sgdcurves.optimizer import Optimizer

if TYPE_CHECKING:
    from sgdcurves.models.softmax.model import Softmax

_WORD = 64
# The draws of a rough measurement, and how many of its standard errors leave no doubt.
_ROUGH_DRAWS, _SURE = (288, 3168), 8.0


class SoftmaxLearner(Learner):
    quietens = True
    _expected: tuple[Floats, Floats] | None = None

    def __init__(self, model: "Softmax", sgd: Optimizer, skip: bool) -> None:
        self.dim, self.teachers, self.students = model.dim, model.classes, model.classes
        self.variances, self.sgd, self._model = model.variances, sgd, model
        self._centred = model.criterion != "squared" and not sgd.spherical
        # Otherwise even an easy example has a gradient, moves a velocity or decays the weights.
        easy_is_free = model.has_clean_labels and not model.label_smoothing and self._centred
        self.skips = skip and easy_is_free and sgd.is_plain
        self.may_round = skip
        self._lost_drive = lost_drive(model.classes, model.label_noise, model.temperature)
        self._inverse_temperature = 1 / model.teacher_temperature if model.temperature else HARD
        self._mean_students: dict[int, tuple[float, float]] = {}
        self._mixing = cache(self._field_mixing)

    @property
    def free_students(self) -> int:
        return self.students - self._centred

    def rule(self, seed: int) -> Rule:
        model, margin = self._model, sampler.MARGIN if self.skips else math.inf
        if (mixing := self._mixing(seed)) is not None:
            numbers = np.array([margin, np.linalg.norm(mixing, 2) ** 2, *mixing.ravel()])
            draw = Sampler(sampler.correlated_fields.address, numbers)
        elif self.skips:
            draw = Sampler(
                sampler.near_boundaries.address, np.array([margin, *wide.envelope(self.teachers)])
            )
        else:
            draw = every_example()
        if (
            model.criterion == "cross-entropy"
            and model.has_clean_labels
            and not model.label_smoothing
        ):
            is_wide = self.skips and self.teachers >= wide.FEWEST_CLASSES
            return Rule(
                cross_entropy,
                draw,
                row_signal=row_cross_entropy,
                shortlist=near_the_top,
                own_batch=wide.near_classes if is_wide else 0,
                weighted=self.skips,
            )
        labels = model.label_noise, self._inverse_temperature
        settings = np.array([*labels, CRITERIA.index(model.criterion), model.label_smoothing])
        return Rule(
            any_criterion,
            draw,
            settings,
            noisy=not model.has_clean_labels,
            shortlist=near_the_top,
            weighted=self.skips,
        )

    def tensor_form(self, seed: int) -> Form:
        model = self._model
        labels = model.label_noise, model.temperature
        return Form("classifier", (model.criterion, model.label_smoothing, *labels))

    def start(self, seed: int) -> State:
        state, self._mean_students[seed] = self._drawn_start(seed)
        return state

    def _drawn_start(self, seed: int) -> tuple[State, tuple[float, float]]:
        """The state, and the mean student's overlap and squared length, times K."""
        classes, rng = self.teachers, numpy_generator(seed, Stream.START)
        if self._model.init == "zero":
            return State(np.zeros((classes, classes)), np.zeros((classes, 0))), (0.0, 0.0)
        if not self._centred:
            return super().start(seed), (math.nan, math.nan)
        independent = gaussian_start(classes - 1, classes, self.dim, rng)
        # The mean student is independent of the centred ones, and only two of its overlaps count.
        along = rng.standard_normal() / math.sqrt(self.dim)
        mean = along, along**2 + rng.chisquare(self.dim - 1) / self.dim
        return State(*(self._whole(_centred(part)) for part in independent)), mean

    def placed(self, seed: int, state: State | None = None) -> Placed:
        if self.variances is None:
            return super().placed(seed, state)
        rng = numpy_generator(seed, Stream.START)
        students, directions = rng.standard_normal((2, self.teachers, self.dim))
        students = (students - self._centred * students.mean(axis=0)) / math.sqrt(self.dim)
        return Placed(students * (self._model.init != "zero"), orthonormal(directions))

    def directions(self, teachers: Floats) -> tuple[Floats, Floats]:
        if self.variances is None:
            return teachers, teachers
        basis = teachers * np.sqrt(self.variances)
        return basis, basis[:-1] - basis[-1]

    def _field_mixing(self, seed: int) -> Floats | None:
        if self.variances is None:
            return None
        basis, _ = self.directions(self.placed(seed).teachers)
        return np.transpose(np.linalg.qr(basis.T, mode="r"))

    def measure_stack(self, seed: int, states: State, scalars: Floats) -> Curves:
        return self._measured(seed, states)

    def on_training_set(
        self, seed: int, rows: TrainingSet, t: Floats, scalars: Floats
    ) -> Measurement:
        model, is_label = (
            self._model,
            np.eye(self.teachers, dtype=bool)[rows.first_signal.argmax(1)],
        )
        target = (1 - model.label_smoothing) * is_label + model.label_smoothing / self.teachers
        if model.criterion == "hinge":
            losses = np.maximum(1 - t[is_label] + np.where(is_label, -np.inf, t).max(axis=1), 0)
        elif model.criterion == "squared":
            losses = np.square(t - target).sum(axis=1) / 2
        else:
            losses = special.logsumexp(t, axis=1) - (target * t).sum(axis=1)
        is_top = t == t.max(axis=1, keepdims=True)  # a tie is a guess
        right = is_top[is_label] / is_top.sum(axis=1)
        return {"train_error": 1 - right.mean(), "train_loss": losses.mean()}

    def estimate(self, seed: int, states: State, variable: str, value: float) -> Floats:
        """Measure each state only as precisely as tells on which side of the value it lies."""
        values, near = np.empty(len(states.overlaps)), np.arange(len(states.overlaps))
        for draws in (0,) if variable.endswith("_stderr") else (*_ROUGH_DRAWS, 0):
            found = self._measured(seed, State(*(part[near] for part in states)), draws)
            values[near], stderr = found[variable], found.get(f"{variable}_stderr", 0.0)
            near = near[np.abs(found[variable] - value) < _SURE * stderr]
            if not near.size:
                break
        return values

    def _measured(self, seed: int, states: State, only: int = 0) -> Curves:
        classes, mixing = self.teachers, self._mixing(seed)
        raw = State(*(self._whole(part) for part in states))
        states = State(*(part - part.mean(axis=1, keepdims=True) for part in raw))
        # Summing the deviations keeps Δ exact where Q − D² would have no digits left.
        if mixing is None:
            alignment = np.einsum("naa->n", states.overlaps) / (classes - 1)
            deviation = states.overlaps + alignment[:, None, None] / classes
            np.einsum("naa->na", deviation)[:] -= alignment[:, None]
        else:  # in an orthonormal basis of the teachers' span
            along, teachers = states.overlaps @ mixing, mixing - mixing.mean(axis=0)
            teachers *= math.sqrt((classes - 1) / np.square(teachers).sum())
            alignment = np.einsum("nab,ab->n", along, teachers) / (classes - 1)
            deviation = along - alignment[:, None, None] * teachers
        inside, outside = (np.einsum("nab,nab->n", one, one) for one in (deviation, states.factor))
        residual = (inside + outside) / (classes - 1)
        logits = states if self._centred else raw
        found = self._error_and_loss(seed, logits, alignment, residual, only)
        found |= {"alignment": alignment, "residual": residual}
        if has_raw_overlaps(self._model, self.sgd):
            if seed not in self._mean_students:
                self.start(seed)
            found |= raw_overlaps(classes, alignment, residual, *self._mean_students[seed])
        return found

    def _error_and_loss(
        self, seed: int, states: State, alignment: Floats, residual: Floats, only: int
    ) -> Curves:
        model, mixing = self._model, self._mixing(seed)
        steepness = np.maximum(alignment, 0.0) / (1.5 + 1.5 * np.sqrt(residual))
        plain_labels = model.has_clean_labels and not model.label_smoothing
        if model.criterion == "cross-entropy" and mixing is None:
            found = error_and_loss(states, steepness, seed, may_round=self.may_round, only=only)
            # Exact for independent teacher fields. To this loss, smoothing is label noise.
            lost = self._lost_drive + model.label_smoothing * (self._whole_drive - self._lost_drive)
            return found | {"loss": found["loss"] + alignment * lost}
        other = None if plain_labels and model.criterion != "squared" else self._sampled_loss
        hinge = model.criterion == "hinge"
        return error_and_loss(states, steepness, seed, mixing, hinge, other, self.may_round, only)

    @cached_property
    def _whole_drive(self) -> float:
        return lost_drive(self.teachers, 1.0, 0.0) if self._model.label_smoothing else 0.0

    def _sampled_loss(self, u: Floats, signal: Floats, noise: Floats, clean: Floats) -> Floats:
        """Each draw's loss, averaged over its label."""
        model, soft = self._model, special.softmax(self._inverse_temperature * u, axis=0)
        chances = (1 - model.label_noise) * soft + model.label_noise / self.teachers
        smoothing, logits = model.label_smoothing, signal + noise
        if model.criterion == "hinge":
            second, best = np.partition(logits, -2, axis=0)[-2:]
            margins = logits - np.where(logits == best, second, best)
            return (chances * np.maximum(1 - margins, 0.0)).sum(axis=0)
        target = (1 - smoothing) * chances + smoothing / self.teachers
        if model.criterion == "squared":
            length = (1 - smoothing) ** 2 + smoothing * (2 - smoothing) / self.teachers
            both = signal**2 + noise**2 - 2 * target * signal  # for the two signs of the noise
            return (both.sum(axis=0) + length) / 2
        top = signal[u.argmax(axis=0), np.arange(u.shape[1])]
        return clean + top - (target * signal).sum(axis=0)

    def active_students(self, alpha: Floats) -> Floats:
        return np.minimum(self.students, 1 + np.exp(np.minimum(self._rivals(alpha), 10.0)))

    def kept_share(self, alpha: Floats) -> Floats:
        return -np.expm1(-self._rivals(alpha))

    def expect(self, alpha: Floats, curves: Curves) -> None:
        reach = (sampler.MARGIN + 4 * np.sqrt(curves["residual"])) / (curves["alignment"] + 1e-9)
        self._expected = (alpha, reach) if reach.size == alpha.size else None

    def _rivals(self, alpha: Floats) -> Floats:
        """The gap τ, in units of the typical gap, if D follows the one-third law."""
        if not self.skips:
            return np.full(alpha.shape, np.inf)
        density = gap_density(self.teachers)
        if self._expected is not None:
            return density * np.interp(alpha, *self._expected)
        drive = 1.5 * density / self.free_students * SOFTNESS * self.sgd.schedule.integral(alpha)
        return density * sampler.MARGIN / np.cbrt(drive * self._model.mean_variance + 1e-9)

    def _whole(self, rows: Floats) -> Floats:
        if rows.shape[-2] == self.students:
            return rows
        return np.concatenate([rows, -rows.sum(axis=-2, keepdims=True)], axis=-2)


def _centred(rows: Floats) -> Floats:
    """The Cholesky factor of 1 − 1/K times K − 1 independent rows: all but one of K centred."""
    left = np.arange(len(rows), 0, -1.0)[:, None]
    shares = rows / np.sqrt(left * (left + 1))
    return (left + 1) * shares - shares.cumsum(axis=0)


@shortlist
def near_the_top(
    fields: Pointer,
    teachers: int,
    reach: float,
    place: int,
    marks: Pointer,
    u: Pointer,
    students: Pointer,
    their_fields: Pointer,
) -> int:
    if place == 0:
        _mark_within_reach(fields, teachers, reach, marks)
    return _list_marked(shifted(marks, place), u, teachers, students, their_fields)


@inline
def _mark_within_reach(fields: Pointer, teachers: int, reach: float, marks: Pointer) -> None:
    """For eight examples, set a bit for each teacher field within `reach` of the largest."""
    lowest = load(fields, 0)
    for b in range(1, teachers):
        lowest = maximum(lowest, load(fields, b * BATCH_ROOM))
    lowest -= reach
    for first in range(0, teachers, _WORD):
        word = as_bits(spread(0.0))
        for b in range(min(first + _WORD, teachers) - 1, first - 1, -1):
            word = word + word + (as_bits(lowest - load(fields, b * BATCH_ROOM)) >> 63)
        vectors(marks)[first // _WORD] = word


@inline
def _list_marked(marks: Pointer, u: Pointer, size: int, found: Pointer, values: Pointer) -> int:
    """List the places and fields of one example's marks, and count them."""
    count = 0
    for first in range(0, size, _WORD):
        word = marks[first // _WORD * WIDTH]
        while word:
            place = first + np.int64(trailing_zeros(word))
            found[count], values[count] = place, u[place]
            word, count = word & (word - np.uint64(1)), count + 1
    return count
