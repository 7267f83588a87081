"""The settings of a user's own rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import ALL_OPTIONS, Learner, Report, Solution, Support
from sgdcurves.models.custom.compiled import CompiledSignal
from sgdcurves.models.custom.moments import sampled_moments
from sgdcurves.models.framed import FramedLearner, FramedModel
from sgdcurves.models.overlaps import layout_settings
from sgdcurves.optimizer import SGD

MAX_FIELDS = 32
_RTOL = 1e-4  # below the sampling error, and loose enough for a rule with jumps
_RESERVED = {
    *("Q", "M", "alpha", "seed", "rate", "examples", "student", "teacher", "other_student"),
    *("signal", "students", "teachers", "dim", "teacher_overlap", "init", "metrics", "lr"),
    *ALL_OPTIONS,
}


@dataclass(frozen=True)
class Custom(FramedModel):
    """Any rule J += (lr/√dim)·g·ξ on standard normal inputs, where g depends only on the fields.

    Args:
        signal: `signal(teacher_fields, student_fields, noise, out)` writes g into `out`, which
            starts at zero. The fields and `out` are NumPy vectors, and `noise` is one standard
            normal. numba compiles the function, so it may use `math`, NumPy and loops.
        students, teachers, dim, teacher_overlap, init: As in `Committee`.
        metrics: Further variables for the result: a name for each function `f(Q, M, P)` that
            returns a number.
    """

    signal: Callable[..., None]
    students: int
    teachers: int
    dim: int
    teacher_overlap: Any = None
    init: Any = "gaussian"
    metrics: Mapping[str, Callable[[Floats, Floats, Floats], float]] | None = None

    _support = Support({"simulate": ALL_OPTIONS, "solve": ALL_OPTIONS}, ("overlaps", "weights"))

    def __post_init__(self) -> None:
        self._check_layout()
        if not isinstance(self.metrics, Mapping | None):
            raise InputError('metrics must be a dict of functions, such as {"error": f}')
        checks.assign(self, metrics=dict(self.metrics or {}))
        for name in self.metrics or {}:
            if not (isinstance(name, str) and name.isidentifier()) or name in _RESERVED:
                raise InputError(
                    f"a metric cannot be called {checks.shown(name)}; choose another name"
                )
        overlaps, factor = self._frame.start(0)
        self._observe(*self._frame.q_and_m(overlaps, factor @ factor.T).values())
        _ = self._compiled  # so that a rule that cannot be compiled is refused here

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> CompiledSignal:
        return CompiledSignal(self.signal, self.students, self._frame.mixing)

    def _settings(self) -> dict[str, Any]:
        own = {"signal": getattr(self.signal, "__name__", ""), "metrics": list(self.metrics or {})}
        return {"kind": "custom", **layout_settings(self), **own}

    def _observe(self, q: Floats, m: Floats) -> dict[str, float]:
        found = {}
        for name, metric in (self.metrics or {}).items():
            try:
                value = metric(q.copy(), m.copy(), self._frame.teacher_overlap.copy())
                found[name] = float(np.asarray(value).item())
            except Exception as error:
                raise InputError(
                    f"the metric {name} must take (Q, M, P) and return one number, but raised "
                    f"{type(error).__name__}: {error}"
                ) from error
        return found

    def _learner(self, sgd: SGD, skip: bool) -> Learner:
        rule = self._compiled.rule()  # compiled here, so that the threads do not each do it
        return FramedLearner(self, sgd, lambda: rule, self._observe)

    def _solve(self, sgd: SGD, alpha: Floats, terms: str, seed: int, report: Report) -> Solution:
        """Solve with two independent sets of points: their mean, and their gap as its accuracy."""
        if self.students + self.teachers > MAX_FIELDS:
            raise UnsupportedError(
                f"students + teachers is {self.students + self.teachers}, past the limit of "
                f"{MAX_FIELDS} for a sampled ODE; use simulate"
            )

        def solved(scramble: int) -> dict[str, Floats]:
            def tell(share: float) -> None:
                report((scramble + share) / 2)

            moments = sampled_moments(self._compiled, self.students, self.teachers, scramble)
            found = self._follow(moments, sgd, alpha, terms, seed, tell, rtol=_RTOL, smooth=False)
            points = list(map(self._observe, *found.values()))
            names = self.metrics or {}
            return {name: np.array([point[name] for point in points]) for name in names} | found

        first, second = solved(0), solved(1)
        reached = min(len(first["Q"]), len(second["Q"]))
        curves = {name: (first[name][:reached] + second[name][:reached]) / 2 for name in first}
        gaps = {name: _largest_gap(first[name][:reached], curves[name]) for name in curves}
        each = ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items())
        note = f"The averages are sampled. Largest relative error, from two sets of points: {each}."
        return Solution(curves, (note,), {name: {"accuracy": gap} for name, gap in gaps.items()})


def _largest_gap(one: Floats, mean: Floats) -> float:
    """Over α, the largest distance from the mean relative to its size at that α."""
    axes = tuple(range(1, mean.ndim))
    size = np.maximum(np.abs(mean).max(axis=axes), 1e-300)
    return float((np.abs(one - mean).max(axis=axes) / size).max(initial=0.0))
