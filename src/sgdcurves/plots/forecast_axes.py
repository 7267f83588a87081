"""What the pictures of forecasts share: a curve above its rate."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.analysis.forecasting.report import shown, shown_name, whole_score
from sgdcurves.style import literal, panels, plain_ticks

_MOST_VECTOR_POINTS = 5000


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
