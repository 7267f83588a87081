"""SGD on the overlaps alone: an exact Markov chain whose cost does not depend on the dimension.

Each run draws a batch of its own variates, with the lanes across examples. Then up to eight runs
step through their batches together, with the lanes across runs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels import memory
from sgdcurves.kernels.chain_step import (
    Shape,
    example_sizes,
    learn_overlapped,
    learn_with_options,
    room_sizes,
    state_sizes,
    write_shrinking,
)
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane
from sgdcurves.kernels.memory import (
    Pointer,
    load,
    load_strided,
    new_room,
    pointer,
    record,
    rooms,
    shifted,
    size_of,
    store,
    transpose,
    vectors,
)
from sgdcurves.kernels.optimiser import Options, block_count, share_kept
from sgdcurves.kernels.rates import Rate, largest_step, rate_at, to_step_sizes
from sgdcurves.kernels.rule import (
    BATCH_ROOM,
    DIVERGED,
    Pause,
    Request,
    Rule,
    before_pause,
    call_sampler,
)
from sgdcurves.kernels.variates import GENERATOR_WORDS, fill_chi_square, fill_normal
from sgdcurves.kernels.vector_types import WIDTH

# A state with at most this many overlaps gets a loop of its own, in which the compiler knows the
# sizes and the signal, and unrolls everything. That costs a few seconds, once for each shape.
_LARGEST_UNROLLED = 110


class Chains(NamedTuple):
    """Up to eight runs, and the room in which they step."""

    dim: int
    students: Any  # these three are sizes, or tuples whose lengths are the sizes
    teachers: Any
    scalars: Any
    twins: NDArray[np.int64]
    states: Floats  # a row for each lane
    generators: NDArray[np.uint64]
    clocks: NDArray[np.int64]  # the examples that each run has seen
    settled: Floats  # the step up to which each run's mean is up to date
    ended: NDArray[np.bool_]  # diverged, or ended from outside
    counts: NDArray[np.int64]
    batches: Floats  # for each lane, a row for each drawn number of an example
    residuals: Floats
    sampler_room: Floats
    room: Floats


class Snapshots(NamedTuple):
    """The runs at the end of each leg."""

    states: Floats
    settled: Floats
    clocks: NDArray[np.int64]
    generators: NDArray[np.uint64]
    reached: NDArray[np.int64]  # the legs that each run finished


def new_snapshots(chains: Chains, legs: int) -> Snapshots:
    runs, size = chains.clocks.size, chains.states.shape[1]
    return Snapshots(
        np.empty((runs, legs, size)),
        np.empty((runs, legs)),
        np.empty((runs, legs), dtype=np.int64),
        np.empty((runs, legs, GENERATOR_WORDS), dtype=np.uint64),
        np.zeros(runs, dtype=np.int64),
    )


def is_unrolled(shape: Shape) -> bool:
    return shape.blocks == 1 and sum(state_sizes(shape)[:-1]) <= _LARGEST_UNROLLED


def chain_bytes(shape: Shape) -> int:
    """About how much memory `new_chains` takes."""
    drawn = BATCH_ROOM * sum(example_sizes(shape)[:-1])
    return 8 * WIDTH * (sum(room_sizes(shape)) + sum(state_sizes(shape)) + drawn)


def new_chains(
    dim: int, shape: Shape, twins: NDArray[np.int64], generators: NDArray[np.uint64]
) -> Chains:
    """A run for each generator, with a state of zeros."""
    runs, size, zeros = len(generators), sum(state_sizes(shape)), memory.aligned_zeros
    students, teachers, scalars = ((0,) * n if is_unrolled(shape) else n for n in shape[:3])
    return Chains(
        dim,
        students,
        teachers,
        scalars,
        twins=twins,
        states=zeros(WIDTH * (size + 1))[:-WIDTH].reshape(WIDTH, size),  # samplers read past M
        generators=memory.aligned_copy(generators),
        clocks=np.zeros(runs, dtype=np.int64),
        settled=np.zeros(runs),
        ended=np.zeros(runs, dtype=np.bool_),
        counts=np.zeros(runs, dtype=np.int64),
        batches=zeros((WIDTH, BATCH_ROOM * sum(example_sizes(shape)[:-1]))),
        residuals=zeros(memory.padded(shape.students + 1) + WIDTH),
        sampler_room=zeros(4 * shape.teachers * WIDTH),
        room=new_room(room_sizes(shape), WIDTH),
    )


@kernel
def advance_chains(
    chains: Chains,
    rule: Rule,
    options: Options | None,
    rates: Floats,
    stops: NDArray[np.int64],
    goals: NDArray[np.int64],
    pause: Pause,
    snapshots: Snapshots,
    halt: NDArray[np.bool_],
) -> int:
    """Bring the runs to each goal in turn, and return how many they reached.

    A goal is a leg's stop, or a pause before it. Each leg and run has its own `Rate` in `rates`.
    With no options, the chain needs a dimension to spare.
    """
    runs, size = chains.clocks.size, chains.states.shape[1]
    for leg in range(stops.size):
        own = Pause(min(goals[leg], pause.example), pause.exact, False)
        _advance(chains, rule, options, pointer(rates[leg]), stops[leg], own, halt)
        for run in range(runs):
            if halt[0] or (chains.clocks[run] < goals[leg] and not chains.ended[run]):
                return leg
        for run in range(runs):
            snapshots.reached[run] += not chains.ended[run]
            snapshots.settled[run, leg] = chains.settled[run]
            snapshots.clocks[run, leg] = chains.clocks[run]
            for i in range(GENERATOR_WORDS):
                snapshots.generators[run, leg, i] = chains.generators[run, i]
            for i in range(size):
                snapshots.states[run, leg, i] = chains.states[run, i]
    return stops.size


@inline
def _shape(chains: Chains, options: Options | None) -> Shape:
    students, blocks = size_of(chains.students), 1
    if options is not None:
        blocks = block_count(options)
    teachers, scalars = size_of(chains.teachers), size_of(chains.scalars)
    return Shape(students, teachers, scalars, blocks, students * blocks)


@inline
def _advance(
    chains: Chains,
    rule: Rule,
    options: Options | None,
    rates: Pointer,
    stop: int,
    pause: Pause,
    halt: NDArray[np.bool_],
) -> None:
    shape, runs = _shape(chains, options), chains.clocks.size
    room, states = rooms(vectors(pointer(chains.room)), room_sizes(shape)), pointer(chains.states)
    size = chains.states.shape[1]
    while not halt[0]:
        longest = clock = 0
        for run in range(runs):
            first, rate = chains.clocks[run], rate_at(rates, run)
            count = chains.counts[run] = _draw_batch(chains, rule, options, rate, run, stop, pause)
            if count > longest:
                longest, clock = count, first  # the clock matters only where no run skips
        if longest == 0:
            return
        for i in range(size):
            room.state[i] = load_strided(states, i, size)
        # A run is copied out where its own batch ends. What its lane does after that is ignored,
        # so the inner loop needs no mask and no run depends on another.
        done = 0
        while done < longest:
            end = longest
            for run in range(runs):
                if done < chains.counts[run] < end:
                    end = chains.counts[run]
            _step_lanes(chains, rule, options, clock, done, end, halt)
            for run in range(runs):
                if chains.counts[run] == end:
                    for i in range(size):
                        states[run * size + i] = lane(room.state[i], run)
            done = end


@inline
def _draw_batch(
    chains: Chains,
    rule: Rule,
    options: Options | None,
    rate: Rate,
    run: int,
    stop: int,
    pause: Pause,
) -> int:
    """Draw a run's next examples and move its clock past them. Returns how many to learn."""
    shape, clock, size = _shape(chains, options), chains.clocks[run], chains.states.shape[1]
    state = record(shifted(pointer(chains.states), run * size), state_sizes(shape), 1)
    chains.ended[run] |= not _squared(state.overlaps, size) < DIVERGED
    if chains.ended[run] or clock >= min(stop, pause.example):
        return 0
    _write_residuals(shape, state.factor, state.pending, pointer(chains.residuals))
    generator = vectors(shifted(pointer(chains.generators), run * GENERATOR_WORDS))
    start = shifted(pointer(chains.batches), run * chains.batches.shape[1])
    batch = record(start, example_sizes(shape), BATCH_ROOM)
    request = Request(
        pointer(rule.sampler.settings),
        shape.students,
        shape.teachers,
        state.overlaps,
        shape.teachers,
        pointer(chains.residuals),
        largest_step(rate, clock, stop) ** 2 * chains.dim,
        generator,
        clock,
        stop,
        batch.fields,
        batch.cluster,
        batch.step,
        pointer(chains.sampler_room),
    )
    count, clock, _ = call_sampler(rule.sampler.address, (request,))
    learned, chains.clocks[run] = before_pause(pause, batch.step, count, clock)
    columns = shape.rows + 1 if options is None else shape.rows
    if options is not None:
        for n in range(learned):
            steps = float(int(batch.step[n]) // options.batch)
            batch.step[n] = steps * options.batch
            batch.further[n] = share_kept(chains.settled[run], steps)
            chains.settled[run] = steps
    to_step_sizes(rate, batch.step, count)
    for n in range(0, count * rule.weighted, WIDTH):
        store(batch.step, n, load(batch.step, n) * load(batch.cluster, n))
    fill_chi_square(generator, batch.rest, count, chains.dim - shape.teachers - columns)
    for a in range(columns):
        fill_normal(generator, shifted(batch.components, a * BATCH_ROOM), count)
    if rule.noisy:
        fill_normal(generator, batch.noise, count)
    return learned


@inline
def _write_residuals(shape: Shape, factor: Pointer, pending: Pointer, residuals: Pointer) -> None:
    """Each student's squared length outside the teachers' span, and then their sum's."""
    students, rows = shape.students, shape.rows
    pending_sum = residuals[students] = 0.0
    for a in range(students):
        residuals[a], column_sum = _squared(shifted(factor, a * rows), a + 1) + pending[a] ** 2, 0.0
        pending_sum += pending[a]
        for b in range(a, students):
            column_sum += factor[b * rows + a]
        residuals[students] += column_sum * column_sum
    residuals[students] += pending_sum * pending_sum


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
    options: Options | None,
    clock: int,
    first: int,
    end: int,
    halt: NDArray[np.bool_],
) -> None:
    shape, runs, per_example = _shape(chains, options), chains.clocks.size, 1 / chains.dim
    room, sizes = rooms(vectors(pointer(chains.room)), room_sizes(shape)), example_sizes(shape)
    stride, order = sum(sizes), (shape.rows, shape.rows + 1 if options is None else shape.rows)
    drawn = stride - sizes.shrinking
    for start in range(first, end, WIDTH):
        if halt[0]:
            return
        for field in range(drawn if rule.clustered else drawn - 2 + rule.noisy):
            source = shifted(pointer(chains.batches), field * BATCH_ROOM + start)
            transpose(source, drawn * BATCH_ROOM, shifted(room.tile, field), stride)
        write_shrinking(record(room.tile, sizes, 1), order)
        for n in range(min(WIDTH, end - start)):
            if n + 1 < WIDTH:  # a step ahead, this fills the time that the step spends waiting
                write_shrinking(record(shifted(room.tile, (n + 1) * stride), sizes, 1), order)
            example, number = record(shifted(room.tile, n * stride), sizes, 1), clock + start + n
            if options is None:
                learn_overlapped(
                    rule, shape, room, example, (rule.origin + number) * per_example, runs
                )
            else:
                alpha, twins = (rule.origin + number) * per_example, pointer(chains.twins)
                learn_with_options(rule, options, shape, room, example, alpha, runs, number, twins)
