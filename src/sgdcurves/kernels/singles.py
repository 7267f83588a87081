"""Rows in single precision, sixteen numbers at a time."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from sgdcurves.kernels import memory
from sgdcurves.kernels.jit import inline, shared
from sgdcurves.kernels.memory import Pointer, shifted
from sgdcurves.kernels.variates import OVERRUN, normal_singles
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.vector_types import SINGLES, widen

SINGLES_AT = types.CPointer(types.float32)
WIDE = SINGLES.width


@shared
def single_width(columns: int) -> int:
    """`columns` rounded up to as many normals as are drawn together."""
    return -(-columns // OVERRUN) * OVERRUN


def single_rows(rows: int, columns: int) -> NDArray[np.float32]:
    return memory.aligned_zeros((rows, single_width(columns)), np.float32)


@intrinsic
def singles(typing: Any, start: Any) -> Any:
    """An aligned pointer to float32, as a pointer to `Singles`."""
    result = types.CPointer(SINGLES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(SINGLES_AT), emit


@intrinsic
def spread_single(typing: Any, value: Any) -> Any:
    """The same number in all sixteen lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return widen(context, builder, values[0], value, SINGLES)

    return SINGLES(value), emit


@inline
def single_dots(
    rows: Pointer, stride: int, listed: Pointer, count: int, x: Pointer, used: int, out: Pointer
) -> None:
    """Four rows to a pass, of which the last may be repeats. `out` has room for them."""
    for i in range(0, count, 4):
        a, b = (
            shifted(rows, stride * listed[i]),
            shifted(rows, stride * listed[min(i + 1, count - 1)]),
        )
        c = shifted(rows, stride * listed[min(i + 2, count - 1)])
        d = shifted(rows, stride * listed[min(i + 3, count - 1)])
        of_a = of_b = of_c = of_d = spread_single(0.0)
        for j in range(used):
            of_a, of_b = of_a + a[j] * x[j], of_b + b[j] * x[j]
            of_c, of_d = of_c + c[j] * x[j], of_d + d[j] * x[j]
        out[i], out[i + 1] = total(of_a), total(of_b)
        out[i + 2], out[i + 3] = total(of_c), total(of_d)


@inline
def fill_normal_singles(generator: Pointer, out: Pointer, first: int, end: int) -> None:
    """Fill these vectors, two at a time, with the numbers that `fill_normal` would draw."""
    for i in range(first, end, 2):
        out[i], out[i + 1], _, _ = normal_singles(generator)
