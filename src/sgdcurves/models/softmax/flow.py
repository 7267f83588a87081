"""The softmax model's exact curves as dim → ∞."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numba
import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Course, Origin, Run, Solution
from sgdcurves.models.softmax import closure, equations
from sgdcurves.models.softmax.boundary_layer import signal_fullness, slowest_mode
from sgdcurves.models.softmax.closure_table import closure_table, rates_at
from sgdcurves.models.softmax.equations import BIN_RATIO, LEAST_VARIANCE, MOST_BINS, Form, Modes
from sgdcurves.models.softmax.fluctuations import fluctuations
from sgdcurves.models.softmax.measure import has_raw_overlaps, raw_overlaps
from sgdcurves.models.softmax.update import CRITERIA
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import finite_size, ode
from sgdcurves.theory.finite_size import Gap, Relaxation
from sgdcurves.theory.ode import limit_of
from sgdcurves.theory.spectrum import bins_of
from sgdcurves.theory.spread import spreads

if TYPE_CHECKING:
    from sgdcurves.models.softmax.model import Softmax

VARIABLES = "error", "loss", "alignment", "residual"

_RTOL = 1e-9
_ROUGH_BINS = 6
# Under the best schedules, a mode under half as stiff as the noise outlasts it. This has a margin.
_SLOW_MODE = 0.56
_COLDEST_HINGE = 1e-4


class SoftmaxFlow:
    """A model's ODE under an optimiser's options, and what can be read off its states."""

    def __init__(
        self,
        model: "Softmax",
        sgd: Optimizer,
        terms: str = "all",
        began: float = 0.0,
        modes: equations.Modes | None = None,
    ) -> None:
        refuse_without_flow(model, sgd)
        assert sgd.limit is not None
        self.modes = equations.binned(model.variances) if modes is None else modes
        self._model, self._sgd, self._limit = model, sgd, limit_of(sgd, terms, began)
        self._scratch = np.empty(24)
        labels = model.label_noise, model.temperature, model.label_smoothing
        self._table = closure_table(model.classes, *labels, CRITERIA.index(model.criterion))
        bins, common = self.modes.variances.size, model.criterion == "squared" or sgd.spherical
        options = sgd.average, sgd.spherical, sgd.limit.memory > 0, sgd.gain, sgd.limit.eps
        self.form = equations.Form(bins, bins * (1 + common), *options)
        # Absolute tolerances, over the relative one: a logarithm's is a relative one.
        self.sizes = equations.uniform_state(self.form, 1e-5, 1e-2, 1.0, 1.0)
        self._memory, fixed = sgd.limit.memory / model.dim, (self._table, self.modes, self.form)
        # Finding the types of the tuples anew at each call would cost more than the slope.
        types = map(numba.typeof, (*fixed, self.sizes, *[0.0] * 5, self.sizes, self.sizes))
        self._write_slope = partial(equations.write_slope.compile(tuple(types)), *fixed)

    def first_state(self, origin: Origin | None = None) -> Floats:
        """With no origin, standard normal weights or none: m = 0, and v is one or zero."""
        noise = math.log(equations.LEAST_VARIANCE) if self._model.init == "zero" else 0.0
        state = equations.uniform_state(self.form, 0.0, 0.0, noise, 0.0)
        if origin:
            known = state_from(self._model, self.modes, self.form, origin)
            state[: known.size] = known
        if self.form.adaptive and origin and origin.state and not origin.is_fresh:
            state[-1] = origin.state["whole"][-1]
        elif self.form.adaptive:
            square = self._write_slope(state, *[0.0] * 5, self._scratch, state.copy())
            state[-1] = math.log(max(square, 1e-60))
        return state

    def slope(self, alpha: float, lr: float, state: Floats) -> Floats:
        forgetting, out, limit = 0.0, np.empty_like(state), self._limit
        if memory := self._memory:  # with Adam's correction for a mean that began at zero
            age = max(alpha - limit.began, 0.0) + limit.first_moment
            forgetting = -1 / (memory * math.expm1(-age / memory))
        self._write_slope(state, *limit.rates(alpha, lr), forgetting, self._scratch, out)
        return out

    def follow(self, course: Course) -> ode.Path:
        stop, origin = course.stop, course.origin
        return ode.follow(
            self.slope,
            self.first_state(origin),
            self._sgd.schedule,
            course.alpha,
            rtol=_RTOL,
            atol=_RTOL * self.sizes,
            report=course.report,
            # The logarithm of no noise leaps as a rate rises from zero, and no slope predicts it.
            first_step=1e-45 if self._model.init == "zero" else None,
            begin=course.begin,
            stop=(lambda state: stop(self.variables(state, origin))) if stop else None,
        )

    def variables(self, state: Floats, origin: Origin | None = None) -> dict[str, float]:
        found, classes = {name: self.read(name, state) for name in VARIABLES}, self._model.classes
        first = (
            origin.point if origin else {"R": 0, "S": 0, "Q": self._model.init != "zero", "C": 0}
        )
        if not has_raw_overlaps(self._model, self._sgd) or "Q" not in first:
            return found
        means = (float(first[own] + (classes - 1) * first[cross]) for own, cross in ("RS", "QC"))
        return found | raw_overlaps(classes, found["alignment"], found["residual"], *means)

    def read(self, quantity: str, state: Floats) -> float:
        """One of the result's variables. The error is against the clean teacher."""
        order = equations.order_parameters(self.modes, self.form, state)
        (alignment, residual, common), model = map(float, order), self._model
        if quantity in ("alignment", "residual"):
            return alignment if quantity == "alignment" else residual
        if quantity == "error":
            return closure.error(model.classes, alignment, residual)
        if model.criterion == "cross-entropy":
            clean = closure.averages(model.classes, alignment, residual).loss
            return clean + alignment * self._table.lost_drive
        residual = max(residual, equations.LEAST_VARIANCE)
        pull, stiffness, diffusion = rates_at(self._table, alignment, residual, self._scratch)
        if model.criterion == "squared":
            return ((model.classes - 1) * diffusion + 1 / model.classes + common) / 2
        # The hinge is 1 − g·t wherever it is not zero.
        return (model.classes - 1) * (diffusion / 2 - alignment * pull + stiffness * residual)

    def at_finite_dim(self, alpha: Floats, states: Floats) -> list[Gap]:
        """The times at which runs at the model's dim leave this path."""
        live, sgd = self.form._replace(average=False), self._sgd
        alignment, residual, _ = equations.order_parameters(self.modes, live, states)
        points = zip(alignment, np.maximum(residual, LEAST_VARIANCE), strict=True)
        stiffness = np.array([rates_at(self._table, *point, self._scratch)[1] for point in points])
        (variances, weights), squares = self.modes, np.exp(states[:, -1:])
        gains = variances * np.ones((len(states), 1))
        if self.form.adaptive:
            gains = gains / (np.sqrt(variances * sgd.gain * squares) + self.form.eps)
        feedback = stiffness * weights.sum() / 2 * (not self.form.adaptive)
        rates = (
            stiffness * gains.max(axis=1),
            stiffness * (gains @ weights) / weights.sum(),
            feedback,
        )
        gaps = finite_size.long_steps(Relaxation(alpha, *rates), sgd, self._model.dim)
        if not self.form.adaptive:
            return gaps
        fullness = signal_fullness(residual) if self._model.criterion == "cross-entropy" else 1.0
        kurtosis = np.maximum(fullness / squares[:, 0], 1.0)
        return gaps + finite_size.rare_gradients(alpha, kurtosis, sgd, alpha[0])


