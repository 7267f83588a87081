"""The settings of the softmax model."""

from dataclasses import dataclass
from typing import Any

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.models.base import Floats, Law, Learner, Model, Report, Support
from sgdcurves.optimizer import SGD

MAX_CLASSES = 1000
MAX_DIM = 10**12


@dataclass(frozen=True)
class Softmax(Model):
    """A softmax student that learns the hard labels of a linear teacher (Kühn et al., Section 3).

    Inputs are standard normal, the teachers orthonormal, and the first weights standard normal.

    Args:
        classes: K, from 2 to 1,000.
        dim: N, the number of input coordinates; at least `classes`.
    """

    classes: int
    dim: int

    _support = Support({"simulate": (), "solve": (), "asymptote": ()}, ("overlaps", "weights"))

    def __post_init__(self) -> None:
        classes = checks.count("classes", self.classes, least=2, most=MAX_CLASSES)
        dim = checks.count("dim", self.dim, least=1, most=MAX_DIM)
        if dim < classes:
            raise InputError(
                f"dim ({dim}) must be at least classes ({classes}), to hold orthogonal teachers"
            )
        checks.assign(self, classes=classes, dim=dim)

    def _settings(self) -> dict[str, Any]:
        return {"kind": "softmax", "classes": self.classes, "dim": self.dim}

    # Each question imports its own part, so that the theory never waits for the compiler.

    def _learner(self, sgd: SGD, skip: bool) -> Learner:
        from sgdcurves.models.softmax.learner import SoftmaxLearner

        return SoftmaxLearner(self.classes, self.dim, sgd, skip)

    def _solve(self, sgd: SGD, alpha: Floats, report: Report) -> dict[str, Floats]:
        from sgdcurves.models.softmax.flow import exact_curves

        return exact_curves(self.classes, sgd, alpha, report)

    def _law(self, sgd: SGD, alpha: Floats) -> Law:
        from sgdcurves.models.softmax.laws import late_time_law

        return late_time_law(self.classes, sgd, alpha)
