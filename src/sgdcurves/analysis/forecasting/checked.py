"""What `fit` is given, checked: a curve, and the rates that it carries."""

from typing import Any

import numpy as np
import xarray as xr

from sgdcurves.analysis.forecasting.points import FEWEST_POINTS, SMALLEST
from sgdcurves.analysis.forecasting.rates import Rates
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.questions.compare import mean_and_stderr

_LARGEST = 1e30
_NO_RATE = "name the right column with --lr-column, or fit without a rate with --lr-column none"


def checked_rates(rates: Rates, what: str, fix: str) -> Rates:
    for index in np.flatnonzero(~((rates.lr >= 0) & (rates.lr <= _LARGEST))):
        kind = "negative" if rates.lr[index] < 0 else "not a usable number"
        raise InputError(
            f"{what} is {kind} at step {rates.step[index]:g} ({rates.lr[index]:g}); {fix}"
        )
    if rates.lr.max() < SMALLEST:
        raise InputError(f"{what} is zero throughout, so nothing is learned; {fix}")
    return rates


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
    if values.max() > _LARGEST or steps[0] < SMALLEST or steps[-1] > _LARGEST:
        raise InputError(
            f"the curve's steps or values pass the limits of {SMALLEST:g} and {_LARGEST:g}; "
            "rescale them, or leave out the part where the run diverged"
        )
    if steps[-1] < 1.01 * steps[0]:
        raise InputError(
            f"the steps run only from {steps[0]:.12g} to {steps[-1]:.12g}; "
            "they must count from the start of training, as a clock time does not"
        )
