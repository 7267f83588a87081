"""The soft committee machine."""

from dataclasses import dataclass
from typing import Any

from sgdcurves.arrays import Floats
from sgdcurves.models import user_code
from sgdcurves.models.base import ALL_OPTIONS, Law, Learner, Model, Support, changed_fields
from sgdcurves.models.committee.flow import exact_curves
from sgdcurves.models.committee.laws import plateau_law
from sgdcurves.models.committee.learner import CommitteeLearner
from sgdcurves.models.committee.settings import CommitteeSettings
from sgdcurves.models.course import Course, Solution
from sgdcurves.models.overlaps import layout_settings
from sgdcurves.optimizer import Optimizer


@dataclass(frozen=True)
class Committee(CommitteeSettings, Model):
    """A two-layer student of a two-layer teacher, under the squared loss (Veiga et al.).

    The output is Σ v_j σ(t_j), by default the mean of the hidden units. `SGD.lr` is the paper's γ.

    >>> import sgdcurves as sg
    >>> model = sg.Committee(students=2, teachers=2, dim=1000)
    >>> theory = sg.solve(model, sg.SGD(2.0), at=[50, 1000])
    >>> (theory.risk < 1e-4).values  # on the plateau, and past it
    array([False,  True])

    Args:
        students: p, the student's hidden units.
        teachers: k, the teacher's.
        dim: d, the input dimension.
        noise_variance: Δ, the variance of the noise on the labels.
        activation: "erf" for erf(x/√2), "relu", "square", "identity" or "tanh"; or your own
            function of one number, which numba compiles and which is differentiated numerically.
        teacher_overlap: P; the identity by default.
        init: "gaussian" for standard normal weights; "teacher-span" for Eq. 43, which is the same
            for every seed and `dim`; or `Overlaps(Q, M)`.
        second_layer: The first v, as a number or a list; 1/p by default.
        teacher_second_layer: The teacher's; 1/k by default.
        second_layer_lr: v is trained at this multiple of the rate, by the same optimiser.
        spectrum: The variance of each input coordinate. Each seed then has its own teachers, in
            general position, and Q and M are the covariances of the fields.
    """

    kind = "committee"
    free_on_restart = ("init", "noise_variance")
    support = Support(
        {"simulate": ALL_OPTIONS, "solve": ALL_OPTIONS, "asymptote": ("batch", "momentum")},
        ("overlaps", "weights"),
    )

    def settings(self) -> dict[str, Any]:
        own = {"activation": self.activation, "noise_variance": self.noise_variance}
        own |= {name: value for name, value in changed_fields(self).items() if "layer" in name}
        if callable(self.activation):
            own |= user_code.described("activation", self.activation)
        return {"kind": self.kind, **layout_settings(self), **own}

    def learner(self, sgd: Optimizer, skip: bool) -> Learner:
        return CommitteeLearner(self, sgd)

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        return exact_curves(self, sgd, course)

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        return plateau_law(self, sgd, alpha)
