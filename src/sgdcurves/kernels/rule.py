"""What a model gives the compiled loops: a signal, and a sampler of teacher fields.

The loops train `students` weight vectors against `teachers` orthonormal directions, by
J += (η/√dim)·g·ξ.

signal(settings, u, teachers, t, students, g, context)
    Writes g from the teacher fields u and the student fields t, by plain arithmetic over `exp`,
    `where` and the like. These three point at `Lanes`; `settings` points at the model's own
    numbers. t and g have one spare place, and t may be overwritten. If the rule is `noisy`,
    u[teachers] is a further standard normal; if it is `clustered`, u[teachers + 1] is the cluster.

sampler(request) -> (count, clock, reach)
    Draws the next examples that can change the weights: from 1 to `BATCH` of them, or none if it
    reaches `stop`. Writes their numbers, and teacher field b at `fields[b·BATCH_ROOM]` on.
    Returns how many, the number of the first example that it has not considered, and a number
    for `shortlist`, or infinity if any student may have a signal. If the rule is `weighted`, it
    writes in `clusters` what each example's step is multiplied by.

Three more are optional, and only make one wide run quicker:

row_signal(settings, u, teachers, t, students, g)
    The signal with pointers to plain numbers, and a vector of room after each.

shortlist(fields, teachers, reach, place, memo, u, students, their_fields) -> count
    Lists the students that an example can change, each with its own teacher's field. `fields`
    is at the example's group of eight, and `place` is its place among them. `memo` has a vector
    for every 64 teachers, and lasts through the group.

own_batch(request, explicit) -> clock
    Learns a batch by plain SGD on explicit weights, which the request's `overlaps` point at, with
    the teachers as the first axes. To leave the batch to the usual loop, it returns the same clock.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import Callback, inline, inlined_call
from sgdcurves.kernels.lanes import lane_numbers
from sgdcurves.kernels.memory import BITS_AT, LANES_AT, NUMBERS_AT, Pointer, shifted, store
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.singles import SINGLES_AT
from sgdcurves.kernels.variates import OVERRUN, fill_normal
from sgdcurves.kernels.vector_types import WIDTH

BATCH = 256
# Samplers work on whole vectors, so each row of a batch has room to spare.
BATCH_ROOM = BATCH + 2 * OVERRUN + WIDTH
# A run whose squared length passes this has diverged.
DIVERGED = 1e100
NO_SETTINGS = np.zeros(1)


class Sampler(NamedTuple):
    address: int
    settings: Floats = NO_SETTINGS


class Rule(NamedTuple):
    """A model's compiled parts, and the numbers that they are passed."""

    signal: Any  # made by `@signal`, or the address of a function of the type `SIGNAL`
    sampler: Sampler
    settings: Floats = NO_SETTINGS
    noisy: bool = False
    clustered: bool = False
    reads_state: bool = False  # whether the signal needs the context's q and m
    scalar_rate: float = 1.0  # the scalars' rate over the weights'
    origin: int = 0  # the examples seen before the clock began
    row_signal: Any = 0
    shortlist: Any = 0
    own_batch: Any = 0
    weighted: bool = False


def for_chain(rule: Rule, inline_signal: bool) -> Rule:
    """An inlined signal is quicker, but needs a loop to be compiled for it alone."""
    inlines = inline_signal and isinstance(rule.signal, Callback)
    chosen = rule.signal.inlined if inlines else _address(rule.signal)
    return rule._replace(signal=chosen, row_signal=0, shortlist=0, own_batch=0)


def for_one_run(rule: Rule, with_own_batch: bool = False) -> Rule:
    row, listing = _address(rule.row_signal), _address(rule.shortlist)
    lanes, own = (
        0 if row else _address(rule.signal),
        _address(rule.own_batch) if with_own_batch else 0,
    )
    return rule._replace(signal=lanes, row_signal=row, shortlist=listing, own_batch=own)


def _address(function: Callback | int) -> int:
    return function.address if isinstance(function, Callback) else function


class Context(NamedTuple):
    """What else a signal may read. The pointers are to `Lanes`."""

    alpha: float
    runs: int  # the lanes in use
    scalars: Pointer
    scalar_out: Pointer  # h, by which the scalars move; the signal must write it
    q: Pointer  # row by row
    m: Pointer  # against the orthonormal directions


