"""Operations on the vector types that no operator spells.

Both tables are indexed by a `packed` mask.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sgdcurves.kernels.vector_types import (
    BITS,
    LANES,
    MASK,
    SINGLES,
    WIDTH,
    WORDS,
    Vector,
    shuffle,
    widen,
)

_DISTANCES = 1, 2, 4


HOW_MANY = np.array([mask.bit_count() for mask in range(2**WIDTH)])


def _conversion(instruction: str, target: Vector) -> Any:
    def define(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(values[0], context.get_value_type(target))

        return target(value), emit

    return intrinsic(define)


def _call_llvm(builder: Any, name: str, vector: Any) -> Any:
    size = 64 if vector.type.element == ir.DoubleType() else 32
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(vector.type, [vector.type]),
        f"llvm.{name}.v{vector.type.count}f{size}",
    )
    return builder.call(function, [vector])


def _llvm_function(name: str) -> Any:
    def define(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _call_llvm(builder, name, values[0])

        return value(value), emit

    return intrinsic(define)


# These four keep the 512 bits and change only how they are read.
as_lanes, as_bits = _conversion("bitcast", LANES), _conversion("bitcast", BITS)
as_singles, as_words = _conversion("bitcast", SINGLES), _conversion("bitcast", WORDS)
signed_value = _conversion("sitofp", SINGLES)
sqrt, floor, absolute = _llvm_function("sqrt"), _llvm_function("floor"), _llvm_function("fabs")


@intrinsic
def halves(typing: Any, singles: Any) -> Any:
    """Sixteen singles as two `Lanes`."""
    pair = types.UniTuple(LANES, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        orders = [list(range(start, start + WIDTH)) for start in (0, WIDTH)]
        parts = [shuffle(builder, values[0], values[0], order) for order in orders]
        wide = [builder.fpext(part, context.get_value_type(LANES)) for part in parts]
        return context.make_tuple(builder, pair, wide)

    return pair(SINGLES), emit


@intrinsic
def joined(typing: Any, low: Any, high: Any) -> Any:
    """Two `Lanes`, rounded to sixteen singles."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = shuffle(builder, values[0], values[1], list(range(2 * WIDTH)))
        return builder.fptrunc(both, context.get_value_type(SINGLES))

    return SINGLES(LANES, LANES), emit


def _reduction(combine: Any) -> Any:
    """An intrinsic that combines all the lanes, and leaves the result in each."""

    def define(typing: Any, kind: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = values[0]
            for distance in (one for one in (8, 4, 2, 1) if one < kind.width):
                order = [i ^ distance for i in range(kind.width)]
                result = combine(builder, result, shuffle(builder, result, result, order))
            return result

        return kind(kind), emit

    return intrinsic(define)


# The sum of the lanes, and the largest of them, in every lane.
sum_across = _reduction(lambda builder, a, b: builder.fadd(a, b))
max_across = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@intrinsic
def running_sum(typing: Any, vector: Any) -> Any:
    """Lane i is the sum of lanes 0 to i."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, zeros = values[0], ir.Constant(values[0].type, None)
        for distance in 1, 2, 4:
            order = [WIDTH + i - distance for i in range(WIDTH)]
            result = builder.fadd(result, shuffle(builder, zeros, result, order))
        return result

    return LANES(LANES), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return widen(context, builder, values[0], value, LANES)

    return LANES(value), emit


@intrinsic
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Lane by lane, `yes` where the mask holds and `no` elsewhere."""
    kind = LANES if mask == MASK else SINGLES

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0],
            widen(context, builder, values[1], yes, kind),
            widen(context, builder, values[2], no, kind),
        )

    return kind(mask, yes, no), emit


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """One lane's number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.cast(
            builder, builder.extract_element(*values), vector.element, types.float64
        )

    return types.float64(vector, types.int64), emit


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """The numbers 0 to 7."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(context.get_value_type(LANES), [float(i) for i in range(WIDTH)])

    return LANES(), emit


@intrinsic
def packed(typing: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of the mask."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Σ coefficients[i]·xⁱ by Estrin's scheme, whose steps overlap where Horner's would wait."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power, fused = values[0], ["contract"]
        scalars = cgutils.unpack_tuple(builder, values[1])
        terms = [widen(context, builder, scalar, types.float64, x) for scalar in scalars]
        while len(terms) > 1:
            paired = [
                builder.fadd(low, builder.fmul(high, power, flags=fused), flags=fused)
                for low, high in zip(terms[::2], terms[1::2], strict=False)
            ]
            terms, power = paired + terms[2 * len(paired) :], builder.fmul(power, power)
        return terms[0]

    return x(x, coefficients), emit


def _moves(mask: int) -> int:
    """A byte for each distance: the lanes that take the lane that far to their right."""
    moves = 0
    for goal, place in enumerate(i for i in range(WIDTH) if mask >> i & 1):
        for stage, distance in enumerate(_DISTANCES):
            if (place - goal) & distance:
                place -= distance
                moves |= 1 << (WIDTH * stage + place)
    return moves


TO_FRONT = np.array([_moves(mask) for mask in range(2**WIDTH)])


@intrinsic
def moved(typing: Any, vector: Any, moves: Any) -> Any:
    """The vector with its kept lanes at the front, in order, given their entry in `TO_FRONT`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, bits = values
        for stage, distance in enumerate(_DISTANCES):
            byte = builder.trunc(builder.lshr(bits, bits.type(WIDTH * stage)), ir.IntType(WIDTH))
            takes = builder.bitcast(byte, ir.VectorType(ir.IntType(1), WIDTH))
            turned = shuffle(
                builder, result, result, [(i + distance) % WIDTH for i in range(WIDTH)]
            )
            result = builder.select(takes, turned, result)
        return result

    return LANES(LANES, types.int64), emit
