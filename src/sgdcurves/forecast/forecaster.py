"""The schedule law for a set of runs: whether it describes them, and what it predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import FEWEST_POINTS, NORMAL_95, Run, best_step
from sgdcurves.forecast.posterior import Bins, Posterior, fit_law, late_bins
from sgdcurves.forecast.rates import SMALLEST, Rates, running_sum
from sgdcurves.forecast.schedule_law import Trajectory, parts, state

_KEPT = 2 / 3  # the share of a run's steps that its back-test sees
_SURPRISE, _MOST_WIDENING = 1.5, 4.0
_MOST_INTERVALS = 1000  # a longer curve's interval is interpolated
_MOST_MISFIT, _LEAST_DEPARTURE, _LEAST_RISE = 0.03, 0.02, 0.01
_CLOSE, _WORSE_TOGETHER = 0.003, 3.0
_SAME_PEAK = math.log(1.5)
_FEWEST_SIZES, _LEAST_SIZE_RATIO = 3, 2.0

_KNOTS, _BETWEEN = 40, 6
_FIRST_RAMP = 0.01  # the share of the steps left in which the rate may go back to its cap
_NUDGE = 1e-6


class PoorFit(InputError):
    """The schedule law does not describe the logged values."""


@dataclass(frozen=True)
class Forecaster:
    """The law is fitted when it is first needed.

    Attributes:
        runs: Each has its warm-up. The one that goes on is the last.
        rates: Theirs, from step 0.
        unknown_sum: The standard deviation of the rate that was summed before the logs begin.
    """

    runs: tuple[Run, ...]
    rates: tuple[Rates, ...]
    unknown_sum: float
    _fits: dict[tuple[int, ...], Posterior] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, runs: Sequence[Run], notes: list[str]) -> "Forecaster":
        """A warm-up that is not given is the one that the rates show, or else unknown."""
        if len({run.kind for run in runs}) > 1:
            names = ", ".join(dict.fromkeys(repr(run.curve.name) for run in runs))
            raise InputError(f"the runs mix errors and losses ({names}); read one metric from each")
        logged = [_rates_of(run) for run in runs]
        shown = {
            run: rates.from_start(np.inf).warmup
            for run, rates in zip(runs, logged, strict=True)
            if rates.shows_warmup
        }
        first, unknown_sum = min(logged, key=lambda rates: rates.step[0]), 0.0
        if not shown and runs[-1].warmup is None:
            # It took anything from none of the steps before the first to all of them.
            unknown_sum = first.step[0] * first.lr[0] / 4
            if first.step[0] > 0.03 * runs[-1].last:
                notes.append(
                    f"The rates begin at step {first.step[0]:g}. Before it, a warm-up of unknown "
                    "length and then a steady rate are assumed; give warmup, or the whole schedule."
                )
        whole = {}
        for run, rates in zip(runs, logged, strict=True):
            nearest = min([*shown][::-1], key=lambda own: abs(own.size - run.size), default=run)
            usual = shown.get(run, shown.get(nearest, first.step[0] / 2))
            warmup = float(usual) if run.warmup is None else run.warmup
            whole[replace(run, warmup=warmup)] = from_start = rates.from_start(warmup)
            if np.count_nonzero(from_start.summed(run.step)) < FEWEST_POINTS:
                raise InputError(
                    "the rate is zero until the log's last few points; train for longer, or fit "
                    "without a rate with --lr-column none"
                )
        return cls(tuple(whole), tuple(whole.values()), float(unknown_sum))

    @property
    def own(self) -> Run:
        """The run that goes on."""
        return self.runs[-1]

    @property
    def is_error(self) -> bool:
        return self.own.kind == "error"

    @property
    def past(self) -> Rates:
        return self.rates[-1].up_to(self.own.last)

    @property
    def peaks(self) -> list[float]:
        """Each run's highest rate so far."""
        pairs = zip(self.runs, self.rates, strict=True)
        return [float(rates.up_to(run.last).lr.max()) for run, rates in pairs]

    @property
    def own_peaks(self) -> list[float]:
        """Those of the runs with the last one's size and batch, in rising order."""
        pairs, own = zip(self.runs, self.peaks, strict=True), (self.own.size, self.own.batch)
        return sorted({peak for run, peak in pairs if (run.size, run.batch) == own})

    def warming_up(self, peak: float) -> Rates:
        """The rates of a new run, until they reach the peak."""
        return Rates(np.zeros(1), np.array([peak])).from_start(self.own.warmup or 0.0)

    @cached_property
    def bins(self) -> tuple[Bins, ...]:
        return tuple(map(late_bins, self.runs, self.rates))

    @property
    def posterior(self) -> Posterior:
        return self._fitted_to(tuple(range(len(self.runs))))

    @property
    def hidden_from(self) -> int:
        """The first bin of the last run that the back-test does not see."""
        step = self.bins[-1].step
        return int(np.clip(np.searchsorted(step, _KEPT * step[-1]), step.size // 2, step.size - 1))

    @cached_property
    def backtest(self) -> tuple[float, float]:
        """The error in predicting the last run's end, and that over the error that was expected."""
        *others, own = self.bins
        end = self.hidden_from
        early = fit_law([*others, own.before(end)], self.is_error, self.unknown_sum)
        run = early.units.trajectory(own.rates, own.step[end:], own.run.size, own.run.batch)
        error = math.sqrt(np.mean(np.log(early.parts(run).total / own.value[end:]) ** 2))
        return error, error / math.sqrt(np.mean(early.uncertainty(run) ** 2))

    @property
    def rise(self) -> float:
        """How far the last run ends above its lowest, unless scatter or the rate explains it."""
        own = self.bins[-1]
        counts = np.convolve(own.counts, np.ones(3), "valid")
        levels = np.log(np.convolve(own.counts * own.value, np.ones(3), "valid") / counts)
        stderr = own.scatter / np.sqrt(counts)
        lowest = int(np.argmin(levels + stderr))
        above = min(levels[-1], math.log(np.median(own.value[-3:]))) - levels[lowest]
        rates = own.rates(own.step[lowest:])
        is_clear = above > max(4 * math.hypot(stderr[lowest], stderr[-1]), _LEAST_RISE)
        return float(above) if is_clear and rates[-1] <= 1.1 * rates[:3].min() else 0.0

    def check_fit(self) -> None:
        """An interval from a law that does not fit would be narrow and wrong."""
        posterior, own = self.posterior, self.bins[-1]
        departure = float(np.average(posterior.residuals[-1][-2:], weights=own.counts[-2:]))
        expected = math.hypot(own.scatter / math.sqrt(own.counts[-2:].sum()), posterior.misfit)
        misfit, worst = max(zip(posterior.misfits, (run.name for run in self.runs), strict=True))
        if self.rise:
            fault = (
                f"the curve ends {self.rise:.1%} above its lowest, so the run overfits or "
                f"diverges; {best_step(self.own)}. Stop there, or cut the log there"
            )
        elif misfit > _MOST_MISFIT:
            fault = (
                f"it is {misfit:.1%} off {worst if len(self.runs) > 1 else 'the values'} beyond "
                "their scatter, as with a training loss that drops at each epoch, a rate too high "
                "to learn at, or runs of different models. Fit a validation loss, without such runs"
            )
        elif abs(departure) > max(4 * expected, _LEAST_DEPARTURE):
            fault = (
                f"the last values lie {abs(departure):.1%} {'above' if departure > 0 else 'below'} "
                "it, so the run has just changed course. Fit again when more of it is logged"
            )
        else:
            return
        raise PoorFit(f"the schedule law does not fit, and gives no forecast: {fault}")

    def check_ladder(self) -> None:
        """A floor and a power of the size take three sizes to fix."""
        sizes = np.unique([run.size for run in self.runs])
        # Sizes that differ by a few percent tell no more than one does.
        count = 1 + np.count_nonzero(sizes[1:] > 1.1 * sizes[:-1])
        if count < _FEWEST_SIZES or sizes[-1] < _LEAST_SIZE_RATIO * sizes[0]:
            raise InputError(
                f"the ladder is too short to predict another size: that takes {_FEWEST_SIZES} "
                f"sizes over a factor of {_LEAST_SIZE_RATIO:g} or more, and it has {count} over a "
                f"factor of {sizes[-1] / sizes[0]:.3g}; add runs of other sizes, with their size"
            )

    def disagreement(self) -> str | None:
        """A warning, unless the runs fit together about as well as each does alone."""

        def late_errors(posterior: Posterior) -> Floats:
            return np.array([np.abs(own[own.size // 4 :]).mean() for own in posterior.residuals])

        together = late_errors(self.posterior)
        # Across sizes the law is rougher, and the interval allows for that.
        if together.max() < _CLOSE * (1 if np.ptp(self.posterior.seen.size) == 0 else 4):
            return None
        alone = np.median([late_errors(self._fitted_to((i,))) for i in range(len(self.runs))])
        if together.mean() <= _WORSE_TOGETHER * alone:
            return None
        each = ", ".join(f"{run.name} by {together[i]:.2%}" for i, run in enumerate(self.runs))
        return (
            f"The runs do not fit one law together: it misses {each}, against {alone:.2%} for a "
            "run alone. Check that they share their data, and give size and batch if those differ."
        )

    def trajectory(self, rates: Rates, step: Floats, like: Run | None = None) -> Trajectory:
        """`like` has the size and the batch, which are by default the last run's."""
        like = like or self.own
        return self.posterior.units.trajectory(rates, step, like.size, like.batch)

    def along(self, rates: Rates, step: Floats, like: Run | None = None) -> xr.Dataset:
        """`forecast`, its 90% interval, its three parts and the rate, on rising steps."""
        whole = self.trajectory(rates, step, like)
        found = self.posterior.parts(whole)
        some = np.unique(np.linspace(0, step.size - 1, _MOST_INTERVALS).round().astype(int))
        uncertainty = self.posterior.uncertainty(self.trajectory(rates, step[some], like))
        widening = np.clip(self.backtest[1] / _SURPRISE, 1, _MOST_WIDENING)
        uncertainty *= widening
        if alike := self._at_the_peak_of(rates):
            run = like or self.own
            path = alike.units.trajectory(rates, step[some], run.size, run.batch)
            apart = np.log(alike.parts(path).total / found.total[some])
            uncertainty = np.hypot(np.maximum(uncertainty, alike.uncertainty(path)), apart)
        half = NORMAL_95 * np.interp(step, step[some], uncertainty)
        width, as_logged = np.exp(np.minimum(half, 50)), self.own.as_logged
        floor, without_noise, value = as_logged(np.cumsum(found, axis=0))
        low = found.total / width
        if self.is_error:
            low = np.minimum(low, self.posterior.if_all_is_noise(whole))
        columns = {
            "forecast": value,
            "low": np.minimum(as_logged(low), value / width),
            "high": as_logged(found.total * width),
            "lr": rates(step),
            "floor": floor,
            "progress": without_noise - floor,
            "noise": value - without_noise,
        }
        return xr.Dataset({name: ("step", part) for name, part in columns.items()}, {"step": step})

    def _at_the_peak_of(self, rates: Rates) -> Posterior | None:
        """In a sweep of one model's peak rate, the law of the runs nearest to this peak alone.

        A higher rate buys less progress than its sum says, so one law for all the peaks is
        rougher than its own posterior knows. The interval allows for both, and their difference.
        """
        if len({(run.size, run.batch) for run in self.runs}) > 1:
            return None
        peaks = np.log(self.peaks)
        nearest = peaks[np.abs(peaks - np.log(max(rates.lr.max(), SMALLEST))).argmin()]
        alike = tuple(np.flatnonzero(np.abs(peaks - nearest) < _SAME_PEAK).tolist())
        return None if len(alike) == len(self.runs) else self._fitted_to(alike)

    def _fitted_to(self, places: tuple[int, ...]) -> Posterior:
        if places not in self._fits:
            bins = [self.bins[place] for place in places]
            self._fits[places] = fit_law(bins, self.is_error, self.unknown_sum)
        return self._fits[places]

    def part_intervals(self) -> dict[str, tuple[float, float]]:
        """The 90% intervals of the parts of the last run's last value, as `along` has them."""
        now, as_logged = self.trajectory(self.past, self.own.step[-1:]), self.own.as_logged
        floor, progress, _ = (part.item() for part in self.posterior.parts(now))
        below = {"progress": floor, "noise": floor + progress}
        found = {}
        for name, ends in self.posterior.part_intervals(now).items():
            base = as_logged(below[name]) if name in below else 0
            low, high = (as_logged(below.get(name, 0) + np.array(ends)) - base).tolist()
            found[name] = low, high
        return found

    def parameters(self) -> dict[str, float]:
        """The law in the log's own units, at the last run's size and batch."""
        law, units = self.posterior.law, self.posterior.units
        size, root = self.own.size / units.size, math.sqrt(self.own.batch / units.batch)
        rate, summed, q = units.rate * root, units.summed / root, law.q_over_p * law.p
        floor, gain = units.value * law.floor, law.size_share * size**-law.alpha
        noise = units.value * np.exp(law.log_noise) * size**law.gamma * summed**q
        found = {
            "L0": floor * (1 - law.size_share + gain),
            "A": units.value * np.exp(law.log_progress) * size**-law.beta * summed**law.p,
            "B": noise * rate ** -(law.m / 2 if self.is_error else law.m),
            "p": law.p,
            "q": q,
            "r": law.r,
            "lambda": np.exp(law.log_relaxation) * summed ** (law.r - 1),
            "s": law.s,
            "m": law.m,
            "H0": law.head_start * summed,
        }
        if np.ptp(self.posterior.seen.size):
            found |= {"E": floor * (1 - law.size_share), "a": floor * gain}
            found |= {name: getattr(law, name) for name in ("alpha", "beta", "gamma")}
        return {name: float(number) for name, number in found.items()}

    def best_rates(self, past: Rates, until: float) -> Rates:
        """`past`, and then the best rates that never rise once they have begun at the cap or below.

        Left free, the rate would swing between the cap and zero, because η^m is concave. No log
        supports the law there.
        """
        posterior, start, cap = self.posterior, past.step[-1], self.own_peaks[-1]
        law, units = posterior.law, posterior.units
        size, root = self.own.size / units.size, math.sqrt(self.own.batch / units.batch)
        # The last steps matter most, so they get the most knots.
        shares = 1 - (1 - _FIRST_RAMP) * np.linspace(1, 0, _KNOTS) ** 1.7
        knots = np.append(start, until - (1 - shares) * (until - start))
        places = np.arange(1, _KNOTS * _BETWEEN + 1) / _BETWEEN
        fine = np.interp(places, np.arange(_KNOTS + 1), knots)
        spread = np.array([np.interp(fine, knots, row) for row in np.eye(_KNOTS + 1)])
        before = past.grid(past.step[-1:])

        def rates(kept: Floats) -> Floats:
            """Each knot keeps a share of the rate at the one before."""
            return np.insert(cap * np.cumprod(kept, axis=-1), 0, past.lr[-1], axis=-1)

        def ends(kept: Floats) -> Floats:
            ahead = rates(kept) @ spread
            summed = running_sum(np.append(start, fine), np.insert(ahead, 0, past.lr[-1], axis=-1))
            known, rows = past.summed(before), (len(kept), 1)
            rate = np.hstack([np.tile(past(before), rows), ahead])
            summed = np.hstack([np.tile(known, rows), known[-1] + summed[:, 1:]])
            run = Trajectory(rate / root / units.rate, summed * root / units.summed, -1, size)
            found = parts(law, state(law, run, posterior.earliest), self.is_error)
            return np.log(found.progress + found.noise)

        def end_and_gradient(kept: Floats) -> tuple[float, Floats]:
            values = ends(kept + _NUDGE * np.eye(_KNOTS + 1, _KNOTS, k=-1))
            return float(values[0]), (values[1:] - values[0]) / _NUDGE

        cooldowns = np.array(
            [
                np.clip((1 - shares) / length, 1e-3, 1) ** power
                for length in (1e-9, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
                for power in (1, 2)
            ]
        )
        starts = cooldowns / np.insert(cooldowns[:, :-1], 0, 1, axis=1)
        found = minimize(
            end_and_gradient,
            starts[ends(starts).argmin()],
            jac=True,
            method="L-BFGS-B",
            bounds=[(1e-3, 1)] * _KNOTS,
            options={"maxiter": 150, "ftol": 1e-8},
        )
        return past.then(Rates(knots, rates(found.x)))


def _rates_of(run: Run) -> Rates:
    if run.rates is None:
        raise InputError(
            f"{run.name} has no learning rate, and runs are fitted together by their rates; name "
            "its column with --lr-column, or give the curve a coordinate lr"
        )
    return run.rates
