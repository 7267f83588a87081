"""The exact mean risk of SGD on linear regression, from the second moments of each mode.

A mode has the student's error δ and, as the optimiser needs them, the velocity, the error of the
running mean, and the teacher. A step maps these linearly, and adds the gradient's own noise, whose
variance is (λ²δ² + λR)/batch, where R is the mean squared residual. So their products, summed over
a group of modes with the weight λ, close on themselves. docs/theory.md has the recursion.

Where the moments change slowly, many steps are taken at once by a backward difference formula of
second order. It asks that the last of those steps be exact, so a stride of one is the recursion.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.models.linear.modes import Modes
from sgdcurves.optimizer import Optimizer

ERROR, VELOCITY, MEAN, TEACHER = range(4)
TOLERANCE = 3e-7  # of one stride, relative to the risk
RESOLVED = 1e-30  # a risk, relative to the first
DIVERGED = 1e100
_STRIDES_PER_CALL = 200  # so that Ctrl-C is seen


class System(NamedTuple):
    """The settings, as the kernel reads them."""

    variances: Floats
    counts: Floats
    pairs: NDArray[np.int64]  # the two quantities of each moment; the first is δ²
    reported: int  # the moment whose sum is twice the risk
    unexplained: float  # the variance of what no student can learn
    least: float  # a sum of moments below this is not resolved
    batch: int
    momentum: float
    decay: float
    tolerance: float


class History(NamedTuple):
    """A row of moments for each group, and their divided differences over the last strides."""

    moments: Floats
    slopes: Floats
    curvatures: Floats
    clock: NDArray[np.int64]  # the step, the last two strides, and the next


class Scratch(NamedTuple):
    changes: Floats  # for each group, the stride's change: its own part, and the part per unit of R
    step: Floats  # 4 × 4: one step's map of the quantities, less the identity
    matrix: Floats  # moments × (moments + 2)


def new_system(modes: Modes, noise_variance: float, sgd: Optimizer) -> System:
    momentum = getattr(sgd, "momentum", 0.0)
    needed = {ERROR: True, VELOCITY: momentum, MEAN: sgd.average, TEACHER: sgd.weight_decay}
    kept = [quantity for quantity, is_needed in needed.items() if is_needed]
    pairs = [(a, b) for a in kept for b in kept if a <= b]
    return System(
        modes.variances,
        modes.counts,
        np.array(pairs, dtype=np.int64),
        pairs.index((MEAN, MEAN)) if sgd.average else 0,
        noise_variance + modes.remainder,
        RESOLVED * (modes.signals.sum() + noise_variance) + 1e-300,
        sgd.batch,
        momentum,
        sgd.weight_decay,
        TOLERANCE,
    )


def first_moments(modes: Modes, system: System) -> Floats:
    """A student at zero: it and its mean are off by minus the teacher."""
    signs = np.array([-1.0, 0.0, -1.0, 1.0])[system.pairs].prod(axis=1)
    return np.outer(modes.signals, signs)


def new_history(moments: Floats, step: int) -> History:
    """With no past, as after a jump in the rate."""
    return History(moments, 0 * moments, 0 * moments, np.array([step, 0, 0, 1]))


def new_scratch(moments: Floats) -> Scratch:
    groups, size = moments.shape
    return Scratch(np.empty((groups, size, 2)), np.empty((4, 4)), np.empty((size, size + 2)))


@kernel
def advance(system: System, history: History, rate: Rate, stop: int, scratch: Scratch) -> bool:
    """Go some way towards step `stop`. Returns False once the moments have diverged."""
    clock = history.clock
    for _ in range(_STRIDES_PER_CALL):
        if clock[0] >= stop:
            break
        stride = min(clock[3], stop - clock[0])
        last = clock[0] + stride - 1
        size = lane(step_sizes(rate, spread(1.0 * last * system.batch)), 0)
        _try_stride(system, history, stride, size, 4.0 / (last + 4.0), scratch)
        error = _relative_error(system, history, stride, scratch.changes) / system.tolerance
        growth = min(0.8 * (error + 1e-9) ** (-1 / 3), 2.0) if error == error else 0.1
        if (stride == 1 or error <= 1) and not _accept(history, stride, scratch.changes) < DIVERGED:
            return False
        if clock[2] and (error > 1 or stride == clock[3] or stride == 1):
            clock[3] = max(int(stride * max(growth, 0.1) + 0.3), 1)
    return True


@inline
def _try_stride(
    system: System, history: History, stride: int, size: float, share: float, scratch: Scratch
) -> None:
    """Write each moment's change. The groups meet only in R, which is solved for last."""
    (moments, slopes, _, clock), (changes, step, matrix) = history, scratch
    count = len(system.pairs)
    # The last step changes a moment by lead·(the stride's change) − lag·(the earlier slope).
    lag = (stride - 1) / (stride + clock[1])
    lead = (1 + lag) / stride
    residual, feedback = system.unexplained, 0.0
    for group in range(len(moments)):
        variance = system.variances[group]
        _write_step(system, variance, size, share, step)
        for i in range(count):
            a, b = system.pairs[i, 0], system.pairs[i, 1]
            noise = _kick(a, size, share) * _kick(b, size, share) * variance**2 / system.batch
            known = lag * slopes[group, i]
            for j in range(count):
                c, d = system.pairs[j, 0], system.pairs[j, 1]
                entry = _product(step, a, b, c, d) + (noise if j == 0 else 0.0)
                entry += _product(step, a, b, d, c) if c != d else 0.0
                matrix[i, j] = lead * (i == j) - (1 - lead) * entry
                known += entry * (moments[group, j] + lag * slopes[group, j])
            matrix[i, count], matrix[i, count + 1] = known, noise * system.counts[group]
        if stride > 1:
            _eliminate(matrix)
        for i in range(count):
            changes[group, i, 0], changes[group, i, 1] = matrix[i, count], matrix[i, count + 1]
        residual += moments[group, 0] + lag * slopes[group, 0] + (1 - lead) * changes[group, 0, 0]
        feedback += (1 - lead) * changes[group, 0, 1]
    for group in range(len(moments)):
        for i in range(count):
            changes[group, i, 0] += changes[group, i, 1] * residual / (1 - feedback)


