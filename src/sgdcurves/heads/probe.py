"""From labelled rows to a head, its error, and what more labels would give."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from sgdcurves import checks, markup
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.heads.chunks import Indices, Stacked, label_columns
from sgdcurves.heads.estimate import Estimate, percent, ranged, share_of
from sgdcurves.heads.groups import Strata, copies, joined
from sgdcurves.heads.head import Head, Linear
from sgdcurves.heads.labelled import (
    Split,
    check_classes,
    checked_share,
    column_names,
    kept_rows,
    numbered,
)
from sgdcurves.heads.learning_curve import FARTHEST, FEWEST_POINTS, Point, Scaling, smaller_heads
from sgdcurves.heads.report import summary, tables
from sgdcurves.heads.scores import ClassError, Confusion, Scores, macro_f1
from sgdcurves.progress import Progress

_FEWEST_MISTAKES = 10
_MISTAKES_FOR_A_FLOOR = 30  # with fewer, a level curve may be luck
_LEAST_GROUPED = 0.05  # a share of the rows that is worth a note


class LabelColumnError(InputError):
    """A column of the features is the labels under another name."""

    def __init__(self, message: str, column: int = 0) -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    """A head, how well it does, and what more labels would give. All intervals are 90% ones.

    Attributes:
        head: Fitted to the training rows, which with folds are all the rows.
        error: The share of the test rows that are predicted wrongly.
        error_interval: Where the error on new rows lies, given how few were tested.
        train_error: The share of the training rows that it gets wrong.
        baseline: The test error of always giving the commonest training label.
        train_rows: How many rows it was fitted to.
        test_rows: How many were tested.
        classes: The rows, error, precision, recall and F1 of each class, the worst first.
        confusions: The commonest mistakes: a label, what was predicted, and how often.
        curve: A Dataset with `error`, `low` and `high` on `rows`, the number of training rows.
        notes: What the user should know, in sentences.
        folds: The number of folds, or None if the test rows were held out.
        macro_f1: The mean F1 of the classes.
        auc: The area under the ROC curve, as the mean of each class against the rest.
        calibration: A DataFrame with a row for each bin of test rows: the `probability` of the
            predicted label, and its `accuracy` with `low` and `high`.
        doubtful: A DataFrame of the test rows, the likeliest wrong label first: the `row` from 0,
            its `label`, what was `predicted`, and the `probability` that the head gave `label`.
    """

    head: Head
    error: float
    error_interval: tuple[float, float]
    train_error: float
    baseline: float
    train_rows: int
    test_rows: int
    classes: tuple[ClassError, ...]
    confusions: tuple[Confusion, ...]
    curve: xr.Dataset
    notes: tuple[str, ...]
    folds: int | None
    macro_f1: float
    auc: float | None
    calibration: pd.DataFrame
    doubtful: pd.DataFrame
    _scaling: Scaling | None

    def forecast(self, rows: float) -> Estimate:
        """The error of a head fitted to this many labelled rows: a value, low and high.

        Raises:
            UnsupportedError: If there are too few training rows to make a curve.
        """
        scaling, fewest = self._law(), int(self.curve.rows[0])
        rows = checks.number("rows", rows, positive=True)
        if not fewest <= rows <= FARTHEST * self.train_rows:
            raise UnsupportedError(
                f"the curve speaks of {fewest:,} to {FARTHEST * self.train_rows:,} rows, not of "
                f"{rows:,.0f}; ask for a number of rows in that range"
            )
        return scaling.error_at(rows)

    def rows_for(self, error: float) -> Estimate:
        """How many labelled rows in all would give this error: a value, low and high.

        `high` is infinite where the target may lie under the floor. No answer is below the
        curve's first point.

        Raises:
            UnsupportedError: If the target is below what the features allow, or if the curve
                cannot tell whether any number of rows would reach it.
        """
        scaling = self._law()
        error = checks.number("the target error", error, positive=True, most=1)
        found = scaling.rows_for(error)
        if math.isinf(found.low) and self.error * self.test_rows >= _MISTAKES_FOR_A_FLOOR:
            least = ranged(scaling.error_at(FARTHEST * self.train_rows))
            raise UnsupportedError(
                f"an error of {percent(error)} is below what these features allow: even "
                f"{FARTHEST:,} times the labels would give {least}; try other features"
            )
        if math.isinf(found.value):
            raise UnsupportedError(
                f"these rows cannot tell whether more labels would reach an error of "
                f"{percent(error)}; label more, or test more with folds, and ask again"
            )
        return Estimate(*(max(rows, float(self.curve.rows[0])) for rows in found))

    def __repr__(self) -> str:
        return "\n".join([*summary(self), *self.notes])

    def _repr_html_(self) -> str:
        shown = (markup.table(*table) for table in tables(self))
        return markup.paragraphs([*summary(self), *self.notes]) + "".join(shown)

    def _law(self) -> Scaling:
        if self._scaling is None:
            raise UnsupportedError(
                "there are too few training rows for a forecast; label at least 40, and 8 a class"
            )
        return self._scaling


def probe(
    x: ArrayLike,
    y: ArrayLike,
    test: float | tuple[ArrayLike, ArrayLike] = 0.1,
    seed: int = 0,
    *,
    class_weight: Mapping[Any, float] | str | None = None,
    keep_classes: Sequence[Any] | None = None,
    progress: bool | None = None,
    folds: int | None = None,
    groups: ArrayLike | None = None,
    allow_leaks: bool = False,
) -> Probe:
    """Fit a `Head`, measure it on rows that it did not see, and forecast what more labels give.

    Copies and near copies of a row are never on both sides, and each class is tested in its share.

    Args:
        x: The features, a row for each example. It may be a memory map. A DataFrame's columns
            are matched by name, in `test` and by the head.
        y: A whole number or a string for each row.
        test: The share of the rows to hold out, or held-out rows of your own as `(x, y)`.
        seed: Fixes the held-out rows or the folds, and the subsets of the curve.
        class_weight: As for `Head`. The errors still count every row alike.
        keep_classes: Use only the rows with these labels.
        progress: Whether to show the time left, as in `simulate`.
        folds: Test every row once, in this many folds, and fit the head to all the rows.
        groups: A name for each row, such as its author. Rows of one group are never on both
            sides. With test rows of your own, their groups may follow.
        allow_leaks: Let copies lie on both sides, and a column map one to one to the labels.

    Returns:
        The `.head`, its `.error` and `.error_interval`, the `.doubtful` labels, the `.curve` of
        error against rows, and the methods `.forecast(rows)` and `.rows_for(error)`. `plot`
        draws it.

    >>> from sklearn.datasets import load_digits
    >>> found = probe(*load_digits(return_X_y=True))
    >>> found.error < 0.06 and found.baseline > 0.85
    True
    """
    seed = checks.count("seed", seed, least=0, most=2**63 - 1)
    split_rng, curve_rng = np.random.default_rng(seed).spawn(2)
    if folds is not None:
        folds = checks.count("folds", folds, least=2, most=10**6)
        if isinstance(test, tuple | list):
            raise InputError("give folds or test rows of your own, not both")
    split, columns = kept_rows(x, y, test, keep_classes, progress), column_names(x)
    if checks.flag("allow_leaks", allow_leaks):
        found = np.arange(len(split.train_rows) + len(split.test_rows))
    else:
        _refuse_label_columns(split, columns)
        found = _copies(split)
    notes = [*_note_on_copies(found)]
    if groups is not None:
        found = joined(found, _named_groups(split, groups))
    dealt = None
    if split.test_rows.size:
        split, found, dropped = _without_test_groups(split, found)
        notes = [*dropped]
    elif folds is None:
        split, found = _held_out(split, found, checked_share(test), split_rng)
    else:
        dealt = _dealt(split, found, folds, split_rng)
        split = split._replace(test_rows=split.train_rows)
    class_weight = dict(class_weight) if isinstance(class_weight, Mapping) else class_weight
    result = probe_split(split, found, class_weight, curve_rng, progress, dealt)
    result.head._name_columns(columns)
    return replace(result, notes=(*notes, *result.notes))


def _refuse_label_columns(split: Split, columns: list[Any]) -> None:
    rows = split.train_rows
    for column in label_columns(split.train.x, rows, split.train.y[rows]).tolist():
        raise LabelColumnError(
            f"column {checks.shown(columns[column] if columns else column)} of the features maps "
            "one to one to the labels; drop it, or pass allow_leaks=True if new rows will have it",
            column,
        )


def _copies(split: Split) -> Indices:
    """The groups of copies among the training rows and then the test rows."""
    labels = np.concatenate([split.train.y[split.train_rows], split.test.y[split.test_rows]])
    x: Any = Stacked(split.train.x, split.test.x) if split.test_rows.size else split.train.x
    places = np.concatenate([split.train_rows, len(split.train.x) + split.test_rows])
    return copies(x, places, np.unique(labels, return_inverse=True)[1])


def copied_test_rows(split: Split) -> tuple[Indices, int]:
    """The groups of copies, and how many test rows have a copy among the training rows."""
    groups, count = _copies(split), len(split.train_rows)
    return groups, int(np.isin(groups[count:], groups[:count]).sum())


def _note_on_copies(groups: Indices) -> Iterator[str]:
    if (spare := len(groups) - groups.max() - 1) > _LEAST_GROUPED * len(groups):
        yield (
            f"{spare:,} of the {len(groups):,} rows are copies or near copies of others. Each "
            "stays on one side with its copies."
        )


def _named_groups(split: Split, given: Any) -> Indices:
    first, second = len(split.train.x), len(split.test.x) if split.test_rows.size else 0
    given = np.asarray(given, dtype=object)
    if given.shape == (first,):
        given = np.concatenate([given, np.full(second, None)])
    numbers = numbered(given, first + second)
    return numbers[np.concatenate([split.train_rows, first + split.test_rows])]


def _without_test_groups(split: Split, groups: Indices) -> tuple[Split, Indices, list[str]]:
    """The user's test rows all stay, so the training rows that share their groups must go."""
    count = len(split.train_rows)
    shared = np.isin(groups[:count], groups[count:])
    if not shared.any():
        return split, groups, []
    if len(np.unique(split.train.y[split.train_rows[~shared]])) < 2:
        raise InputError(
            "nearly every training row has a copy among the test rows, or shares a group with "
            "one; hold out a share of the rows in their place"
        )
    note = (
        f"{shared.sum():,} of the {count:,} training rows are left out, because a test row is "
        "their copy or near copy, or in their group."
    )
    kept = np.concatenate([groups[:count][~shared], groups[count:]])
    return split._replace(train_rows=split.train_rows[~shared]), kept, [note]


