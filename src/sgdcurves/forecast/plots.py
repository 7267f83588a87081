"""Pictures of forecasts: a fit, schedules side by side, a sweep, a ladder."""

import textwrap
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.forecast.report import in_short, shown, shown_name, whole_score
from sgdcurves.forecast.result import Fit
from sgdcurves.style import COLOURS, literal, panels, plain_ticks

_DATA, _LAW, _PROGRESS, _, _NOISE = COLOURS[:5]
_OTHERS, _FLOOR = "0.65", "0.8"

_MOST_VECTOR_POINTS, _MOST_NAMED = 5000, 15


def plot_fit(fit: Fit) -> Figure:
    """Draw what `fit` returned."""
    if "noise" in fit.path:
        return plot_schedule_fit(fit)
    figure, (left, right) = panels(2)
    _draw_curve(left, fit)
    _draw_slope(right, fit)
    right.set_xlim(left.get_xlim())
    for ax in left, right:
        ax.set_xlabel(wrapped(fit.curve.attrs["step_name"], 40))
    figure.legend(loc="outside lower center", ncols=4, fontsize=9, frameon=False)
    figure.suptitle(f"{wrapped(shown_name(fit.curve), 70)}: {fit.regime}", fontsize=10)
    return figure


def _draw_curve(ax: Axes, fit: Fit) -> None:
    is_score, last = whole_score(fit.curve) is not None, fit.window[1]
    curve, path = fit.curve if is_score else fit.curve[fit.curve > 0], shown(fit.curve, fit.path)
    ax.set(xscale="log", yscale="linear" if is_score else "log")
    ax.set_ylabel(wrapped(shown_name(curve) if is_score else curve.name or "value", 32))
    draw_logged(ax, curve.step, shown(curve, curve), _DATA, "logged")
    seen, ahead = path.sel(step=slice(None, last)), path.sel(step=slice(last, None))
    ax.plot(seen.step, seen.forecast, color=_LAW, linewidth=1.1, label=fit.form)
    ax.plot(ahead.step, ahead.forecast, "--", color=_LAW, linewidth=1.1)
    band = ahead.step, ahead.low, ahead.high
    ax.fill_between(*band, color=_LAW, alpha=0.22, linewidth=0, label="forecast, 90% interval")
    # A wide interval must not squash the curve.
    low, high = min(float(curve.min()), fit.forecast), float(curve.max())
    low = min(low, max(fit.forecast_interval[0], low / 10))
    high = max(high, min(fit.forecast_interval[1], high * 10))
    room = 1.05 if is_score else max(1.05, (high / low) ** 0.05)
    if 0 < fit.floor < fit.forecast and fit.floor > low / 2:
        level, name = shown(curve, fit.floor), "ceiling" if is_score else "floor"
        ax.axhline(level, color="0.4", linewidth=0.9, linestyle=":")
        ends = shown(curve, np.maximum(fit.floor_interval, low / 10))
        ax.axhspan(*ends, color="0.5", alpha=0.15, linewidth=0, label=f"{name}, 90% interval")
        low = min(low, fit.floor)
    ax.set_ylim(*sorted(shown(curve, np.array([low / room, high * room]))))
    if not is_score and high < 30 * low and 1e-4 < low < 1e4:
        plain_ticks(ax.yaxis)


def _draw_slope(ax: Axes, fit: Fit) -> None:
    of = "" if whole_score(fit.curve) is None else " of the error"
    ax.set(xscale="log", ylabel=f"local slope{of}")
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.plot(fit.local_slope.step, fit.local_slope, "o-", color=_DATA, markersize=2, linewidth=0.7)
    law = fit.path.forecast
    logs = np.log(law.values.clip(1e-300))
    slope = law.copy(data=np.gradient(logs, np.log(law.step.values)))
    for part, style in (slice(None, fit.window[1]), "-"), (slice(fit.window[1], None), "--"):
        shown = slope.sel(step=part)
        ax.plot(shown.step, shown, style, color=_LAW, linewidth=1.1)


