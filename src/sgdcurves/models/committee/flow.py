"""The committee's exact curves as dim → ∞."""

import math
from functools import lru_cache, partial
from typing import Any

import numba
import numpy as np
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Curves
from sgdcurves.models.committee.activation import compiled_activation
from sgdcurves.models.committee.risk import risks
from sgdcurves.models.committee.settings import CommitteeSettings
from sgdcurves.models.course import Course, Solution
from sgdcurves.models.framed_flow import Placement, Theory, follow_model, is_given, placement
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import committee, gaussian_averages
from sgdcurves.theory.gaussian_averages import ACTIVATIONS
from sgdcurves.theory.overlap_flow import Averages, Point
from sgdcurves.theory.sampled_moments import Examples, Signal

# The most fields, students and teachers together, whose ODE is solved. The noise term costs their
# fourth power. For the ReLU each of its averages is an integral, and for tanh a sum.
MAX_FIELDS = {"learning": 300, "noise": 48, "relu noise": 16, "tanh noise": 32}
_RESOLVED_RISK = 1e-12  # the absolute tolerance of the overlaps

# σ and σ', on arrays.
_NAMED: dict[str, Any] = {
    "erf": lambda x: (special.erf(x / math.sqrt(2)), math.sqrt(2 / math.pi) * np.exp(-x * x / 2)),
    "relu": lambda x: (np.maximum(x, 0.0), x > 0),
    "square": lambda x: (x * x, 2 * x),
    "identity": lambda x: (x, 1.0),
    "tanh": lambda x: (value := np.tanh(x), 1 - value * value),
}


def exact_curves(model: CommitteeSettings, sgd: Optimizer, course: Course) -> Solution:
    trained, adaptive = model.second_layer_lr > 0, not sgd.ignores_rotations
    v = course.origin.point["v"] if course.origin and trained else model.first_v
    # Adam needs E[h²] for a trained second layer, and that has no closed form.
    closed = model.activation in ACTIVATIONS and not (trained and adaptive)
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
    rest = model.dim, model.second_layer_lr, is_given(model, course)
    solution = follow_model(Theory(placed.start, signal, exact, observe, *rest), sgd, course)
    if not (solution.curves["risk"] < _RESOLVED_RISK).any():
        return solution
    note = f"A risk below {_RESOLVED_RISK:g} is too small to resolve: read it as zero."
    return solution._replace(notes=(*solution.notes, note))


def _check_width(model: CommitteeSettings, terms: str) -> None:
    with_noise = MAX_FIELDS.get(f"{model.activation} noise", MAX_FIELDS["noise"])
    most = MAX_FIELDS["learning"] if terms == "learning" else with_noise
    if model.students + model.teachers > most:
        other = "" if terms == "learning" else 'terms "learning" or '
        raise UnsupportedError(
            f"students + teachers is {model.students + model.teachers}, past the limit of {most} "
            f"for the {model.activation} ODE with {terms} terms; use {other}simulate"
        )


def moments(
    model: CommitteeSettings, placed: Placement, alpha: float, point: Point, noisy: bool
) -> Averages:
    """In closed form."""
    p, size = model.students, model.students + model.teachers
    covariance, (q, m) = np.empty((size, size)), placed.q_and_m(point).values()
    covariance[:p, :p], covariance[p:, p:] = q, placed.teacher_overlap
    covariance[:p, p:], covariance[p:, :p] = m, m.T
    weights = np.append(-(point.scalars if point.scalars.size else model.first_v), model.teacher_v)
    fields = ACTIVATIONS.index(model.activation), covariance, weights
    response, push, noise = np.empty((p, size)), np.empty(p), np.zeros((p, p))
    committee.write_response(*fields, response, push)
    if noisy and model.activation == "tanh":
        scratch = gaussian_averages.new_scratch(size)
        committee.write_tanh_noise(covariance, weights, model.noise_variance, scratch, noise)
    elif noisy:
        committee.write_noise(*fields, model.noise_variance, np.empty((4, 4)), noise)
    pull = response[:, :p] @ point.overlaps + response[:, p:] @ placed.mixing
    return Averages(pull, response[:, :p], noise, push[: point.scalars.size])


def _table(model: CommitteeSettings) -> Any:
    own, deviation = callable(model.activation), math.sqrt(model.noise_variance)
    sigma = _on_arrays(compiled_activation(model.activation)) if own else _NAMED[model.activation]
    labels: list[Any] = [None, None]  # the teacher fields stay the same from call to call

    def table(alpha: float, point: Point, examples: Examples) -> tuple[Floats, Floats]:
        if labels[0] is not examples.u:
            clean = sigma(examples.u)[0] @ model.teacher_v
            labels[:] = examples.u, clean + deviation * examples.noise
        v, (values, slopes) = (
            point.scalars if point.scalars.size else model.first_v,
            sigma(examples.t),
        )
        miss = (labels[1] - values @ v)[:, None]
        return miss * v * slopes, miss * values[:, : point.scalars.size]

    return table


@lru_cache(maxsize=32)
def _on_arrays(value_and_slope: Any) -> Any:
    @numba.njit(nogil=True)
    def sigma(x: Floats) -> tuple[Floats, Floats]:
        values, slopes = np.empty(x.shape), np.empty(x.shape)
        for i in range(x.shape[0]):
            for a in range(x.shape[1]):
                values[i, a], slopes[i, a] = value_and_slope(x[i, a])
        return values, slopes

    return sigma
