"""SGD on explicit weights, with fresh Gaussian inputs and the lanes across coordinates.

The inputs are isotropic, so the teachers can be the first axes. An input's first coordinates are
then its teacher fields, and the first columns of J/√N are the overlaps M.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane, lane_numbers, packed, spread, where
from sgdcurves.kernels.linear import add_multiple, dot
from sgdcurves.kernels.memory import (
    Pointer,
    aligned_zeros,
    load,
    padded,
    pointer,
    shifted,
    store,
    vectors,
)
from sgdcurves.kernels.rates import Rate, largest_step, to_step_sizes
from sgdcurves.kernels.rule import BATCH_ROOM, DIVERGED, Request, Rule, call_sampler, call_signal
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_math import maximum, total
from sgdcurves.kernels.vector_types import WIDTH


class Network(NamedTuple):
    """One run, and the room in which it steps."""

    dim: int
    teachers: int
    weights: NDArray[np.float64]  # J/√N, with rows padded by zeros to whole vectors
    generators: NDArray[np.uint64]
    clocks: NDArray[np.int64]  # the examples seen, as one element
    diverged: NDArray[np.bool_]
    x: NDArray[np.float64]
    batch: NDArray[np.float64]  # step sizes, then teacher fields
    active: NDArray[np.int64]
    scratch: NDArray[np.float64]


def network_bytes(students: int, teachers: int, dim: int) -> int:
    """About how much memory `new_network` takes."""
    return 8 * ((students + 1) * dim + teachers * BATCH_ROOM)


def new_network(
    dim: int,
    overlaps: NDArray[np.float64],
    factor: NDArray[np.float64],
    generators: NDArray[np.uint64],
) -> Network:
    """A run whose weights have these overlaps and the residual Gram matrix factor·factorᵀ."""
    students, teachers = overlaps.shape
    weights = aligned_zeros((students, padded(dim)))
    weights[:, : teachers + factor.shape[1]] = np.hstack([overlaps, factor])
    return Network(
        dim,
        teachers,
        weights,
        generators,
        clocks=np.zeros(1, dtype=np.int64),
        diverged=np.zeros(1, dtype=np.bool_),
        x=aligned_zeros(dim + OVERRUN + WIDTH),
        batch=aligned_zeros(BATCH_ROOM * (1 + teachers)),
        active=np.zeros(students + WIDTH, dtype=np.int64),
        scratch=aligned_zeros((4 * teachers + 2 * students + 2, WIDTH)),
    )


@kernel
def advance_network(
    network: Network, rule: Rule, rate: Rate, stop: int, halt: NDArray[np.bool_]
) -> None:
    """Bring the run to example `stop`, unless it diverges or `halt[0]` is set."""
    students, width = network.weights.shape
    teachers, weights = network.teachers, pointer(network.weights)
    generator, residuals = vectors(pointer(network.generators)), pointer(network.scratch)
    steps = pointer(network.batch)
    fields = shifted(steps, BATCH_ROOM)
    while True:
        length = 0.0
        for a in range(students):
            along, residuals[a] = _squared_lengths(shifted(weights, a * width), teachers, width)
            length += along + residuals[a]
        network.diverged[0] = not length < DIVERGED
        clock = network.clocks[0]
        if network.diverged[0] or clock >= stop:
            return
        request = Request(
            pointer(rule.settings),
            students,
            teachers,
            weights,
            width,
            residuals,
            largest_step(rate, clock, stop) ** 2 * network.dim,
            generator,
            clock,
            stop,
            fields,
            steps,
            shifted(residuals, students * WIDTH),
        )
        count, clock, reach = call_sampler(rule.sampler, request)
        to_step_sizes(rate, steps, count)
        for n in range(count):
            if halt[0]:
                return
            _draw_input(network, generator, shifted(fields, n))
            _step(network, rule, steps[n], reach)
        network.clocks[0] = clock


@inline
def _squared_lengths(row: Pointer, teachers: int, width: int) -> tuple[float, float]:
    """A row's squared length inside the teachers' span, and outside it."""
    inside = outside = spread(0.0)
    for i in range(0, width, WIDTH):
        square = load(row, i) * load(row, i)
        is_inside = lane_numbers() < teachers - i
        inside += where(is_inside, square, 0.0)
        outside += where(is_inside, 0.0, square)
    return total(inside), total(outside)


@inline
def _draw_input(network: Network, generator: Pointer, fields: Pointer) -> None:
    x, teachers = pointer(network.x), network.teachers
    aligned = teachers - teachers % WIDTH
    fill_normal(generator, shifted(x, aligned), network.dim - aligned)
    store(x, network.dim, spread(0.0))
    for b in range(teachers):
        x[b] = fields[b * BATCH_ROOM]


@inline
def _step(network: Network, rule: Rule, step_size: float, reach: float) -> None:
    students, width = network.weights.shape
    weights, x, active = pointer(network.weights), pointer(network.x), pointer(network.active)
    u = vectors(pointer(network.scratch))
    t = shifted(u, network.teachers)
    g = shifted(t, students + 1)
    if reach < math.inf:
        teachers = students = _within_reach(x, network.teachers, reach, active)
        for i in range(teachers):
            u[i] = spread(x[active[i]])
    else:
        teachers = network.teachers
        for i in range(teachers):
            u[i] = spread(x[i])
        for i in range(students):
            active[i] = i
    # The signal is written for eight runs. Here all its lanes hold the same one.
    for i in range(students):
        t[i] = spread(dot(shifted(weights, active[i] * width), x, width))
    call_signal(rule.signal, pointer(rule.settings), u, teachers, t, students, g)
    for i in range(students):
        add_multiple(shifted(weights, active[i] * width), step_size * lane(g[i], 0), x, width)


@inline
def _within_reach(fields: Pointer, size: int, reach: float, found: Pointer) -> int:
    """List the fields within `reach` of the largest, and return how many there are."""
    tops = spread(-math.inf)
    for i in range(0, size, WIDTH):
        tops = maximum(tops, where(lane_numbers() < size - i, load(fields, i), -math.inf))
    top = lane(tops, 0)
    for j in range(1, WIDTH):
        top = max(top, lane(tops, j))
    count = 0
    for i in range(0, size, WIDTH):
        near = packed((load(fields, i) >= top - reach) & (lane_numbers() < size - i))
        for j in range(WIDTH):
            found[count] = i + j
            count += (near >> j) & 1
    return count
