"""How a head did on rows with labels: by class, by confidence, and row by row."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices
from sgdcurves.heads.estimate import Estimate, effective_rows, share_of
from sgdcurves.heads.head import Linear

_MOST_CONFUSIONS, _MOST_PROBABILITIES = 100, 20_000_000
_MOST_BINS, _ROWS_PER_BIN = 10, 25
# In folds, each row also trains the heads that test the others, so the mistakes are correlated and
# the binomial interval is too narrow. This factor was set on tasks like those of
# benchmarks/head_small_data.py, with other seeds.
_VARIANCE_OF_FOLDS = 1.75


class ClassError(NamedTuple):
    label: Any
    train_rows: int
    test_rows: int
    error: Estimate | None  # None without test rows
    precision: float | None  # None if the label was never predicted
    recall: float | None
    f1: float | None


class Confusion(NamedTuple):
    label: Any
    predicted: Any
    test_rows: int


class Scores:
    """The predictions for labelled rows, each by a head that did not see it.

    Args:
        x: The table.
        rows: The tested rows of it.
        truth: Their labels.
        heads: Each head, with the places in `rows` that it predicts. All have the same classes.
    """

    def __init__(
        self,
        x: NDArray[Any],
        rows: Indices,
        truth: NDArray[Any],
        heads: Iterable[tuple[Linear, Indices]],
    ) -> None:
        self.rows, self.truth = rows, truth
        best = np.empty(len(rows), np.intp)
        self.confidence, self.of_label = np.empty((2, len(rows)))
        kept: list[tuple[Indices, Floats]] = []
        self._heads = 0
        for head, places in heads:
            self.classes, self._heads, done = head.classes, self._heads + 1, 0
            for logits in head.logits(x, rows[places]):
                own, chances = places[done : done + len(logits)], special.softmax(logits, axis=1)
                best[own], self.confidence[own] = chances.argmax(axis=1), chances.max(axis=1)
                self.of_label[own] = np.sum(chances, 1, where=truth[own, None] == self.classes)
                if len(rows) * len(self.classes) <= _MOST_PROBABILITIES:
                    kept.append((own, chances))
                done += len(logits)
        self.predicted = self.classes[best]
        self.wrong = self.predicted != truth
        self.probabilities: Floats | None = None
        if kept:
            places, chances = map(np.concatenate, zip(*kept, strict=True))
            self.probabilities = chances[np.argsort(places)]

    def by_class(self, train_rows: Counter[Any], groups: Indices) -> tuple[ClassError, ...]:
        """The worst class first."""
        given = Counter(self.predicted.tolist())
        tested = pd.Series(self.truth).groupby(self.truth).indices
        entries = []
        for label in sorted({*train_rows, *given, *np.unique(self.truth).tolist()}):
            own = tested.get(label, [])
            right, error = len(own) - int(self.wrong[own].sum()), None
            if len(own):
                error = self.error(own, np.unique(groups[own], return_inverse=True)[1])
            precision, recall = _ratio(right, given[label]), _ratio(right, len(own))
            f1 = _ratio(2 * right, given[label] + len(own))
            entries.append(
                ClassError(label, train_rows[label], len(own), error, precision, recall, f1)
            )
        return tuple(sorted(entries, key=lambda entry: -entry.error.value if entry.error else 1))

    def error(self, places: Any, groups: Indices) -> Estimate:
        rows, share = self.independent_rows(places, groups), float(self.wrong[places].mean())
        return share_of(share * rows, rows)._replace(value=share)

    def independent_rows(self, places: Any, groups: Indices) -> float:
        """How many rows, drawn apart and tested by one head, would tell as much as these."""
        rows = effective_rows(self.wrong[places].astype(np.float64), groups)
        return rows / (_VARIANCE_OF_FOLDS if self._heads > 1 else 1)

    def confusions(self) -> tuple[Confusion, ...]:
        truth, predicted = (own[self.wrong].tolist() for own in (self.truth, self.predicted))
        commonest = Counter(zip(truth, predicted, strict=True)).most_common(_MOST_CONFUSIONS)
        return tuple(Confusion(*pair, count) for pair, count in commonest)

    def auc(self) -> float | None:
        """The mean over the tested classes of the area under the ROC curve, each against the rest.

        None if only one class was tested, or the probabilities were too many to keep.
        """
        if self.probabilities is None:
            return None
        areas = []
        for label, chances in zip(self.classes, self.probabilities.T, strict=True):
            own, rest = chances[self.truth == label], np.sort(chances[self.truth != label])
            if own.size and rest.size:
                beaten = np.searchsorted(rest, own) + np.searchsorted(rest, own, "right")
                areas.append(beaten.mean() / 2 / rest.size)
        return float(np.mean(areas)) if areas else None

    def calibration(self) -> pd.DataFrame:
        """In equal bins of rows: the predicted label's probability, and how often it was right."""
        count = int(np.clip(len(self.rows) // _ROWS_PER_BIN, 1, _MOST_BINS))
        bins = [
            (len(own), self.confidence[own].mean(), *share_of(np.sum(~self.wrong[own]), len(own)))
            for own in np.array_split(np.argsort(self.confidence, kind="stable"), count)
        ]
        return pd.DataFrame(bins, columns=["rows", "probability", "accuracy", "low", "high"])

    def doubtful(self) -> pd.DataFrame:
        columns = {"row": self.rows, "label": self.truth, "predicted": self.predicted}
        table = pd.DataFrame(columns | {"probability": self.of_label})
        return table.sort_values("probability", kind="stable", ignore_index=True)


def macro_f1(classes: Iterable[ClassError]) -> float:
    return float(np.mean([entry.f1 for entry in classes if entry.f1 is not None]))


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
