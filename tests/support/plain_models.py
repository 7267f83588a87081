"""Any model under any optimiser, in NumPy on explicit weights. It shares no code with the package.

A rule is `rule(u, t, seen, rng) -> g, h`, with a leading axis of independent runs.
"""

from types import SimpleNamespace

import numpy as np
from plain_sgd import orthonormal_teachers, overlaps, softmax_labels
from scipy import special


def sgd_step(momentum=0.0, weight_decay=0.0):
    def step(weights, descent, memory, size, number):
        memory["v"] = momentum * memory.get("v", 0.0) + descent - weight_decay * weights
        return weights + size * memory["v"]

    return step


def adam_step(betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    def step(weights, descent, memory, size, number):
        memory["m"] = betas[0] * memory.get("m", 0.0) + (1 - betas[0]) * descent
        memory["v"] = betas[1] * memory.get("v", 0.0) + (1 - betas[1]) * descent**2
        mean, square = (
            memory["m"] / (1 - betas[0] ** number),
            memory["v"] / (1 - betas[1] ** number),
        )
        return (1 - size * weight_decay) * weights + size * mean / (np.sqrt(square) + eps)

    return step


def plain_runs(rule, shape, steps, runs, lr, step=None, **options):
    """Q, M and the scalars at the end of independent runs, and the weights themselves."""
    (students, teachers, dim), rng = shape, np.random.default_rng(0)
    step, batch = step or sgd_step(), options.get("batch", 1)
    scale, means = np.sqrt(options.get("spectrum", 1.0)), options.get("means")
    axes = orthonormal_teachers(runs, teachers, dim, rng) / np.sqrt(dim)
    teacher = options.get("mixing", np.eye(teachers)) @ axes
    weights = options.get("first_size", 1.0) * rng.standard_normal((runs, students, dim)) / dim**0.5
    theta = np.tile(np.array(options.get("scalars", []), dtype=float), (runs, 1))

    def on_sphere(rows):
        return rows / np.linalg.norm(rows, axis=2, keepdims=True) if options.get("sphere") else rows

    def covariance(left, right):
        return dim * overlaps(left * scale, right * scale)

    weights, memories = on_sphere(weights), ({}, {})
    averages = [weights, theta]
    for number in range(1, steps + 1):
        descent, push = 0.0, 0.0
        for place in range(batch):
            x, cluster = scale * rng.standard_normal((runs, dim)), None
            if means is not None:
                cluster = rng.choice(len(means), size=runs, p=options["shares"])
                x += np.einsum("rk,rki->ri", np.array(means)[cluster], axes)
            seen = SimpleNamespace(alpha=((number - 1) * batch + place) / dim, cluster=cluster)
            seen.Q, seen.M = covariance(weights, weights), covariance(weights, teacher)
            seen.scalars = theta
            g, h = rule(
                *(np.einsum("rki,ri->rk", rows, x) for rows in (teacher, weights)), seen, rng
            )
            descent, push = descent + g[:, :, None] * x[:, None] / batch, push + h / batch
        size = (lr((number - 1) * batch / dim) if callable(lr) else lr) / dim
        weights = on_sphere(step(weights, descent, memories[0], size, number))
        theta = step(theta, push, memories[1], size * options.get("scalar_rate", 1.0), number)
        latest = zip(averages, (weights, theta), strict=True)
        averages = [mean + 4 * (now - mean) / (number + 3) for mean, now in latest]
    weights, theta = averages if options.get("average") else (weights, theta)
    found = {"Q": covariance(weights, weights), "M": covariance(weights, teacher)}
    return found | ({"theta": theta, "v": theta} if theta.size else {})


def softmax_rule(criterion="cross-entropy", label_smoothing=0.0, label_noise=0.0):
    def rule(u, t, seen, rng):
        label = np.eye(u.shape[1])[softmax_labels(u, rng, label_noise)]
        target = (1 - label_smoothing) * label + label_smoothing / u.shape[1]
        if criterion != "hinge":
            return target - (t if criterion == "squared" else special.softmax(t, axis=1)), 0.0
        rivals = np.where(label == 1, -np.inf, t)
        best = rivals == rivals.max(axis=1, keepdims=True)
        short = (t * label).sum(axis=1) - rivals.max(axis=1) < 1
        return short[:, None] * (label - best / best.sum(axis=1, keepdims=True)), 0.0

    return rule


def order_parameters(found):
    """D and Δ of isotropic softmax runs."""
    classes = found["M"].shape[1]
    alignment, norm = (
        (np.trace(matrix, axis1=1, axis2=2) - matrix.sum(axis=(1, 2)) / classes) / (classes - 1)
        for matrix in (found["M"], found["Q"])
    )
    return {"alignment": alignment, "residual": norm - alignment**2}


def committee_rule(value, slope, teacher_v, v=None):
    def rule(u, t, seen, rng):
        own = seen.scalars if v is None else v
        miss = (value(u) @ teacher_v - (own * value(t)).sum(axis=1))[:, None]
        return own * slope(t) * miss, (value(t) * miss if v is None else 0.0)

    return rule
