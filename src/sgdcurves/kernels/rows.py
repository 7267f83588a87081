"""SGD on explicit weights, with stored rows as the examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import absolute, lane_numbers, spread, where
from sgdcurves.kernels.memory import Pointer, aligned_zeros, load, pointer, shifted, store, vectors
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.row_passes import add, add_and_score, prefetch, score
from sgdcurves.kernels.rule import call_signal
from sgdcurves.kernels.vector_types import WIDTH, Lanes
from sgdcurves.optimizer import SGD

# How many examples ahead a row is fetched from memory.
_AHEAD = 3
# What decays without end is cut off here, because subnormal numbers are very slow.
_NEGLIGIBLE = 1e-200


class Head(NamedTuple):
    """One run. Its matrices have a row for each class, padded by zeros to whole vectors."""

    weights: Floats
    velocity: Floats  # of the step under way; empty for plain SGD
    mean: Floats  # empty unless the weights are averaged
    batch: int
    momentum: float
    weight_decay: float
    signal: int  # the address of the model's signal, to which a label is a one-hot teacher field
    settings: Floats
    clocks: NDArray[np.int64]
    scratch: Floats


def new_head(weights: Floats, sgd: SGD, signal: int, settings: Floats) -> Head:
    classes, width = weights.shape
    velocity = aligned_zeros((classes if sgd._options else 0, width))
    mean = aligned_zeros((classes if sgd.average else 0, width))
    velocity[:] = -sgd.weight_decay * weights[: len(velocity)]
    mean[:] = weights[: len(mean)]
    clocks, scratch = np.zeros(1, np.int64), aligned_zeros(WIDTH * (3 * classes + 3))
    options = sgd.batch, sgd.momentum, sgd.weight_decay
    return Head(weights, velocity, mean, *options, signal, settings, clocks, scratch)


@kernel
def train_plainly(
    head: Head,
    rows: NDArray[np.float32],
    labels: NDArray[np.int16],
    order: NDArray[np.int64],
    rate: Rate,
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order]. An update shares its pass with the next example's logits."""
    (classes, width), weights, first = head.weights.shape, pointer(head.weights), head.clocks[0]
    (u, t, g, steps), old = _places(head), pointer(rows)
    for a in range(classes):
        g[a] = spread(0.0)
    for i in range(len(order)):
        if halt[0]:
            return
        if i % WIDTH == 0:
            store(steps, 0, step_sizes(rate, lane_numbers() + (first + i)))
        new, ahead = _fetch(rows, labels, order, i)
        add_and_score(weights, classes, width, g, old, t, new, ahead, i % 2 == 1)
        _write_signal(head, labels[order[i]], steps[i % WIDTH], u, t, g)
        old = new
        head.clocks[0] += 1
    add(weights, classes, width, g, old, t, old, old, False)


@kernel
def train_with_options(
    head: Head,
    rows: NDArray[np.float32],
    labels: NDArray[np.int16],
    order: NDArray[np.int64],
    rate: Rate,
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order]. A batch adds up in the velocity, so it may span several calls."""
    (classes, width), weights = head.weights.shape, pointer(head.weights)
    u, t, g, _ = _places(head)
    steps, filled = divmod(head.clocks[0], head.batch)
    for i in range(len(order)):
        if halt[0]:
            return
        x, ahead = _fetch(rows, labels, order, i)
        score(weights, classes, width, g, x, t, x, ahead, False)
        _write_signal(head, labels[order[i]], 1 / head.batch, u, t, g)
        add(pointer(head.velocity), classes, width, g, x, t, x, ahead, True)
        filled += 1
        if filled == head.batch:
            _step(head, step_sizes(rate, spread(steps * head.batch)), steps + 1)
            steps, filled = steps + 1, 0
        head.clocks[0] += 1


@inline
def _places(head: Head) -> tuple[Pointer, ...]:
    """Room for the label, the logits, the signal and a vector of step sizes."""
    classes, steps = len(head.weights), pointer(head.scratch)
    u = vectors(shifted(steps, WIDTH))
    return u, shifted(u, classes), shifted(u, 2 * classes + 1), steps


@inline
def _fetch(
    rows: NDArray[np.float32], labels: NDArray[np.int16], order: NDArray[np.int64], i: int
) -> tuple[Pointer, Pointer]:
    """The row of example i, and the row that should be fetched meanwhile."""
    width, later = rows.shape[1], order[min(i + _AHEAD, len(order) - 1)]
    prefetch(shifted(pointer(labels), later))
    return shifted(pointer(rows), order[i] * width), shifted(pointer(rows), later * width)


@inline
def _write_signal(
    head: Head, label: int, factor: float, u: Pointer, t: Pointer, g: Pointer
) -> None:
    classes = len(head.weights)
    u[label] = spread(1.0)
    call_signal(head.signal, pointer(head.settings), u, classes, t, classes, g)
    u[label] = spread(0.0)
    for a in range(classes):
        g[a] = g[a] * factor


@inline
def _step(head: Head, size: Lanes, number: int) -> None:
    """Move the weights and their mean, and begin the next step's velocity, in one pass."""
    weights, velocity, mean = pointer(head.weights), pointer(head.velocity), pointer(head.mean)
    share = 4 / (number + 3)
    for i in range(0, head.weights.size, WIDTH):
        moved = load(weights, i) + size * load(velocity, i)
        kept = head.momentum * load(velocity, i) - head.weight_decay * moved
        store(weights, i, moved)
        store(velocity, i, where(absolute(kept) < _NEGLIGIBLE, 0.0, kept))
        if head.mean.size:
            store(mean, i, load(mean, i) + share * (moved - load(mean, i)))
