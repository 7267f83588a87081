"""The boundary layer: curves against the gap, and their collapse against the scaled gap."""

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.plots.style import panels, set_title
from sgdcurves.results.labels import describe

_LABELS = {"error": "error at this gap", "gradient": r"gradient $1 - p_y$ at this gap"}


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
