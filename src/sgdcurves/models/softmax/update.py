"""The softmax update, g = one-hot label − probabilities (Kühn et al., Eq. 4), and others."""

import math

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane_numbers, max_across, spread, sum_across, where
from sgdcurves.kernels.memory import Pointer, load, store
from sgdcurves.kernels.rule import Context, row_signal, signal
from sgdcurves.kernels.vector_math import exp, maximum, normal_tail
from sgdcurves.kernels.vector_types import WIDTH, Lanes

CRITERIA = ("cross-entropy", "hinge", "squared")

HARD = 1e200  # 1/T for hard labels
_CROSS_ENTROPY, _HINGE = map(CRITERIA.index, ("cross-entropy", "hinge"))


@signal
def cross_entropy(
    settings: Pointer,
    u: Pointer,
    classes: int,
    t: Pointer,
    students: int,
    g: Pointer,
    context: Context,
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
def any_criterion(
    settings: Pointer,
    u: Pointer,
    classes: int,
    t: Pointer,
    students: int,
    g: Pointer,
    context: Context,
) -> None:
    """`settings` has the label noise, 1/T, the criterion's number and the smoothing."""
    noise, inverse_temperature, criterion, smoothing = (
        settings[0],
        settings[1],
        settings[2],
        settings[3],
    )
    if noise > 0 or inverse_temperature < HARD:
        label = _drawn_label(noise, inverse_temperature, u, classes, g)
    else:
        label = _largest(u, classes)
    if criterion == _CROSS_ENTROPY:
        _write_signal(label, classes, t, students, g)
    elif criterion == _HINGE:
        _write_hinge(label, classes, t, students, g)
    else:
        for a in range(students):
            g[a] = where(label == a, 1.0, 0.0) - t[a]
    if smoothing > 0:
        for a in range(students):
            g[a] += smoothing * (1 / classes - where(label == a, 1.0, 0.0))


@inline
def _drawn_label(
    noise: float, inverse_temperature: float, u: Pointer, classes: int, odds: Pointer
) -> Lanes:
    top, norm = u[0], spread(0.0)
    for a in range(1, classes):
        top = maximum(top, u[a])
    for a in range(classes):
        odds[a] = exp((u[a] - top) * inverse_temperature)
        norm += odds[a]
    # One uniform picks the label from its whole distribution, noise included.
    left, scale, label = normal_tail(u[classes]), (1 - noise) / norm, spread(0.0)
    for a in range(classes - 1):
        left -= scale * odds[a] + noise / classes
        label += where(left > 0.0, 1.0, 0.0)
    return label


@inline
def _write_hinge(label: Lanes, classes: int, t: Pointer, students: int, g: Pointer) -> None:
    """Push the label up and its best rival down, if it leads by less than one.

    Rivals that tie, as they do at a start from zero, share the push.
    """
    if students < classes:
        t[students] = spread(0.0)
        for a in range(students):
            t[students] -= t[a]
    own, best, tied = spread(0.0), spread(-math.inf), spread(0.0)
    for a in range(classes):
        own, t[a] = where(label == a, t[a], own), where(label == a, -math.inf, t[a])
        best = maximum(best, t[a])
    for a in range(classes):
        tied += where(t[a] == best, 1.0, 0.0)
    active = where(own - best < 1.0, 1.0, 0.0)
    share = active / maximum(tied, spread(1.0))
    for a in range(students):
        g[a] = where(label == a, active, where(t[a] == best, -share, 0.0))


@row_signal
def row_cross_entropy(
    settings: Pointer, u: Pointer, classes: int, t: Pointer, students: int, g: Pointer
) -> None:
    """`cross_entropy` for one run. Its teacher fields are taken to have no ties."""
    write_row_signal(u, classes, t, g)


@inline
def write_row_signal(u: Pointer, classes: int, t: Pointer, g: Pointer) -> None:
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
