"""Where runs at a finite dimension leave the limit, because a term that it drops is not small.

The limit takes a step to be short beside every relaxation. With ρ the fastest rate of relaxation
and τ the time that a step remembers, the true rate differs by about ρτ/2. The stationary noise
differs too, and near instability its own feedback multiplies that.
"""

import math
from typing import NamedTuple

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.optimizer import Optimizer

TOLERANCE = 0.1  # the relative size of a dropped term, past which a curve is withheld
_FORGOTTEN = 30  # an early error has faded once the time has grown by this factor
_UNSTABLE_STEPS = 3
_MOST_FEEDBACK = 0.95
# Adam's limit needs many examples with a gradient in the memory of its second moment. With ten,
# runs lie within about 4% of its D and 10% of its Δ.
_FEWEST_GRADIENTS = 10


class Gap(NamedTuple):
    """Times start < α ≤ end at which a curve is withheld."""

    start: float
    end: float
    cause: str  # a sentence, with the way out


class Relaxation(NamedTuple):
    """Rates of relaxation from the start of a curve on, for each unit of the limit's rate."""

    alpha: Floats
    fastest: Floats
    typical: Floats  # averaged over the inputs' variance
    feedback: Floats  # the share of the residual that comes back to it as noise


def looks(sgd: Optimizer, dim: int, begin: float, end: float) -> Floats:
    """Times at which to judge, from the first step on."""
    step = sgd.batch / dim
    if end - begin <= step:
        return np.zeros(0)
    times = begin + np.geomspace(
        step, end - begin, math.ceil(4 * math.log10((end - begin) / step)) + 1
    )
    return times[:-1]


def long_steps(found: Relaxation, sgd: Optimizer, dim: int) -> list[Gap]:
    """A gap, if a step is not small along some mode."""
    assert sgd.limit is not None
    begin = found.alpha[0]
    # A pulse of the rate may lie between two looks.
    turns = np.array(sgd.schedule.breakpoints)
    alpha = np.union1d(found.alpha, turns[(begin < turns) & (turns < found.alpha[-1])])
    fastest, typical, feedback = (np.interp(alpha, found.alpha, part) for part in found[1:])
    lr = sgd.gain * np.maximum(sgd.schedule(alpha), sgd.schedule(alpha * (1 - 1e-9)))
    step, memory = sgd.batch / dim, (2 * sgd.limit.span - sgd.batch) / dim
    fastest, typical = lr * (fastest + sgd.weight_decay), lr * typical
    of_noise = typical * step**2 / memory * (1 + 1 / sgd.batch) / 2
    of_noise /= np.maximum(np.abs(1 - lr * feedback), 1 - _MOST_FEEDBACK)
    errors = np.maximum(fastest * memory / 2, of_noise)
    if not (bad := np.flatnonzero(~(errors <= TOLERANCE))).size:
        return []
    overshoots = fastest * step**2 / memory > 1
    lasting = np.diff(alpha) @ (overshoots[1:] & overshoots[:-1]) > _UNSTABLE_STEPS * step
    sizes = np.fmin(errors[bad] / TOLERANCE, 10)  # a larger error takes longer to fade
    fading = _FORGOTTEN * np.max(sizes * np.maximum(alpha[bad] - begin, step))
    end = math.inf if lasting else begin + fading
    cause = (
        f"The ODE needs a small step along every mode, but at dim = {dim} a step of this rate, "
        f"batch and momentum is off its limit by up to {np.nanmax(errors):.0%}; lower the rate, "
        "raise dim or use simulate."
    )
    return [Gap(alpha[bad[0] - 1] if bad[0] else begin, end, cause)]


def rare_gradients(alpha: Floats, kurtosis: Floats, sgd: Optimizer, begin: float) -> list[Gap]:
    """Where about one example in `kurtosis` carries Adam's gradient, and that is too few."""
    assert sgd.limit is not None
    cause = (
        f"Adam's second moment comes to rest on fewer than {_FEWEST_GRADIENTS} examples with a "
        "gradient; raise the second beta or the batch, or use simulate."
    )
    few = np.flatnonzero(sgd.limit.memory / kurtosis < _FEWEST_GRADIENTS)
    return [Gap(alpha[i - 1] if i else begin, math.inf, cause) for i in few[:1]]
