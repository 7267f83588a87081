"""A probe: its error against labelled rows, by class, its confusions and its calibration."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.heads.probe import Probe
from sgdcurves.heads.report import MOST_CLASSES_SHOWN, shown_label
from sgdcurves.style import COLOURS, literal, own_axes, panels

_FARTHEST_DRAWN = 16
_PERCENT = "{x:g}%"


def plot_probe(probe: Probe, axes: Any = None) -> Figure:
    """Given only three axes, it leaves out the calibration."""
    figure, targets = panels(4) if axes is None else own_axes(axes, 3 + (np.size(axes) != 3))
    for ax, draw in zip(targets, (_curve, _classes, _confusions, _calibration), strict=False):
        draw(ax, probe)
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
        more = probe.train_rows * np.geomspace(1, _FARTHEST_DRAWN, 25)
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


def _classes(ax: Axes, probe: Probe) -> None:
    tested = [entry for entry in probe.classes if entry.error]
    worst = tested[:MOST_CLASSES_SHOWN]
    value, low, high = 100 * np.array([entry.error for entry in worst]).T
    _bars(ax, [shown_label(e.label) for e in worst], value, [value - low, high - value])
    ax.xaxis.set_major_formatter(_PERCENT)
    ax.set_xlabel("test error")
    some = "" if len(worst) == len(tested) else f", the worst of {len(tested):,}"
    ax.set_title(f"By class{some}", fontsize=10)


def _confusions(ax: Axes, probe: Probe) -> None:
    commonest = probe.confusions[:MOST_CLASSES_SHOWN]
    names = [f"{shown_label(e.label)} → {shown_label(e.predicted)}" for e in commonest]
    _bars(ax, names, [entry.test_rows for entry in commonest], None)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    ax.set_xlabel("test rows")
    ax.set_title("Label → prediction" if names else "No mistakes", fontsize=10)


def _calibration(ax: Axes, probe: Probe) -> None:
    names = "probability", "accuracy", "low", "high"
    said, right, low, high = (100 * probe.calibration[name].to_numpy() for name in names)
    start = 10 * (min(said.min(), low.min(), 89) // 10)
    ax.plot([start, 100], [start, 100], color="0.4", ls=":", lw=1, label="calibrated")
    spans = [right - low, high - right]
    ax.errorbar(said, right, spans, fmt="o-", ms=4, lw=1, color=COLOURS[0], label="measured")
    ax.set(xlabel="probability of the predicted label", ylabel="share that is right")
    ax.xaxis.set_major_formatter(_PERCENT)
    ax.yaxis.set_major_formatter(_PERCENT)
    ax.set_title("Calibration", fontsize=10)
    ax.legend(frameon=False, fontsize=8, loc="lower right")


def _bars(ax: Axes, names: list[str], values: Any, spans: Any) -> None:
    places = np.arange(len(names))
    ax.barh(places, values, 0.7, xerr=spans, color=COLOURS[5], error_kw={"linewidth": 0.8})
    ax.set_yticks(places, [literal(name) for name in names], fontsize=8)
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    ax.set_xlim(left=0)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
