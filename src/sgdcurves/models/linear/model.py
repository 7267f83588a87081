"""Linear regression on a spectrum, with or without random features."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rates import rate_of
from sgdcurves.kernels.rule import Context, Rule, every_example, signal
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import (
    Course,
    Curves,
    Law,
    Learner,
    Measurement,
    Model,
    Placed,
    Scales,
    Solution,
    State,
    Support,
    TrainingSet,
)
from sgdcurves.models.inputs.spectrum import MAX_VARIANCE
from sgdcurves.models.linear import moments
from sgdcurves.models.linear.law import late_time_law
from sgdcurves.models.linear.modes import Modes, drawn_features, grouped, mean_features
from sgdcurves.optimizer import Optimizer
from sgdcurves.schedules import pieces
from sgdcurves.units import Units

MAX_MODES = 10**7
FEWEST_FEATURES = 20  # below this, `solve` has no mean over W
_OPTIONS = ("batch", "momentum", "weight_decay", "average")
_UNITS = Units(examples_per_alpha=1, rate_divisor=1)


@dataclass(frozen=True, eq=False)
class Linear(Model):
    """Linear regression on independent Gaussian coordinates, or on random features of them.

    The student starts at zero and descends ½(ŷ − y)². `risk` is half its mean squared distance
    from the noiseless teacher. Here α counts examples, and `lr` is PyTorch's own. `solve` gives
    the mean risk at this very size.

    >>> import numpy as np, sgdcurves as sg
    >>> model = sg.Linear(np.arange(1.0, 10_001) ** -2)
    >>> sg.solve(model, sg.SGD(0.1), at=[100, 10_000]).risk.values.round(3)
    array([0.109, 0.011])

    Args:
        spectrum: The variance of each coordinate.
        teacher: The weights that give the label; all ones by default.
        noise_variance: The variance of the noise on the labels.
        features: d, if the student sees only Wᵀx. W has d columns of independent normals of
            variance 1/d, and is drawn for each seed.
    """

    spectrum: Any = field(repr=False)
    teacher: Any = field(default=None, repr=False)
    noise_variance: float = 0.0
    features: int | None = None

    kind = "linear"
    usual_settings = MappingProxyType({"spectrum": "power:2,1,1000"})
    usual_horizons, usual_lr = (1e5, 1e4), 0.1
    free_on_restart = ("noise_variance",)
    objectives = ("risk",)
    is_limit = False
    support = Support(
        {"simulate": (*_OPTIONS, "adaptive"), "solve": _OPTIONS, "asymptote": _OPTIONS[:2]},
        engines=("shells", "weights"),
    )

    def __post_init__(self) -> None:
        spectrum = checks.series("spectrum", self.spectrum, most=MAX_VARIANCE)
        checks.count("the length of spectrum", spectrum.size, least=1, most=MAX_MODES)
        if not spectrum.max() > 1 / MAX_VARIANCE:
            raise InputError(f"spectrum needs a variance above {1 / MAX_VARIANCE:g}")
        spectrum.flags.writeable = False
        noise = checks.number("noise_variance", self.noise_variance, most=1e12)
        checks.assign(self, spectrum=spectrum, noise_variance=noise)
        if self.teacher is not None:
            teacher = np.atleast_1d(checks.signed_numbers("teacher", self.teacher))
            if teacher.shape != spectrum.shape:
                raise InputError(
                    f"teacher has the shape {teacher.shape}, but spectrum has {spectrum.size:,} "
                    "values; give one weight for each"
                )
            teacher.flags.writeable = False
            checks.assign(self, teacher=teacher)
        if self.features is not None:
            checks.assign(
                self, features=checks.count("features", self.features, least=1, most=10**9)
            )
        checks.assign(self, dim=self.features or spectrum.size)

    @property
    def units(self) -> Units:
        return _UNITS

    @property
    def scales(self) -> Scales:
        return Scales(spectrum=self.spectrum)

    @property
    def weights(self) -> Floats:
        """The teacher's."""
        return np.ones(self.spectrum.size) if self.teacher is None else self.teacher

    @cached_property
    def modes(self) -> Modes:
        found = grouped(self.spectrum, self.weights)
        return found if self.features is None else mean_features(found, self.features)

    def settings(self) -> dict[str, Any]:
        found = {"kind": self.kind, "spectrum": self.spectrum.tolist()}
        found |= {} if self.teacher is None else {"teacher": self.teacher.tolist()}
        return found | {
            n: getattr(self, n) for n in ("noise_variance", "features") if getattr(self, n)
        }

    def learner(self, sgd: Optimizer, skip: bool) -> Learner:
        if self.features is None:
            return LinearLearner(sgd, self.spectrum, self.weights, self.noise_variance)
        if not sgd.ignores_rotations:
            raise UnsupportedError(
                f"random features run in their principal components, which {type(sgd).__name__} "
                "would treat otherwise than the features; use SGD"
            )
        checks.memory(f"{self.features:,} random features", 32 * self.features**2, "use solve")
        return _FeatureLearner(self, sgd)

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        return mean_risk(self, sgd, course)

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        if self.features is not None:
            raise UnsupportedError(
                "no late-time law applies: random features end at a floor, which depends on their "
                "number; solve gives the whole curve"
            )
        return late_time_law(self.spectrum, self.weights, self.noise_variance, sgd, alpha)


