"""Fitting the schedule law to the runs of one model, and predicting with its uncertainty.

The constants were set on the tuning runs of benchmarks/schedule_law.py, and on no others.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import least_squares

from sgdcurves.arrays import Floats
from sgdcurves.forecast.curve import FEWEST_POINTS, roughness, spikes
from sgdcurves.forecast.rates import SMALLEST, Rates
from sgdcurves.forecast.schedule_law import (
    FOR_ERRORS,
    FOR_LOSSES,
    LIMITS,
    Course,
    Parameters,
    Parts,
    Prior,
    State,
    parts,
    state,
)

_KEPT = 2 / 3  # the share of a run's steps that its back-test sees
_SURPRISE, _MOST_WIDENING = 1.5, 4.0
_MOST_DOUBTS = 1000  # a longer curve's interval is interpolated

_EARLIEST = 0.02  # as a share of the run's summed rate
_MOST_BINS = 120
_LEAST_SPIKE = 0.01

NORMAL_95 = 1.645
# Misfit is smooth, so however densely a run is logged, it holds few independent misses.
_INDEPENDENT = 10
_LEAST_MISFIT = 3e-4
_EARLY = 0.2  # at this share of a run's summed rate, the law is taken to be twice as far off
# The uncertainty of what comes from taking H, and Δ, beyond all that was seen, as a share of it.
_UNFORESEEN = 0.12, 0.2
_OUTLIER = 3.0
_NUDGE = 1e-6


class Run(NamedTuple):
    """What was logged, and the rate from step 0 on."""

    step: Floats
    value: Floats
    rates: Rates


class Bins(NamedTuple):
    """A run's values as the law sees them.

    Attributes:
        step: Each bin's mean step.
        value: Its mean value, which is positive.
        size: How many logged values it holds.
        scatter: The relative scatter of a single logged value.
        first: The first logged step that is used.
        spikes: How many values were left out as spikes.
    """

    step: Floats
    value: Floats
    size: Floats
    rates: Rates
    scatter: float
    first: float
    spikes: int

    def before(self, end: int) -> "Bins":
        return self._replace(step=self.step[:end], value=self.value[:end], size=self.size[:end])


class Units(NamedTuple):
    rate: float
    summed: float
    value: float

    def course(self, rates: Rates, step: Floats) -> Course:
        grid = rates.grid(step)
        summed = rates.summed(grid) / self.summed
        return Course(rates(grid) / self.rate, summed, np.searchsorted(grid, step))


class Mode(NamedTuple):
    """The most probable parameters under one prior, and the normal that fits there."""

    prior: Prior
    best: Floats
    covariance: Floats
    log_evidence: float


@dataclass(frozen=True)
class Posterior:
    """The fitted law.

    Attributes:
        modes: One for each prior, the most probable first.
        misses: For each run, the log of each bin's value over the law's.
        misfit: The typical late miss that scatter does not explain.
        scatter: The relative scatter of a single logged value.
        earliest: The least summed rate at which the law is evaluated, in `units`.
        seen: The two variables at every bin.
    """

    modes: tuple[Mode, ...]
    units: Units
    is_error: bool
    misses: tuple[Floats, ...]
    misfit: float
    scatter: float
    earliest: float
    seen: State

    @property
    def law(self) -> Parameters:
        return Parameters(*self.modes[0].best)

    def parts(self, course: Course) -> Parts:
        found = parts(self.law, state(self.law, course, self.earliest), self.is_error)
        return Parts(*(self.units.value * part for part in found))

    def uncertainty(self, course: Course) -> Floats:
        """The standard deviation of the log of a value that will be logged."""

        def logs(law: Parameters, at: State) -> Floats:
            return np.log(parts(law, at, self.is_error).total)

        best, variance = self._spread(lambda law: logs(law, state(law, course, self.earliest)))
        at = state(self.law, course, self.earliest)
        inside = State(*(np.clip(x, y.min(), y.max()) for x, y in zip(at, self.seen, strict=True)))
        known = State(inside.summed, at.residual), State(at.summed, inside.residual)
        beyond = np.dot(_UNFORESEEN, np.abs([logs(self.law, one) - best for one in known]))
        misfit = self.misfit * (1 + _EARLY / np.maximum(at.summed, _EARLY / 10))
        return np.sqrt(variance + beyond**2 + misfit**2 + self.scatter**2)

    def interval(self, name: str) -> tuple[float, float]:
        """The 90% interval of one parameter."""
        best, variance = self._spread(lambda law: getattr(law, name))
        half = NORMAL_95 * math.sqrt(variance.item())
        low, high = np.clip([best.item() - half, best.item() + half], *getattr(LIMITS, name))
        return float(low), float(high)

    def _spread(self, function: Callable[[Parameters], Floats]) -> tuple[Floats, Floats]:
        """A function's value at the best mode, and its mean square distance from there."""
        weights = np.exp([mode.log_evidence - self.modes[0].log_evidence for mode in self.modes])
        found = [_with_slopes(function, mode.best) for mode in self.modes]
        squares = [
            (value - found[0][0]) ** 2 + ((slopes @ mode.covariance) * slopes).sum(axis=1)
            for mode, (value, slopes) in zip(self.modes, found, strict=True)
        ]
        return found[0][0], np.average(squares, axis=0, weights=weights)


