"""One step of the overlap chain, with a run in each lane.

A state is M = JTᵀ/N, then a lower-triangular L with LLᵀ = JJᵀ/N − MMᵀ. An example is its step
size η/N, the squared length r of its part outside all the rows, its components z along their
residuals, and its teacher fields u. With y = Lz, t = Mu + y and c = (η/N)·g(u, t), a step is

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
def learn(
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
    factor, u = shifted(state, rows * teachers), shifted(example, 2 + rows)
    t, g = shifted(y, rows), shifted(y, rows + students + 1)
    squared, inverse = shrink(factor, rows, shifted(example, 2), example[1], y)
    for a in range(students):
        overlaps = shifted(state, (source + a) * teachers)
        field = overlaps[0] * u[0]
        for b in range(1, teachers):
            field += overlaps[b] * u[b]
        t[a] = field + y[source + a]
    call_signal(rule.signal, pointer(rule.settings), u, teachers, t, students, g)
    along = step * squared * inverse
    for a in range(students):
        y[a] = along * g[a] + y[a] * inverse
    for a in range(students, rows):
        y[a] *= inverse
    add_column(factor, rows, y)
    for a in range(students):
        change = step * g[a]
        for b in range(teachers):
            state[a * teachers + b] += change * u[b]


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
    """The same for example `number` of a run whose rows include a velocity or a mean."""
    students, teachers, rows = shape
    step, weights = example[0], students * optimiser.has_velocity
    if optimiser.has_mean:
        kept = example[3 + rows + teachers]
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
    learn(rule, shape, state, example, weights, size, scratch)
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