def refuse_without_flow(model: "Softmax", sgd: Optimizer) -> None:
    if sgd.limit is None:
        raise UnsupportedError(
            "signSGD (a second beta of 0) has no known ODE; use simulate, or a beta such as 0.999"
        )
    if sgd.spherical and model.spectrum is not None:
        raise UnsupportedError("the sphere has no theory with a spectrum; leave one of them out")
    if sgd.spherical and model.init == "zero":
        raise UnsupportedError('zero weights cannot be put on the sphere; use init="gaussian"')
    if model.criterion == "hinge" and 0 < model.temperature < _COLDEST_HINGE:
        raise UnsupportedError(
            f"the hinge's theory needs a teacher_temperature of 0, or of {_COLDEST_HINGE:g} or more"
        )


def search_flow(model: "Softmax", sgd: Optimizer, rough: bool) -> SoftmaxFlow:
    """The flow with the slowest modes of M as one more bin, whose weight is of order 1/dim."""
    modes = equations.binned(model.variances, _ROUGH_BINS if rough else 64)
    classes, stiffness = model.classes, slowest_mode(model.classes)
    if classes > 3 and stiffness < _SLOW_MODE and sgd.ignores_rotations and not sgd.spherical:
        share = classes * (classes - 3) / (2 * (classes - 1) * model.dim)
        slow = stiffness * model.mean_variance * np.array([1, share])
        modes = equations.Modes(*map(np.append, modes, slow))
    return SoftmaxFlow(model, sgd, modes=modes)


