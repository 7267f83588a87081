"""The cross-entropy of a linear head. Its parameters have a row for each class, the bias last."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices, chunks, is_mapped
from sgdcurves.heads.whitening import rarely_active

_LOWEST_LOGIT = np.float32(-40)  # subnormal numbers would slow the products a hundredfold

Singles = NDArray[np.float32]

# A block is read twice in a row, and should still be in the cache the second time.
_NUMBERS_PER_BLOCK, _FEWEST_ROWS_PER_BLOCK = 200_000, 256
_MOST_BYTES_KEPT, _MOST_MAPPED_BYTES_KEPT = 1_000_000_000, 32_000_000
_ROWS_FOR_UNITS = 2000
# Columns whose ranges are within this factor of the median are taken to share a unit.
_SAME_UNIT = 10
_ALIKE = 3  # the ratio of the ranges' ninth decile to their first


class Units(NamedTuple):
    """The map x → (x − origin)·scale, after which one penalty suits every column."""

    origin: Floats
    scale: Floats
    common: float  # the scale of a column in the usual unit
    uneven: bool  # whether the columns' ranges still differ, so that standardising may pay

    def applied(self, x: NDArray[Any], places: Indices) -> Singles:
        """x[places] in these units."""
        rows = np.empty((len(places), x.shape[1]), np.float32)
        for place, chunk in chunks(x, places, numbers=_NUMBERS_PER_BLOCK // 4):
            self.convert(chunk, rows[place])
        return rows

    def convert(self, raw: NDArray[Any], out: Singles) -> Singles:
        exact = np.promote_types(raw.dtype, np.float32)  # a large offset must cancel first
        np.subtract(raw, self.origin.astype(exact), out=out, casting="same_kind")
        out *= self.scale.astype(np.float32)
        return out


def units_of(x: NDArray[Any], rows: Indices, equalise: bool) -> Units:
    """With `equalise`, columns in other units are brought to the range of the median column.

    The rest keep their sizes: in an embedding, a direction that varies little matters little.
    """
    some = _some(rows)
    parts = [
        (part.min(0), part.max(0), part.sum(0, dtype=np.float64), np.count_nonzero(part, axis=0))
        for _, part in chunks(x, some)
    ]
    lows, highs, sums, active = np.array(parts, dtype=np.float64).swapaxes(0, 1)
    origin, ranges = sums.sum(axis=0) / len(some), highs.max(axis=0) - lows.min(axis=0)
    varies = ranges > np.maximum(1e-14 * np.abs(origin), 1e-30)
    usual = float(np.median(ranges[varies])) if varies.any() else 1.0
    odd = varies & ((ranges > _SAME_UNIT * usual) | (ranges < usual / _SAME_UNIT))
    if odd.sum() > varies.sum() / 4:  # there is no usual unit
        odd = varies
    known = varies & ~rarely_active(active.sum(axis=0), len(some))
    odd = odd & (known | (ranges >= usual))
    origin = np.where(varies, origin, lows[0])
    scale = 1 / np.where(odd & equalise, ranges, usual)
    low, high = np.percentile((ranges * scale)[known] if known.any() else [1], [10, 90])
    return Units(origin, scale, 1 / usual, high > _ALIKE * low)


def standardised(x: NDArray[Any], rows: Indices, units: Units) -> Units:
    """The units in which every column has the standard deviation of the median one."""
    sample = x[_some(rows)]
    spreads = units.convert(sample, np.empty(sample.shape, np.float32)).std(axis=0, dtype=float)
    known = (spreads > 1e-6) & ~rarely_active(np.count_nonzero(sample, axis=0), len(sample))
    scale = units.scale.copy()
    scale[known] *= np.median(spreads[known]) / spreads[known]
    return units._replace(scale=scale)


def _some(rows: Indices) -> Indices:
    return np.sort(rows[:: -(len(rows) // -_ROWS_FOR_UNITS)])


class Rows:
    """x[places] in their `units`, with each row's class and weight.

    They are converted once if that takes little memory, and otherwise on every pass.
    """

    def __init__(
        self, x: NDArray[Any], places: Indices, labels: Indices, weights: Floats, units: Units
    ) -> None:
        self._x, self._places, self._units = x, places, units
        self.labels, self.weights = labels, weights.astype(np.float32)
        self.width: int = x.shape[1]
        widest = max(self.width, 4 * int(labels.max()))  # the logits should fit as well
        self._block_rows = max(_FEWEST_ROWS_PER_BLOCK, _NUMBERS_PER_BLOCK // widest)
        limit = _MOST_MAPPED_BYTES_KEPT if is_mapped(x) else _MOST_BYTES_KEPT
        self._kept = units.applied(x, places) if 4 * len(places) * self.width <= limit else None

    def __len__(self) -> int:
        return len(self._places)

    def blocks(self) -> Iterator[tuple[slice, Singles]]:
        """Each block with its place. It is valid until the next is asked for."""
        size = self._block_rows
        if self._kept is not None:
            for start in range(0, len(self), size):
                yield slice(start, start + size), self._kept[start : start + size]
            return
        room = np.empty((size, self.width), np.float32)
        for place, chunk in chunks(self._x, self._places):
            for start in range(0, len(chunk), size):
                part, first = chunk[start : start + size], place.start + start
                yield slice(first, first + len(part)), self._units.convert(part, room[: len(part)])

    def sampled(self, chances: Floats) -> "Rows":
        """The rows whose chance is not zero, each weighted to stand for those passed over."""
        some, chosen = copy.copy(self), np.flatnonzero(chances)
        some._places, some.labels = self._places[chosen], self.labels[chosen]
        some.weights = (self.weights[chosen] / chances[chosen]).astype(np.float32)
        some._kept = None if self._kept is None else self._kept[chosen]
        return some

    def take(self, chosen: Indices) -> Singles:
        if self._kept is not None:
            return self._kept[chosen]
        return self._units.applied(self._x, self._places[chosen])


def loss_and_gradient(rows: Rows, parameters: Floats) -> tuple[float, Floats]:
    """Summed over the rows with their weights, without the penalty."""
    if len(parameters) == 2:
        return _logistic_loss_and_gradient(rows, parameters)
    narrow, loss, gradient = parameters.astype(np.float32), 0.0, np.zeros_like(parameters)
    for place, block in rows.blocks():
        own, weights = (rows.labels[place], np.arange(len(block))), rows.weights[place]
        logits = _shifted_logits(block, narrow)
        residuals = np.exp(np.maximum(logits, _LOWEST_LOGIT))
        sums = residuals.sum(axis=0)
        loss += np.sum((np.log(sums) - logits[own]) * weights, dtype=np.float64)
        residuals *= weights / sums
        residuals[own] -= weights
        gradient[:, :-1] += residuals @ block
        gradient[:, -1] += residuals.sum(axis=1)
    return float(loss), gradient


def _logistic_loss_and_gradient(rows: Rows, parameters: Floats) -> tuple[float, Floats]:
    """With two classes only the logits' difference counts, which is much quicker."""
    difference = (parameters[1] - parameters[0]).astype(np.float32)
    signs = (1 - 2 * rows.labels).astype(np.float32)
    against, residuals = np.empty((2, len(rows)), np.float32)  # the logit of the wrong class
    gradient, pulls = np.zeros(len(difference)), signs * rows.weights
    for place, block in rows.blocks():
        against[place] = (block @ difference[:-1] + difference[-1]) * signs[place]
        residuals[place] = special.expit(np.maximum(against[place], _LOWEST_LOGIT)) * pulls[place]
        gradient[:-1] += residuals[place] @ block
    gradient[-1] = residuals.sum(dtype=np.float64)
    losses = np.maximum(against, 0) + np.log1p(np.exp(np.maximum(-np.abs(against), _LOWEST_LOGIT)))
    return float(np.sum(losses * rows.weights, dtype=np.float64)), np.array([-gradient, gradient])


