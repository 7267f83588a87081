"""Solving a model with a matrix of overlaps, and judging how far the curve can be trusted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Course, Curves, Learner, Report, Run, Solution
from sgdcurves.models.overlap_model import OverlapLearner, OverlapModel
from sgdcurves.models.overlaps import Overlaps
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import finite_size, ode, overlap_checks
from sgdcurves.theory.finite_size import Gap
from sgdcurves.theory.ode import limit_of
from sgdcurves.theory.overlap_flow import (
    WEIGHTS,
    Modes,
    OverlapFlow,
    Parts,
    Point,
    isotropic,
    on_sphere,
)
from sgdcurves.theory.overlap_noise import at_finite_dim, fluctuations
from sgdcurves.theory.overlap_path import MAIN, Beginning, Effort, Theory, Tracer
from sgdcurves.theory.sampled_moments import SampledMoments, quadratures
from sgdcurves.theory.spectrum import bins_of
from sgdcurves.theory.spread import refuse_without_spread, spreads

MAX_SAMPLED_FIELDS = 32
_CHECKS = [Effort(2**14, i, 1e-3) for i in (1, 2, 3)]
_SMOOTH = 1e-4  # the relative gap between two quadratures, past which the averages are sampled
_STOP_ERROR = 0.1
_SAMPLING_ERROR = 2e-3  # in the overlaps: a start that is more nearly symmetric is not resolved

_BIN_RATIO, _MOST_BINS = 1.25, 32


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


class _Traced(NamedTuple):
    """A path, and others that were solved with other points."""

    tracer: Tracer
    path: ode.Path
    rivals: list[Floats]
    kept: int  # the times up to which it can be trusted
    cut: str = ""


def follow_model(theory: Theory, sgd: Optimizer, course: Course) -> Solution:
    tracer, first = _tracer(theory, sgd, course)
    flow, begin, end = tracer.flow, course.begin, course.alpha[-1]
    if course.spread:
        refuse_without_spread(sgd, not theory.start.is_isotropic, first.size)
    # The checks look between the user's times as well.
    looks = overlap_checks.looks(begin, end), finite_size.looks(sgd, theory.dim, begin, end)
    times = np.union1d(course.alpha, np.concatenate(looks))

    def observed(states: Floats) -> Curves:
        return theory.observe(flow.point(flow.parts(states), mean=True))

    def side(state: Floats) -> float:
        assert course.stop is not None
        return course.stop({name: curve[0] for name, curve in observed(state[None]).items()})

    question = first, times, side if course.stop else None, course.report
    if theory.exact:
        path = tracer.follow(first, times, MAIN, *question[2:])
        traced = _Traced(tracer, path, [], len(path.states))
    else:
        traced = _by_quadrature(theory, tracer, *question) or _by_sampling(
            theory, tracer, *question
        )
    tracer, (states, stopped_at), rivals, kept, cut = traced
    times, states = times[:kept], states[:kept]
    asked = np.flatnonzero(np.isin(times, course.alpha))
    # The start is read too: it gives the shapes where no time was reached.
    whole = observed(np.vstack([first, states[asked]]))
    curves, attributes = {name: curve[1:] for name, curve in whole.items()}, {}
    cautions: list[str] = []
    others = [observed(np.vstack([first, one[asked[asked < len(one)]]])) for one in rivals]
    for name in whole if others else ():
        errors = overlap_checks.relative_errors(whole[name], [other[name] for other in others])
        curves[name], accuracy, own = overlap_checks.trusted(name, whole[name], errors)
        attributes[name], cautions = {"accuracy": accuracy}, cautions + own
    gaps: list[Gap] = []
    if kept and course.checked:
        gaps = at_finite_dim(theory, tracer, sgd, first, times, states)
    if course.spread:
        found, why = spreads(
            fluctuations(theory, tracer, first, observed), sgd.schedule, begin, course.alpha
        )
        curves |= {name: curve[: asked.size] for name, curve in found.items()}
        cautions += [why] * bool(why)
    reached = flow.parts(states[-1]) if asked.size == course.alpha.size else {}
    stopped_at = None if cut else stopped_at
    return Solution(curves, (), attributes, reached, stopped_at, tuple(cautions), cut, tuple(gaps))


@ode.quietly()
def _by_quadrature(
    theory: Theory, tracer: Tracer, first: Floats, times: Floats, stop: Any, report: Report
) -> _Traced | None:
    """None unless two quadratures give the same curve, as they do for a smooth rule."""
    point = tracer.flow.point(tracer.flow.parts(first))
    usual = point._replace(overlaps=0.5 + 0 * point.overlaps, gram=0.5 * np.eye(len(point.gram)))
    probed = tracer.begin, *tracer.cuts[:8], times[-1]
    probes = [(time, one) for time in probed for one in (point, usual)]
    if not (rules := quadratures(theory.signal, len(point.gram), probes)):
        return None
    fine, coarse = (tracer._replace(averages=rule) for rule in rules)
    try:
        path = fine.follow(first, times, MAIN, stop, report)
        rival = coarse.follow(first, times, MAIN._replace(rtol=10 * MAIN.rtol), stop).states
    except UnsupportedError:  # the solver for exact averages crawls on rough ones
        return None
    if len(rival) != len(path.states):
        return None
    sizes = np.abs(path.states) + 1e-7 * np.abs(path.states).max(initial=0.0) + 1e-300
    smooth = (np.abs(rival - path.states) <= _SMOOTH * sizes).all()
    return _Traced(fine, path, [rival], len(rival)) if smooth else None


def _by_sampling(
    theory: Theory, tracer: Tracer, first: Floats, times: Floats, stop: Any, report: Report
) -> _Traced:
    flow = tracer.flow
    path = tracer.follow(first, times, MAIN, stop, lambda share: report(share / 2))
    reached = times[: len(path.states)]
    if not reached.size:
        return _Traced(tracer, path, [], 0)
    rivals = [tracer.follow(first, reached, effort).states for effort in _CHECKS]
    others = [flow.point(flow.parts(states)) for states in rivals]
    # All the sets of points may happen to break a symmetry the same way.
    special = theory.is_given and tracer.is_special(first)
    if (special or theory.dim > _SAMPLING_ERROR**-2) and not theory.signal.drift:
        others += [tracer.nudged(first, reached, size * _SAMPLING_ERROR) for size in (1, -1)]
    kept, cut = overlap_checks.last_good(
        reached, flow.point(flow.parts(path.states)), others, special
    )
    if path.stopped_at is not None and not cut:
        taken = path.stopped_at - tracer.begin
        horizon = np.array([tracer.begin + (1 + _STOP_ERROR) * taken + 1e-300])
        ends = (tracer.follow(first, horizon, effort, stop).stopped_at for effort in _CHECKS)
        if any(end is None or end < path.stopped_at - _STOP_ERROR * taken for end in ends):
            cut = (
                f"The sampled averages leave the time of the stop uncertain by more than "
                f"{_STOP_ERROR:.0%}, so it is NaN; use simulate."
            )
    return _Traced(tracer, path, rivals, kept, cut)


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
            moments = SampledMoments(theory.signal, students, MAIN.points, 0)
            moments.tune(course.begin, point)
        first["squares"] = build(first).squares(moments(course.begin, point, True))
    flow = build(first)
    moments_or_signal: Any = theory.exact or theory.signal
    return Tracer(
        flow, moments_or_signal, sgd.schedule, course.begin, theory.signal.changes
    ), flow.packed(first)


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
        students = learner.with_exact_twins(course.seed, students)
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


def is_random(model: OverlapModel, course: Course) -> bool:
    return model.init == "gaussian" and not course.origin
