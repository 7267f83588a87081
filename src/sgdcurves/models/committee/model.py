"""The soft committee machine: its settings, its learner, its exact curves and its plateau."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.kernels.rule import Rule, every_example
from sgdcurves.models.base import (
    ALL_OPTIONS,
    Course,
    Curves,
    Form,
    Law,
    Learner,
    Measurement,
    Scales,
    Solution,
    Support,
    TrainingSet,
    changed_fields,
)
from sgdcurves.models.committee.activations import (
    checked_activation,
    compiled_activation,
    described,
    on_arrays,
)
from sgdcurves.models.committee.polynomial import Series
from sgdcurves.models.committee.risk import (
    named_moments,
    risks,
    series_moments,
)
from sgdcurves.models.committee.rounded import LEAST_NOISE, rounded_erf
from sgdcurves.models.committee.update import activation_settings, own_activation, squared_loss
from sgdcurves.models.late_rate import decay_exponent
from sgdcurves.models.overlap_model import OverlapLearner, OverlapModel
from sgdcurves.models.overlap_solution import (
    Placement,
    follow_model,
    is_given,
    is_random,
    placement,
)
from sgdcurves.models.overlaps import layout_settings
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory.overlap_flow import Averages, Point
from sgdcurves.theory.overlap_path import Theory
from sgdcurves.theory.sampled_moments import Examples, Signal

# The most fields, students and teachers together, whose ODE is solved. The noise term costs their
# fourth power. For the ReLU each of its averages is an integral, and for tanh a sum.
MAX_FIELDS = {
    "learning": 300,
    "noise": 48,
    "relu noise": 16,
    "tanh noise": 32,
    "polynomial noise": 16,
}
_RESOLVED_RISK = 1e-12  # the absolute tolerance of the overlaps

# The plateau's formula is for a small γ/p. It is 2% low at 0.1, and 5% at this.
_HIGHEST_PLATEAU_RATE = 0.25
_MOST_FIELDS_CHECKED = 16


@dataclass(frozen=True)
class Committee(OverlapModel):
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
        activation: "erf" for erf(x/√2), "relu", "square", "identity" or "tanh"; a
            `numpy.polynomial` series, or "hermite:0,0,0,1" for He3; or your own function of one
            number, which numba compiles and which is differentiated numerically.
        teacher_overlap: P; the identity by default.
        init: "gaussian" for standard normal weights; "teacher-span" for Eq. 43, which is the same
            for every seed and `dim`; or `Overlaps(Q, M)`, which as a flag is a .npz file.
        second_layer: The first v, as a number or a list; 1/p by default.
        teacher_second_layer: The teacher's; 1/k by default.
        second_layer_lr: v is trained at this multiple of the rate, by the same optimiser.
        spectrum: The variance of each input coordinate. Each seed then has its own teachers, in
            general position, and Q and M are the covariances of the fields.
        teacher_activation: The teacher's, in the same forms; by default the student's.
    """

    students: int
    teachers: int
    dim: int
    noise_variance: float = 0.0
    activation: Any = "erf"
    teacher_overlap: Any = None
    init: Any = "gaussian"
    second_layer: Any = None
    teacher_second_layer: Any = None
    second_layer_lr: float = 0.0
    spectrum: Any = field(default=None, repr=False)
    teacher_activation: Any = None

    kind = "committee"
    usual_settings = MappingProxyType({"students": 8, "teachers": 4, "dim": 1000})
    usual_horizons = 1e4, 1e3
    free_on_restart = ("init", "noise_variance")
    has_spread = True
    support = Support(
        {"simulate": ALL_OPTIONS, "solve": ALL_OPTIONS, "asymptote": ("batch", "momentum")}
    )

    def __post_init__(self) -> None:
        checks.assign(self, activation=checked_activation("activation", self.activation))
        if self.teacher_activation is not None:
            own = checked_activation("teacher_activation", self.teacher_activation)
            checks.assign(self, teacher_activation=None if own == self.activation else own)
        self.check_layout()
        checks.assign(
            self,
            noise_variance=checks.number("noise_variance", self.noise_variance, most=1e12),
            second_layer_lr=checks.number("second_layer_lr", self.second_layer_lr, most=1e12),
            second_layer=_layer("second_layer", self.second_layer, self.students),
            teacher_second_layer=_layer(
                "teacher_second_layer", self.teacher_second_layer, self.teachers
            ),
        )

    @property
    def activations(self) -> tuple[Any, Any]:
        """The student's and the teacher's."""
        return self.activation, self.teacher_activation or self.activation

    @cached_property
    def first_v(self) -> Floats:
        """The student's second layer at the start."""
        given = self.second_layer
        return np.full(self.students, 1 / self.students if given is None else given)

    @cached_property
    def teacher_v(self) -> Floats:
        given = self.teacher_second_layer
        return np.full(self.teachers, 1 / self.teachers if given is None else given)

    @property
    def scales(self) -> Scales:
        return super().scales._replace(signal=np.abs(self.first_v).max())

    @property
    def reports_v(self) -> bool:
        return self.second_layer is not None or self.second_layer_lr > 0

    def settings(self) -> dict[str, Any]:
        own = {"activation": self.activation, "noise_variance": self.noise_variance}
        own |= {name: value for name, value in changed_fields(self).items() if "layer" in name}
        own |= described("activation", self.activation)
        if self.teacher_activation:
            own |= described("teacher_activation", self.teacher_activation)
        return {"kind": self.kind, **layout_settings(self), **own}

    def learner(self, sgd: Optimizer, skip: bool) -> Learner:
        return CommitteeLearner(self, sgd, skip)

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        return exact_curves(self, sgd, course)

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        return plateau_law(self, sgd, alpha)