def probabilities(block: Singles, parameters: Floats) -> Singles:
    """A row for each class."""
    return _softmax(_shifted_logits(block, parameters.astype(np.float32)))


def brier_scores(rows: Rows, parameters: Floats, factors: Floats) -> Floats:
    """The summed squared error of the probabilities, with the logits times each of `factors`.

    It is smooth, unlike the error, and a few confident mistakes cannot rule it, unlike the loss.
    """
    totals, narrow = np.zeros(len(factors)), parameters.astype(np.float32)
    for place, block in rows.blocks():
        logits = _shifted_logits(block, narrow)[:, None]
        residuals = _softmax(factors.astype(np.float32)[:, None] * logits)
        residuals[rows.labels[place], :, np.arange(len(block))] -= 1
        totals += np.square(residuals).sum(axis=0) @ rows.weights[place]
    return totals


def _softmax(shifted: Singles) -> Singles:
    odds = np.exp(np.maximum(shifted, _LOWEST_LOGIT))
    return odds / odds.sum(axis=0)


def _shifted_logits(block: Singles, parameters: Singles) -> Singles:
    """A row for each class, with each example's largest at zero."""
    if len(parameters) == 2:  # only the difference counts, and one product is much quicker
        logits = np.zeros((2, len(block)), np.float32)
        logits[1] = block @ (parameters[1, :-1] - parameters[0, :-1])
    else:
        logits = np.ascontiguousarray((block @ parameters[:, :-1].T).T)
    logits += parameters[:, -1:]
    logits -= logits.max(axis=0)
    return logits