@inline
def _write_step(system: System, variance: float, size: float, share: float, step: Floats) -> None:
    """The mean of one step. Kept apart from the identity, a tiny step loses no digits."""
    for a in range(4):
        kick = _kick(a, size, share)
        step[a, ERROR], step[a, VELOCITY] = (
            -kick * (variance + system.decay),
            kick * system.momentum,
        )
        step[a, MEAN], step[a, TEACHER] = 0.0, -kick * system.decay
    step[VELOCITY, VELOCITY] -= 1.0
    step[MEAN, ERROR] += share
    step[MEAN, MEAN] -= share


@inline
def _kick(quantity: int, size: float, share: float) -> float:
    """How far a unit of gradient moves the quantity. The mean takes `share` of the new weights."""
    if quantity == ERROR:
        return size
    return 1.0 if quantity == VELOCITY else size * share if quantity == MEAN else 0.0


@inline
def _product(step: Floats, a: int, b: int, c: int, d: int) -> float:
    """What the product of c and d adds to that of a and b."""
    return step[a, c] * step[b, d] + step[a, c] * (b == d) + (a == c) * step[b, d]


@inline
def _eliminate(matrix: Floats) -> None:
    """Gauss-Jordan elimination with pivoting. The solutions replace the last columns."""
    rows, columns = matrix.shape
    for i in range(rows):
        best = i
        for k in range(i + 1, rows):
            if abs(matrix[k, i]) > abs(matrix[best, i]):
                best = k
        inverse = 1 / matrix[best, i]
        for j in range(i, columns):
            pivot = matrix[best, j] * inverse
            matrix[best, j] = matrix[i, j]
            matrix[i, j] = pivot
        for k in range(rows):
            factor = matrix[k, i]
            if k != i and factor != 0:
                for j in range(i, columns):
                    matrix[k, j] -= factor * matrix[i, j]


@inline
def _relative_error(system: System, history: History, stride: int, changes: Floats) -> float:
    """From the gap to the parabola through the last three states, in the weights or the mean."""
    (moments, slopes, curvatures, clock), worst = history, 0.0
    for i in 0, system.reported:
        gap, total = 0.0, system.least
        for group in range(len(moments)):
            expected = stride * (slopes[group, i] + (stride + clock[1]) * curvatures[group, i])
            gap += abs(changes[group, i, 0] - expected)
            total += abs(moments[group, i])
        if math.isnan(gap):
            return math.nan
        worst = max(worst, gap / total * stride / (stride + clock[1] + clock[2]) / 2)
    return worst


@inline
def _accept(history: History, stride: int, changes: Floats) -> float:
    """Returns the size of the new state."""
    (moments, slopes, curvatures, clock), total = history, 0.0
    for group in range(len(moments)):
        for i in range(moments.shape[1]):
            slope = changes[group, i, 0] / stride
            curvatures[group, i] = (slope - slopes[group, i]) / (stride + clock[1])
            slopes[group, i] = slope
            moments[group, i] += changes[group, i, 0]
            if abs(moments[group, i]) < 1e-280:  # subnormal numbers are very slow
                moments[group, i] = slopes[group, i] = curvatures[group, i] = 0.0
        total += abs(moments[group, 0])
    clock[0], clock[1], clock[2] = clock[0] + stride, stride, clock[1]
    return total
