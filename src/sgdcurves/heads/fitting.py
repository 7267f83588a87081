"""Fitting a head: choose the penalty on rows that are set aside, and then use all the rows.

A penalty both smooths the boundaries and softens the probabilities. Each is judged with its logits
scaled by their best factor, so that the wish for sharp probabilities does not cost accuracy.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices
from sgdcurves.heads.lbfgs import LBFGS, Curvature
from sgdcurves.heads.loss import Rows, brier_scores, units_of

_COPIES_OF_THE_WEIGHTS = 24
# Tolerances: for a penalty that was chosen, and for one that the user gave.
_FINE, _FINE_ON_MANY, _EXACT = 2e-4, 5e-4, 1e-9

_FOLDS = 5
TRAINED_ON, LEFT_OUT = _FOLDS, _FOLDS + 1
# More folds are scored in turn until they hold this many rows.
_ROWS_TO_JUDGE, _MOST_JUDGES = 200, 3
_MOST_ROWS, _ROWS_PER_CLASS = 10_000, 50
_STEP, _MOST_PENALTIES = 4.0, 14
_SHARPNESSES = 2 ** np.arange(-0.5, 2.1, 0.5)
_SHARPNESS_PRIOR = np.log2(_SHARPNESSES) ** 2 / 4  # a few rows should not move it far from 1
_TOLERANCE, _LEAST_GAIN = 2e-3, 0.002
_SEPARATED = 0.02  # with so little loss left, a lower penalty mostly stretches the same head


class Fitted(NamedTuple):
    """Logits are x·weightsᵀ + bias, on raw rows."""

    weights: Floats
    bias: Floats
    penalty: float
    converged: bool


def fit_head(
    x: NDArray[Any],
    places: Indices,
    labels: Indices,
    class_weights: Floats,
    penalty: float | None = None,
    bias: bool = True,
) -> Fitted:
    """Fit x[places], which are in rising order. Every class must occur among their `labels`."""
    classes = len(class_weights)
    size = 8 * _COPIES_OF_THE_WEIGHTS * classes * x.shape[1]
    checks.memory(f"a head of {classes:,} classes", size, "use fewer classes or columns")
    units = units_of(x, places, equalise=penalty is None)
    units = units._replace(origin=units.origin * bias)
    mean_weight = class_weights[labels].mean()
    weights = class_weights[labels] / mean_weight
    # With two classes, two rows of weights, ±w/2, stand for the one that scikit-learn penalises.
    to_inner = units.common**2 * (2 if classes == 2 else 1) / mean_weight

    def rows(chosen: Any) -> Rows:
        return Rows(x, places[chosen], labels[chosen], weights[chosen], units)

    start = np.zeros((classes, x.shape[1] + 1))
    start[:, -1] = bias * np.log(np.bincount(labels, weights) + 1e-9)
    if penalty is None:
        folds = folds_of(labels)
        parts = {fold: rows(folds == fold) for fold in np.unique(folds)}
        curvature = Curvature(max(parts.values(), key=len), bias)
        judges = [part for fold, part in parts.items() if fold < TRAINED_ON]
        choice = choose_penalty(judges, parts[TRAINED_ON], curvature, start)
        # The more rows there are to outweigh the penalty, the less it softens the probabilities.
        choice = choice._replace(sharpness=choice.sharpness ** np.mean(folds != LEFT_OUT))
    else:
        parts, choice = {0: rows(slice(None))}, Choice(penalty * to_inner, 1.0, start)
        curvature = Curvature(parts[0], bias)
    descent = LBFGS(list(parts.values()), curvature, choice.parameters)
    tolerance = _EXACT if penalty is not None else _FINE_ON_MANY if LEFT_OUT in parts else _FINE
    for inner in *choice.path, choice.penalty:
        found = descent.minimise(inner, tolerance)
    found = choice.sharpness * (found - found.mean(axis=0))
    # Rounded as they will be saved, so that the bias makes up for it on rows far from zero.
    raw = (found[:, :-1] * units.scale).astype(np.float32).astype(np.float64)
    return Fitted(raw, found[:, -1] - raw @ units.origin, inner / to_inner, descent.converged)


class Choice(NamedTuple):
    penalty: float
    sharpness: float  # the factor on the logits
    parameters: Floats  # to start from
    path: tuple[float, ...] = ()  # the penalties to pass through


def folds_of(labels: Indices) -> Indices:
    """Each row's part in the choice: a fold that judges, `TRAINED_ON`, or `LEFT_OUT` for speed.

    Every class is dealt evenly, and keeps a row that is always trained on.
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    judges = min(_MOST_JUDGES, math.ceil(_ROWS_TO_JUDGE * _FOLDS / len(labels)))
    dealt = (rank + np.repeat(rng.permutation(len(sizes)), sizes)) % _FOLDS
    dealt[(dealt >= judges) | (rank == 0)] = TRAINED_ON
    used = np.maximum(sizes * _MOST_ROWS / len(labels), _ROWS_PER_CLASS)
    dealt[rank >= np.repeat(used, sizes)] = LEFT_OUT
    folds = np.empty_like(dealt)
    folds[order] = dealt
    return folds


def choose_penalty(
    judges: Sequence[Rows], rest: Rows, curvature: Curvature, start: Floats
) -> Choice:
    """Walk down the penalties, or else up, until the score of the `judges` turns."""
    first = curvature.variance / _STEP
    if not judges:  # every class has a single row
        return Choice(first / _STEP**3, 1.0, start)
    descents = [
        LBFGS([rest, *(other for other in judges if other is not judge)], curvature, start)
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
    best, shift, _ = _lowest(scores)
    here, beside = choices[best], choices[best + int(np.sign(shift))]
    penalty = here.penalty / _STEP**shift
    sharpness = here.sharpness * (beside.sharpness / here.sharpness) ** abs(shift)
    # Once the rows are separated, new rows hardly move a head. It must come down the path again.
    if above := [choice for choice in separated if choice.penalty > _STEP * penalty]:
        return Choice(penalty, sharpness, above[0].parameters, tuple(c.penalty for c in above))
    start = here.parameters + abs(shift) * (beside.parameters - here.parameters)
    return Choice(penalty, sharpness, start)


def _lowest(scores: Mapping[int, float]) -> tuple[int, float, float]:
    """The best key; and the way from it to the foot of a parabola, and the score there."""
    best = min(scores, key=scores.__getitem__)
    if not {best - 1, best + 1} <= scores.keys():
        return best, 0.0, scores[best]
    before, after = (scores[best + side] - scores[best] for side in (-1, 1))
    shift = (before - after) / (2 * (before + after) or 1)
    return best, shift, scores[best] - shift * (before - after) / 4
