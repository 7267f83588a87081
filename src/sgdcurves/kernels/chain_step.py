"""One step of the overlap chain, with a run in each lane: its memory and its factor's updates.

In the names of `chain_layout`, with y = Lz, t = Mu + y and c = (η/N)·g(u, t), a step is

    M += c uᵀ        LLᵀ += c yᵀ + y cᵀ + (|z|² + r) c cᵀ.

An optimiser that is linear in its blocks acts on each column of M and of L as it would on each
coordinate of the weights.
"""

from typing import Any, NamedTuple

from sgdcurves.kernels.jit import inline, shared
from sgdcurves.kernels.lanes import as_bits, as_lanes, spread, sqrt, where
from sgdcurves.kernels.memory import Pointer, pointer, record, shifted
from sgdcurves.kernels.optimiser import Options, take_step, update_mean, weights_block
from sgdcurves.kernels.rule import Context, Rule, call_signal
from sgdcurves.kernels.twins import twin_of
from sgdcurves.kernels.vector_types import WIDTH, Lanes

_ONE, _EXPONENT = 1023 << 52, 2047 << 52
# It keeps a rotation of two zeros defined. It is never stored: it would wake a unit at zero.
_TINY = 1e-100


class Shape(NamedTuple):
    students: int
    teachers: int
    scalars: int
    blocks: int
    rows: int  # students × blocks


class ExampleParts(NamedTuple):
    """The numbers drawn for one example, and then what is worked out ahead of its step."""

    step: Any  # η/N; until that is worked out, the example's number
    rest: Any  # r, the squared length of its part outside all the rows
    components: Any  # z, along the columns of the triangle
    further: Any  # the pending column's z; or, with options, the share that a mean keeps
    fields: Any  # u
    noise: Any
    cluster: Any
    shrinking: Any  # what `write_shrinking` makes of z and r


class Rooms(NamedTuple):
    """Scratch memory, in vectors with a run in each lane."""

    state: Any
    tile: Any  # eight examples
    y: Any
    t: Any
    g: Any
    scalar_out: Any
    q: Any
    columns: Any  # taken out of the factor, to be rotated in again


@inline
def learn_overlapped(
    rule: Rule, shape: Shape, room: Rooms, example: ExampleParts, alpha: float, runs: int
) -> None:
    """A plain step, in which the signal and the rotations need not wait for each other.

    The step's new column is not rotated into L until the next step. Meanwhile it is one more
    column of the factor, with a component of its own, so it needs one more dimension.
    """
    state, students = record(room.state, state_sizes(shape), 1), shape.students
    pending, y, shrinking, step = state.pending, room.y, example.shrinking, example.step[0]
    shrink(state.factor, students, example.components, shrinking, y)
    z, keep, mix = example.further[0], shrinking[2 + 2 * students], shrinking[3 + 2 * students]
    for a in range(students):
        pending[a], y[a] = keep * (pending[a] - mix * y[a]), y[a] + pending[a] * z
    _write_fields(shape, state.overlaps, example.fields, y, room.t)
    add_column(state.factor, students, pending, keep, shrinking)
    context = Context(alpha, runs, state.scalars, room.scalar_out, room.q, state.overlaps)
    _write_signal(rule, shape, room, example, context)
    along, inverse = step * shrinking[0], shrinking[1]
    for a in range(students):
        pending[a] = along * room.g[a] + y[a] * inverse
    _add_example(shape, state, room, example.fields, step, step * rule.scalar_rate)


