"""Error against labelled rows: measured on subsets, and extrapolated by a power law with a floor.

A few noisy points fix neither the power nor the floor, so all the laws on a grid are weighed by how
well they fit, and answers are read from draws among them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices
from sgdcurves.heads.estimate import Estimate, from_draws, wilson
from sgdcurves.heads.groups import Strata
from sgdcurves.heads.head import Head
from sgdcurves.heads.labelled import Split
from sgdcurves.progress import Progress

_HALVINGS, _MOST_REPEATS = 5, 4
_FEWEST_ROWS, _FEWEST_ROWS_PER_CLASS = 10, 2
# More training rows than this leave little to chance, so one head is enough.
_MOST_REPEATED_ROWS = 5000

FEWEST_POINTS, FARTHEST = 3, 1000

_DRAWS = 4001  # odd, so that the median is the measured error
# These were set on the tuning tasks of benchmarks/head_forecasts.py.
_USUAL_POWER, _POWER_SPREAD = 0.5, 0.4  # of a log-normal prior
_CHANCE = 0.15  # one head's error varies by this × √(error/rows), with the rows that it is given
_MISFIT, _MISFIT_GROWTH = 0.005, 2.0  # the law's relative error, and its growth with each halving
_STRETCH = 0.3  # the spread of the logarithm of the true gain over the law's


class Point(NamedTuple):
    rows: int
    heads: int
    misses: Floats  # for each test row, the share of the heads that get it wrong


def smaller_heads(
    split: Split,
    groups: Indices,
    most: int,
    class_weight: Any,
    rng: np.random.Generator,
    progress: Progress,
) -> list[Point]:
    """Heads on a half of `most` rows, a quarter, and so on. Those of one size share no row.

    Where the test rows are the training rows, as with folds, a head is tested on the other groups.
    """
    labels, truth = split.train.y[split.train_rows], split.test.y[split.test_rows]
    classes, numbers = np.unique(labels, return_inverse=True)
    order, crossed = Strata(numbers, groups, rng).mixed(rng), split.test_rows is split.train_rows
    fewest = max(_FEWEST_ROWS, _FEWEST_ROWS_PER_CLASS * len(classes))
    sizes = [size for k in range(_HALVINGS, 0, -1) if (size := most >> k) >= fewest]
    counts = [
        min(len(labels) // size, _MOST_REPEATS if size <= _MOST_REPEATED_ROWS else 1 + crossed)
        for size in sizes
    ]
    points, done = [], 0
    try:
        for size, count in zip(sizes, counts, strict=True):
            misses, tests = np.zeros((2, len(truth)))
            for chosen in np.sort(order[: count * size].reshape(count, size)):
                progress.update(done / np.dot(sizes, counts))
                wrong = _predictions(split, chosen, groups[chosen], class_weight) != truth
                unseen = ~np.isin(groups, groups[chosen]) if crossed else True
                misses += wrong & unseen
                tests += unseen
                done += size
            mean = misses.sum() / max(1, tests.sum())  # for a group that every head saw
            points.append(Point(size, count, np.where(tests, misses / np.maximum(tests, 1), mean)))
    finally:
        progress.close()
    return points


def _predictions(split: Split, chosen: Indices, groups: Indices, class_weight: Any) -> NDArray[Any]:
    rows = split.train_rows[chosen]
    labels = split.train.y[rows]
    present = np.unique(labels).tolist()
    if isinstance(class_weight, dict):
        class_weight = {name: class_weight.get(name, 1) for name in present}
        present = [name for name in present if class_weight[name]] or present[:1]
    if len(present) == 1:
        return np.full(len(split.test_rows), present[0])
    head = Head(class_weight=class_weight)
    head._fit(split.train.x, rows, labels, groups)
    return head._linear().predict(split.test.x, split.test_rows)


class Scaling:
    """Draws of error(rows) = level × (floor + (1 − floor) × (rows/last)^−power)^stretch.

    The curve gives the shape. The level is the measured error, with its own uncertainty.

    Args:
        points: The curve, whose last point is the measured error.
        tested: How many independent rows that error rests on.
        last: The rows of the head whose error it is taken to be.
    """

    def __init__(self, points: Sequence[Point], tested: float, last: int) -> None:
        self._last, rng = last, np.random.default_rng(0)
        rows = np.array([point.rows for point in points]) / self._last
        errors, covariance = _errors_and_covariance(points, tested)
        precision = np.linalg.inv(covariance)
        powers = _USUAL_POWER * np.exp(_POWER_SPREAD * rng.standard_normal(10 * _DRAWS))
        floors = rng.random(10 * _DRAWS)
        shapes = floors[:, None] + (1 - floors[:, None]) * rows ** -powers[:, None]
        # The level enters linearly, so it is integrated out.
        sharpness = np.einsum("si,ij,sj->s", shapes, precision, shapes)
        levels = shapes @ precision @ errors / sharpness
        fits = (levels**2 * sharpness - np.log(sharpness)) / 2
        # If even the best law misses by more than the noise, all of them are less sure.
        misfit = errors @ precision @ errors - np.max(levels**2 * sharpness)
        uncertainty = max(1.0, misfit / max(1, len(points) - 2))
        chances = np.exp((fits - fits.max()) / uncertainty)
        drawn = rng.choice(len(chances), _DRAWS, p=chances / chances.sum())
        quantiles = special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
        # Beside the test rows' luck there is that of this head's training rows, and of the next's.
        evidence = 1 / (1 / tested + 2 * _CHANCE**2 / last)
        self._levels = np.maximum(wilson(points[-1].misses.mean(), evidence, quantiles), 1e-12)
        self._fitted = np.maximum(levels[drawn], 1e-12)
        self._powers, self._floors = powers[drawn], floors[drawn]
        self._stretches = np.exp(_STRETCH * rng.standard_normal(_DRAWS))

    def error_at(self, rows: float) -> Estimate:
        # Fewer rows add what the curve shows, also to a measured error of zero.
        scale = self._levels if rows > self._last else self._fitted
        errors = self._levels + scale * (self._ratios(rows) - 1)
        return from_draws(np.minimum(errors, 1).round(10))

    def gain(self, rows: float, more_rows: float) -> Estimate:
        """The share of the error that goes between two sizes. The test rows' luck cancels in it."""
        return from_draws(1 - self._ratios(more_rows) / self._ratios(rows))

    def rows_for(self, error: float) -> Estimate:
        """Infinite where more than `FARTHEST` times the rows would be needed."""
        more = np.minimum(error / self._levels, 1) ** (1 / self._stretches)
        shapes = np.where(error < self._levels, more, 1 + (error - self._levels) / self._fitted)
        excess = np.maximum((shapes - self._floors) / (1 - self._floors), 1e-300)
        factors = -np.log(excess) / self._powers
        rows = np.ceil(self._last * np.exp(np.minimum(factors, 50)))
        return from_draws(np.where(factors > math.log(FARTHEST), np.inf, rows))

    def _ratios(self, rows: float) -> Floats:
        shapes = self._floors + (1 - self._floors) * (rows / self._last) ** -self._powers
        return shapes ** (self._stretches if rows > self._last else 1)


def _errors_and_covariance(points: Sequence[Point], count: float) -> tuple[Floats, Floats]:
    """All points are measured on the same test rows, so their noise is mostly shared."""
    misses = np.array([point.misses for point in points])
    rows, heads = np.array([(point.rows, point.heads) for point in points]).T
    errors = (count * misses.mean(axis=1) + 0.5) / (count + 1)
    shared = np.cov(misses, bias=True) / count + (1 + np.eye(len(points))) / 2 / count**2
    misfit = _MISFIT * _MISFIT_GROWTH ** np.log2(rows[-1] / rows) * errors
    return errors, shared + np.diag(_CHANCE**2 * errors / (rows * heads) + misfit**2)
