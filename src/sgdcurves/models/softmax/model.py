"""The softmax model."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from types import MappingProxyType
from typing import Any

from sgdcurves import schedules
from sgdcurves.arrays import Floats
from sgdcurves.models.base import ALL_OPTIONS, Boundaries, Law, Learner, Model, Scales, Support
from sgdcurves.models.course import Course, SearchFlow, Solution
from sgdcurves.models.softmax.settings import SoftmaxSettings
from sgdcurves.optimizer import Optimizer


@dataclass(frozen=True)
class Softmax(SoftmaxSettings, Model):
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

    kind = "softmax"
    free_on_restart = ("init", "label_noise", "teacher_temperature", "label_smoothing")
    history_variables = ("R", "S", "Q", "C")
    objectives = ("error", "loss")
    published_schedules = MappingProxyType({"paper's best": schedules.power(2, 200, 1)})
    support = Support(
        dict.fromkeys(("simulate", "solve", "asymptote"), ALL_OPTIONS), ("overlaps", "weights")
    )

    @property
    def scales(self) -> Scales:
        return Scales(self.classes, spectrum=self.variances)

    @classmethod
    def boundaries(cls, settings: Mapping[str, Any]) -> Boundaries:
        noisy = any(map(settings.get, ("label_noise", "teacher_temperature", "label_smoothing")))
        variance = fmean(settings.get("spectrum") or [1.0])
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
