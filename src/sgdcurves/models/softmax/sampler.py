"""Skipping the examples that teach nothing.

An example whose two largest teacher fields differ by more than τ has a gradient of order
exp(−Dτ + Δ). With Dτ = margin + Δ, or 2√(margin·Δ) once Δ passes the margin, that is e^(−margin).

Most examples with a smaller gap still barely move the student. So with x = D·gap, all are kept only
up to x₀. One beyond that is kept with probability exp(x₀ − x), and its step is divided by that
chance, which leaves the drift as it was. Where Δ is so large that x₀ nears Dτ, the cut is plain.
Only the kept examples are drawn, each at its own place in the stream.

`settings` holds two numbers for the signal, then the margin, of which infinity skips nothing. With
a spectrum, the largest eigenvalue of the teacher fields' covariance BBᵀ follows, and then B.
"""

import math
from typing import NamedTuple

from sgdcurves.kernels.jit import inline, shared
from sgdcurves.kernels.lanes import (
    HOW_MANY,
    TO_FRONT,
    absolute,
    as_words,
    floor,
    halves,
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
from sgdcurves.kernels.variates import (
    OVERRUN,
    exponential_pair,
    exponential_singles,
    fill_normal,
    minus_two_log,
    normal_singles,
    random_bits,
    uniform_pair,
    uniform_singles,
)
from sgdcurves.kernels.vector_math import exp, maximum, minimum, total
from sgdcurves.kernels.vector_types import WIDTH, Lanes, Singles

# The drift lost is about (1 + margin)·e^(−margin) of the whole: 1e-4.
MARGIN = 12.0
_DENSITY_OF_THREE = 1.5 / math.sqrt(math.pi)  # of the gap of three fields, at zero
# Past this gap nearly every example and class is kept, and sorting them out costs more.
WIDEST_USEFUL_GAP = 3.0
# With this much of K·τ, and τ > ½, most examples are kept: only the classes are worth sorting out.
_CROWDED = 25.0
# Proposing narrow gaps beats drawing all examples and filtering while it proposes under this share.
HIGHEST_RATE = 0.7


class Gaps(NamedTuple):
    """Which examples are kept."""

    onset: float  # all with a smaller gap
    tail: float  # the gap over which the chance of the others falls by e; zero for a plain cut
    reach: float  # τ, or infinity where skipping would not pay
    wanted: int  # how many examples these may be used for


@sampler
def near_boundaries(request: Request) -> tuple[int, int, float]:
    """Draw the examples with a narrow gap."""
    gaps = _gaps(request, 1.0)
    if gaps.reach == math.inf or (request.teachers * gaps.reach > _CROWDED and gaps.reach > 0.5):
        count, clock, _ = draw_every_example(request, gaps.wanted)
        for start in range(0, count, WIDTH):
            store(request.clusters, start, spread(1.0))
        return count, clock, gaps.reach if gaps.reach < WIDEST_USEFUL_GAP else math.inf
    if request.teachers == 3 and _DENSITY_OF_THREE * (gaps.onset + gaps.tail) < HIGHEST_RATE:
        return _collect_three(request, gaps)
    return _collect(request, gaps, None)


@sampler
def correlated_fields(request: Request) -> tuple[int, int, float]:
    """The same for fields u = B·(independent normals), with B lower-triangular.

    Only their differences matter, so the last field is taken off them all.
    """
    gaps = _gaps(request, request.settings[1])
    drawn = _collect(request, gaps, shifted(request.settings, 2))
    last = shifted(request.fields, (request.teachers - 1) * BATCH_ROOM)
    for start in range(0, drawn[0], WIDTH):
        origin = load(last, start)
        for place in range(start, request.teachers * BATCH_ROOM, BATCH_ROOM):
            store(request.fields, place, load(request.fields, place) - origin)
    return drawn


@shared
def onset_of(residual: float) -> float:
    """The x₀ at which weighting adds about 1e-4 to the variance of the steps."""
    return 5.1 + 1.6 * residual


@shared
def cut_width(margin: float, residual: float) -> float:
    """Dτ."""
    return margin + residual if residual < margin else 2 * math.sqrt(margin * residual)


@inline
def _gaps(request: Request, stretch: float) -> Gaps:
    alignment, residual = worst_pair(request, stretch)
    cut, onset = cut_width(request.settings[0], residual), onset_of(residual)
    onset, tail = (onset, 1.0) if onset + 1 < cut < math.inf else (cut, 0.0)
    if not onset + tail < WIDEST_USEFUL_GAP * math.sqrt(stretch) * alignment:
        return Gaps(math.inf, 0.0, math.inf, BATCH)
    # The gaps are fixed for a batch, so the batch ends before its steps can change Δ by much.
    squared_step = request.squared_step * stretch * stretch + 1e-300
    wanted = int(min(BATCH, 1 + (1 + residual) / squared_step))
    return Gaps(onset / alignment, tail / alignment, cut / alignment, wanted)


@inline
def _collect(request: Request, gaps: Gaps, mixing: Pointer | None) -> tuple[int, int, float]:
    """Write the next narrow examples: those wanted, or those that come before the stop."""
    classes = request.teachers
    proposal_rate = classes / math.sqrt(2 * math.pi) * (gaps.onset + gaps.tail)
    proposing = mixing is None and proposal_rate < HIGHEST_RATE
    mean_wait = -1 / math.log1p(-proposal_rate) if proposing else 0.0
    drawn, examples = classes - 1 if proposing else classes, request.examples
    count, last = 0, request.clock - 1.0
    while count < gaps.wanted and last < request.stop:
        fill_normal(request.generator, request.scratch, drawn * OVERRUN, not proposing)
        for group in range(OVERRUN // WIDTH):
            u = shifted(vectors(request.scratch), group * drawn)
            if mixing is not None:
                _correlate(u, classes, mixing)
            if proposing:
                kept, final, weight, wait = _propose(request.generator, u, classes, gaps)
                waits = 1.0 + floor(mean_wait * wait)
            else:
                kept, weight = _narrow(request.generator, u, classes, gaps)
                final, waits = u[classes - 1], spread(1.0)
            order, waited = TO_FRONT[kept], running_sum(waits)
            store(examples, count, moved(last + waited, order))
            store(request.clusters, count, moved(weight, order))
            for a in range(classes - 1):
                store(request.fields, a * BATCH_ROOM + count, moved(u[a], order))
            store(request.fields, (classes - 1) * BATCH_ROOM + count, moved(final, order))
            count += HOW_MANY[kept]
            last += lane(waited, WIDTH - 1)
    return _up_to_the_end(request, count, gaps)


@inline
def _up_to_the_end(request: Request, count: int, gaps: Gaps) -> tuple[int, int, float]:
    """Waiting times have no memory, so what was drawn past the end can be dropped."""
    count, examples = min(count, gaps.wanted), request.examples
    while count > 0 and examples[count - 1] >= request.stop:
        count -= 1
    return count, int(examples[count - 1]) + 1 if count == gaps.wanted else request.stop, gaps.reach


@inline
def _collect_three(request: Request, gaps: Gaps) -> tuple[int, int, float]:
    """The same for three classes. So few proposals fail that they stay, with a weight of zero.

    The fields' mean, the gap between two of them, and the third's depth below those two are
    independent normals. The depth's sign is not needed, and says which of the two is on top.
    """
    generator, count, last = request.generator, 0, request.clock - 1.0
    half_wait = -0.5 / math.log1p(-_DENSITY_OF_THREE * (gaps.onset + gaps.tail))
    while count < gaps.wanted and last < request.stop:
        mean, side, _, _ = normal_singles(generator)
        gap, chance = _proposed_gaps(uniform_singles(as_words(random_bits(generator))), gaps)
        words, depth = as_words(random_bits(generator)), absolute(side) * (1 / math.sqrt(6))
        # Of three times a uniform variate, the whole part and the fraction are independent.
        place, acceptance = floor(3.0 * uniform_singles(words)), words + words + words
        kept = (gap < 6.0 * depth) & (gap * gap < 2.0 * exponential_singles(acceptance))
        weights, waits = halves(where(kept, 1.0 / chance, 0.0)), exponential_pair(generator)
        middles = halves(mean * (1 / math.sqrt(3)) + depth)
        drops, places = halves(3.0 * depth), halves(place)
        leads = halves(where(side < 0.0, -0.5, 0.5) * gap)
        for i in range(2):
            one, other, third = middles[i] + leads[i], middles[i] - leads[i], middles[i] - drops[i]
            is_first, is_last = places[i] == 0, places[i] > 1
            store(request.fields, count, where(is_first, third, one))
            store(request.fields, BATCH_ROOM + count, where(places[i] == 1, third, other))
            final = where(is_last, third, where(is_first, one, other))
            store(request.fields, 2 * BATCH_ROOM + count, final)
            waited = running_sum(1.0 + floor(half_wait * waits[i]))
            store(request.examples, count, last + waited)
            store(request.clusters, count, weights[i])
            count, last = count + WIDTH, last + lane(waited, WIDTH - 1)
    return _up_to_the_end(request, count, gaps)


@inline
def _proposed_gaps(share: Singles, gaps: Gaps) -> tuple[Singles, Singles]:
    """Gaps whose density is their chance of being kept, and that chance.

    Past the onset, the rest of the uniform variate is the chance.
    """
    beyond = share * (gaps.onset + gaps.tail) - gaps.onset
    chance = where(beyond * gaps.tail > 0.0, beyond * (1 / gaps.tail), 1.0)
    within = minimum(share * (gaps.onset + gaps.tail), gaps.onset)
    return within + 0.5 * gaps.tail * minus_two_log(chance, 0), chance


@inline
def proposed_gaps(generator: Pointer, gaps: Gaps) -> tuple[Lanes, Lanes, Lanes]:
    """Eight of those, and a spare uniform variate for each."""
    shares = uniform_singles(as_words(random_bits(generator)))
    gap, chance = _proposed_gaps(shares, gaps)
    return halves(gap)[0], halves(chance)[0], halves(shares)[1] * (1 - 2.0**-33)


@inline
def _correlate(u: Pointer, classes: int, mixing: Pointer) -> None:
    for a in range(classes - 1, -1, -1):
        field = spread(0.0)
        for b in range(a + 1):
            field += mixing[a * classes + b] * u[b]
        u[a] = field


@inline
def _propose(
    generator: Pointer, u: Pointer, classes: int, gaps: Gaps
) -> tuple[int, Lanes, Lanes, Lanes]:
    """Make narrow candidates of K − 1 normals.

    Returns which to keep, their last field, their weight, and exponential variates for their waits.
    The density of such fields is K·φ(top) times that of the other K − 1. Proposals come at the
    rate K·φ(0) to a unit of gap, and are kept with probability φ(top)/φ(0).
    """
    gap, chance, which = proposed_gaps(generator, gaps)
    acceptance, wait = exponential_pair(generator)
    second = u[0]
    for a in range(1, classes - 1):
        second = maximum(second, u[a])
    top, label = second + gap, floor(which * classes)
    final = top
    for a in range(classes - 1):
        final = where(label == a, u[a], final)
        u[a] = where(label == a, top, u[a])
    return packed(top * top < acceptance), final, 1.0 / chance, 0.5 * wait


@inline
def _narrow(generator: Pointer, u: Pointer, classes: int, gaps: Gaps) -> tuple[int, Lanes]:
    """Which of eight plain examples to keep, and their weights."""
    top, second = u[0], spread(-math.inf)
    for a in range(1, classes):
        second = maximum(second, minimum(top, u[a]))
        top = maximum(top, u[a])
    if gaps.tail == 0:
        return packed(top - second < gaps.onset), spread(1.0)
    chance = exp(minimum((gaps.onset - (top - second)) * (1 / gaps.tail), spread(0.0)))
    return packed(uniform_pair(generator)[0] < chance), 1.0 / chance


@inline
def worst_pair(request: Request, stretch: float) -> tuple[float, float]:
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
