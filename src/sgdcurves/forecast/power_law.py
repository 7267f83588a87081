"""The forecast for a run whose rate is unknown or constant: one posterior over power laws.

With x the step over the last step, over the last factor of ten in steps,

    log value = c + log(f + (1 − f)·((x + x₀)/(1 + x₀))^(−p)) + a random walk in log x + noise

The walk makes a forecast go on from where the curve is. The constants are empirical, and
benchmarks/forecasts.py measures the error and the coverage that they give.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import ndtr, ndtri, softmax

from sgdcurves.arrays import Floats
from sgdcurves.forecast.curve import FEWEST_POINTS, Run, best_step, spikes
from sgdcurves.forecast.rates import SMALLEST

LAST_VALUE, POWER, POWER_AND_FLOOR = "last value", "power law", "power law and floor"
DECADE = math.log(10)

_BINS_PER_DECADE, _FEWEST_BINS = 39, 24
_LEAST_SPIKE = 0.2

# The prior. Each family frees some of p, f and x₀, holds the rest at zero, and has a weight.
_FAMILIES: dict[tuple[int, ...], float] = {
    (1, 0, 0): 0.12,
    (1, 0, 1): 0.02,
    (1, 1, 0): 0.3,
    (1, 1, 1): 0.56,
}
_TYPICAL_EXPONENT, _EXPONENT_WIDTH, _MOST_OFFSET = 0.5, 0.7, 0.3
_NOISES, _WALKS_OVER_NOISE = np.geomspace(1e-6, 2, 30), np.geomspace(0.1, 100, 7)
_SAMPLES, _DRAWS = 384, 2048
# The law's own error: a share of the fall that it predicts, and so much a decade.
_SHARE_OF_FALL, _DRIFT = 0.2, 0.03
_FALSE_FLOOR = 0.5  # the share of what a floor takes from the fall that may come all the same
_EXPONENT_DRIFT = 0.01  # even a curve without noise only tends to its exponent

_LATE = math.log(3)  # the stretch of time that counts as the end of the curve
_LEVEL = 0.03  # a slope of this size changes the value by 7% in a decade
_LEAST_SPAN, _MOST_ERROR, _STEEPER = math.log(5), 0.15, 1.25


class Points(NamedTuple):
    """A curve in bins of log step, so that the many late values of an even log do not outvote all.

    Attributes:
        time: The log of each bin's step over the last step.
        logs: The log of its mean value.
        counts: How many values it holds.
    """

    time: Floats
    logs: Floats
    counts: Floats

    def before(self, end: int | None) -> "Points":
        return Points(*(column[:end] for column in self))

    def last(self, span: float, fewest: int) -> "Points":
        count = max(int(np.count_nonzero(self.time >= self.time[-1] - span - 1e-9)), fewest)
        return Points(*(column[-count:] for column in self))

    def slope(self) -> tuple[float, float]:
        """The slope on logarithmic axes at the end, and its standard error."""
        time, logs, _ = self.last(_LATE, 5)
        x, y = time - time.mean(), logs - logs.mean()
        slope = x @ y / (x @ x)
        return float(slope), math.sqrt(np.sum((y - slope * x) ** 2) / (x.size - 2) / (x @ x))


def binned(run: Run, notes: list[str]) -> Points:
    steps, values = run.step, run.value
    spiking = spikes(steps, np.maximum(values, values[values > 0].min()), _LEAST_SPIKE)
    if spiking.any() and (~spiking).sum() >= FEWEST_POINTS:
        notes.append(
            f"Spikes are left out: {spiking.sum():,} of the values, the first at step "
            f"{steps[spiking][0]:g}."
        )
        steps, values = steps[~spiking], values[~spiking]
    time = np.log(steps / run.last)
    width = min(DECADE / _BINS_PER_DECADE, -time[0] / _FEWEST_BINS)
    bins = np.unique(np.ceil(time / width), return_inverse=True)[1]
    if bins[-1] + 1 < FEWEST_POINTS:  # the steps come in a few tight clusters
        bins = np.arange(steps.size) * min(steps.size, _FEWEST_BINS) // steps.size
    counts = np.bincount(bins).astype(float)
    means = np.bincount(bins, values) / counts
    # An error of zero is one too small for the test set to show.
    largest = max(means.max(), SMALLEST**3)  # without its spikes, a curve may be all but zero
    least = max(means[means > 0].min(initial=largest) / 2, SMALLEST * largest)
    if (means < least).any():
        notes.append(f"Values of zero, or next to it, are taken as {least:.3g}.")
    return Points(np.bincount(bins, time) / counts, np.log(np.maximum(means, least)), counts)


def local_slope(points: Points, last: float) -> xr.DataArray:
    pasts = [points.before(end) for end in range(4, points.time.size + 1)]
    middles = [past.last(_LATE, 5).time.mean() for past in pasts]
    slopes = [past.slope()[0] for past in pasts]
    return xr.DataArray(slopes, {"step": last * np.exp(middles)}, name="slope")


class Shape(NamedTuple):
    """p, f and x₀, each a column with a row for each law."""

    exponent: Floats
    floor: Floats
    offset: Floats

    def __call__(self, time: Floats) -> Floats:
        """The log of the value over that at time 0."""
        clock = np.log((np.exp(time) + self.offset) / (1 + self.offset))
        power = np.exp(np.clip(-self.exponent * clock, -300, 300))
        return np.log(self.floor + (1 - self.floor) * power)


def _shape(normals: Floats, family: tuple[int, ...]) -> Shape:
    """The laws of a family, from rows of numbers that are standard normal under the prior."""
    every = np.full((3, len(normals), 1), -np.inf)
    every[np.flatnonzero(family), :, 0] = np.clip(normals.T, -8, 8)
    exponent = _TYPICAL_EXPONENT * np.exp(_EXPONENT_WIDTH * every[0])
    return Shape(exponent, ndtr(every[1]), _MOST_OFFSET * ndtr(every[2]))


@dataclass(frozen=True)
class PowerLaw:
    """Draws from the posterior, each in a row.

    Attributes:
        level: The log of the value at time 0 without its noise, and `level_variance` its variance.
        noise: The standard deviation of the log of one value.
        walk: That of the random walk, over one unit of time.
        start: The time of the first bin that was fitted, and `end` that of the last.
    """

    shape: Shape
    level: Floats
    level_variance: Floats
    noise: Floats
    walk: Floats
    start: float
    end: float

    @property
    def has_floor(self) -> NDArray[np.bool_]:
        return self.shape.floor[:, 0] > 0

    @property
    def form(self) -> str:
        return POWER_AND_FLOOR if self.has_floor.mean() > 0.5 else POWER

    def forecast(self, time: Floats) -> Floats:
        """The median and the 90% interval of the log of a value that will be logged."""
        laws, ahead = self.level + self.shape(time), np.maximum(time - self.end, 0)
        fall = np.median(self.shape(np.array([self.end])) - self.shape(self.end + ahead), axis=0)
        variance = self.level_variance + self.noise**2 + self.walk**2 * ahead
        variance += (_SHARE_OF_FALL * fall) ** 2 + (_DRIFT * ahead / DECADE) ** 2
        off = _normals(_DRAWS, 1) * np.sqrt(variance)
        ends = np.quantile(np.vstack([laws - off, laws + off]), [0.05, 0.95], axis=0)
        return np.vstack([np.clip(np.median(laws, axis=0), *ends), ends])

    def exponent(self) -> tuple[float, tuple[float, float]]:
        """Its median under the likelier form, and its 90% interval under both."""
        best, low, high = self._summary(self.shape.exponent)
        return best, (low - _EXPONENT_DRIFT * best, high + _EXPONENT_DRIFT * best)

    def floor(self) -> tuple[float, float, float]:
        """The same for the floor."""
        return self._summary(np.exp(self.level) * self.shape.floor)

    def _summary(self, draws: Floats) -> tuple[float, float, float]:
        best = float(np.median(draws[self.has_floor == (self.form == POWER_AND_FLOOR)]))
        low, high = np.quantile(draws, [0.05, 0.95]).tolist()
        return best, min(low, best), max(high, best)


def fit_power_law(points: Points) -> PowerLaw:
    """The posterior, by importance sampling of the shapes and a grid of the two noises."""
    time, logs, counts = points.last(DECADE, FEWEST_POINTS)
    # Differences take c out. In this basis they are independent, whatever the two noises are.
    # The law is for late times, so the walk's variance goes as 1/x.
    spans = np.maximum(np.diff(time), 1e-12) * np.exp(np.minimum(time[-1] - time[1:], DECADE))
    differences = np.diff(np.eye(time.size), axis=0) / np.sqrt(spans)[:, None]
    gains, axes = np.linalg.eigh((differences / counts) @ differences.T)
    basis, gains = differences.T @ axes, np.maximum(gains, 0)
    noise = np.repeat(_NOISES, _WALKS_OVER_NOISE.size)[:, None]
    walk = np.outer(_NOISES, _WALKS_OVER_NOISE).reshape(-1, 1)
    variances = noise**2 * gains + walk**2

    found = [_proposals(family, time, logs, basis, variances) for family in _FAMILIES]
    shapes = Shape(*np.concatenate([shape for shape, _ in found], axis=1))
    residuals = logs - shapes(time)
    projected = residuals @ basis
    weights = np.concatenate([weight for _, weight in found])[:, None]
    chances = softmax(weights + _log_likelihood(projected, variances))

    drawn = np.searchsorted(np.cumsum(chances), (np.arange(_DRAWS) + 0.5) / _DRAWS)
    law, cell = np.unravel_index(drawn, chances.shape)
    # The walk is where the last bin is, less what its neighbours tell of that bin's noise.
    own = noise[cell] ** 2 / counts[-1]
    regression = own * basis[-1] / variances[cell]
    level = residuals[law, -1:] - (regression * projected[law]).sum(axis=1, keepdims=True)
    left = own * np.maximum(1 - regression @ basis[-1], 0)[:, None]
    shape = Shape(*(column[law] for column in shapes))
    return PowerLaw(shape, level, left, noise[cell], walk[cell], time[0], time[-1])


def _log_likelihood(projected: Floats, variances: Floats) -> Floats:
    """For each law in the rows, and each pair of noises in the columns."""
    return -(projected**2 @ (1 / variances.T) + np.log(variances).sum(axis=1)) / 2


def _proposals(
    family: tuple[int, ...], time: Floats, logs: Floats, basis: Floats, variances: Floats
) -> tuple[Shape, Floats]:
    """Laws from the prior and from about the best fit, and the logs of their importance weights.

    A curve with little noise fixes its law so well that no draw from the prior comes near it.
    """

    def projected(normals: Floats) -> Floats:
        return (logs - _shape(np.atleast_2d(normals), family)(time)) @ basis

    def scaled(normals: Floats, deviations: Floats) -> Floats:
        return np.append(projected(normals) / deviations, normals)

    wide = _normals(_SAMPLES, sum(family))
    best = wide[_log_likelihood(projected(wide), variances).max(axis=1).argmax()]
    tried: list[int] = []
    # The fit and its noises in turns, until they settle.
    while (cell := int(_log_likelihood(projected(best), variances).argmax())) not in tried:
        tried.append(cell)
        deviations = np.sqrt(variances[cell])
        found = least_squares(scaled, best, method="lm", args=(deviations,), max_nfev=150)
        best = found.x
    root = np.linalg.qr(found.jac).R / 1.5  # a proposal must be wider than its target
    normals = np.vstack([wide, best + np.linalg.solve(root, wide.T).T])
    prior = -(normals**2).sum(axis=1) / 2
    near = np.log(np.abs(np.diag(root))).sum() - (((normals - best) @ root.T) ** 2).sum(axis=1) / 2
    return _shape(normals, family), math.log(_FAMILIES[family]) + prior - np.logaddexp(prior, near)


@cache
def _normals(count: int, dim: int) -> Floats:
    """Evenly spread normal points, from Roberts's additive recurrence, so that no seed matters."""
    ratio = {1: 1.618033988749895, 2: 1.324717957244746, 3: 1.220744084605759}[dim]
    return ndtri((0.5 + np.outer(np.arange(1, count + 1), ratio ** -np.arange(1.0, dim + 1))) % 1)


