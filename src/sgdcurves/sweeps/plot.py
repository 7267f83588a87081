"""A sweep: as its points, labelled, where they are few; and along a colour bar where not."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from sgdcurves.errors import InputError
from sgdcurves.results.build import check_result
from sgdcurves.results.labels import curves_of, describe, in_short, quantities_of
from sgdcurves.results.plots import axis_label, plot_curves, time_axis
from sgdcurves.results.points import split_points, swept_sizes
from sgdcurves.results.statistics import mean_and_stderr
from sgdcurves.style import COLOURS, literal, own_axes, panels, plain_ticks, set_title

_MOST_PANELS, _MOST_TICKS = 12, 12
_SHADES = colors.ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))  # no pale yellow


def plot_sweep(
    *results: xr.Dataset,
    quantities: str | Sequence[str] | None = None,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw sweeps or selections from them, with any other results, as `plot` does."""
    for result in results:
        check_result(result, "each thing to plot")
    stops = "stopped_at" in results[0] and quantities in (None, "stopped_at", ["stopped_at"])
    if len(results) == 1 and stops and swept_sizes(results[0]):
        return _plot_stops(results[0], axes)
    hidden = list(map(_left_out, results))
    if len(results) == 1 and math.prod(swept_sizes(results[0]).values()) > len(COLOURS):
        shown = results[0] if hidden[0] is None else results[0].where(~hidden[0])
        figure = _plot_many(shown.assign_attrs(results[0].attrs), quantities, axes)
    else:
        points = [
            point
            for result, failed in zip(results, hidden, strict=True)
            for i, point in enumerate(split_points(result))
            if failed is None or not failed.values.flat[i]
        ]
        figure = plot_curves(*points, quantities=quantities, axes=axes)
    count = sum(int(failed.sum()) for failed in hidden if failed is not None)
    if count and axes is None:
        title = figure.get_suptitle().replace(r"\$", "$")
        set_title(figure, f"{title} (failed points left out: {count})")
    return figure


def _left_out(result: xr.Dataset) -> xr.DataArray | None:
    """The failed points, unless there are no others: a diverged curve would flatten the rest."""
    if "swept" not in result.attrs or "failure" not in result.coords:
        return None
    failed = (result.failure != "").transpose(*swept_sizes(result))
    return None if failed.all() else failed


def _plot_stops(result: xr.Dataset, axes: Any) -> Figure:
    """When the runs stopped, along the longest axis. A mean needs all of a point's runs."""
    sizes, times = swept_sizes(result), result.stopped_at
    along = max(sizes, key=sizes.__getitem__)
    others = {name: size for name, size in sizes.items() if name != along}
    figure, (ax,) = panels(1) if axes is None else own_axes(axes, 1)
    values = result[along].values
    numeric = values.dtype.kind in "fi"
    x = values if numeric else np.arange(values.size)
    for i, at in enumerate(np.ndindex(*others.values())):
        place, colour = dict(zip(others, at, strict=True)), COLOURS[i % len(COLOURS)]
        runs = times.isel(place).transpose(along, ...).values.reshape(x.size, -1)
        words = ", ".join(f"{dim} = {in_short(result[dim][j].item())}" for dim, j in place.items())
        ax.plot(x, runs, ".", color=colour, alpha=0.35, markersize=4)
        order = np.argsort(x)
        ax.plot(x[order], runs.mean(axis=1)[order], "o-", color=colour, ms=4, label=literal(words))
    ax.set(xlabel=literal(along), ylabel="α at the stop: each run, and the mean")
    if numeric and isinstance(_colour_scale(values)[1].norm, colors.LogNorm):
        ax.set_xscale("log")
    if x.size <= _MOST_TICKS:
        ax.set_xticks(x, [literal(in_short(value)) for value in values.tolist()])
        ax.tick_params(axis="x", which="minor", bottom=False, top=False, labelbottom=False)
    if times.min() > 0 and times.max() > 10 * times.min():
        ax.set_yscale("log")
    if 1 < math.prod(others.values()) <= len(COLOURS):
        ax.legend(fontsize=8, frameon=False)
    if axes is None:
        never = int(times.isnull().sum())
        set_title(figure, describe([result])[0] + f"; {never} runs did not stop" * bool(never))
    return figure