def _layer(name: str, given: Any, units: int) -> float | tuple[float, ...] | None:
    if given is None:
        return None
    weights = checks.signed_numbers(name, given)
    if weights.ndim == 0:
        return float(weights)
    if weights.shape != (units,):
        raise InputError(
            f"{name} has {weights.size} values for {units} hidden units; give one each, or a number"
        )
    return tuple(weights.tolist())


class CommitteeLearner(OverlapLearner):
    def __init__(self, model: Committee, sgd: Optimizer, skip: bool) -> None:
        super().__init__(model, sgd)
        self._model, self.may_round = model, skip
        if model.second_layer_lr:
            self.scalars = model.first_v
        own = [compiled_activation(one) for one in model.activations if callable(one)]
        self._functions = (own[0], own[-1]) if own else ()
        # Held here, because its address is good only while it lives.
        self._own = own_activation(*self._functions) if own else None

    def rule(self, seed: int) -> Rule:
        model = self._model
        mixed = model.teacher_overlap is not None or model.spectrum is not None
        header = math.sqrt(model.noise_variance), self.scalars.size, mixed
        layers = np.concatenate([model.first_v, model.teacher_v])
        is_erf = all(isinstance(one, str) and one == "erf" for one in model.activations)
        is_noisy = header[0] > LEAST_NOISE * math.hypot(*layers)
        if self.may_round and is_erf and is_noisy and not mixed:
            settings, rate = np.append(header[:2], layers), model.second_layer_lr
            return Rule(rounded_erf, every_example(), settings, noisy=True, scalar_rate=rate)
        mixing = self.mixing(seed).ravel() if mixed else np.zeros(0)
        return Rule(
            self._own.address if self._own else squared_loss,
            every_example(),
            np.concatenate(
                [
                    header,
                    *map(activation_settings, model.activations),
                    layers,
                    mixing,
                ]
            ),
            noisy=model.noise_variance > 0,
            scalar_rate=model.second_layer_lr,
        )

    def tensor_form(self, seed: int) -> Form | None:
        return None if self._own else Form("committee", (self._model, self.mixing(seed)))

    def thread_form(self) -> Form | None:
        return Form("own activation", self._functions) if self._own else None

    def on_training_set(
        self, seed: int, rows: TrainingSet, t: Floats, scalars: Floats
    ) -> Measurement:
        model, (student, teacher) = self._model, map(on_arrays, self._model.activations)
        clean = teacher(rows.u @ self.mixing(seed).T)[0] @ model.teacher_v
        outputs = student(t)[0] @ (scalars if scalars.size else model.first_v)
        misses = clean + math.sqrt(model.noise_variance) * rows.noise - outputs
        return {"train_risk": np.mean(misses**2) / 2}

    def observe(self, q: Floats, m: Floats, p: Floats, scalars: Floats) -> Curves:
        model = self._model
        v = scalars if scalars.size else np.tile(model.first_v, (len(q), 1))
        return {"risk": risks(model, q, m, p, v)} | ({"v": v} if model.reports_v else {})


def exact_curves(model: Committee, sgd: Optimizer, course: Course) -> Solution:
    trained, adaptive = model.second_layer_lr > 0, not sgd.ignores_rotations
    v = course.origin.point["v"] if course.origin and trained else model.first_v
    series, named = ([test(one) for one in model.activations] for test in (_is_series, _is_named))
    # Beside one polynomial the drift is in closed form, and the noise is not.
    has_drift = series[0] or (series[1] and named[0])
    closed = all(series) or (named[0] and not model.teacher_activation)
    closed |= has_drift and course.terms == "learning" and not adaptive
    closed &= not (trained and adaptive)  # Adam needs E[h²] for a trained second layer
    if closed:
        _check_width(model, "all" if adaptive else course.terms)
    placed = placement(model, sgd, course, v if trained else np.zeros(0))

    def observe(points: Point) -> Curves:
        found = placed.q_and_m(points)
        v = points.scalars if trained else np.tile(model.first_v, (len(points.gram), 1))
        risk = risks(model, found["Q"], found["M"], placed.teacher_overlap, v)
        return {"risk": risk} | ({"v": v} if model.reports_v else {}) | found

    exact, means = (
        partial(moments, model, placed) if closed else None,
        np.zeros((1, model.teachers)),
    )
    signal = Signal(_table(model), placed.mixing, model.noise_variance > 0, means)
    signal = signal._replace(drift=partial(moments, model, placed) if has_drift else None)
    rest = model.dim, model.second_layer_lr, is_given(model, course), is_random(model, course)
    solution = follow_model(Theory(placed.start, signal, exact, observe, *rest), sgd, course)
    if not (solution.curves["risk"] < _RESOLVED_RISK).any():
        return solution
    note = f"A risk below {_RESOLVED_RISK:g} is too small to resolve: read it as zero."
    return solution._replace(notes=(*solution.notes, note))