def _strata(split: Split, groups: Indices, rng: np.random.Generator) -> Strata:
    return Strata(np.searchsorted(split.classes, split.train.y[split.train_rows]), groups, rng)


def _held_out(
    split: Split, groups: Indices, share: float, rng: np.random.Generator
) -> tuple[Split, Indices]:
    tested, rows = _strata(split, groups, rng).share(share, rng), split.train_rows
    check_classes(split.classes, split.train.y[rows[~tested]], "the training rows")
    split = split._replace(train_rows=rows[~tested], test_rows=rows[tested])
    return split, np.concatenate([groups[~tested], groups[tested]])


def _dealt(split: Split, groups: Indices, folds: int, rng: np.random.Generator) -> Indices:
    if (count := groups.max() + 1) < folds:
        raise InputError(
            f"there are {folds:,} folds but only {count:,} distinct rows or groups; "
            "use fewer folds, or add rows"
        )
    return _strata(split, groups, rng).place % folds


def probe_split(
    split: Split,
    groups: Indices,
    class_weight: Any,
    rng: np.random.Generator,
    progress: bool | None,
    folds: Indices | None = None,
) -> Probe:
    """`groups` starts with those of the training rows, and ends with those of the test rows."""
    labels, truth = split.train.y[split.train_rows], split.test.y[split.test_rows]
    train_groups, test_groups = groups[: len(labels)], groups[-len(truth) :]
    head = Head(class_weight=class_weight)
    fit = head._fit(split.train.x, split.train_rows, labels, train_groups)
    heads: Any = [(head._linear(), np.arange(len(truth)))]
    most, count = len(labels), None
    if folds is not None:
        count = int(folds.max()) + 1
        most -= most // count
        heads = (
            (Linear(own.weights, own.bias, head.classes_), np.flatnonzero(folds == fold))
            for fold, own in enumerate(fit.without_each(folds))
        )
    scores = Scores(split.test.x, split.test_rows, truth, heads)
    del fit, heads  # which may hold a copy of the rows
    shown = Progress("Fitting fewer rows", progress)
    points = smaller_heads(split, train_groups, most, class_weight, rng, shown)
    points.append(Point(most, 1, scores.wrong.astype(np.float64)))
    error, low, high = scores.error(slice(None), test_groups)
    tested = scores.independent_rows(slice(None), test_groups)
    sizes = Counter(labels.tolist())
    baseline = float(np.mean(truth != sizes.most_common(1)[0][0]))
    classes = scores.by_class(sizes, test_groups)
    fitted = head._linear().predict(split.train.x, split.train_rows)
    return Probe(
        head=head,
        error=error,
        error_interval=(low, high),
        train_error=float(np.mean(fitted != labels)),
        baseline=baseline,
        train_rows=len(labels),
        test_rows=len(truth),
        classes=classes,
        confusions=scores.confusions(),
        curve=_curve(points, tested),
        notes=tuple(_notes(classes, scores.wrong, high >= baseline and not class_weight, count)),
        folds=count,
        macro_f1=macro_f1(classes),
        auc=scores.auc(),
        calibration=scores.calibration(),
        doubtful=scores.doubtful(),
        _scaling=Scaling(points, tested, len(labels)) if len(points) >= FEWEST_POINTS else None,
    )


def _curve(points: Sequence[Point], tested: float) -> xr.Dataset:
    errors = [point.misses.mean() for point in points]
    _, low, high = np.array([share_of(error * tested, tested) for error in errors]).T
    columns = {"error": ("rows", errors), "low": ("rows", low), "high": ("rows", high)}
    return xr.Dataset(columns, {"rows": [point.rows for point in points]})


def _notes(
    classes: Sequence[ClassError], wrong: NDArray[Any], no_better: bool, folds: int | None
) -> Iterator[str]:
    if unseen := sorted(entry.label for entry in classes if not entry.train_rows):
        yield f"No training row has a label in {checks.shown(unseen)}, so the head never gives it."
    if no_better:
        yield (
            "The head is not clearly better than always giving the commonest label. If it has not "
            "begun to learn, more labels may gain more than the forecast says."
        )
    if wrong.sum() < _FEWEST_MISTAKES and not folds:
        yield f"The head misses {wrong.sum()} of the test rows. Use folds to narrow the ranges."
