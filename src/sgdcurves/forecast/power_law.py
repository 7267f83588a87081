"""The fit for a run whose rate is unknown or constant: a power law in the step.

The constants were set on the tuning curves of benchmarks/forecasts.py, and on no others.

The factors were set on the tuning curves of benchmarks/forecasts.py, and on no others.
"""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from sgdcurves.arrays import Floats
from sgdcurves.forecast.curve import Points, binned, line, local_slope
from sgdcurves.forecast.result import Fit

_PATH_POINTS = 21

LAST_VALUE, POWER, POWER_AND_FLOOR = ("last value", "power law", "power law and floor")
_LEAST_EXPONENT, MOST_EXPONENT = 0.02, 4.0
_LEAST_FLOOR = 1e-3  # as a share of the last value
_ROUNDING = 1e-9
_GRID, _ZOOMS = 24, 5

DECADE = math.log(10)
_WINDOWS = tuple(math.log(ratio) for ratio in (3, 10, 30, 100, 1000))
_FEWEST = {LAST_VALUE: 1, POWER: 4, POWER_AND_FLOOR: 5}
_HIDDEN_SHARES = (0.25, 0.5, 0.75, 1.0)
_TIE = 1.2
# Most real curves have a floor, and a back-test can barely see one that is only now showing.
_FLOOR_DISCOUNT = 0.7
_EXACT = 1e-6  # a smaller miss than this is rounding

_NORMAL_95 = 1.645
_DRIFT = 0.01  # even a curve without noise only tends to its exponent
_RIVALS_BELOW, _RIVALS_ABOVE = 1.2, 0.8
_UNFORESEEN_BELOW, _UNFORESEEN_ABOVE = 0.05, 0.1  # a decade

_LEVEL = 0.03  # a slope of this size changes the value by 7% in a decade
_LEAST_SPAN, _MOST_MISS, _STEEPER, _FLOOR_GAIN = math.log(5), 0.15, 1.25, 1.5


def fit_by_steps(curve: xr.DataArray, until: float, notes: list[str]) -> Fit:
    last = float(curve.step[-1])
    points = binned(curve, notes)
    tried = trials(points)
    best = winner(tried)
    name, evidence = regime(points, tried, best)
    if until > 10.5 * last:
        notes.append(
            f"The forecast is for {until / last:.3g} times the last step. The intervals are "
            "calibrated for ten times."
        )
    exponent, exponent_interval = exponent_with_interval(points, tried, best)
    path = _path(points, tried, best, last, until, name == "transient")
    if curve.name == "error" and curve.max() <= 1:
        path["high"] = path.high.clip(max=1)
    return Fit(
        exponent=exponent,
        exponent_interval=exponent_interval,
        floor=best.shape.floor,
        regime=name,
        forecast=float(path.forecast[-1]),
        forecast_interval=(float(path.low[-1]), float(path.high[-1])),
        until=until,
        form=best.shape.form,
        window=(last * math.exp(best.time[0]), last),
        backtest={
            form: min(trial.miss for trial in tried if trial.form == form)
            for form in (POWER, POWER_AND_FLOOR, LAST_VALUE)
        },
        notes=(evidence, *notes),
        curve=curve,
        local_slope=local_slope(points, last),
        path=path,
    )


class Shape(NamedTuple):
    """excess · exp(−exponent · time) + floor, where time is the log of step over last step."""

    excess: float
    exponent: float
    floor: float

    @property
    def form(self) -> str:
        return LAST_VALUE if not self.exponent else POWER_AND_FLOOR if self.floor else POWER

    def __call__(self, time: Floats | float) -> Floats:
        return self.excess * np.exp(np.minimum(-self.exponent * time, 200)) + self.floor


class Trial(NamedTuple):
    """One form on one window: its fit to the end of the curve, and its miss in the back-tests."""

    form: str
    time: Floats
    values: Floats
    shape: Shape
    miss: float

    @property
    def score(self) -> float:
        return self.miss * (_FLOOR_DISCOUNT if self.form == POWER_AND_FLOOR else 1)


def _path(
    points: Points, tried: list[Trial], best: Trial, last: float, until: float, is_transient: bool
) -> xr.Dataset:
    start = last * math.exp(best.time[0])
    parts = np.geomspace(start, last, _PATH_POINTS), np.geomspace(last, until, _PATH_POINTS)
    steps = np.unique(np.clip(np.concatenate(parts), start, until))
    time = np.log(steps / last)
    low, high = np.transpose(
        [
            forecast_interval(points, tried, best, t, is_transient) if t >= 0 else (np.nan, np.nan)
            for t in time
        ]
    )
    columns = {"forecast": best.shape(time), "low": low, "high": high}
    return xr.Dataset({name: ("step", column) for name, column in columns.items()}, {"step": steps})


