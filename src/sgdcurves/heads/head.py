"""The classifier that users see, and its file: safetensors, with the labels in the metadata."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError
from sgdcurves.heads.chunks import Indices, chunks
from sgdcurves.heads.fitting import Fit, Sample, totals
from sgdcurves.heads.groups import copies, joined
from sgdcurves.heads.labelled import (
    NotClasses,
    by_name,
    check_classes,
    checked,
    column_names,
    numbered,
)
from sgdcurves.heads.whitening import Projection
from sgdcurves.results.build import settings_of

FORMAT_VERSION = 1

_VERSION_KEY = "sgdcurves_head"
_KEYS = "classes", "penalty", "columns", "recipe", "settings"
# A larger bias offsets rows that lie far from zero, and needs its digits.
_LARGEST_SINGLE_BIAS = 1e4

_LOGITS_PER_PIECE = 2_000_000


class Linear(NamedTuple):
    """Logits are x·weightsᵀ + bias, with one for each of `classes`."""

    weights: Floats
    bias: Floats
    classes: NDArray[Any]

    def logits(self, x: NDArray[Any], places: Indices) -> Iterator[Floats]:
        """Those of x[places], a piece at a time."""
        size = max(1, _LOGITS_PER_PIECE // len(self.classes))
        for _, chunk in chunks(x, places):
            for start in range(0, len(chunk), size):
                yield chunk[start : start + size].astype(np.float64) @ self.weights.T + self.bias

    def predict(self, x: NDArray[Any], places: Indices) -> NDArray[Any]:
        return self.classes[np.concatenate([part.argmax(1) for part in self.logits(x, places)])]


class Head(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression on raw rows, with a bias, that chooses its own penalty.

    It is a scikit-learn classifier. The rows may be a memory map that is larger than memory.

    Args:
        penalty: The strength of the L2 penalty, as 1/C of `LogisticRegression`; or "auto" to
            choose it, and whether to standardise the columns, on rows that are set aside.
        class_weight: "balanced", or a weight for each label; labels that it omits weigh 1.

    Attributes:
        classes_: The labels, sorted.
        coef_: A row of weights for each class. With two classes there is one row, for the second
            against the first, as in scikit-learn.
        intercept_: The bias of each row of `coef_`.
        penalty_: The penalty that was used; None for the head of a run.
        recipe_: How `sgdcurves embed` made the features: the model, its revision, the pooling and
            the prompt. It is None unless `sgdcurves probe` fitted the head to such features.

    >>> head = Head().fit([[0.0], [1.0], [4.0], [5.0]], ["low", "low", "high", "high"])
    >>> head.predict([[0.5], [6.0]]).tolist()
    ['low', 'high']
    """

    _columns: Sequence[Any] = ()  # the names of those that it was fitted to

    def __init__(
        self, penalty: float | str = "auto", class_weight: Mapping[Any, float] | str | None = None
    ) -> None:
        self.penalty = penalty
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from a row of `X` and a label for each example.

        Args:
            X: The features. Images are flattened.
            y: A whole number or a string for each row.
            sample_weight: A weight for each row. A weight of 3 is the same as three such rows.
            groups: A name for each row. While the penalty is chosen, rows of one group stay on one
                side. So do copies, and among up to 5,000 rows near copies.
        """
        if y is None:
            raise InputError("Head requires y to be passed, but the target y is None")
        rows = self._table(X, reset=True)
        if not isinstance(y, list | tuple) and np.asarray(y).shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        try:
            labels = checked(np.zeros((len(rows), 1), bool), y).y
        except NotClasses as refusal:  # scikit-learn's tools look for their own words
            raise InputError(f"Unknown label type: {refusal}") from None
        weights = _checked_weights(sample_weight, len(rows))
        places = np.flatnonzero(weights)
        if groups is not None:
            numbers = np.unique(labels[places], return_inverse=True)[1]
            groups = joined(copies(rows, places, numbers), numbered(groups, len(rows))[places])
        self._fit(rows, places, labels[places], groups, weights[places])
        self._name_columns(column_names(X))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row."""
        best = [logits.argmax(axis=1) for logits in self._logits(X)]
        return self.classes_[np.concatenate(best)]

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, for each row."""
        return np.concatenate([special.softmax(logits, axis=1) for logits in self._logits(X)])

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`, which keeps its digits where that rounds to zero."""
        return np.concatenate([special.log_softmax(logits, axis=1) for logits in self._logits(X)])

    def decision_function(self, X: Any) -> Floats:
        """The logits; with two classes, the second's less the first's."""
        logits = np.concatenate(list(self._logits(X)))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write safetensors that `torch.nn.Linear(columns, classes).load_state_dict` takes.

        There is an output for each class, also where there are two. The file's metadata has the
        labels as the JSON list `classes`.
        """
        linear, weights = self._linear(), self.class_weight
        about = {
            "penalty": self.penalty_,
            "columns": self._columns or None,
            "recipe": self.recipe_,
            "settings": {
                "penalty": self.penalty,
                # As pairs, because JSON's keys can only be text.
                "class_weight": [*weights.items()] if isinstance(weights, Mapping) else weights,
            },
        }
        _write(Path(path), linear, about)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The head that `save` wrote, with the keywords that it was made with."""
        linear, about = _read(Path(path))
        head = cls(**about["settings"])._adopt(linear, about["penalty"])
        head.recipe_ = about["recipe"]
        head._name_columns(about["columns"] or [])
        return head

    @classmethod
    def from_run(cls, runs: xr.Dataset, seed: int = 0) -> Self:
        """The head that a `Features` run ended with, its whitening folded in.

        Args:
            runs: A result of `simulate(..., keep_state=True)`, fresh or loaded.
            seed: Which of its runs.
        """
        return cls()._adopt(_linear_of_run(runs, seed), None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(
        self,
        x: NDArray[Any],
        places: Indices,
        y: NDArray[Any],
        groups: Indices | None = None,
        weights: Floats | None = None,
    ) -> Fit:
        """Fit x[places] to `y`, which are all checked, without copying them."""
        penalty = None
        if isinstance(self.penalty, str):
            checks.choice("penalty, if not a number,", self.penalty, ("auto",))
        else:
            penalty = checks.number("penalty", self.penalty, positive=True)
        classes, labels = np.unique(y, return_inverse=True)
        check_classes(classes, classes, "the labels")
        own: Floats = np.ones(len(labels)) if weights is None else weights
        own = own * self._class_weights(classes, totals(labels, own))[labels]
        fit = Fit(Sample(x, places, labels, own, groups), penalty)
        if not fit.head.converged:
            message = "the head did not converge; raise the penalty, or look for outlying rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._adopt(Linear(fit.head.weights, fit.head.bias, classes), fit.head.penalty)
        return fit

    def _class_weights(self, classes: NDArray[Any], sizes: Floats) -> Floats:
        given = self.class_weight
        if given is None:
            return np.ones(len(classes))
        if not isinstance(given, Mapping):
            checks.choice("class_weight, if not a dict,", given, ("balanced",))
            return sizes.mean() / sizes
        names = classes.tolist()
        # A fold of a cross-validation may lack a class, so a spare weight alone is no mistake.
        if (unknown := set(given) - set(names)) and set(names) - set(given):
            raise InputError(
                f"class_weight names {checks.shown(unknown.pop())}, but the labels are "
                f"{checks.shown(names)}"
            )
        weights = np.array([checks.number("a class_weight", given.get(n, 1)) for n in names])
        if np.count_nonzero(weights) < 2:
            raise InputError("class_weight must be positive for at least two classes")
        return weights

    def _adopt(self, linear: Linear, penalty: float | None) -> Self:
        weights, bias = linear.weights, linear.bias
        if len(linear.classes) == 2:
            weights, bias = np.diff(weights, axis=0), np.diff(bias)
        self.coef_, self.intercept_, self.classes_ = weights, bias, linear.classes
        self.penalty_, self.n_features_in_ = penalty, weights.shape[1]
        self.recipe_: dict[str, Any] | None = None
        self._columns = ()
        return self

    def _name_columns(self, columns: list[Any]) -> None:
        """Later DataFrames are matched to these names, which may be numbers."""
        self._columns = columns
        if columns and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _linear(self) -> Linear:
        check_is_fitted(self, "coef_")
        if len(self.classes_) > 2:
            return Linear(self.coef_, self.intercept_, self.classes_)
        halves = np.array([-0.5, 0.5])
        return Linear(halves[:, None] * self.coef_, halves * self.intercept_, self.classes_)

    def _logits(self, X: Any) -> Iterator[Floats]:
        linear, rows = self._linear(), self._table(X, reset=False)
        return linear.logits(rows, np.arange(len(rows)))

    def _table(self, X: Any, reset: bool) -> NDArray[Any]:
        if getattr(X, "ndim", 2) > 2:
            X = X.reshape(len(X), -1)
        if not reset:
            X = by_name(X, [*self._columns], "features")
        try:
            if (X if hasattr(X, "ndim") else np.asarray(X)).ndim < 2:  # or it is quoted whole
                raise ValueError("the features need rows and columns. Reshape your data to 2 axes")
            rows = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        except ValueError as refusal:
            raise InputError(str(refusal)) from None
        return checked(rows, np.zeros(rows.shape[0], bool)).x


def _checked_weights(given: Any, rows: int) -> Floats:
    try:
        weights = np.ones(rows) if given is None else np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise InputError("sample_weight must be numbers, one for each row") from None
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}; give {rows:,}, one a row")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError("sample_weight must be finite, not negative, and not all zero")
    return weights


