"""Solving a model with a matrix of overlaps, and judging how far the curve can be trusted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.kernels.twins import find_twins, made_exact
from sgdcurves.models.base import Course, Curves, Learner, Run, Solution
from sgdcurves.models.overlap_model import OverlapLearner, OverlapModel
from sgdcurves.models.overlaps import Overlaps
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import ode, overlap_checks
from sgdcurves.theory.ode import limit_of
from sgdcurves.theory.overlap_flow import (
    WEIGHTS,
    Modes,
    Moments,
    OverlapFlow,
    Parts,
    Point,
    isotropic,
    on_sphere,
)
from sgdcurves.theory.overlap_path import Effort, Tracer
from sgdcurves.theory.sampled_moments import SampledMoments, Signal
from sgdcurves.theory.spectrum import bins_of

MAX_SAMPLED_FIELDS = 32
_MAIN, _CHECKS = Effort(2**15, 0, 4e-4), [Effort(2**14, i, 1e-3) for i in (1, 2, 3)]
_ROUGH = Effort(2**13, 4, 2e-3)
_SAMPLING_ERROR = 2e-3  # in the overlaps: a start that is more nearly symmetric is not resolved
_HIGHEST_KURTOSIS = 0.1  # as a share of the examples in Adam's memory

_BIN_RATIO, _MOST_BINS = 1.25, 32


class Beginning(NamedTuple):
    parts: dict[str, Floats]  # without `squares`, if they are to start at their present values
    modes: Modes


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


def placement(model: OverlapModel, sgd: Optimizer, course: Course, scalars: Floats) -> Placement:
    """`scalars` are the origin's, or else the first ones."""
    mixing, overlap, learner = model.frame.mixing, model.frame.teacher_overlap, None
    if model.spectrum is not None:
        learner = cast(OverlapLearner, model.learner(sgd, False))
        mixing = learner.mixing(course.seed)
        overlap = mixing @ mixing.T
    overlaps, factor = model.frame.start(course.seed)
    gram = factor @ factor.T
    if course.origin:
        overlaps = course.origin.point["M"] @ np.linalg.pinv(mixing.T, rcond=1e-7)
        gram = course.origin.point["Q"] - overlaps @ overlaps.T
    start = beginning(Point(overlaps, gram, scalars), learner, sgd, course)
    return Placement(start, mixing, overlap)


def is_given(model: OverlapModel, course: Course) -> bool:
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


def beginning(point: Point, learner: Learner | None, sgd: Optimizer, course: Course) -> Beginning:
    """`point` is the seed's start, or the origin's variables. A spectrum needs the `learner`."""
    origin, teachers = course.origin, point.overlaps.shape[1]
    run, modes = origin and origin.run, isotropic(teachers)
    parts = {"m": point.overlaps[None], "v": point.gram[None], "theta": point.scalars}
    if learner and sgd.spherical:
        raise UnsupportedError(
            "with a spectrum, Q is no length and there is no one sphere; leave one out"
        )
    if learner and not run:
        students, axes = learner.placed(course.seed)
        students = made_exact(students, find_twins(np.hstack(learner.start(course.seed))))
        run = Run((students, point.scalars), (students, point.scalars), None, axes)
    if run:
        parts, modes = _binned(run, teachers, learner)
    if origin and origin.state:
        parts = dict(origin.state)
    elif origin and run and run.squares and sgd.limit and sgd.limit.memory and not origin.is_fresh:
        age = (origin.alpha - origin.began) * run.teachers.shape[1] / sgd.limit.memory
        squares = np.append(run.squares[0].mean(axis=1) / modes.masses.sum(), run.squares[1])
        parts["squares"] = sgd.batch * squares / -math.expm1(-age)
    if origin and not origin.is_fresh:
        kept = {name: part for name, part in parts.items() if sgd.average or name in WEIGHTS}
        return Beginning(kept | {n: parts[n] for n in ["squares"] if n in parts}, modes)
    parts = {name: parts[name] for name in WEIGHTS}
    if sgd.spherical:
        if not np.diag(Point(parts["m"][0], parts["v"][0], point.scalars).q).all():
            raise InputError("a student that starts at zero is on no sphere; change init")
        parts = on_sphere(parts)
    if sgd.average:
        parts |= {f"mean_{name}": parts[name] for name in WEIGHTS} | {"x": parts["v"]}
    return Beginning(parts, modes)


def _binned(run: Run, teachers: int, learner: Learner | None) -> Beginning:
    """Each bin takes its own modes of these very weights, so Q, M and P start as the run's do."""
    rows, columns = np.vstack([run.weights[0], run.mean[0]]), run.weights[0].shape[1]
    basis = run.teachers if run.teachers.size else np.eye(teachers, columns)
    variances = np.ones(columns)
    if learner and learner.variances is not None:
        variances, basis = learner.variances, learner.directions(basis)[0]
    bins, found = bins_of(variances, _BIN_RATIO, _MOST_BINS), []
    for number in range(bins.max() + 1):
        own, axes = variances[bins == number], basis[:, bins == number]
        fields, share = rows[:, bins == number] * np.sqrt(own), axes @ axes.T
        m = fields @ np.linalg.pinv(axes, rcond=1e-6)
        rest = fields - m @ axes
        found.append((m, rest @ rest.T, own @ own / own.sum(), own.sum() / columns, share))
    m, v, *modes = map(np.array, zip(*found, strict=True))
    now, mean = slice(len(rows) // 2), slice(len(rows) // 2, None)
    parts = {"m": m[:, now], "v": v[:, now, now], "theta": run.weights[1], "x": v[:, now, mean]}
    parts |= {"mean_m": m[:, mean], "mean_v": v[:, mean, mean], "mean_theta": run.mean[1]}
    return Beginning(parts, Modes(*modes))
