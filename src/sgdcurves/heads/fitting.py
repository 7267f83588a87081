"""Fitting a head: choose the penalty on rows that are set aside, and then use all the rows.

A penalty both smooths the boundaries and softens the probabilities. Each is judged with its logits
scaled by their best factor, so that the wish for sharp probabilities does not cost accuracy.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices
from sgdcurves.heads.groups import Strata, copies, exact_copies, joined, repeat_by_chance
from sgdcurves.heads.lbfgs import LBFGS, CaseControl, Curvature
from sgdcurves.heads.loss import Rows, Units, brier_scores, standardised, units_of

_COPIES_OF_THE_WEIGHTS = 24
# Tolerances: for a penalty that was chosen, and for one that the user gave.
_FINE, _FINE_ON_MANY, _EXACT = 2e-4, 5e-4, 1e-9
# A fold's head starts from one that saw its test rows, and must forget them. Among few rows each
# counts for more, and steps are cheap, so the tolerance falls in proportion.
_FORGETTING, _FEW_ROWS = 6e-5, 1000

_MOST_ROWS_SEARCHED, _MOST_PIECES = 5000, 50

_FOLDS = 5
TRAINED_ON, LEFT_OUT = _FOLDS, _FOLDS + 1
# More folds are scored in turn until they hold this many rows.
_ROWS_TO_JUDGE, _MOST_JUDGES = 200, 3
_MOST_ROWS, _ROWS_PER_CLASS = 10_000, 50
_STEP, _MOST_PENALTIES = 4.0, 14
_SHARPNESSES = 2 ** np.arange(-0.5, 2.1, 0.5)
_SHARPNESS_PRIOR = np.log2(_SHARPNESSES) ** 2 / 4  # a few rows should not move it far from 1
_TOLERANCE, _LEAST_GAIN = 2e-3, 0.002
_NEAR_TIE = 1.0  # half of one sure mistake, which does not show that uneven columns' sizes matter
_SEPARATED = 0.02  # with so little loss left, a lower penalty mostly stretches the same head


class Fitted(NamedTuple):
    """Logits are x·weightsᵀ + bias, on raw rows."""

    weights: Floats
    bias: Floats
    penalty: float
    converged: bool


class Sample(NamedTuple):
    """The rows x[places], each with its class from 0 and its weight.

    Rows of one group stay on one side while the penalty is chosen. None means to look for copies.
    """

    x: NDArray[Any]
    places: Indices
    labels: Indices
    weights: Floats
    groups: Indices | None = None

    def rows(self, chosen: Any, units: Units) -> Rows:
        return Rows(self.x, self.places[chosen], self.labels[chosen], self.weights[chosen], units)


class Choice(NamedTuple):
    penalty: float
    sharpness: float  # the factor on the logits
    parameters: Floats  # to start from
    score: float = 0.0  # the lower, the better
    path: tuple[float, ...] = ()  # the penalties to pass through


class Fit:
    """A head on all the rows of a sample, in which every class must occur.

    Attributes:
        head: The result.
    """

    def __init__(self, sample: Sample, penalty: float | None = None, bias: bool = True) -> None:
        classes, columns = int(sample.labels.max()) + 1, sample.x.shape[1]
        size = 8 * _COPIES_OF_THE_WEIGHTS * classes * columns
        checks.memory(f"a head of {classes:,} classes", size, "use fewer classes or columns")
        self._given, self._bias = sample, bias
        sample = sample if penalty is not None else _distinct(sample)
        self._mean_weight = sample.weights.mean()
        sample = sample._replace(weights=sample.weights / self._mean_weight)
        units = units_of(sample.x, sample.places, equalise=penalty is None)
        units = units._replace(origin=units.origin * bias)
        # With two classes, two rows of weights, ±w/2, stand for the one that scikit-learn has.
        self._to_inner = units.common**2 * (2 if classes == 2 else 1) / self._mean_weight
        self._blind = np.zeros((classes, columns + 1))
        self._blind[:, -1] = bias * np.log(np.bincount(sample.labels, sample.weights) + 1e-9)
        if penalty is None:
            parts = self._choose(sample, units)
            self._tolerance = _FINE if len(sample.places) < _MOST_ROWS else _FINE_ON_MANY
            if CaseControl.pays(sample.labels):  # rare classes leave a small objective
                self._tolerance = _TOLERANCE
        else:
            parts, self._units = [sample.rows(slice(None), units)], units
            self._curvature, self._tolerance = Curvature(parts[0], bias), _EXACT
            self._choice = Choice(penalty * self._to_inner, 1.0, self._blind)
        penalties = *self._choice.path, self._choice.penalty
        descent = self._descend(parts, self._choice.parameters, penalties, self._tolerance)
        self._optimum, self.head = descent.parameters, self._on_raw_rows(descent)

    def without_each(self, folds: Indices) -> Iterator[Fitted]:
        """For each fold in turn, the head on the other rows, with the same penalty and units."""
        sample = self._given._replace(weights=self._given.weights / self._mean_weight)
        parts = [sample.rows(folds == fold, self._units) for fold in range(folds.max() + 1)]
        tolerance = min(self._tolerance, _FORGETTING * min(1, len(folds) / _FEW_ROWS))
        for fold, left_out in enumerate(parts):
            others = [part for part in parts if part is not left_out]
            descent = self._descend(others, self._optimum, [self._choice.penalty], tolerance)
            head = self._on_raw_rows(descent)
            absent = np.bincount(sample.labels, folds != fold) == 0
            yield head._replace(bias=np.where(absent, -np.inf, head.bias))

    def _choose(self, sample: Sample, units: Units) -> list[Rows]:
        """Settle the units and the penalty, and return the rows in those units."""
        folds, trials = _tuning_folds(sample), []
        others = [standardised(sample.x, sample.places, units)] if units.uneven else []
        for own in units, *others:
            parts = {fold: sample.rows(folds == fold, own) for fold in np.unique(folds)}
            curvature = Curvature(max(parts.values(), key=len), self._bias)
            judges = [part for fold, part in parts.items() if fold < TRAINED_ON]
            choice = choose_penalty(judges, parts[TRAINED_ON], curvature, self._blind)
            trials.append((choice, own, curvature, parts))
        standardise = trials[-1][0].score < trials[0][0].score + _NEAR_TIE
        choice, self._units, self._curvature, parts = trials[-1 if standardise else 0]
        # The more rows there are to outweigh the penalty, the less it softens the probabilities.
        self._choice = choice._replace(sharpness=choice.sharpness ** np.mean(folds != LEFT_OUT))
        return list(parts.values())

    def _descend(
        self, parts: list[Rows], start: Floats, penalties: Sequence[float], tolerance: float
    ) -> LBFGS:
        descent = _descent(parts, self._curvature, start)
        for penalty in penalties:
            descent.minimise(penalty, tolerance)
        if isinstance(descent, CaseControl):
            descent.finish(penalties[-1], tolerance)
        return descent

    def _on_raw_rows(self, descent: LBFGS) -> Fitted:
        found = self._choice.sharpness * (descent.parameters - descent.parameters.mean(axis=0))
        # Rounded as they will be saved, so that the bias makes up for it on rows far from zero.
        raw = (found[:, :-1] * self._units.scale).astype(np.float32).astype(np.float64)
        bias = found[:, -1] - raw @ self._units.origin
        return Fitted(raw, bias, self._choice.penalty / self._to_inner, descent.converged)


def totals(numbers: Indices, weights: Floats) -> Floats:
    return np.bincount(numbers, weights).astype(np.float64)


def _descent(parts: list[Rows], curvature: Curvature, start: Floats) -> LBFGS:
    rare = CaseControl.pays(np.concatenate([part.labels for part in parts]))
    return (CaseControl if rare else LBFGS)(parts, curvature, start)


def _distinct(sample: Sample) -> Sample:
    """The same loss with equal rows merged, so that a weight of 2 and a repeat give one head.

    A small sample is also put in an order of its own, and searched for near copies.
    """
    x, places, labels, weights, groups = sample
    same = exact_copies(x, places)
    _, first, merged, repeats = np.unique(
        same * (labels.max() + 1) + labels, True, return_inverse=True, return_counts=True
    )
    weights, few = totals(merged, weights), len(first) <= _MOST_ROWS_SEARCHED
    kept = np.arange(len(first)) if few else np.argsort(first)
    if repeat_by_chance(x, places[first]):
        # Such repeats are independent draws, so they may lie on both sides.
        if groups is not None and len(np.unique(groups)) < len(groups):
            return sample
        pieces = np.minimum(np.maximum(repeats, np.ceil(weights)), _MOST_PIECES).astype(np.intp)
        kept, weights = np.repeat(kept, pieces[kept]), weights / pieces
        found = np.arange(len(kept))
    elif groups is not None:
        found = joined(same, groups)[first[kept]]
    else:
        found = copies(x, places[first], labels[first]) if few else same[first[kept]]
    return Sample(x, places[first[kept]], labels[first[kept]], weights[kept], found)


def _tuning_folds(sample: Sample) -> Indices:
    """Each row's part in the choice: a fold that judges, `TRAINED_ON`, or `LEFT_OUT` for speed.

    Every class is dealt evenly, and keeps a group that is always trained on.
    """
    assert sample.groups is not None
    strata = Strata(sample.labels, sample.groups, np.random.default_rng(0))
    judges = min(_MOST_JUDGES, math.ceil(_ROWS_TO_JUDGE * _FOLDS / (strata.place.max() + 1)))
    folds = strata.place % _FOLDS
    folds[(folds >= judges) | (strata.rank == 0)] = TRAINED_ON
    used = np.maximum(strata.size * _MOST_ROWS / len(folds), _ROWS_PER_CLASS)
    folds[strata.rank >= used] = LEFT_OUT
    return folds


def choose_penalty(
    judges: Sequence[Rows], rest: Rows, curvature: Curvature, start: Floats
) -> Choice:
    """Walk down the penalties, or else up, until the score of the `judges` turns."""
    first = curvature.variance / _STEP
    if not judges:  # every class has a single row
        return Choice(first / _STEP**3, 1.0, start)
    descents = [
        _descent([rest, *(other for other in judges if other is not judge)], curvature, start)
        for judge in judges
    ]
    scores: dict[int, float] = {}
    choices: dict[int, Choice] = {}

    def visit(level: int) -> None:
        penalty = first / _STEP**level
        heads = [descent.minimise(penalty, _TOLERANCE) for descent in descents]
        each = [brier_scores(*pair, _SHARPNESSES) for pair in zip(judges, heads, strict=True)]
        best, shift, scores[level] = _lowest(dict(enumerate(sum(each, _SHARPNESS_PRIOR))))
        shift *= _SHARPNESSES[best] != 1
        sharpness = np.interp(best + shift, range(len(_SHARPNESSES)), _SHARPNESSES)
        choices[level] = Choice(penalty, sharpness, np.mean(heads, axis=0))

    # Above this penalty most directions are still held at zero, so a level score proves nothing.
    held = curvature.faint_variance * len(rest) / 4
    separated: list[Choice] = []
    visit(level := 0)
    while len(scores) < _MOST_PENALTIES:
        visit(level := level + 1)
        least_gain = _LEAST_GAIN * (1 if choices[level].penalty < held else -1) * scores[level - 1]
        if descents[0].unexplained < _SEPARATED:
            separated.append(choices[level])
            least_gain = _LEAST_GAIN * sum(map(len, judges))
        if scores[level - 1] - scores[level] < least_gain:
            break
    level = 0
    while _lowest(scores)[0] == level and len(scores) < _MOST_PENALTIES:
        visit(level := level - 1)
        if scores[level] >= (1 - _LEAST_GAIN) * scores[level + 1]:
            break
    best, shift, score = _lowest(scores)
    here, beside = choices[best], choices[best + int(np.sign(shift))]
    penalty = here.penalty / _STEP**shift
    sharpness = here.sharpness * (beside.sharpness / here.sharpness) ** abs(shift)
    # Once the rows are separated, new rows hardly move a head. It must come down the path again.
    if above := [choice for choice in separated if choice.penalty > _STEP * penalty]:
        path = tuple(choice.penalty for choice in above)
        return Choice(penalty, sharpness, above[0].parameters, score, path)
    start = here.parameters + abs(shift) * (beside.parameters - here.parameters)
    return Choice(penalty, sharpness, start, score)


def _lowest(scores: Mapping[int, float]) -> tuple[int, float, float]:
    """The best key; and the way from it to the foot of a parabola, and the score there."""
    best = min(scores, key=scores.__getitem__)
    if not {best - 1, best + 1} <= scores.keys():
        return best, 0.0, scores[best]
    before, after = (scores[best + side] - scores[best] for side in (-1, 1))
    shift = (before - after) / (2 * (before + after) or 1)
    return best, shift, scores[best] - shift * (before - after) / 4
