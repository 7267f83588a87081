"""The softmax update, g = one-hot label − probabilities (Kühn et al., Eq. 4)."""

import math

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane_numbers, max_across, spread, sum_across, where
from sgdcurves.kernels.memory import Pointer, load, store
from sgdcurves.kernels.rule import row_signal, signal
from sgdcurves.kernels.vector_math import exp, maximum, normal_tail
from sgdcurves.kernels.vector_types import WIDTH, Lanes


@signal
def cross_entropy(
    settings: Pointer, u: Pointer, classes: int, t: Pointer, students: int, g: Pointer
) -> None:
    # With constant sizes, the compiler unrolls the paper's case.
    if classes == 3 and students == 2:
        _write_signal(_largest(u, 3), 3, t, 2, g)
    else:
        _write_signal(_largest(u, classes), classes, t, students, g)


@inline
def _largest(u: Pointer, classes: int) -> Lanes:
    top, label = u[0], spread(0.0)
    for a in range(1, classes):
        label = where(u[a] > top, a, label)
        top = maximum(top, u[a])
    return label


@inline
def _write_signal(label: Lanes, classes: int, t: Pointer, students: int, g: Pointer) -> None:
    top_logit, minus_sum = t[0], -t[0]
    for a in range(1, students):
        top_logit = maximum(top_logit, t[a])
        minus_sum -= t[a]
    if students < classes:  # centred students add up to zero, so the last need not be stored
        t[students] = minus_sum
        top_logit = maximum(top_logit, minus_sum)
    norm = spread(0.0)
    for a in range(classes):
        t[a] = exp(t[a] - top_logit)
        norm += t[a]
    inverse = 1.0 / norm
    for a in range(students):
        g[a] = where(label == a, 1.0, 0.0) - t[a] * inverse


@signal
def noisy_cross_entropy(
    settings: Pointer, u: Pointer, classes: int, t: Pointer, students: int, g: Pointer
) -> None:
    """The same for a drawn label. `settings` begins with the label noise and 1/T."""
    noise, coldness, top = settings[0], settings[1], u[0]
    for a in range(1, classes):
        top = maximum(top, u[a])
    norm = spread(0.0)
    for a in range(classes):
        g[a] = exp((u[a] - top) * coldness)
        norm += g[a]
    # One uniform picks the label from its whole distribution, noise included.
    left, scale, label = normal_tail(u[classes]), (1 - noise) / norm, spread(0.0)
    for a in range(classes - 1):
        left -= scale * g[a] + noise / classes
        label += where(left > 0.0, 1.0, 0.0)
    _write_signal(label, classes, t, students, g)


@row_signal
def row_cross_entropy(
    settings: Pointer, u: Pointer, classes: int, t: Pointer, students: int, g: Pointer
) -> None:
    """`cross_entropy` for one run. Its teacher fields are taken to have no ties."""
    top_field = top_logit = spread(-math.inf)
    for a in range(0, classes, WIDTH):
        present = lane_numbers() < classes - a
        top_field = maximum(top_field, where(present, load(u, a), -math.inf))
        top_logit = maximum(top_logit, where(present, load(t, a), -math.inf))
    top_field, top_logit, norm = max_across(top_field), max_across(top_logit), spread(0.0)
    for a in range(0, classes, WIDTH):
        odds = exp(where(lane_numbers() < classes - a, load(t, a) - top_logit, -math.inf))
        store(t, a, odds)
        norm += odds
    inverse = 1.0 / sum_across(norm)
    for a in range(0, classes, WIDTH):
        store(g, a, where(load(u, a) == top_field, 1.0, 0.0) - load(t, a) * inverse)
