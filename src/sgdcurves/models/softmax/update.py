"""The softmax update, g = one-hot label − probabilities (Kühn et al., Eq. 4)."""

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import spread, where
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rule import signal
from sgdcurves.kernels.vector_math import exp, maximum


@signal
def cross_entropy(
    settings: Pointer, u: Pointer, classes: int, t: Pointer, students: int, g: Pointer
) -> None:
    # With constant sizes, the compiler unrolls the paper's case.
    if classes == 3 and students == 2:
        _write_signal(u, 3, t, 2, g)
    else:
        _write_signal(u, classes, t, students, g)


@inline
def _write_signal(u: Pointer, classes: int, t: Pointer, students: int, g: Pointer) -> None:
    top_logit, top_field, label, minus_sum = t[0], u[0], spread(0.0), -t[0]
    for a in range(1, students):
        top_logit = maximum(top_logit, t[a])
        minus_sum -= t[a]
    if students < classes:  # centred students add up to zero, so the last need not be stored
        t[students] = minus_sum
        top_logit = maximum(top_logit, minus_sum)
    norm = spread(0.0)
    for a in range(classes):
        label = where(u[a] > top_field, a, label)
        top_field = maximum(top_field, u[a])
        t[a] = exp(t[a] - top_logit)
        norm += t[a]
    inverse = 1.0 / norm
    for a in range(students):
        g[a] = where(label == a, 1.0, 0.0) - t[a] * inverse