def _plot_many(result: xr.Dataset, quantities: Any, axes: Any) -> Figure:
    """Colour follows the longest axis. The others get panels, as long as those stay few."""
    sizes = swept_sizes(result)
    shaded = max(sizes, key=sizes.__getitem__)
    others = {name: size for name, size in sizes.items() if name != shaded and size > 1}
    names = _quantities(result, quantities, most=1 if others else 2)
    apart = axes is None and math.prod(others.values()) * len(names) <= _MOST_PANELS
    places = [dict(zip(others, at, strict=True)) for at in np.ndindex(*others.values())]
    views = [(name, place) for name in names for place in (places if apart else [{}])]
    columns = list(others.values())[-1] if apart and len(others) > 1 else None
    figure, targets = panels(len(views), columns) if axes is None else own_axes(axes, len(views))
    positions, scale = _colour_scale(result[shaded].values)
    timed = result.sel(alpha=result.alpha > 0)
    means = {name: mean_and_stderr(timed[name])[0] for name in names}
    for ax, (name, place) in zip(targets, views, strict=True):
        _draw_curves(ax, means[name], place, shaded, scale.to_rgba(positions))
        ax.set(xlabel=time_axis(result)[1], ylabel=axis_label(name))
        words = (f"{dim} = {in_short(result[dim][i].item())}" for dim, i in place.items())
        ax.set_title(literal(", ".join(words)), fontsize=9)
    bar = figure.colorbar(scale, ax=targets, label=literal(shaded), aspect=30)
    if positions.size <= _MOST_TICKS or result[shaded].dtype.kind not in "fi":
        step = math.ceil(positions.size / _MOST_TICKS)
        labels = [literal(in_short(value)) for value in result[shaded].values[::step].tolist()]
        bar.set_ticks(positions[::step].tolist(), labels=labels)
        bar.minorticks_off()
    elif isinstance(scale.norm, colors.LogNorm) and positions.max() < 1000 * positions.min():
        plain_ticks(bar.ax.yaxis)
    if axes is None:
        parts, seeds = [describe([result])[0]], result.sizes.get("seed", 1)
        parts += [f"mean of {seeds} seeds"] * (seeds > 1)
        parts += [f"a curve for each {' and '.join(others)}"] * (bool(others) and not apart)
        set_title(figure, "; ".join(filter(None, parts)))
    return figure


def _quantities(result: xr.Dataset, wanted: Any, most: int) -> list[str]:
    known = curves_of(result)
    if wanted is None:
        wanted = (quantities_of(result) or known[:1])[:most]
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names or not set(names) <= set(known):
        raise InputError(
            f"cannot draw {names} for so many points; select fewer, or draw: {', '.join(known)}"
        )
    return names


def _colour_scale(values: Any) -> tuple[Any, ScalarMappable]:
    """Where each value lies on the colour bar: by size if they are numbers, or else in turn."""
    numeric = values.dtype.kind in "fi"
    positions = values.astype(float) if numeric else np.arange(values.size, dtype=float)
    low, high = positions.min(), positions.max()
    geometric = low > 0 and np.median(positions) < 0.4 * (low + high)
    norm = (colors.LogNorm if geometric else colors.Normalize)(low, high)
    return positions, ScalarMappable(norm, _SHADES)


def _draw_curves(
    ax: Axes, mean: xr.DataArray, place: dict[str, int], shaded: str, shades: Any
) -> None:
    """The limits follow all the points, so that panels compare."""
    finite = mean.values[np.isfinite(mean.values)]
    logarithmic = np.count_nonzero(finite > 0) > 0.5 * finite.size
    ax.set(xscale="log", yscale="log" if logarithmic else "linear")
    alpha, shown = mean.alpha.values, finite[finite > 0] if logarithmic else finite
    if shown.size == 0:
        return
    curves = mean.isel(place).transpose(..., shaded, "alpha").values.reshape(-1, alpha.size)
    kept = curves > 0 if logarithmic else np.isfinite(curves)
    lines = [np.column_stack([alpha, curve])[own] for curve, own in zip(curves, kept, strict=True)]
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=1.0), autolim=False)
    if alpha.size == 1:
        ax.scatter(alpha.repeat(len(curves)), curves, 8, np.resize(shades, (len(curves), 4)))
    ax.update_datalim([(alpha[0], shown.min()), (alpha[-1], shown.max())])
    ax.autoscale_view()
    if logarithmic and shown.max() < 100 * shown.min() and 1e-4 < shown.min() < 1e4:
        plain_ticks(ax.yaxis)
