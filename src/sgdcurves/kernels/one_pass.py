"""Explicit weights in single precision, with one pass over a row for each example.

The pass takes an example's step, and forms the next example's field. Within a batch of variates
the weights are a fixed base plus a small change, so no step is lost to rounding, however large the
weights are. The change is then added to the weights in double precision. The fields are good to
about 1e-7 of the weights' length.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.inputs import Directions
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane, spread, sqrt
from sgdcurves.kernels.linear import dot
from sgdcurves.kernels.memory import Pointer, pointer, vectors
from sgdcurves.kernels.optimiser import Options
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.rule import BATCH_ROOM, Pause, Rule, call_row_signal
from sgdcurves.kernels.singles import (
    WIDE,
    single_dots,
    single_rows,
    singles,
    spread_single,
)
from sgdcurves.kernels.variates import normal_singles
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.weights import Network, Rooms, draw_batch, new_request, rooms_of

Rows = NDArray[np.float32]

# Past this squared length, times the largest variance, rounding would move the fields by 1e-3.
_LONGEST = 1e8
# A signal is kept this far from zero, so that no moment decays to a subnormal number.
LEAST_SIGNAL = 1e-15


class OnePass(NamedTuple):
    """The directions, and room, in single precision."""

    scales: Rows
    read: Rows
    read_duals: Rows
    inputs: Rows  # the present one and the next, in turn
    blocks: Rows  # the base, the change, and then Adam's two moments
    places: NDArray[np.int64]  # 0, 1, 2 and so on
    longest: float


def new_one_pass(directions: Directions, students: int, blocks: int) -> OnePass:
    width = directions.scales.shape[1]

    def rounded(rows: NDArray[np.float64]) -> Rows:
        room = single_rows(len(rows), width)
        room[:, :width] = rows
        return room

    read, duals = rounded(directions.read), rounded(directions.read_duals)
    # Orthonormal directions are their own duals, and one copy takes half the cache.
    duals = read if np.allclose(directions.read, directions.read_duals, 0, 1e-12) else duals
    room = single_rows(max(blocks, 2) * students, width)
    rooms = single_rows(2, width), room.reshape(-1, students, room.shape[1])
    places, longest = np.arange(max(students, len(read))), _LONGEST / directions.scales.max() ** 2
    return OnePass(rounded(directions.scales), read, duals, *rooms, places, longest)


@kernel
def advance_in_one_pass(
    network: Network,
    rule: Rule,
    adam: Options | None,
    directions: Directions,
    own: OnePass,
    rate: Rate,
    stop: int,
    pause: Pause,
    halt: NDArray[np.bool_],
) -> bool:
    """Train by plain SGD, or by Adam, up to the stop or the pause.

    Returns True, at once, where the weights are too long for single precision.
    """
    shape, room, generator = network.shape, rooms_of(network), vectors(pointer(network.generators))
    weights, size = pointer(network.weights[0 if adam is None else 1]), network.weights[0].size
    count_of_vectors, settings = -(-shape.columns // WIDE), pointer(rule.settings)
    while not halt[0]:
        if not dot(weights, weights, size) < own.longest:
            return True
        if network.clocks[0] >= min(stop, pause.example):
            return False
        request = new_request(network, rule, directions, weights, rate, stop)
        count, clock, _ = draw_batch(request, rule, pause)
        _round(network, own)
        x, following = singles(pointer(own.inputs[0])), singles(pointer(own.inputs[1]))
        if count:
            _draw(own, generator, room, x)
            _condition(own, room, 0, x)
            base, stride = singles(pointer(own.blocks)), own.blocks.shape[2] // WIDE
            single_dots(
                base, stride, pointer(own.places), shape.students, x, count_of_vectors, room.t
            )
        for n in range(count):
            if halt[0]:
                return False
            if n + 1 < count:  # this fills the time that the last pass waits for its fields
                _draw(own, generator, room, following)
            for b in range(shape.teachers):
                room.u[b] = room.fields[b * BATCH_ROOM + n]
            arguments = settings, room.u, shape.teachers, room.t, shape.students, room.g
            call_row_signal(rule.row_signal, arguments)
            if n + 1 < count:  # and this the time that the signal waits
                _condition(own, room, n + 1, following)
            number = room.examples[n]
            step = lane(step_sizes(rate, spread(number)), 0)
            step *= request.clusters[n] if rule.weighted else 1.0
            unbiased = (1.0, 0.0) if adam is None else _unbiased(adam, number + 1.0)
            for a in range(shape.students):
                g = math.copysign(max(abs(room.g[a]), LEAST_SIGNAL), room.g[a])
                room.t[a] = _pass(own, adam, a, count_of_vectors, g, step, unbiased, x, following)
            x, following = following, x
        _add_change(network, own)
        network.clocks[0] = clock
    return False


@inline
def _draw(own: OnePass, generator: Pointer, room: Rooms, x: Pointer) -> None:
    """Draw standard normals, and leave their teacher fields in the room's tile."""
    count, width = own.read.shape[0], own.read.shape[1] // WIDE
    read, fields = singles(pointer(own.read)), room.tile
    a, b, c = _last_three(count)
    one = two = three = spread_single(0.0)
    for first in range(0, width, 2):
        pair = normal_singles(generator)[:2]
        for half in range(2):
            i, z = first + half, pair[half]
            x[i], one = z, one + read[a * width + i] * z
            two, three = two + read[b * width + i] * z, three + read[c * width + i] * z
    single_dots(read, width, pointer(own.places), count - 3, x, width, fields)
    fields[a], fields[b], fields[c] = total(one), total(two), total(three)


