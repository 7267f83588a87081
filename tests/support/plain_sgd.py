"""SGD as the papers write it, on explicit weights and inputs. It shares no code with the package.

Arrays carry a leading axis of independent runs, so that NumPy can afford thousands of them.
"""

import numpy as np
from scipy import special, stats

# A right kernel fails a comparison this rarely; the wrong ones in the tests are far below it.
SIGNIFICANCE = 1e-4


def orthonormal_teachers(runs, teachers, dim, rng):
    q, r = np.linalg.qr(rng.standard_normal((runs, dim, teachers)))
    signs = np.sign(np.diagonal(r, axis1=1, axis2=2))
    return np.sqrt(dim) * (q * signs[:, None, :]).transpose(0, 2, 1)


def train(signal, teacher, student, steps, rng, lr, **options):
    """The student after `steps` optimiser steps. `signal(u, t, rng)` gives g."""
    runs, _, dim = student.shape
    batch, scale = options.get("batch", 1), np.sqrt(options.get("spectrum", 1.0))
    velocity, mean = np.zeros_like(student), student.copy()
    for step in range(steps):
        gradient = np.zeros_like(student)
        for _ in range(batch):
            x = scale * rng.standard_normal((runs, dim))
            u = np.einsum("rki,ri->rk", teacher, x) / np.sqrt(dim)
            t = np.einsum("rki,ri->rk", student, x) / np.sqrt(dim)
            gradient += signal(u, t, rng)[:, :, None] * x[:, None, :] / batch
        decay = options.get("weight_decay", 0.0) * student / np.sqrt(dim)
        velocity = options.get("momentum", 0.0) * velocity + gradient - decay
        rate = lr(step * batch / dim) if callable(lr) else lr
        student = student + rate / np.sqrt(dim) * velocity
        mean += 4 * (student - mean) / (step + 4)
    return mean if options.get("average") else student


def overlaps(left, right):
    return left @ right.transpose(0, 2, 1) / left.shape[2]


def softmax_labels(u, rng, label_noise=0.0, teacher_temperature=0.0):
    labels = (u + teacher_temperature * rng.gumbel(size=u.shape)).argmax(axis=1)
    return np.where(rng.random(len(u)) < label_noise, rng.integers(u.shape[1], size=len(u)), labels)


def softmax_runs(
    classes, dim, steps, runs, lr, label_noise=0.0, teacher_temperature=0.0, **options
):
    """R, S, Q, C, D and Δ at the end of independent runs (Kühn et al., Eqs. 4 to 6)."""

    def signal(u, t, rng):
        labels = softmax_labels(u, rng, label_noise, teacher_temperature)
        return np.eye(classes)[labels] - special.softmax(t, axis=1)

    rng = np.random.default_rng(0)
    teacher = orthonormal_teachers(runs, classes, dim, rng)
    student = train(signal, teacher, rng.standard_normal(teacher.shape), steps, rng, lr, **options)
    if "spectrum" in options:
        t, u = (
            np.sqrt(options["spectrum"]) * (w - w.mean(axis=1, keepdims=True))
            for w in (student, teacher)
        )
        u *= np.sqrt((classes - 1) * dim / (u * u).sum(axis=(1, 2), keepdims=True))
        alignment, norm = ((t * w).sum(axis=(1, 2)) / ((classes - 1) * dim) for w in (u, t))
        return {"alignment": alignment, "residual": norm - alignment**2}
    same = np.eye(classes, dtype=bool)
    m, q = overlaps(student, teacher), overlaps(student, student)
    found = {"R": m[:, same], "S": m[:, ~same], "Q": q[:, same], "C": q[:, ~same]}
    found = {name: values.mean(axis=1) for name, values in found.items()}
    found["alignment"] = found["R"] - found["S"]
    found["residual"] = found["Q"] - found["C"] - found["alignment"] ** 2
    return found


ACTIVATIONS = {
    "erf": (lambda x: special.erf(x / np.sqrt(2)), lambda x: 2 * stats.norm.pdf(x)),
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "square": (lambda x: x * x, lambda x: 2 * x),
    "identity": (lambda x: x, np.ones_like),
}


def committee_signal(activation, noise_variance):
    value, slope = ACTIVATIONS[activation]

    def signal(u, t, rng):
        label = value(u).mean(axis=1) + np.sqrt(noise_variance) * rng.standard_normal(len(u))
        return slope(t) * (label - value(t).mean(axis=1))[:, None] / t.shape[1]

    return signal


def perceptron_signal(u, t, rng):
    value, slope = ACTIVATIONS["erf"]
    return (np.sign(u) - value(t)) * slope(t)


def overlap_runs(signal, students, teacher_overlap, dim, steps, runs, lr, start=None, **options):
    """Q and M at the end of independent runs, from normal weights or from `start`·teachers."""
    rng = np.random.default_rng(0)
    basis = orthonormal_teachers(runs, len(teacher_overlap), dim, rng)
    teacher = np.linalg.cholesky(teacher_overlap) @ basis
    student = rng.standard_normal((runs, students, dim)) if start is None else start @ teacher
    student = train(signal, teacher, student, steps, rng, lr, **options)
    return {"Q": overlaps(student, student), "M": overlaps(student, teacher)}


def same_distribution(expected, measured):
    """Whether every number that both have passes tests of its distribution and of its mean."""
    pairs = [
        pair
        for name, values in expected.items()
        if name in measured
        for pair in zip(
            *(np.reshape(np.asarray(x), (len(x), -1)).T for x in (values, measured[name])),
            strict=True,
        )
    ]
    pairs = [
        pair for pair in pairs if np.ptp(np.concatenate(pair)) > 1e-12
    ]  # as Q_aa on the sphere
    tests = stats.ks_2samp, lambda a, b: stats.ttest_ind(a, b, equal_var=False)
    return min(test(*pair).pvalue for test in tests for pair in pairs) > SIGNIFICANCE
