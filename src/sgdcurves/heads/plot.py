"""A probe: its error against labelled rows, by class, and its commonest confusions."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.heads.probe import MOST_CLASSES_SHOWN, Probe, shown_label
from sgdcurves.style import COLOURS, literal, own_axes, panels

_FARTHEST_DRAWN = 16
_PERCENT = "{x:g}%"


def plot_probe(probe: Probe, axes: Any = None) -> Figure:
    figure, (curve, classes, confusions) = panels(3) if axes is None else own_axes(axes, 3)
    _curve(curve, probe)
    tested = [entry for entry in probe.classes if entry.error]
    worst = tested[:MOST_CLASSES_SHOWN]
    value, low, high = 100 * np.array([entry.error for entry in worst]).T
    _bars(classes, [shown_label(e.label) for e in worst], value, [value - low, high - value])
    classes.xaxis.set_major_formatter(_PERCENT)
    classes.set_xlabel("test error")
    some = "" if len(worst) == len(tested) else f", the worst of {len(tested):,}"
    classes.set_title(f"By class{some}", fontsize=10)
    commonest = probe.confusions[:MOST_CLASSES_SHOWN]
    names = [f"{shown_label(e.label)} → {shown_label(e.predicted)}" for e in commonest]
    _bars(confusions, names, [entry.test_rows for entry in commonest], None)
    confusions.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    confusions.set_xlabel("test rows")
    confusions.set_title("Label → prediction" if names else "No mistakes", fontsize=10)
    return figure


def _curve(ax: Axes, probe: Probe) -> None:
    rows = probe.curve.rows.values
    error, low, high = (100 * probe.curve[name].values for name in ("error", "low", "high"))
    ax.errorbar(
        rows,
        error,
        [error - low, high - error],
        fmt="o-",
        ms=4,
        lw=1,
        color=COLOURS[0],
        label="measured",
    )
    if probe._scaling is not None:
        more = np.geomspace(rows[-1], _FARTHEST_DRAWN * rows[-1], 25)
        value, low, high = 100 * np.array([probe.forecast(count) for count in more]).T
        ax.plot(more, value, "--", color=COLOURS[1], label="forecast")
        ax.fill_between(more, low, high, color=COLOURS[1], alpha=0.2, linewidth=0)
    if 100 * probe.baseline < 1.5 * error.max():  # farther off, it would flatten the curve
        ax.axhline(100 * probe.baseline, color="0.4", ls=":", lw=1, label="commonest label")
    ax.set(xscale="log", xlabel="labelled rows", ylabel="test error")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.yaxis.set_major_formatter(_PERCENT)
    ax.set_title("What more labels would give", fontsize=10)
    ax.legend(frameon=False, fontsize=8)


def _bars(ax: Axes, names: list[str], values: Any, spans: Any) -> None:
    places = np.arange(len(names))
    ax.barh(places, values, 0.7, xerr=spans, color=COLOURS[5], error_kw={"linewidth": 0.8})
    ax.set_yticks(places, [literal(name) for name in names], fontsize=8)
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    ax.set_xlim(left=0)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