class LinearLearner(Learner):
    teachers = students = 1
    measures_by_seed = False

    def __init__(
        self, sgd: Optimizer, variances: Floats, teacher: Floats, noise: float, remainder: float = 0
    ) -> None:
        self.sgd, self.dim, self.variances = sgd, variances.size, variances
        self._teacher, self._remainder = teacher, remainder
        # What the features cannot express is independent of them, and so acts as noise.
        self._deviation = math.sqrt(noise + remainder)
        self._amplitude = math.sqrt(variances @ teacher**2)

    @property
    def units(self) -> Units:
        return _UNITS

    def rule(self, seed: int) -> Rule:
        settings = np.array([self._amplitude, self._deviation])
        return Rule(_residual, every_example(), settings, noisy=True)

    def start(self, seed: int) -> State:
        return State(np.zeros((1, 1)), np.zeros((1, 1)))

    def placed(self, seed: int, state: State | None = None) -> Placed:
        assert self.variances is not None
        axis = (
            self._teacher if self._amplitude else self.variances
        )  # a silent teacher may lie anywhere
        return Placed(np.zeros((1, self.dim)), axis[None] / np.linalg.norm(axis))

    def own_teachers(self, teachers: Floats) -> Floats:
        return self._teacher[None]

    def measure_stack(self, seed: int, states: State, scalars: Floats) -> Curves:
        along = (self._amplitude - states.overlaps[:, 0, 0]) ** 2
        return {"risk": (along + np.square(states.factor).sum(axis=(1, 2)) + self._remainder) / 2}

    def on_training_set(
        self, seed: int, rows: TrainingSet, t: Floats, scalars: Floats
    ) -> Measurement:
        labels = self._amplitude * rows.u[:, 0] + self._deviation * rows.noise
        return {"train_risk": np.mean((labels - t[:, 0]) ** 2) / 2}


class _FeatureLearner(LinearLearner):
    """Until a seed is named, it stands for any: the first variances tell what a run will cost."""

    def __init__(self, model: Linear, sgd: Optimizer) -> None:
        assert model.features is not None
        largest = np.sort(model.spectrum)[::-1][: model.features]
        variances = np.pad(largest, (0, model.features - largest.size))
        super().__init__(sgd, variances, np.ones(model.features), model.noise_variance)
        self._model = model

    def of_seed(self, seed: int) -> Learner:
        variances, teacher, remainder = _features_of(self._model, seed)
        return LinearLearner(self.sgd, variances, teacher, self._model.noise_variance, remainder)


@lru_cache(maxsize=256)
def _features_of(model: Linear, seed: int) -> tuple[Floats, Floats, float]:
    assert model.features is not None
    rng = numpy_generator(seed, Stream.DIRECTIONS)
    return drawn_features(model.spectrum, model.weights, model.features, rng)


