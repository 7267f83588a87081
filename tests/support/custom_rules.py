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
