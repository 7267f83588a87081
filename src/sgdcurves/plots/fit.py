"""A fitted curve: the values and the forecast, and beside them the local slope."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.analysis.fit import Fit
from sgdcurves.plots.style import COLOURS, literal, panels, plain_ticks

_DATA, _LAW = COLOURS[:2]
_MOST_VECTOR_POINTS = 5000


def plot_fit(fit: Fit) -> Figure:
    """Draw what `fit` returned."""
    figure, (left, right) = panels(2)
    _draw_curve(left, fit)
    _draw_slope(right, fit)
    right.set_xlim(left.get_xlim())
    for ax in left, right:
        ax.set_xlabel(_label(fit.curve.attrs["step_name"], 40))
    figure.legend(loc="outside lower center", ncols=4, fontsize=9, frameon=False)
    metric = fit.curve.attrs.get("metric", fit.curve.name or "curve")
    figure.suptitle(f"{_label(metric, 70)}: {fit.regime}", fontsize=10)
    return figure


def _label(name: object, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return literal("\n".join(textwrap.wrap(printable, width, max_lines=2, placeholder="...")))


def _draw_curve(ax: Axes, fit: Fit) -> None:
    curve, path = fit.curve[fit.curve > 0], fit.path
    last, size = fit.window[1], 2.8 if curve.size < 150 else 1.4
    ax.set(xscale="log", yscale="log", ylabel=_label(curve.name or "value", 32))
    dense = curve.size > _MOST_VECTOR_POINTS
    ax.plot(curve.step, curve, "o", markersize=size, color=_DATA, rasterized=dense, label="logged")
    seen, ahead = path.sel(step=slice(None, last)), path.sel(step=slice(last, None))
    ax.plot(seen.step, seen.forecast, color=_LAW, linewidth=1.1, label=fit.form)
    ax.plot(ahead.step, ahead.forecast, "--", color=_LAW, linewidth=1.1)
    band = ahead.step, ahead.low, ahead.high
    ax.fill_between(*band, color=_LAW, alpha=0.22, linewidth=0, label="forecast, 90% interval")
    # A wide interval must not squash the curve.
    low, high = min(float(curve.min()), fit.forecast), float(curve.max())
    low = min(low, max(fit.forecast_interval[0], low / 10))
    high = max(high, min(fit.forecast_interval[1], high * 10))
    room = max(1.05, (high / low) ** 0.05)
    ax.set_ylim(low / room, high * room)
    if 0 < fit.floor < fit.forecast and fit.floor > low / 2:
        ax.axhline(fit.floor, color="0.4", linewidth=0.9, linestyle=":", label="floor")
        ax.set_ylim(min(low, fit.floor) / room, high * room)
    if high < 30 * low and 1e-4 < low < 1e4:
        plain_ticks(ax.yaxis)


def _draw_slope(ax: Axes, fit: Fit) -> None:
    ax.set(xscale="log", ylabel="local slope")
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.plot(fit.local_slope.step, fit.local_slope, "o-", color=_DATA, markersize=2, linewidth=0.7)
    law = fit.path.forecast
    slope = -fit.exponent * (1 - fit.floor / law) if np.ptp(law.values) else 0 * law
    for part, style in (slice(None, fit.window[1]), "-"), (slice(fit.window[1], None), "--"):
        shown = slope.sel(step=part)
        ax.plot(shown.step, shown, style, color=_LAW, linewidth=1.1)