@signal
def _residual(
    settings: Pointer,
    u: Pointer,
    teachers: int,
    t: Pointer,
    students: int,
    g: Pointer,
    context: Context,
) -> None:
    g[0] = settings[0] * u[0] + settings[1] * u[teachers] - t[0]


def mean_risk(model: Linear, sgd: Optimizer, course: Course) -> Solution:
    """At the whole step nearest to each α, as `simulate` measures it."""
    _refuse_without_mean(model, course)
    system = moments.new_system(model.modes, model.noise_variance, sgd)
    history = moments.new_history(moments.first_moments(model.modes, system), 0)
    if course.origin:
        history = _resumed(history, course, sgd)
    scratch, risks = moments.new_scratch(history.moments), []

    def risk() -> float:
        total = history.moments[:, system.reported].sum()
        return (total * (total > system.least) + model.modes.remainder) / 2

    def side() -> float:
        return course.stop({"risk": risk()}) if course.stop else 1.0

    def walk(stop: int) -> bool:
        """Go on to this step, through the schedule's pieces. False if the risk diverges."""
        for piece in pieces(sgd.schedule):
            first, end = (min(time / sgd.batch, stop) for time in (piece.start, piece.end))
            if history.clock[0] == math.ceil(first) < math.ceil(end):
                history.clock[1:] = 0, 0, 1  # the earlier slopes say nothing of this piece
            while history.clock[0] < math.ceil(end):
                if not moments.advance(
                    system, history, rate_of(piece, _UNITS), math.ceil(end), scratch
                ):
                    return False
        return True

    def crossing(stop: int, first_side: float) -> int | None:
        """Walk on, looking after each 1% of the steps. Returns the first step on the other side."""
        span = 0
        while history.clock[0] < stop:
            before, now = [part.copy() for part in history], int(history.clock[0])
            stride = min(span or 1 + now // 100, stop - now)
            if walk(now + stride) and side() == first_side:
                continue
            if stride == 1:
                return now + 1
            for part, earlier in zip(history, before, strict=True):
                part[:] = earlier
            span = stride // 2
        return None

    steps, first_side, stopped_at = np.rint(course.alpha / sgd.batch).astype(int), side(), None
    for step in steps.tolist():
        crossed = int(history.clock[0]) if first_side == 0 else None
        if course.stop and crossed is None:
            crossed = crossing(step, first_side)
        if crossed is not None and side() * first_side <= 0:
            stopped_at = float(crossed * sgd.batch)
            risks += [risk()] * (crossed == step)
        if crossed is not None or not walk(step):
            break
        risks.append(risk())
        course.report(len(risks) / steps.size)
    state = {"moments": history.moments} if len(risks) == steps.size else {}
    notes = ["The mean over W is that of many features."] * (model.features is not None)
    if 0 in risks[1:]:
        notes.append(f"A risk below {moments.RESOLVED:g} of the first is given as zero.")
    return Solution({"risk": np.array(risks)}, tuple(notes), state=state, stopped_at=stopped_at)


def _refuse_without_mean(model: Linear, course: Course) -> None:
    if course.terms != "all":
        raise UnsupportedError("Linear's mean risk has no separate terms; leave terms out")
    if model.features is not None and model.features < FEWEST_FEATURES:
        raise UnsupportedError(
            f"the mean over W needs at least {FEWEST_FEATURES} features, not {model.features}; "
            "use simulate"
        )


def _resumed(first: moments.History, course: Course, sgd: Optimizer) -> moments.History:
    origin = course.origin
    assert origin is not None
    if not origin.state or origin.is_fresh:
        raise UnsupportedError(
            "Linear's mean goes on only from a result of solve that kept its state, with the same "
            "optimiser but for its rate; or solve from alpha = 0, under the whole schedule"
        )
    return first._replace(
        moments=np.array(origin.state["moments"]),
        clock=np.array([round(origin.alpha / sgd.batch), 0, 0, 1]),
    )
