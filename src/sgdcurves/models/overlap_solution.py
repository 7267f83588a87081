"""Solving a model with a matrix of overlaps, and judging how far the curve can be trusted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.kernels.twins import find_twins, made_exact
from sgdcurves.models.base import Course, Curves, Learner, Report, Run, Solution
from sgdcurves.models.overlap_model import OverlapLearner, OverlapModel
from sgdcurves.models.overlaps import Overlaps
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import finite_size, ode, overlap_checks
from sgdcurves.theory.finite_size import Gap, Relaxation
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
from sgdcurves.theory.sampled_moments import SampledMoments, Signal, quadratures
from sgdcurves.theory.spectrum import bins_of
from sgdcurves.theory.spread import Fluctuations, covariance_of, refuse_without_spread, spreads

MAX_SAMPLED_FIELDS = 32
_MAIN, _CHECKS = Effort(2**15, 0, 4e-4), [Effort(2**14, i, 1e-3) for i in (1, 2, 3)]
_ROUGH = Effort(2**13, 4, 2e-3)
_SMOOTH = 1e-4  # the relative gap between two quadratures, past which the averages are sampled
_STOP_ERROR = 0.1
_SAMPLING_ERROR = 2e-3  # in the overlaps: a start that is more nearly symmetric is not resolved

_BIN_RATIO, _MOST_BINS = 1.25, 32


class Beginning(NamedTuple):
    parts: dict[str, Floats]  # without `squares`, if they are to start at their present values
    modes: Modes

    @property
    def is_isotropic(self) -> bool:
        return self.modes.variances.tolist() == [1.0]


class Theory(NamedTuple):
    """What a model gives to be solved."""

    start: Beginning
    signal: Signal
    exact: Moments | None  # without them, the signal's averages are sampled
    observe: Callable[[Point], Curves]  # for a stack
    dim: int
    scalar_rate: float = 1.0
    is_given: bool = False  # whether the user chose the start, which may then be a special one
    is_random: bool = False  # whether the start is a draw of standard normal weights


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
        path = tracer.follow(first, times, _MAIN, *question[2:])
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
    curves, attributes, cautions = {name: curve[1:] for name, curve in whole.items()}, {}, []
    others = [observed(np.vstack([first, one[asked[asked < len(one)]]])) for one in rivals]
    for name in whole if others else ():
        errors = overlap_checks.relative_errors(whole[name], [other[name] for other in others])
        curves[name], accuracy, own = overlap_checks.trusted(name, whole[name], errors)
        attributes[name], cautions = {"accuracy": accuracy}, cautions + own
    gaps: list[Gap] = []
    if kept and course.checked:
        own, gaps = _at_finite_dim(theory, tracer, sgd, first, times, states)
        cautions += own
    if course.spread:
        found, why = spreads(
            _fluctuations(theory, tracer, first, observed), sgd.schedule, begin, course.alpha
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
        path = fine.follow(first, times, _MAIN, stop, report)
        rival = coarse.follow(first, times, _MAIN._replace(rtol=10 * _MAIN.rtol), stop).states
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
    path = tracer.follow(first, times, _MAIN, stop, lambda share: report(share / 2))
    reached = times[: len(path.states)]
    if not reached.size:
        return _Traced(tracer, path, [], 0)
    rivals = [tracer.follow(first, reached, effort).states for effort in _CHECKS]
    others = [flow.point(flow.parts(states)) for states in rivals]
    # All the sets of points may happen to break a symmetry the same way.
    special = theory.is_given and tracer.is_special(first)
    if (special or theory.dim > _SAMPLING_ERROR**-2) and not theory.signal.drift:
        others += [_nudged(tracer, first, reached, size * _SAMPLING_ERROR) for size in (1, -1)]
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


def _nudged(tracer: Tracer, first: Floats, times: Floats, size: float) -> Point:
    flow = tracer.flow
    start = flow.packed(overlap_checks.nudged(flow.parts(first), size))
    return flow.point(flow.parts(tracer.follow(start, times, _ROUGH).states))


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


@ode.quietly()
def _at_finite_dim(
    theory: Theory, tracer: Tracer, sgd: Optimizer, first: Floats, times: Floats, states: Floats
) -> tuple[list[str], list[Gap]]:
    """Cautions, and the times at which runs at the model's dim do not follow the path."""
    flow, begin, cautions, gaps = tracer.flow, tracer.begin, [], []
    if theory.is_given and tracer.is_special(first):
        other = _nudged(tracer, first, times, theory.dim**-0.5)  # as SGD's own noise soon moves it
        points = flow.point(flow.parts(states))
        gaps += overlap_checks.on_a_ridge(times, points, other, theory.dim, begin)
    judged = np.isin(times, [*finite_size.looks(sgd, theory.dim, begin, times[-1]), times[-1]])
    judged |= np.diff(np.log(times - begin + 1e-300) // 0.5, prepend=-np.inf) > 0
    judged &= times - begin >= sgd.batch / theory.dim
    times, parts = times[judged], [flow.parts(state) for state in states[judged]]
    times, parts = np.append(begin, times), [flow.parts(first), *parts]
    adaptive, trained = "squares" in parts[0], parts[0]["theta"].size
    sampled: Any = None
    if adaptive or trained or isinstance(tracer.averages, Signal):
        sampled = SampledMoments(theory.signal, parts[0]["m"].shape[1], 2**12, 0)
    moments = sampled if isinstance(tracer.averages, Signal) else tracer.averages
    rates = [
        _relaxation(theory, flow, moments, sgd, *own) for own in zip(times, parts, strict=True)
    ]
    gaps += finite_size.long_steps(Relaxation(times, *np.transpose(rates)), sgd, theory.dim)
    if trained:
        gaps += _noisy_scalars(theory, flow, sampled, sgd, begin, times, parts)
    if adaptive:
        some = np.unique(np.linspace(0, times.size - 1, 12).astype(int))
        kurtosis = np.array([sampled.kurtosis(float(times[i]), flow.point(parts[i])) for i in some])
        cautions, rare = finite_size.rare_gradients(times[some], kurtosis, sgd, begin)
        gaps += rare
    return cautions, gaps


def _relaxation(
    theory: Theory, flow: OverlapFlow, moments: Moments, sgd: Optimizer, time: float, parts: Parts
) -> tuple[float, float, float]:
    """One point of a `Relaxation`."""
    point, masses = flow.point(parts), theory.start.modes.masses
    found, gains = moments(time, point, False), flow.gains(parts)
    # A student with no gradient has no bound on its gain, and no response either.
    response = np.nan_to_num(found.response * gains.max(axis=0)[:, None])
    fastest = float(np.linalg.norm(response, 2))
    typical = fastest * (masses @ gains[:, 0]) / masses.sum() / gains[:, 0].max()
    if "squares" in parts:  # an adaptive step does not grow with the residual
        return fastest, typical, 0.0
    feedback = fastest * masses.sum() / gains.max() / 2
    if count := point.scalars.size:
        moved = (point._replace(scalars=point.scalars + 0.01 * axis) for axis in np.eye(count))
        stiffness = [(moments(time, one, False).push - found.push) / 0.01 for one in moved]
        fastest = max(
            fastest, theory.scalar_rate * float(np.linalg.norm(np.nan_to_num(stiffness), 2))
        )
    return fastest, typical, feedback


def _noisy_scalars(
    theory: Theory,
    flow: OverlapFlow,
    sampled: Moments,
    sgd: Optimizer,
    begin: float,
    times: Floats,
    parts: list[dict[str, Floats]],
) -> list[Gap]:
    """A gap from where the scalars' own noise, which the limit drops, rivals the weights'.

    Noise drives the weights along a direction that the loss leaves free, such as longer weights
    under a smaller second layer. That takes them there on a time of order dim.
    """
    power, mass = 1.0 if sgd.ignores_rotations else 0.5, theory.start.modes.masses.sum()
    cause = (
        f"The ODE drops the noise of the trained scalars, which at dim = {theory.dim} comes to "
        "rival that of the weights; raise dim, lower their rate or use simulate."
    )
    for i, (time, own) in enumerate(zip(times, parts, strict=True)):
        point = flow.point(own)
        found = sampled(time, point, True)
        noise = np.diag(found.noise)
        dropped = theory.scalar_rate * np.sum(found.push_square**power) / theory.dim
        # Until noise has replaced the first residual, neither noise counts.
        injected = (sgd.gain * sgd.schedule.integral(time)) ** 2 / (time or 1.0) * mass**2
        injected *= noise.sum() if sgd.ignores_rotations else sgd.batch
        if 2 * dropped > finite_size.TOLERANCE * np.sum(
            (mass * noise) ** power
        ) and injected > np.trace(point.gram):
            return [Gap(times[i - 1] if i else begin, math.inf, cause)]
    return []


def _fluctuations(
    theory: Theory, tracer: Tracer, first: Floats, observed: Callable[[Floats], Curves]
) -> Fluctuations:
    flow, parts = tracer.flow, tracer.flow.parts(first)
    students, covariance = parts["m"].shape[1], np.zeros((first.size, first.size))
    sampled = SampledMoments(theory.signal, students, 2**14, 0)
    is_sampled = isinstance(tracer.averages, Signal)
    moments: Any = sampled if is_sampled else tracer.averages

    def rescaled(state: Floats, covariance: Floats) -> Floats:
        """On the sphere, without the part that rescaling undoes."""
        moved = [flow.packed(flow.parts(state + 1e-7 * axis)) for axis in np.eye(state.size)]
        derivative = (np.array(moved) - flow.packed(flow.parts(state))) / 1e-7
        return derivative.T @ covariance @ derivative

    def diffusion(time: float, lr: float, state: Floats) -> Floats:
        own = flow.parts(state)
        sampled(time, flow.point(own))
        sampled.retune()
        weights, *examples = sampled.last_examples()
        return (
            rescaled(state, covariance_of(flow.changes(lr, own, *examples), weights)) / theory.dim
        )

    def measures(state: Floats, of: str) -> Floats:
        point = flow.point(flow.parts(state))
        lengths = np.sqrt(np.diag(point.q)) + 1e-9
        widths = np.sqrt(np.abs(np.diag(point.gram))) + 1e-6 * lengths
        own = widths if of == "residual" else np.maximum(lengths, 1.0)
        found = {
            "m": own[:, None],
            "v": np.outer(own, own),
            "theta": own.max() + np.abs(point.scalars) * (of != "residual"),
        }
        found |= {f"mean_{name}": part for name, part in found.items()} | {"x": found["v"]}
        return flow.packed(found)

    if theory.is_random:
        # The runs scatter about the mean of the starts, where each entry is a sum over dim terms.
        centre = {"m": 0 * parts["m"], "v": np.eye(students)[None], "theta": parts["theta"]}
        centre |= {f"mean_{name}": part for name, part in centre.items()} | {"x": centre["v"]}
        first = flow.packed(centre)
        variances = flow.packed(dict.fromkeys(centre, 0.0) | {"m": 1.0, "v": 1 + centre["v"]})
        for i in np.flatnonzero(variances):
            # The mean starts as the weights do, after they are put on the sphere.
            moved = flow.packed(flow.parts(first + 1e-7 * np.eye(first.size)[i]))
            own = flow.parts((moved - first) / 1e-7, rescale=False)
            axis = flow.packed(own | {"mean_m": own["m"], "mean_v": own["v"], "x": own["v"]})
            covariance += variances[i] / theory.dim * np.outer(axis, axis)
    return Fluctuations(
        lambda times: tracer.follow(first, times, _MAIN).states,
        partial(flow.slope, moments),
        diffusion,
        covariance,
        partial(measures, of="residual"),
        partial(measures, of="length"),
        observed,
        shift=1e-2 if is_sampled else 1e-5,
    )


def is_random(model: OverlapModel, course: Course) -> bool:
    return model.init == "gaussian" and not course.origin
