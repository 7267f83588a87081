"""Integrating a flow under a learning-rate schedule, with the optimiser's limit as dim → ∞."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.optimizer import Optimizer
from sgdcurves.schedules import Piece, Schedule, pieces

Flow = Callable[[float, float, Floats], Floats]
Slope = Callable[[float, Floats], Floats]

MAX_STEPS = 200_000  # for one piece of a schedule
_ENOUGH_TO_JUDGE, _STEPS_STUCK = 2000, 50
_SHIFT = 1e-4  # of a number, for its column of the Jacobian
_DIVERGED = 1e60

TERMS = ("all", "learning", "noise")


class Path(NamedTuple):
    states: Floats  # at the times that were reached
    stopped_at: float | None = None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A trial step may overflow, and a failed one warns. Either way, the states say so."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


@quietly()
def follow(
    flow: Flow,
    start: Floats,
    schedule: Schedule,
    alpha: Floats,
    *,
    rtol: float,
    atol: float | Floats,
    rounding: float = 0.0,
    stiff: bool = True,
    report: Callable[[float], None] = lambda share: None,
    first_step: float | None = None,
    begin: float = 0.0,
    stop: Callable[[Floats], float] | None = None,
    method: Callable[..., integrate.OdeSolver] | None = None,
    cuts: Sequence[float] = (),
) -> Path:
    """The state at each `alpha`, where d(state)/dα = flow(α, η, state) and it starts at `begin`.

    Each smooth piece of the schedule is integrated on its own, since an adaptive solver would
    step over a short pulse; `cuts` are further times, in order, at which the flow itself may jump.
    If the flow diverges, only the states before that are returned.

    `rounding` is the flow's own error at η = 1. Along a line of fixed points nothing pulls that
    back, so the absolute tolerance is kept above its sum over time. `stiff` allows implicit steps,
    which cost a Jacobian; `method` replaces the solver that it chooses. `report` is told the share
    that is done. The path ends where `stop`, a function of the state, changes sign.
    """
    states = np.tile(start, (alpha.size, 1))
    filled, state, slack = int(alpha[0] == begin), start, 1.0
    side = np.sign(stop(start)) if stop else None
    if side == 0:
        return Path(states[:filled], begin)
    needed = [part for piece in pieces(schedule) for part in _cut(piece, [begin, *cuts])]
    needed = [piece for piece in needed if begin <= piece.start < min(piece.end, alpha[-1])]
    for done, piece in enumerate(needed):
        unit = short_time(piece.lr, piece.scale if piece.change else 1.0)
        last = math.log1p((min(piece.end, alpha[-1]) - piece.start) / unit)
        times = np.log1p(np.maximum(alpha[alpha <= piece.end] - piece.start, 0.0) / unit)
        slope = _on_log_time(flow, piece, unit)
        jacobian = partial(_jacobian, slope, atol / rtol)
        implicit = partial(integrate.LSODA, slope, jac=jacobian)
        new = implicit if stiff and not method else partial(method or integrate.RK45, slope)
        solver = new(0.0, state, last, rtol=rtol, atol=slack * atol, first_step=first_step)
        watch = _Watch()
        while True:
            solver.step()
            size = np.abs(solver.y).max()
            if solver.status == "failed" or not size < _DIVERGED:  # LSODA reports success on NaN
                return Path(states[:filled])
            finished = solver.status == "finished"
            passed = times.size if finished else int(np.searchsorted(times, solver.t, "right"))
            crossing = None
            if stop and np.sign(stop(solver.y)) != side:
                crossing = _crossing(stop, solver)
                passed = int(np.searchsorted(times, crossing, "right"))
            if passed > filled:
                states[filled:passed] = solver.dense_output()(times[filled:passed]).T
                filled = passed
            if crossing is not None:
                return Path(states[:filled], piece.start + unit * math.expm1(crossing))
            if finished:
                break
            reached = piece.start + unit * math.expm1(solver.t)
            # Implicit steps grow with the time; explicit ones stay about as long.
            share = solver.t / last if stiff else math.expm1(solver.t) / math.expm1(last)
            watch.step(share, size, reached)
            is_loose = rounding and rounding * schedule.integral(reached) > slack * np.min(atol)
            if is_loose or watch.is_stuck(solver):
                slack, step = slack * (10 if is_loose else 1), None
                if new is implicit:  # LSODA begins explicitly, and a long step would blow up
                    stiffness = np.abs(jacobian(solver.t, solver.y)).sum(axis=1).max()
                    step = min(max(1 / (1 + stiffness), 1e-14 * last), last - solver.t)
                solver = new(
                    solver.t, solver.y, last, rtol=rtol, atol=slack * atol, first_step=step
                )
            report((done + share) / len(needed))
        state = solver.y
    return Path(states)


def _cut(piece: Piece, times: Sequence[float]) -> Iterator[Piece]:
    inside = [time for time in times if piece.start < time < piece.end]
    parts = [piece, *map(piece.from_time, inside)]
    return (part._replace(end=end) for part, end in zip(parts, [*inside, piece.end], strict=True))


def _crossing(stop: Callable[[Floats], float], solver: integrate.OdeSolver) -> float:
    """The time within the solver's last step at which `stop` took the sign that it has now."""
    between, side = solver.dense_output(), np.sign(stop(solver.y))

    def is_past(time: float) -> float:
        past = time == solver.t or (time > solver.t_old and np.sign(stop(between(time))) == side)
        return float(past) - 0.5

    return optimize.bisect(is_past, solver.t_old, solver.t, xtol=1e-10 * solver.t)


