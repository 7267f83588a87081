"""Plain SGD for many classes, in single precision, on the classes near the top alone.

An input's first coordinates are its teacher fields, and the rest are drawn only if it lists two
classes. With x = D·(its distance below the top field), a class is listed up to x₀ + E, for one
exponential variate E to an example. One beyond x₀ gets x − x₀ added to its logit, which makes up
for its chance of being left out. That biases the normaliser only at second order. Once most
examples list only one class, the others are drawn directly: their top two fields first, and then
the rest below those. The sampler's `settings` has the `envelope` for that, after the margin.

For a batch, the rows lose their diagonal, which stays in double precision, and the number that
their other teacher columns share, which no softmax sees. What is left does not grow with D.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import special

from sgdcurves.kernels.jit import inline, shared
from sgdcurves.kernels.lanes import (
    floor,
    lane,
    lane_numbers,
    max_across,
    packed,
    running_sum,
    spread,
)
from sgdcurves.kernels.memory import Pointer, record, shifted, store
from sgdcurves.kernels.rates import step_sizes
from sgdcurves.kernels.rule import BATCH, Explicit, Request, own_batch
from sgdcurves.kernels.singles import (
    WIDE,
    fill_normal_singles,
    single_dots,
    single_width,
    singles,
    spread_single,
)
from sgdcurves.kernels.variates import OVERRUN, exponential_pair, uniform_pair
from sgdcurves.kernels.vector_math import log, maximum, normal_tail
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models.softmax.sampler import (
    HIGHEST_RATE,
    WIDEST_USEFUL_GAP,
    Gaps,
    cut_width,
    onset_of,
    proposed_gaps,
    worst_pair,
)
from sgdcurves.models.softmax.update import write_row_signal

FEWEST_CLASSES = 16
# A step must be at least this share of a typical weight, which is 65,000 times its rounding.
_LEAST_STEP = 2.0**-8
# The boundary layer must be this wide, which is 4,000 times a top field's rounding.
_LEAST_GAP = 1e-3
_MOST_LEARNED, _FAR = 4096, 1e30


class Scratch(NamedTuple):
    diagonal: Any
    u: Any
    t: Any
    g: Any
    numbers: Any  # of the next eight examples, as are the following
    reaches: Any
    tops: Any
    seconds: Any
    pairs: Any  # which two classes those are


@cache
def envelope(classes: int) -> tuple[float, float, float]:
    """The centre, scale and mass of a logistic curve above the density of (second field s, gap).

    That density is K(K − 1)·φ(s)·φ(s + gap)·Φ(s)^(K−2).
    """
    s = np.linspace(-8, 8, 16001)
    exponent = (classes - 2) * special.log_ndtr(s) - (s**2 + s.clip(0) ** 2) / 2
    density = classes * (classes - 1) / (2 * math.pi) * np.exp(exponent)
    centre = np.average(s, weights=density)
    scale = 0.65 * math.sqrt(np.average((s - centre) ** 2, weights=density))
    heights = density * 4 * scale * np.cosh((s - centre) / (2 * scale)) ** 2
    return float(centre), scale, 1.001 * float(heights.max())


@own_batch
def near_classes(request: Request, explicit: Explicit) -> int:
    classes, first = request.teachers, request.clock
    alignment, residual = worst_pair(request, 1.0)
    onset, tail = onset_and_tail(request.settings[0], classes, alignment, residual)
    step = lane(step_sizes(explicit.rate, spread(first)), 0)
    is_coarse = step > _LEAST_STEP * math.sqrt(residual / (2 * explicit.columns))
    if not (is_coarse and onset > _LEAST_GAP * alignment):
        return first
    if not onset + tail < WIDEST_USEFUL_GAP * alignment:
        if explicit.has_products:
            return first
        alignment, onset, tail = 1.0, _FAR, 0.0
    # The reach is fixed for a batch, so the batch ends before its steps can change Δ by much.
    wanted = min(_MOST_LEARNED, 1 + classes / 4 * (1 + residual) / (request.squared_step + 1e-300))
    gaps = Gaps(onset / alignment, tail / alignment, math.inf, int(wanted))
    end = min(request.stop, first + max(BATCH, first // 128), explicit.limit)
    row = classes + WIDTH
    sizes = Scratch(classes, row, row, row, WIDTH, WIDTH, WIDTH, WIDTH, WIDTH)
    scratch = record(request.scratch, sizes, 1)
    common = -request.overlaps[0] / (classes - 1)
    _round(request, explicit, common, scratch.diagonal)
    clock = _learn(request, explicit, scratch, gaps, end)
    _restore(request, explicit, common, scratch.diagonal)
    return clock


@shared
def onset_and_tail(
    margin: float, classes: int, alignment: float, residual: float
) -> tuple[float, float]:
    """x₀ and the mean of E; or a plain cut, where that would list no more classes."""
    crowd = math.log(max(1.0, 0.1 * classes / max(alignment, 1.0)))  # of classes to a unit of x
    onset, cut = crowd + max(7 + residual, onset_of(residual)), cut_width(margin, residual)
    return (onset, 1.0) if onset + 1 < cut else (cut, 0.0)


@inline
def _learn(request: Request, explicit: Explicit, scratch: Scratch, gaps: Gaps, end: int) -> int:
    """Learn up to `end`, or the examples wanted. Returns the clock."""
    classes, listed, generator = request.teachers, explicit.listed, request.generator
    width, used = single_width(explicit.columns), -(-explicit.columns // WIDE)
    drawn, fields = single_width(classes) // WIDE, -(-classes // WIDE)
    values = shifted(explicit.room, classes * width)
    absent, present, spares = (
        shifted(values, width),
        shifted(values, 2 * width),
        shifted(values, 3 * width),
    )
    for i in range(width):
        absent[i], present[i] = 0.0 if i < classes else -math.inf, i < explicit.columns
    x, rows, steepness = (
        singles(values),
        singles(explicit.room),
        1 / gaps.tail if gaps.tail else 0.0,
    )
    proposing = request.settings[3] * (gaps.onset + gaps.tail) < HIGHEST_RATE
    wanted, last, spare = gaps.wanted, request.clock - 1.0, 0
    while last < end:
        kept = _draw_eight(request, scratch, gaps, proposing, last)
        last = scratch.numbers[WIDTH - 1]
        while kept:
            place, kept = trailing_zeros(kept), kept & (kept - 1)
            number = scratch.numbers[place]
            if number >= end:
                return end
            fill_normal_singles(generator, x, 0, drawn)
            if proposing:
                second, top = scratch.seconds[place], np.float64(np.float32(scratch.tops[place]))
                for i in range(_list(x, singles(absent), fields, second, listed)):
                    values[listed[i]], spare = _normal_below(generator, spares, spare, second)
                label, rival = divmod(int(scratch.pairs[place]), classes - 1)
                values[label], values[rival + (rival >= label)] = top, second
            else:
                top = _largest(x, singles(absent), fields)
            count = _list(x, singles(absent), fields, top - scratch.reaches[place], listed)
            if count < 2:
                continue
            fill_normal_singles(generator, x, drawn, used)
            x[used - 1] *= singles(present)[used - 1]
            single_dots(rows, width // WIDE, listed, count, x, used, scratch.t)
            for i in range(count):
                field = np.float64(values[listed[i]])
                beyond = max(0.0, steepness * (top - field - gaps.onset))
                scratch.t[i] += scratch.diagonal[listed[i]] * field + beyond
                scratch.u[i] = field - 1e-12 * i  # in single precision, two fields may tie
            write_row_signal(scratch.u, count, scratch.t, scratch.g)
            step = lane(step_sizes(explicit.rate, spread(number)), 0)
            _add_example(rows, width // WIDE, listed, count, scratch.g, step, x, used)
            wanted -= 1
            if wanted == 0:
                return int(number) + 1
    return end


@inline
def _draw_eight(
    request: Request, scratch: Scratch, gaps: Gaps, proposing: bool, last: float
) -> int:
    """Write the next eight examples' numbers and reaches, and return which of them to keep.

    When proposing, they are the next that list two classes, and get their top two fields too.
    """
    further, wait = exponential_pair(request.generator)
    if not proposing:
        store(scratch.numbers, 0, last + 1.0 + lane_numbers())
        store(scratch.reaches, 0, gaps.onset + 0.5 * gaps.tail * further)
        return 2**WIDTH - 1
    classes, settings = request.teachers, request.settings
    centre, scale, mass = settings[1], settings[2], settings[3]
    half_wait = -0.5 / math.log1p(-mass * (gaps.onset + gaps.tail))
    gap, _, acceptance = proposed_gaps(request.generator, gaps)
    share, which = uniform_pair(request.generator)
    second = centre + scale * log(share / (1.0 - share))
    top, pairs = second + gap, classes * (classes - 1)
    store(scratch.numbers, 0, last + running_sum(1.0 + floor(half_wait * wait)))
    store(scratch.reaches, 0, maximum(gap, gaps.onset) + 0.5 * gaps.tail * further)
    store(scratch.tops, 0, top)
    store(scratch.seconds, 0, second)
    store(scratch.pairs, 0, which * pairs)
    exponent = (classes - 2) * log(normal_tail(-second)) - 0.5 * (second * second + top * top)
    height = share * (1.0 - share) * (2 * math.pi * mass / (scale * pairs))
    return packed(log(acceptance * height) < exponent)


@inline
def _normal_below(
    generator: Pointer, spares: Pointer, left: int, level: float
) -> tuple[float, int]:
    """The next of the spare normals that lies below the level, and how many are then left."""
    while True:
        if left == 0:
            fill_normal_singles(generator, singles(spares), 0, OVERRUN // WIDE)
            left = OVERRUN
        left -= 1
        if spares[left] < level:
            return spares[left], left


@inline
def _largest(x: Pointer, absent: Pointer, vectors: int) -> float:
    top = x[0]
    for i in range(1, vectors):
        top = maximum(top, x[i] + absent[i])
    return lane(max_across(top), 0)


@inline
def _list(x: Pointer, absent: Pointer, vectors: int, level: float, listed: Pointer) -> int:
    """List the classes whose fields lie above the level, and count them."""
    count = 0
    for first in range(0, vectors, 4):
        word = 0
        for i in range(first, min(first + 4, vectors)):
            word |= packed(x[i] + absent[i] > level) << (WIDE * (i - first))
        while word:
            listed[count] = WIDE * first + trailing_zeros(word)
            word, count = word & (word - 1), count + 1
    return count


@inline
def _add_example(
    rows: Pointer,
    stride: int,
    listed: Pointer,
    count: int,
    g: Pointer,
    step: float,
    x: Pointer,
    used: int,
) -> None:
    """Two rows to a pass. An odd one is read twice, and gets the same values twice."""
    for i in range(0, count, 2):
        other = min(i + 1, count - 1)
        a, b = shifted(rows, stride * listed[i]), shifted(rows, stride * listed[other])
        for_a, for_b = spread_single(step * g[i]), spread_single(step * g[other])
        for j in range(used):
            a[j], b[j] = a[j] + for_a * x[j], b[j] + for_b * x[j]


@inline
def _round(request: Request, explicit: Explicit, common: float, diagonal: Pointer) -> None:
    classes, width = request.teachers, single_width(explicit.columns)
    for a in range(classes):
        row, out = shifted(request.overlaps, a * request.stride), shifted(explicit.room, a * width)
        for i in range(explicit.columns):
            out[i] = row[i] - (common if i < classes else 0.0)
        diagonal[a], out[a] = row[a] - common, 0.0


@inline
def _restore(request: Request, explicit: Explicit, common: float, diagonal: Pointer) -> None:
    classes, width = request.teachers, single_width(explicit.columns)
    for a in range(classes):
        row, own = shifted(request.overlaps, a * request.stride), shifted(explicit.room, a * width)
        for i in range(explicit.columns):
            row[i] = own[i] + (common if i < classes else 0.0)
        row[a] += diagonal[a]