@inline
def _last_three(count: int) -> tuple[int, int, int]:
    """The directions that share the pass that draws, and the one that scales. They may repeat."""
    return max(count - 3, 0), max(count - 2, 0), count - 1


@inline
def _condition(own: OnePass, room: Rooms, n: int, x: Pointer) -> None:
    """Make those normals the input ξ that has the teacher fields of the batch's example n."""
    count, width = own.read.shape[0], own.read.shape[1] // WIDE
    duals, missing = singles(pointer(own.read_duals)), room.tile
    for b in range(count):
        missing[b] = room.fields[b * BATCH_ROOM + n] - missing[b]
    for b in range(count - 3):
        lack = spread_single(missing[b])
        for i in range(width):
            x[i] += lack * duals[b * width + i]
    a, b, c = _last_three(count)
    one, two = spread_single(missing[a] * (a < b)), spread_single(missing[b] * (b < c))
    three, scales = spread_single(missing[c]), singles(pointer(own.scales))
    for i in range(width):
        lack = (
            one * duals[a * width + i] + two * duals[b * width + i] + three * duals[c * width + i]
        )
        x[i] = (x[i] + lack) * scales[i]


@inline
def _unbiased(adam: Options, steps: float) -> tuple[float, float]:
    """What Adam's correction of its bias makes of a step size of one, and of eps."""
    beta1, beta2, eps, _ = adam.constants
    if steps > 40 / (1 - max(beta1, beta2)):
        return 1.0, eps
    root = math.sqrt(1 - beta2**steps)
    return root / (1 - beta1**steps), eps * root


@inline
def _pass(
    own: OnePass,
    adam: Options | None,
    a: int,
    count: int,
    g: float,
    step: float,
    unbiased: tuple[float, float],
    x: Pointer,
    following: Pointer,
) -> float:
    """Take student a's step on x, and return its field on the following input."""
    base, change = singles(pointer(own.blocks[0, a])), singles(pointer(own.blocks[1, a]))
    field = spread_single(0.0)
    if adam is None:
        size = spread_single(step * g)
        for i in range(count):
            moved = change[i] = change[i] + size * x[i]
            field += (base[i] + moved) * following[i]
    else:
        mean, square = singles(pointer(own.blocks[2, a])), singles(pointer(own.blocks[3, a]))
        (beta1, beta2, _, decay), (pace, eps) = adam.constants, unbiased
        of_mean, of_square = spread_single((1 - beta1) * g), spread_single((1 - beta2) * g * g)
        for i in range(count):
            mean[i] = first = beta1 * mean[i] + of_mean * x[i]
            square[i] = second = beta2 * square[i] + of_square * (x[i] * x[i])
            kept = change[i] - (step * decay) * (base[i] + change[i])
            moved = change[i] = kept + (step * pace) * (first / (sqrt(second) + eps))
            field += (base[i] + moved) * following[i]
    return total(field)


@inline
def _round(network: Network, own: OnePass) -> None:
    blocks, students, width = network.weights.shape
    for a in range(students):
        for i in range(width):
            own.blocks[0, a, i], own.blocks[1, a, i] = network.weights[min(blocks - 1, 1), a, i], 0
        for block in range(2, blocks):
            for i in range(width):
                own.blocks[block, a, i] = network.weights[block, a, i]


@inline
def _add_change(network: Network, own: OnePass) -> None:
    blocks, students, width = network.weights.shape
    for a in range(students):
        for i in range(width):
            network.weights[min(blocks - 1, 1), a, i] += own.blocks[1, a, i]
        for block in range(2, blocks):
            for i in range(width):
                network.weights[block, a, i] = own.blocks[block, a, i]