@inline
def learn_with_options(
    rule: Rule,
    options: Options,
    shape: Shape,
    room: Rooms,
    example: ExampleParts,
    alpha: float,
    runs: int,
    number: int,
    twins: Pointer,
) -> None:
    """Example `number` of any run."""
    state, step = record(room.state, state_sizes(shape), 1), example.step[0]
    students, y, shrinking = shape.students, room.y, example.shrinking
    weights = _block(shape, state, weights_block(options))
    if options.has_mean:
        mean, sizes = _block(shape, state, shape.blocks - 1), _block_sizes(shape)
        for part in range(len(sizes)):
            update_mean(mean[part], weights[part], sizes[part], example.further[0])
    _rejoin_twins(shape, state, twins)
    if rule.reads_state:
        for a in range(students):
            for b in range(a + 1):
                room.q[a * students + b] = room.q[b * students + a] = _product(shape, weights, a, b)
    shrink(state.factor, shape.rows, example.components, shrinking, y)
    own_y = shifted(y, students * weights_block(options))
    _write_fields(shape, weights.overlaps, example.fields, own_y, room.t)
    context = Context(alpha, runs, weights.scalars, room.scalar_out, room.q, weights.overlaps)
    _write_signal(rule, shape, room, example, context)
    share = spread(1 / options.batch) if options.takes_steps else step
    along, inverse = share * shrinking[0], shrinking[1]
    for a in range(shape.rows):
        y[a] = y[a] * inverse + along * room.g[a] if a < students else y[a] * inverse
    add_column(state.factor, shape.rows, y, spread(1.0), shrinking)
    scalar_share = share if options.takes_steps else step * rule.scalar_rate
    _add_example(shape, state, room, example.fields, share, scalar_share)
    if (number + 1) % options.batch:
        return
    if options.takes_steps:
        sizes, steps = _block_sizes(shape), (number + 1) // options.batch
        for part in range(len(sizes)):
            size = step * rule.scalar_rate if part == len(sizes) - 1 else step
            take_step(options, state[part], sizes[part], sizes[part], size, steps)
        if options.mixes_backwards:
            _restore_triangle(shape, state.factor, len(options.own_blocks) - 1, room.columns)
    if options.spherical:
        _rejoin_twins(shape, state, twins)
        _normalise(shape, weights)


class StateParts(NamedTuple):
    """One run: M = JTᵀ/N, and a factor L with LLᵀ = JJᵀ/N − MMᵀ, each row by row."""

    overlaps: Any
    factor: Any  # a lower triangle
    pending: Any  # one more column of L, not yet rotated in
    scalars: Any  # block by block


@inline
def _block_sizes(shape: Shape) -> StateParts:
    students = shape.students
    return StateParts(students * shape.teachers, students * shape.rows, 0, shape.scalars)


@inline
def _block(shape: Shape, state: StateParts, block: int) -> StateParts:
    sizes = _block_sizes(shape)
    return StateParts(
        shifted(state.overlaps, block * sizes.overlaps),
        shifted(state.factor, block * sizes.factor),
        state.pending,
        shifted(state.scalars, block * sizes.scalars),
    )


@inline
def _write_fields(shape: Shape, overlaps: Pointer, u: Pointer, y: Pointer, t: Pointer) -> None:
    for a in range(shape.students):
        field = overlaps[a * shape.teachers] * u[0]
        for b in range(1, shape.teachers):
            field += overlaps[a * shape.teachers + b] * u[b]
        t[a] = field + y[a]


@inline
def _write_signal(
    rule: Rule, shape: Shape, room: Rooms, example: ExampleParts, context: Context
) -> None:
    settings, u = pointer(rule.settings), example.fields
    call_signal(rule.signal, (settings, u, shape.teachers, room.t, shape.students, room.g, context))


@inline
def _add_example(
    shape: Shape, state: StateParts, room: Rooms, u: Pointer, step: Lanes, scalar_step: Lanes
) -> None:
    """Move the first block's overlaps and scalars."""
    for a in range(shape.students):
        change = step * room.g[a]
        for b in range(shape.teachers):
            state.overlaps[a * shape.teachers + b] += change * u[b]
    for i in range(shape.scalars):
        state.scalars[i] += scalar_step * room.scalar_out[i]


@inline
def _product(shape: Shape, block: StateParts, a: int, b: int) -> Lanes:
    """Q_ab."""
    total = spread(0.0)
    for matrix, width in (block.overlaps, shape.teachers), (block.factor, shape.rows):
        for j in range(width):
            total += matrix[a * width + j] * matrix[b * width + j]
    return total


@inline
def _normalise(shape: Shape, weights: StateParts) -> None:
    for a in range(shape.students):
        scale = 1.0 / sqrt(_product(shape, weights, a, a))
        for matrix, width in (weights.overlaps, shape.teachers), (weights.factor, shape.rows):
            for j in range(width):
                matrix[a * width + j] *= scale


@inline
def _rejoin_twins(shape: Shape, state: StateParts, twins: Pointer) -> None:
    for a in range(shape.students):
        b, sign = twin_of(twins, a)
        for first in range(0, shape.rows * (b >= 0), shape.students):
            one, other = first + a, first + b
            same = (
                state.overlaps[one * shape.teachers]
                == sign * state.overlaps[other * shape.teachers]
            )
            own, theirs = (
                shifted(state.factor, one * shape.rows),
                shifted(state.factor, other * shape.rows),
            )
            for j in range(shape.rows):
                own[j] = where(same, sign * theirs[j], own[j])


