"""The settings of the softmax model."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.models.base import (
    ALL_OPTIONS,
    MAX_DIM,
    Law,
    Learner,
    Model,
    Report,
    Solution,
    Support,
)
from sgdcurves.optimizer import SGD

MAX_CLASSES = 1000
MAX_TEMPERATURE = 10.0
MAX_VARIANCE = 1e12


@dataclass(frozen=True)
class Softmax(Model):
    """A softmax student that learns the hard labels of a linear teacher (Kühn et al., Section 3).

    Inputs are standard normal, the teachers orthonormal, and the first weights standard normal.

    Args:
        classes: K, from 2 to 1,000.
        dim: N, the number of input coordinates; at least `classes`.
        label_noise: The chance that a label is drawn uniformly from all the classes.
        teacher_temperature: T, if labels are drawn from softmax(teacher fields / T); up to 10.
        spectrum: The variance of each input coordinate, such as `power_spectrum(dim, beta)`.
            Each seed then has its own teacher, in general position.
    """

    classes: int
    dim: int
    label_noise: float = 0.0
    teacher_temperature: float = 0.0
    spectrum: Any = field(default=None, repr=False)

    _support = Support(
        dict.fromkeys(("simulate", "solve", "asymptote"), ALL_OPTIONS), ("overlaps", "weights")
    )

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
        checks.assign(
            self,
            classes=classes,
            dim=dim,
            label_noise=noise,
            teacher_temperature=checks.number("teacher_temperature", self.teacher_temperature),
            spectrum=None if self.spectrum is None else _checked(self.spectrum, classes, dim),
        )
        if self._temperature > MAX_TEMPERATURE:
            limit = MAX_TEMPERATURE * self.teacher_temperature / self._temperature
            raise InputError(
                f"teacher_temperature is {self.teacher_temperature:g}, past the limit of "
                f"{limit:.3g}, where labels are nearly random; lower it, or use label_noise"
            )

    @cached_property
    def _variances(self) -> Floats | None:
        return None if self.spectrum is None else np.array(self.spectrum)

    @property
    def _mean_variance(self) -> float:
        return 1.0 if self._variances is None else float(self._variances.mean())

    @property
    def _temperature(self) -> float:
        """T for teacher fields scaled to unit variance. Below 1e-9, labels count as hard."""
        scaled = self.teacher_temperature / self._mean_variance**0.5
        return scaled if scaled > 1e-9 else 0.0

    @property
    def _has_clean_labels(self) -> bool:
        return self.label_noise == 0 and self._temperature == 0

    def _settings(self) -> dict[str, Any]:
        return {"kind": "softmax"} | {name: value for name, value in asdict(self).items() if value}

    # Each question imports its own part, so that none waits for another's libraries.

    def _learner(self, sgd: SGD, skip: bool) -> Learner:
        from sgdcurves.models.softmax.learner import SoftmaxLearner

        return SoftmaxLearner(self, sgd, skip)

    def _solve(self, sgd: SGD, alpha: Floats, terms: str, seed: int, report: Report) -> Solution:
        from sgdcurves.models.softmax.flow import exact_curves

        return Solution(exact_curves(self, sgd, alpha, terms, report))

    def _law(self, sgd: SGD, alpha: Floats) -> Law:
        from sgdcurves.models.softmax.laws import late_time_law

        return late_time_law(self, sgd, alpha)


def power_spectrum(dim: int, beta: float, offset: float = 10) -> Floats:
    """The variances (offset/(offset + i))^beta for i = 0 to dim − 1 (Kühn et al., Eq. 97)."""
    dim, beta = checks.count("dim", dim, least=1, most=10**7), checks.number("beta", beta)
    offset = checks.number("offset", offset, positive=True)
    return (offset / (offset + np.arange(dim))) ** beta


def _checked(spectrum: Any, classes: int, dim: int) -> tuple[float, ...]:
    variances = checks.series("spectrum", spectrum, most=MAX_VARIANCE)
    if variances.size != dim:
        raise InputError(
            f"spectrum has {variances.size:,} values, but dim is {dim:,}; give one variance for "
            "each input coordinate"
        )
    if np.count_nonzero(variances > max(1e-12 * variances.max(), 1 / MAX_VARIANCE)) < classes:
        raise InputError(
            f"spectrum needs at least {classes} variances, one for each class, that are above "
            "1e-12 and within 1e12 of the largest"
        )
    return tuple(variances.tolist())
