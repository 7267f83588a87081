"""SGD on explicit weights, with fresh Gaussian inputs and the lanes across coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels import memory
from sgdcurves.kernels.inputs import (
    Directions,
    covariance,
    draw_normals,
    set_fields,
    split_students,
)
from sgdcurves.kernels.jit import inline, kernel, shared
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.linear import dot, listed_dots, listed_updates
from sgdcurves.kernels.memory import (
    Pointer,
    new_room,
    padded,
    pointer,
    rooms,
    shifted,
    transpose,
    vectors,
)
from sgdcurves.kernels.optimiser import Options, share_kept, take_step, update_mean, weights_block
from sgdcurves.kernels.products import Examples, write_singles
from sgdcurves.kernels.rates import Rate, largest_step, step_sizes
from sgdcurves.kernels.rule import (
    BATCH_ROOM,
    DIVERGED,
    Context,
    Explicit,
    Pause,
    Request,
    Rule,
    before_pause,
    call_own_batch,
    call_row_signal,
    call_sampler,
    call_shortlist,
    call_signal,
)
from sgdcurves.kernels.shells import Shells, draw_in_shells
from sgdcurves.kernels.singles import single_rows
from sgdcurves.kernels.twins import twin_of
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.kernels.window import Window, draw_in_window


class Shape(NamedTuple):
    students: int
    teachers: int
    scalars: int
    columns: int  # of a row; in a window or in shells, far fewer than the inputs have
    reads_state: int
    dim: int
    examples_per_alpha: int


class Network(NamedTuple):
    shape: Shape
    weights: Floats  # blocks of J/√N, with rows padded by zeros to whole vectors
    scalars: Floats  # the same blocks
    twins: NDArray[np.int64]
    generators: NDArray[np.uint64]
    clocks: NDArray[np.int64]  # the examples seen, as one element
    settled: Floats  # the step up to which each row of the mean is up to date
    ended: NDArray[np.bool_]
    active: NDArray[np.int64]  # the students that the present example changes
    memo: NDArray[np.uint64]  # the shortlist's own
    room: Floats
    rounded: NDArray[np.float32]  # room for a model's own batch


@kernel
def advance_network(
    network: Network,
    rule: Rule,
    options: Options | None,
    directions: Directions | None,
    window: Window | None,
    shells: Shells | None,
    rate: Rate,
    stop: int,
    pause: Pause,
    dense: Examples,
    halt: NDArray[np.bool_],
) -> int:
    """Bring the run to example `stop`, unless it diverges, pauses or `halt[0]` is set.

    If `dense` has room, a batch that changes every student is left there for the caller to learn,
    and its count is returned at once.
    """
    shape, room, width = network.shape, rooms_of(network), network.weights.shape[2]
    students, teachers, row = shape.students, shape.teachers, tile_width(shape)
    blocks, generator = pointer(network.weights), vectors(pointer(network.generators))
    first = teachers - teachers % WIDTH if directions is None else 0  # the first column to draw
    own = 0 if options is None else weights_block(options)
    weights, scalars = pointer(network.weights[own]), pointer(network.scalars[own])
    draws_ahead = window is None and shells is None
    has_twins = False
    for a in range(students):
        has_twins |= network.twins[a] != 0
    while True:
        clock = network.clocks[0]
        if has_diverged(network) or clock >= min(stop, pause.example):
            return 0
        request = new_request(network, rule, directions, weights, rate, stop)
        if rule.own_batch:
            limit, listed = pause.example if pause.exact else stop, pointer(network.active)
            explicit = Explicit(
                shape.columns, rate, limit, dense.x.size > 0, listed, pointer(network.rounded)
            )
            network.clocks[0] = call_own_batch(rule.own_batch, (request, explicit))
            if network.clocks[0] > clock:
                if halt[0]:
                    return 0
                continue
        count, clock, reach = draw_batch(request, rule, pause)
        hands_over = dense.x.size > 0 and reach == math.inf
        x, following, size, spare = room.x, room.next_x, width, 0
        if draws_ahead:
            spare = draw_normals(generator, first, shape.columns, x, following, spare)
        for n in range(count):
            if halt[0]:
                return 0
            place, number = n % WIDTH, room.examples[n]
            group = shifted(room.fields, n - place)
            if place == 0:
                for b in range(0, row, WIDTH):
                    out = vectors(shifted(room.tile, b))
                    transpose(shifted(group, b * BATCH_ROOM), BATCH_ROOM, out, row // WIDTH)
            u = shifted(room.tile, place * row)
            if window is not None:
                size = draw_in_window(window, generator, blocks, x)
            if shells is not None:
                size = draw_in_shells(shells, generator, blocks, width, x, following)
            if has_twins and not draws_ahead:
                _rejoin_twins(network)
            example = set_fields(directions, u, teachers, x, size)
            if hands_over:
                write_singles(example, dense.x[n])
                for b in range(row):
                    dense.u[n, b] = u[b]
                if n + 1 < count:
                    spare = draw_normals(generator, first, shape.columns, following, x, spare)
                    x, following = following, x
                continue
            if rule.reads_state:
                write_overlaps(network, room, directions, weights)
            changed, read, u = _listed(network, room, rule, group, place, reach, u)
            listed_dots(weights, width, pointer(network.active), changed, example, size, room.t)
            write_signal(network, room, rule, u, read, changed, scalars, number)
            if draws_ahead and n + 1 < count:  # these fill the time that the signal waits
                spare = draw_normals(generator, first, shape.columns, following, x, spare)
                x, following = following, x
            for i in range(changed * rule.weighted):
                room.g[i] *= request.clusters[n]
            if options is None:
                step = lane(step_sizes(rate, spread(number)), 0)
                add_example(network, room, changed, example, size, step, step * rule.scalar_rate)
            else:
                learn(network, room, rule, options, rate, int(number), changed, example, size)
        network.clocks[0] = clock
        if hands_over and count:
            return count
        if pause.single:
            return 0


class Rooms(NamedTuple):
    """Scratch memory. A field is a count of numbers, or a pointer once it is carved."""

    x: Any  # the present input and the next, in turn
    next_x: Any
    rest: Any  # a student's part outside the teachers' span
    examples: Any  # a batch's numbers
    fields: Any  # its teacher fields, noise and clusters, a row for each
    tile: Any  # the same for the next eight examples, a row for each example
    residuals: Any
    sampler: Any
    u: Any
    t: Any
    g: Any
    wide_u: Any  # for a signal that is written for eight runs, as are the following
    wide_t: Any
    wide_g: Any
    wide_scalars: Any
    wide_scalar_out: Any
    wide_q: Any
    wide_m: Any


@inline
def has_diverged(network: Network) -> bool:
    """Marks the run, if it has."""
    blocks, scalars = pointer(network.weights), pointer(network.scalars)
    squared = dot(blocks, blocks, network.weights.size) + dot(
        scalars, scalars, network.scalars.size
    )
    network.ended[0] |= not squared < DIVERGED
    return network.ended[0]


@inline
def new_request(
    network: Network,
    rule: Rule,
    directions: Directions | None,
    weights: Pointer,
    rate: Rate,
    stop: int,
) -> Request:
    shape, room, clock = network.shape, rooms_of(network), network.clocks[0]
    students, teachers, width = shape.students, shape.teachers, network.weights.shape[2]
    overlaps, stride = split_students(
        directions, weights, students, teachers, width, room.residuals, room.rest
    )
    return Request(
        pointer(rule.sampler.settings),
        students,
        teachers,
        overlaps,
        stride,
        room.residuals,
        largest_step(rate, clock, stop) ** 2 * shape.dim,
        vectors(pointer(network.generators)),
        clock,
        stop,
        room.fields,
        shifted(room.fields, (teachers + 1) * BATCH_ROOM),
        room.examples,
        room.sampler,
    )


@inline
def draw_batch(request: Request, rule: Rule, pause: Pause) -> tuple[int, int, float]:
    """What the sampler returns, up to the pause. It also draws the noise."""
    count, clock, reach = call_sampler(rule.sampler.address, (request,))
    if rule.noisy:
        fill_normal(
            request.generator, shifted(request.fields, request.teachers * BATCH_ROOM), count
        )
    count, clock = before_pause(pause, request.examples, count, clock)
    return count, clock, reach


@inline
def _listed(
    network: Network, room: Rooms, rule: Rule, group: Pointer, place: int, reach: float, u: Pointer
) -> tuple[int, int, Pointer]:
    """List the students that the example changes. Returns how many, and the fields to read."""
    shape, active = network.shape, pointer(network.active)
    if reach < math.inf:
        arguments = group, shape.teachers, reach, place, pointer(network.memo), u, active, room.u
        count = call_shortlist(rule.shortlist, arguments)
        return count, count, room.u
    for i in range(shape.students):
        active[i] = i
    return shape.students, shape.teachers, u


@inline
def write_overlaps(
    network: Network, room: Rooms, directions: Directions | None, weights: Pointer
) -> None:
    students, teachers = network.shape.students, network.shape.teachers
    width, q, m = network.weights.shape[2], vectors(room.wide_q), vectors(room.wide_m)
    overlaps, stride = split_students(
        directions, weights, students, teachers, width, room.residuals, room.rest
    )
    for a in range(students):
        for b in range(teachers):
            m[a * teachers + b] = spread(overlaps[a * stride + b])
        for b in range(a + 1):
            one, other = shifted(weights, a * width), shifted(weights, b * width)
            q[a * students + b] = spread(covariance(directions, one, other, width))
            q[b * students + a] = q[a * students + b]


@inline
def _rejoin_twins(network: Network) -> None:
    blocks, students, width = network.weights.shape
    for a in range(students):
        b, sign = twin_of(pointer(network.twins), a)
        for block in range(blocks * (b >= 0)):
            if network.weights[block, a, 0] == sign * network.weights[block, b, 0]:
                for j in range(width):
                    network.weights[block, a, j] = sign * network.weights[block, b, j]


@inline
def write_signal(
    network: Network,
    room: Rooms,
    rule: Rule,
    u: Pointer,
    teachers: int,
    students: int,
    scalars: Pointer,
    number: float,
) -> None:
    """Turn the room's t into its g. A signal for eight runs gets this one in all its lanes."""
    if rule.row_signal:
        arguments = pointer(rule.settings), u, teachers, room.t, students, room.g
        call_row_signal(rule.row_signal, arguments)
        return
    alpha = (rule.origin + number) / network.shape.examples_per_alpha
    wide_u, wide_t, wide_g = vectors(room.wide_u), vectors(room.wide_t), vectors(room.wide_g)
    own, out = vectors(room.wide_scalars), vectors(room.wide_scalar_out)
    for i in range(teachers + 2):
        wide_u[i] = spread(u[i])
    for i in range(students):
        wide_t[i] = spread(room.t[i])
    for i in range(network.shape.scalars):
        own[i] = spread(scalars[i])
    context = Context(alpha, 1, own, out, vectors(room.wide_q), vectors(room.wide_m))
    settings = pointer(rule.settings)
    call_signal(rule.signal, (settings, wide_u, teachers, wide_t, students, wide_g, context))
    for i in range(students):
        room.g[i] = lane(wide_g[i], 0)


