"""Keeping some lanes without a branch, which would be mispredicted.

Both tables are indexed by a `packed` mask.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sgdcurves.kernels.vector_types import LANES, WIDTH, shuffle

_DISTANCES = 1, 2, 4


def _moves(mask: int) -> int:
    """A byte for each distance: the lanes that take the lane that far to their right."""
    moves = 0
    for goal, place in enumerate(i for i in range(WIDTH) if mask >> i & 1):
        for stage, distance in enumerate(_DISTANCES):
            if (place - goal) & distance:
                place -= distance
                moves |= 1 << (WIDTH * stage + place)
    return moves


HOW_MANY = np.array([mask.bit_count() for mask in range(2**WIDTH)])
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