def backtest(points: Points, start: float) -> dict[str, float]:
    """Each form's typical relative error in predicting the bins from the time `start` on."""
    end = int(np.clip(np.searchsorted(points.time, start), 5, points.time.size - 1))
    law, time = fit_power_law(points.before(end)), points.time[end:]
    laws = law.level + law.shape(time)
    predicted = {
        form: np.median(laws[rows] if rows.any() else laws, axis=0)
        for form, rows in ((POWER, ~law.has_floor), (POWER_AND_FLOOR, law.has_floor))
    }
    predicted[LAST_VALUE] = points.logs[end - 1]
    return {
        form: math.sqrt(np.mean((logs - points.logs[end:]) ** 2))
        for form, logs in predicted.items()
    }


def regime(run: Run, points: Points, law: PowerLaw, error: float) -> tuple[str, str]:
    """The regime's name, and a sentence or two on why. `error` is that of the back-test."""
    slope, stderr = points.slope()
    seen = f"The slope at the end is {slope:+.3f} ± {stderr:.3f}"
    if slope - 2.5 * stderr > _LEVEL / 2:
        return "rising", (
            f"{seen}: the run overfits or diverges, or this is an accuracy (see --accuracy); "
            f"{best_step(run)}."
        )
    if abs(slope) < _LEVEL and stderr < _LEVEL:
        if points.logs.max() < points.logs[-1] + 0.05:
            return "floor", f"{seen}, and the curve never fell: it may be yet to start."
        return "floor", f"{seen}: more steps of the same kind will gain little."
    if -points.time[0] < _LEAST_SPAN:
        ratio = math.exp(-points.time[0])
        return "unclear", f"The steps span a factor of {ratio:.2g}, too little to tell a law."
    if slope + 2 * stderr > 0:
        return "unclear", f"{seen}: the noise hides whether the curve still falls."
    before, its_stderr = points.before(max(int(np.searchsorted(points.time, -_LATE)), 4)).slope()
    if slope < min(_STEEPER * before, before - 3 * math.hypot(stderr, its_stderr)):
        return "transient", (
            f"{seen}, and was {before:+.3f} just before: the curve is still bending down, as it "
            "does early on or under a decaying rate. Its late exponent has not shown yet, and the "
            "interval is widened to match."
        )
    if error > _MOST_ERROR:
        return "unclear", f"{seen}, but no law predicted the end of the curve well from its past."
    if law.floor()[1] > 0:
        return "nearing a floor", f"{seen} and flattening."
    return "power law", f"{seen}, and no floor shows for certain."


def along(points: Points, law: PowerLaw, regime: str, time: Floats) -> Floats:
    """The forecast and the ends of its interval, which is wider where the law does not apply."""
    middle, low, high = law.forecast(time)
    ahead, slope = np.maximum(time, 0), points.slope()[0]
    now = law.forecast(np.zeros(1))[0]
    if regime == "rising":
        # The rise may go on, and faster, or be undone.
        middle = now + np.zeros_like(time)
        high = np.maximum(high, now) + 2 * max(slope, 0) * ahead
        low = np.minimum(low, np.maximum(now - 2 * abs(slope) * ahead, points.logs.min()))
    elif regime == "transient":
        # Its slope is no guide: the fall may as well stop at once, or go twice as far.
        unknown = np.maximum(now - middle, -slope * ahead) * (time > 0)
        low = middle - np.hypot(middle - low, unknown - slope * ahead)
        high = middle + np.hypot(high - middle, now - middle)
    else:
        # A real curve bends less and less, so the floor that it first shows is often too high.
        withheld = np.maximum(middle - now - slope * ahead, 0)
        low = middle - np.hypot(middle - low, _FALSE_FLOOR * withheld)
    return np.exp(np.minimum([middle, np.minimum(low, middle), np.maximum(high, middle)], 700))
