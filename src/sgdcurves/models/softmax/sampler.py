"""Skipping the examples that teach nothing.

An example whose two largest teacher fields differ by more than τ has a gradient of order
exp(−Dτ + Δ). With Dτ = margin + Δ, or 2√(margin·Δ) once Δ passes the margin, that is e^(−margin).
Only the examples with a smaller gap are drawn, each at its own place in the stream.

`settings` holds two numbers for the signal, then the margin, of which infinity skips nothing. With
a spectrum, the largest eigenvalue of the teacher fields' covariance BBᵀ follows, and then B.
"""

import math

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import (
    HOW_MANY,
    TO_FRONT,
    absolute,
    floor,
    lane,
    lane_numbers,
    max_across,
    moved,
    packed,
    running_sum,
    spread,
    where,
)
from sgdcurves.kernels.memory import Pointer, load, shifted, store, vectors
from sgdcurves.kernels.rule import BATCH, BATCH_ROOM, Request, draw_every_example, sampler
from sgdcurves.kernels.variates import OVERRUN, exponential_pair, fill_normal, uniform_pair
from sgdcurves.kernels.vector_math import maximum, minimum, total
from sgdcurves.kernels.vector_types import WIDTH, Lanes

# The drift lost is about (1 + margin)·e^(−margin) of the whole: 1e-4.
MARGIN = 12.0
# Past this gap nearly every example and class is kept, and sorting them out costs more.
_WIDEST_USEFUL_GAP = 3.0
# With this much of K·τ, and τ > ½, most examples are kept: only the classes are worth sorting out.
_CROWDED = 25.0
# Proposing narrow gaps beats drawing all examples and filtering while it proposes under this share.
_HIGHEST_PROPOSAL_RATE = 0.7


@sampler
def near_boundaries(request: Request) -> tuple[int, int, float]:
    """Draw the examples whose gap is below τ."""
    gap, wanted = _gap_and_count(request, 1.0)
    if gap == math.inf:
        return draw_every_example(request, BATCH)
    if request.teachers * gap > _CROWDED and gap > 0.5:
        count, clock, _ = draw_every_example(request, wanted)
        return count, clock, gap
    # With a constant count of classes, the compiler unrolls the paper's case.
    if request.teachers == 3:
        return _collect(request, 3, gap, wanted, None)
    return _collect(request, request.teachers, gap, wanted, None)


@sampler
def correlated_fields(request: Request) -> tuple[int, int, float]:
    """The same for fields u = B·(independent normals), with B lower-triangular.

    Only their differences matter, so the last field is taken off them all.
    """
    gap, wanted = _gap_and_count(request, request.settings[1])
    drawn = _collect(request, request.teachers, gap, wanted, shifted(request.settings, 2))
    last = shifted(request.fields, (request.teachers - 1) * BATCH_ROOM)
    for start in range(0, drawn[0], WIDTH):
        origin = load(last, start)
        for place in range(start, request.teachers * BATCH_ROOM, BATCH_ROOM):
            store(request.fields, place, load(request.fields, place) - origin)
    return drawn


@inline
def _gap_and_count(request: Request, stretch: float) -> tuple[float, int]:
    """τ, or infinity where skipping would not pay, and how many examples it may be used for."""
    margin = request.settings[0]
    alignment, residual = _worst_pair(request, stretch)
    width = margin + residual if residual < margin else 2 * math.sqrt(margin * residual)
    if not width < _WIDEST_USEFUL_GAP * math.sqrt(stretch) * alignment:
        return math.inf, BATCH
    # τ is fixed for a batch, so the batch ends before its steps can change Δ by much.
    squared_step = request.squared_step * stretch * stretch + 1e-300
    return width / alignment, int(min(BATCH, 1 + (1 + residual) / squared_step))


