"""A softmax head trained the slow and obvious way, and small data to train it on."""

import numpy as np
from scipy import special


def blobs(rows=300, columns=11, classes=3, spread=1.0, seed=0):
    """Overlapping clouds, one for each class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    centres = rng.standard_normal((classes, columns))
    return centres[y] + spread * rng.standard_normal((rows, columns)), y


def plain_sgd(weights, x, y, lr, dim, batch=1, momentum=0.0, weight_decay=0.0, average=False):
    """The weights after the examples (x, y), in that order. `lr` is a function of α."""
    weights = weights.copy()
    velocity, mean = np.zeros_like(weights), weights.copy()
    for step, first in enumerate(range(0, len(x), batch), start=1):
        rows, labels = x[first : first + batch].astype(float), y[first : first + batch]
        signal = np.eye(len(weights))[labels] - special.softmax(rows @ weights.T, axis=1)
        velocity = momentum * velocity + signal.T @ rows / batch - weight_decay * weights
        weights += lr(first / dim) / dim * velocity
        mean += 4 * (weights - mean) / (step + 3)
    return mean if average else weights
