"""Solving a model with a matrix of overlaps, and judging how far the curve can be trusted."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Curves, Model
from sgdcurves.models.course import Course, Solution
from sgdcurves.models.framed import FramedLearner, FramedSettings
from sgdcurves.models.framed_start import Beginning, beginning
from sgdcurves.models.overlaps import Overlaps
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import ode, overlap_checks
from sgdcurves.theory.ode import limit_of
from sgdcurves.theory.overlap_flow import Moments, OverlapFlow, Parts, Point
from sgdcurves.theory.overlap_path import Effort, Tracer
from sgdcurves.theory.sampled_moments import SampledMoments, Signal

MAX_SAMPLED_FIELDS = 32
_MAIN, _CHECKS = Effort(2**15, 0, 4e-4), [Effort(2**14, i, 1e-3) for i in (1, 2, 3)]
_ROUGH = Effort(2**13, 4, 2e-3)
_SAMPLING_ERROR = 2e-3  # in the overlaps: a start that is more nearly symmetric is not resolved
_HIGHEST_KURTOSIS = 0.1  # as a share of the examples in Adam's memory


class Theory(NamedTuple):
    """What a model gives to be solved."""

    start: Beginning
    signal: Signal
    exact: Moments | None  # without them, the signal's averages are sampled
    observe: Callable[[Point], Curves]  # for a stack
    dim: int
    scalar_rate: float = 1.0
    is_given: bool = False  # whether the user chose the start, which may then be a special one


class Placement(NamedTuple):
    """One seed's start and teachers."""

    start: Beginning
    mixing: Floats
    teacher_overlap: Floats

    def q_and_m(self, point: Point) -> Curves:
        return {"Q": point.q, "M": point.overlaps @ self.mixing.T}


def placement(model: FramedSettings, sgd: Optimizer, course: Course, scalars: Floats) -> Placement:
    """`scalars` are the origin's, or else the first ones."""
    assert isinstance(model, Model)
    mixing, overlap, learner = model.frame.mixing, model.frame.teacher_overlap, None
    if model.spectrum is not None:
        learner = cast(FramedLearner, model.learner(sgd, False))
        mixing = learner.mixing(course.seed)
        overlap = mixing @ mixing.T
    overlaps, factor = model.frame.start(course.seed)
    gram = factor @ factor.T
    if course.origin:
        overlaps = course.origin.point["M"] @ np.linalg.pinv(mixing.T, rcond=1e-7)
        gram = course.origin.point["Q"] - overlaps @ overlaps.T
    start = beginning(Point(overlaps, gram, scalars), learner, sgd, course)
    return Placement(start, mixing, overlap)


def is_given(model: FramedSettings, course: Course) -> bool:
    return isinstance(model.init, Overlaps) and not course.origin


