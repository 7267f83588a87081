"""What a forecast starts from: a checked curve with its rates, and what can be seen in it."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import median_filter, percentile_filter

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.forecast.rates import LARGEST, SMALLEST, Rates, checked_rates
from sgdcurves.results.statistics import mean_and_stderr

FEWEST_POINTS = 8
NORMAL_95 = 1.645
STEP_NAMES = ("step", "steps", "iteration", "iter", "epoch")
_RATE_NAMES = ("lr", "learning_rate")
_NO_RATE = "name the right column with --lr-column, or fit without a rate with --lr-column none"

_RESTART = "so it has no forecast; restart it from an earlier checkpoint, with a lower rate"

_ERROR = re.compile(r"(?<![a-z])(err|error|errors|wer|cer)(?![a-z])")
_LOSS = re.compile(r"squared?|abs|loss")
_PERPLEXITY = re.compile(r"(?<![a-z])(ppl|perplexity)(?![a-z])")
_LOGARITHM = re.compile(r"(?<![a-z])(log|ln)[ _(-]*(ppl|perplexity)")
_SPIKE_DEVIATIONS = 7.0


class TooShort(InputError):
    """The curve has too few points to fit."""


class NotLearning(InputError):
    """The run has diverged, or has never improved."""


class Diverged(NotLearning):
    """The curve ends in NaN or infinity, or has jumped up for good."""


@dataclass(frozen=True, eq=False)
class Run:
    """One run. The laws see a perplexity as its logarithm, which is a loss.

    Attributes:
        name: What messages call it.
        curve: The finite values at positive steps, on a rising `step`.
        rates: Those that are known, which may reach beyond the curve.
        size: The model's parameters.
        batch: The tokens or examples in a step.
        warmup: The length of a linear warm-up before the rates begin, if it is known.
    """

    name: str
    curve: xr.DataArray
    rates: Rates | None
    size: float = 1.0
    batch: float = 1.0
    warmup: float | None = None

    @property
    def step(self) -> Floats:
        return self.curve.step.values

    @property
    def last(self) -> float:
        return float(self.step[-1])

    @property
    def kind(self) -> str:
        """Whether it is a "loss", an "error" or a "perplexity", as its name tells."""
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(self.curve.name)).lower()
        if _PERPLEXITY.search(name) and not _LOGARITHM.search(name) and self.curve.min() > 1:
            return "perplexity"
        return "error" if _ERROR.search(name) and not _LOSS.search(name) else "loss"

    @property
    def value(self) -> Floats:
        return np.log(self.curve.values) if self.kind == "perplexity" else self.curve.values

    def as_logged(self, value: Any) -> Any:
        """From the laws' scale back to the curve's, where a share of mistakes is 1 at most."""
        if self.kind == "perplexity":
            return np.exp(np.minimum(value, 700))
        return np.minimum(value, 1) if self.kind == "error" and self.curve.max() <= 1 else value

    @property
    def rate_resolution(self) -> float:
        """How far a logged rate may be from the true one, because it was printed rounded."""
        return float(self.curve.attrs.get("lr_resolution", 0.0))


def checked_run(curve: Any, notes: list[str], name: str = "the run") -> Run:
    curve = _as_array(curve)
    metric, attrs = curve.name, dict(curve.attrs)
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
    if (values <= LARGEST).any():  # an overflow is on its way
        values = np.where(values > LARGEST, np.inf, values)
    finite = np.isfinite(values)
    _check_not_diverged(steps, values, attrs.get("diverged_at"), notes)
    if not finite.all():
        notes.append(f"Values that are NaN or infinite are left out: {(~finite).sum():,} of them.")
    rates = _logged_rates(curve, steps)
    steps, values = (array[finite & (steps > 0)] for array in (steps, values))
    _check_range(steps, values)
    _check_no_jump(steps, values)
    curve = xr.DataArray(values, {"step": steps}, name=metric, attrs={"step_name": clock, **attrs})
    if rates is None:
        return Run(name, curve, None)
    return Run(name, curve.assign_coords(lr=("step", rates(steps))), rates.up_to(steps[-1]))


def _as_array(curve: Any) -> xr.DataArray:
    if isinstance(curve, xr.DataArray):
        return curve
    if isinstance(curve, pd.Series):
        curve = pd.DataFrame({"step": curve.index, curve.name or "value": curve.to_numpy()})
    if isinstance(curve, xr.Dataset) or not isinstance(curve, pd.DataFrame | Mapping):
        raise InputError(
            "a curve must come from read_log or a result's variable, or be a Series, a DataFrame "
            f"or a dict of columns; not {type(curve).__name__}"
        )
    try:
        table = pd.DataFrame(curve)
    except ValueError as error:
        raise InputError(f"the curve's columns do not make a table: {error}") from None
    if str(table.index.name).lower() in STEP_NAMES and table.index.name not in table:
        table = table.reset_index()
    names = [str(name).lower() for name in table]
    step = next((names.index(name) for name in STEP_NAMES if name in names), None)
    rate = next((names.index(name) for name in _RATE_NAMES if name in names), None)
    metrics = [i for i, name in enumerate(names) if name not in (*STEP_NAMES, *_RATE_NAMES)]
    if step is None or len(metrics) != 1:
        raise InputError(
            "a table must have the column step, one metric and perhaps lr, and this has "
            f"{checks.shown(list(table))}; choose those columns"
        )

    def column(place: int) -> Floats:
        cells = table.iloc[:, place]
        if cells.dtype.kind not in "Mm":  # a date would pass for a number
            with contextlib.suppress(TypeError, ValueError):
                return cells.to_numpy(float, na_value=np.nan)
        raise InputError(f"the column {cells.name!r} must hold numbers, not {cells.dtype}")

    coords = {"step": ("step", column(step))}
    if rate is not None:
        coords["lr"] = "step", column(rate)
    return xr.DataArray(column(metrics[0]), coords, "step", str(table.columns[metrics[0]]))


def _whole_seeds(curve: xr.DataArray, notes: list[str]) -> xr.DataArray:
    """A mean over the seeds that are left would jump wherever one of them ends."""
    clock = next((dim for dim in curve.dims if dim in ("step", "alpha")), None)
    if clock not in curve.coords or curve.size != curve.sizes["seed"] * curve.sizes[clock]:
        return curve
    ends = curve[clock].where(np.isfinite(curve)).fillna(0).max(clock).values.ravel()
    if (short := ends < ends.max()).any():
        notes.append(f"Seeds that end early are left out: {short.sum()} of {short.size}.")
    return curve.isel(seed=~short)


def _check_not_diverged(
    steps: Floats, values: Floats, logged: float | None, notes: list[str]
) -> None:
    """`logged` is where the log's reader saw the values turn NaN for good."""
    finite = np.flatnonzero(np.isfinite(values))
    if not finite.size:
        logged = steps[0] if steps.size else logged
    else:
        tail = values[finite[-1] + 1 :]
        # A table has gaps wherever its metric was not evaluated, and may end in one.
        gap = np.diff(finite).max(initial=1) - 1
        if np.isinf(tail).any() or tail.size > gap:
            logged = steps[finite[-1] + 1]
        elif logged is not None and logged - steps[-1] > 3 * np.diff(steps).max(initial=0) > 0:
            notes.append(f"The curve is cut from a run that diverged at step {logged:g}.")
            return
    if logged is not None:
        raise Diverged(
            f"the run diverged at step {logged:g}: its values are NaN or infinite from there on, "
            f"{_RESTART}"
        )


