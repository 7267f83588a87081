"""Raw pointers for the compiled loops: no bounds, no shapes and no reference counts to pay for.

Python allocates from it and kernels carve by it, so no offset is ever written down.
"""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from sgdcurves.kernels.jit import shared
from sgdcurves.kernels.vector_types import BITS, INDEX, LANES, WIDTH, shuffle

Pointer: TypeAlias = Any

NUMBERS_AT, LANES_AT, BITS_AT = (types.CPointer(kind) for kind in (types.float64, LANES, BITS))
_ALIGNMENT = 8 * WIDTH


Layout = TypeVar("Layout", bound=tuple[Any, ...])


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An array that starts on a vector's boundary, as `vectors` requires."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, dtype=np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[:] = array
    return copy


@shared
def padded(size: int) -> int:
    """`size` rounded up to whole vectors."""
    return -(-size // WIDTH) * WIDTH


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """A pointer to a C-contiguous array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return (types.CPointer(array.dtype)(array), emit) if array.layout == "C" else None


@intrinsic
def vectors(typing: Any, start: Any) -> Any:
    """An aligned pointer to float64 or uint64, as a pointer to `Lanes` or `Bits`."""
    result = {types.float64: LANES_AT, types.uint64: BITS_AT}[start.dtype]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(start), emit


@intrinsic
def numbers(typing: Any, start: Any) -> Any:
    """A pointer to `Lanes`, as a pointer to its numbers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(NUMBERS_AT))

    return NUMBERS_AT(LANES_AT), emit


@intrinsic
def shifted(typing: Any, start: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return start(start, types.int64), emit


def _vector_at(context: Any, builder: Any, dtype: Any, start: Any, offset: Any) -> Any:
    vector = ir.VectorType(context.get_value_type(dtype), WIDTH)
    return builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())


@intrinsic
def load(typing: Any, start: Any, offset: Any) -> Any:
    """Eight consecutive float64 or float32, at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_vector_at(context, builder, start.dtype, *values), align=4)
        if start.dtype == types.float64:
            return loaded
        return builder.fpext(loaded, context.get_value_type(LANES))

    return LANES(start, types.int64), emit


@intrinsic
def store(typing: Any, start: Any, offset: Any, vector: Any) -> Any:
    """Write eight consecutive float64, at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _vector_at(context, builder, types.float64, *values[:2]), align=8)

    return types.none(NUMBERS_AT, types.int64, LANES), emit


@intrinsic
def load_strided(typing: Any, start: Any, offset: Any, stride: Any) -> Any:
    """Lane i is start[offset + i·stride]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(LANES), ir.Undefined)
        address = builder.gep(values[0], [values[1]])
        for i in range(WIDTH):
            result = builder.insert_element(result, builder.load(address), INDEX(i))
            address = builder.gep(address, [values[2]])
        return result

    return LANES(NUMBERS_AT, types.int64, types.int64), emit


@intrinsic
def transpose(typing: Any, start: Any, stride: Any, out: Any, out_stride: Any) -> Any:
    """Turn an 8 × 8 tile: lane i of out[j·out_stride] becomes start[i·stride + j]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def times(step: Any, i: int) -> Any:
            return builder.mul(step, step.type(i))

        places = [times(values[1], i) for i in range(WIDTH)]
        rows = [
            builder.load(_vector_at(context, builder, types.float64, values[0], place), align=8)
            for place in places
        ]
        for bit in 1, 2, 4:
            low = [WIDTH + j - bit if j & bit else j for j in range(WIDTH)]
            high = [j + bit for j in low]
            rows = [
                shuffle(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(WIDTH)
            ]
        for j, row in enumerate(rows):
            builder.store(row, builder.gep(values[2], [times(values[3], j)]))

    return types.none(NUMBERS_AT, types.int64, LANES_AT, types.int64), emit


@intrinsic
def gather(typing: Any, start: Any, offsets: Any) -> Any:
    """Lane i is start[offsets[i]], for offsets that are whole numbers below 2³¹."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(LANES), ir.Undefined)
        whole = builder.fptosi(values[1], ir.VectorType(INDEX, WIDTH))
        for i in range(WIDTH):
            address = builder.gep(values[0], [builder.extract_element(whole, INDEX(i))])
            result = builder.insert_element(result, builder.load(address), INDEX(i))
        return result

    return LANES(NUMBERS_AT, LANES), emit


def new_room(sizes: tuple[int, ...], unit: int = 1) -> NDArray[np.float64]:
    """Scratch memory for `rooms`. Each size counts so many numbers."""
    return aligned_zeros(unit * sum(sizes))


def views(array: NDArray[np.float64], sizes: Layout) -> Layout:
    """The parts of an array's last axis, by name."""
    ends = np.cumsum(sizes).tolist()
    return type(sizes)(*(array[..., end - n : end] for n, end in zip(sizes, ends, strict=True)))


def carved(start: Any, sizes: Any, place: Any, *unit: Any) -> Any:
    """The definition of an intrinsic from a pointer and a layout to the layout's pointers.

    `place(builder, sizes)` gives each part's offset.
    """
    result = types.NamedUniTuple(start, len(sizes), sizes.instance_class)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = place(builder, cgutils.unpack_tuple(builder, values[1]))
        offsets = [builder.mul(offset, values[2]) if unit else offset for offset in offsets]
        return context.make_tuple(builder, result, [builder.gep(values[0], [i]) for i in offsets])

    return result(start, sizes, *unit), emit


def _back_to_back(builder: Any, sizes: list[Any]) -> list[Any]:
    offsets = [sizes[0].type(0)]
    for size in sizes[:-1]:
        offsets.append(builder.add(offsets[-1], size))
    return offsets


@intrinsic
def record(typing: Any, start: Any, sizes: Any, unit: Any) -> Any:
    """The parts of something that is also copied whole. Each size counts `unit` elements."""
    return carved(start, sizes, _back_to_back, types.int64)


@intrinsic
def rooms(typing: Any, start: Any, sizes: Any) -> Any:
    """The parts of scratch memory. The tests put a fence after each."""
    return carved(start, sizes, _back_to_back)


@intrinsic
def size_of(typing: Any, count: Any) -> Any:
    """An integer as it is, or a tuple's length as a constant that the compiler can unroll by."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        known = isinstance(count, types.BaseTuple)
        return context.get_constant(types.int64, len(count)) if known else values[0]

    return types.int64(count), emit