def plot_schedule_fit(fit: Fit) -> Figure:
    curve, path, law, last = fit.curve, fit.path, fit._law(), fit.window[1]
    figure, top, bottom, side = curve_over_rate(curve)
    in_view = [path.forecast, np.maximum(path.low, path.forecast / 3)]
    in_view.append(np.minimum(path.high, path.forecast * 3))
    for index, bins in enumerate(law.bins[:-1]):
        label = None if index else "other runs"
        draw_logged(top, bins.run.step, shown(curve, bins.run.curve), _OTHERS, label)
        fitted = law.along(bins.rates, bins.step, bins.run).forecast
        top.plot(bins.step, shown(curve, fitted), color="0.3", linewidth=0.6)
        bottom.plot(*bins.rates, color=_OTHERS, linewidth=1)
        in_view.append(fitted)
    draw_logged(top, curve.step, shown(curve, curve), _DATA, "logged")
    seen, ahead = (shown(curve, path.sel(step=part)) for part in (slice(last), slice(last, None)))
    top.plot(seen.step, seen.forecast, color=_LAW, linewidth=1.1, label=fit.form)
    top.plot(ahead.step, ahead.forecast, "--", color=_LAW, linewidth=1.1)
    band = ahead.step, ahead.low, ahead.high
    top.fill_between(*band, color=_LAW, alpha=0.22, linewidth=0, label="forecast, 90% interval")
    # The steep start would squash the end, which is what the picture is for.
    late = path.step >= last / 8
    start = float(path.forecast[late].max())
    values = [np.minimum(part, max(start, float(in_view[2].max()))) for part in in_view]
    usual = np.quantile(curve.sel(step=slice(last / 8, None)), [0.02, 0.98])
    frame(top, curve, [*values, usual, curve[-3:]])
    rates = law.rates[-1].up_to(fit.until)
    bottom.plot(*law.past, color=_DATA, linewidth=1.2)
    future = np.append(last, rates.step[rates.step > last])
    bottom.plot(future, rates(future), "--", color=_LAW, linewidth=1.2)
    bottom.set_ylim(0, 1.12 * max(*law.peaks, rates.lr.max()))
    _draw_split(side, fit, start)
    side.set(xscale=top.get_xscale(), xlabel=bottom.get_xlabel())
    side.set_xlim(fit.window[0], fit.until)
    if side.get_xscale() == "linear":
        side.locator_params(axis="x", nbins=4)
    figure.legend(loc="outside lower center", ncols=4, fontsize=9, frameon=False)
    figure.suptitle(f"{wrapped(shown_name(curve), 70)}: {fit.regime}", fontsize=10)
    return figure


def _draw_split(ax: Axes, fit: Fit, highest: float) -> None:
    curve, path = fit.curve, fit.path
    edges = np.cumsum([0 * path.floor, path.floor, path.progress, path.noise], axis=0)
    names = "floor" if whole_score(curve) is None else "out of reach", "progress to come", "noise"
    for index, (name, colour) in enumerate(zip(names, (_FLOOR, _PROGRESS, _NOISE), strict=True)):
        band = shown(curve, edges[index : index + 2])
        ax.fill_between(path.step, *band, color=colour, alpha=0.7, linewidth=0, label=name)
    ax.axvline(fit.window[1], color="0.3", linewidth=0.7, linestyle=":")
    ends = shown(curve, np.array(fit.floor_interval))
    ax.plot([fit.window[1]] * 2, ends, "_-", color="0.1", label=f"{names[0]}, 90% interval")
    lowest = max(fit.floor_interval[0] - 0.1 * (highest - fit.floor_interval[0]), 0)
    ax.set_ylim(*sorted(shown(curve, np.array([lowest, highest + 0.05 * (highest - lowest)]))))
    ax.set_title("what the law is made of", fontsize=9)