@dataclass(frozen=True)
class Forecaster:
    """The law is fitted when it is first needed.

    Attributes:
        runs: The one that goes on is the last.
        warmup: The length of their linear warm-up.
        unknown_sum: The standard deviation of the rate that was summed before the logs begin.
        is_error: Whether Eq. 20 applies, rather than Eq. 60.
        ceiling: The most that the value can be.
    """

    runs: tuple[Run, ...]
    warmup: float
    unknown_sum: float
    is_error: bool
    ceiling: float

    @cached_property
    def bins(self) -> tuple[Bins, ...]:
        return tuple(late_bins(run) for run in self.runs)

    @cached_property
    def posterior(self) -> Posterior:
        return fit_law(self.bins, self.is_error, self.unknown_sum)

    @property
    def past(self) -> Rates:
        """The rates so far of the run that goes on."""
        return self.runs[-1].rates.up_to(self.runs[-1].step[-1])

    @property
    def warming_up(self) -> Rates:
        """The rates of a new run, until they reach the peak."""
        return Rates(np.zeros(1), np.array([self.peak])).from_start(self.warmup)

    @property
    def peak(self) -> float:
        return max(float(run.rates.up_to(run.step[-1]).lr.max()) for run in self.runs)

    @property
    def hidden_from(self) -> int:
        """The first bin of the last run that the back-test does not see."""
        step = self.bins[-1].step
        return int(np.clip(np.searchsorted(step, _KEPT * step[-1]), step.size // 2, step.size - 1))

    @cached_property
    def backtest(self) -> tuple[float, float]:
        """The miss in predicting the last run's end, and that over the miss that was expected."""
        *others, own = self.bins
        end = self.hidden_from
        early = fit_law([*others, own.before(end)], self.is_error, self.unknown_sum)
        course = early.units.course(own.rates, own.step[end:])
        miss = math.sqrt(np.mean(np.log(early.parts(course).total / own.value[end:]) ** 2))
        return miss, miss / math.sqrt(np.mean(early.uncertainty(course) ** 2))

    def along(self, rates: Rates, step: Floats) -> xr.Dataset:
        """`forecast`, its 90% interval, its three parts and the rate, on rising steps."""
        course = self.posterior.units.course(rates, step)
        parts = self.posterior.parts(course)
        some = step[np.unique(np.linspace(0, step.size - 1, _MOST_DOUBTS).round().astype(int))]
        uncertainty = self.posterior.uncertainty(self.posterior.units.course(rates, some))
        widening = np.clip(self.backtest[1] / _SURPRISE, 1, _MOST_WIDENING)
        width = np.exp(np.minimum(NORMAL_95 * widening * np.interp(step, some, uncertainty), 50))
        value = np.minimum(parts.total, self.ceiling)
        columns = {
            "forecast": value,
            "low": value / width,
            "high": np.minimum(value * width, self.ceiling),
            "lr": rates(step),
            **{name: part * value / parts.total for name, part in parts._asdict().items()},
        }
        return xr.Dataset({name: ("step", part) for name, part in columns.items()}, {"step": step})

    def parameters(self) -> dict[str, float]:
        """The law in the log's own units."""
        law, (rate, summed, value) = self.posterior.law, self.posterior.units
        q = law.q_over_p * law.p
        noise = value * np.exp(law.log_noise) * summed**q
        found = {
            "L0": value * law.floor,
            "A": value * np.exp(law.log_progress) * summed**law.p,
            "B": noise * rate ** -(law.m / 2 if self.is_error else law.m),
            "p": law.p,
            "q": q,
            "r": law.r,
            "lambda": np.exp(law.log_pace) * summed ** (law.r - 1),
            "s": law.s,
            "m": law.m,
            "H0": law.head_start * summed,
        }
        return {name: float(number) for name, number in found.items()}


def late_bins(run: Run) -> Bins:
    summed = run.rates.summed(run.step)
    warm = min(run.rates.step[run.rates.top], run.step[-1] / 4)
    late = (summed >= _EARLIEST * summed[-1]) & (run.step >= warm)
    late[-FEWEST_POINTS:] = True
    step, value, summed = (array[late & (summed > 0)] for array in (run.step, run.value, summed))
    # An error of zero is one too small for the test set to show.
    least = max(run.value[run.value > 0].min() / 2, SMALLEST * run.value.max())
    # A quantile, so that spikes do not count; a normal is within 1.15 three times in four.
    scatter = float(np.quantile(roughness(step, np.maximum(value, least)), 0.75)) / 1.15
    calm = ~spikes(step, np.maximum(value, least), _LEAST_SPIKE)
    step, value, summed = step[calm], value[calm], summed[calm]
    # Bins are narrow wherever the law moves fast: early on, and where the rate changes.
    along = sum(
        (measure - measure[0]) / max(np.ptp(measure), least_range)
        for measure, least_range in (
            (step, 1e-300),
            (np.log(summed), 1.0),
            (run.rates.change(step), 1.0),
        )
    )
    place = np.floor(along / np.max(along) * _MOST_BINS) if step.size > _MOST_BINS else step
    bins = np.unique(place, return_inverse=True)[1]
    size = np.bincount(bins).astype(float)
    means = np.maximum(np.bincount(bins, value) / size, least / size)
    left_out = int((~calm).sum())
    return Bins(np.bincount(bins, step) / size, means, size, run.rates, scatter, step[0], left_out)


def fit_law(runs: Sequence[Bins], is_error: bool, unknown_sum: float = 0.0) -> Posterior:
    """`unknown_sum` is the standard deviation of the rate that was summed before the logs begin."""
    summed = [run.rates.summed(run.step) for run in runs]
    units = Units(
        max(float(run.rates.up_to(run.step[-1]).lr.max()) for run in runs),
        max(float(sums[-1]) for sums in summed),
        float(np.mean([np.median(run.value[-3:]) for run in runs])),
    )
    courses = [units.course(run.rates, run.step) for run in runs]
    seen = np.log(np.concatenate([run.value for run in runs]) / units.value)
    early = np.concatenate([1 + _EARLY * sums[-1] / sums for sums in summed])
    size = np.concatenate([run.size for run in runs])
    crowding = np.concatenate(
        [np.full(sums.size, max(sums.size / _INDEPENDENT, 1)) for sums in summed]
    )
    scatter = np.concatenate([run.scatter / np.sqrt(run.size) for run in runs])

    def misses(law: Parameters) -> Floats:
        totals = [parts(law, state(law, course), is_error).total for course in courses]
        return seen - np.log(np.concatenate(totals, axis=-1))

    def errors(missed: Floats) -> tuple[Floats, float]:
        """Each bin's standard error, far larger for an outlier, and the misfit."""
        typical = float(np.quantile(np.abs(missed / early), 0.75)) / 1.15
        white = np.minimum(scatter, 2 * typical * early)
        unexplained = math.sqrt(max(typical**2 - np.median(white / early) ** 2, 0))
        misfit = max(unexplained, min(_LEAST_MISFIT, 3 * typical), 1e-5)
        outlying = 1 + (missed / _OUTLIER) ** 2 / (white**2 + (misfit * early) ** 2)
        return np.sqrt((white**2 + crowding * (misfit * early) ** 2) * outlying), misfit

    priors = [
        _unsure_of_the_start(prior, unknown_sum / units.summed)
        for prior in (FOR_ERRORS if is_error else FOR_LOSSES)
    ]
    mode = _mode(priors[0], misses, np.hypot(scatter, 0.005 * early), None)
    for _ in range(3):
        stderr, misfit = errors(misses(Parameters(*mode.best)))
        mode = _mode(priors[0], misses, stderr, mode.best)
    rivals = [_mode(prior, misses, stderr, None) for prior in priors[1:]]
    modes = sorted([mode, *rivals], key=lambda mode: -mode.log_evidence)
    law = Parameters(*modes[0].best)
    missed = misses(law)
    single = min(max(run.scatter for run in runs), 2 * math.sqrt(np.mean(missed**2 * size)))
    return Posterior(
        tuple(modes),
        units,
        is_error,
        tuple(np.split(missed, np.cumsum([sums.size for sums in summed])[:-1])),
        misfit,
        single,
        min(float(sums[0]) for sums in summed) / units.summed / 30,
        State(*np.concatenate([state(law, course) for course in courses], axis=1)),
    )


def _unsure_of_the_start(prior: Prior, uncertainty: float) -> Prior:
    mean, deviation = prior.beliefs.head_start
    beliefs = prior.beliefs._replace(head_start=(mean, math.hypot(deviation, uncertainty)))
    return prior._replace(beliefs=beliefs)


def _mode(
    prior: Prior, misses: Callable[[Parameters], Floats], stderr: Floats, start: Floats | None
) -> Mode:
    mean, deviation = np.transpose(prior.beliefs)
    low, high = np.transpose(LIMITS)

    def residuals(x: Floats) -> Floats:
        return np.append(misses(Parameters(*x)) / stderr, (x - mean) / deviation)

    def jacobian(x: Floats) -> Floats:
        return np.vstack([_with_slopes(misses, x)[1] / stderr[:, None], np.diag(1 / deviation)])

    start = np.clip(mean, low + 1e-2, high - 1e-2) if start is None else start
    found = least_squares(
        residuals, start, jacobian, (low, high), x_scale=deviation, ftol=1e-5, max_nfev=80
    )
    _, singular, axes = np.linalg.svd(found.jac * deviation, full_matrices=False)
    root = deviation[:, None] * axes.T / singular
    # Laplace's approximation: the fit's cost, and how much of the prior's room it gave up.
    evidence = math.log(prior.weight) - found.cost - np.log(singular).sum()
    return Mode(prior, found.x, root @ root.T, float(evidence))


def _with_slopes(function: Callable[[Parameters], Floats], x: Floats) -> tuple[Floats, Floats]:
    """A function's values, and their derivative by each parameter in the columns."""
    nudged = x + _NUDGE * np.eye(x.size + 1, x.size, k=-1)
    values = function(Parameters(*nudged.T[:, :, None]))
    return values[0], (values[1:] - values[0]).T / _NUDGE