def fitted(form: str, time: Floats, values: Floats) -> Shape:
    """The best shape of this form, or of a simpler one if the values show no floor or no fall."""
    exponent = 0 if form == LAST_VALUE else min(-line(time, np.log(values)).slope, MOST_EXPONENT)
    if exponent < _ROUNDING:
        return Shape(0.0, 0.0, float(values[-1]))
    power = Shape(float(np.exp(np.mean(np.log(values) + exponent * time))), exponent, 0.0)
    if form == POWER:
        return power
    floored = _with_floor(time, values)
    return power if floored is None else floored


def exponent_stderr(shape: Shape, time: Floats, values: Floats) -> float:
    """The standard error of a fitted exponent, from the scatter about the shape."""
    if not shape.floor:
        return line(time, np.log(values)).stderr
    model = shape(time)
    power = (model - shape.floor) / model
    others, own = np.column_stack([power, shape.floor / model]), time * power
    apart = own - others @ np.linalg.lstsq(others, own)[0]
    misses = np.log(values / model)
    return float(np.sqrt(misses @ misses / (time.size - 3) / max(apart @ apart, 1e-100)))


def _with_floor(time: Floats, values: Floats) -> Shape | None:
    """At each exponent the rest is linear, so a narrowing grid of exponents finds the best."""
    low, high, level = _LEAST_EXPONENT, MOST_EXPONENT, 1 / values
    for _ in range(_ZOOMS):
        exponents = low * (high / low) ** (np.arange(_GRID) / (_GRID - 1))
        power = np.exp(-np.outer(exponents, time - time[0])) * level
        share = power @ level / (level @ level)
        apart = power - np.outer(share, level)
        excess = apart.sum(axis=1) / np.maximum((apart**2).sum(axis=1), 1e-300)
        floor = level.sum() / (level @ level) - excess * share
        misses = ((excess[:, None] * power + np.outer(floor, level) - 1) ** 2).sum(axis=1)
        best = int(misses.argmin())
        low, high = exponents[max(best - 1, 0)], exponents[min(best + 1, _GRID - 1)]
    if excess[best] <= 0 or floor[best] < _LEAST_FLOOR * values[-1]:
        return None
    at_end = excess[best] * np.exp(exponents[best] * time[0])
    return Shape(float(at_end), float(exponents[best]), float(floor[best]))


def trials(points: Points) -> list[Trial]:
    """Hide up to the last decade, or half of the curve, and let each candidate predict it."""
    time, values, _ = points
    reach = min(DECADE, (time[-1] - time[0]) / 2, time[-1] - time[4])
    starts = time[-1] - reach * np.array(_HIDDEN_SHARES)
    ends = np.minimum(np.searchsorted(time, starts + 1e-9), time.size - 1)

    def trial(form: str, span: float) -> Trial:
        misses = []
        for end in ends:
            past = fitted(form, *points.last(span, _FEWEST[form], end))
            predicted = np.maximum(past(time[end:]), 1e-300)
            misses.append(np.sqrt(np.mean(np.log(predicted / values[end:]) ** 2)))
        window = points.last(span, _FEWEST[form])
        shape = fitted(form, *window)
        used = window if shape.exponent else points.last(0.0, 1)
        return Trial(form, *used, shape, float(np.mean(misses)) + _EXACT)

    fits = [trial(form, span) for form in (POWER, POWER_AND_FLOOR) for span in _WINDOWS]
    return [trial(LAST_VALUE, 0.0), *fits]


def votes(tried: list[Trial]) -> Floats:
    """Each trial's weight: the inverse of its squared score. They sum to one."""
    weights = np.array([trial.score for trial in tried]) ** -2.0
    return weights / weights.sum()


def log_forecasts(tried: list[Trial], time: float) -> Floats:
    return np.log(np.maximum([trial.shape(time) for trial in tried], 1e-300))


def winner(tried: list[Trial]) -> Trial:
    """The least score. In a near tie, the trial whose forecast the others most agree with."""
    ahead = log_forecasts(tried, DECADE)
    distance = np.round(np.abs(ahead - votes(tried) @ ahead), 9)
    least = min(trial.score for trial in tried)
    close = [i for i, trial in enumerate(tried) if trial.score <= _TIE * least]
    return tried[min(close, key=distance.__getitem__)]


