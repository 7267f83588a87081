"""Veiga et al. The settings are those of the authors' public figures."""

from typing import Any

import numpy as np
import xarray as xr

import sgdcurves as sg
from sgdcurves.papers.phase_diagram import plot_phases
from sgdcurves.papers.recipe import (
    EXPONENT_TOLERANCE,
    PREFACTOR_TOLERANCE,
    Claim,
    Job,
    Lab,
    Page,
    claim,
    late,
    limit,
    slopes,
)
from sgdcurves.style import COLOURS, panels, set_title

PAPER = "Veiga et al."
WIDTHS = [(1.1, -2.2), (5 / 4, -3 / 2), (3 / 2, -3 / 2), (3 / 2, -1 / 2)]
_NAMED = "delta {} noise {} dim {}"
# For each δ and noise, a natural time by which the ODE's transient is under 2% of its plateau.
_SETTLED_BY = {(1 / 2, 1e-4): 5e4, (1 / 2, 1e-3): 2e4, (1 / 2, 1e-2): 5e3}
_SETTLED_BY |= {(1 / 4, 1e-4): 2e4, (1 / 4, 1e-3): 1e4, (1 / 4, 1e-2): 2e3}


def _model(dim: int, noise: float, students: int = 8, init: str = "teacher-span") -> sg.Committee:
    return sg.Committee(students, teachers=4, dim=dim, noise_variance=noise, init=init)


def _job(delta: float, dim: int, noise: float, time: float) -> dict[str, Any]:
    """Eight runs at γ = 8·dim^(−delta), up to a natural time."""
    region = sg.phase(0, delta)
    times = np.union1d(np.geomspace(1, time, 33)[:-1], np.linspace(time / 2, time, 26))
    at = np.unique(np.rint(region.alpha(dim, 1) * times * dim)) / dim
    return {"model": _model(dim, noise), "sgd": sg.SGD(region.lr(dim, 8)), "at": at, "seeds": 8}


def _solved(job: dict[str, Any], **keywords: Any) -> xr.Dataset:
    return limit(job["model"], job["sgd"], at=job["at"], **keywords)


def _follows(name: str, source: str, runs: xr.Dataset, theory: xr.Dataset) -> Claim:
    ratios = (late(runs.risk, 2) / theory.risk).mean("alpha")
    return claim(f"{name}: late risk over the ODE's", source, 1, ratios, PREFACTOR_TOLERANCE)


def _labelled(name: str, *results: xr.Dataset) -> list[xr.Dataset]:
    return [result.assign_attrs(label=name) for result in results]


def diagram(lab: Lab) -> Page:
    """The phase diagram in (κ, δ)."""
    points = [sg.phase(0, delta) for delta in (1 / 2, 1 / 4, 0, -3 / 8)]
    figure = plot_phases(*points, *(sg.phase(*point) for point in WIDTHS))
    return Page("The points are the scalings of the figures below.", figure, {}, [])


def three_odes(lab: Lab) -> Page:
    """The three limiting ODEs, side by side."""
    model, sgd, source = _model(1000, 1e-3), sg.SGD(8), f"{PAPER}, Theorem B.1"
    data = {terms: limit(model, sgd, 1e4, terms=terms) for terms in ("learning", "all", "noise")}
    shown = [result.assign_attrs(label=f"{terms} terms") for terms, result in data.items()]

    def distance(rate: float, terms: str) -> float:
        question = model, sg.SGD(8 * rate), 5 / (rate if terms == "learning" else rate**2)
        gap = (limit(*question) - limit(*question, terms=terms)).isel(alpha=-1)
        return max(abs(gap.Q).max().item(), abs(gap.M).max().item())

    claims = []
    for terms, rates, exponent in ("learning", [1e-3, 1e-2], 1), ("noise", [1e2, 1e3], -1):
        found = slopes(rates, [distance(rate, terms) for rate in rates])
        name = f"distance of the full ODE from its {terms} part: exponent in lr/students"
        claims.append(claim(name, source, exponent, found, EXPONENT_TOLERANCE))
    return Page(
        "Each ODE in its own natural time.", sg.plot(*shown, quantities="risk"), data, claims
    )


def plateau(lab: Lab) -> Page:
    """The plateau at δ = 0, by ODE and SGD."""
    source, dim = f"{PAPER}, plateau", 1000
    jobs = {noise: _job(0, dim, noise, lab.size(1e4, 1e3)) for noise in (0, 1e-4, 1e-3, 1e-2)}
    runs, theory = lab.simulate(jobs), {noise: _solved(job) for noise, job in jobs.items()}
    noises = [1e-4, 1e-3, 1e-2]
    claims = [_follows(f"noise {noise}", source, runs[noise], theory[noise]) for noise in noises]
    heights = np.transpose([late(runs[noise].risk, 2).mean("alpha") for noise in noises])
    name = "exponent of the plateau in the noise"
    claims.append(
        claim(name, source, 1, slopes(noises, heights), EXPONENT_TOLERANCE, not lab.quick)
    )
    figure = sg.plot(*runs.values(), *theory.values())
    data = {
        f"noise {n} {part}": x[n] for n in jobs for part, x in (("runs", runs), ("ode", theory))
    }
    return Page("The plateau is about proportional to the label noise.", figure, data, claims)


