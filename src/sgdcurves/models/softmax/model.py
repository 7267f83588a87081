"""The softmax model: its settings, and what answers each question."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from types import MappingProxyType
from typing import Any

import numpy as np

from sgdcurves import checks, schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.models.base import (
    ALL_OPTIONS,
    MAX_DIM,
    Boundaries,
    Course,
    Law,
    Learner,
    Model,
    Scales,
    SearchFlow,
    Solution,
    Support,
)
from sgdcurves.models.inputs.spectrum import checked_spectrum
from sgdcurves.models.softmax.update import CRITERIA
from sgdcurves.optimizer import Optimizer

MAX_CLASSES = 1000
MAX_TEMPERATURE = 10.0


@dataclass(frozen=True)
class Softmax(Model):
    """A softmax student that learns the hard labels of a linear teacher (Kühn et al., Section 3).

    Inputs are standard normal, the teachers orthonormal, and the first weights standard normal.

    >>> import sgdcurves as sg
    >>> theory = sg.solve(sg.Softmax(classes=3, dim=500), sg.SGD(1.0), at=[10, 1000])
    >>> theory.error.values.round(2)
    array([0.15, 0.02])

    Args:
        classes: K, from 2 to 1,000.
        dim: N, the number of input coordinates; at least `classes`.
        label_noise: The chance that a label is drawn uniformly from all the classes.
        teacher_temperature: T, if labels are drawn from softmax(teacher fields / T); up to 10.
        spectrum: The variance of each input coordinate, such as `power_spectrum(dim, beta)`.
            Each seed then has its own teacher, in general position.
        criterion: The loss: "cross-entropy"; "hinge", Crammer and Singer's with a margin of one;
            or "squared", half the squared distance of the logits from the one-hot label.
        label_smoothing: The share of the one-hot label that is spread over all the classes.
        init: "gaussian" for standard normal weights, or "zero".
    """

    classes: int
    dim: int
    label_noise: float = 0.0
    teacher_temperature: float = 0.0
    spectrum: Any = field(default=None, repr=False)
    criterion: str = "cross-entropy"
    label_smoothing: float = 0.0
    init: str = "gaussian"

    kind = "softmax"
    usual_settings, usual_horizons = MappingProxyType({"classes": 3, "dim": 500}), (1e5, 1e5)
    free_on_restart = ("init", "label_noise", "teacher_temperature", "label_smoothing")
    history_variables = ("R", "S", "Q", "C")
    objectives = ("error", "loss")
    published_schedules = MappingProxyType({"paper's best": schedules.power(2, 200, 1)})
    has_spread = True
    support = Support(dict.fromkeys(("simulate", "solve", "asymptote"), ALL_OPTIONS))

    def __post_init__(self) -> None:
        classes = checks.count("classes", self.classes, least=2, most=MAX_CLASSES)
        dim = checks.count("dim", self.dim, least=1, most=MAX_DIM)
        if dim < classes:
            raise InputError(
                f"dim ({dim}) must be at least classes ({classes}), to hold orthogonal teachers"
            )
        noise = checks.number("label_noise", self.label_noise)
        if noise > 1:
            raise InputError(f"label_noise is a probability, from 0 to 1; not {noise:g}")
        checks.choice("criterion", self.criterion, CRITERIA)
        checks.choice("init", self.init, ("gaussian", "zero"))
        smoothing = checks.number("label_smoothing", self.label_smoothing, most=1)
        if smoothing and self.criterion == "hinge":
            raise InputError("the hinge has no smoothed form; leave label_smoothing out")
        checks.assign(
            self,
            label_smoothing=smoothing,
            classes=classes,
            dim=dim,
            label_noise=noise,
            teacher_temperature=checks.number("teacher_temperature", self.teacher_temperature),
            spectrum=None
            if self.spectrum is None
            else checked_spectrum(self.spectrum, classes, dim),
        )
        if self.temperature > MAX_TEMPERATURE:
            limit = MAX_TEMPERATURE * self.teacher_temperature / self.temperature
            raise InputError(
                f"teacher_temperature is {self.teacher_temperature:g}, past the limit of "
                f"{limit:.3g}, where labels are nearly random; lower it, or use label_noise"
            )

    @cached_property
    def variances(self) -> Floats | None:
        return None if self.spectrum is None else np.array(self.spectrum)

    @property
    def mean_variance(self) -> float:
        return 1.0 if self.variances is None else float(self.variances.mean())

    @property
    def temperature(self) -> float:
        """T for teacher fields scaled to unit variance. Below 1e-9, labels count as hard."""
        scaled = self.teacher_temperature / self.mean_variance**0.5
        return scaled if scaled > 1e-9 else 0.0

    @property
    def has_clean_labels(self) -> bool:
        return self.label_noise == 0 and self.temperature == 0

    @property
    def scales(self) -> Scales:
        return Scales(self.classes, spectrum=self.variances)

    @classmethod
    def boundaries(cls, settings: Mapping[str, Any]) -> Boundaries:
        noisy = any(map(settings.get, ("label_noise", "teacher_temperature", "label_smoothing")))
        spectrum = settings.get("spectrum") or [1.0]
        variance = spectrum["mean"] if isinstance(spectrum, dict) else fmean(spectrum)
        return Boundaries(settings["classes"], "criterion" not in settings, noisy, variance)

    # Each question imports its own part, so that none waits for another's libraries.

    def learner(self, sgd: Optimizer, skip: bool) -> Learner:
        from sgdcurves.models.softmax.learner import SoftmaxLearner

        return SoftmaxLearner(self, sgd, skip)

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        from sgdcurves.models.softmax.flow import exact_curves

        return exact_curves(self, sgd, course)

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        from sgdcurves.models.softmax.laws import late_time_law

        return late_time_law(self, sgd, alpha)

    def search_flow(self, sgd: Optimizer, rough: bool = True) -> SearchFlow:
        from sgdcurves.models.softmax.flow import search_flow

        return search_flow(self, sgd, rough)