def plot_whatif(curve: xr.DataArray, futures: Mapping[str, xr.DataArray]) -> Figure:
    """Draw a logged curve with predictions, each as from `Fit.predict`."""
    figure, top, bottom, side = curve_over_rate(curve)
    draw_logged(top, curve.step, shown(curve, curve), "0.55", None)
    bottom.plot(curve.step, curve.lr, color="0.55", linewidth=2)
    start = min(float(one.step[-1]) for one in (curve, *futures.values())) / 4
    in_view = [np.quantile(curve.sel(step=slice(start, None)), [0.02, 0.98])]
    for row, (future, colour) in enumerate(zip(futures.values(), cycle(COLOURS), strict=False)):
        top.plot(future.step, shown(curve, future), color=colour, linewidth=1.2)
        bottom.plot(future.step, future.lr, color=colour, linewidth=1.2)
        end = future[-1]
        _draw_end(side, row, shown(curve, np.array([end, end.low, end.high])), colour)
        in_view.append(future.sel(step=slice(start, None)).values)
    frame(top, curve, in_view)
    bottom.set_ylim(bottom=0)
    _name_ends(side, futures, curve)
    return figure


def _draw_end(ax: Axes, row: int, values: Any, colour: str) -> None:
    """A forecast, and the ends of its interval."""
    ax.plot(values[1:], [row, row], color=colour)
    ax.plot(values[0], row, "o", color=colour, markersize=5)


def _name_ends(ax: Axes, names: Iterable[str], curve: xr.DataArray) -> None:
    labels = [wrapped(name, 18) for name in names]
    ax.set_yticks(range(len(labels)), labels)
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlabel=wrapped(shown_name(curve), 30))
    ax.locator_params(axis="x", nbins=4)
    ax.set_title("at the end, with 90% intervals", fontsize=9)


def plot_rank(table: pd.DataFrame, fits: Mapping[str, Fit]) -> Figure:
    """Draw a sweep's runs with their forecasts. Those that can be stopped are grey."""
    figure, (left, right) = panels(2)
    figure.set_size_inches(8.4, 4.8)
    colours, in_view = cycle(COLOURS[:6]), list[Any]()
    for row, (name, fit) in enumerate(fits.items()):
        curve, last, is_kept = fit.curve, fit.window[1], bool(table.keep[name])
        colour, ahead = next(colours) if is_kept else _OTHERS, fit.path.sel(step=slice(last, None))
        look: dict[str, Any] = {"color": colour, "linewidth": 1, "zorder": 2 + is_kept}
        left.plot(curve.step, shown(curve, curve), **look)
        left.plot(ahead.step, shown(curve, ahead.forecast), "--", **look)
        if row < _MOST_NAMED:
            ends = np.array([fit.forecast, *fit.forecast_interval])
            _draw_end(right, row, shown(curve, ends), colour)
            in_view += [ahead.forecast, np.quantile(curve[curve.step >= last / 4], 0.98)]
    frame(left, curve, in_view)
    left.set(xlabel=wrapped(curve.step_name, 40), ylabel=wrapped(shown_name(curve), 32))
    left.locator_params(axis="x", nbins=5)
    left.set_title("logged and forecast; grey runs can be stopped", fontsize=9)
    # One wide interval must not squash the rest.
    listed = table[table.forecast.notna()][:_MOST_NAMED]
    low, high = listed.low.min(), min(listed.high.max(), 1.5 * listed.forecast.max())
    right.set_xlim(
        *sorted(shown(curve, np.array([low, high]) + np.array([-1, 1]) * (high - low) / 20))
    )
    # Paths differ at their ends.
    names = [name if len(name) <= 18 else f"...{name[-15:]}" for name in fits]
    _name_ends(right, names[:_MOST_NAMED], curve)
    return figure