def exact_curves(model: "Softmax", sgd: Optimizer, course: Course) -> Solution:
    flow = SoftmaxFlow(model, sgd, course.terms, course.began)
    begin, times = course.begin, course.alpha
    if course.checked:
        times = np.union1d(times, finite_size.looks(sgd, model.dim, begin, times[-1]))
    states, stopped_at = flow.follow(course._replace(alpha=times))
    times, cautions, gaps = times[: len(states)], list[str](), list[Gap]()
    if course.checked:
        later, start = times - begin >= sgd.batch / model.dim, flow.first_state(course.origin)
        gaps = flow.at_finite_dim(np.append(begin, times[later]), np.vstack([start, states[later]]))
    states = states[np.isin(times, course.alpha)]
    first, *points = (
        flow.variables(state, course.origin) for state in (flow.first_state(), *states)
    )
    curves = {name: np.array([point[name] for point in points]) for name in first}
    kept = {}
    if len(states) == course.alpha.size:
        kept = {"whole": states[-1], "weights": states[-1, : 1 + flow.form.bins + flow.form.noises]}
    if course.spread:
        found, why = spreads(
            fluctuations(model, sgd, flow, course), sgd.schedule, begin, course.alpha
        )
        curves |= {name: curve[: len(states)] for name, curve in found.items()}
        cautions += [why] * bool(why)
    return Solution(curves, (), {}, kept, stopped_at, tuple(cautions), gaps=tuple(gaps))


def state_from(model: "Softmax", modes: Modes, form: Form, origin: Origin) -> Floats:
    """All of the state but Adam's second moment."""
    if origin.state and not origin.is_fresh:
        return np.array(origin.state["whole"][: -1 if form.adaptive else None])
    size, later = 1 + form.bins + form.noises, None
    if origin.state:
        live = np.append(origin.state["weights"], _log(np.zeros(form.bins)))[:size]
    elif origin.run:
        live, later = _measured(model, modes, form, origin.run)
    else:
        point = origin.point
        common = _common_mode(model, form, origin) if form.noises > form.bins else 0.0
        live = np.array([point["alignment"], 0.0, *_log(np.array([point["residual"], common]))])
        live = live[:size]
    if form.spherical:
        squared = (model.classes - 1) * (live[0] ** 2 + math.exp(live[2])) + math.exp(live[3])
        live[0] /= math.sqrt(squared / model.classes)
        live[2:] -= math.log(squared / model.classes)
    if not form.average:
        return live
    if later is None or origin.is_fresh:
        later = np.append(live, live[1 + form.bins :])
    return np.append(live, later)


def _common_mode(model: "Softmax", form: Form, origin: Origin) -> float:
    point, rivals = origin.point, model.classes - 1
    if "Q" in point:
        return float(point["Q"] + rivals * point["C"])
    if form.spherical and not origin.is_fresh:
        return float(model.classes - rivals * (point["alignment"] ** 2 + point["residual"]))
    raise InputError(
        "start does not tell the mean of its students, which the squared loss and the sphere need; "
        "get its first part again with keep_state=True"
    )


def _measured(model: "Softmax", modes: Modes, form: Form, run: Run) -> tuple[Floats, Floats]:
    """The part of the state for a run's weights, and the part that averaging adds."""
    classes, columns = model.classes, run.weights[0].shape[1]
    teachers = run.teachers if run.teachers.size else np.eye(classes, columns)
    teachers = teachers - teachers.mean(axis=0)
    variances = np.ones(columns) if model.variances is None else model.variances
    bins = (
        np.zeros(columns, int)
        if model.variances is None
        else bins_of(variances, BIN_RATIO, MOST_BINS)
    )

    def summed(left: Floats, right: Floats) -> Floats:
        products = variances * (left * right).sum(axis=0)
        return np.bincount(bins + 1, products, form.bins + 1)[1:].astype(float)

    def split(rows: Floats) -> tuple[Floats, Floats, Floats]:
        if len(rows) < classes:  # centred students, with the last left out
            rows = np.vstack([rows, -rows.sum(axis=0)])
        along = summed(rows, teachers) / summed(teachers, teachers)
        size = math.sqrt(modes.weights.sum())
        alignment = along @ modes.weights / size
        common = rows.mean(axis=0, keepdims=True)
        noise = (rows - common - along[bins] * teachers) / math.sqrt(classes - 1)
        return np.append(alignment, along - alignment / size), noise, common * math.sqrt(classes)

    def covariances(left: list[Floats], right: list[Floats]) -> Floats:
        parts = [summed(*pair) / modes.weights for pair in zip(left, right, strict=True)]
        return _log(np.concatenate(parts)[: form.noises])

    (drift, *noises), (mean_drift, *mean_noises) = split(run.weights[0]), split(run.mean[0])
    later = mean_drift, covariances(mean_noises, mean_noises), covariances(noises, mean_noises)
    return np.append(drift, covariances(noises, noises)), np.concatenate(later)


def _log(variances: Floats) -> Floats:
    return np.log(np.maximum(variances, LEAST_VARIANCE))
