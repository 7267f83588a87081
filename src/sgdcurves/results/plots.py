"""Pictures of results: learning curves, overlaps and gap profiles.

Only the first seed is drawn. Each seed specialises in its own order, so a mean would hide it.
"""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from sgdcurves.errors import InputError
from sgdcurves.results.build import axes_of, check_result, settings_of, units_of
from sgdcurves.results.labels import curves_of, declared_model, describe, is_spread, quantities_of
from sgdcurves.results.statistics import before_stops, mean_and_stderr
from sgdcurves.style import (
    COLOURS,
    exponent_in_words,
    literal,
    own_axes,
    panels,
    set_logarithmic,
    set_title,
)

_AXIS_LABELS = {
    "error": "test error",
    "loss": "test loss",
    "v": "second layer",
    "theta": "scalars",
    "train_error": "training error",
    "train_loss": "training loss",
    "train_risk": "training risk",
}


_SYMBOLS = {"alignment": "D", "residual": "Δ", "v": "v", "theta": "θ"}
_STYLES: dict[str, dict[str, Any]] = {
    "simulate": {"marker": "o", "markersize": 2.8, "linestyle": "none", "zorder": 3},
    "solve": {"linewidth": 1.1, "zorder": 4},
    "asymptote": {"linewidth": 1.1, "linestyle": (0, (4, 2)), "zorder": 5},
}
_NAMES = {"simulate": "simulation", "solve": "exact theory", "asymptote": "late-time law"}
# With one setting, colour is free to tell the three questions apart.
_LONE_COLOURS = {"simulate": COLOURS[0], "solve": "black", "asymptote": COLOURS[1]}
_BAND_OPACITY = 0.22
_LABEL_POINTS = 21
_TRAINING: dict[str, Any] = {"linewidth": 1.0, "alpha": 0.7, "linestyle": "-."}
_SPREAD: dict[str, Any] = {"alpha": 0.18, "linewidth": 0, "zorder": 2}
_STOPS: dict[str, Any] = {"marker": "^", "markersize": 4, "linestyle": "none"}
_FIRST_PASS: dict[str, Any] = {"color": "0.4", "linewidth": 0.9, "linestyle": ":"}

PANELS = ("M", "Q", "M map")
_MOST_LINES = 200

_LABELS = {"error": "error at this gap", "gradient": r"gradient $1 - p_y$ at this gap"}


def plot_curves(*results: xr.Dataset, quantities: Any = None, axes: Any = None) -> Figure:
    """Draw the results of the three questions, as `plot` describes."""
    names = _chosen_quantities(results, quantities)
    results = tuple(in_epochs(results))
    title, labels = describe(results, in_epochs="epochs" in results[0].coords)
    settings = list(dict.fromkeys(labels))
    colours = [
        COLOURS[settings.index(label) % len(COLOURS)]
        if len(settings) > 1
        else _LONE_COLOURS[_question(result)]
        for result, label in zip(results, labels, strict=True)
    ]
    figure, targets = panels(len(names)) if axes is None else own_axes(axes, len(names))
    for ax, name in zip(targets, names, strict=True):
        if name in PANELS and any("M" in result for result in results):
            draw_overlaps(ax, name, [result for result in results if "M" in result])
        elif any(name in arrays_of(result) for result in results):
            draw_entries(ax, name, [result for result in results if name in arrays_of(result)])
        else:
            _draw_panel(
                ax, name, [(r, c) for r, c in zip(results, colours, strict=True) if name in r]
            )
    key = _legend(results, labels, colours)
    if any(f"train_{name}" in result for name in names for result in results):
        key["on the training rows"] = Line2D(
            [], [], color="0.3" if len(settings) > 1 else colours[0], **_TRAINING
        )
    if axes is not None:
        names = [name.partition(" (")[0] if name.startswith("simulation") else name for name in key]
        targets[0].legend(key.values(), names, fontsize=7, frameon=False)
        return figure
    columns = _columns_that_fit(list(key), figure.get_figwidth())
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns}
    figure.legend(key.values(), key.keys(), fontsize=9, frameon=False, **place)
    if any(result.attrs.get("partial") for result in results):
        title += " (partial: interrupted)"
    set_title(figure, title)
    return figure


