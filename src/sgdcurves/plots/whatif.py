"""Several schedules side by side: their curves above their rates, and where each ends."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from sgdcurves.analysis.forecasting.report import shown, shown_name
from sgdcurves.plots.forecast_axes import curve_over_rate, draw_logged, frame, wrapped
from sgdcurves.style import COLOURS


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
        side.plot(shown(curve, np.array([end.low, end.high])), [row, row], color=colour)
        side.plot(shown(curve, float(end)), row, "o", color=colour, markersize=5)
        in_view.append(future.sel(step=slice(start, None)).values)
    frame(top, curve, in_view)
    bottom.set_ylim(bottom=0)
    side.set_yticks(range(len(futures)), [wrapped(name, 18) for name in futures])
    side.set(ylim=(len(futures) - 0.5, -0.5), xlabel=wrapped(shown_name(curve), 30))
    side.locator_params(axis="x", nbins=4)
    side.set_title("at the end, with 90% intervals", fontsize=9)
    return figure
