"""Integrating a flow under a learning-rate schedule."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy import integrate

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.schedules import Piece, Schedule, pieces

Flow = Callable[[float, float, Floats], Floats]

MAX_STEPS = 200_000  # for one piece of a schedule
_ENOUGH_TO_JUDGE, _HOPELESS = 1000, 100 * MAX_STEPS
_DIVERGED = 1e60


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
    stiff: bool = True,
    report: Callable[[float], None] = lambda share: None,
) -> Floats:
    """The state at each `alpha`, where d(state)/dα = flow(α, η, state) and it starts at α = 0.

    Each smooth piece of the schedule is integrated on its own, since an adaptive solver would
    step over a short pulse. If the flow diverges, only the states before that are returned.
    `stiff` allows implicit steps, which cost a Jacobian. `report` is told the share that is done.
    """
    states = np.tile(start, (alpha.size, 1))
    filled, state = int(alpha[0] == 0), start
    needed = [piece for piece in pieces(schedule) if piece.start < alpha[-1]]
    for done, piece in enumerate(needed):
        unit = short_time(piece.lr, piece.scale if piece.change else 1.0)
        last = math.log1p((min(piece.end, alpha[-1]) - piece.start) / unit)
        times = np.log1p(np.maximum(alpha[alpha <= piece.end] - piece.start, 0.0) / unit)
        method = integrate.LSODA if stiff else integrate.RK45
        solver = method(_on_log_time(flow, piece, unit), 0.0, state, last, rtol=rtol, atol=atol)
        for steps in itertools.count(1):
            solver.step()
            # LSODA reports success on NaN.
            if solver.status == "failed" or not np.abs(solver.y).max() < _DIVERGED:
                return states[:filled]
            finished = solver.status == "finished"
            passed = times.size if finished else int(np.searchsorted(times, solver.t, "right"))
            if passed > filled:
                states[filled:passed] = solver.dense_output()(times[filled:passed]).T
                filled = passed
            if finished:
                break
            # Implicit steps grow with the time; explicit ones stay about as long.
            share = solver.t / last if stiff else math.expm1(solver.t) / math.expm1(last)
            if steps >= MAX_STEPS or (steps >= _ENOUGH_TO_JUDGE and share < steps / _HOPELESS):
                raise UnsupportedError(
                    f"the ODE would pass the limit of {MAX_STEPS:,} steps: {steps:,} reached only "
                    f"alpha = {piece.start + unit * math.expm1(solver.t):.3g}; stop sooner, lower "
                    "the rate, or use simulate"
                )
            report((done + share) / len(needed))
        state = solver.y
    return states


def short_time(lr: float, scale: float) -> float:
    """A time in which little can happen at this rate, and which is within this scale."""
    return min(scale, 1 / max(1.0, lr) ** 2)


def _on_log_time(flow: Flow, piece: Piece, unit: float) -> Callable[[float, Floats], Floats]:
    """The flow against log(1 + the time since the piece began, in units)."""
    local = piece._replace(start=0.0)

    def slope(time: float, state: Floats) -> Floats:
        elapsed = unit * math.expm1(time)
        return (unit + elapsed) * flow(piece.start + elapsed, float(local.rate(elapsed)), state)

    return slope