@inline
def _collect(
    request: Request, classes: int, gap: float, wanted: int, mixing: Pointer | None
) -> tuple[int, int, float]:
    """Write the next `wanted` narrow examples, or those that come before the stop."""
    proposal_rate = classes * gap / math.sqrt(2 * math.pi)
    proposing = mixing is None and proposal_rate < _HIGHEST_PROPOSAL_RATE
    mean_wait = -1 / math.log1p(-proposal_rate) if proposing else 0.0
    drawn, examples = classes - 1 if proposing else classes, request.examples
    count, last = 0, request.clock - 1.0
    while count < wanted and last < request.stop:
        fill_normal(request.generator, request.scratch, drawn * OVERRUN, not proposing)
        for group in range(OVERRUN // WIDTH):
            u = shifted(vectors(request.scratch), group * drawn)
            if mixing is not None:
                _correlate(u, classes, mixing)
            if proposing:
                kept, final, waits = _propose(request.generator, u, classes, gap, mean_wait)
            else:
                kept, final, waits = _narrow(u, classes, gap), u[classes - 1], spread(1.0)
            order, waited = TO_FRONT[kept], running_sum(waits)
            store(examples, count, moved(last + waited, order))
            for a in range(classes - 1):
                store(request.fields, a * BATCH_ROOM + count, moved(u[a], order))
            store(request.fields, (classes - 1) * BATCH_ROOM + count, moved(final, order))
            count += HOW_MANY[kept]
            last += lane(waited, WIDTH - 1)
    # Waiting times have no memory, so what was drawn past the end can be dropped.
    count = min(count, wanted)
    while count > 0 and examples[count - 1] >= request.stop:
        count -= 1
    return count, int(examples[count - 1]) + 1 if count == wanted else request.stop, gap


@inline
def _correlate(u: Pointer, classes: int, mixing: Pointer) -> None:
    for a in range(classes - 1, -1, -1):
        field = spread(0.0)
        for b in range(a + 1):
            field += mixing[a * classes + b] * u[b]
        u[a] = field


@inline
def _propose(
    generator: Pointer, u: Pointer, classes: int, gap: float, mean_wait: float
) -> tuple[int, Lanes, Lanes]:
    """Make narrow candidates of K − 1 normals: which to keep, their last field, and their waits.

    The density of such fields is K·φ(top) times that of the other K − 1. Proposals come at the
    rate K·τ·φ(0), and are kept with probability φ(top)/φ(0).
    """
    second = u[0]
    for a in range(1, classes - 1):
        second = maximum(second, u[a])
    share_of_gap, which = uniform_pair(generator)
    acceptance, wait = exponential_pair(generator)
    top, label = second + gap * share_of_gap, floor(which * classes)
    final = top
    for a in range(classes - 1):
        final = where(label == a, u[a], final)
        u[a] = where(label == a, top, u[a])
    return packed(top * top < acceptance), final, 1.0 + floor(0.5 * mean_wait * wait)


@inline
def _narrow(u: Pointer, classes: int, gap: float) -> int:
    """Which of eight plain examples have a narrow gap."""
    top, second = u[0], spread(-math.inf)
    for a in range(1, classes):
        second = maximum(second, minimum(top, u[a]))
        top = maximum(top, u[a])
    return packed(top - second < gap)


@inline
def _worst_pair(request: Request, stretch: float) -> tuple[float, float]:
    """A lower bound on D, and an upper bound on Δ, that hold for every pair of classes.

    Student a is D·(teacher a − mean teacher) plus a deviation. Δ of a pair is at most twice the
    largest squared deviation.
    """
    classes, students, stride = request.teachers, request.students, request.stride
    last = request.scratch
    if students < classes:  # the last centred student is minus the sum of the others
        for b in range(classes):
            last[b] = 0.0
        for a in range(students):
            for b in range(classes):
                last[b] -= request.overlaps[a * stride + b]
    alignment, deviation = math.inf, 0.0
    scale = request.overlaps[0] * classes / (classes - 1)
    for a in range(classes):
        row = shifted(request.overlaps, a * stride) if a < students else last
        rivals, off_axis = spread(-math.inf), spread(0.0)
        for b in range(0, classes, WIDTH):
            entries, places = load(row, b), lane_numbers() + b
            if b + WIDTH <= classes and not b <= a < b + WIDTH:  # these are all rivals
                miss = entries + scale / classes
                off_axis, rivals = off_axis + miss * miss, maximum(rivals, entries)
                continue
            miss = entries - scale * (where(places == a, 1.0, 0.0) - 1 / classes)
            off_axis += where(places < classes, miss * miss, 0.0)
            rivals = maximum(
                rivals, where((places < classes) & (absolute(places - a) > 0.0), entries, -math.inf)
            )
        alignment = min(alignment, row[a] - lane(max_across(rivals), 0))
        deviation = max(deviation, request.residuals[a] + stretch * total(off_axis))
    return alignment, 2 * deviation
