"""Integrating a flow under a learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import integrate

from sgdcurves.errors import UnsupportedError
from sgdcurves.schedules import Piece, Schedule, pieces

Floats = NDArray[np.float64]
Flow = Callable[[float, Floats], Any]

MAX_STEPS = 200_000


class FlowError(UnsupportedError):
    """The flow could not be followed past `alpha`. `states` holds the points before."""

    def __init__(self, alpha: float, states: Floats) -> None:
        super().__init__(f"the ODE cannot be followed past alpha = {alpha:.4g}; lower the rate")
        self.alpha, self.states = alpha, states


def follow(
    flow: Flow,
    start: Floats,
    schedule: Schedule,
    alpha: Floats,
    *,
    rtol: float = 1e-8,
    atol: float | Floats = 1e-10,
    report: Callable[[float], None] = lambda share: None,
) -> Floats:
    """The state at each `alpha`, where d(state)/dα = flow(η, state) and the state starts at α = 0.

    Each smooth piece of the schedule is integrated on its own, since an adaptive solver would
    step over a short pulse. `report` is told the share of the pieces that is done.
    """
    states = np.empty((alpha.size, start.size))
    filled, state = 0, start
    needed = [piece for piece in pieces(schedule) if piece.start < alpha[-1]]
    for done, piece in enumerate(needed):
        solver, clock = _start_solver(flow, piece, min(piece.end, alpha[-1]), state, rtol, atol)
        times = clock(np.maximum(alpha[alpha <= piece.end] - piece.start, 0.0))
        for _ in range(MAX_STEPS):
            solver.step()
            # LSODA reports success on NaN.
            if solver.status == "failed" or not np.isfinite(solver.y).all():
                break
            finished = solver.status == "finished"
            reached = times.size if finished else np.searchsorted(times, solver.t, side="right")
            if reached > filled:
                states[filled:reached] = solver.dense_output()(times[filled:reached]).T
                filled = int(reached)
            report((done + solver.t / solver.t_bound) / len(needed))
            if finished:
                break
        if solver.status != "finished" or not np.isfinite(solver.y).all():
            raise FlowError(piece.start + math.expm1(solver.t) * _unit(piece), states[:filled])
        state = solver.y
    states[alpha == 0] = start
    return states


def _unit(piece: Piece) -> float:
    """A time short enough that little can happen in it."""
    return min(piece.scale, 1 / max(1.0, piece.lr) ** 2)


def _start_solver(
    flow: Flow, piece: Piece, end: float, state: Floats, rtol: float, atol: float | Floats
) -> tuple[Any, Callable[[Any], Any]]:
    """A stiff solver on the logarithm of the time since the piece began, and that clock."""
    unit, local = _unit(piece), piece._replace(start=0.0)

    def clock(elapsed: Any) -> Any:
        return np.log1p(elapsed / unit)

    def slope(time: float, state: Floats) -> Floats:
        rate = float(local.rate(unit * math.expm1(time)))
        return unit * math.exp(time) * np.asarray(flow(rate, state))

    last = float(clock(end - piece.start))
    return integrate.LSODA(slope, 0.0, state, last, rtol=rtol, atol=atol), clock
