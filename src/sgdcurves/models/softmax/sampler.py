"""Skipping the examples that teach nothing.

An example whose two largest teacher fields differ by more than τ has a gradient of order
exp(−Dτ + Δ). With Dτ = margin + Δ, or 2√(margin·Δ) once Δ passes the margin, that is e^(−margin).
Only the examples with a smaller gap are drawn, each at its own place in the stream.
"""

import math

import numpy as np

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import floor, lane, packed, permuted, running_sum, spread, where
from sgdcurves.kernels.memory import Pointer, shifted, store, vectors
from sgdcurves.kernels.rule import BATCH, BATCH_ROOM, Request, draw_every_example, sampler
from sgdcurves.kernels.variates import OVERRUN, fill_normal, uniform_pair
from sgdcurves.kernels.vector_math import exp, log, maximum, minimum
from sgdcurves.kernels.vector_types import WIDTH, Lanes

# The drift lost is about (1 + margin)·e^(−margin) of the whole: 1e-4.
MARGIN = 12.0
# Past this gap nearly every example and class is kept, and sorting them out costs more.
_WIDEST_USEFUL_GAP = 3.0
# Proposing narrow gaps beats drawing all examples and filtering while it proposes under this share.
_HIGHEST_PROPOSAL_RATE = 0.7

# For each set of kept lanes: how many they are, and the order that moves them to the front.
_KEPT = [[i for i in range(WIDTH) if mask >> i & 1] for mask in range(2**WIDTH)]
_HOW_MANY = np.array([len(kept) for kept in _KEPT])
_TO_FRONT = np.array([int.from_bytes(bytes(kept), "little") for kept in _KEPT])


@sampler
def near_boundaries(request: Request) -> tuple[int, int, float]:
    """Draw the examples whose gap is below τ. `settings[0]` is the margin."""
    margin = request.settings[0]
    alignment, residual = _worst_pair(request)
    width = margin + residual if residual < margin else 2 * math.sqrt(margin * residual)
    if not width < _WIDEST_USEFUL_GAP * alignment:
        return draw_every_example(request)
    gap = width / alignment
    # τ is fixed for a batch, so the batch ends before its steps can change Δ by much.
    wanted = int(min(BATCH, 1 + (1 + residual) / (request.kick + 1e-300)))
    examples = request.examples
    # With a constant count of classes, the compiler unrolls the paper's case.
    if request.teachers == 3:
        count = _collect(request, 3, gap, wanted)
    else:
        count = _collect(request, request.teachers, gap, wanted)
    # Waiting times have no memory, so what was drawn past the end can be dropped.
    count = min(count, wanted)
    while count > 0 and examples[count - 1] >= request.stop:
        count -= 1
    return count, int(examples[count - 1]) + 1 if count == wanted else request.stop, gap


@inline
def _collect(request: Request, classes: int, gap: float, wanted: int) -> int:
    """Write narrow examples until there are at least `wanted`, or the stream passes its stop."""
    proposal_rate = classes * gap / math.sqrt(2 * math.pi)
    proposing = proposal_rate < _HIGHEST_PROPOSAL_RATE
    mean_wait = -1 / math.log1p(-proposal_rate) if proposing else 0.0
    drawn = classes - 1 if proposing else classes
    count, last = 0, request.clock - 1.0
    while count < wanted and last < request.stop:
        fill_normal(request.generator, request.scratch, drawn * OVERRUN)
        for group in range(OVERRUN // WIDTH):
            u = shifted(vectors(request.scratch), group * drawn)
            if proposing:
                kept, final, waits = _propose(request.generator, u, classes, gap, mean_wait)
            else:
                kept, final, waits = _narrow(u, classes, gap), u[classes - 1], spread(1.0)
            order, waited = _TO_FRONT[kept], running_sum(waits)
            store(request.examples, count, permuted(last + waited, order))
            for a in range(classes - 1):
                store(request.fields, a * BATCH_ROOM + count, permuted(u[a], order))
            store(request.fields, (classes - 1) * BATCH_ROOM + count, permuted(final, order))
            count += _HOW_MANY[kept]
            last += lane(waited, WIDTH - 1)
    return count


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
    share_of_gap, verdict = uniform_pair(generator)
    which, patience = uniform_pair(generator)
    top, label = second + gap * share_of_gap, floor(which * classes)
    final = top
    for a in range(classes - 1):
        final = where(label == a, u[a], final)
        u[a] = where(label == a, top, u[a])
    return packed(verdict < exp(-0.5 * top * top)), final, 1.0 + floor(-mean_wait * log(patience))


@inline
def _narrow(u: Pointer, classes: int, gap: float) -> int:
    """Which of eight plain examples have a narrow gap."""
    top, second = u[0], spread(-math.inf)
    for a in range(1, classes):
        second = maximum(second, minimum(top, u[a]))
        top = maximum(top, u[a])
    return packed(top - second < gap)


@inline
def _worst_pair(request: Request) -> tuple[float, float]:
    """A lower bound on D, and an upper bound on Δ, that hold for every pair of classes.

    Student a is D·(teacher a − mean teacher) plus a deviation. Δ of a pair is at most twice the
    largest squared deviation.
    """
    classes, students, stride = request.teachers, request.students, request.stride
    last = request.scratch
    last_length = 0.0
    if students < classes:  # the last centred student is minus the sum of the others
        for b in range(classes):
            last[b] = 0.0
        for a in range(students):
            last_length += math.sqrt(request.residuals[a])
            for b in range(classes):
                last[b] -= request.overlaps[a * stride + b]
    alignment, deviation = math.inf, 0.0
    scale = request.overlaps[0] * classes / (classes - 1)
    for a in range(classes):
        row = shifted(request.overlaps, a * stride) if a < students else last
        squared = request.residuals[a] if a < students else last_length**2
        rival = -math.inf
        for b in range(classes):
            squared += (row[b] - scale * ((a == b) - 1 / classes)) ** 2
            rival = rival if a == b else max(rival, row[b])
        alignment, deviation = min(alignment, row[a] - rival), max(deviation, squared)
    return alignment, 2 * deviation