def _series(lab: Lab) -> dict[tuple[float, float], dict[int, xr.Dataset]]:
    """For each δ and noise, the runs at each dim. They end where the plateau is reached."""
    dims, most = lab.size([30, 100, 300, 1000], [30, 100]), lab.size(1e4, 1e3)
    jobs, longer = {}, {}
    for (delta, noise), time in _SETTLED_BY.items():
        if lab.quick and noise == 1e-4:
            continue
        # At the least noise, the largest dim would show the transient and not the plateau.
        for dim in dims[:-1] if noise == 1e-4 else dims:
            if time <= most or dim < 1000:  # the dearest run waits until it can test a claim
                jobs[delta, noise, dim] = _job(delta, dim, noise, min(time, most))
            if time > most:
                longer[delta, noise, dim] = _job(delta, dim, noise, time)
    runs = lab.simulate(jobs)
    done = (
        lab.longer({_NAMED.format(*key): job for key, job in longer.items()}) if lab.longer else {}
    )
    for series in _SETTLED_BY:
        keys = [key for key in longer if key[:2] == series]
        if all(_NAMED.format(*key) in done for key in keys):  # a slope needs one horizon
            runs |= {key: done[_NAMED.format(*key)] for key in keys}
    found: dict[tuple[float, float], dict[int, xr.Dataset]] = {}
    for (delta, noise, dim), result in runs.items():
        found.setdefault((delta, noise), {})[dim] = result
    return found


def perfect_learning(lab: Lab) -> Page:
    """Perfect learning at δ = ½ and ¼, and the final risk against the dimension."""
    runs, (figure, axes), claims = _series(lab), panels(4), []
    deltas, noises = (1 / 2, 1 / 4), sorted({noise for _, noise in runs})

    def learning_terms(delta: float, noise: float) -> xr.Dataset:
        """The transient alone, as far as these runs go."""
        time = round(runs[delta, noise][30].alpha[-1].item() / sg.phase(0, delta).alpha(30, 1), -2)
        return lab.once(time, lambda: limit(_model(1000, 0), sg.SGD(8), time, terms="learning"))

    for delta, curves, scaling in zip(deltas, axes[::2], axes[1::2], strict=True):
        shown = [
            sg.phase(0, delta).in_natural_time(result).assign_attrs(label=f"dim = {dim}")
            for dim, result in runs[delta, 1e-3].items()
        ]
        sg.plot(
            *shown,
            *_labelled("learning terms", learning_terms(delta, 1e-3).sel(alpha=slice(1, None))),
            quantities="risk",
            axes=curves,
        )
        curves.set_title(f"delta = {delta}, noise 0.001", fontsize=9)
        for noise, colour in zip(noises, COLOURS, strict=False):
            dims, own = list(runs[delta, noise]), runs[delta, noise].values()
            finals = np.transpose([late(one.risk, 2).mean("alpha") for one in own])
            found = slopes(dims, finals)
            scaling.loglog(
                dims,
                finals.mean(axis=0),
                "o-",
                color=colour,
                label=f"noise {noise:g}: slope {found.mean():.2f}",
            )
            # The law is for the plateau, so it needs the transient to have died away.
            settled = (
                late(learning_terms(delta, noise).risk, 2).mean() < 0.02 * finals.mean(axis=0).min()
            )
            name = f"delta {delta}, noise {noise}: exponent of the final risk in dim"
            claims.append(
                claim(
                    name,
                    f"{PAPER}, perfect learning",
                    -delta,
                    found,
                    EXPONENT_TOLERANCE,
                    bool(settled),
                )
            )
        scaling.set_ylim(top=8 * scaling.get_ylim()[1])  # room for the legend
        scaling.set(xlabel="dim", ylabel="final risk")
        scaling.set_xticks(dims, map(str, dims))
        scaling.xaxis.minorticks_off()
        scaling.legend(fontsize=7, frameon=False)
    data = {_NAMED.format(*key, dim): one for key in runs for dim, one in runs[key].items()}
    return Page("The final risk is the mean over the second half of the run.", figure, data, claims)