@inline
def _restore_triangle(shape: Shape, factor: Pointer, blocks: int, columns: Pointer) -> None:
    """The step put entries above the diagonal: rotate these later blocks' columns back in."""
    students, rows = shape.students, shape.rows
    for j in range(blocks * students):
        for i in range(rows):
            columns[j * rows + i] = factor[i * rows + students + j]
            factor[i * rows + students + j] = spread(0.0)
    for j in range(blocks * students):
        add_column(factor, rows, shifted(columns, j * rows), spread(1.0), None)


@shared
def state_sizes(shape: Shape) -> StateParts:
    rows = shape.rows
    return StateParts(rows * shape.teachers, rows * rows, rows, shape.blocks * shape.scalars)


@shared
def example_sizes(shape: Shape) -> ExampleParts:
    return ExampleParts(1, 1, shape.rows, 1, shape.teachers, 1, 1, 2 * shape.rows + 4)


@shared
def room_sizes(shape: Shape) -> Rooms:
    students, rows = shape.students, shape.rows
    state, tile = sum(state_sizes(shape)), WIDTH * sum(example_sizes(shape))
    spare = students + 1
    return Rooms(
        state, tile, rows, spare, spare, shape.scalars, students**2, (rows - students) * rows
    )


@inline
def write_shrinking(example: ExampleParts, order: tuple[int, int]) -> None:
    """The LDLᵀ factors of 1 − zzᵀ/s, s = |z|² + r, which the partial sums of s give outright.

    `order` is the size of the triangle and the number of columns: a pending one comes first in
    the factor, but last in z. Writes √s and 1/√s, and then two numbers for each column: what it
    keeps of its square, and what it loses of the later ones. None of this depends on the state.
    """
    (size, columns), components, out = order, example.components, example.shrinking
    squared = example.rest[0] + 1e-30  # r is zero when the overlaps span the whole space
    inverse = spread(0.0)  # the last column has no later ones
    for i in range(columns):
        j = size - 1 - i if i < size else i
        grown = squared + components[j] * components[j]
        out[3 + 2 * j], inverse = components[j] * inverse, 1.0 / grown
        out[2 + 2 * j], squared = squared * inverse, grown
    out[0] = sqrt(squared)
    out[1] = out[0] * inverse


@inline
def shrink(factor: Pointer, size: int, components: Pointer, shrinking: Pointer, y: Pointer) -> None:
    """Write y = Lz, and take from L its part along the example: LLᵀ −= yyᵀ/s.

    Scaling the columns would need roots, and is left to `add_column`, which takes them anyway.
    """
    for i in range(size):
        field = factor[i * size + i] * components[i]
        for j in range(i - 1, -1, -1):
            entry = factor[i * size + j]
            factor[i * size + j] = entry - shrinking[3 + 2 * j] * field
            field += entry * components[j]
        y[i] = field


@inline
def add_column(
    factor: Pointer, size: int, column: Pointer, spent: Lanes, shrinking: Pointer | None
) -> None:
    """LLᵀ += column·columnᵀ/spent, by Givens rotations. They cannot lose positivity, even from 0.

    What is left of the column is kept in that form, so that no rotation waits for the root or the
    division of the one before. A power of two keeps `spent` near one.
    """
    entry = column[0]
    for j in range(size):
        diagonal = factor[j * size + j] + _TINY
        kept = spread(1.0) if shrinking is None else shrinking[2 + 2 * j]
        weighted = spent * (kept * diagonal)
        squared = spent * (kept * diagonal * diagonal) + entry * entry
        inverse = 1.0 / sqrt(squared * spent)
        length = squared * inverse
        factor[j * size + j] = where(length < 2 * _TINY, 0.0, length)
        if j + 1 < size:
            scale = _rough_inverse_root(squared)
            cos, sin, part = weighted * inverse, entry * inverse, kept * scale
            old, other = factor[(j + 1) * size + j], column[j + 1]
            factor[(j + 1) * size + j] = cos * old + sin * other
            keep, lose = diagonal * part, entry * part
            # The next rotation waits for these two, so `scale` enters them last.
            entry = (diagonal * other - entry * old) * kept * scale
            spent = squared * kept * scale * scale
            for i in range(j + 2, size):
                old, other = factor[i * size + j], column[i]
                factor[i * size + j] = cos * old + sin * other
                column[i] = keep * other - lose * old


@inline
def _rough_inverse_root(x: Lanes) -> Lanes:
    """A power of two within a factor of two of 1/√x."""
    return as_lanes((_ONE + (_ONE >> 1) - (as_bits(x) >> 1)) & _EXPONENT)
