"""A softmax head on the user's rows, as a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.features import teacher
from sgdcurves.features.engine import RowLearner
from sgdcurves.features.export import exported_files
from sgdcurves.features.prepare import prepare
from sgdcurves.heads.files.readers import read_parts
from sgdcurves.models.base import ALL_OPTIONS, Boundaries, Law, Model, Support, Trainable
from sgdcurves.models.softmax.laws import late_time_law
from sgdcurves.models.softmax.model import MAX_CLASSES, Softmax
from sgdcurves.optimizer import SGD, Optimizer
from sgdcurves.progress import Progress
from sgdcurves.units import Units

LABELS = ("real", "teacher", "random-teacher")


class Features(Model):
    """A linear softmax head trained on fixed features (Kühn et al., App. E.3).

    The logits are W·x, and W starts uniform on ±1/√dim as in PyTorch. A run passes through the
    training rows in a random order, and reshuffles them for every further pass.

    Args:
        x: The features, a row for each example. Further axes, as in images, are flattened.
            It may be a memory map of a file that is larger than memory.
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
        progress: Whether slow preparation shows the time left, as in `simulate`.

    Attributes:
        dim: The number of columns after whitening, the bias aside.

    >>> from sklearn.datasets import load_digits
    >>> Features(*load_digits(return_X_y=True), components=20)
    Features(1617 training rows, dim=20, classes=10, labels='real')
    """

    kind = "features"
    takes_rows = True
    _read_parts = staticmethod(read_parts)  # for a sweep's `path`
    planner, objectives = "trials", ("error", "loss")
    support = Support(
        {
            "simulate": tuple(name for name in ALL_OPTIONS if name != "spherical"),
            "asymptote": ("batch", "momentum", "adaptive"),
        }
    )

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
        *,
        progress: bool | None = None,
    ) -> None:
        labels = checks.choice("labels", labels, LABELS)
        whiten, bias = checks.flag("whiten", whiten), checks.flag("bias", bias)
        seed = checks.count("seed", seed, least=0, most=2**63 - 1)
        if components is not None:
            components = checks.count("components", components, least=1, most=10**6)
        split_rng, teacher_rng = np.random.default_rng(seed).spawn(2)
        data = prepare(x, y, test, whiten, keep_classes, components, bias, split_rng, progress)
        self._teacher = None
        if labels != "real":
            if labels == "teacher":
                weights = teacher.fitted_teacher(data, Progress("Fitting the teacher", progress))
            else:
                weights = teacher.random_teacher(data, teacher_rng)
            data, margins = teacher.relabelled(data, weights, Progress("Labelling", progress))
            density = teacher.density_at_zero(margins) if whiten else None
            self._teacher = teacher.Teacher(weights, density)
        self.prepared, self.dim = data, data.dim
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
            f"Features({len(self.prepared.train)} training rows, dim={self.dim}, "
            f"classes={len(self.prepared.classes)}, labels={self._keywords['labels']!r})"
        )

    def lr_from_torch(self, lr: float) -> float:
        """The papers' η for PyTorch's `lr`: lr × dim."""
        return checks.number("lr", lr) * self.units.rate_divisor

    def alpha_from_epochs(self, epochs: float) -> float:
        """The α that this many passes through the training rows reach."""
        return checks.number("epochs", epochs, positive=True) * self.units.epoch

    @property
    def units(self) -> Units:
        return Units(self.dim, self.dim, len(self.prepared.train), in_epochs=True)

    @classmethod
    def boundaries(cls, settings: Mapping[str, Any]) -> Boundaries:
        return Boundaries(settings["classes"])

    def settings(self) -> dict[str, Any]:
        sizes = {
            "classes": len(self.prepared.classes),
            "dim": self.dim,
            "train_rows": len(self.prepared.train),
            "test_rows": len(self.prepared.test),
        }
        return {"kind": "features", **sizes, **self._keywords}

    def identity(self) -> Any:
        # The scores of fixed weights tell rows apart without reading them all.
        learner = RowLearner(self.prepared, self._teacher, SGD(0.0))
        return self.settings(), self.prepared.train.labels, learner.measure(learner.start(0))

    def kept_variables(self) -> dict[str, Any]:
        kept: dict[str, Any] = {"class_label": ("student", np.array(self.prepared.classes))}
        if (projection := self.prepared.projection) is not None:
            kept["column_mean"] = "column", projection.mean
            kept["whitening"] = ("column", "component"), projection.matrix
        return kept

    def exported(self, sgd: Optimizer, until: float) -> dict[str, bytes]:
        return exported_files(sgd, until, self.prepared)

    def notes(self, alpha: Floats) -> list[str]:
        notes, rows, epoch = [], len(self.prepared.train), self.units.epoch
        if round(alpha[-1] * self.units.examples_per_alpha) > rows:
            notes.append(
                f"The {rows:,} training rows run out at alpha = {epoch:.4g}. From there "
                f"they are reshuffled and reused ({alpha[-1] / epoch:.3g} epochs in all), "
                "so learning is no longer online."
            )
        for name, part in ("training", self.prepared.train), ("held-out", self.prepared.test):
            absent = np.setdiff1d(np.arange(len(self.prepared.classes)), part.labels)
            if absent.size:
                listed = checks.shown([self.prepared.classes[i] for i in absent])
                notes.append(f"No {name} row has a label in {listed}.")
        return notes

    def learner(self, sgd: Optimizer, skip: bool) -> Trainable:
        learner = RowLearner(self.prepared, self._teacher, sgd)
        learner.may_round = skip
        return learner

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        if self._teacher is None:
            raise UnsupportedError(
                "no late-time law applies to real labels, which no linear head fits exactly; "
                "diagnose says what limits the run, and teacher labels have a law"
            )
        density = self._teacher.margin_density
        if not self._keywords["whiten"]:
            raise UnsupportedError("the late-time law needs whitened features; leave whitening on")
        if density is None:
            raise UnsupportedError(
                "no late-time law can be measured: too few rows lie near the teacher's boundaries; "
                "use more rows, or a random teacher"
            )
        law = law_for_density(len(self.prepared.classes), density, sgd, alpha)
        notes = [
            "The law is an approximation: that of Gaussian inputs, with the density of the "
            f"teacher's margins at zero measured on these rows ({density:.3g}). No exact theory "
            "says from when it holds. It is least accurate for the residual."
        ]
        if self._keywords["labels"] == "teacher":
            notes.append("For a fitted teacher it is often too low, the more so at small rates.")
        if alpha[-1] > self.units.epoch:
            notes.append(f"It assumes fresh rows, which end at alpha = {self.units.epoch:.4g}.")
        return replace(law, name=f"{law.name} (approximate)", notes=[*notes, *law.notes])


def law_for_density(
    classes: int, density: float, sgd: Optimizer, alpha: Floats, variance: float = 1.0
) -> Law:
    """The law with `density` in place of K(K−1)c_K.

    The inputs' mean `variance` scales the rate. Weight decay and averaging do not count.
    """

    if classes > MAX_CLASSES:
        raise UnsupportedError(f"no late-time law is computed past {MAX_CLASSES:,} classes")
    lr = (variance if sgd.ignores_rotations else variance**0.5) * sgd.schedule
    off = {"weight_decay": 0.0, "average": False}  # which an optimiser need not have
    plain = replace(sgd, lr=lr, **{name: off[name] for name in off.keys() & sgd.options})  # type: ignore[type-var]
    return late_time_law(Softmax(classes, dim=classes), plain, alpha, density)