def _columns_that_fit(names: list[str], inches: float) -> int:
    """A legend fills column by column, and each is as wide as its longest name and a handle."""

    def width(columns: int) -> float:
        groups = np.array_split(np.array([len(name) for name in names]), columns)
        return sum(0.62 + 0.068 * group.max() for group in groups)

    return max([1, *(count for count in range(1, len(names) + 1) if width(count) < inches)])


def _question(result: xr.Dataset) -> str:
    asked = result.attrs.get("question")
    return asked if asked in _STYLES else "simulate"


def _chosen_quantities(results: Sequence[xr.Dataset], wanted: Any) -> list[str]:
    if not results:
        raise InputError("plot needs at least one result")
    for result in results:
        check_result(result, "each thing to plot")
    curves = [
        name
        for result in results
        for name in curves_of(result)
        if set(result[name].dims) <= {"seed", "alpha"}
    ]
    matrices = [
        panel
        for result in results
        if "M" in result and set(result.M.dims) <= {"seed", "alpha", "student", "teacher"}
        for panel in PANELS
    ]
    matrices = [name for result in results for name in arrays_of(result)] + matrices
    if wanted is None:
        main = [name for result in results for name in quantities_of(result) if name in curves]
        one_setting = len(set(describe(results)[1])) == 1
        wanted = dict.fromkeys(main + matrices * (one_setting or not main)) or curves[:1]
    curves += matrices
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names or not set(names) <= set(curves):
        known = ", ".join(dict.fromkeys(curves)) or "none"
        raise InputError(f"cannot draw {names}; the curves in these results are: {known}")
    return names


def _draw_panel(ax: Axes, name: str, drawn: list[tuple[xr.Dataset, str]]) -> None:
    timed = [(result.sel(alpha=result.alpha > 0), colour) for result, colour in drawn]
    laws = [pair for pair in timed if _question(pair[0]) == "asymptote"]
    others = [pair for pair in timed if _question(pair[0]) != "asymptote"]
    means = [mean_and_stderr(before_stops(one)[name])[0].values for one, _ in others or laws]
    training = [
        (time_axis(result)[0], mean_and_stderr(result[f"train_{name}"])[0].values, colour)
        for result, colour in others
        if f"train_{name}" in result
    ]
    stopping = [one[name].values.ravel() for one, _ in others if "stopped_at" in one]
    values = np.concatenate(means + stopping)
    values = values[np.isfinite(values)]
    # A few values at or below zero are an early alignment, or an error with no mistakes left.
    logarithmic = np.count_nonzero(values > 0) > 0.5 * values.size
    symbol = declared_model(timed[0][0]).symbols.get(name)
    ax.set(xlabel=time_axis(timed[0][0])[1], ylabel=axis_label(name, symbol))
    set_logarithmic(ax, "xy" if logarithmic else "x")
    for (result, colour), mean in zip(others, means, strict=False):
        shown = np.where(mean > 0, mean, np.nan) if logarithmic else mean
        ax.plot(time_axis(result)[0], shown, color=colour, **_STYLES[_question(result)])
    for times, mean, colour in training:
        ax.plot(
            times,
            np.where(mean > 0, mean, np.nan) if logarithmic else mean,
            color=colour,
            **_TRAINING,
        )
        values = np.append(values, mean[mean > values.min() / 10])
    # The limits follow the means: a band may touch zero, and a law may start far away.
    if logarithmic:
        low, high = values[values > 0].min(), values.max()
        for law, _ in laws:  # but where a law ends belongs in the picture
            last = law[name].values[-1:]
            low = min([low, *last[last > low / 100]])
        room = max(1.3, (high / low) ** 0.08)
        ax.set_ylim(low / room, high * room)
    for result, colour in others:
        if result.sizes.get("seed", 1) > 1 and not is_spread(result, f"{name}_std"):
            runs = result[name].transpose("seed", "alpha").values
            edges = np.fmin.reduce(runs), np.fmax.reduce(runs)
            ax.fill_between(
                time_axis(result)[0], *edges, color=colour, alpha=_BAND_OPACITY, linewidth=0
            )
        if is_spread(result, f"{name}_std"):
            mean, std = (mean_and_stderr(result[one])[0].values for one in (name, f"{name}_std"))
            edges = mean - std, mean + std
            ax.fill_between(time_axis(result)[0], *edges, color=colour, **_SPREAD)
        if "stopped_at" in result and _question(result) == "simulate":
            stops = (
                result.stopped_at.values.ravel() * time_axis(result)[0][0] / result.alpha.values[0]
            )
            marks = {"color": colour, "transform": ax.get_xaxis_transform(), **_STOPS}
            ax.plot(stops, np.full(stops.size, 0.03), **marks)
        if end := _end_of_first_pass(result):
            ax.axvline(end, **_FIRST_PASS)
    slopes: dict[float, list[tuple[xr.DataArray, str]]] = {}
    for result, colour in laws:
        curve = result[name]
        valid = curve.sel(alpha=curve.alpha >= curve.attrs.get("valid_from", 0))
        ax.plot(time_axis(curve)[0], curve, color=colour, alpha=0.35, **_STYLES["asymptote"])
        ax.plot(time_axis(valid)[0], valid, color=colour, **_STYLES["asymptote"])
        if curve.attrs.get("exponent") and curve.size > 1:
            slopes.setdefault(curve.exponent, []).append((curve, colour))
    longest = [max(alike, key=lambda law: time_axis(law[0])[0][-1]) for alike in slopes.values()]
    _label_slopes(ax, longest)