@inline
def add_example(
    network: Network,
    room: Rooms,
    changed: int,
    example: Pointer,
    size: int,
    step: float,
    scalar_step: float,
) -> None:
    """Add step·g·ξ to the first block."""
    rows, width = pointer(network.weights), network.weights.shape[2]
    listed_updates(rows, width, pointer(network.active), changed, room.g, step, example, size)
    for i in range(network.shape.scalars):
        network.scalars[0, i] += scalar_step * room.wide_scalar_out[i * WIDTH]


@inline
def learn(
    network: Network,
    room: Rooms,
    rule: Rule,
    options: Options,
    rate: Rate,
    number: int,
    changed: int,
    example: Pointer,
    size: int,
) -> None:
    """Example `number` of a run with options."""
    (_, students, width), own = network.weights.shape, weights_block(options)
    weights, scalar_vectors = pointer(network.weights[own]), network.scalars.shape[1] // WIDTH
    steps, place = divmod(number, options.batch)
    step = lane(step_sizes(rate, spread(number - place)), 0)
    if options.has_mean and place == 0:
        kept = share_kept(network.settled[0], float(steps))  # with scalars, none is skipped
        mean, scalars = pointer(network.scalars[-1]), pointer(network.scalars[own])
        update_mean(vectors(mean), vectors(scalars), scalar_vectors, kept)
        for i in range(changed):
            a = network.active[i]
            kept, network.settled[a] = share_kept(network.settled[a], float(steps)), steps
            mean, row = pointer(network.weights[-1, a]), shifted(weights, a * width)
            update_mean(vectors(mean), vectors(row), width // WIDTH, kept)
    share = 1 / options.batch if options.takes_steps else step
    scalar_share = share if options.takes_steps else step * rule.scalar_rate
    add_example(network, room, changed, example, size, share, scalar_share)
    if place < options.batch - 1:
        return
    if options.takes_steps:
        for blocks, count, pace in (
            (pointer(network.weights), students * width // WIDTH, step),
            (pointer(network.scalars), scalar_vectors, step * rule.scalar_rate),
        ):
            take_step(options, vectors(blocks), count, count, spread(pace), steps + 1)
    if options.spherical:
        for a in range(students):
            row = shifted(weights, a * width)
            scale = 1 / math.sqrt(dot(row, row, width))
            for i in range(width // WIDTH):
                vectors(row)[i] *= scale


@shared
def tile_width(shape: Shape) -> int:
    return padded(shape.teachers + 2)


@shared
def room_sizes(shape: Shape) -> Rooms:
    students, teachers, row = shape.students, shape.teachers, padded(shape.columns)
    listed = padded(max(students, teachers)) + WIDTH
    return Rooms(
        x=row + OVERRUN,
        next_x=row + OVERRUN,
        rest=row,
        examples=BATCH_ROOM,
        fields=BATCH_ROOM * tile_width(shape),
        tile=WIDTH * tile_width(shape),
        residuals=listed,
        sampler=WIDTH * 4 * teachers,
        u=listed,
        t=listed,
        g=listed,
        wide_u=WIDTH * (teachers + 2),
        wide_t=WIDTH * (students + 1),
        wide_g=WIDTH * (students + 1),
        wide_scalars=WIDTH * shape.scalars,
        wide_scalar_out=WIDTH * shape.scalars,
        wide_q=WIDTH * students * students * shape.reads_state,
        wide_m=WIDTH * students * teachers * shape.reads_state,
    )


@inline
def rooms_of(network: Network) -> Rooms:
    return rooms(pointer(network.room), room_sizes(network.shape))


def network_bytes(shape: Shape, blocks: int) -> int:
    """About how much memory `new_network` takes."""
    return 8 * (blocks * shape.students * shape.columns + sum(room_sizes(shape)))


def new_network(
    shape: Shape, blocks: int, twins: NDArray[np.int64], generators: NDArray[np.uint64], rule: Rule
) -> Network:
    """A run whose weights are zero."""
    zeros = memory.aligned_zeros
    return Network(
        shape,
        zeros((blocks, shape.students, padded(shape.columns))),
        zeros((blocks, padded(shape.scalars))),
        twins,
        memory.aligned_copy(generators),
        clocks=np.zeros(1, dtype=np.int64),
        settled=np.zeros(shape.students),
        ended=np.zeros(1, dtype=np.bool_),
        active=np.arange(shape.students),
        memo=zeros((shape.teachers // 64 + 1, WIDTH), np.uint64),
        room=new_room(room_sizes(shape)),
        rounded=single_rows(shape.students + 4, shape.columns if rule.own_batch else 0),
    )
