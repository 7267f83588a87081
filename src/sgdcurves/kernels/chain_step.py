"""One step of the overlap chain, with a run in each lane.

A state is M = JTᵀ/N, then a factor L with LLᵀ = JJᵀ/N − MMᵀ: a lower triangle, and one more column
that may be pending. An example is its step size η/N, the squared length r of its part outside all
the rows, its components z along the triangle's columns, one further number (the pending column's
z, or the share that a mean keeps), its teacher fields u, its noise, and what `write_shrinking`
makes of z and r.

With y = Lz, t = Mu + y and c = (η/N)·g(u, t), a step is

    M += c uᵀ        LLᵀ += c yᵀ + y cᵀ + (|z|² + r) c cᵀ.
"""

from sgdcurves.kernels.factor import add_column, shrink
from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import spread
from sgdcurves.kernels.memory import Pointer, pointer, shifted
from sgdcurves.kernels.optimiser import Optimiser
from sgdcurves.kernels.rule import Rule, call_signal
from sgdcurves.kernels.vector_types import Lanes


@inline
def learn_overlapped(
    rule: Rule, shape: tuple[int, int, int], state: Pointer, example: Pointer, y: Pointer
) -> None:
    """A plain step, in which the signal and the rotations need not wait for each other.

    The step's new column is not rotated into L until the next step. Meanwhile it is one more
    column of the factor, with a component of its own, so it needs one more dimension.
    """
    students, teachers, _ = shape
    factor, u = shifted(state, students * teachers), shifted(example, 3 + students)
    pending, t, g = (
        shifted(factor, students * students),
        shifted(y, students),
        shifted(y, 2 * students + 1),
    )
    shrinking = shifted(u, teachers + 1)
    shrink(factor, students, shifted(example, 2), shrinking, y)
    z, keep, mix = example[2 + students], shrinking[2 + 2 * students], shrinking[3 + 2 * students]
    for a in range(students):
        pending[a], y[a] = keep * pending[a] - mix * y[a], y[a] + pending[a] * z
    _write_fields(shape, state, u, y, t)
    add_column(factor, students, pending)
    call_signal(rule.signal, pointer(rule.settings), u, teachers, t, students, g)
    along, inverse = example[0] * shrinking[0], shrinking[1]
    for a in range(students):
        pending[a] = along * g[a] + y[a] * inverse
    _move_overlaps(shape, state, example[0], g, u)


@inline
def _learn(
    rule: Rule,
    shape: tuple[int, int, int],
    state: Pointer,
    example: Pointer,
    source: int,
    step: Lanes,
    y: Pointer,
) -> None:
    """Add step·g·ξ to the first rows, with g from the students whose rows begin at `source`."""
    students, teachers, rows = shape
    factor, u = shifted(state, rows * teachers), shifted(example, 3 + rows)
    t, g = shifted(y, rows), shifted(y, rows + students + 1)
    shrinking = shifted(u, teachers + 1)
    shrink(factor, rows, shifted(example, 2), shrinking, y)
    _write_fields(shape, shifted(state, source * teachers), u, shifted(y, source), t)
    call_signal(rule.signal, pointer(rule.settings), u, teachers, t, students, g)
    along, inverse = step * shrinking[0], shrinking[1]
    for a in range(rows):
        y[a] = y[a] * inverse + along * g[a] if a < students else y[a] * inverse
    add_column(factor, rows, y)
    _move_overlaps(shape, state, step, g, u)


@inline
def _write_fields(
    shape: tuple[int, int, int], overlaps: Pointer, u: Pointer, y: Pointer, t: Pointer
) -> None:
    students, teachers, _ = shape
    for a in range(students):
        field = overlaps[a * teachers] * u[0]
        for b in range(1, teachers):
            field += overlaps[a * teachers + b] * u[b]
        t[a] = field + y[a]


@inline
def _move_overlaps(
    shape: tuple[int, int, int], overlaps: Pointer, step: Lanes, g: Pointer, u: Pointer
) -> None:
    students, teachers, _ = shape
    for a in range(students):
        change = step * g[a]
        for b in range(teachers):
            overlaps[a * teachers + b] += change * u[b]


@inline
def learn_with_optimiser(
    rule: Rule,
    optimiser: Optimiser,
    shape: tuple[int, int, int],
    state: Pointer,
    example: Pointer,
    number: int,
    scratch: Pointer,
) -> None:
    """Example `number` of a run whose rows may include a velocity and a mean."""
    students, teachers, rows = shape
    step, weights = example[0], students * optimiser.has_velocity
    if optimiser.has_mean:
        kept = example[2 + rows]
        _mix(shape, state, rows - students, kept, weights, 1.0 - kept)
    decay_alone = optimiser.decay if optimiser.momentum == 0 else 0.0
    if optimiser.has_velocity and number % optimiser.batch == 0:
        _mix(
            shape,
            state,
            0,
            spread(optimiser.momentum),
            weights,
            spread(decay_alone - optimiser.decay),
        )
        if decay_alone != optimiser.decay:
            _restore_triangle(shifted(state, rows * teachers), students, rows, scratch)
    size = spread(1 / optimiser.batch) if optimiser.has_velocity else step
    _learn(rule, shape, state, example, weights, size, scratch)
    if optimiser.has_velocity and (number + 1) % optimiser.batch == 0:
        _mix(shape, state, weights, 1.0 - step * decay_alone, 0, step)


@inline
def _mix(
    shape: tuple[int, int, int], state: Pointer, target: int, keep: Lanes, source: int, add: Lanes
) -> None:
    """One block of rows becomes keep·itself + add·another, in M and in L."""
    students, teachers, rows = shape
    factor = shifted(state, rows * teachers)
    for a in range(students):
        for matrix, width in (state, teachers), (factor, rows):
            new, other = (
                shifted(matrix, (target + a) * width),
                shifted(matrix, (source + a) * width),
            )
            for b in range(width):
                new[b] = keep * new[b] + add * other[b]


@inline
def _restore_triangle(factor: Pointer, students: int, rows: int, columns: Pointer) -> None:
    """Weight decay gave the velocity entries above the diagonal: rotate those columns back in."""
    for j in range(students):
        for i in range(rows):
            columns[j * rows + i] = factor[i * rows + students + j]
            factor[i * rows + students + j] = spread(0.0)
    for j in range(students):
        add_column(factor, rows, shifted(columns, j * rows))