def _check_no_jump(steps: Floats, values: Floats) -> None:
    """A run may diverge to finite values: faster than it overfits, and for longer than a spike."""
    lag = max(values.size // 30, 2)
    place = np.arange(2 * lag, values.size - 1)
    before = sliding_window_view(values, lag).max(axis=1)[place - 2 * lag + 1]
    after = np.minimum.accumulate(values[::-1])[::-1][place]
    gained = np.maximum.accumulate(values)[place - lag] - before
    is_large = (after > 2 * before) & (after - before > gained / 4) & (gained > before / 20)
    lasts = (place < values.size - 2) & (steps[place] < 0.98 * steps[-1])
    for index in np.flatnonzero(is_large & (lasts | (after > 100 * before))):
        raise Diverged(
            f"the run diverged at step {steps[place[index]]:g}: it jumps from {before[index]:.3g} "
            f"to {after[index]:.3g} or more and stays there, {_RESTART}"
        )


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
        raise TooShort(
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
            "rescale them"
        )
    if steps[-1] < 1.01 * steps[0]:
        raise InputError(
            f"the steps run only from {steps[0]:.12g} to {steps[-1]:.12g}; "
            "they must count from the start of training, as a clock time does not"
        )


def _roughness(step: Floats, value: Floats) -> Floats:
    """How far each inner value lies off the line between its neighbours, on logarithmic axes.

    It is scaled so that white noise keeps its standard deviation.
    """
    time, logs = np.log(step), np.log(value)
    share = (time[1:-1] - time[:-2]) / np.maximum(time[2:] - time[:-2], 1e-300)
    off = logs[1:-1] - (1 - share) * logs[:-2] - share * logs[2:]
    return np.abs(off) / np.sqrt(1 + share**2 + (1 - share) ** 2)


def scatter_of(step: Floats, value: Floats) -> float:
    """The relative scatter of one value. A quantile, so that spikes do not count."""
    return float(np.quantile(_roughness(step, value), 0.75)) / 1.15  # a normal's own quantile


def spikes(step: Floats, value: Floats, least: float) -> NDArray[np.bool_]:
    """Which positive values stand far above their neighbours, and by the share `least` or more."""
    logs, reach = np.log(value), min(max(step.size // 30, 2), 50)
    # A running median follows any steady fall exactly, even a sudden one.
    usual = median_filter(logs, 2 * reach + 1, mode="nearest")
    usual[-1] = min(logs[-2] + max(logs[-2] - logs[-3], 0), logs.max())
    rough = np.pad(_roughness(step, value), 1, mode="edge")
    scatter = percentile_filter(rough, 70, min(2 * reach + 21, step.size), mode="reflect")
    # An error on a small test set moves by whole examples, however small it is.
    grain = np.diff(np.unique(value)).min(initial=value.max())
    stands_out = logs - usual > np.maximum(_SPIKE_DEVIATIONS * scatter, np.log1p(least))
    return stands_out & (value - np.exp(usual) > 3 * grain)


def best_step(run: Run) -> str:
    """Where the curve was best, in words."""
    step = run.step[run.curve.values.argmin()]
    return f"its best value was at {run.curve.step_name} {step:g}"


def check_learning(run: Run) -> None:
    """A run that has stayed at its first level, as at too high a rate, follows no law yet."""
    step, value = run.step, np.maximum(run.value, SMALLEST**3)
    levels = [np.median(part) for part in (value[:3], *np.array_split(value, FEWEST_POINTS))]
    change = np.log(max(levels) / min(levels))
    if step[-1] > 8 * step[0] and change <= min(3 * scatter_of(step, value), 0.03):
        raise NotLearning(
            f"the curve has stayed at {float(run.curve[-1]):.3g} since step {step[0]:g}, so the "
            "run is not learning, and no law can say when it will; try another rate"
        )
