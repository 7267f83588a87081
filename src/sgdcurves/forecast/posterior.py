"""The posterior of the schedule law, by Laplace's approximation under each of a few priors.

The constants are empirical; benchmarks/schedule_law.py and scale.py measure the coverage they give.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from sgdcurves.arrays import Floats
from sgdcurves.forecast.curve import FEWEST_POINTS, NORMAL_95, Run, scatter_of, spikes
from sgdcurves.forecast.rates import SMALLEST, Rates
from sgdcurves.forecast.schedule_law import (
    FOR_ERRORS,
    FOR_LOSSES,
    LIMITS,
    Parameters,
    Parts,
    Prior,
    State,
    Trajectory,
    parts,
    state,
)

_EARLIEST = 0.02  # as a share of the run's summed rate
_MOST_BINS = 120
_LEAST_SPIKE = 0.01

# Misfit is smooth, so however densely a run is logged, it holds few independent residuals.
_INDEPENDENT = 10
# The law's usual error on real runs. A fit that is closer is no evidence against a prior: the slow
# rise after a drop of the rate, say, would pass for a floor.
_LEAST_MISFIT = 1.2e-3
_EARLY = 0.2  # at this share of a run's summed rate, the law is taken to be twice as far off
_OUTLIER = 3.0
_NUDGE = 1e-6
_FIRST_LOOK, _MOST_EVALUATIONS = 16, 80
_HOPELESS = 30.0  # in log evidence

# The law's own error where H, Δ or the size goes beyond all that was seen, as a share of the
# change that the law predicts from that.
_EXTRAPOLATION = 0.12, 0.15, 0.1
# Noise that stays until the rate is lower than any yet logged looks just like floor. This is the
# standard deviation of such noise, as a share of the value, for each unit of Δ that is left.
_HIDDEN_NOISE = 0.025
_FAST = {
    "log_relaxation": math.log(2000),
    "r": 1 / 3,
    "s": 0.0,
    "m": 1.0,
}  # as in a long softmax run


class Bins(NamedTuple):
    """A run's values as the law sees them.

    Attributes:
        step: Each bin's mean step.
        value: Its mean value, which is positive.
        counts: How many logged values it holds.
        scatter: The relative scatter of a single logged value.
        first: The first logged step that is used.
        spikes: How many values were left out as spikes.
    """

    run: Run
    rates: Rates
    step: Floats
    value: Floats
    counts: Floats
    scatter: float
    first: float
    spikes: int

    def before(self, end: int) -> "Bins":
        return self._replace(step=self.step[:end], value=self.value[:end], counts=self.counts[:end])


def late_bins(run: Run, rates: Rates) -> Bins:
    """The run after its warm-up and its first steps, without spikes. `rates` begin at step 0."""
    step, value = run.step, run.value
    # An error of zero is one too small for the test set to show.
    least = max(value[value > 0].min() / 2, SMALLEST * value.max())
    summed = rates.summed(step)
    warm = min(rates.step[rates.top], step[-1] / 4)
    late = (summed >= _EARLIEST * summed[-1]) & (step >= warm)
    late[-FEWEST_POINTS:] = True
    step, value, summed = (array[late & (summed > 0)] for array in (step, value, summed))
    scatter = scatter_of(step, np.maximum(value, least))
    calm = ~spikes(step, np.maximum(value, least), _LEAST_SPIKE)
    step, value, summed = step[calm], value[calm], summed[calm]
    # Bins are narrow wherever the law moves fast: early on, and where the rate changes.
    measures = (step, 1e-300), (np.log(summed), 1.0), (rates.change(step), 1.0)
    along = sum((x - x[0]) / max(np.ptp(x), least_range) for x, least_range in measures)
    place = np.minimum(np.floor(along / np.max(along) * _MOST_BINS), _MOST_BINS - 1)
    bins = np.unique(place if step.size > _MOST_BINS else step, return_inverse=True)[1]
    counts = np.bincount(bins).astype(float)
    steps = np.bincount(bins, step) / counts
    means = np.maximum(np.bincount(bins, value), least) / counts
    return Bins(run, rates, steps, means, counts, scatter, step[0], int((~calm).sum()))


class Units(NamedTuple):
    """What counts as 1. The rate and its sum are those at this batch."""

    rate: float
    summed: float
    value: float
    size: float
    batch: float

    def trajectory(self, rates: Rates, step: Floats, size: float, batch: float) -> Trajectory:
        """Under Adam a batch acts by its root: it speeds progress, and damps the noise."""
        grid, root = rates.grid(step), math.sqrt(batch / self.batch)
        rate, summed = rates(grid) / root / self.rate, rates.summed(grid) * root / self.summed
        return Trajectory(rate, summed, np.searchsorted(grid, step), size / self.size)


def _units_of(runs: Sequence[Bins]) -> Units:
    largest = max((own.run for own in runs), key=lambda run: run.size)
    rates, sums = [], []
    for own in runs:
        root = math.sqrt(own.run.batch / largest.batch)
        rates.append(float(own.rates.up_to(own.step[-1]).lr.max()) / root)
        sums.append(float(own.rates.summed(own.step[-1:])[0]) * root)
    ends = [np.median(own.value[-3:]) for own in runs if own.run.size == largest.size]
    return Units(max(rates), max(sums), float(np.mean(ends)), largest.size, largest.batch)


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
        modes: One for each prior that is not hopeless, the most probable first.
        residuals: For each run, the log of each bin's value over the law's.
        misfit: The typical late residual that scatter does not explain.
        misfits: The same for each run by itself.
        scatter: The relative scatter of a single logged value.
        earliest: The least summed rate at which the law is evaluated, in `units`.
        seen: The state at every bin.
        least_noise: The lowest Δ that a fall of the rate, or a run at a lower rate, has shown.
    """

    modes: tuple[Mode, ...]
    units: Units
    is_error: bool
    residuals: tuple[Floats, ...]
    misfit: float
    misfits: tuple[float, ...]
    scatter: float
    earliest: float
    seen: State
    least_noise: float

    @property
    def law(self) -> Parameters:
        return Parameters(*self.modes[0].best)

    def parts(self, run: Trajectory, law: Parameters | None = None) -> Parts:
        law = law or self.law
        found = parts(law, state(law, run, self.earliest), self.is_error)
        return Parts(*(self.units.value * part for part in found))

    def uncertainty(self, run: Trajectory) -> Floats:
        """The standard deviation of the log of a value that will be logged."""
        best, variance = self._spread(lambda law: np.log(self.parts(run, law).total))
        at = state(self.law, run, self.earliest)
        beyond = np.zeros_like(best)
        for name, seen, share in zip(State._fields, self.seen, _EXTRAPOLATION, strict=True):
            inside = at._replace(**{name: np.clip(getattr(at, name), seen.min(), seen.max())})
            total = self.units.value * parts(self.law, inside, self.is_error).total
            beyond += share * np.abs(np.log(total) - best)
        hidden = _HIDDEN_NOISE * np.maximum(self.least_noise - at.noise, 0)
        misfit = self.misfit * (1 + _EARLY / np.maximum(at.summed, _EARLY / 10))
        return np.sqrt(variance + beyond**2 + hidden**2 + misfit**2 + self.scatter**2)

    def if_all_is_noise(self, run: Trajectory) -> Floats:
        """The low end for an error, where Δ falls below all that was seen; infinite elsewhere.

        All of an error above its floor may be noise that relaxes fast (Eq. 20). A rate that has
        fallen only slowly cannot rule that out, and its last steps then divide the error.
        """
        at, fast = (
            state(law, run, self.earliest) for law in (self.law, self.law._replace(**_FAST))
        )
        held = parts(self.law, at._replace(noise=np.maximum(at.noise, self.least_noise)), True)
        least = max(self.least_noise, SMALLEST)
        left = np.sqrt(np.minimum(fast.noise / least ** (1 / self.law.m), 1))
        lowest = self.units.value * (held.floor + (held.progress + held.noise) * left)
        unseen = np.maximum(1 - at.noise / least, 0)
        has_fallen = np.maximum.accumulate(run.rate)[run.wanted] > run.rate[run.wanted]
        between = lowest**unseen * self.parts(run).total ** (1 - unseen)
        return np.where(has_fallen & (unseen > 0), between, np.inf)

    def joint_draws(self, runs: Sequence[Trajectory], count: int) -> Floats:
        """Draws of the log of each run's last value, in columns, with the errors they share."""
        mode, normal = self.modes[0], np.random.default_rng(0)
        shifts = normal.multivariate_normal(0 * mode.best, mode.covariance, count, method="eigh")
        tilts = normal.standard_normal((count, len(State._fields))) * _EXTRAPOLATION

        def draws(run: Trajectory) -> Floats:
            best, jacobian = _with_jacobian(
                lambda law: np.log(self.parts(run, law).total), mode.best
            )
            at = state(self.law, run, self.earliest)
            others = [at, *(at._replace(**{name: np.ones(1)}) for name in State._fields)]
            own, *rest = (np.log(parts(self.law, one, self.is_error).total[-1]) for one in others)
            return best[-1] + shifts @ jacobian[-1] + tilts @ (own - np.array(rest))

        return np.column_stack([draws(run) for run in runs])

    def part_intervals(self, run: Trajectory) -> dict[str, tuple[float, float]]:
        """The 90% intervals of the floor, the progress and the noise, at a run's one step."""
        total = self.parts(run).total.item()
        best, variance = self._spread(lambda law: np.hstack(self.parts(run, law)))
        hidden = _HIDDEN_NOISE * self.least_noise * total * np.array([1, 0, 1])
        half = NORMAL_95 * np.sqrt(variance + hidden**2)
        ends = np.clip([best - half, best + half], 0, total).T.tolist()
        return {name: (low, high) for name, (low, high) in zip(Parts._fields, ends, strict=True)}

    def interval(self, name: str) -> tuple[float, float]:
        """The 90% interval of one parameter."""
        best, variance = self._spread(lambda law: getattr(law, name))
        half = NORMAL_95 * math.sqrt(variance.item())
        low, high = np.clip([best.item() - half, best.item() + half], *getattr(LIMITS, name))
        return float(low), float(high)

    def _spread(self, function: Callable[[Parameters], Floats]) -> tuple[Floats, Floats]:
        """A function's value at the best mode, and its mean square distance from there."""
        weights = np.exp([mode.log_evidence - self.modes[0].log_evidence for mode in self.modes])
        found = [_with_jacobian(function, mode.best) for mode in self.modes]
        squares = [
            (value - found[0][0]) ** 2 + ((jacobian @ mode.covariance) * jacobian).sum(axis=1)
            for mode, (value, jacobian) in zip(self.modes, found, strict=True)
        ]
        return found[0][0], np.average(squares, axis=0, weights=weights)


