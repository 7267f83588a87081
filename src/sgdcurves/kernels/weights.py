"""SGD on explicit weights, with fresh Gaussian inputs and the lanes across coordinates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.inputs import Spectrum, draw_normals, set_fields, split_students
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.linear import add_multiple, dot, listed_dots, listed_updates, mix
from sgdcurves.kernels.marks import list_marked, mark_within_reach, new_marks
from sgdcurves.kernels.memory import (
    Pointer,
    aligned_zeros,
    padded,
    pointer,
    shifted,
    transpose,
    vectors,
)
from sgdcurves.kernels.optimiser import Optimiser, compiled_share_kept
from sgdcurves.kernels.rates import Rate, largest_step, step_sizes
from sgdcurves.kernels.rule import (
    BATCH_ROOM,
    DIVERGED,
    Request,
    Rule,
    call_row_signal,
    call_sampler,
    call_signal,
)
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.kernels.window import Window, draw_in_window


class Network(NamedTuple):
    """One run, and the room in which it steps."""

    dim: int  # the columns of a row; in a window, far fewer than the inputs have
    teachers: int
    weights: NDArray[np.float64]  # blocks of J/√N, with rows padded by zeros to whole vectors
    generators: NDArray[np.uint64]
    clocks: NDArray[np.int64]  # the examples seen, as one element
    settled: NDArray[np.float64]  # the step up to which each row of the mean is up to date
    diverged: NDArray[np.bool_]
    x: NDArray[np.float64]  # the present input and the next, in turn
    tile: NDArray[np.float64]  # the next eight examples' u and noise, a row for each
    marks: NDArray[np.uint64]  # for those eight, a bit for each teacher field near the top
    batch: NDArray[np.float64]  # the examples' numbers, their teacher fields, their noise
    active: NDArray[np.int64]  # the students that the present example changes
    scratch: NDArray[np.float64]


def network_bytes(rows: int, teachers: int, dim: int) -> int:
    """About how much memory `new_network` takes."""
    return 8 * ((rows + 2) * dim + teachers * BATCH_ROOM)


def new_network(
    dim: int, teachers: int, leading: NDArray[np.float64], generators: NDArray[np.uint64]
) -> Network:
    """A run whose blocks of rows have these leading columns, and zeros in the rest."""
    blocks, students, columns = leading.shape
    weights = aligned_zeros((blocks, students, padded(dim)))
    weights[..., :columns] = leading
    return Network(
        dim,
        teachers,
        weights,
        generators,
        clocks=np.zeros(1, dtype=np.int64),
        settled=np.zeros(students),
        diverged=np.zeros(1, dtype=np.bool_),
        x=aligned_zeros((2, padded(dim) + OVERRUN)),
        tile=aligned_zeros((WIDTH, padded(teachers + 1))),
        batch=aligned_zeros(BATCH_ROOM * (1 + padded(teachers + 1))),
        marks=new_marks(teachers),
        active=np.arange(students),
        scratch=aligned_zeros((5 * teachers + 3 * students + 9, WIDTH)),
    )


@kernel
def advance_network(
    network: Network,
    rule: Rule,
    optimiser: Optimiser | None,
    spectrum: Spectrum | None,
    window: Window | None,
    rate: Rate,
    stop: int,
    halt: NDArray[np.bool_],
) -> None:
    """Bring the run to example `stop`, unless it diverges or `halt[0]` is set."""
    _, students, width = network.weights.shape
    teachers, weights = network.teachers, pointer(network.weights)
    tile, tile_width = pointer(network.tile), network.tile.shape[1]
    generator, residuals = vectors(pointer(network.generators)), pointer(network.scratch)
    numbers, fields = pointer(network.batch), shifted(pointer(network.batch), BATCH_ROOM)
    first = teachers - teachers % WIDTH if spectrum is None else 0  # the first column to draw
    students_at = weights
    if optimiser is not None:
        students_at = shifted(weights, students * width * optimiser.has_velocity)
    dim = network.dim if window is None else window.dim
    while True:
        network.diverged[0] = not dot(weights, weights, network.weights.size) < DIVERGED
        clock = network.clocks[0]
        if network.diverged[0] or clock >= stop:
            return
        overlaps, stride = split_students(spectrum, weights, students, teachers, width, residuals)
        request = Request(
            pointer(rule.settings),
            students,
            teachers,
            overlaps,
            stride,
            residuals,
            largest_step(rate, clock, stop) ** 2 * dim,
            generator,
            clock,
            stop,
            fields,
            numbers,
            shifted(residuals, students * WIDTH),
        )
        count, clock, reach = call_sampler(rule.sampler, request)
        if rule.noisy:
            fill_normal(generator, shifted(fields, teachers * BATCH_ROOM), count)
        x, following, size, spare = pointer(network.x[0]), pointer(network.x[1]), width, 0
        if window is None:
            spare = draw_normals(generator, first, network.dim, x, following, spare)
        for n in range(count):
            if halt[0]:
                return
            if n % WIDTH == 0:
                for b in range(0, tile_width, WIDTH):
                    source = shifted(fields, b * BATCH_ROOM + n)
                    transpose(source, BATCH_ROOM, vectors(shifted(tile, b)), tile_width // WIDTH)
                if reach < math.inf:
                    mark_within_reach(shifted(fields, n), teachers, reach, pointer(network.marks))
            u = shifted(tile, n % WIDTH * tile_width)
            if window is not None:
                size = draw_in_window(window, generator, weights, x)
            direction = set_fields(spectrum, u, teachers, x)
            changed, g = _signal(network, rule, students_at, u, x, size, reach, n % WIDTH)
            if window is None and n + 1 < count:  # these fill the time that the signal waits
                spare = draw_normals(generator, first, network.dim, following, x, spare)
                x, following = following, x
            if optimiser is None:
                step = lane(step_sizes(rate, spread(numbers[n])), 0)
                _learn(network, changed, g, step, direction, size)
            else:
                _learn_with_optimiser(
                    network, optimiser, rate, int(numbers[n]), changed, g, direction, size
                )
        network.clocks[0] = clock


@inline
def _signal(
    network: Network,
    rule: Rule,
    weights: Pointer,
    fields: Pointer,
    x: Pointer,
    size: int,
    reach: float,
    which: int,
) -> tuple[int, Pointer]:
    """List the students that the example changes. Returns how many they are, and their g."""
    _, students, width = network.weights.shape
    active, teachers = pointer(network.active), network.teachers
    room = ((teachers + students) // WIDTH + 2) * WIDTH
    u = pointer(network.scratch)
    t, g = shifted(u, room), shifted(u, 2 * room)
    if reach < math.inf:
        marks = shifted(pointer(network.marks), which)
        teachers = students = list_marked(marks, fields, teachers, active, u)
    else:
        u = fields
        for i in range(students):
            active[i] = i
    listed_dots(weights, width, active, students, x, size, t)
    if rule.row_signal:
        call_row_signal(rule.row_signal, pointer(rule.settings), u, teachers, t, students, g)
    else:
        _signal_in_lanes(rule, u, teachers, t, students, g, vectors(shifted(g, room)))
    return students, g


@inline
def _signal_in_lanes(
    rule: Rule, u: Pointer, teachers: int, t: Pointer, students: int, g: Pointer, wide_u: Pointer
) -> None:
    """Call the signal that is written for eight runs, with this one in all its lanes."""
    wide_t = shifted(wide_u, teachers + 1)
    wide_g = shifted(wide_t, students + 1)
    for i in range(teachers + 1):
        wide_u[i] = spread(u[i])
    for i in range(students):
        wide_t[i] = spread(t[i])
    call_signal(rule.signal, pointer(rule.settings), wide_u, teachers, wide_t, students, wide_g)
    for i in range(students):
        g[i] = lane(wide_g[i], 0)


@inline
def _learn(
    network: Network, changed: int, g: Pointer, step: float, direction: Pointer, size: int
) -> None:
    """Add step·g·direction to the first block."""
    rows, width = pointer(network.weights), network.weights.shape[2]
    listed_updates(rows, width, pointer(network.active), changed, g, step, direction, size)


@inline
def _learn_with_optimiser(
    network: Network,
    optimiser: Optimiser,
    rate: Rate,
    number: int,
    changed: int,
    g: Pointer,
    direction: Pointer,
    used: int,
) -> None:
    _, students, width = network.weights.shape
    size, velocity = students * width, pointer(network.weights)
    weights = shifted(velocity, size * optimiser.has_velocity)
    steps, place = divmod(number, optimiser.batch)
    step = lane(step_sizes(rate, spread(number - place)), 0)
    if optimiser.has_mean and place == 0:
        for i in range(changed):
            a = network.active[i]
            kept = compiled_share_kept(network.settled[a], float(steps))
            row = shifted(weights, a * width)
            mix(shifted(row, size), kept, row, 1 - kept, width)
            network.settled[a] = steps
    if optimiser.has_velocity and place == 0:
        mix(velocity, optimiser.momentum, weights, -optimiser.decay, size)
    share = 1 / optimiser.batch if optimiser.has_velocity else step
    _learn(network, changed, g, share, direction, used)
    if optimiser.has_velocity and place == optimiser.batch - 1:
        add_multiple(weights, step, velocity, size)