def _is_series(activation: Any) -> bool:
    return isinstance(activation, Series)


def _is_named(activation: Any) -> bool:
    return isinstance(activation, str)


def _check_width(model: Committee, terms: str) -> None:
    kind = "polynomial" if _is_series(model.activation) else model.activation
    with_noise = MAX_FIELDS.get(f"{kind} noise", MAX_FIELDS["noise"])
    most = MAX_FIELDS["learning"] if terms == "learning" else with_noise
    if model.students + model.teachers > most:
        other = "" if terms == "learning" else 'terms "learning" or '
        raise UnsupportedError(
            f"students + teachers is {model.students + model.teachers}, past the limit of {most} "
            f"for the {kind} ODE with {terms} terms; use {other}simulate"
        )


def moments(
    model: Committee, placed: Placement, alpha: float, point: Point, noisy: bool
) -> Averages:
    """In closed form."""
    p, size = model.students, model.students + model.teachers
    covariance, (q, m) = np.empty((size, size)), placed.q_and_m(point).values()
    covariance[:p, :p], covariance[p:, p:] = q, placed.teacher_overlap
    covariance[:p, p:], covariance[p:, :p] = m, m.T
    weights = np.append(-(point.scalars if point.scalars.size else model.first_v), model.teacher_v)
    if any(map(_is_series, model.activations)):
        response, push, noise = series_moments(model, covariance, weights, noisy)
    else:
        response, push, noise = named_moments(model, covariance, weights, noisy)
    pull = response[:, :p] @ point.overlaps + response[:, p:] @ placed.mixing
    return Averages(pull, response[:, :p], noise, push[: point.scalars.size])


def _table(model: Committee) -> Any:
    (sigma, of_teacher), deviation = (
        map(on_arrays, model.activations),
        math.sqrt(model.noise_variance),
    )
    labels: list[Any] = [None, None]  # the teacher fields stay the same from call to call

    def table(alpha: float, point: Point, examples: Examples) -> tuple[Floats, Floats]:
        if labels[0] is not examples.u:
            clean = of_teacher(examples.u)[0] @ model.teacher_v
            labels[:] = examples.u, clean + deviation * examples.noise
        v, (values, slopes) = (
            point.scalars if point.scalars.size else model.first_v,
            sigma(examples.t),
        )
        miss = (labels[1] - values @ v)[:, None]
        return miss * v * slopes, miss * values[:, : point.scalars.size]

    return table


def plateau_law(model: Committee, sgd: Optimizer, alpha: Floats) -> Law:
    decay, schedule = decay_exponent(sgd.schedule), sgd.schedule
    rate = sgd.gain * schedule(max(schedule.breakpoints, default=0.0)) / model.students
    needs = {
        "the erf activation": model.activations == ("erf", "erf"),
        "isotropic inputs": model.spectrum is None,
        "both second layers to be means, and not trained": not model.second_layer_lr
        and np.allclose(model.first_v, 1 / model.students)
        and np.allclose(model.teacher_v, 1 / model.teachers),
        "orthonormal teachers": np.allclose(model.frame.teacher_overlap, np.eye(model.teachers)),
        "students to be a multiple of teachers": model.students % model.teachers == 0,
        "label noise": model.noise_variance > 0,
        "a rate that ends fixed": decay == 0,
        f"lr/students of {_HIGHEST_PLATEAU_RATE} or less": rate <= _HIGHEST_PLATEAU_RATE,
    }
    for need in (need for need, met in needs.items() if not met):
        raise UnsupportedError(
            f"no late-time law applies: the plateau's formula needs {need}; "
            "solve gives the exact curve"
        )
    plateau = rate * model.noise_variance / (2 * math.pi * math.sqrt(3))
    note = f"Once the students have specialised, the risk rests at {plateau:.4g}."
    horizon = 1e6 / rate if model.students + model.teachers <= _MOST_FIELDS_CHECKED else 0.0
    return Law("plateau", {"risk": np.full(alpha.shape, plateau)}, {"risk": 0.0}, [note], horizon)
