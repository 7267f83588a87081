"""What the models with a matrix of overlaps share."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.models.base import Learner, Measurement, Model, Report, State
from sgdcurves.models.overlaps import Frame, checked_layout
from sgdcurves.optimizer import SGD

if TYPE_CHECKING:
    from sgdcurves.kernels.rule import Rule
    from sgdcurves.theory.overlap_flow import Moments


class FramedModel(Model):
    """A model with `students`, `teachers`, `dim`, `teacher_overlap` and `init`."""

    students: int
    teachers: int
    init: Any

    def _check_layout(self) -> None:
        checks.assign(self, **checked_layout(self))
        _ = self._frame  # which refuses overlaps that no weights have

    @cached_property
    def _frame(self) -> Frame:
        return Frame(self)

    @property
    def _has_random_start(self) -> bool:
        return self.init == "gaussian"

    @property
    def _numbers_per_point(self) -> int:
        return self.students * (self.students + self.teachers)

    def _follow(
        self,
        moments: "Moments",
        sgd: SGD,
        alpha: Floats,
        terms: str,
        seed: int,
        report: Report,
        **options: Any,
    ) -> dict[str, Floats]:
        """Q and M at each α, from this seed's start."""
        from sgdcurves.theory.optimiser_limit import limit_of
        from sgdcurves.theory.overlap_flow import follow_overlaps

        (overlaps, factor), limit = self._frame.start(seed), limit_of(sgd, terms)
        path = follow_overlaps(
            moments, overlaps, factor @ factor.T, sgd._schedule, limit, alpha, report, **options
        )
        return self._frame.q_and_m(*path)


class FramedLearner(Learner):
    def __init__(
        self,
        model: FramedModel,
        sgd: SGD,
        rule: "Callable[[], Rule]",
        observe: Callable[[Floats, Floats], Measurement],
    ) -> None:
        self.sgd, self.dim, self.teachers = sgd, model.dim, model.teachers
        self.students = self.free_students = model.students
        self._frame, self._rule, self._observe = model._frame, rule, observe

    def rule(self, seed: int) -> "Rule":
        return self._rule()

    def start(self, seed: int) -> State:
        return self._frame.start(seed)

    def measure(self, seed: int, state: State) -> Measurement:
        found = self._frame.q_and_m(state.overlaps, state.factor @ state.factor.T)
        return self._observe(found["Q"], found["M"]) | found
