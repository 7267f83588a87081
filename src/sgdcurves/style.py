"""The look that every figure shares, and writing figures to files.

Matplotlib's own make five artists for each minor tick, and parse a formula for each label, which
is most of the time that a figure takes. These still follow the limits, as in zooming.
"""

import io
import math
import sys
import textwrap
from fractions import Fraction
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT, TICKRIGHT, TICKUP

from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#8C510A")
_FORMATS = ("png", "pdf", "svg")

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_DECADES = 10  # with minor ticks
_SHORT = 100  # a smaller ratio of the limits may hold only one power of ten


class _ShownFigure(Figure):
    """A notebook shows a plain figure as a picture only once pyplot has drawn one."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png", dpi=100)
        return picture.getvalue()


def panels(count: int, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure of a journal's text width, with room for a title and a legend."""
    columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    size = (max(5.0, 3.6 * columns), 2.7 * rows + (1.8 if count == 1 else 0.8))
    # With pyplot in use, its `show` should find the figure. Otherwise no window system is touched.
    make = getattr(sys.modules.get("matplotlib.pyplot"), "figure", _ShownFigure)
    figure = make(figsize=size, dpi=150, layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.tick_params(which="both", direction="in", top=True, right=True, labelsize=9)
        ax.grid(color="0.92", linewidth=0.6)
        ax.set_axisbelow(True)
    return figure, axes


def own_axes(axes: Any, count: int) -> tuple[Figure, list[Axes]]:
    targets = list(np.ravel(axes))
    if len(targets) != count:
        raise InputError(f"there are {count} quantities but {len(targets)} axes; name quantities")
    return targets[0].figure, targets


def set_title(figure: Figure, title: str) -> None:
    """A title that is wrapped to the figure's width."""
    whole = title.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
    figure.suptitle(literal(textwrap.fill(whole, int(12 * figure.get_figwidth()))), fontsize=10)


def plain_ticks(axis: Axis) -> None:
    """Label a short logarithmic axis 0.2, 0.5, 1 rather than with powers of ten."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def literal(text: Any) -> str:
    """Text from a user's file, safe from being read as a formula."""
    return str(text).replace("$", r"\$")


def exponent_in_words(exponent: float) -> str:
    """As a fraction, where it is one."""
    fraction = Fraction(exponent).limit_denominator(24)
    return str(fraction) if math.isclose(fraction, exponent) else f"{exponent:.3g}"


def power_label(exponent: float, base: str = r"\alpha") -> str:
    """A power as a formula."""
    return rf"$\propto {base}^{{{exponent_in_words(exponent)}}}$"


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure atomically, in the format that the file's ending names."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InputError(f"cannot tell the format of {path}; end it in .{', .'.join(_FORMATS)}")
    if layout := figure.get_layout_engine():  # once, and not again in each format's drawing
        layout.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    with mpl.rc_context({"pdf.fonttype": 42}):  # journals refuse the default Type 3 fonts
        figure.savefig(buffer, format=kind, dpi=200)
    write_atomically(path, buffer.getbuffer())
    if pyplot := sys.modules.get("matplotlib.pyplot"):  # which would hold it for good
        pyplot.close(figure)


def set_logarithmic(ax: Axes, which: str) -> None:
    """`which` is "x", "y" or "xy"."""
    for name in which:
        ax.set(**{f"{name}scale": "log"})
        axis = ax.xaxis if name == "x" else ax.yaxis
        axis.set_major_locator(_Ticks())
        axis.set_major_formatter(_Labels())
        axis.set_minor_locator(ticker.NullLocator())
        ax.add_artist(_MinorTicks(axis))


def _span(axis: Any) -> tuple[float, float]:
    low, high = sorted(axis.get_view_interval())
    return max(low, 1e-300), high


class _Ticks(ticker.LogLocator):
    """Powers of ten; on a short axis, 0.2, 0.5, 1 and the like."""

    def __call__(self) -> Any:
        low, high = _span(self.axis)
        if high < 4 * low:
            return ticker.MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high)
        self.set_params(subs=(1, 2, 5) if high < _SHORT * low else (1,))
        return super().__call__()


class _Labels(ticker.Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = _span(self.axis)
        if x <= 0 or (high < _SHORT * low and 1e-4 < low < 1e4):
            return f"{x:g}"
        digits, _, power = f"{x:.4e}".partition("e")
        factor = "" if float(digits) == 1 else f"{float(digits):g}×"
        return f"{factor}10{str(int(power)).translate(_RAISED)}"


class _MinorTicks(Artist):
    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self._axis = axis
        self.set(in_layout=False, zorder=2.5)

    def draw(self, renderer: Any) -> None:
        (low, high), ax = _span(self._axis), self._axis.axes
        if self._axis.get_scale() != "log" or not low < high < low * 10**_MOST_DECADES:
            return
        decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.log10(high))
        places = np.outer(decades, np.arange(2, 10)).ravel()
        places, across = places[(low < places) & (places < high)], self._axis is ax.xaxis
        transform = ax.get_xaxis_transform() if across else ax.get_yaxis_transform()
        for edge, marker in enumerate((TICKUP, TICKDOWN) if across else (TICKRIGHT, TICKLEFT)):
            x, y = (places, np.full(places.size, edge))[:: 1 if across else -1]
            look: dict[str, Any] = {"marker": marker, "ms": 2, "mew": 0.6, "color": "black"}
            line = Line2D(x, y, linestyle="none", transform=transform, figure=ax.figure, **look)
            line.draw(renderer)
