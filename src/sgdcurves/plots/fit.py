"""A fitted curve: the values and the forecast, and beside them the local slope."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.analysis.fit import Fit
from sgdcurves.analysis.forecasting.report import shown, shown_name, whole_score
from sgdcurves.plots.forecast_axes import draw_logged, wrapped
from sgdcurves.plots.schedule_fit import plot_schedule_fit
from sgdcurves.style import COLOURS, panels, plain_ticks

_DATA, _LAW = COLOURS[:2]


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
        ax.axhline(level, color="0.4", linewidth=0.9, linestyle=":", label=name)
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
    slope = -fit.exponent * (1 - fit.floor / law) if np.ptp(law.values) else 0 * law
    for part, style in (slice(None, fit.window[1]), "-"), (slice(fit.window[1], None), "--"):
        shown = slope.sel(step=part)
        ax.plot(shown.step, shown, style, color=_LAW, linewidth=1.1)
