"""The soft committee machine: its settings, exact curves and plateau."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import ALL_OPTIONS, Law, Learner, Report, Solution, Support
from sgdcurves.models.committee.update import committee_rule
from sgdcurves.models.framed import FramedLearner, FramedModel
from sgdcurves.models.late_rate import decay_exponent
from sgdcurves.models.overlaps import layout_settings
from sgdcurves.optimizer import SGD
from sgdcurves.theory import committee
from sgdcurves.theory.gaussian_averages import ACTIVATIONS

# The most fields, students and teachers together, whose ODE is solved. The noise term costs their
# fourth power, and for the ReLU each of its averages is an integral.
MAX_FIELDS = {"learning": 300, "noise": 48, "relu noise": 16}
# The plateau's formula is for a small γ/p. It is 2% low at 0.1, and 5% at this.
_HIGHEST_PLATEAU_RATE = 0.25
_MOST_FIELDS_CHECKED = 16
_RESOLVED_RISK = 1e-12  # the absolute tolerance of the overlaps


@dataclass(frozen=True)
class Committee(FramedModel):
    """A two-layer student of a two-layer teacher, under the squared loss (Veiga et al.).

    Each network's output is the mean of its hidden units. `SGD.lr` is the paper's γ.

    Args:
        students: p, the student's hidden units.
        teachers: k, the teacher's.
        dim: d, the input dimension.
        noise_variance: Δ, the variance of the noise on the labels.
        activation: "erf" for erf(x/√2), "relu", "square" or "identity".
        teacher_overlap: P; the identity by default.
        init: "gaussian" for standard normal weights; "teacher-span" for Eq. 43, which is the same
            for every seed and `dim`; or `Overlaps(Q, M)`.
    """

    students: int
    teachers: int
    dim: int
    noise_variance: float = 0.0
    activation: str = "erf"
    teacher_overlap: Any = None
    init: Any = "gaussian"

    _support = Support(
        {"simulate": ALL_OPTIONS, "solve": ALL_OPTIONS, "asymptote": ("batch", "momentum")},
        ("overlaps", "weights"),
    )

    def __post_init__(self) -> None:
        checks.choice("activation", self.activation, ACTIVATIONS)
        noise = checks.number("noise_variance", self.noise_variance, most=1e12)
        checks.assign(self, noise_variance=noise)
        self._check_layout()

    def _settings(self) -> dict[str, Any]:
        own = {"activation": self.activation, "noise_variance": self.noise_variance}
        return {"kind": "committee", **layout_settings(self), **own}

    def _fields(self, q: Floats, m: Floats) -> tuple[int, Floats, Floats]:
        """The activation's number, the covariance of all the fields, and each one's weight."""
        students, size = self.students, self.students + self.teachers
        covariance, weights = np.empty((size, size)), np.full(size, 1 / self.teachers)
        covariance[:students, :students], covariance[:students, students:] = q, m
        covariance[students:, :students] = m.T
        covariance[students:, students:] = self._frame.teacher_overlap
        weights[:students] = -1 / students
        return ACTIVATIONS.index(self.activation), covariance, weights

    def _risk(self, q: Floats, m: Floats) -> float:
        return committee.risk(*self._fields(q, m))

    def _learner(self, sgd: SGD, skip: bool) -> Learner:
        mixing = None if self.teacher_overlap is None else self._frame.mixing
        return FramedLearner(
            self,
            sgd,
            lambda: committee_rule(self.activation, self.noise_variance, mixing),
            lambda q, m: {"risk": self._risk(q, m)},
        )

    def _moments(
        self, overlaps: Floats, gram: Floats, noisy: bool
    ) -> tuple[Floats, Floats, Floats]:
        students, fields = (
            self.students,
            self._fields(*self._frame.q_and_m(overlaps, gram).values()),
        )
        response, noise = np.empty((students, len(fields[1]))), np.zeros(gram.shape)
        committee.write_response(*fields, response)
        if noisy:
            committee.write_noise(*fields, self.noise_variance, np.empty((4, 4)), noise)
        own, teachers = response[:, :students], response[:, students:]
        return own @ overlaps + teachers @ self._frame.mixing, own, noise

    def _solve(self, sgd: SGD, alpha: Floats, terms: str, seed: int, report: Report) -> Solution:
        costly = "relu noise" if self.activation == "relu" else "noise"
        most = MAX_FIELDS["learning" if terms == "learning" else costly]
        if self.students + self.teachers > most:
            other = "" if terms == "learning" else 'terms "learning" or '
            raise UnsupportedError(
                f"students + teachers is {self.students + self.teachers}, past the limit of {most} "
                f"for the {self.activation} ODE with {terms} terms; use {other}simulate"
            )
        curves = self._follow(self._moments, sgd, alpha, terms, seed, report)
        risk = np.array(list(map(self._risk, *curves.values())))
        note = f"A risk below {_RESOLVED_RISK:g} is too small to resolve: read it as zero."
        return Solution({"risk": risk, **curves}, (note,) * bool((risk < _RESOLVED_RISK).any()))

    def _law(self, sgd: SGD, alpha: Floats) -> Law:
        decay, schedule = decay_exponent(sgd._schedule), sgd._schedule
        rate = sgd._gain * schedule(max(schedule.breakpoints, default=0.0)) / self.students
        needs = {
            "the erf activation": self.activation == "erf",
            "orthonormal teachers": np.allclose(self._frame.teacher_overlap, np.eye(self.teachers)),
            "students to be a multiple of teachers": self.students % self.teachers == 0,
            "label noise": self.noise_variance > 0,
            "a rate that ends fixed": decay == 0,
            f"lr/students of {_HIGHEST_PLATEAU_RATE} or less": rate <= _HIGHEST_PLATEAU_RATE,
        }
        for need in (need for need, met in needs.items() if not met):
            raise UnsupportedError(
                f"no late-time law applies: the plateau's formula needs {need}; "
                "solve gives the exact curve"
            )
        plateau = rate * self.noise_variance / (2 * math.pi * math.sqrt(3))
        note = f"Once the students have specialised, the risk rests at {plateau:.4g}."
        horizon = 1e6 / rate if self.students + self.teachers <= _MOST_FIELDS_CHECKED else 0.0
        return Law(
            "plateau", {"risk": np.full(alpha.shape, plateau)}, {"risk": 0.0}, [note], horizon
        )
