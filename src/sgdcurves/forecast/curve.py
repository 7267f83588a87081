"""A curve made ready for fitting: checked, without spikes, and averaged in bins of log step."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.ndimage import median_filter, percentile_filter

from sgdcurves import checks, schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import rate_names
from sgdcurves.forecast.rates import LARGEST, SMALLEST, Rates, checked_rates
from sgdcurves.results.statistics import mean_and_stderr
from sgdcurves.schedule_text import parse_schedule, read_schedule

_NO_RATE = "name the right column with --lr-column, or fit without a rate with --lr-column none"

_STEPS = ("step", "steps", "iteration", "iter", "epoch")
FEWEST_POINTS = 8
LATE = math.log(3)  # the stretch of time that counts as the end of the curve
_BINS_PER_DECADE, _FEWEST_BINS, _FEWEST_FOR_A_SLOPE = 20, 24, 5
_LEAST_SPIKE = 0.2

_DEVIATIONS = 7.0


def checked_curve(curve: Any, notes: list[str]) -> tuple[xr.DataArray, Rates | None]:
    """The finite values at positive steps, on a rising `step`; and the rates, if it has them."""
    if not isinstance(curve, xr.DataArray):
        raise InputError(
            "fit takes a curve, as from read_log or result.error, or a list of them; "
            f"not {type(curve).__name__}"
        )
    name, attrs = curve.name, dict(curve.attrs)
    if curve.dtype.kind not in "fiu":
        raise InputError(f"the curve must hold numbers, not {curve.dtype}")
    if "seed" in curve.dims:
        curve = mean_and_stderr(_whole_seeds(curve, notes))[0]
    curve = curve.squeeze([dim for dim in curve.dims[:-1] if curve.sizes[dim] == 1])
    clock = curve.dims[0] if curve.ndim == 1 else None
    if clock not in ("step", "alpha") or clock not in curve.coords:
        raise InputError(
            f"the curve must lie on a coordinate step or alpha alone, not on {curve.dims}; "
            "choose one curve with .sel, or name its coordinate step"
        )
    if curve[clock].dtype.kind not in "fiu" or not np.isfinite(curve[clock]).all():
        raise InputError(f"the curve's {clock} must hold finite numbers")
    curve = curve.sortby(clock)
    steps, values = curve[clock].values.astype(float), curve.values.astype(float)
    for index in np.flatnonzero(np.diff(steps) == 0):
        raise InputError(f"{clock} {steps[index]:g} is repeated; keep one value for each")
    if not (finite := np.isfinite(values)).all():
        notes.append(f"Values that are NaN or infinite are left out: {(~finite).sum():,} of them.")
    rates = _logged_rates(curve, steps)
    steps, values = (array[finite & (steps > 0)] for array in (steps, values))
    _check_range(steps, values)
    curve = xr.DataArray(values, {"step": steps}, name=name, attrs={"step_name": clock, **attrs})
    if rates is None:
        return curve, None
    return curve.assign_coords(lr=("step", rates(steps))), rates.up_to(steps[-1])


def _whole_seeds(curve: xr.DataArray, notes: list[str]) -> xr.DataArray:
    """A mean over the seeds that are left would jump wherever one of them ends."""
    clock = next((dim for dim in curve.dims if dim in ("step", "alpha")), None)
    if clock not in curve.coords or curve.size != curve.sizes["seed"] * curve.sizes[clock]:
        return curve
    ends = curve[clock].where(np.isfinite(curve)).fillna(0).max(clock).values.ravel()
    if (short := ends < ends.max()).any():
        notes.append(f"Seeds that end early are left out: {short.sum()} of {short.size}.")
    return curve.isel(seed=~short)


def _logged_rates(curve: xr.DataArray, steps: Floats) -> Rates | None:
    if "lr" not in curve.coords:
        return None
    if curve.lr.dtype.kind not in "fiu":  # the label of a sweep's schedule
        return None
    lr = np.broadcast_to(curve.lr.values.astype(float), steps.shape)
    rates = Rates(steps, lr)
    if "lr_steps" in curve.attrs:
        finer = Rates(*(np.asarray(curve.attrs[name], float) for name in ("lr_steps", "lr_values")))
        # Attributes outlive a change to the coordinates.
        if np.allclose(finer(steps), lr, rtol=1e-9, atol=0):
            rates = finer
    known = ~np.isnan(rates.lr) & (rates.step >= 0)
    if not known.any():
        return None
    return checked_rates(Rates(rates.step[known], rates.lr[known]), "the logged rate", _NO_RATE)


def _check_range(steps: Floats, values: Floats) -> None:
    if steps.size < FEWEST_POINTS:
        raise InputError(
            f"too few points to fit: the curve has {steps.size} after step 0, and {FEWEST_POINTS} "
            "are needed; train for longer, or log more often"
        )
    if values.min() < 0:
        raise InputError(
            f"the curve is {values.min():g} at step {steps[values.argmin()]:g}, and a power law "
            "needs positive values; fit an error or a loss that cannot go below zero"
        )
    if values.max() < SMALLEST**3:
        raise InputError("the curve is zero throughout, so there is nothing to forecast")
    if values.max() > LARGEST or steps[0] < SMALLEST or steps[-1] > LARGEST:
        raise InputError(
            f"the curve's steps or values pass the limits of {SMALLEST:g} and {LARGEST:g}; "
            "rescale them, or leave out the part where the run diverged"
        )
    if steps[-1] < 1.01 * steps[0]:
        raise InputError(
            f"the steps run only from {steps[0]:.12g} to {steps[-1]:.12g}; "
            "they must count from the start of training, as a clock time does not"
        )


class Line(NamedTuple):
    slope: float
    stderr: float


def line(x: Floats, y: Floats) -> Line:
    """The least-squares line through three points or more."""
    centred = x - x.mean()
    slope = centred @ (y - y.mean()) / (centred @ centred)
    misses = y - y.mean() - slope * centred
    return Line(float(slope), float(np.sqrt(misses @ misses / (x.size - 2) / (centred @ centred))))


class Points(NamedTuple):
    """Without bins, the many late values of an even log would outvote all that came before.

    Attributes:
        time: The log of each bin's step over the last step.
        values: Each bin's mean, which is positive.
        noise: The relative scatter of a single late value.
    """

    time: Floats
    values: Floats
    noise: float

    def last(self, span: float, fewest: int, end: int | None = None) -> tuple[Floats, Floats]:
        """The times and values within `span` of the end, or of the bin before `end`."""
        time, values = self.time[:end], self.values[:end]
        count = max(int(np.count_nonzero(time >= time[-1] - span - 1e-9)), fewest)
        return time[-count:], values[-count:]

    def slope_window(self, end: int | None = None) -> tuple[Floats, Floats]:
        return self.last(LATE, _FEWEST_FOR_A_SLOPE, end)

    def earlier_slope(self) -> Line:
        """The slope over the stretch before the last."""
        return self.slope(max(int(np.searchsorted(self.time, -LATE)), 4))

    def slope(self, end: int | None = None) -> Line:
        """The slope on logarithmic axes at the end, or just before the bin `end`."""
        time, values = self.slope_window(end)
        return line(time, np.log(values))


def binned(curve: xr.DataArray, notes: list[str]) -> Points:
    steps, values = curve.step.values, curve.values
    time = np.log(steps / steps[-1])
    spiking = spikes(steps, np.maximum(values, values[values > 0].min()), _LEAST_SPIKE)
    if spiking.any() and (~spiking).sum() >= FEWEST_POINTS:
        notes.append(
            f"Spikes are left out: {spiking.sum():,} of the values, the first at step "
            f"{steps[spiking][0]:g}."
        )
        steps, values, time = steps[~spiking], values[~spiking], time[~spiking]
    width = min(math.log(10) / _BINS_PER_DECADE, -time[0] / _FEWEST_BINS)
    bins = np.unique(np.ceil(time / width), return_inverse=True)[1]
    if bins[-1] + 1 < FEWEST_POINTS:  # the steps come in a few tight clusters
        bins = np.arange(steps.size) * min(steps.size, _FEWEST_BINS) // steps.size
    counts = np.bincount(bins)
    means = np.bincount(bins, values) / counts
    # An error of zero is one too small for the test set to show.
    largest = max(means.max(), SMALLEST**3)  # without its spikes, a curve may be all but zero
    least = max(means[means > 0].min(initial=largest) / 2, SMALLEST * largest)
    if (means < least).any():
        notes.append(f"Values of zero, or next to it, are taken as {least:.3g}.")
    late = values[-max(FEWEST_POINTS, int(np.count_nonzero(time > -LATE))) :]
    # Second differences take the trend out; of white noise they have six times the variance.
    noise = np.sqrt(np.mean(np.diff(np.log(np.maximum(late, least)), 2) ** 2) / 6)
    return Points(np.bincount(bins, time) / counts, np.maximum(means, least), float(noise))


def local_slope(points: Points, last: float) -> xr.DataArray:
    ends = range(4, points.time.size + 1)
    middles = [points.slope_window(end)[0].mean() for end in ends]
    slopes = [points.slope(end).slope for end in ends]
    return xr.DataArray(slopes, {"step": last * np.exp(middles)}, name="slope")


def roughness(step: Floats, value: Floats) -> Floats:
    """How far each inner value lies off the line between its neighbours, on logarithmic axes.

    It is scaled so that white noise keeps its standard deviation.
    """
    time, logs = np.log(step), np.log(value)
    share = (time[1:-1] - time[:-2]) / np.maximum(time[2:] - time[:-2], 1e-300)
    off = logs[1:-1] - (1 - share) * logs[:-2] - share * logs[2:]
    return np.abs(off) / np.sqrt(1 + share**2 + (1 - share) ** 2)


def spikes(step: Floats, value: Floats, least: float) -> NDArray[np.bool_]:
    """Which positive values stand far above their neighbours, and by the share `least` or more."""
    logs, reach = np.log(value), min(max(step.size // 30, 2), 50)
    # A running median follows any steady fall exactly, even a sudden one.
    usual = median_filter(logs, 2 * reach + 1, mode="nearest")
    usual[-1] = min(logs[-2] + max(logs[-2] - logs[-3], 0), logs.max())
    rough = np.pad(roughness(step, value), 1, mode="edge")
    scatter = percentile_filter(rough, 70, min(2 * reach + 21, step.size), mode="reflect")
    # An error on a small test set moves by whole examples, however small it is.
    grain = np.diff(np.unique(value)).min(initial=value.max())
    stands_out = logs - usual > np.maximum(_DEVIATIONS * scatter, np.log1p(least))
    return stands_out & (value - np.exp(usual) > 3 * grain)


def schedule_of_run(
    text: str, curve: xr.DataArray, warmup: float | None, length: float | None, reach: float | None
) -> schedules.Schedule:
    """A schedule in the log's own steps. What a shape leaves out comes from the log.

    Args:
        length: The last step of a shape that names none.
        reach: The step that a file must reach.
    """
    (curve, logged), defaults = checked_curve(curve, []), {}
    if text.lower().startswith("constant"):
        defaults["until"] = 10 * float(curve.step[-1])
    if logged:
        defaults["peak"] = float(logged.lr.max())
        if logged.shows_warmup:
            defaults["warmup"] = logged.from_start(np.inf).warmup
    given = {"until": length, "warmup": warmup}
    defaults |= {key: checks.number(key, n) for key, n in given.items() if n is not None}

    def read(path: Path) -> schedules.Table:
        # A file from `plan` has the rate in the papers' units too.
        table = read_schedule(path, _STEPS, lambda names: ["torch_lr", "lr", *rate_names(names)])
        each_step = np.diff(table.alpha[-2:]).tolist() == [1]  # a row for each of N ends at N − 1
        if reach is not None and table.alpha[-1] + each_step < reach:
            raise InputError(
                f"{path} ends at step {table.alpha[-1]:g}, before --until {reach:g}; extend the "
                "schedule, or lower --until"
            )
        return table

    found = parse_schedule(text, "--schedule", defaults, read)
    if isinstance(found, schedules.Schedule):
        return found
    return schedules.Constant(checks.number("--schedule", found))
