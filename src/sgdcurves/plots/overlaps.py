"""Specialisation: a run's overlaps over time, and its last M as a heat map.

Only the first seed is drawn. Each seed specialises in its own order, so a mean would hide it.
"""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sgdcurves.plots.style import COLOURS, time_axis
from sgdcurves.results.build import settings_of

PANELS = ("M", "Q", "M map")
_MOST_CROSS_TERMS = 200


def draw_overlaps(ax: Axes, panel: str, results: list[xr.Dataset]) -> None:
    """The simulation in colour with its theory in thin black, for the first result's settings."""
    first = results[0].isel(seed=0, missing_dims="ignore")
    runs = [first, *(twin for other in results[1:] if (twin := _twin(first, other)) is not None)]
    runs = [run.sel(alpha=run.alpha > 0) for run in runs[:2]]
    of_seed = f", seed {runs[0].seed.item()}" if "seed" in runs[0].coords else ""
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
            groups = [(matrix[:, rows, columns], "0.7")] * (0 < rows.size <= _MOST_CROSS_TERMS)
            groups.append((np.diagonal(matrix, axis1=1, axis2=2), COLOURS[0]))
        for lines, colour in groups:
            ax.plot(time, lines, color="black" if beside else colour, lw=0.4 if beside else 1.6)
        ax.set(xscale="log", xlabel=label)
    titles = {"M": "a colour for each teacher", "Q": "norms in blue, cross terms in grey"}
    ax.set_ylabel(f"overlaps ${panel}$")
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
    ax.set_title(rf"$M$ at $\alpha$ = {reached.alpha.values[-1]:.3g}{of_seed}", fontsize=8)
    ax.grid(False)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
