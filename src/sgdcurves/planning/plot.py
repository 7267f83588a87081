"""A plan and its rivals: their rates, and where each leads."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from sgdcurves.results.build import units_of
from sgdcurves.results.plots import in_epochs, time_axis
from sgdcurves.results.statistics import mean_and_stderr
from sgdcurves.style import COLOURS, panels, set_title


def plot_plan(
    curves: Mapping[str, xr.Dataset], quantity: str, title: str, check: xr.Dataset | None = None
) -> Figure:
    """`curves` has a result for each schedule, the plan's first; `check` simulates the plan."""
    figure, (rates, values) = panels(2)
    figure.set_figheight(4.0)
    curves = dict(zip(curves, in_epochs([*curves.values()]), strict=True))
    first = next(iter(curves.values()))
    units = units_of(first)
    per_rate, rate_label = (
        (units.rate_divisor, "PyTorch's lr") if units.in_epochs else (1, r"learning rate $\eta$")
    )
    for i, (name, result) in enumerate(curves.items()):
        colour, width = (COLOURS[(i - 1) % len(COLOURS)], 1.0) if i else ("black", 2.0)
        rate = np.where(result.rate > 0, result.rate / per_rate, np.nan)
        rates.plot(time_axis(result)[0], rate, color=colour, linewidth=width, label=name)
        mean = mean_and_stderr(result[quantity])[0]
        values.plot(time_axis(result)[0], mean.where(mean > 0), color=colour, linewidth=width)
    if check is not None:
        mean = mean_and_stderr(check[quantity])[0]
        style = {"markersize": 4, "markerfacecolor": "white", "markeredgewidth": 0.8}
        values.plot(time_axis(*in_epochs([check]))[0], mean, "ko", label="plan, simulated", **style)  # type: ignore[arg-type]
    rates.set(xscale="log", yscale="log", xlabel=time_axis(first)[1], ylabel=rate_label)
    values.set(xscale="log", yscale="log", xlabel=time_axis(first)[1], ylabel=f"test {quantity}")
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=8)
    set_title(figure, title)
    return figure
