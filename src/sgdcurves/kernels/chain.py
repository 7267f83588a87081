"""SGD on the overlaps alone: an exact Markov chain whose cost does not depend on the dimension.

Each run draws a batch of its own variates, with the lanes across examples. Then up to eight runs
step through their batches together, with the lanes across runs.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from sgdcurves.kernels.chain_step import learn_overlapped, learn_with_optimiser
from sgdcurves.kernels.factor import write_shrinking
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane
from sgdcurves.kernels.memory import (
    Pointer,
    aligned_zeros,
    load_strided,
    pointer,
    shifted,
    transpose,
    vectors,
)
from sgdcurves.kernels.optimiser import Optimiser, compiled_share_kept
from sgdcurves.kernels.rates import Rate, largest_step, to_step_sizes
from sgdcurves.kernels.rule import BATCH_ROOM, DIVERGED, Request, Rule, call_sampler
from sgdcurves.kernels.variates import GENERATOR_WORDS, fill_chi_square, fill_normal
from sgdcurves.kernels.vector_types import WIDTH

# A state with at most this many numbers gets a loop of its own, in which the compiler knows the
# sizes and unrolls everything. That costs a few seconds, once for each shape.
_LARGEST_UNROLLED = 110


class Chains(NamedTuple):
    """Up to eight runs, and the room in which they step."""

    dim: int
    students: Any  # these two are sizes, or tuples whose lengths are the sizes
    teachers: Any
    states: NDArray[
        np.float64
    ]  # a row for each lane: M and the triangle, row by row; the pending column
    generators: NDArray[np.uint64]
    clocks: NDArray[np.int64]  # the examples that each run has seen
    settled: NDArray[np.float64]  # the step up to which each run's mean is up to date
    diverged: NDArray[np.bool_]
    batches: NDArray[np.float64]  # for each lane, a row for each number of an example
    counts: NDArray[np.int64]
    scratch: NDArray[np.float64]


def chain_bytes(rows: int, teachers: int) -> int:
    """About how much memory `new_chains` takes."""
    return 8 * WIDTH * (rows + teachers + 4) * (3 * rows + BATCH_ROOM)


def new_chains(
    dim: int,
    students: int,
    overlaps: NDArray[np.float64],
    factors: NDArray[np.float64],
    generators: NDArray[np.uint64],
) -> Chains:
    """Runs that start from M = overlaps[run] and the square L = factors[run]."""
    runs, rows, teachers = overlaps.shape
    size, fields = rows * (teachers + rows + 1), 4 + rows + teachers
    states = np.zeros((WIDTH + WIDTH, size))[:WIDTH]  # with room for samplers to read past the end
    states[:runs, :-rows] = np.hstack([overlaps.reshape(runs, -1), factors.reshape(runs, -1)])
    unrolled = rows == students and size <= _LARGEST_UNROLLED
    return Chains(
        dim,
        (0,) * students if unrolled else students,
        (0,) * teachers if unrolled else teachers,
        states,
        generators,
        clocks=np.zeros(runs, dtype=np.int64),
        settled=np.zeros(runs),
        diverged=np.zeros(runs, dtype=np.bool_),
        batches=aligned_zeros((WIDTH, BATCH_ROOM * fields)),
        counts=np.zeros(runs, dtype=np.int64),
        scratch=aligned_zeros(
            (size + (WIDTH + 3) * (fields + 2 * rows + 4) + (rows - students) * rows, WIDTH)
        ),
    )


@intrinsic
def _size(typing: Any, count: Any) -> Any:
    """An integer as it is, or a tuple's length as a constant."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        known = isinstance(count, types.BaseTuple)
        return context.get_constant(types.int64, len(count)) if known else values[0]

    return types.int64(count), emit


@inline
def _shape(chains: Chains, optimiser: Optimiser | None) -> tuple[int, int, int]:
    """The numbers of students, of teachers, and of rows in a state."""
    students = rows = _size(chains.students)
    if optimiser is not None:
        rows *= 1 + optimiser.has_velocity + optimiser.has_mean
    return students, _size(chains.teachers), rows


@kernel
def advance_chains(
    chains: Chains,
    rule: Rule,
    optimiser: Optimiser | None,
    rates: NDArray[np.float64],
    stop: int,
    halt: NDArray[np.bool_],
) -> None:
    """Bring every run to example `stop`, unless it diverges or `halt[0]` is set.

    Each run has its own `Rate`, as a row of `rates`. No optimiser means plain SGD, and needs a
    dimension to spare.
    """
    runs, size = chains.clocks.size, chains.states.shape[1]
    states, state = pointer(chains.states), vectors(pointer(chains.scratch))
    while not halt[0]:
        longest = clock = 0
        for run in range(runs):
            clock = max(clock, chains.clocks[run])  # only a batch reads it, and then none skips
            row = shifted(pointer(rates), run * rates.shape[1])
            rate = Rate(int(row[0]), row[1], row[2], row[3], row[4])
            chains.counts[run] = _draw_batch(chains, rule, optimiser, rate, run, stop)
            longest = max(longest, chains.counts[run])
        if longest == 0:
            return
        for i in range(size):
            state[i] = load_strided(states, i, size)
        # A run is copied out where its own batch ends. What its lane does after that is ignored,
        # so the inner loop needs no mask and no run depends on another.
        done = 0
        while done < longest:
            end = longest
            for run in range(runs):
                if done < chains.counts[run] < end:
                    end = chains.counts[run]
            _step_lanes(chains, rule, optimiser, clock, done, end, halt)
            for run in range(runs):
                if chains.counts[run] == end:
                    for i in range(size):
                        states[run * size + i] = lane(state[i], run)
            done = end