def _label_slopes(ax: Axes, laws: list[tuple[xr.DataArray, str]]) -> None:
    """Labels that would overlap move apart: up from falling curves, and down from rising ones."""
    free, way = -np.inf, 1 if all(law.exponent < 0 for law, _ in laws) else -1
    # All stand past the longest curve, so that none lies across another.
    last = max((time_axis(law)[0][-1] for law, _ in laws), default=0)
    for law, colour in sorted(laws, key=lambda pair: way * float(pair[0][-1])):
        ax.set_xlim(right=max(ax.get_xlim()[1], last * (last / time_axis(law)[0][0]) ** 0.3))
        end = last, float(law[-1])
        height = way * ax.transData.transform(end)[1] * 72 / ax.figure.dpi
        lift = float(np.fmax(free - height, 0))
        free = height + lift + _LABEL_POINTS
        slope = f"slope\n{exponent_in_words(law.exponent)}"
        label = ax.annotate(slope, end, (4, way * lift), textcoords="offset points")
        label.set(in_layout=False, va="center", color=colour, size=8)


def _end_of_first_pass(result: xr.Dataset) -> float | None:
    end = units_of(result).epoch
    if not (result.alpha.size and result.alpha[0] < end < result.alpha[-1]):
        return None
    return 1.0 if "epochs" in result.coords else end


