"""The settings of a softmax head on the user's rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sgdcurves import checks
from sgdcurves.models.base import Floats, Model, Support
from sgdcurves.models.features.prepare import prepare
from sgdcurves.models.features.teacher import fitted_teacher, random_teacher, relabelled
from sgdcurves.optimizer import SGD

LABELS = ("real", "teacher", "random-teacher")


class Features(Model):
    """A linear softmax head trained on fixed features (Kühn et al., App. E.3).

    The logits are W·x, and W starts uniform on ±1/√dim as in PyTorch. A run passes through the
    training rows in a random order, and reshuffles them for every further pass.

    Args:
        x: The features, a row for each example. Further axes, as in images, are flattened.
        y: A whole number or a string for each row.
        labels: "real" for `y`; "teacher" for the classes given by a head fitted to `y`; or
            "random-teacher" for those given by random orthonormal directions.
        test: The share of the rows to hold out, or held-out rows of your own as `(x, y)`.
        whiten: Centre the features and give them unit covariance, fitted on the training rows.
            Directions in which those do not vary are dropped.
        keep_classes: Use only the rows with these labels.
        components: Keep only this many principal components.
        bias: Give each class a trained offset.
        seed: Fixes the held-out rows and the teacher, for all runs.

    Attributes:
        dim: The number of columns after whitening, the bias aside.
    """

    _support = Support({"simulate": ()}, ("weights",))

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        labels: str = "real",
        test: float | tuple[ArrayLike, ArrayLike] = 0.1,
        whiten: bool = True,
        keep_classes: Sequence[Any] | None = None,
        components: int | None = None,
        bias: bool = False,
        seed: int = 0,
    ) -> None:
        labels = checks.choice("labels", labels, LABELS)
        whiten, bias = checks.flag("whiten", whiten), checks.flag("bias", bias)
        seed = checks.count("seed", seed, least=0, most=2**63 - 1)
        if components is not None:
            components = checks.count("components", components, least=1, most=10**6)
        split_rng, teacher_rng = np.random.default_rng(seed).spawn(2)
        data = prepare(x, y, test, whiten, keep_classes, components, bias, split_rng)
        self._teacher = None
        if labels != "real":
            fitted = labels == "teacher"
            self._teacher = fitted_teacher(data) if fitted else random_teacher(data, teacher_rng)
            data = relabelled(data, self._teacher)
        self._data, self.dim = data, data.dim
        self._keywords = {
            "labels": labels,
            "test": "given" if isinstance(test, tuple | list) else float(test),
            "whiten": whiten,
            "keep_classes": None if keep_classes is None else data.classes,
            "components": components,
            "bias": bias,
            "seed": seed,
        }

    def __repr__(self) -> str:
        return (
            f"Features({len(self._data.train.rows)} training rows, dim={self.dim}, "
            f"classes={len(self._data.classes)}, labels={self._keywords['labels']!r})"
        )

    def lr_from_torch(self, lr: float) -> float:
        """The papers' η for PyTorch's `lr`: lr × dim."""
        return checks.number("lr", lr) * self.dim

    def alpha_from_epochs(self, epochs: float) -> float:
        """The α that this many passes through the training rows reach."""
        return checks.number("epochs", epochs, positive=True) * self._one_pass

    @property
    def _one_pass(self) -> float:
        return len(self._data.train.rows) / self.dim

    def _settings(self) -> dict[str, Any]:
        sizes = {
            "classes": len(self._data.classes),
            "dim": self.dim,
            "train_rows": len(self._data.train.rows),
            "test_rows": len(self._data.test.rows),
        }
        return {"kind": "features", **sizes, **self._keywords}

    def _notes(self, alpha: Floats) -> list[str]:
        notes, rows = [], len(self._data.train.rows)
        if round(alpha[-1] * self.dim) > rows:
            notes.append(
                f"The {rows:,} training rows run out at alpha = {self._one_pass:.4g}. From there "
                f"they are reshuffled and reused ({alpha[-1] / self._one_pass:.3g} epochs in all), "
                "so learning is no longer online."
            )
        for name, part in ("training", self._data.train), ("held-out", self._data.test):
            absent = np.setdiff1d(np.arange(len(self._data.classes)), part.labels)
            if absent.size:
                listed = checks.shown([self._data.classes[i] for i in absent])
                notes.append(f"No {name} row has a label in {listed}.")
        return notes

    def _learner(self, sgd: SGD, skip: bool) -> Any:
        from sgdcurves.models.features.learner import RowLearner

        return RowLearner(self._data, self._teacher)
