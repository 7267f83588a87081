"""Integrating a flow of overlaps, with the solver that suits it.

Twins, dead units and symmetric starts often lie on a ridge, off which rounding would push the
solver. Following one number of each class keeps them there exactly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.schedules import Schedule
from sgdcurves.theory import ode, overlap_checks
from sgdcurves.theory.overlap_flow import Modes, Moments, OverlapFlow, Point
from sgdcurves.theory.rosenbrock import Rosenbrock
from sgdcurves.theory.sampled_moments import Quadrature, SampledMoments, Signal

# An implicit step costs one evaluation for each number of the state, so wide ones go explicitly.
_LARGEST_STIFF_STATE = 400
_ROUNDING = 1e-16  # in moments of order one
_EXACT = 2.5e-6  # the tolerance for exact averages, as a share of that for sampled ones
_MOST_PROBES = 8
_NEAR_TIE = 1e-7  # a gap between two numbers that the tolerance alone would not look after

Indices = NDArray[np.intp]


class Effort(NamedTuple):
    points: int
    scramble: int
    rtol: float  # for sampled averages


MAIN, _ROUGH = Effort(2**15, 0, 4e-4), Effort(2**13, 4, 2e-3)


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
    observe: Callable[[Point], dict[str, Floats]]  # for a stack
    dim: int
    scalar_rate: float = 1.0
    is_given: bool = False  # whether the user chose the start, which may then be a special one
    is_random: bool = False  # whether the start is a draw of standard normal weights


class _TiesBrokenError(Exception):
    pass


class Ties(NamedTuple):
    leaders: Indices  # one number of each class
    classes: Indices
    signs: Floats  # of each number against its leader; zero for one that stays zero

    def whole(self, short: Floats) -> Floats:
        return self.signs * short[..., self.classes]


class Tracer(NamedTuple):
    flow: OverlapFlow
    averages: Moments | Signal
    schedule: Schedule
    begin: float
    cuts: tuple[float, ...] = ()  # where the rule changes with the time

    def is_special(self, first: Floats) -> bool:
        """Whether some of the overlaps start equal or zero, or nearly."""
        parts = self.flow.parts(first)
        values = np.append(parts["m"][0], parts["v"][0][np.triu_indices(parts["v"].shape[1])])
        return bool(_gaps(values).min() < _NEAR_TIE)

    def nudged(self, first: Floats, times: Floats, size: float) -> Point:
        """The path from a start that is moved by this share of its lengths."""
        flow = self.flow
        start = flow.packed(overlap_checks.nudged(flow.parts(first), size))
        return flow.point(flow.parts(self.follow(start, times, _ROUGH).states))

    @ode.quietly()
    def follow(
        self,
        first: Floats,
        alpha: Floats,
        effort: Effort,
        stop: Callable[[Floats], float] | None = None,
        report: Callable[[float], None] = lambda share: None,
    ) -> ode.Path:
        moments = self.averages
        if isinstance(moments, Signal):
            point = self.flow.point(self.flow.parts(first))
            moments = SampledMoments(moments, len(point.gram), effort.points, effort.scramble)
            moments.tune(self.begin, point)
        probes = self.begin + 1, *self.cuts[:_MOST_PROBES], alpha[-1] + 1
        ties = find_ties([partial(self.flow.slope, moments, time, 1.0) for time in probes], first)
        question = moments, first, alpha, effort.rtol, stop, report
        try:
            return self._follow(ties, *question)
        except _TiesBrokenError:  # a user's rule may treat twins alike only for a while
            return self._follow(no_ties(first.size), *question)

    def _follow(
        self,
        ties: Ties,
        moments: Moments,
        first: Floats,
        alpha: Floats,
        rtol: float,
        stop: Callable[[Floats], float] | None,
        report: Callable[[float], None],
    ) -> ode.Path:
        flow, start, sampled = self.flow, first[ties.leaders], isinstance(moments, SampledMoments)
        tied, live = (
            start.size < first.size or not ties.signs.all(),
            np.abs(ties.signs[ties.leaders]),
        )

        def slope(time: float, lr: float, short: Floats) -> Floats:
            if not tied:
                return flow.slope(moments, time, lr, short)
            found = flow.slope(moments, time, lr, ties.whole(short))
            own = live * found[ties.leaders]
            if sampled and np.abs(ties.whole(own) - found).max() > 1e-3 * np.abs(own).max() + 1e-8:
                raise _TiesBrokenError
            return own

        # A student that grows from nothing need not be followed through every decade of it.
        lr = float(self.schedule(alpha).max())
        slopes = (
            flow.slope(moments, time, lr, first) for time in (*self.cuts[:_MOST_PROBES], self.begin)
        )
        shortest = np.max(
            [flow.shortest(first, 1e-3 * ode.short_time(lr, 1.0) * one) for one in slopes], axis=0
        )

        def scales(short: Floats) -> Floats:
            return flow.scales(ties.whole(short), shortest)[ties.leaders]

        gaps = _gaps(start)
        nearest = gaps[gaps > 1e-15 * np.sort(np.abs(start))].min(initial=1.0)
        options: dict[str, Any] = {"rtol": _EXACT * rtol, "rounding": _ROUNDING}
        if isinstance(moments, SampledMoments):
            solver = partial(Rosenbrock, scales=scales, foldings=20.0, retune=moments.retune)
            options = {"rtol": rtol, "method": solver}
        elif nearest < _NEAR_TIE and start.size <= 40 and flow.parts(first)["m"].shape[0] == 1:
            solver = partial(Rosenbrock, scales=scales, foldings=20 - np.log(nearest))
            options = {"rtol": 1e3 * _EXACT * rtol, "method": solver}
        # A quadrature stands in for sampled averages, which follow W however small it gets.
        atol = options["rtol"] * (1e-6 if isinstance(moments, Quadrature) else 1e-3)
        path = ode.follow(
            slope,
            start,
            self.schedule,
            alpha,
            **options,
            atol=atol,
            stiff=sampled or start.size <= _LARGEST_STIFF_STATE,
            report=report,
            begin=self.begin,
            cuts=self.cuts,
            stop=(lambda short: stop(ties.whole(short))) if stop else None,
        )
        return path._replace(states=ties.whole(path.states))


def _gaps(values: Floats) -> Floats:
    return np.diff(np.sort(np.abs(values)), prepend=0.0)


def no_ties(size: int) -> Ties:
    return Ties(np.arange(size), np.arange(size), np.ones(size))


def find_ties(slopes: list[Callable[[Floats], Floats]], start: Floats) -> Ties:
    """Split the start's classes of equal numbers until no slope, at a random state, splits more."""
    signs, rng = np.sign(start), np.random.default_rng(0)
    classes, before = _split(np.zeros(start.size, np.intp), np.abs(start), 1e-13, 0.0), None
    while (now := (int(classes.max()) + 1, int(np.count_nonzero(signs)))) != before:
        if now == (start.size, start.size):
            return no_ties(start.size)
        before = now
        for slope in slopes:
            leaders, shifts = _leaders(classes), rng.uniform(0.01, 0.04, start.size)
            probe = np.abs(start[leaders])[classes] * (1 + shifts[classes]) + shifts[classes]
            found = slope(signs * probe)
            if not np.isfinite(found).all():
                return no_ties(start.size)
            rounding = 1e-14 * np.abs(found).max()
            signs = np.where(signs == 0, np.sign(found) * (np.abs(found) > rounding), signs)
            classes = _split(_split(classes, np.abs(signs), 0, 0), signs * found, 1e-6, rounding)
    leaders = _leaders(classes)
    return Ties(leaders, classes, signs * signs[leaders][classes])


def _leaders(classes: Indices) -> Indices:
    return np.unique(classes, return_index=True)[1]


def _split(classes: Indices, values: Floats, relative: float, absolute: float) -> Indices:
    order = np.lexsort((values, classes))
    gaps = np.diff(values[order]) > relative * np.abs(values[order][1:]) + absolute
    finer = np.zeros_like(classes)
    finer[order[1:]] = np.cumsum(gaps | (np.diff(classes[order]) != 0))
    return finer
