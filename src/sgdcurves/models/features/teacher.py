"""Linear teachers for the user's rows. Each is centred, with a squared norm of K − 1."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, special

from sgdcurves.errors import InputError
from sgdcurves.models.base import Floats
from sgdcurves.models.features.prepare import Part, Prepared

_NUMBERS_PER_CHUNK = 250_000


def logit_chunks(part: Part, weights: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
    """A piece at a time: its place among the rows, the rows in float64, and their logits."""
    size = max(1, _NUMBERS_PER_CHUNK // max(weights.shape))
    for start in range(0, len(part.rows), size):
        rows = part.rows[start : start + size].astype(np.float64)
        yield slice(start, start + size), rows, rows @ weights.T


def random_teacher(data: Prepared, rng: np.random.Generator) -> Floats:
    """Orthonormal directions, as in the Gaussian model."""
    classes = len(data.classes)
    if data.dim < classes:
        raise InputError(
            f"a random teacher needs dim ({data.dim}) of at least the class count ({classes}); "
            "keep more components or fewer classes"
        )
    teacher = np.zeros((classes, data.train.rows.shape[1]))
    teacher[:, : data.dim] = np.linalg.qr(rng.standard_normal((data.dim, classes))).Q.T
    return _normalised(teacher)


def fitted_teacher(data: Prepared) -> Floats:
    """Logistic regression on the training rows. A unit normal prior keeps it finite."""
    shape, count = (len(data.classes), data.train.rows.shape[1]), len(data.train.rows)

    def objective(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(shape)
        loss, gradient = float(flat @ flat) / 2, weights.copy()
        for place, rows, logits in logit_chunks(data.train, weights):
            own = np.arange(len(rows)), data.train.labels[place]
            log_odds = special.log_softmax(logits, axis=1)
            miss = np.exp(log_odds)
            miss[own] -= 1
            loss -= log_odds[own].sum()
            gradient += miss.T @ rows
        return loss / count, gradient.ravel() / count

    start, options = np.zeros(shape).ravel(), {"maxiter": 200}
    best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    if not best.x.any():
        raise InputError('the features say nothing of the labels; use labels "random-teacher"')
    return _normalised(best.x.reshape(shape))


def relabelled(data: Prepared, teacher: Floats) -> Prepared:
    """The same rows with the teacher's labels."""

    def label(part: Part) -> Part:
        found = [logits.argmax(axis=1) for _, _, logits in logit_chunks(part, teacher)]
        return Part(part.rows, np.concatenate(found).astype(np.int64))

    return data._replace(train=label(data.train), test=label(data.test))


def _normalised(teacher: Floats) -> Floats:
    centred = teacher - teacher.mean(axis=0)
    return centred * np.sqrt((len(teacher) - 1) / np.square(centred).sum())
