"""Error against labelled rows: measured on subsets, and extrapolated by a power law with a floor.

A few noisy points fix neither the power nor the floor, so all the laws on a grid are weighed by how
well they fit, and answers are read from draws among them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices
from sgdcurves.heads.estimate import Estimate, from_draws
from sgdcurves.heads.head import Head
from sgdcurves.heads.labelled import Split
from sgdcurves.progress import Progress

_HALVINGS, _MOST_REPEATS = 5, 4
_FEWEST_ROWS, _FEWEST_ROWS_PER_CLASS = 10, 2
# More training rows than this leave little to chance, so one head is enough.
_MOST_REPEATED_ROWS = 5000

FEWEST_POINTS, FARTHEST = 3, 1000

_DRAWS = 4000
# These were set on the tuning tasks of benchmarks/head_forecasts.py.
_USUAL_POWER, _POWER_SPREAD = 0.5, 0.4  # of a log-normal prior
_CHANCE = 0.15  # one head's error varies by this × √(error/rows), with the rows that it is given
_MISFIT, _MISFIT_GROWTH = 0.005, 2.0  # the law's relative miss, and its growth with each halving
_STRETCH = 0.3  # the spread of the logarithm of the true gain over the law's
_WANDER = 0.01  # a new head's relative distance from any smooth curve


class Point(NamedTuple):
    rows: int
    heads: int
    misses: Floats  # for each test row, the share of the heads that get it wrong


def smaller_heads(
    split: Split, class_weight: Any, rng: np.random.Generator, progress: Progress
) -> list[Point]:
    """From the fewest rows up. The heads of one size share no row."""
    labels, truth = split.train.y[split.train_rows], split.test.y[split.test_rows]
    order = _evenly_mixed(labels, rng)
    fewest = max(_FEWEST_ROWS, _FEWEST_ROWS_PER_CLASS * len(np.unique(labels)))
    sizes = [size for k in range(_HALVINGS, 0, -1) if (size := len(labels) >> k) >= fewest]
    counts = [
        min(len(labels) // n, _MOST_REPEATS) if n <= _MOST_REPEATED_ROWS else 1 for n in sizes
    ]
    points, done = [], 0
    try:
        for size, count in zip(sizes, counts, strict=True):
            misses = np.zeros(len(truth))
            for chosen in order[: count * size].reshape(count, size):
                progress.update(done / np.dot(sizes, counts))
                misses += (
                    _predictions(split, split.train_rows[np.sort(chosen)], class_weight) != truth
                )
                done += size
            points.append(Point(size, count, misses / count))
    finally:
        progress.close()
    return points


def _evenly_mixed(labels: NDArray[Any], rng: np.random.Generator) -> Indices:
    """A random order in which every stretch has each class in its share."""
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = rng.permutation(len(labels))
    order = order[np.argsort(numbers[order], kind="stable")]
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order[
        np.argsort((rank + np.repeat(rng.random(len(sizes)), sizes)) / np.repeat(sizes, sizes))
    ]


def _predictions(split: Split, rows: Indices, class_weight: Any) -> NDArray[Any]:
    labels = split.train.y[rows]
    present = np.unique(labels).tolist()
    if isinstance(class_weight, dict):
        class_weight = {name: class_weight.get(name, 1) for name in present}
        present = [name for name in present if class_weight[name]] or present[:1]
    if len(present) == 1:
        return np.full(len(split.test_rows), present[0])
    head = Head(class_weight=class_weight)._fit(split.train.x, rows, labels)
    return head._linear().predict(split.test.x, split.test_rows)


class Scaling:
    """Draws of error(rows) = level × (floor + (1 − floor) × (rows/last)^−power)^stretch."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._last, rng = points[-1].rows, np.random.default_rng(0)
        rows = np.array([point.rows for point in points]) / self._last
        errors, covariance = _errors_and_covariance(points)
        precision = np.linalg.inv(covariance)
        powers = _USUAL_POWER * np.exp(_POWER_SPREAD * rng.standard_normal(10 * _DRAWS))
        floors = rng.random(10 * _DRAWS)
        shapes = floors[:, None] + (1 - floors[:, None]) * rows ** -powers[:, None]
        # The level enters linearly, so it is integrated out and drawn afterwards.
        sharpness = np.einsum("si,ij,sj->s", shapes, precision, shapes)
        levels = shapes @ precision @ errors / sharpness
        fits = (levels**2 * sharpness - np.log(sharpness)) / 2
        # If even the best law misses by more than the noise, all of them are less sure.
        misfit = errors @ precision @ errors - np.max(levels**2 * sharpness)
        uncertainty = max(1.0, misfit / max(1, len(points) - 2))
        chances = np.exp((fits - fits.max()) / uncertainty)
        drawn = rng.choice(len(chances), _DRAWS, p=chances / chances.sum())
        noise = rng.standard_normal((3, _DRAWS))
        levels = np.abs(levels[drawn] + noise[0] * np.sqrt(uncertainty / sharpness[drawn]))
        self._levels = levels * np.exp(_WANDER * noise[1])
        self._powers, self._floors = powers[drawn], floors[drawn]
        self._stretches = np.exp(_STRETCH * noise[2])

    def error_at(self, rows: float) -> Estimate:
        return from_draws(np.minimum(self._levels * self._ratios(rows), 1))

    def gain(self, rows: float, more_rows: float) -> Estimate:
        """The share of the error that goes between two sizes. The test rows' luck cancels in it."""
        return from_draws(1 - self._ratios(more_rows) / self._ratios(rows))

    def rows_for(self, error: float) -> Estimate:
        """Infinite where more than `FARTHEST` times the rows would be needed."""
        shapes = (error / self._levels) ** (1 / self._stretches)
        excess = np.maximum((shapes - self._floors) / (1 - self._floors), 1e-300)
        factors = -np.log(excess) / self._powers
        rows = np.ceil(self._last * np.exp(np.minimum(factors, 50)))
        return from_draws(np.where(factors > math.log(FARTHEST), np.inf, rows))

    def _ratios(self, rows: float) -> Floats:
        shapes = self._floors + (1 - self._floors) * (rows / self._last) ** -self._powers
        return shapes ** (self._stretches if rows > self._last else 1)


def _errors_and_covariance(points: Sequence[Point]) -> tuple[Floats, Floats]:
    """All points are measured on the same test rows, so their noise is mostly shared."""
    misses = np.array([point.misses for point in points])
    rows, heads = np.array([(point.rows, point.heads) for point in points]).T
    count = misses.shape[1]
    errors = (misses.sum(axis=1) + 0.5) / (count + 1)
    shared = np.cov(misses, bias=True) / count + (1 + np.eye(len(points))) / 2 / count**2
    misfit = _MISFIT * _MISFIT_GROWTH ** np.log2(rows[-1] / rows) * errors
    return errors, shared + np.diag(_CHANCE**2 * errors / (rows * heads) + misfit**2)
