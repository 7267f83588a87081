"""Linear teachers for the user's rows. Each is centred, with a squared norm of K − 1."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.features.prepare import Prepared
from sgdcurves.features.store import Part
from sgdcurves.progress import Progress

_MOST_FITTED_ROWS = 100_000
_MOST_ITERATIONS = 200
_FEWEST_NARROW_MARGINS = 30


class Teacher(NamedTuple):
    weights: Floats
    margin_density: float | None  # None where it cannot stand in for the Gaussian model's


def random_teacher(data: Prepared, rng: np.random.Generator) -> Floats:
    """Orthonormal directions, as in the Gaussian model."""
    classes = len(data.classes)
    if data.dim < classes:
        raise InputError(
            f"a random teacher needs dim ({data.dim}) of at least the class count ({classes}); "
            "keep more components or fewer classes"
        )
    teacher = np.zeros((classes, data.train.width))
    teacher[:, : data.dim] = np.linalg.qr(rng.standard_normal((data.dim, classes))).Q.T
    return _normalised(teacher)


def fitted_teacher(data: Prepared, progress: Progress) -> Floats:
    """Logistic regression on training rows. A unit normal prior keeps it finite.

    Stored runs depend on this very teacher. `Head`'s solver goes further, to one about 1% away.
    """
    shape, sample = (len(data.classes), data.train.width), data.train[:_MOST_FITTED_ROWS]

    def objective(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(shape)
        loss, gradient = float(flat @ flat) / 2, weights.copy()
        for rows, labels, logits in sample.logits(weights):
            own, log_odds = (labels, np.arange(len(rows))), special.log_softmax(logits, axis=0)
            miss = np.exp(np.maximum(log_odds, -40.0))  # no subnormal numbers in single precision
            miss[own] -= 1
            loss -= log_odds[own].sum()
            gradient += miss.astype(np.float32) @ rows
        return loss / len(sample), gradient.ravel() / len(sample)

    shares = iter(np.arange(1, _MOST_ITERATIONS + 1) / _MOST_ITERATIONS)
    try:
        best = optimize.minimize(
            objective,
            np.zeros(shape).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MOST_ITERATIONS},
            callback=lambda _: progress.update(next(shares, 1.0)),
        )
    finally:
        progress.close()
    if not best.x.any():
        raise InputError('the features say nothing of the labels; use labels "random-teacher"')
    return _normalised(best.x.reshape(shape))


def relabelled(data: Prepared, teacher: Floats, progress: Progress) -> tuple[Prepared, Floats]:
    """The same rows with the teacher's labels, and the gap between each one's top two fields."""
    margins, done = np.empty(len(data.train) + len(data.test)), 0

    def label(part: Part) -> Part:
        nonlocal done
        labels = []
        for rows, _, fields in part.logits(teacher):
            progress.update(done / margins.size)
            labels.append(fields.argmax(axis=0).astype(np.int16))
            second, top = np.partition(fields, -2, axis=0)[-2:]
            margins[done : done + len(rows)] = top - second
            done += len(rows)
        return replace(part, labels=np.concatenate(labels))

    try:
        return data._replace(train=label(data.train), test=label(data.test)), margins
    finally:
        progress.close()


def density_at_zero(margins: Floats) -> float | None:
    """The density of the margins at zero, or None if too few are narrow.

    A histogram's first bar is biased by the density's slope, so an exponential is fitted there.
    """
    reach = min(np.quantile(margins, 0.5 * margins.size**-0.2), margins.mean() / 3)
    narrow = margins[margins < reach]
    if narrow.size < _FEWEST_NARROW_MARGINS:
        return None
    # On [0, 1], a density ∝ exp(slope·x) has the mean 1/(1 − exp(−slope)) − 1/slope.
    slopes = np.linspace(-8, 8, 160)
    slope = np.interp(narrow.mean() / reach, -1 / np.expm1(-slopes) - 1 / slopes, slopes)
    return float(narrow.size / (margins.size * reach) / special.exprel(slope))


def _normalised(teacher: Floats) -> Floats:
    centred = teacher - teacher.mean(axis=0)
    return centred * math.sqrt((len(teacher) - 1) / np.square(centred).sum())
