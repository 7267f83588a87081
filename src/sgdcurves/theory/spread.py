"""The spread of the runs about a flow, to leading order in 1/dim.

Let one example move the state by d/dim, so that the flow is E[d], with the Jacobian A. The runs
then scatter as a Gaussian whose covariance follows C' = AC + CAᵀ + Cov(d)/dim. A variable's spread
follows from its gradient.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.optimizer import Optimizer
from sgdcurves.schedules import Schedule
from sgdcurves.theory.ode import Flow, quietly

MAX_NUMBERS = 200  # in a state
_CHANGE, _MOST_NODES = 0.05, 400  # between two nodes, relative to the scales
# The Gaussian has failed once the state's spread is this share of its size, or once curvature
# adds this share to a variable's spread.
_WIDEST, _MOST_CURVED = 0.25, 0.08

Curves = dict[str, Floats]


class Fluctuations(NamedTuple):
    """A flow, with what one example does to it."""

    path: Callable[[Floats], Floats]  # the states at these times, as far as they are reached
    slope: Flow
    diffusion: Flow  # Cov(d)/dim, which is asked for in the order of time
    first: Floats  # the covariance of the start
    scales: Callable[[Floats], Floats]  # for each number of a state, a change that would matter
    sizes: Callable[[Floats], Floats]  # and one that would take it elsewhere altogether
    observe: Callable[[Floats], Curves]  # for a stack of states
    shift: float = 1e-6  # for the Jacobian, as a share of the scales
    has_plateaus: bool = True


def refuse_without_spread(sgd: Optimizer, has_spectrum: bool, size: int) -> None:
    needs = {
        "SGD, not an adaptive optimiser": sgd.ignores_rotations,
        "isotropic inputs": not has_spectrum,
        f"at most {MAX_NUMBERS} order parameters, not {size}": size <= MAX_NUMBERS,
    }
    for need in (need for need, met in needs.items() if not met):
        raise UnsupportedError(f"spread needs {need}; leave it out, or use simulate")


@quietly()
def spreads(
    flow: Fluctuations, schedule: Schedule, begin: float, alpha: Floats
) -> tuple[Curves, str]:
    """Each variable's standard deviation at `alpha`; and why some are NaN, if they are."""
    times, states, scales = _nodes(flow, schedule, begin, alpha)
    covariance, found, failed = flow.first, list[Curves](), math.inf
    rate, earlier = math.nan, None
    for i, (time, state) in enumerate(zip(times, states, strict=True)):
        if i:
            if earlier is None or not math.isclose(rate, schedule(times[i - 1]), rel_tol=1e-6):
                earlier = _linearised(flow, times[i - 1], schedule(times[i - 1]), states[i - 1])
            rate = schedule(np.nextafter(time, 0))
            later = _linearised(flow, np.nextafter(time, 0), rate, state)
            covariance = _stepped(
                covariance, (earlier, later), scales[i - 1 : i + 1], time - times[i - 1]
            )
            earlier = later
        deviations, is_curved = _deviations(flow, state, covariance, scales[i])
        if (
            is_curved
            or not (np.sqrt(np.abs(np.diag(covariance))) <= _WIDEST * flow.sizes(state)).all()
        ):
            failed = time
            found = found or [{name: np.nan * one for name, one in deviations.items()}]
            break
        found.append(deviations)
    known, curves = times[: len(found)], {}
    for name, first in found[0].items():
        columns = np.array([one[name] for one in found]).reshape(len(found), -1).T
        values = [np.interp(alpha, known, column, right=np.nan) for column in columns]
        curves[f"{name}_std"] = np.transpose(values).reshape(alpha.size, *first.shape)
    if failed > alpha[-1]:
        curved = [
            name for name, curve in curves.items() if np.isnan(curve[alpha <= known[-1]]).any()
        ]
        return curves, (
            f"{' and '.join(curved)} is NaN where that variable lies so near a bound that it does "
            "not scatter as a Gaussian; use simulate."
        ) * bool(curved)
    return curves, (
        f"From alpha = {failed:.3g} on the spread is NaN: the runs no longer scatter as a "
        "Gaussian, as when they leave a plateau by different ways or times; use simulate."
    )


