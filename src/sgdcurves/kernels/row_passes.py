"""Passes over the weights of a head, several classes at a time.

The classes of a block share each load of the example, and their sums do not wait for each other.
Every class is summed in the same order whatever its block, so blocks change no bit of a result.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.memory import Pointer, shifted
from sgdcurves.kernels.vector_types import INDEX, LANES, WIDTH, shuffle

_BLOCK = 5
_FUSED = ["contract"]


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