def _legend(results: Sequence[xr.Dataset], labels: list[str], colours: list[str]) -> dict[str, Any]:
    lone, key = len(set(labels)) == 1, dict[str, Any]()
    for result, own in zip(results, colours, strict=True):
        question, colour = _question(result), own if lone else "0.3"
        handle: Any = Line2D([], [], color=colour, **_STYLES[question])
        name, seeds = _NAMES[question], result.sizes.get("seed", 1)
        if question == "solve" and any("accuracy" in result[own].attrs for own in result):
            name = "theory (numerical averages)"
        if question == "asymptote" and "valid_from" not in result.attrs:
            name += " (approximate)"
        if seeds > 1 and question == "simulate":
            handle = Patch(color=colour, alpha=_BAND_OPACITY, linewidth=0), handle
            name += f" ({seeds} seeds: mean, range)"
        if any(is_spread(result, str(own)) for own in result):
            handle, name = (Patch(color=colour, **_SPREAD), handle), f"{name} ± its spread"
        key.setdefault(name, handle)
        if "stopped_at" in result and question == "simulate":
            key["a run stopped"] = Line2D([], [], color=colour, **_STOPS)
        if _end_of_first_pass(result):
            key["rows reused from here"] = Line2D([], [], **_FIRST_PASS)
    if not lone:
        key |= {literal(label): Patch(color=c) for label, c in zip(labels, colours, strict=True)}
    return key


def arrays_of(result: xr.Dataset) -> list[str]:
    """The variables, other than Q and M, that are several numbers at each time."""
    return [
        str(name)
        for name, data in result.data_vars.items()
        if "alpha" in data.dims and name not in PANELS and not is_spread(result, str(name))
        if (own := tuple(dim for dim in data.dims if dim not in ("seed", "alpha")))
        and own == axes_of(str(name), len(own))
    ]


def draw_entries(ax: Axes, name: str, results: list[xr.Dataset]) -> None:
    runs, of_seed = _first_run(results)
    ax.set_prop_cycle(color=COLOURS)
    for run in runs:
        time, label = time_axis(run)
        beside = len(runs) > 1 and run.attrs.get("question") == "solve"
        lines = run[name].transpose("alpha", ...).values.reshape(time.size, -1)[:, :_MOST_LINES]
        ax.plot(time, lines, color="black" if beside else None, lw=0.4 if beside else 1.6)
    ax.set(xlabel=label, ylabel=axis_label(name))
    set_logarithmic(ax, "x")
    ax.set_title(f"a line for each entry{of_seed}", fontsize=8)


def _first_run(results: list[xr.Dataset]) -> tuple[list[xr.Dataset], str]:
    first = results[0].isel(seed=0, missing_dims="ignore")
    runs = [first, *(twin for other in results[1:] if (twin := _twin(first, other)) is not None)]
    runs = [run.sel(alpha=run.alpha > 0) for run in runs[:2]]
    return runs, f", seed {first.seed.item()}" if "seed" in first.coords else ""


def draw_overlaps(ax: Axes, panel: str, results: list[xr.Dataset]) -> None:
    """The simulation in colour with its theory in thin black, for the first result's settings."""
    runs, of_seed = _first_run(results)
    if panel == "M map":
        _heat_map(ax, runs[0], of_seed)
        return
    for run in runs:
        matrix = run[panel].transpose("alpha", ...).values
        time, label = time_axis(run)
        beside = len(runs) > 1 and run.attrs.get("question") == "solve"
        if panel == "M":
            groups = [(matrix[:, :, r], COLOURS[r % len(COLOURS)]) for r in range(matrix.shape[2])]
        else:
            rows, columns = np.triu_indices(matrix.shape[1], 1)
            groups = [(matrix[:, rows, columns], "0.7")] * (0 < rows.size <= _MOST_LINES)
            groups.append((np.diagonal(matrix, axis1=1, axis2=2), COLOURS[0]))
        for lines, colour in groups:
            ax.plot(time, lines, color="black" if beside else colour, lw=0.4 if beside else 1.6)
    ax.set_xlabel(label)
    set_logarithmic(ax, "x")
    titles = {"M": "a colour for each teacher", "Q": "norms in blue, cross terms in grey"}
    ax.set_ylabel(f"overlaps {panel}")
    ax.set_title(titles[panel] + of_seed, fontsize=8)


