"""The one function that draws every kind of result."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgdcurves.style import own_axes


def plot(
    *results: Any,
    quantities: str | Sequence[str] | None = None,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw results together. Those with the same settings share a colour.

    A result's attribute `label`, if you set one, names it in the legend in place of its settings.

    A simulation is its mean over the seeds, in a band from the lowest seed to the highest. A law
    carries its slope, and is faint where it is not yet within 5% of the exact theory.

    >>> import sgdcurves as sg
    >>> theory = sg.solve(sg.Perceptron(dim=100), sg.SGD(1.0), until=10)
    >>> [ax.get_ylabel() for ax in sg.plot(theory, quantities=["error", "alignment"]).axes]
    ['test error', 'alignment ρ']

    Args:
        results: Those of the three questions, or one of `sweep`, `gap_profile`, `fit` or `probe`.
        quantities: The variables to draw, a panel for each; by default, the main ones. "M" and
            "Q" are the first seed's overlaps over time, and "M map" its last M as a heat map.
            A sweep with `stop` draws "stopped_at" against its settings, unless you name others.
        axes: Your own axes, one for each quantity. The legend then goes inside the first.
    """
    # Each subject is imported on use, so that a fit's picture does not wait for numba.
    if len(results) == 1 and not isinstance(results[0], xr.Dataset):
        from sgdcurves.forecast.plots import plot_fit
        from sgdcurves.forecast.result import Fit

        if isinstance(results[0], Fit):
            return plot_fit(results[0])
        from sgdcurves.heads.plot import plot_probe
        from sgdcurves.heads.probe import Probe

        if isinstance(results[0], Probe):
            return plot_probe(results[0], axes)
    from sgdcurves.results.plots import plot_curves, plot_gap_profile
    from sgdcurves.sweeps.plot import plot_sweep

    if len(results) == 1 and "scaled_gap" in getattr(results[0], "dims", ()):
        return plot_gap_profile(results[0], None if axes is None else own_axes(axes, 4))
    swept = any("swept" in getattr(result, "attrs", ()) for result in results)
    return (plot_sweep if swept else plot_curves)(*results, quantities=quantities, axes=axes)