@inline
def _draw_batch(
    chains: Chains, rule: Rule, optimiser: Optimiser | None, rate: Rate, run: int, stop: int
) -> int:
    """Draw a run's next examples and move its clock past them. Returns how many it drew."""
    (students, teachers, rows), clock = _shape(chains, optimiser), chains.clocks[run]
    overlaps = shifted(pointer(chains.states), run * chains.states.shape[1])
    chains.diverged[run] = not _squared(overlaps, chains.states.shape[1]) < DIVERGED
    if chains.diverged[run] or clock >= stop:
        return 0
    residuals, factor = pointer(chains.scratch), shifted(overlaps, rows * teachers)
    pending, pending_sum, residuals[students] = shifted(factor, rows * rows), 0.0, 0.0
    for a in range(students):
        residuals[a], column_sum = _squared(shifted(factor, a * rows), a + 1) + pending[a] ** 2, 0.0
        pending_sum += pending[a]
        for b in range(a, students):
            column_sum += factor[b * rows + a]
        residuals[students] += column_sum * column_sum
    residuals[students] += pending_sum * pending_sum
    generator = vectors(shifted(pointer(chains.generators), run * GENERATOR_WORDS))
    batch = shifted(pointer(chains.batches), run * chains.batches.shape[1])
    request = Request(
        pointer(rule.settings),
        students,
        teachers,
        overlaps,
        teachers,
        residuals,
        largest_step(rate, clock, stop) ** 2 * chains.dim,
        generator,
        clock,
        stop,
        shifted(batch, BATCH_ROOM * (3 + rows)),
        batch,
        shifted(residuals, students * WIDTH),
    )
    count, chains.clocks[run], _ = call_sampler(rule.sampler, request)
    columns = rows + 1 if optimiser is None else rows
    if optimiser is not None:
        for n in range(count):
            steps = float(int(batch[n]) // optimiser.batch)
            batch[n] = steps * optimiser.batch
            batch[BATCH_ROOM * (2 + rows) + n] = compiled_share_kept(chains.settled[run], steps)
            chains.settled[run] = steps
    to_step_sizes(rate, batch, count)
    fill_chi_square(generator, shifted(batch, BATCH_ROOM), count, chains.dim - teachers - columns)
    for a in range(columns):
        fill_normal(generator, shifted(batch, (2 + a) * BATCH_ROOM), count)
    if rule.noisy:
        fill_normal(generator, shifted(batch, BATCH_ROOM * (3 + rows + teachers)), count)
    return count


@inline
def _squared(row: Pointer, size: int) -> float:
    result = 0.0
    for i in range(size):
        result += row[i] * row[i]
    return result


@inline
def _step_lanes(
    chains: Chains,
    rule: Rule,
    optimiser: Optimiser | None,
    clock: int,
    first: int,
    end: int,
    halt: NDArray[np.bool_],
) -> None:
    shape = _, teachers, rows = _shape(chains, optimiser)
    fields = 4 + rows + teachers
    state = vectors(pointer(chains.scratch))
    tile = shifted(state, rows * (teachers + rows + 1))
    stride, columns = fields + 2 * rows + 4, rows + 1 if optimiser is None else rows
    scratch = shifted(tile, WIDTH * stride)
    for start in range(first, end, WIDTH):
        if halt[0]:
            return
        for field in range(fields - 1 + rule.noisy):
            source = shifted(pointer(chains.batches), field * BATCH_ROOM + start)
            transpose(source, fields * BATCH_ROOM, shifted(tile, field), stride)
        write_shrinking(shifted(tile, 2), tile[1], (rows, columns), shifted(tile, fields))
        for n in range(min(WIDTH, end - start)):
            example, following = shifted(tile, n * stride), shifted(tile, (n + 1) * stride)
            if n + 1 < WIDTH:  # a step ahead, this fills the time that the step spends waiting
                write_shrinking(
                    shifted(following, 2), following[1], (rows, columns), shifted(following, fields)
                )
            if optimiser is None:
                learn_overlapped(rule, shape, state, example, scratch)
            else:
                number = clock + start + n
                learn_with_optimiser(rule, optimiser, shape, state, example, number, scratch)
