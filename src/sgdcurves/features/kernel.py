"""SGD on explicit weights, with stored rows as the examples.

A row's label reaches the signal as its teacher fields, one-hot.

The classes of a block share each load of the example, and their sums do not wait for each other.
Every class is summed in the same order whatever its block, so blocks change no bit of a result.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels import memory
from sgdcurves.kernels.jit import inline, kernel, shared
from sgdcurves.kernels.lanes import lane, lane_numbers, spread
from sgdcurves.kernels.memory import Pointer, new_room, pointer, rooms, shifted, vectors
from sgdcurves.kernels.optimiser import Options, share_kept, take_step, update_mean
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.rule import Context, call_signal
from sgdcurves.kernels.vector_types import INDEX, LANES, WIDTH, shuffle

# How many examples ahead a row is fetched from memory.
_AHEAD = 3

_BLOCK = 5
_FUSED = ["contract"]


class Layer(NamedTuple):
    """One run."""

    blocks: Floats  # each has a row for each output, padded by zeros to whole vectors
    signal: int
    settings: Floats
    clocks: NDArray[np.int64]
    room: Floats


class Rooms(NamedTuple):
    """Scratch memory, in vectors."""

    u: Any
    t: Any
    g: Any


@shared
def _room_sizes(outputs: int) -> Rooms:
    return Rooms(outputs + 2, outputs + 1, outputs + 1)


def new_layer(shape: tuple[int, int, int], signal: int, settings: Floats) -> Layer:
    room = new_room(_room_sizes(shape[1]), WIDTH)
    return Layer(memory.aligned_zeros(shape), signal, settings, np.zeros(1, np.int64), room)


@kernel
def train_plainly(
    layer: Layer,
    rows: NDArray[np.float32],
    labels: NDArray[np.int16],
    order: NDArray[np.int64],
    rate: Rate,
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order]. An update shares its pass with the next example's fields."""
    (_, outputs, width), weights, first = layer.blocks.shape, pointer(layer.blocks), layer.clocks[0]
    room, old = rooms(vectors(pointer(layer.room)), _room_sizes(outputs)), pointer(rows)
    for a in range(outputs):
        room.g[a] = spread(0.0)
    steps = spread(0.0)
    for i in range(len(order)):
        if halt[0]:
            return
        if i % WIDTH == 0:
            steps = step_sizes(rate, lane_numbers() + (first + i))
        new, ahead = _fetch(rows, labels, order, i)
        add_and_score(weights, outputs, width, room.g, old, room.t, new, ahead, i % 2 == 1)
        _write_signal(layer, room, labels[order[i]], lane(steps, i % WIDTH))
        old = new
        layer.clocks[0] += 1
    add(weights, outputs, width, room.g, old, room.t, old, old, False)


