"""Classic results on how learning scales: with compute, and with the first overlap."""

import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.polynomial import HermiteE
from scipy import interpolate

import sgdcurves as sg
from sgdcurves.arrays import Floats
from sgdcurves.papers.recipe import (
    EXPONENT_TOLERANCE,
    PREFACTOR_TOLERANCE,
    Lab,
    Page,
    claim,
    limit,
    slopes,
)
from sgdcurves.style import COLOURS, panels, set_logarithmic, set_title

# a and b of λ = j^(−2a) and teacher = j^(−b); and the exponents of the best loss and the best size.
PHASES = {
    "Ia": (0.7, 0.2, lambda a, b: ((2 * a + 2 * b - 1) / (2 * a + 1), 1 / (2 * a + 1))),
    "II": (1.0, 0.7, lambda a, b: ((2 * a + 2 * b - 1) / (2 * a + 2 * b), b / (a + b))),
    "III": (0.7, 1.2, lambda a, b: ((4 * a - 1) / (4 * a), 0.5)),
}
_FRONTIER_TOLERANCE = 0.02
_ESCAPED = "M", 0.5


def _ladder(a: float, b: float, sizes: list[int], compute: Floats) -> xr.DataArray:
    """The risk of each size, after as many steps as each budget buys."""
    risks = []
    for size in sizes:
        j = np.arange(1.0, 8 * size + 1)
        model = sg.Linear(j ** (-2 * a), j**-b, features=size)
        risks.append(sg.solve(model, sg.SGD(0.5 / model.spectrum.sum()), at=compute / size).risk)
    return xr.DataArray(np.array(risks), {"features": sizes, "compute": compute})


def _frontier(risks: xr.DataArray) -> tuple[Floats, Floats, Floats]:
    """The budgets whose best size lies within the ladder, their least risks and those sizes."""
    logs = np.log(risks.features.values)
    between = np.linspace(logs[0], logs[-1], 2000)
    smooth = interpolate.CubicSpline(logs, np.log(risks.values))(between)
    best = smooth.argmin(axis=0)
    inside = (best > 0) & (best < between.size - 1)
    least, sizes = np.exp(smooth.min(axis=0)), np.exp(between[best])
    return risks["compute"].values[inside], least[inside], sizes[inside]


def compute_optimal(lab: Lab) -> Page:
    """The compute-optimal frontier of random features, in three phases."""
    sizes, compute = [200 * 2**i for i in range(9)], np.geomspace(1e5, 1e11, 37)
    fitted, source = (compute > 0.99e7) & (compute < 1.01e10), "Paquette et al."
    phases = lab.size(list(PHASES), ["II"])
    (figure, axes), claims, data = panels(len(phases)), [], {}
    for ax, name in zip(axes, phases, strict=True):
        a, b, exponents = PHASES[name]
        risks = lab.once(name, partial(_ladder, a, b, sizes, compute))
        budgets, least, best = _frontier(risks[:, fitted])
        found = -slopes(budgets, least), slopes(budgets, best)
        for what, law, own in zip(("loss", "size"), exponents(a, b), found, strict=True):
            title = f"phase {name}: exponent of the best {what} in compute"
            claims.append(claim(title, source, law, own, _FRONTIER_TOLERANCE))
        ax.plot(compute, risks.T, color=COLOURS[0], linewidth=0.8)
        ax.plot(budgets, least, "--", color=COLOURS[1], linewidth=1.6)
        set_logarithmic(ax, "xy")
        ax.set(xlabel="compute = features × steps", ylabel="risk")
        ax.set_title(f"phase {name}: a = {a:g}, b = {b:g}; slope −{found[0]:.3f}", fontsize=9)
        data[f"phase {name}"] = risks.to_dataset(name="risk")
    set_title(figure, "linear regression on 200 to 51,200 random features")
    caption = (
        "The variances fall as j^(−2a) and the teacher as j^(−b), over eight modes for each "
        "feature. Each line is the mean risk of one size, from solve, at a rate of half the "
        "inverse trace. The exponents are fitted to the dashed frontier: the budgets from 1e7 "
        "to 1e10 whose best size lies within the ladder."
    )
    return Page(caption, figure, data, claims)


def _escape(degree: int, overlap: float) -> dict[str, Any]:
    """The rate and dim keep the noise at one small share of the drift, whatever the overlap.

    A small second layer leaves the student's own output, and its heavy tails, out of the residual.
    """
    pace, output = overlap ** (degree - 2) / (30 * 4 ** (degree - 3)), 1e-3
    model = sg.Committee(
        students=1,
        teachers=1,
        dim=round(20 * (degree - 2) / overlap**2),
        activation=HermiteE.basis(degree),
        init=sg.Overlaps([[1.0]], [[overlap]]),
        second_layer=output,
    )
    time = overlap ** (2 - degree) / (pace * degree * math.factorial(degree))
    sgd = sg.SGD(pace / output, spherical=True)
    return {"model": model, "sgd": sgd, "at": [4 * time], "stop": _ESCAPED}


def _travelled(job: dict[str, Any], result: xr.Dataset) -> Floats:
    """The time of the escape, in units of the rate."""
    pace = job["sgd"].lr * job["model"].second_layer
    return pace * result.stopped_at.fillna(np.inf).values


def _solved_escape(degree: int, overlap: float) -> Floats:
    job = _escape(degree, overlap)
    return _travelled(job, limit(**job))


def hermite_escapes(lab: Lab) -> Page:
    """The time to escape from an overlap m, for the activations He3 and He4 on the sphere."""
    starts = {3: lab.size([0.04, 0.08, 0.16], [0.16]), 4: lab.size([0.12, 0.16, 0.2], [0.2])}
    jobs = {(k, m): _escape(k, m) | {"seeds": 32} for k in starts for m in starts[k]}
    runs, (figure, (ax,)), claims = lab.simulate(jobs), panels(1), []
    source, data = "Ben Arous, Gheissari and Jagannath", {}
    for k, colour in zip(starts, COLOURS, strict=False):
        overlaps = np.union1d(np.geomspace(1e-3, 0.25, 6), starts[k])
        theory = {m: _solved_escape(k, m) for m in overlaps.tolist()}
        ax.plot(overlaps, list(theory.values()), color=colour, linewidth=1.1, label=f"He{k}")
        small = overlaps[overlaps < 0.01]
        found = slopes(small, [theory[m] for m in small])
        title = f"He{k}: exponent of the ODE's escape time in m"
        claims.append(claim(title, source, 2 - k, found, EXPONENT_TOLERANCE))
        for m in starts[k]:
            medians = np.median(_travelled(jobs[k, m], runs[k, m]).reshape(4, -1), axis=1)
            ax.plot(m, medians.mean(), "o", color=colour)
            title = f"He{k} from m = {m:g}: escape time over the ODE's"
            claims.append(claim(title, source, 1, medians / theory[m], PREFACTOR_TOLERANCE))
            data[f"He{k} from {m:g}"] = runs[k, m]
    set_logarithmic(ax, "xy")
    ax.set(xlabel="first overlap m", ylabel="rate × α at which M passes ½")
    ax.legend(fontsize=9, frameon=False)
    set_title(figure, "one student on the sphere")
    caption = (
        "With the activation He_k the overlap grows as m^(k−1), so the escape takes a time of "
        "order m^(2−k). The lines are from solve, and the points are medians of 32 runs."
    )
    return Page(caption, figure, data, claims)