def _nodes(
    flow: Fluctuations, schedule: Schedule, begin: float, alpha: Floats
) -> tuple[Floats, Floats, Floats]:
    """Times between which the state and the rate change little; the states; and their scales."""
    turns = np.array([begin, *(time for time in schedule.breakpoints if begin < time < alpha[-1])])
    ends = np.append(turns[1:], alpha[-1])
    steps = np.geomspace(min(1e-4, 1e-3 / max(alpha[-1], 1e-9)), 1, max(3000 // turns.size, 3))
    times = np.union1d(np.append(turns, alpha), turns + np.outer(steps[:-1], ends - turns))
    states = flow.path(times)
    times, rates = times[: len(states)], schedule(times[: len(states)])
    # Only a scale that shrinks is followed, so that a start from zero costs nothing.
    scales = np.maximum.accumulate([flow.scales(state) for state in states[::-1]])[::-1]
    changes = np.abs(np.diff(states, axis=0) / np.maximum(scales, np.abs(states))[1:]).max(axis=1)
    changes += np.abs(np.diff(rates)) / (rates[1:] + 0.02 * rates.max() + 1e-300)
    changes += np.diff(np.log1p(times - begin)) / 4
    travelled = np.append(0, changes.cumsum())
    places = travelled // max(_CHANGE, travelled[-1] / _MOST_NODES)
    kept = np.isin(times, [*turns, *alpha[:: -(-alpha.size // 200)], alpha[-1]])
    kept |= np.diff(places, prepend=-1) > 0
    return times[kept], states[kept], scales[kept]


def _linearised(flow: Fluctuations, time: float, lr: float, state: Floats) -> tuple[Floats, Floats]:
    diffusion, slope = flow.diffusion(time, lr, state), flow.slope(time, lr, state)
    shifts = flow.shift * flow.scales(state)
    changes = [flow.slope(time, lr, state + shift) - slope for shift in np.diag(shifts)]
    return np.transpose(changes) / shifts, diffusion


def _stepped(
    covariance: Floats, ends: tuple[tuple[Floats, Floats], ...], scales: Floats, span: float
) -> Floats:
    """Half the way with each end's coefficients, which in units of the scales hardly differ."""
    shrinking = np.diag(np.log(scales[1] / scales[0])) / span
    covariance = covariance / np.outer(scales[0], scales[0])
    for (jacobian, diffusion), units in zip(ends, scales, strict=True):
        drift = (jacobian * units / units[:, None] - shrinking) * span / 2
        if not np.isfinite(drift).all():
            return covariance * np.nan
        # A tiny step, doubled again and again, is exact however stiff the flow is.
        doublings = max(math.ceil(math.log2(np.abs(drift).sum(axis=1).max() + 1e-300)) + 4, 0)
        half = linalg.expm(drift / 2 ** (doublings + 1))
        added = half @ (diffusion / np.outer(units, units)) @ half.T * span / 2 ** (doublings + 1)
        carried = half @ half
        for _ in range(doublings):
            added, carried = added + carried @ added @ carried.T, carried @ carried
        covariance = carried @ covariance @ carried.T + added
    return covariance * np.outer(scales[1], scales[1])


def _deviations(
    flow: Fluctuations, state: Floats, covariance: Floats, scales: Floats
) -> tuple[Curves, bool]:
    """From the variables a little way along each principal axis.

    One that is too curved to scatter as a Gaussian is NaN. If that is the first, which is the
    error or the risk, the runs are parting, and the second answer is True.
    """
    variances, axes = np.linalg.eigh(np.nan_to_num(covariance / np.outer(scales, scales)))
    reach = 0.1 if flow.has_plateaus else 1e-3
    shifts = reach * (axes * np.sqrt(np.maximum(variances, 0.0))).T * scales
    deviations, is_curved = {}, False
    for name, values in flow.observe(np.vstack([state, state + shifts, state - shifts])).items():
        ahead, behind = np.split(values[1:] - values[0], 2)
        # With no plateau, the larger side is right even where the variable is clipped at zero.
        slopes = (ahead - behind) / 2 if flow.has_plateaus else np.maximum(abs(ahead), abs(behind))
        deviations[name] = np.linalg.norm(slopes / reach, axis=0)
        if flow.has_plateaus and values.ndim == 1:
            curved = np.linalg.norm((ahead + behind) / reach**2) / math.sqrt(2)
            whole = math.hypot(deviations[name], curved)
            if whole > (1 + _MOST_CURVED) * deviations[name] + 1e-6 * abs(values[0]) + 1e-13:
                deviations[name] = np.nan * deviations[name]
                is_curved |= len(deviations) == 1
    return deviations, is_curved


def covariance_of(changes: Floats, weights: Floats) -> Floats:
    """Of weighted points, each a row."""
    mean = weights @ changes
    return (changes.T * weights) @ changes - np.outer(mean, mean)
