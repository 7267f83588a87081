"""What the models with a matrix of overlaps share."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.models.base import Curves, Learner, Model, Scales, State
from sgdcurves.models.overlaps import Frame, checked_layout
from sgdcurves.optimizer import Optimizer


class OverlapModel(Model):
    """A model with `students`, `teachers`, `dim`, `teacher_overlap` and `init`."""

    students: int
    teachers: int
    dim: int
    init: Any
    spectrum: Any

    @cached_property
    def variances(self) -> Floats | None:
        return None if self.spectrum is None else np.array(self.spectrum)

    def check_layout(self) -> None:
        checks.assign(self, **checked_layout(self))
        _ = self.frame  # which refuses overlaps that no weights have

    @cached_property
    def frame(self) -> Frame:
        return Frame(self)

    @property
    def has_random_start(self) -> bool:
        return self.init == "gaussian" or self.spectrum is not None

    @property
    def scales(self) -> Scales:
        return Scales(max(self.students, self.teachers), spectrum=self.variances)

    @property
    def numbers_per_point(self) -> int:
        return self.students * (self.students + self.teachers)


class OverlapLearner(Learner):
    """It reports Q and M against the model's own teachers, and whatever `observe` adds."""

    def __init__(self, model: OverlapModel, sgd: Optimizer) -> None:
        self.sgd, self.dim, self.variances = sgd, model.dim, model.variances
        self.students, self.teachers, self._frame = model.students, model.teachers, model.frame
        self.measures_by_seed = self.variances is not None
        self._mixings: dict[int, Floats] = {}

    @abstractmethod
    def observe(self, q: Floats, m: Floats, p: Floats, scalars: Floats) -> Curves:
        """Further variables, for a stack of states."""

    def mixing(self, seed: int) -> Floats:
        """What turns the orthonormal fields into the teachers' own."""
        if self.variances is None:
            return self._frame.mixing
        if seed not in self._mixings:
            teachers = self.placed(seed).teachers
            along = teachers * self.variances**0.5 @ self.directions(teachers)[0].T
            self._mixings[seed] = self._frame.mixing @ along
        return self._mixings[seed]

    def own_teachers(self, teachers: Floats) -> Floats:
        return self._frame.mixing @ teachers

    def start(self, seed: int) -> State:
        return self._frame.start(seed)

    def measure_stack(self, seed: int, states: State, scalars: Floats) -> Curves:
        rows, mixing = np.concatenate(states, axis=-1), self.mixing(seed)
        q, m = rows @ rows.swapaxes(-1, -2), states.overlaps @ mixing.T
        p = self._frame.teacher_overlap if self.variances is None else mixing @ mixing.T
        return self.observe(q, m, p, scalars) | {"Q": q, "M": m}
