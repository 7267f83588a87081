"""SGD on the overlaps alone: an exact Markov chain whose cost does not depend on the dimension.

A run's state is M = JTᵀ/N and a lower-triangular L with LLᵀ = JJᵀ/N − MMᵀ. An example is its
teacher fields u, its components z along the students' residuals, and r, the squared length of the
rest. With y = Lz, t = Mu + y and c = (η/N)·g(u, t), one step is

    M += c uᵀ        LLᵀ += c yᵀ + y cᵀ + (|z|² + r) c cᵀ.

Each run draws a batch of its own variates, with the lanes across examples. Then up to eight runs
step through their batches together, with the lanes across runs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane, sqrt
from sgdcurves.kernels.memory import (
    Pointer,
    aligned_zeros,
    load_strided,
    pointer,
    shifted,
    transpose,
    vectors,
)
from sgdcurves.kernels.rates import Rate, largest_step, to_step_sizes
from sgdcurves.kernels.rule import BATCH_ROOM, DIVERGED, Request, Rule, call_sampler, call_signal
from sgdcurves.kernels.variates import GENERATOR_WORDS, fill_chi_square, fill_normal
from sgdcurves.kernels.vector_math import inverse_sqrt
from sgdcurves.kernels.vector_types import WIDTH, Lanes


class Chains(NamedTuple):
    """Up to eight runs, and the room in which they step."""

    dim: int
    students: int
    teachers: int
    states: NDArray[np.float64]  # a row for each lane: M, then L, each row by row
    generators: NDArray[np.uint64]
    clocks: NDArray[np.int64]  # the examples that each run has seen
    diverged: NDArray[np.bool_]
    batches: NDArray[np.float64]  # a row for each lane: step sizes, r, z, u
    counts: NDArray[np.int64]
    scratch: NDArray[np.float64]


def chain_bytes(students: int, teachers: int) -> int:
    """About how much memory `new_chains` takes."""
    return 8 * WIDTH * (students + teachers + 2) * (2 * students + BATCH_ROOM)


def new_chains(
    dim: int,
    overlaps: NDArray[np.float64],
    factors: NDArray[np.float64],
    generators: NDArray[np.uint64],
) -> Chains:
    """Runs that start from M = overlaps[run] and the square L = factors[run]."""
    runs, students, teachers = overlaps.shape
    states = np.zeros((WIDTH, students * (teachers + students)))
    states[:runs] = np.hstack([overlaps.reshape(runs, -1), factors.reshape(runs, -1)])
    batches = aligned_zeros((WIDTH, BATCH_ROOM * (2 + students + teachers)))
    scratch = aligned_zeros((states.shape[1] + (WIDTH + 3) * (2 + students + teachers), WIDTH))
    clocks, counts = np.zeros((2, runs), dtype=np.int64)
    diverged = np.zeros(runs, dtype=np.bool_)
    return Chains(
        dim, students, teachers, states, generators, clocks, diverged, batches, counts, scratch
    )


@kernel
def advance_chains(
    chains: Chains, rule: Rule, rate: Rate, stop: int, halt: NDArray[np.bool_]
) -> None:
    """Bring every run to example `stop`, unless it diverges or `halt[0]` is set."""
    runs, size = chains.clocks.size, chains.states.shape[1]
    states, state = pointer(chains.states), vectors(pointer(chains.scratch))
    while not halt[0]:
        longest = 0
        for run in range(runs):
            chains.counts[run] = _draw_batch(chains, rule, rate, run, stop)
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
            # The paper's shape gets its own copy, in which the compiler unrolls every loop.
            if chains.students == 2 and chains.teachers == 3:
                _step_lanes(chains, rule, 2, 3, done, end, halt)
            else:
                _step_lanes(chains, rule, chains.students, chains.teachers, done, end, halt)
            for run in range(runs):
                if chains.counts[run] == end:
                    for i in range(size):
                        states[run * size + i] = lane(state[i], run)
            done = end


@inline
def _draw_batch(chains: Chains, rule: Rule, rate: Rate, run: int, stop: int) -> int:
    """Draw a run's next examples and move its clock past them. Returns how many it drew."""
    students, teachers, clock = chains.students, chains.teachers, chains.clocks[run]
    overlaps = shifted(pointer(chains.states), run * chains.states.shape[1])
    residuals = pointer(chains.scratch)
    length = 0.0
    for a in range(students):
        residuals[a] = _squared(shifted(overlaps, students * (teachers + a)), a + 1)
        length += residuals[a] + _squared(shifted(overlaps, a * teachers), teachers)
    chains.diverged[run] = not length < DIVERGED
    if chains.diverged[run] or clock >= stop:
        return 0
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
        shifted(batch, BATCH_ROOM * (2 + students)),
        batch,
        shifted(residuals, students * WIDTH),
    )
    count, chains.clocks[run], _ = call_sampler(rule.sampler, request)
    to_step_sizes(rate, batch, count)
    fill_chi_square(generator, shifted(batch, BATCH_ROOM), count, chains.dim - teachers - students)
    for a in range(students):
        fill_normal(generator, shifted(batch, (2 + a) * BATCH_ROOM), count)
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
    students: int,
    teachers: int,
    first: int,
    end: int,
    halt: NDArray[np.bool_],
) -> None:
    batch, rows = pointer(chains.batches), 2 + students + teachers
    state = vectors(pointer(chains.scratch))
    tile = shifted(state, students * (teachers + students))
    scratch = shifted(tile, WIDTH * rows)
    for start in range(first, end, WIDTH):
        if halt[0]:
            return
        for row in range(rows):
            source = shifted(batch, row * BATCH_ROOM + start)
            transpose(source, rows * BATCH_ROOM, shifted(tile, row), rows)
        for n in range(min(WIDTH, end - start)):
            _step(rule, students, teachers, state, shifted(tile, n * rows), scratch)