def forecast_interval(
    points: Points, tried: list[Trial], best: Trial, time: float, is_transient: bool
) -> tuple[float, float]:
    """Where the value that is logged at this time will lie."""
    ahead, now = log_forecasts([best], time)[0], log_forecasts([best], 0.0)[0]
    rivals = math.sqrt(votes(tried) @ (log_forecasts(tried, time) - ahead) ** 2)
    decades, slope = time / DECADE, points.slope().slope
    always = _NORMAL_95 * points.noise, best.miss * max(decades, 0.5)
    # A curve that is bending down may bend further.
    bend = max(points.earlier_slope().slope - slope, 0) * decades
    below = math.hypot(*always, _RIVALS_BELOW * rivals, _UNFORESEEN_BELOW * decades, bend)
    # A fall may end at a floor that has not shown yet, the likelier the shorter the history.
    fall = (now - ahead) / max(-points.time[0] / DECADE, 1)
    rise = max(slope, 0) * time
    above = math.hypot(*always, _RIVALS_ABOVE * rivals, _UNFORESEEN_ABOVE * decades, fall, rise)
    if is_transient:
        # Its slope is no guide: the fall may as well stop at once, or go twice as far.
        unknown = max(now - ahead, -slope * time)
        below, above = math.hypot(below, unknown), math.hypot(above, unknown)
    return math.exp(ahead - below), math.exp(min(ahead + above, 700))


def exponent_with_interval(
    points: Points, tried: list[Trial], best: Trial
) -> tuple[float, tuple[float, float]]:
    """Where no power was chosen, the exponent is the late slope with its sign turned."""
    if best.shape.form == LAST_VALUE:
        slope, stderr = points.slope()
        half = float(stdtrit(3, 0.95)) * stderr
        return 0.0 - slope, (-slope - half, -slope + half)
    powers = [trial for trial in tried if trial.form != LAST_VALUE]
    exponent = best.shape.exponent
    rivals = votes(powers) @ np.square([trial.shape.exponent - exponent for trial in powers])
    scatter = stdtrit(best.time.size - 3, 0.95) * exponent_stderr(
        best.shape, best.time, best.values
    )
    half = math.hypot(math.sqrt(rivals), scatter, _DRIFT * exponent)
    return exponent, (max(exponent - half, 0.0), min(exponent + half, MOST_EXPONENT))


def regime(points: Points, tried: list[Trial], best: Trial) -> tuple[str, str]:
    """The regime's name, and a sentence or two on why and what follows."""
    slope, stderr = points.slope()
    seen = f"The slope at the end is {slope:+.3f} ± {stderr:.3f}"
    if slope - 2.5 * stderr > _LEVEL / 2:
        return "rising", (
            f"{seen}: the run overfits or diverges, or this is an accuracy (see --accuracy). No "
            "falling law applies, so do not rely on the forecast."
        )
    if abs(slope) < _LEVEL and stderr < _LEVEL:
        if points.values.max() < 1.05 * points.values[-1]:
            return "floor", f"{seen}, and the curve never fell: it may be yet to start."
        return "floor", f"{seen}: more steps of the same kind will gain little."
    if -points.time[0] < _LEAST_SPAN:
        ratio = math.exp(-points.time[0])
        return "unclear", f"The steps span a factor of {ratio:.2g}, too little to tell a law."
    if slope + 2 * stderr > 0:
        return "unclear", f"{seen}: the noise hides whether the curve still falls."
    before = points.earlier_slope()
    if slope < min(_STEEPER * before.slope, before.slope - 3 * math.hypot(stderr, before.stderr)):
        return "transient", (
            f"{seen}, and was {before.slope:+.3f} just before: the curve is still bending down, as "
            "it does early on or under a decaying rate. Its late exponent has not shown yet, so do "
            "not rely on the forecast. Its interval is widened to match."
        )
    if best.shape.form == LAST_VALUE or best.miss > _MOST_MISS:
        return "unclear", f"{seen}, but no law predicted the end of the curve well from its past."
    plain = min(trial.miss for trial in tried if trial.form == POWER)
    if not best.shape.floor:
        return "power law", f"{seen}, and no floor shows yet."
    if plain < _FLOOR_GAIN * best.miss:
        return (
            "power law",
            f"{seen}. The floor is in uncertainty: a law without one does about as well.",
        )
    left = best.shape.excess / (best.shape.excess + best.shape.floor)
    return "nearing a floor", f"{seen} and flattening; {left:.0%} of the value is above the floor."