class _Watch:
    """Counts a solver's steps, and refuses as soon as their latest pace is hopeless."""

    def __init__(self) -> None:
        self._steps, self._share, self._size, self._jacobians = 0, 0.0, math.inf, 0

    def is_stuck(self, solver: integrate.OdeSolver) -> bool:
        """LSODA can fall into tiny steps that each take a new Jacobian, until it is restarted."""
        if self._steps % _STEPS_STUCK or not isinstance(solver, integrate.LSODA):
            return False
        stuck = solver.njev - self._jacobians > 0.8 * _STEPS_STUCK
        self._jacobians = 0 if stuck else solver.njev
        return bool(stuck)

    def step(self, share: float, size: float, alpha: float) -> None:
        self._steps += 1
        if self._steps % _ENOUGH_TO_JUDGE:
            return
        crawling = (1 - share) * _ENOUGH_TO_JUDGE > 3 * MAX_STEPS * (share - self._share)
        exploding = size > 100 * self._size  # that soon ends by itself
        if self._steps >= MAX_STEPS or (crawling and not exploding):
            raise UnsupportedError(
                f"the ODE would pass the limit of {MAX_STEPS:,} steps: {self._steps:,} reached "
                f"only alpha = {alpha:.3g}; stop sooner, lower the rate, or use simulate"
            )
        self._share, self._size = share, size


def short_time(lr: float, scale: float) -> float:
    """A time in which little can happen at this rate, and which is within this scale."""
    return min(scale, 1 / max(1.0, lr) ** 2)


def _jacobian(slope: Slope, sizes: float | Floats, time: float, state: Floats) -> Floats:
    """Central differences. LSODA's own shrink with a number, and are all rounding near zero."""
    shifts = np.diag(_SHIFT * np.maximum(np.abs(state), sizes))
    changes = [slope(time, state + shift) - slope(time, state - shift) for shift in shifts]
    return np.nan_to_num(np.transpose(changes) / (2 * np.diag(shifts)), posinf=0.0, neginf=0.0)


def _on_log_time(flow: Flow, piece: Piece, unit: float) -> Slope:
    """The flow against log(1 + the time since the piece began, in units)."""
    local, last = piece._replace(start=0.0), math.nextafter(piece.end, 0)  # before any jump

    def slope(time: float, state: Floats) -> Floats:
        elapsed = unit * math.expm1(time)
        return (unit + elapsed) * flow(
            min(piece.start + elapsed, last), float(local.rate(elapsed)), state
        )

    return slope


class Limit(NamedTuple):
    """Batches and momentum only scale the rate, while they are short beside the dimension."""

    gain: float
    decay: float
    average: bool
    terms: str
    first_moment: float
    began: float = 0.0  # the α from which the mean is taken
    memory: float = 0.0  # the span of α over which an adaptive optimiser averages its squares

    def rates(self, alpha: float, lr: float) -> tuple[float, float, float, float]:
        """The factors of the learning and noise terms, the weight decay, and the mean's pace."""
        lr *= self.gain
        # The pace is 4/α. It is cut off before anything can have moved.
        pace = 4 / (max(alpha - self.began, 0.0) + self.first_moment)
        return lr * (self.terms != "noise"), lr * lr * (self.terms != "learning"), self.decay, pace


def limit_of(sgd: Optimizer, terms: str = "all", began: float = 0.0) -> Limit:
    first_moment = 1e-6 * short_time(sgd.gain * sgd.schedule(began), 1.0) + 1e-9 * began
    return Limit(sgd.gain, sgd.weight_decay, sgd.average, terms, first_moment, began)
