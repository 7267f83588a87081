"""SGD on explicit weights, over a training set that is drawn once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels.inputs import Directions, draw_normals, set_fields
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.linear import listed_dots
from sgdcurves.kernels.memory import aligned_zeros, padded, pointer, vectors
from sgdcurves.kernels.optimiser import Options, weights_block
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.rule import BATCH, BATCH_ROOM, Pause, Rule
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.kernels.weights import (
    Network,
    Shape,
    add_example,
    draw_batch,
    has_diverged,
    learn,
    new_request,
    rooms_of,
    tile_width,
    write_overlaps,
    write_signal,
)

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


class Rows(NamedTuple):
    x: Floats
    u: Floats  # each row's teacher fields, noise and cluster, and a vector of room
    first_signal: Floats  # g for students at zero
    key: np.uint64  # of the orders
    order: NDArray[np.int64]
    epoch: NDArray[np.int64]  # the one whose order that is, as one element


def new_rows(shape: Shape, count: int, key: np.uint64) -> Rows:
    x, u = (aligned_zeros((count, n)) for n in (padded(shape.columns), tile_width(shape) + WIDTH))
    return Rows(x, u, np.zeros((count, shape.students)), key, np.arange(count), np.full(1, -1))


def rows_bytes(shape: Shape, count: int) -> int:
    return 8 * count * (padded(shape.columns) + tile_width(shape) + WIDTH + shape.students + 1)


@kernel
def draw_rows(network: Network, rule: Rule, directions: Directions, rate: Rate, rows: Rows) -> None:
    """Fill the rows from the generator of a network whose weights and clock are zero."""
    shape, room, (count, width) = network.shape, rooms_of(network), rows.x.shape
    generator, scalars = vectors(pointer(network.generators)), pointer(network.scalars)
    while network.clocks[0] < count:
        first = network.clocks[0]
        request = new_request(network, rule, directions, pointer(network.weights), rate, count)
        drawn, network.clocks[0], _ = draw_batch(request, rule, Pause(count, False, False))
        for n in range(drawn):
            u = pointer(rows.u[first + n])
            for b in range(shape.teachers + 2):
                u[b] = room.fields[b * BATCH_ROOM + n]
            draw_normals(generator, 0, shape.columns, room.x, room.next_x, 0)
            example = set_fields(directions, u, shape.teachers, room.x, width)
            for i in range(width):
                rows.x[first + n, i] = example[i]
            for a in range(shape.students):
                room.t[a] = 0.0
            write_signal(network, room, rule, u, shape.teachers, shape.students, scalars, 0.0)
            for a in range(shape.students):
                rows.first_signal[first + n, a] = room.g[a]


@kernel
def advance_on_rows(
    network: Network,
    rule: Rule,
    options: Options | None,
    directions: Directions,
    rows: Rows,
    rate: Rate,
    stop: int,
    halt: NDArray[np.bool_],
) -> None:
    """Bring the run to example `stop`, unless it diverges or `halt[0]` is set."""
    shape, room, (count, width) = network.shape, rooms_of(network), rows.x.shape
    students, active = shape.students, pointer(network.active)
    own = 0 if options is None else weights_block(options)
    weights, scalars = pointer(network.weights[own]), pointer(network.scalars[own])
    for number in range(network.clocks[0], stop):
        if number % BATCH == 0 and (has_diverged(network) or halt[0]):
            return
        epoch, place = divmod(rule.origin + number, count)
        if epoch != rows.epoch[0]:
            _shuffle(rows, epoch)
        example, u = pointer(rows.x[rows.order[place]]), pointer(rows.u[rows.order[place]])
        if rule.reads_state:
            write_overlaps(network, room, directions, weights)
        listed_dots(weights, width, active, students, example, width, room.t)
        write_signal(network, room, rule, u, shape.teachers, students, scalars, float(number))
        if options is None:
            step = lane(step_sizes(rate, spread(number)), 0)
            add_example(network, room, students, example, width, step, step * rule.scalar_rate)
        else:
            learn(network, room, rule, options, rate, number, students, example, width)
        network.clocks[0] = number + 1
    has_diverged(network)


@inline
def _shuffle(rows: Rows, epoch: int) -> None:
    """Fisher and Yates, from a counter, so that a run's state needs no order."""
    order, counter = rows.order, _mixed(rows.key + np.uint64(epoch) * _GOLDEN)
    for i in range(order.size):
        counter += _GOLDEN
        j = np.int64(_mixed(counter) % np.uint64(i + 1))
        order[i] = order[j]
        order[j] = i
    rows.epoch[0] = epoch


@inline
def _mixed(word: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    word = (word ^ (word >> np.uint64(30))) * _MIXERS[0]
    word = (word ^ (word >> np.uint64(27))) * _MIXERS[1]
    return word ^ (word >> np.uint64(31))
