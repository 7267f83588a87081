"""What `probe` returns."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr

from sgdcurves import checks, markup
from sgdcurves.analysis.probing import wording
from sgdcurves.analysis.probing.estimate import Estimate, percent, ranged
from sgdcurves.analysis.probing.scaling import FARTHEST, Scaling
from sgdcurves.errors import UnsupportedError
from sgdcurves.heads.head import Head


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
        return "\n".join([*wording.summary(self), *self.notes])

    def _repr_html_(self) -> str:
        tables = (markup.table(*table) for table in wording.tables(self))
        return markup.paragraphs([*wording.summary(self), *self.notes]) + "".join(tables)

    def _law(self) -> Scaling:
        if self._scaling is None:
            raise UnsupportedError(
                "there are too few training rows for a forecast; label at least 40, and 8 a class"
            )
        return self._scaling