def _write(path: Path, head: Linear, about: dict[str, Any]) -> None:
    precision = np.float32 if np.abs(head.bias).max() < _LARGEST_SINGLE_BIAS else np.float64
    tensors = {"weight": head.weights, "bias": head.bias}
    about = {_VERSION_KEY: FORMAT_VERSION, "classes": head.classes.tolist()} | about
    content = save(
        {name: np.ascontiguousarray(values, precision) for name, values in tensors.items()},
        {"format": "pt"}
        | {key: json.dumps(v, default=np.generic.item) for key, v in about.items()},
    )
    write_atomically(path, content)


def _read(path: Path) -> tuple[Linear, dict[str, Any]]:
    """The head, and what its metadata say of it."""
    fix = "name the head.safetensors that sgdcurves probe or Head.save wrote"
    if not path.is_file():
        raise InputError(f"there is no file {path}; {fix}")
    try:
        with safe_open(path, "numpy") as file:
            texts = {"recipe": "null", "settings": "{}"} | (file.metadata() or {})
            version = json.loads(texts[_VERSION_KEY])
            if version == FORMAT_VERSION:
                weights, bias = (file.get_tensor(n).astype(np.float64) for n in ("weight", "bias"))
                about = {key: json.loads(texts[key]) for key in _KEYS}
                head = Linear(weights, bias, np.array(about["classes"]))
                given = {"penalty": "auto", "class_weight": None} | about["settings"]
                if isinstance(given["class_weight"], list):
                    given["class_weight"] = dict(given["class_weight"])
                about["settings"] = {key: given[key] for key in ("penalty", "class_weight")}
                about["recipe"] = about["recipe"] and dict(about["recipe"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a head; {fix}") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this sgdcurves reads version "
            f"{FORMAT_VERSION}; upgrade sgdcurves"
        )
    fits = weights.ndim == 2 and weights.shape[:1] == bias.shape == head.classes.shape
    if not (fits and np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise InputError(f"the head in {path} is damaged; save it again")
    return head, about


def _linear_of_run(runs: xr.Dataset, seed: int) -> Linear:
    model = settings_of(runs, "model") if isinstance(runs, xr.Dataset) else {}
    if model.get("kind") != "features":
        raise InputError("a head comes from a whole result of simulate on Features; pass one")
    if "weights" not in runs or "class_label" not in runs:
        raise InputError("this result has no weights; simulate with keep_state=True")
    seeds = np.atleast_1d(runs.seed.values).tolist()
    if seed not in seeds:
        raise InputError(f"seed is {checks.shown(seed)}, but the runs have {checks.shown(seeds)}")
    table = (runs.weights.sel(seed=seed) if "seed" in runs.dims else runs.weights).values
    if not np.isfinite(table).all():
        raise InputError(f"the run of seed {seed} diverged; lower the rate, or take another seed")
    weights = table[:, : model["dim"]].astype(np.float64)
    bias = table[:, model["dim"]] if model["bias"] else np.zeros(len(table))
    if "whitening" in runs:
        projection = Projection(runs.column_mean.values, runs.whitening.values)
        weights, bias = projection.folded(weights, bias)
    return Linear(weights, bias, np.array(runs.class_label.values.tolist()))
