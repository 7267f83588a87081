"""A fit in words and rows, for a terminal or a notebook. An accuracy is shown as an accuracy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sgdcurves import markup
from sgdcurves.tables.text import printable

HEADER = ("", "value", "90% interval")
UNITS = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def whole_score(curve: xr.DataArray) -> float | None:
    """1 or 100 if the curve is the error of an accuracy."""
    return {"share": 1.0, "percent": 100.0}.get(curve.attrs.get("accuracy", ""))


def shown(curve: xr.DataArray, values: Any) -> Any:
    """Values of a curve, as its log has them."""
    whole = whole_score(curve)
    return values if whole is None else whole * (1 - np.minimum(values, 1))


def shown_name(curve: xr.DataArray) -> str:
    return printable(str(curve.attrs.get("metric", curve.name or "value")))


def shown_interval(curve: xr.DataArray, ends: Sequence[float]) -> str:
    return " to ".join(f"{end:.4g}" for end in sorted(shown(curve, np.array(ends))))


def in_short(count: float) -> str:
    """A number of parameters or tokens, as 190M or 3.17B."""
    rounded = float(f"{count:.3g}")
    unit = next((unit for unit, size in reversed(UNITS.items()) if size <= rounded), "")
    return f"{rounded / UNITS.get(unit, 1):g}{unit}"


def headline(fit: Any) -> str:
    curve = fit.curve
    return f"{shown_name(curve)}: {curve.size:,} points, up to {curve.step_name} {fit.window[1]:g}"


def rows(fit: Any) -> list[list[str]]:
    curve, whole = fit.curve, whole_score(fit.curve)

    def row(title: str, value: float, interval: Sequence[float] = ()) -> list[str]:
        return [title, f"{shown(curve, value):.4g}", shown_interval(curve, interval)]

    limit = "ceiling" if whole else "floor"
    interval = " to ".join(f"{end:.4g}" for end in fit.exponent_interval)
    found = [
        ["exponent", f"{fit.exponent:.4g}", interval],
        row(limit, fit.floor, fit.floor_interval),
        row("last value", float(curve[-1])),
    ]
    if fit.form == "last value":
        found[1] = [limit, "none seen", ""]
    elif fit.floor < 1e-4 * float(curve[-1]):
        found[1][1] = "none seen"
    if fit.part_intervals:
        now, unit = fit.path.sel(step=fit.window[1]), whole or 1
        for name, title in ("progress", "progress to come"), ("noise", "noise"):
            ends = " to ".join(f"{unit * end:.4g}" for end in fit.part_intervals[name])
            found.append([f"  {title}", f"{unit * float(now[name]):.4g}", ends])
    return [*found, row(f"forecast at {fit.until:g}", fit.forecast, fit.forecast_interval)]


def method(fit: Any) -> list[str]:
    digits = 2 if fit.parameters else 1
    errors = ", ".join(f"{form} {miss:.{digits}%}" for form, miss in fit.backtest.items())
    chosen = f"Form: {fit.form}, from {fit.curve.step_name} {fit.window[0]:g} on."
    return [chosen, f"Errors in back-tests: {errors}."]


def as_text(fit: Any) -> str:
    title = f"{headline(fit)}. Regime: {fit.regime}."
    return "\n".join([title, markup.plain_table(HEADER, rows(fit)), *method(fit), *fit.notes])


def as_html(fit: Any) -> str:
    title = markup.paragraphs([f"{headline(fit)}. Regime: {fit.regime}."])
    notes = markup.paragraphs([*method(fit), *fit.notes])
    return f"<div>{title}{markup.table(HEADER, rows(fit))}{notes}</div>"


def ranking(table: pd.DataFrame, fits: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of what `rank` found."""
    header = ["run", "now", "ends at", "forecast", "90% interval", "chance best", "advice"]
    found = []
    for name, row in table.iterrows():
        cells = ["", "", "none", "", ""]
        if fit := fits.get(str(name)):
            curve = fit.curve
            now, end = (f"{shown(curve, value):.4g}" for value in (float(curve[-1]), fit.forecast))
            interval = shown_interval(curve, fit.forecast_interval)
            cells = [now, f"{fit.until:g}", end, interval, f"{row.chance_best:.0%}"]
        found.append([printable(str(name)), *cells, "keep" if row.keep else "stop"])
    return header, found
