"""SGD on explicit weights, with stored rows as the examples.

A row's label reaches the signal as its teacher fields, one-hot.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels import memory
from sgdcurves.kernels.jit import inline, kernel, shared
from sgdcurves.kernels.lanes import lane, lane_numbers, spread
from sgdcurves.kernels.memory import Pointer, new_room, pointer, rooms, shifted, vectors
from sgdcurves.kernels.optimiser import Options, share_kept, take_step, update_mean
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.row_passes import add, add_and_score, prefetch, score
from sgdcurves.kernels.rule import Context, call_signal
from sgdcurves.kernels.vector_types import WIDTH

# How many examples ahead a row is fetched from memory.
_AHEAD = 3


class Layer(NamedTuple):
    """One run."""

    blocks: Floats  # each has a row for each output, padded by zeros to whole vectors
    signal: int
    settings: Floats
    clocks: NDArray[np.int64]
    room: Floats


class Rooms(NamedTuple):
    """Scratch memory, in vectors."""

    u: Any
    t: Any
    g: Any


@shared
def _room_sizes(outputs: int) -> Rooms:
    return Rooms(outputs + 2, outputs + 1, outputs + 1)


def new_layer(shape: tuple[int, int, int], signal: int, settings: Floats) -> Layer:
    room = new_room(_room_sizes(shape[1]), WIDTH)
    return Layer(memory.aligned_zeros(shape), signal, settings, np.zeros(1, np.int64), room)


@kernel
def train_plainly(
    layer: Layer,
    rows: NDArray[np.float32],
    labels: NDArray[np.int16],
    order: NDArray[np.int64],
    rate: Rate,
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order]. An update shares its pass with the next example's fields."""
    (_, outputs, width), weights, first = layer.blocks.shape, pointer(layer.blocks), layer.clocks[0]
    room, old = rooms(vectors(pointer(layer.room)), _room_sizes(outputs)), pointer(rows)
    for a in range(outputs):
        room.g[a] = spread(0.0)
    steps = spread(0.0)
    for i in range(len(order)):
        if halt[0]:
            return
        if i % WIDTH == 0:
            steps = step_sizes(rate, lane_numbers() + (first + i))
        new, ahead = _fetch(rows, labels, order, i)
        add_and_score(weights, outputs, width, room.g, old, room.t, new, ahead, i % 2 == 1)
        _write_signal(layer, room, labels[order[i]], lane(steps, i % WIDTH))
        old = new
        layer.clocks[0] += 1
    add(weights, outputs, width, room.g, old, room.t, old, old, False)


@kernel
def train_with_options(
    layer: Layer,
    options: Options,
    rows: NDArray[np.float32],
    labels: NDArray[np.int16],
    order: NDArray[np.int64],
    rate: Rate,
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order]. A batch adds up in the first block, so it may span calls."""
    (_, outputs, width), first = layer.blocks.shape, pointer(layer.blocks)
    weights, size = pointer(layer.blocks[1]), outputs * width // WIDTH
    room = rooms(vectors(pointer(layer.room)), _room_sizes(outputs))
    steps, filled = divmod(layer.clocks[0], options.batch)
    for i in range(len(order)):
        if halt[0]:
            return
        x, ahead = _fetch(rows, labels, order, i)
        score(weights, outputs, width, room.g, x, room.t, x, ahead, False)
        _write_signal(layer, room, labels[order[i]], 1 / options.batch)
        add(first, outputs, width, room.g, x, room.t, x, ahead, True)
        filled += 1
        if filled == options.batch:
            step = step_sizes(rate, spread(steps * options.batch))
            steps, filled = steps + 1, 0
            take_step(options, vectors(first), size, size, step, steps)
            if options.has_mean:
                mean, kept = (
                    vectors(pointer(layer.blocks[-1])),
                    share_kept(steps - 1.0, 1.0 * steps),
                )
                update_mean(mean, vectors(weights), size, kept)
        layer.clocks[0] += 1


@inline
def _fetch(
    rows: NDArray[np.float32], labels: NDArray[np.int16], order: NDArray[np.int64], i: int
) -> tuple[Pointer, Pointer]:
    """The row of example i, and the row that should be fetched meanwhile."""
    width, later = rows.shape[1], order[min(i + _AHEAD, len(order) - 1)]
    prefetch(shifted(pointer(labels), later))
    return shifted(pointer(rows), order[i] * width), shifted(pointer(rows), later * width)


@inline
def _write_signal(layer: Layer, room: Rooms, label: int, factor: float) -> None:
    outputs, (u, t, g) = layer.blocks.shape[1], room
    u[label], context = spread(1.0), Context(0.0, 1, u, u, u, u)  # there is no more to be read
    call_signal(layer.signal, (pointer(layer.settings), u, outputs, t, outputs, g, context))
    u[label] = spread(0.0)
    for a in range(outputs):
        g[a] = g[a] * factor