def _twin(run: xr.Dataset, other: xr.Dataset) -> xr.Dataset | None:
    """The curve in `other` that has the run's settings and start, if there is one."""
    if any(other.attrs.get(part) != run.attrs.get(part) for part in ("model", "sgd")):
        return None
    seed = run.seed.item() if "seed" in run.coords else 0
    if "seed" in other.dims:
        return other.sel(seed=seed) if seed in other.seed else None
    own_seed = other.seed.item() if "seed" in other.coords else 0
    return (
        other if own_seed == seed or settings_of(run, "model").get("init") != "gaussian" else None
    )


def _heat_map(ax: Axes, run: xr.Dataset, of_seed: str) -> None:
    reached = run.M.dropna("alpha").transpose("alpha", "student", "teacher")
    if reached.alpha.size == 0:
        ax.set_title("no point was reached", fontsize=8)
        return
    last = reached.values[-1]
    size = np.abs(last).max() or 1.0
    by_teacher = last[np.argsort(np.abs(last).argmax(axis=1), kind="stable")]
    image = ax.imshow(by_teacher, cmap="RdBu_r", vmin=-size, vmax=size, aspect="auto")
    ax.figure.colorbar(image, ax=ax).ax.tick_params(labelsize=8)
    ax.set(xlabel="teacher", ylabel="student, sorted")
    ax.set_title(f"M at α = {reached.alpha.values[-1]:.3g}{of_seed}", fontsize=8)
    ax.grid(False)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plot_gap_profile(profile: xr.Dataset, own: tuple[Figure, list[Axes]] | None) -> Figure:
    figure, axes = own or panels(4)
    shades = mpl.colormaps["viridis"](np.linspace(0.85, 0, profile.sizes["alpha"]))
    for (name, label), (plain, scaled) in zip(_LABELS.items(), (axes[:2], axes[2:]), strict=True):
        for alpha, shade in zip(profile.alpha.values, shades, strict=True):
            one = profile.sel(alpha=alpha)
            plain.plot(one.gap, one[name], color=shade, label=rf"$\alpha$ = {alpha:g}")
            scaled.plot(one.scaled_gap, one[name], color=shade)
        visible = (profile[name] > 0.003).any("alpha")
        edge = profile.scaled_gap.where(visible).max().item() if visible.sum() > 1 else 1.0
        widest = profile.gap.sel(scaled_gap=edge).max().item()
        plain.set(xlabel="teacher's gap", ylabel=label, xlim=(0, widest), ylim=(0, None))
        scaled.set(xlabel=r"teacher's gap $\times\ D$", xlim=(0, edge), ylim=(0, None))
    for ax in axes:
        ax.locator_params("x", nbins=4)
    axes[0].legend(frameon=False, fontsize=9)
    if own is None:
        set_title(figure, describe([profile])[0])
    return figure


def in_epochs(results: Sequence[Any]) -> list[Any]:
    """The results with a coordinate `epochs`, if all are shown so and none asks for α."""
    units = [units_of(result) for result in results]
    asks_for_alpha = any(result.attrs.get("time_axis") == "alpha" for result in results)
    if asks_for_alpha or not all(one.in_epochs and one.rows for one in units):
        return list(results)
    sizes = {one.rows for one in units}
    label = {"long_name": f"epochs of {sizes.pop():,} examples" if len(sizes) == 1 else "epochs"}
    return [
        result.assign_coords(epochs=("alpha", result.alpha.values / one.epoch, label))
        for result, one in zip(results, units, strict=True)
    ]


def axis_label(quantity: str, symbol: str | None = None) -> str:
    name = _AXIS_LABELS.get(quantity, literal(quantity))
    return f"{name} {symbol or _SYMBOLS.get(quantity, '')}".strip()


def time_axis(result: Any) -> tuple[Any, str]:
    """A result's times and their label: epochs or the natural time if it has them, or α."""
    if "epochs" in result.coords:
        return result.epochs.values, result.epochs.long_name
    if "natural_time" not in result.coords:
        return result.alpha.values, f"α = {result.alpha.attrs.get('long_name', 'examples / dim')}"
    return result.natural_time.values, f"natural time = {result.natural_time.long_name}"
