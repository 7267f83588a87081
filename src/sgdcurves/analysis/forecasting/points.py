"""A curve made ready for fitting: checked, and averaged in bins of equal width in log step."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sgdcurves.analysis.compare import mean_and_stderr
from sgdcurves.analysis.forecasting.forms import Line, line
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError

FEWEST_POINTS = 8
LATE = math.log(3)  # the stretch of time that counts as the end of the curve
_BINS_PER_DECADE, _FEWEST_BINS, _FEWEST_FOR_A_SLOPE = 20, 24, 5
_SMALLEST, _LARGEST = 1e-30, 1e30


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


def checked_curve(curve: Any, notes: list[str]) -> xr.DataArray:
    """The finite values at positive steps, on a rising `step`."""
    if not isinstance(curve, xr.DataArray):
        raise InputError(
            f"fit takes one curve, as from read_log or result.error; not {type(curve).__name__}"
        )
    name, attrs = curve.name, dict(curve.attrs)
    if curve.dtype.kind not in "fiu":
        raise InputError(f"the curve must hold numbers, not {curve.dtype}")
    if "seed" in curve.dims:
        curve = mean_and_stderr(curve)[0]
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
    steps, values = (array[finite & (steps > 0)] for array in (steps, values))
    _check_range(steps, values)
    return xr.DataArray(values, {"step": steps}, name=name, attrs={"step_name": clock, **attrs})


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
    if not values.any():
        raise InputError("the curve is zero throughout, so there is nothing to forecast")
    if values.max() > _LARGEST or steps[0] < _SMALLEST or steps[-1] > _LARGEST:
        raise InputError(
            f"the curve's steps or values pass the limits of {_SMALLEST:g} and {_LARGEST:g}; "
            "rescale them, or leave out the part where the run diverged"
        )
    if steps[-1] < 1.01 * steps[0]:
        raise InputError(
            f"the steps run only from {steps[0]:.12g} to {steps[-1]:.12g}; "
            "they must count from the start of training, as a clock time does not"
        )


def binned(curve: xr.DataArray, notes: list[str]) -> Points:
    steps, values = curve.step.values, curve.values
    time = np.log(steps / steps[-1])
    width = min(math.log(10) / _BINS_PER_DECADE, -time[0] / _FEWEST_BINS)
    bins = np.unique(np.ceil(time / width), return_inverse=True)[1]
    if bins[-1] + 1 < FEWEST_POINTS:  # the steps come in a few tight clusters
        bins = np.arange(steps.size) * min(steps.size, _FEWEST_BINS) // steps.size
    counts = np.bincount(bins)
    means = np.bincount(bins, values) / counts
    # An error of zero is one too small for the test set to show.
    least = max(means[means > 0].min() / 2, _SMALLEST * means.max())
    if (means < least).any():
        notes.append(f"Values of zero, or next to it, are taken as {least:.3g}.")
    late = values[-max(FEWEST_POINTS, int(np.count_nonzero(time > -LATE))) :]
    # Second differences take the trend out; of white noise they have six times the variance.
    noise = np.sqrt(np.mean(np.diff(np.log(np.maximum(late, least)), 2) ** 2) / 6)
    return Points(np.bincount(bins, time) / counts, np.maximum(means, least), float(noise))
