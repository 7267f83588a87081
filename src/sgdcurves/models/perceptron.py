"""The binary perceptron of Kühn et al., App. D.

The erf student of a sign teacher (Kühn et al., App. D), in ρ and Δ = Q − ρ².
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import optimize, special

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.kernels.lanes import where
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rule import Context, Rule, every_example, signal
from sgdcurves.kernels.vector_math import erf_and_slope
from sgdcurves.models.base import (
    ALL_OPTIONS,
    MAX_DIM,
    Course,
    Form,
    Law,
    Learner,
    Measurement,
    Model,
    Solution,
    State,
    Support,
    TrainingSet,
)
from sgdcurves.models.late_rate import accumulated, decay_exponent, power_law
from sgdcurves.models.overlap_solution import beginning, follow_model
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory.overlap_flow import Averages, Point
from sgdcurves.theory.overlap_path import Theory
from sgdcurves.theory.sampled_moments import Examples, Signal


@dataclass(frozen=True)
class Perceptron(Model):
    """The student erf(t/√2) learns a teacher's sign under the squared loss.

    Inputs and first weights are standard normal. `alignment` is ρ, and `residual` is Q − ρ².

    Args:
        dim: N, the number of input coordinates.

    >>> import sgdcurves as sg
    >>> error = sg.solve(sg.Perceptron(dim=500), sg.SGD(1.0), at=[1e5, 1e8]).error
    >>> round(float(error[0] / error[1]))  # a thousand times the examples
    10
    """

    dim: int

    kind = "perceptron"
    usual_settings, usual_horizons = MappingProxyType({"dim": 500}), (1e5, 1e3)
    symbols = MappingProxyType({"alignment": "ρ"})
    objectives = ("error", "loss")
    has_spread = True
    support = Support(
        {"simulate": ALL_OPTIONS, "solve": ALL_OPTIONS, "asymptote": ("batch", "momentum")}
    )

    def __post_init__(self) -> None:
        checks.assign(self, dim=checks.count("dim", self.dim, least=1, most=MAX_DIM))

    def learner(self, sgd: Optimizer, skip: bool) -> Learner:
        return _PerceptronLearner(self.dim, sgd)

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        last = course.origin.point if course.origin else {"alignment": 0.0, "residual": 1.0}
        first = (np.full((1, 1), last[name]) for name in ("alignment", "residual"))
        start = beginning(Point(*first, np.zeros(0)), None, sgd, course)  # type: ignore[call-arg]
        signal = Signal(_table, np.eye(1), False, np.zeros((1, 1)))
        theory = Theory(start, signal, _moments, _observe, self.dim, is_random=not course.origin)
        return follow_model(theory, sgd, course)

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        """Eqs. 92 and 93 for a fixed rate, and their limit for a small, decaying one."""
        schedule, gain = sgd.schedule, sgd.gain
        decay, lr = decay_exponent(schedule), gain * schedule(alpha)
        if decay == 0:
            residual = np.vectorize(residual_floor)(lr)
            drive = accumulated(lambda lr: lr * growth(residual_floor(gain * lr)), schedule, alpha)
        else:
            residual = SMALL_RATE_RESIDUAL * lr
            drive = growth(0.0) * schedule.integral(alpha)
        alignment = np.cbrt(1.5 * gain * drive)
        with np.errstate(divide="ignore", invalid="ignore"):
            curves = {
                "error": np.sqrt(residual) / (np.pi * alignment),
                "loss": growth(residual * (decay == 0)) / (2 * alignment),
                "alignment": alignment,
                "residual": residual,
            }
        return power_law(curves, decay, (1 - decay) / 3, decay)


def _curves(alignment: Any, residual: Any) -> dict[str, Any]:
    error, loss = exact_error(alignment, residual), exact_loss(alignment, residual)
    return {"error": error, "loss": loss, "alignment": alignment, "residual": residual}


def _moments(alpha: float, point: Point, noisy: bool) -> Averages:
    return Averages(*np.reshape(moments(point.overlaps.item(), point.gram.item()), (3, 1, 1)))


def _table(alpha: float, point: Point, examples: Examples) -> tuple[Floats, Floats]:
    return _plain_signal(examples.u, examples.t), examples.t[:, :0]


def _observe(points: Point) -> dict[str, Any]:
    return _curves(points.overlaps.ravel(), np.maximum(points.gram.ravel(), 0.0))


class _PerceptronLearner(Learner):
    teachers = students = 1

    def __init__(self, dim: int, sgd: Optimizer) -> None:
        self.dim, self.sgd = dim, sgd

    def rule(self, seed: int) -> Rule:
        return Rule(_squared_loss, every_example())

    def tensor_form(self, seed: int) -> Form:
        return Form("perceptron")

    def measure(self, seed: int, state: State, scalars: Floats) -> Measurement:
        return _curves(state.overlaps.item(), np.square(state.factor).sum())

    def on_training_set(
        self, seed: int, rows: TrainingSet, t: Floats, scalars: Floats
    ) -> Measurement:
        labels = np.where(rows.u > 0, 1.0, -1.0)
        return {
            "train_error": np.mean(1 - labels * np.sign(t)) / 2,
            "train_loss": np.mean((labels - special.erf(t / math.sqrt(2))) ** 2) / 2,
        }


@signal
def _squared_loss(
    settings: Pointer,
    u: Pointer,
    teachers: int,
    t: Pointer,
    students: int,
    g: Pointer,
    context: Context,
) -> None:
    output, slope = erf_and_slope(t[0])
    g[0] = (where(u[0] > 0.0, 1.0, -1.0) - output) * slope


def exact_error(alignment: Any, residual: Any) -> Any:
    """Eq. 93: the angle to the teacher over π."""
    return np.arctan2(np.sqrt(residual), alignment) / np.pi


def exact_loss(alignment: Any, residual: Any) -> Any:
    """½·E[(label − output)²], as angles, which do not cancel at large ρ."""
    norm = alignment**2 + residual
    own = np.arctan2(np.sqrt(1 + 2 * norm), norm)
    return (2 * np.arctan2(np.sqrt(1 + residual), alignment) - own) / np.pi


def _plain_signal(u: Any, t: Any) -> Any:
    """g of Eq. 82."""
    miss = np.where(u > 0, 1.0, -1.0) - special.erf(t / math.sqrt(2))
    return miss * math.sqrt(2 / math.pi) * np.exp(-t * t / 2)


def moments(alignment: float, residual: float) -> tuple[float, float, float]:
    """E[g·u], E[∂g/∂t] and E[g²]: Eqs. 84 and 85, with the terms that cancel taken out."""
    residual = max(residual, 0.0)
    norm = alignment * alignment + residual
    near, far = math.sqrt(1 + residual), math.sqrt(1 + 2 * norm)
    scale = 2 / (math.pi * (1 + norm))
    agreement = math.asin(alignment / math.sqrt((3 * norm + 1) * (2 * residual + 1)))
    spread = math.pi + 2 * math.asin(norm / (3 * norm + 1)) - 4 * agreement
    pull, response = scale * (near - alignment / far), -scale * (alignment / near + 1 / far)
    return pull, response, 2 * spread / (math.pi**2 * far)


def _diffusion(residual: float) -> float:
    """J of Eq. 91, at s = Δ/2."""
    return math.pi + 2 * math.asin(1 / 3) - 4 * math.asin(1 / math.sqrt(3 + 6 * residual))


SMALL_RATE_RESIDUAL = _diffusion(0.0) / (2 * math.sqrt(2) * math.pi)  # Δ/η as η → 0


@lru_cache(maxsize=4096)
def residual_floor(lr: float) -> float:
    """2s*, the root of Eq. 90."""

    def excess(ratio: float) -> float:
        return ratio - math.sqrt(1 + ratio * lr) * _diffusion(ratio * lr) / (
            2 * math.sqrt(2) * math.pi
        )

    return lr * optimize.brentq(excess, SMALL_RATE_RESIDUAL / 2, 1 + lr, xtol=1e-15)


def growth(residual: Any) -> Any:
    """c/η of Eq. 89 on the floor, where dQ/dα = c/√Q."""
    return 4 / math.pi * (np.sqrt(1 + residual) - math.sqrt(0.5))
