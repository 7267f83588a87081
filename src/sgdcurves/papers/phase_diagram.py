"""The phase diagram in (κ, δ)."""

import numpy as np
from matplotlib.figure import Figure

from sgdcurves.questions.phase import Phase
from sgdcurves.style import panels

_FILLS = {"perfect": "#B5E0C4", "bad": "#FAD7A0", "no-ode": "#F2B0AC"}
_NAMES = {"perfect": "perfect learning", "bad": "bad learning", "no-ode": "no ODE"}


def plot_phases(*points: Phase) -> Figure:
    """The four regions, with these points on them."""
    figure, (ax,) = panels(1)
    kappas, deltas = [p.kappa for p in points], [p.delta for p in points]
    kappa = np.array([min([0.0, *kappas]) - 0.2, max([1.5, *kappas]) + 0.35])
    low, high = min([-2.0, *deltas]) - 0.3, max([0.7, *deltas]) + 0.3
    edges = {
        "perfect": (-kappa, 100),
        "bad": (-kappa - 0.5, -kappa),
        "no-ode": (-100, -kappa - 0.5),
    }
    for name, (lower, upper) in edges.items():
        ax.fill_between(kappa, lower, upper, color=_FILLS[name], linewidth=0, label=_NAMES[name])
        if name == "perfect":
            ax.plot(kappa, -kappa, color="#0072B2", linewidth=2.5, label="plateau")
    for point in points:
        place, label = (point.kappa, point.delta), f"({point.kappa:g}, {point.delta:g})"
        below = point.name == "bad"  # where the label would cross the plateau's line
        ax.plot(*place, "o", color="black", markersize=5)
        ax.annotate(
            label, place, (-10, -11) if below else (0, 5), textcoords="offset points", size=8
        )
    ax.set(xlim=kappa, ylim=(low, high))
    ax.set(xlabel=r"$\kappa$: width $p \propto d^{\kappa}$")
    ax.set(ylabel=r"$\delta$: rate $\gamma \propto d^{-\delta}$")
    ax.grid(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8, columnspacing=1)
    return figure
