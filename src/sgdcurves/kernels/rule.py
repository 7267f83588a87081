"""What a model gives the compiled loops: a signal, and a sampler of teacher fields.

The loops train `students` weight vectors against `teachers` orthonormal directions, by
J += (η/√dim)·g·ξ. Both functions are compiled on their own and called by address.

signal(settings, u, teachers, t, students, g)
    Writes g from the teacher fields u and the student fields t. These three point at `Lanes`;
    `settings` points at the model's own numbers. t and g have one spare place, and t may be
    overwritten. If the rule is `noisy`, u[teachers] is a further standard normal.

row_signal(settings, u, teachers, t, students, g)
    Optional, and only for speed: the same for one run, with pointers to plain numbers and a vector
    of room after each. It can spread its lanes across the students.

sampler(request) -> (count, clock, reach)
    Draws the next examples that can change the weights: from 1 to `BATCH` of them, or none if it
    reaches `stop`. Writes their numbers, and teacher field b at `fields[b·BATCH_ROOM]` on.
    Returns how many, and the number of the first example that it has not considered. A finite
    `reach` promises that student a has no signal unless teacher field a is that close to the top.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from sgdcurves.kernels.jit import Callback, inline
from sgdcurves.kernels.lanes import lane_numbers
from sgdcurves.kernels.memory import BITS_AT, LANES_AT, NUMBERS_AT, Pointer, shifted, store
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_types import WIDTH

BATCH = 256
# Samplers work on whole vectors, so each row of a batch has room to spare.
BATCH_ROOM = BATCH + 2 * OVERRUN + WIDTH
# A run whose squared length passes this has diverged.
DIVERGED = 1e100


class Rule(NamedTuple):
    """The addresses of a model's signal and sampler, and the numbers that they are passed."""

    signal: int
    sampler: int
    settings: NDArray[np.float64]
    noisy: bool = False
    row_signal: int = 0


class Request(NamedTuple):
    """What a sampler may read of one run, and where it writes."""

    settings: Pointer
    students: int
    teachers: int
    overlaps: Pointer  # M; row a starts at a·stride, and a vector may be read past each
    stride: int
    # Each student's squared length outside the teachers' span; in the chain, then their sum's.
    residuals: Pointer
    kick: float  # η²/dim: what one step with |g| = 1 adds to a squared length, at most
    generator: Pointer
    clock: int
    stop: int
    fields: Pointer
    examples: Pointer
    scratch: Pointer  # room for 4·teachers vectors


_INT, _REAL = types.int64, types.float64
_REQUEST = types.NamedTuple(
    [
        *(NUMBERS_AT, _INT, _INT, NUMBERS_AT, _INT, NUMBERS_AT, _REAL),
        *(BITS_AT, _INT, _INT, NUMBERS_AT, NUMBERS_AT, NUMBERS_AT),
    ],
    Request,
)
SIGNAL = types.none(NUMBERS_AT, LANES_AT, _INT, LANES_AT, _INT, LANES_AT)
_ROW_SIGNAL = types.none(NUMBERS_AT, NUMBERS_AT, _INT, NUMBERS_AT, _INT, NUMBERS_AT)
_SAMPLER = types.Tuple([_INT, _INT, _REAL])(_REQUEST)


def signal(function: Callable[..., None]) -> Callback:
    """Mark a function as a model's signal."""
    return Callback(SIGNAL, function)


def row_signal(function: Callable[..., None]) -> Callback:
    """Mark a function as a model's signal for one run."""
    return Callback(_ROW_SIGNAL, function)


def sampler(function: Callable[[Request], tuple[int, int, float]]) -> Callback:
    """Mark a function as a model's sampler."""
    return Callback(_SAMPLER, function)


def _caller(called: Any) -> Any:
    def define(typing: Any, address: Any, *arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kinds = [context.get_value_type(kind) for kind in (called.return_type, *called.args)]
            function = builder.inttoptr(
                values[0], ir.FunctionType(kinds[0], kinds[1:]).as_pointer()
            )
            given = [builder.extract_value(values[1], i) for i in range(len(called.args))]
            return builder.call(function, given)

        return called.return_type(_INT, types.StarArgTuple.from_types(called.args)), emit

    return intrinsic(define)


call_signal, call_row_signal, call_sampler = map(_caller, (SIGNAL, _ROW_SIGNAL, _SAMPLER))


@inline
def draw_every_example(request: Request, most: int) -> tuple[int, int, float]:
    """The sampler that skips nothing."""
    count = min(most, request.stop - request.clock)
    for b in range(request.teachers):
        fill_normal(request.generator, shifted(request.fields, b * BATCH_ROOM), count, True)
    for start in range(0, count, WIDTH):
        store(request.examples, start, lane_numbers() + (request.clock + start))
    return count, request.clock + count, math.inf


@sampler
def every_example(request: Request) -> tuple[int, int, float]:
    return draw_every_example(request, BATCH)