def fit_law(runs: Sequence[Bins], is_error: bool, unknown_sum: float = 0.0) -> Posterior:
    """`unknown_sum` is the standard deviation of the rate that was summed before the logs begin."""
    units = _units_of(runs)
    paths = [units.trajectory(own.rates, own.step, own.run.size, own.run.batch) for own in runs]
    summed = [path.summed[path.wanted] for path in paths]
    seen = np.log(np.concatenate([own.value for own in runs]) / units.value)
    early = np.concatenate([1 + _EARLY * sums[-1] / sums for sums in summed])
    counts = np.concatenate([own.counts for own in runs])
    lengths = np.array([sums.size for sums in summed])
    crowding = np.repeat(np.maximum(lengths / _INDEPENDENT, 1), lengths)
    scatter = np.concatenate([own.scatter / np.sqrt(own.counts) for own in runs])

    def residuals(law: Parameters) -> Floats:
        totals = [parts(law, state(law, path), is_error).total for path in paths]
        return seen - np.log(np.concatenate(totals, axis=-1))

    def unexplained(left: Floats, bins: Any) -> tuple[float, float]:
        """The typical residual of these bins, and what their scatter leaves of it."""
        typical = float(np.quantile(np.abs(left / early)[bins], 0.75)) / 1.15
        white = np.median(np.minimum(scatter / early, 2 * typical)[bins])
        return typical, math.sqrt(max(typical**2 - white**2, 0))

    def errors(left: Floats) -> tuple[Floats, float]:
        """Each bin's standard error, far larger for an outlier, and the misfit."""
        typical, misfit = unexplained(left, slice(None))
        white = np.minimum(scatter, 2 * typical * early)
        misfit = max(misfit, min(_LEAST_MISFIT, 3 * typical), 1e-5)
        outlying = 1 + (left / _OUTLIER) ** 2 / (white**2 + (misfit * early) ** 2)
        return np.sqrt((white**2 + crowding * (misfit * early) ** 2) * outlying), misfit

    widest, *others = (
        _with_unknown_start(prior, unknown_sum / units.summed)
        for prior in (FOR_ERRORS if is_error else FOR_LOSSES)
    )
    mode = _mode(widest, residuals, np.hypot(scatter, 0.005 * early), None, _FIRST_LOOK)
    for _ in range(3):
        stderr, misfit = errors(residuals(Parameters(*mode.best)))
        mode = _mode(widest, residuals, stderr, mode.best)
    modes = [mode]
    for prior in others:
        rival = _mode(prior, residuals, stderr, None, _FIRST_LOOK)
        # Under a prior that is far off, the search would crawl on to a mode that has no weight.
        if rival.log_evidence > mode.log_evidence - _HOPELESS:
            modes.append(_mode(prior, residuals, stderr, rival.best))
    modes.sort(key=lambda mode: -mode.log_evidence)
    law = Parameters(*modes[0].best)
    left, states = residuals(law), [state(law, path) for path in paths]
    each = np.split(np.arange(left.size), np.cumsum(lengths)[:-1])
    return Posterior(
        modes=tuple(modes),
        units=units,
        is_error=is_error,
        residuals=tuple(left[bins] for bins in each),
        misfit=misfit,
        misfits=tuple(unexplained(left, bins)[1] for bins in each),
        scatter=min(max(own.scatter for own in runs), 2 * math.sqrt(np.mean(left**2 * counts))),
        earliest=min(float(sums[0]) for sums in summed) / 30,
        seen=State(*(np.hstack(column) for column in zip(*states, strict=True))),
        least_noise=min(float(at.noise[at.noise.argmax() :].min()) for at in states),
    )