def plot_scale(fit: Fit, new: xr.DataArray, budget: xr.DataArray | None) -> Figure:
    """Draw a ladder with a new run, and beside it the sizes that a budget of compute allows."""
    law, curve = fit._law(), fit.curve
    figure, axes = panels(1 if budget is None else 2)
    ax, in_view = axes[0], list[Any]([new.low[-1], new[new.size // 2 :]])
    sizes = sorted({run.size for run in law.runs})
    shades = dict(zip(sizes, colormaps["viridis"](np.linspace(0.9, 0, len(sizes))), strict=True))
    labels = {size: in_short(size) for size in sizes} if len(sizes) <= 8 else {}
    for bins in sorted(law.bins, key=lambda bins: bins.run.size):
        run, values = bins.run, bins.run.as_logged(bins.value)
        label = labels.pop(run.size, None)
        ax.plot(bins.step * run.batch, shown(curve, values), c=shades[run.size], lw=1, label=label)
        in_view.append(values[bins.step >= run.last / 3])
    ahead = new[new.step >= new.step[-1] / 50]
    seen = ahead.step * new.batch
    ax.plot(
        seen, shown(curve, ahead), "--", color=_LAW, label=f"{in_short(new.parameters)}, forecast"
    )
    band = shown(curve, ahead.low), shown(curve, ahead.high)
    ax.fill_between(seen, *band, color=_LAW, alpha=0.22, linewidth=0, label="90% interval")
    frame(ax, curve, in_view)
    unit = curve.step_name if new.batch == 1 else "tokens or examples"
    ax.set(xscale="log", xlabel=wrapped(unit, 40), ylabel=wrapped(shown_name(curve), 32))
    if budget is not None:
        side = axes[1]
        side.plot(budget.parameters, shown(curve, budget), color=_LAW)
        band = shown(curve, budget.low), shown(curve, budget.high)
        side.fill_between(budget.parameters, *band, color=_LAW, alpha=0.22, linewidth=0)
        ends = budget.attrs["size_interval"]
        side.axvspan(*ends, color="0.5", alpha=0.2, linewidth=0, label="best size, 90% interval")
        side.plot(new.parameters, shown(curve, float(new[-1])), "o", color=_LAW, markersize=5)
        side.set(xscale="log", xlabel="parameters")
        side.set_title(f"at the end of {budget.attrs['flops']:.3g} FLOPs", fontsize=9)
    figure.legend(loc="outside lower center", ncols=4, fontsize=9, frameon=False)
    return figure


def wrapped(name: object, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return literal("\n".join(textwrap.wrap(printable, width, max_lines=2, placeholder="...")))


def draw_logged(ax: Axes, step: Any, value: Any, colour: str, label: str | None) -> None:
    size, dense = 2.8 if len(step) < 150 else 1.4, len(step) > _MOST_VECTOR_POINTS
    ax.plot(step, value, "o", markersize=size, color=colour, rasterized=dense, label=label)


def curve_over_rate(curve: xr.DataArray) -> tuple[Figure, Axes, Axes, Axes]:
    """A figure with a curve above its rate, and a third panel beside them."""
    figure, (top, bottom, side) = panels(3)
    figure.set_size_inches(8.4, 4.8)
    grid = top.get_gridspec()
    assert grid is not None
    cells = grid[:, :].subgridspec(2, 2, height_ratios=(3, 1), width_ratios=(3, 2))
    for ax, cell in (top, cells[0, 0]), (bottom, cells[1, 0]), (side, cells[:, 1]):
        ax.set_subplotspec(cell)
    bottom.sharex(top)
    top.tick_params(labelbottom=False)
    top.set_ylabel(wrapped(shown_name(curve), 32))
    bottom.set(xlabel=wrapped(curve.attrs["step_name"], 40), ylabel="rate")
    if np.median(curve.step) < curve.step[-1] / 8:  # logged at ever wider steps
        top.set_xscale("log")
    else:
        bottom.xaxis.set_major_locator(ticker.MaxNLocator(5))
    return figure, top, bottom, side


def frame(ax: Axes, curve: xr.DataArray, values: Iterable[Any]) -> None:
    """Limits that hold these values, within the bounds of an accuracy."""
    every = np.concatenate([np.ravel(part) for part in values])
    low, high = np.nanmin(every), np.nanmax(every)
    if whole_score(curve) is None and low > 0 and high > 8 * low:
        ax.set(yscale="log", ylim=(low / 1.1, high * 1.1))
        if high < 100 * low and 1e-4 < low < 1e4:
            plain_ticks(ax.yaxis)
        return
    room = 0.05 * (high - low) or 0.01 * high
    ax.set_ylim(*sorted(shown(curve, np.array([max(low - room, 0), high + room]))))