@kernel
def train_with_options(
    layer: Layer,
    options: Options,
    rows: NDArray[np.float32],
    labels: NDArray[np.int16],
    order: NDArray[np.int64],
    rate: Rate,
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order]. A batch adds up in the first block, so it may span calls."""
    (_, outputs, width), first = layer.blocks.shape, pointer(layer.blocks)
    weights, size = pointer(layer.blocks[1]), outputs * width // WIDTH
    room = rooms(vectors(pointer(layer.room)), _room_sizes(outputs))
    steps, filled = divmod(layer.clocks[0], options.batch)
    for i in range(len(order)):
        if halt[0]:
            return
        x, ahead = _fetch(rows, labels, order, i)
        score(weights, outputs, width, room.g, x, room.t, x, ahead, False)
        _write_signal(layer, room, labels[order[i]], 1 / options.batch)
        add(first, outputs, width, room.g, x, room.t, x, ahead, True)
        filled += 1
        if filled == options.batch:
            step = step_sizes(rate, spread(steps * options.batch))
            steps, filled = steps + 1, 0
            take_step(options, vectors(first), size, size, step, steps)
            if options.has_mean:
                mean, kept = (
                    vectors(pointer(layer.blocks[-1])),
                    share_kept(steps - 1.0, 1.0 * steps),
                )
                update_mean(mean, vectors(weights), size, kept)
        layer.clocks[0] += 1


@inline
def _fetch(
    rows: NDArray[np.float32], labels: NDArray[np.int16], order: NDArray[np.int64], i: int
) -> tuple[Pointer, Pointer]:
    """The row of example i, and the row that should be fetched meanwhile."""
    width, later = rows.shape[1], order[min(i + _AHEAD, len(order) - 1)]
    prefetch(shifted(pointer(labels), later))
    return shifted(pointer(rows), order[i] * width), shifted(pointer(rows), later * width)


@inline
def _write_signal(layer: Layer, room: Rooms, label: int, factor: float) -> None:
    outputs, (u, t, g) = layer.blocks.shape[1], room
    u[label], context = spread(1.0), Context(0.0, 1, u, u, u, u)  # there is no more to be read
    call_signal(layer.signal, (pointer(layer.settings), u, outputs, t, outputs, g, context))
    u[label] = spread(0.0)
    for a in range(outputs):
        g[a] = g[a] * factor


def _block_pass(classes: int, adds: bool, scores: bool) -> Any:
    """Emit, for each of so many rows a: row += g[a]·old, and then t[a] = row·new.

    `old` and `new` are float32, and g and t are `Lanes` with one number in all lanes. The row
    `ahead` is fetched on the way, a little at a time, so that no one waits for it later.
    """

    def define(
        typing: Any, rows: Any, width: Any, g: Any, old: Any, t: Any, new: Any, ahead: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rows, width, g, old, t, new, ahead = values
            vector, whole = context.get_value_type(LANES), width.type

            def at(start: Any, offset: Any) -> Any:
                return builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())

            def widened(start: Any, offset: Any) -> Any:
                singles = ir.VectorType(ir.FloatType(), WIDTH).as_pointer()
                place = builder.bitcast(builder.gep(start, [offset]), singles)
                return builder.fpext(builder.load(place, align=4), vector)

            def plus_product(base: Any, left: Any, right: Any) -> Any:
                return builder.fadd(base, builder.fmul(left, right, flags=_FUSED), flags=_FUSED)

            starts = [builder.gep(rows, [builder.mul(width, whole(a))]) for a in range(classes)]
            factors = [builder.load(builder.gep(g, [whole(a)])) for a in range(classes)]
            # One lane spread again takes a single register, however narrow the registers are.
            factors = [shuffle(builder, factor, factor, [0] * WIDTH) for factor in factors]
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(classes)]
            with cgutils.for_range_slice(builder, whole(0), width, whole(WIDTH)) as (i, _):
                _prefetch(builder, builder.gep(ahead, [i]))
                before, after = (widened(x, i) for x in (old, new))
                for start, factor, total in zip(starts, factors, sums, strict=True):
                    row = builder.load(at(start, i), align=8)
                    if adds:
                        row = plus_product(row, factor, before)
                        builder.store(row, at(start, i), align=8)
                    if scores:
                        builder.store(plus_product(builder.load(total), row, after), total)
            for a, total in enumerate(sums if scores else []):
                builder.store(_lane_sum(builder, builder.load(total)), builder.gep(t, [whole(a)]))

        return types.none(rows, types.int64, g, old, t, new, ahead), emit

    return intrinsic(define)


def _lane_sum(builder: Any, vector: Any) -> Any:
    for distance in 4, 2, 1:
        swapped = shuffle(builder, vector, vector, [i ^ distance for i in range(WIDTH)])
        vector = builder.fadd(vector, swapped)
    return vector


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INDEX, INDEX, INDEX])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    reading, second_level, data = INDEX(0), INDEX(2), INDEX(1)
    builder.call(
        function, [builder.bitcast(address, cgutils.voidptr_t), reading, second_level, data]
    )


@intrinsic
def prefetch(typing: Any, start: Any) -> Any:
    """Start to bring this place into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _prefetch(builder, values[0])

    return types.none(start), emit


def _whole_pass(adds: bool, scores: bool) -> Any:
    one, two, three, four, five = (_block_pass(n, adds, scores) for n in range(1, _BLOCK + 1))

    @inline
    def whole(
        weights: Pointer,
        classes: int,
        width: int,
        g: Pointer,
        old: Pointer,
        t: Pointer,
        new: Pointer,
        ahead: Pointer,
        backwards: bool,
    ) -> None:
        # A pass that starts where the last one ended finds those weights still in the cache.
        last = (classes - 1) // _BLOCK * _BLOCK
        for start in range(0, classes, _BLOCK):
            a = last - start if backwards else start
            rows, factors, sums = shifted(weights, a * width), shifted(g, a), shifted(t, a)
            if classes - a >= _BLOCK:
                five(rows, width, factors, old, sums, new, ahead)
            elif classes - a == 4:
                four(rows, width, factors, old, sums, new, ahead)
            elif classes - a == 3:
                three(rows, width, factors, old, sums, new, ahead)
            elif classes - a == 2:
                two(rows, width, factors, old, sums, new, ahead)
            else:
                one(rows, width, factors, old, sums, new, ahead)

    return whole


add, score = _whole_pass(adds=True, scores=False), _whole_pass(adds=False, scores=True)
add_and_score = _whole_pass(adds=True, scores=True)