def _with_unknown_start(prior: Prior, uncertainty: float) -> Prior:
    mean, deviation = prior.moments.head_start
    moments = prior.moments._replace(head_start=(mean, math.hypot(deviation, uncertainty)))
    return prior._replace(moments=moments)


def _mode(
    prior: Prior,
    residuals: Callable[[Parameters], Floats],
    stderr: Floats,
    start: Floats | None,
    evaluations: int = _MOST_EVALUATIONS,
) -> Mode:
    mean, deviation = np.transpose(prior.moments)
    low, high = np.transpose(LIMITS)
    progress = Parameters._fields.index("log_progress")

    def scaled(x: Floats) -> Floats:
        shift = np.multiply(prior.with_progress, min(x[progress] - mean[progress], 0))
        return np.append(residuals(Parameters(*x)) / stderr, (x - mean - shift) / deviation)

    def jacobian(x: Floats) -> Floats:
        own = np.eye(mean.size)
        own[:, progress] -= np.multiply(prior.with_progress, x[progress] < mean[progress])
        of_residuals = _with_jacobian(residuals, x)[1]
        return np.vstack([of_residuals / stderr[:, None], own / deviation[:, None]])

    start = np.clip(mean, low + 1e-2, high - 1e-2) if start is None else start
    found = least_squares(
        scaled, start, jacobian, (low, high), x_scale=deviation, ftol=1e-5, max_nfev=evaluations
    )
    _, singular, axes = np.linalg.svd(found.jac * deviation, full_matrices=False)
    root = deviation[:, None] * axes.T / singular
    # Laplace's approximation: the fit's cost, and how much of the prior's volume it gave up.
    evidence = math.log(prior.weight) - found.cost - np.log(singular).sum()
    return Mode(prior, found.x, root @ root.T, float(evidence))


def _with_jacobian(function: Callable[[Parameters], Floats], x: Floats) -> tuple[Floats, Floats]:
    """A function's values, and their derivative by each parameter in the columns."""
    nudged = x + _NUDGE * np.eye(x.size + 1, x.size, k=-1)
    values = function(Parameters(*nudged.T[:, :, None]))
    return values[0], (values[1:] - values[0]).T / _NUDGE