def follow_model(theory: Theory, sgd: Optimizer, course: Course) -> Solution:
    tracer, first = _tracer(theory, sgd, course)
    flow, special = tracer.flow, theory.is_given and tracer.is_special(first)
    # The checks look between the user's times as well.
    times = np.union1d(course.alpha, overlap_checks.looks(course.begin, course.alpha[-1]))
    checked = special or not theory.exact

    def observed(states: Floats) -> Curves:
        return theory.observe(flow.point(flow.parts(states), mean=True))

    def side(state: Floats) -> float:
        assert course.stop is not None
        return course.stop({name: curve[0] for name, curve in observed(state[None]).items()})

    def report(share: float) -> None:
        course.report(share / (1 + checked))

    def from_nudged(size: float) -> Point:
        nudged = flow.packed(overlap_checks.nudged(flow.parts(first), size))
        return flow.point(flow.parts(tracer.follow(nudged, times, _ROUGH).states))

    states, stopped_at = tracer.follow(first, times, _MAIN, side if course.stop else None, report)
    times, kept, cut, cautions = times[: len(states)], len(states), "", []
    points, checks = flow.point(flow.parts(states)), []
    if kept and not theory.exact:
        checks = [tracer.follow(first, times, effort).states for effort in _CHECKS]
        others = [flow.point(flow.parts(check)) for check in checks]
        # All the sets of points may happen to break a symmetry the same way.
        if special or theory.dim > _SAMPLING_ERROR**-2:
            others += [from_nudged(_SAMPLING_ERROR), from_nudged(-_SAMPLING_ERROR)]
        kept, cut = overlap_checks.last_good(times, points, others, special)
    if kept and special:
        other = from_nudged(theory.dim**-0.5)  # as SGD's own noise soon moves it
        cautions += overlap_checks.on_a_ridge(times[:kept], points, other, theory.dim)
    if kept and "squares" in (parts := flow.parts(states[:kept])):
        cautions += _rare_signals(theory.signal, sgd, times[:kept], flow.point(parts))
    asked = np.flatnonzero(np.isin(times[:kept], course.alpha))
    # The start is read too: it gives the shapes where no time was reached.
    whole = observed(np.vstack([first, states[asked]]))
    curves, ended = {name: curve[1:] for name, curve in whole.items()}, not cut and stopped_at
    reached = flow.parts(states[-1]) if asked.size == course.alpha.size else {}
    solution = Solution(curves, state=reached, cautions=tuple(cautions), cut=cut)
    solution = solution._replace(stopped_at=None if ended is False else stopped_at)
    if not checks:
        return solution
    rivals = [observed(np.vstack([first, check[asked[asked < len(check)]]])) for check in checks]
    accuracies = {name: overlap_checks.accuracy(whole, rivals, name) for name in whole}
    attributes = {name: {"accuracy": value} for name, value in accuracies.items()}
    return solution._replace(attributes=attributes)


def _tracer(theory: Theory, sgd: Optimizer, course: Course) -> tuple[Tracer, Floats]:
    """What follows the flow, and its first state."""
    assert sgd.limit is not None
    first, (students, teachers) = dict(theory.start.parts), theory.start.parts["m"].shape[1:]
    if not theory.exact and students + teachers > MAX_SAMPLED_FIELDS:
        raise UnsupportedError(
            f"students + teachers is {students + teachers}, past the limit of "
            f"{MAX_SAMPLED_FIELDS} for a sampled ODE; use simulate"
        )
    limit = limit_of(sgd, course.terms, course.began)._replace(memory=sgd.limit.memory / theory.dim)
    build: Callable[[Parts], OverlapFlow] = partial(
        OverlapFlow, modes=theory.start.modes, sgd=sgd, limit=limit, scalar_rate=theory.scalar_rate
    )
    if limit.memory and "squares" not in first:
        point, moments = build(first).point(first), theory.exact
        if moments is None:
            moments = SampledMoments(theory.signal, students, _MAIN.points, 0)
            moments.tune(course.begin, point)
        first["squares"] = build(first).squares(moments(course.begin, point, True))
    flow = build(first)
    moments_or_signal: Any = theory.exact or theory.signal
    return Tracer(flow, moments_or_signal, sgd.schedule, course.begin), flow.packed(first)


@ode.quietly()
def _rare_signals(signal: Signal, sgd: Optimizer, times: Floats, points: Point) -> list[str]:
    """A caution, if Adam's second moment rests on a few examples."""
    assert sgd.limit is not None
    moments = SampledMoments(signal, points.gram.shape[1], 2**13, 0)
    for i in np.unique(np.linspace(0, times.size - 1, 12).astype(int)):
        kurtosis = moments.kurtosis(float(times[i]), Point(*(part[i] for part in points)))
        if kurtosis > _HIGHEST_KURTOSIS * sgd.limit.memory:
            return [
                f"By alpha = {times[i]:.3g} about one example in {kurtosis:.3g} carries the "
                f"gradient, and Adam's second moment remembers only {sgd.limit.memory:.3g}: the "
                "theory may be off, so raise the second beta or the batch, or use simulate."
            ]
    return []
