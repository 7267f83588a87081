"""The built-in models, written as rules of a user's own."""

import math

import numpy as np


def softmax_rule(u, t, noise, out):
    top = t.max()
    for a in range(t.size):
        out[a] = math.exp(t[a] - top)
    out /= -out.sum()
    out[u.argmax()] += 1


def erf_rule(u, t, noise, out):
    miss = math.sqrt(0.1) * noise
    for field in u:
        miss += math.erf(field / math.sqrt(2)) / u.size
    for field in t:
        miss -= math.erf(field / math.sqrt(2)) / t.size
    for j in range(t.size):
        out[j] = miss * math.sqrt(2 / math.pi) * math.exp(-(t[j] ** 2) / 2) / t.size


def alignment(q, m, p):
    return (np.trace(m) - m.mean() * len(m)) / (len(m) - 1)


def residual(q, m, p):
    return alignment(q, q, p) - alignment(q, m, p) ** 2


METRICS = {"alignment": alignment, "residual": residual}


def biased_rule(u, t, noise, out, context):
    """The hinge loss of two ReLU units with biases."""
    label, output = (1.0 if u[0] + 0.3 * noise > 0 else -1.0), -0.5
    for j in range(t.size):
        output += max(t[j] + context.scalars[j], 0.0) / t.size
    for j in range(t.size):
        if label * output < context.params.margin and t[j] + context.scalars[j] > 0:
            out[j] = context.scalar_out[j] = label / t.size


def switching_rule(u, t, noise, out, context):
    """Within a window of time, each student learns its own teacher's field."""
    if context.params.begin <= context.alpha < context.params.end:
        out[:] = u - t


def hermite_rule(u, t, noise, out, context):
    """He_k(u)·He_k'(t)/k!, whose drift on the sphere is k·m^(k−1)·(1 − m²)."""
    if context.params.degree == 2:
        out[0] = (u[0] ** 2 - 1) * t[0]
    elif context.params.degree == 3:
        out[0] = (u[0] ** 3 - 3 * u[0]) * (t[0] ** 2 - 1) / 2
    else:
        out[0] = (u[0] ** 4 - 6 * u[0] ** 2 + 3) * (t[0] ** 3 - 3 * t[0]) / 6