@inline
def _step(
    rule: Rule, students: int, teachers: int, overlaps: Pointer, example: Pointer, y: Pointer
) -> None:
    factor = shifted(overlaps, students * teachers)
    step, rest, z, u = example[0], example[1], shifted(example, 2), shifted(example, 2 + students)
    t, g = shifted(y, students), shifted(y, 2 * students + 1)
    squared, inverse = _shrink(factor, students, z, rest, y)
    for a in range(students):
        field = overlaps[a * teachers] * u[0]
        for b in range(1, teachers):
            field += overlaps[a * teachers + b] * u[b]
        t[a] = field + y[a]
    call_signal(rule.signal, pointer(rule.settings), u, teachers, t, students, g)
    along = step * squared * inverse
    for a in range(students):
        y[a] = along * g[a] + y[a] * inverse
    _add_column(factor, students, y)
    for a in range(students):
        change = step * g[a]
        for b in range(teachers):
            overlaps[a * teachers + b] += change * u[b]


@inline
def _shrink(
    factor: Pointer, size: int, components: Pointer, rest: Lanes, y: Pointer
) -> tuple[Lanes, Lanes]:
    """Write y = Lz, and take from L its part along the example: LLᵀ −= yyᵀ/s, s = |z|² + r.

    That multiplies L by the Cholesky factor of 1 − zzᵀ/s, which the partial sums of s give in
    closed form. Returns s and 1/√s.
    """
    squared = rest + 1e-30  # r is zero when the overlaps span the whole space
    inverse = inverse_sqrt(squared)
    for j in range(size - 1, -1, -1):
        z = components[j]
        grown = squared + z * z
        grown_inverse = inverse_sqrt(grown)
        both = inverse * grown_inverse
        keep, mix = squared * both, z * both
        y[j] = factor[j * size + j] * z
        factor[j * size + j] *= keep
        for i in range(j + 1, size):
            entry = factor[i * size + j]
            factor[i * size + j] = keep * entry - mix * y[i]
            y[i] += entry * z
        squared, inverse = grown, grown_inverse
    return squared, inverse


@inline
def _add_column(factor: Pointer, size: int, column: Pointer) -> None:
    """LLᵀ += column·columnᵀ, by Givens rotations. They cannot lose positivity, even from L = 0."""
    for j in range(size):
        diagonal, entry = factor[j * size + j] + 1e-100, column[j]
        squared = diagonal * diagonal + entry * entry
        length = sqrt(squared)
        factor[j * size + j] = length
        if j + 1 < size:
            inverse = 1.0 / length
            cos, sin = diagonal * inverse, entry * inverse
            for i in range(j + 1, size):
                old = factor[i * size + j]
                factor[i * size + j] = cos * old + sin * column[i]
                column[i] = cos * column[i] - sin * old
