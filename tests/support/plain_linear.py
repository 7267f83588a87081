"""Linear regression, one mode and one step at a time."""

import numpy as np


def mean_risk(spectrum, teacher, noise, sgd, at, remainder=0.0):
    """The second moments of (error, velocity, mean's error, 1), as a 4 × 4 matrix for each mode."""
    state = np.stack([-teacher, 0 * teacher, -teacher, np.ones(len(teacher))], axis=1)
    moments, found = state[:, :, None] * state[:, None], []
    steps = np.rint(np.array(at) / sgd.batch).astype(int)
    rates, shown = sgd.schedule(np.arange(steps[-1] + 1) * sgd.batch), 2 * sgd.average
    for step, lr in enumerate(rates):
        found.append((spectrum @ moments[:, shown, shown] + remainder) / 2)
        share, decay = 4 / (step + 4), sgd.weight_decay
        linear = np.tile(np.eye(4), (len(teacher), 1, 1))
        linear[:, 1, 0], linear[:, 1, 1] = -spectrum - decay, sgd.momentum
        linear[:, 1, 3] = -decay * teacher
        linear[:, 0] += lr * linear[:, 1]
        linear[:, 2] += share * (linear[:, 0] - linear[:, 2])
        residual = spectrum @ moments[:, 0, 0] + noise + remainder
        variance = (spectrum**2 * moments[:, 0, 0] + spectrum * residual) / sgd.batch
        kick = np.array([lr, 1, share * lr, 0])
        moments = linear @ moments @ linear.swapaxes(1, 2)
        moments += variance[:, None, None] * np.outer(kick, kick)
    return np.array(found)[steps]


def runs(spectrum, teacher, noise, sgd, at, count, features=None, rows=None):
    """The risk of explicit runs; with `rows`, their training risk too."""
    rng, size = np.random.default_rng(1), len(spectrum)
    maps = np.tile(np.eye(size), (count, 1, 1))
    if features:
        maps = rng.standard_normal((count, size, features)) / np.sqrt(features)

    def draw(examples):
        x = rng.standard_normal((count, examples, size)) * np.sqrt(spectrum)
        return x @ maps, x @ teacher + np.sqrt(noise) * rng.standard_normal((count, examples))

    weights, velocity, mean = np.zeros((3, count, maps.shape[2], 1))
    risks, training, stored = [], [], rows and draw(rows)
    if rows:
        epochs = np.tile(np.arange(rows), (count, int(at[-1]) // rows + 2, 1))
        order = rng.permuted(epochs, axis=2).reshape(count, -1)
    for step in range(round(at[-1] / sgd.batch) + 1):
        shown = mean if sgd.average else weights
        risks.append(((maps @ shown)[..., 0] - teacher) ** 2 @ spectrum / 2)
        if rows:
            training.append(np.mean(((stored[0] @ shown)[..., 0] - stored[1]) ** 2, axis=1) / 2)
            places = np.arange(count)[:, None], order[:, step * sgd.batch :][:, : sgd.batch]
        x, y = (part[places] for part in stored) if rows else draw(sgd.batch)
        descent = x.swapaxes(1, 2) @ (y[..., None] - x @ weights) / sgd.batch
        velocity = sgd.momentum * velocity + descent - sgd.weight_decay * weights
        weights = weights + sgd.schedule(step * sgd.batch) * velocity
        mean = mean + 4 * (weights - mean) / (step + 4)
    steps = np.rint(np.array(at) / sgd.batch).astype(int)
    return (
        (np.array(risks)[steps].T, np.array(training)[steps].T)
        if rows
        else np.array(risks)[steps].T
    )