def cost_in_steps(lab: Lab) -> Page:
    """What a smaller rate costs in steps."""
    dim, deltas = lab.size(300, 100), (0, 1 / 4, 3 / 8, 1 / 2)
    jobs: dict[Any, Job] = {delta: _job(delta, dim, 1e-3, lab.size(1e4, 1e3)) for delta in deltas}
    # The fall comes early, so it is cheap at a dim where the ODE has come near the law.
    wide, small = 4000, deltas[1:]
    falls = {(delta, wide): _job(delta, wide, 1e-3, 5) for delta in small}
    runs = lab.simulate(jobs | falls)

    def time_to_fall(risk: xr.DataArray) -> float:
        lowest = -np.log(np.minimum.accumulate(risk.values))
        return float(np.exp(np.interp(-np.log(5e-3), lowest, np.log(risk.alpha))))

    factors = [wide**delta for delta in small]
    found = slopes(factors, np.transpose([list(map(time_to_fall, runs[k].risk)) for k in falls]))
    exact = slopes(factors, [time_to_fall(_solved(job).risk) for job in falls.values()])
    name, reached = (
        "steps to a risk of 0.005: exponent in dim^delta",
        abs(exact - 1) <= EXPONENT_TOLERANCE / 2,
    )
    claims = [claim(name, f"{PAPER}, time scales", 1, found, EXPONENT_TOLERANCE, reached)]
    figure = sg.plot(*(runs[delta].assign_attrs(label=f"delta = {delta}") for delta in deltas))
    data = {f"delta {delta}": runs[delta] for delta in deltas}
    data |= {f"delta {delta} dim {wide}": runs[delta, wide] for delta in small}
    caption = f"A lower floor takes dim^delta times as many steps. The claim is for dim = {wide}."
    return Page(caption, figure, data, claims)


def bad_learning(lab: Lab) -> Page:
    """Bad learning, at δ = −⅜."""
    region, dims, source = sg.phase(0, -3 / 8), (1000, 1500, 4000), f"{PAPER}, bad learning"
    jobs = {dim: _job(region.delta, dim, 1e-3, 1e4) for dim in dims}
    runs, noise = lab.simulate(jobs), limit(_model(1000, 1e-3), sg.SGD(8), 1e4, terms="noise")
    shown = _labelled("noise terms", noise.sel(alpha=slice(1, None)))
    claims, data = [], {"noise terms": noise}
    for dim, job in jobs.items():
        theory = _solved(job)
        shown[:0] = _labelled(f"dim = {dim}", *map(region.in_natural_time, (runs[dim], theory)))
        claims.append(_follows(f"dim {dim}", source, runs[dim], theory))
        data |= {f"dim {dim} runs": runs[dim], f"dim {dim} ode": theory}
    caption = "The risk stays high. The authors' δ is inferred from their figure."
    return Page(caption, sg.plot(*shown, quantities="risk"), data, claims)


def growing_width(lab: Lab) -> Page:
    """Widths that grow with the dimension."""
    dims, jobs = lab.size((16, 32, 64), (16, 32)), {}
    for kappa, delta in WIDTHS:
        region = sg.phase(kappa, delta)
        for dim in dims:
            model, sgd = (
                _model(dim, 1e-3, region.students(dim, 1 / 8)),
                sg.SGD(region.lr(dim, 1 / 4)),
            )
            until = region.alpha(dim, lab.size(1e3, 1e2)) if region.terms else 1e3
            jobs[region, dim] = {"model": model, "sgd": sgd, "until": until, "seeds": 2}
    runs, (figure, axes) = lab.simulate(jobs), panels(4)
    for ax, region in zip(axes, dict.fromkeys(region for region, _ in jobs), strict=True):
        own = [runs[region, dim].assign_attrs(label=f"dim = {dim}") for dim in dims]
        sg.plot(
            *(map(region.in_natural_time, own) if region.terms else own), quantities="risk", axes=ax
        )
        ax.set_title(
            f"kappa = {region.kappa:g}, delta = {region.delta:g}: {region.name}", fontsize=9
        )
    caption = "The authors' sizes and horizons are unknown. Ours are small: p0 = 1/8, gamma0 = 1/4."
    data = {f"{region.name} dim {dim}": result[["risk"]] for (region, dim), result in runs.items()}
    return Page(caption, figure, data, [])


def gaussian_start(lab: Lab) -> Page:
    """The supplement's Fig. 6: a Gaussian start, and each run's own ODE."""
    dims, source = (30, 100, 300, 1000), f"{PAPER}, Theorem A.1"
    jobs: dict[int, dict[str, Any]] = {
        dim: {
            "model": _model(dim, 1e-3, init="gaussian"),
            "sgd": sg.SGD(8),
            "until": lab.size(1e4, 1e3),
            "seeds": 1,
        }
        for dim in dims
    }
    runs, theory = lab.simulate(jobs), {dim: limit(**job) for dim, job in jobs.items()}
    figure = sg.plot(*runs.values(), *theory.values())
    set_title(figure, "8 students, 4 teachers, noise 0.001, lr = 8, seed 0")

    wide, at = (100, 1000, 10**4, 10**5), np.linspace(0, 10, 41)
    short = {
        dim: {"model": _model(dim, 1e-3), "sgd": sg.SGD(8), "at": at, "seeds": 32} for dim in wide
    }
    gaps = [abs(found - _solved(short[dim])) for dim, found in lab.simulate(short).items()]
    largest = [
        np.maximum(*(gap[name].values.reshape(32, -1).max(axis=1) for name in "QM")) for gap in gaps
    ]
    name = "largest distance of the overlaps from the ODE: exponent in dim"
    claims = [claim(name, source, -0.5, slopes(wide, np.transpose(largest)), EXPONENT_TOLERANCE)]
    data = {f"dim {d} {part}": x[d] for d in dims for part, x in (("runs", runs), ("ode", theory))}
    return Page("A larger dimension starts nearer the symmetric plateau.", figure, data, claims)
