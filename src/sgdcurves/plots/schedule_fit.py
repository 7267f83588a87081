"""A fit of the schedule law: the curve above its rate, and what the value is made of."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.analysis.fit import Fit
from sgdcurves.analysis.forecasting.report import shown, shown_name, whole_score
from sgdcurves.plots.forecast_axes import curve_over_rate, draw_logged, frame, wrapped
from sgdcurves.style import COLOURS

_DATA, _LAW, _PROGRESS, _, _NOISE = COLOURS[:5]
_OTHERS, _FLOOR = "0.65", "0.8"


def plot_schedule_fit(fit: Fit) -> Figure:
    curve, path, law, last = fit.curve, fit.path, fit._law(), fit.window[1]
    figure, top, bottom, side = curve_over_rate(curve)
    in_view = [path.forecast, np.maximum(path.low, path.forecast / 3)]
    in_view.append(np.minimum(path.high, path.forecast * 3))
    for index, (run, bins) in enumerate(zip(law.runs[:-1], law.bins, strict=False)):
        label = None if index else "other runs"
        draw_logged(top, run.step, shown(curve, run.value), _OTHERS, label)
        fitted = law.along(run.rates, bins.step).forecast
        top.plot(bins.step, shown(curve, fitted), color="0.3", linewidth=0.6)
        bottom.plot(*run.rates, color=_OTHERS, linewidth=1)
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
    frame(top, curve, [*values, np.quantile(curve.sel(step=slice(last / 8, None)), [0.02, 0.98])])
    rates = law.runs[-1].rates.up_to(fit.until)
    bottom.plot(*law.past, color=_DATA, linewidth=1.2)
    future = np.append(last, rates.step[rates.step > last])
    bottom.plot(future, rates(future), "--", color=_LAW, linewidth=1.2)
    bottom.set_ylim(0, 1.12 * max(law.peak, rates.lr.max()))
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
    lowest = max(fit.floor - 0.2 * (highest - fit.floor), 0)
    ax.set_ylim(*sorted(shown(curve, np.array([lowest, highest + 0.05 * (highest - lowest)]))))
    ax.set_title("what the law is made of", fontsize=9)