class Request(NamedTuple):
    """What a sampler may read of one run, and where it writes."""

    settings: Pointer
    students: int
    teachers: int
    overlaps: Pointer  # M; row a starts at a·stride, and a vector may be read past each
    stride: int
    # Each student's squared length outside the teachers' span; in the chain, then their sum's.
    residuals: Pointer
    squared_step: float  # η²/dim: what one step with |g| = 1 adds to a squared length, at most
    generator: Pointer
    clock: int
    stop: int
    fields: Pointer
    clusters: Pointer
    examples: Pointer
    scratch: Pointer  # room for 4·teachers vectors


class Explicit(NamedTuple):
    """What a model's own batch needs beside a `Request`."""

    columns: int
    rate: Rate
    limit: int  # no example from here on may be learned
    has_products: bool  # whether the usual loop is quick on a batch that changes every student
    listed: Pointer  # room for an integer to a student
    room: Pointer  # `single_rows` for each student, and four more


class Pause(NamedTuple):
    """Where a loop returns early. Unless it is exact, that changes none of a run's numbers."""

    example: int = 2**62  # no further batch of variates is drawn from here on
    exact: bool = False  # the batch is cut off there, and the rest of its variates are lost
    single: bool = False  # the loop on rows returns after one batch


_INT, _REAL, _INTS_AT = types.int64, types.float64, types.CPointer(types.int64)
_REQUEST = types.NamedTuple(
    [
        *(NUMBERS_AT, _INT, _INT, NUMBERS_AT, _INT, NUMBERS_AT, _REAL),
        *(BITS_AT, _INT, _INT, NUMBERS_AT, NUMBERS_AT, NUMBERS_AT, NUMBERS_AT),
    ],
    Request,
)
_CONTEXT = types.NamedTuple([_REAL, _INT, *[LANES_AT] * 4], Context)
SIGNAL = types.none(NUMBERS_AT, LANES_AT, _INT, LANES_AT, _INT, LANES_AT, _CONTEXT)
_ROW_SIGNAL = types.none(NUMBERS_AT, NUMBERS_AT, _INT, NUMBERS_AT, _INT, NUMBERS_AT)
_SAMPLER = types.Tuple([_INT, _INT, _REAL])(_REQUEST)
_SHORTLIST = _INT(
    NUMBERS_AT, _INT, _REAL, _INT, types.CPointer(types.uint64), NUMBERS_AT, _INTS_AT, NUMBERS_AT
)
_RATE = types.NamedTuple([_INT, *[_REAL] * (len(Rate._fields) - 1)], Rate)
_EXPLICIT = types.NamedTuple([_INT, _RATE, _INT, types.boolean, _INTS_AT, SINGLES_AT], Explicit)
_OWN_BATCH = _INT(_REQUEST, _EXPLICIT)


def _marker(signature: Any) -> Callable[[Callable[..., Any]], Callback]:
    return lambda function: Callback(signature, function)


def _caller(called: Any) -> Any:
    """An intrinsic that takes a function, inlined or by address, and a tuple of its arguments."""

    def define(typing: Any, function: Any, arguments: Any) -> Any:
        if not isinstance(function, types.Integer):
            return inlined_call(typing, function, arguments)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kinds = [context.get_value_type(kind) for kind in (called.return_type, *called.args)]
            callee = builder.inttoptr(values[0], ir.FunctionType(kinds[0], kinds[1:]).as_pointer())
            given = [builder.extract_value(values[1], i) for i in range(len(called.args))]
            return builder.call(callee, given)

        return called.return_type(_INT, types.BaseTuple.from_types(called.args)), emit

    return intrinsic(define)


_KINDS = SIGNAL, _ROW_SIGNAL, _SAMPLER, _SHORTLIST, _OWN_BATCH
signal, row_signal, sampler, shortlist, own_batch = map(_marker, _KINDS)
call_signal, call_row_signal, call_sampler, call_shortlist, call_own_batch = map(_caller, _KINDS)


@inline
def before_pause(pause: Pause, examples: Pointer, count: int, clock: int) -> tuple[int, int]:
    """How many of a batch's examples to learn, and the clock after them."""
    if not pause.exact or clock <= pause.example:
        return count, clock
    while count > 0 and examples[count - 1] >= pause.example:
        count -= 1
    return count, pause.example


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
def _every_example(request: Request) -> tuple[int, int, float]:
    return draw_every_example(request, BATCH)


def every_example() -> Sampler:
    """Standard normal teacher fields."""
    return Sampler(_every_example.address)
