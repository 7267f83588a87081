"""From labelled rows to a head, its error, and what more labels would give."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from sgdcurves import checks, markup
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.heads.chunks import Indices, chunks
from sgdcurves.heads.estimate import Estimate, percent, ranged, share_of
from sgdcurves.heads.head import Head
from sgdcurves.heads.labelled import Split, split_rows
from sgdcurves.heads.learning_curve import FARTHEST, FEWEST_POINTS, Point, Scaling, smaller_heads
from sgdcurves.progress import Progress

_MOST_CONFUSIONS, _FEWEST_MISTAKES = 100, 10

Table = tuple[list[str], list[list[str]]]

MOST_CLASSES_SHOWN, _MOST_CONFUSIONS_SHOWN = 12, 6
_LONGEST_LABEL = 30


class ClassError(NamedTuple):
    label: Any
    train_rows: int
    test_rows: int
    error: Estimate | None  # None without test rows


class Confusion(NamedTuple):
    label: Any
    predicted: Any
    test_rows: int


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    """A head, how well it does, and what more labels would give. All intervals are 90% ones.

    Attributes:
        head: Fitted to the training rows.
        error: The share of the test rows that it gets wrong.
        error_interval: Where the error on all such rows lies, given how few were tested.
        train_error: The share of the training rows that it gets wrong.
        baseline: The test error of always giving the commonest training label.
        train_rows: How many rows it was fitted to.
        test_rows: How many were held out.
        classes: The rows and the error of each class, the worst first.
        confusions: The commonest mistakes: a label, what was predicted, and how often.
        curve: A Dataset with `error`, `low` and `high` on `rows`, the number of training rows.
        notes: What the user should know, in sentences.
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
    _leaks: tuple[str, ...]  # the notes on test rows that were trained on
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
            UnsupportedError: If the target is more likely than not below what the features allow.
        """
        scaling = self._law()
        error = checks.number("the target error", error, positive=True, most=1)
        found = scaling.rows_for(error)
        if math.isinf(found.value):
            surely = "" if math.isinf(found.low) else "probably "
            least = ranged(scaling.error_at(FARTHEST * self.train_rows))
            raise UnsupportedError(
                f"an error of {percent(error)} is {surely}below what these features allow: even "
                f"{FARTHEST:,} times the labels would give {least}; try other features"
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
) -> Probe:
    """Fit a `Head`, measure it on held-out rows, and forecast what more labels would give.

    Args:
        x: The features, a row for each example. It may be a memory map.
        y: A whole number or a string for each row.
        test: The share of the rows to hold out, or held-out rows of your own as `(x, y)`.
        seed: Fixes the held-out rows, as in `Features`, and the subsets of the curve.
        class_weight: As for `Head`. The errors still count every row alike.
        keep_classes: Use only the rows with these labels.
        progress: Whether to show the time left, as in `simulate`.

    Returns:
        The `.head`, its `.error` and `.error_interval`, the `.curve` of error against rows, and
        the methods `.forecast(rows)` and `.rows_for(error)`. `plot` draws it.

    >>> from sklearn.datasets import load_digits
    >>> found = probe(*load_digits(return_X_y=True))
    >>> found.error < 0.06 and found.baseline > 0.85
    True
    """
    seed = checks.count("seed", seed, least=0, most=2**63 - 1)
    split_rng, curve_rng = np.random.default_rng(seed).spawn(2)
    split = split_rows(x, y, test, keep_classes, split_rng, progress)
    if not isinstance(test, tuple | list):
        split = _with_every_class_trained(split)
    class_weight = dict(class_weight) if isinstance(class_weight, Mapping) else class_weight
    return probe_split(split, class_weight, curve_rng, progress)


def probe_split(
    split: Split, class_weight: Any, rng: np.random.Generator, progress: bool | None
) -> Probe:
    labels, truth = split.train.y[split.train_rows], split.test.y[split.test_rows]
    head = Head(class_weight=class_weight)._fit(split.train.x, split.train_rows, labels)
    predicted = head._linear().predict(split.test.x, split.test_rows)
    wrong = predicted != truth
    points = smaller_heads(split, class_weight, rng, Progress("Fitting fewer rows", progress))
    points.append(Point(len(labels), 1, wrong.astype(np.float64)))
    error, *interval = share_of(int(wrong.sum()), len(truth))
    sizes = Counter(labels.tolist())
    baseline = float(np.mean(truth != sizes.most_common(1)[0][0]))
    mistakes = Counter(zip(truth[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    leaks = _leaks(split)
    return Probe(
        head=head,
        error=error,
        error_interval=(interval[0], interval[1]),
        train_error=float(
            np.mean(head._linear().predict(split.train.x, split.train_rows) != labels)
        ),
        baseline=baseline,
        train_rows=len(labels),
        test_rows=len(truth),
        classes=_by_class(sizes, truth, wrong),
        confusions=tuple(Confusion(*p, n) for p, n in mistakes.most_common(_MOST_CONFUSIONS)),
        curve=_curve(points),
        notes=(*leaks, *_notes(split, sizes, wrong, interval[1] >= baseline, class_weight)),
        _leaks=leaks,
        _scaling=Scaling(points) if len(points) >= FEWEST_POINTS else None,
    )


def _with_every_class_trained(split: Split) -> Split:
    """Take back one row of each class that was held out whole."""
    held_out, first = np.unique(split.test.y[split.test_rows], return_index=True)
    back = split.test_rows[first[~np.isin(held_out, split.train.y[split.train_rows])]]
    if len(back) == len(split.test_rows):
        raise InputError("every held-out row is alone in its class; raise test, or add rows")
    return split._replace(
        train_rows=np.union1d(split.train_rows, back), test_rows=np.setdiff1d(split.test_rows, back)
    )


def _by_class(
    sizes: Counter[Any], truth: NDArray[Any], wrong: NDArray[Any]
) -> tuple[ClassError, ...]:
    tested, missed = Counter(truth.tolist()), Counter(truth[wrong].tolist())
    entries = [
        ClassError(label, sizes[label], rows, share_of(missed[label], rows) if rows else None)
        for label in sorted(sizes.keys() | tested.keys())
        for rows in [tested[label]]
    ]
    return tuple(sorted(entries, key=lambda entry: -entry.error.value if entry.error else 1))


def _curve(points: Sequence[Point]) -> xr.Dataset:
    values = np.array([share_of(point.misses.sum(), len(point.misses)) for point in points])
    columns = {name: ("rows", values[:, i]) for i, name in enumerate(["error", "low", "high"])}
    return xr.Dataset(columns, {"rows": [point.rows for point in points]})


def _notes(
    split: Split, sizes: Counter[Any], wrong: NDArray[Any], no_better: bool, class_weight: Any
) -> Iterator[str]:
    if unseen := sorted(set(split.test.y[split.test_rows].tolist()) - set(sizes)):
        yield f"No training row has a label in {checks.shown(unseen)}, so the head never gives it."
    if no_better and class_weight is None:
        yield (
            "The head is not clearly better than always giving the commonest label. If it has not "
            "begun to learn, more labels may gain more than the forecast says."
        )
    if wrong.sum() < _FEWEST_MISTAKES:
        yield f"The head misses {wrong.sum()} of the test rows. Hold out more to narrow the ranges."


def _leaks(split: Split) -> tuple[str, ...]:
    if not (repeated := _repeated_rows(split)):
        return ()
    return (
        f"{repeated:,} of the {len(split.test_rows):,} test rows also occur among the training "
        "rows, so the error on new rows may be higher. Remove the duplicates.",
    )


def _repeated_rows(split: Split) -> int:
    kind = np.promote_types(split.train.x.dtype, split.test.x.dtype)

    def hashes(x: NDArray[Any], rows: Indices) -> list[int]:
        # Adding zero turns −0 into 0.
        pieces = (chunk.astype(kind) + kind.type(0) for _, chunk in chunks(x, rows))
        return [hash(row.tobytes()) for piece in pieces for row in piece]

    seen = set(hashes(split.train.x, split.train_rows))
    return sum(row in seen for row in hashes(split.test.x, split.test_rows))


def summary(probe: Any, targets: tuple[float, ...] = ()) -> list[str]:
    error = ranged(Estimate(probe.error, *probe.error_interval))
    lines = [
        f"The error is {error} on {probe.test_rows:,} test rows. Ranges are 90% intervals.",
        f"On the {probe.train_rows:,} training rows it is {percent(probe.train_error)}. "
        f"Always giving the commonest label has an error of {percent(probe.baseline)}.",
    ]
    try:
        more = 4 * probe.train_rows
        lines.append(f"Four times the labels ({more:,}) would give {ranged(probe.forecast(more))}.")
    except UnsupportedError as refusal:
        return [*lines, _sentence(refusal)]
    return lines + [_rows_needed(probe, target) for target in targets]


def tables(probe: Any) -> list[Table]:
    classes = [
        [
            shown_label(entry.label),
            f"{entry.train_rows:,}",
            f"{entry.test_rows:,}",
            ranged(entry.error) if entry.error else "-",
        ]
        for entry in probe.classes[:MOST_CLASSES_SHOWN]
    ]
    title = "class" if len(classes) == len(probe.classes) else f"worst of {len(probe.classes):,}"
    confusions = [
        [shown_label(entry.label), shown_label(entry.predicted), f"{entry.test_rows:,}"]
        for entry in probe.confusions[:_MOST_CONFUSIONS_SHOWN]
    ]
    found = [
        ([title, "training rows", "test rows", "error"], classes),
        (["class", "taken for", "test rows"], confusions),
    ]
    return [table for table in found if table[1]]


def shown_label(label: Any) -> str:
    """Short, and with nothing in it that a terminal would obey."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(label))
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def _rows_needed(probe: Any, target: float) -> str:
    try:
        rows = probe.rows_for(target)
    except UnsupportedError as refusal:
        return _sentence(refusal)
    value, low, high = (f"{float(f'{count:.2g}'):,.0f}" for count in rows)
    if rows.high <= probe.curve.rows[0]:
        return f"An error of {percent(target)} takes at most {rows.high:,.0f} labels."
    span = (
        f"at least {low}, and it may be out of reach"
        if math.isinf(rows.high)
        else f"{low} to {high}"
    )
    return f"An error of {percent(target)} takes about {value} labels in all ({span})."


def _sentence(refusal: Exception) -> str:
    return f"{str(refusal)[0].upper()}{str(refusal)[1:]}."
