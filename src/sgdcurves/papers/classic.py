"""Classic results, for two-layer networks with both layers trained and for one student."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

import sgdcurves as sg
from sgdcurves.arrays import Floats
from sgdcurves.papers.recipe import (
    PREFACTOR_TOLERANCE,
    Lab,
    Page,
    claim,
    follows,
    late,
    limit,
    slopes,
)
from sgdcurves.style import COLOURS, panels, set_logarithmic, set_title

_DIRECTIONS = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])  # the first two have the label +1
_DISTANCE = 2.0
_NORMALS = special.ndtri(stats.qmc.Sobol(4, seed=0).random(4096))

_GROUPS = 4  # of seeds, each with its own median, for a standard error


def relu_network(u: Floats, t: Floats, noise: float, out: Floats, context: Any) -> None:
    miss = 1.0 if context.cluster < 2 else -1.0
    for j in range(4):
        miss -= context.scalars[j] * max(t[j], 0.0)
    for j in range(4):
        if t[j] > 0:
            out[j], context.scalar_out[j] = context.scalars[j] * miss, t[j] * miss


def xor_error(q: Floats, m: Floats, p: Floats, v: Floats) -> float:
    """Within a cluster, the students' fields are normal with covariance Q."""
    variances, axes = np.linalg.eigh(q)
    spread = _NORMALS @ (axes * np.sqrt(variances.clip(0))) @ axes.T
    outputs = np.maximum(spread + (_DISTANCE * _DIRECTIONS @ m.T)[:, None], 0) @ v
    return np.mean(np.sign(outputs) != [[1], [1], [-1], [-1]])


def xor_mixture(lab: Lab) -> Page:
    """Four ReLU units learn an XOR mixture."""
    model = sg.Custom(
        relu_network,
        students=4,
        teachers=2,
        dim=400,
        init=sg.Overlaps(np.eye(4), 0.2 * _DIRECTIONS),
        metrics={"error": xor_error},
        scalars=[0.5, 0.5, -0.5, -0.5],
        inputs=sg.Mixture(_DISTANCE * _DIRECTIONS),
    )
    job: dict[str, Any] = {
        "model": model,
        "sgd": sg.SGD(sg.schedules.linear(0.3, 500)),
        "until": 500,
    }
    runs = lab.simulate({"runs": job | {"seeds": lab.size(32, 8)}})["runs"]
    theory, source = limit(**job), "Refinetti et al."
    figure = sg.plot(runs, theory, quantities=["error", "M", "theta"])
    set_title(figure, "4 ReLU units, clusters at ±2 on two axes, dim = 400, lr from 0.3 to 0")
    side = special.ndtr(_DISTANCE / math.sqrt(2))
    best = 2 * side * (1 - side)
    figure.axes[0].axhline(best, color="0.4", linewidth=0.9, linestyle=":")
    ratios = runs.error.isel(alpha=-1) / best
    claims = [
        follows("XOR: error", source, runs.error, theory.error),
        claim("XOR: last error over the best possible", source, 1, ratios, PREFACTOR_TOLERANCE),
    ]
    caption = (
        "No linear rule beats chance here. Each unit starts with an overlap of 0.2 with one "
        "cluster, and the scalars are the second layer. The dotted line is the best possible error."
    )
    return Page(caption, figure, {"runs": runs, "ode": theory}, claims)


def both_layers(lab: Lab) -> Page:
    """With both layers trained, more students than teachers give a lower risk."""
    lr, noise, height, source = 0.05, 0.1, 2.0, "Goldt et al."
    dim = lab.size(2000, 500)
    jobs: dict[int, dict[str, Any]] = {
        students: {
            "model": sg.Committee(
                students,
                teachers=1,
                dim=dim,
                noise_variance=noise,
                init=sg.Overlaps(0.1 * np.eye(students), np.full((students, 1), 0.1)),
                second_layer=0.1,
                teacher_second_layer=height,
                second_layer_lr=1,
            ),
            "sgd": sg.SGD(lr),
            "until": lab.size(2e4, 5e3),
            "seeds": 8,
        }
        for students in lab.size((1, 2, 4, 8), (1, 4))
    }
    runs, (figure, (curves, ends)), shown, claims = lab.simulate(jobs), panels(2), [], []
    law = lr * noise * height**2 / (2 * math.sqrt(3) * math.pi * np.array(list(jobs)))
    data: dict[str, Any] = {}
    for (count, job), floor, colour in zip(jobs.items(), law, COLOURS, strict=False):
        theory, name = limit(job["model"], job["sgd"], job["until"]), f"students = {count}"
        finals = late(runs[count].risk, 2).mean("alpha")
        ends.plot(count, finals.mean(), "o", color=colour)
        claims.append(follows(f"{name}: risk", source, runs[count].risk, theory.risk))
        reached = abs(late(theory.risk, 2).mean().item() / floor - 1) <= PREFACTOR_TOLERANCE / 2
        title = f"{name}: late risk over the law's"
        claims.append(claim(title, source, 1, finals / floor, PREFACTOR_TOLERANCE, reached))
        shown += [one.assign_attrs(label=name) for one in (runs[count], theory)]
        data |= {f"students {count} runs": runs[count], f"students {count} ode": theory}
    sg.plot(*shown, quantities="risk", axes=curves)
    ends.plot(list(jobs), law, "--", color="0.3", linewidth=1.1)
    set_logarithmic(ends, "xy")
    ends.set(xlabel="students", ylabel="late risk")
    set_title(figure, f"one erf teacher with v = 2, noise 0.1, dim = {dim}, lr = 0.05")
    caption = (
        "The students all learn the one teacher, and share its second layer v among them. The "
        "dashed line is the law for a small rate, lr·noise·v²/(2√3π·students). It "
        "assumes equal shares, which scatter more with more students and a smaller dim."
    )
    return Page(caption, figure, data, claims)


def optimal(u: Floats, t: Floats, noise: float, out: Floats, context: Any) -> None:
    q, m, label = context.Q[0, 0], context.M[0, 0], math.copysign(1.0, u[0])
    width = math.sqrt(q - m * m) / m
    x = max(label * t[0] / (width * math.sqrt(q)), -30.0)
    ratio = math.sqrt(2 / math.pi) * math.exp(-x * x / 2) / math.erfc(-x / math.sqrt(2))
    out[0] = label * math.sqrt(q) * width * ratio


def hebb(u: Floats, t: Floats, noise: float, out: Floats) -> None:
    out[0] = math.copysign(1.0, u[0])


def angle(q: Floats, m: Floats, p: Floats) -> float:
    return np.arccos(m[0, 0] / np.sqrt(q[0, 0])) / np.pi


def optimal_rule(lab: Lab) -> Page:
    """Kinouchi and Caticha's optimal rule for a perceptron, beside Hebb's."""
    start, until = sg.Overlaps([[1.0]], [[0.3]]), lab.size(1e4, 1e3)
    laws: dict[Any, tuple[str, float, float]] = {
        optimal: ("optimal", 0.88, 1.0),
        hebb: ("Hebb", (2 * math.pi) ** -0.5, 0.5),
    }
    jobs = {
        name: {
            "model": sg.Custom(rule, 1, 1, 500, init=start, metrics={"error": angle}),
            "sgd": sg.SGD(1.0),
            "until": until,
            "seeds": 24,
        }
        for rule, (name, _, _) in laws.items()
    }
    runs, (figure, (ax,)), claims = lab.simulate(jobs), panels(1), []
    sg.plot(*(runs[name].assign_attrs(label=name) for name in jobs), quantities="error", axes=ax)
    for (name, factor, power), colour in zip(laws.values(), COLOURS, strict=False):
        times = np.array([3, until])
        ax.plot(times, factor / times**power, "--", color=colour, linewidth=1.1)
        error, title = late(runs[name].error, 2), f"{name} rule: prefactor of the error"
        found, tolerance = (error * error.alpha**power).mean("alpha"), PREFACTOR_TOLERANCE * factor
        claims.append(claim(title, "Kinouchi and Caticha", factor, found, tolerance))
    set_title(figure, "a perceptron, dim = 500")
    caption = (
        "The optimal rule weighs each example by how much it surprises the student, and needs to "
        "know the overlap. The dashed lines are 0.88/α and 0.40/√α."
    )
    return Page(caption, figure, runs, claims)


def hermite(u: Floats, t: Floats, noise: float, out: Floats, context: Any) -> None:
    """Climb the correlation of He_k(t) with the label He_k(u)."""
    if context.params.k == 1:
        out[0] = u[0]
    elif context.params.k == 2:
        out[0] = (u[0] ** 2 - 1) * t[0]
    else:
        out[0] = (u[0] ** 3 - 3 * u[0]) * (t[0] ** 2 - 1) / 2


def _search(k: int, dim: int) -> dict[str, Any]:
    """At k = 3 a fixed rate's noise would hold the student at the equator."""
    start, lr = sg.Overlaps([[1.0]], [[dim**-0.5]]), 0.2 / dim**0.5 if k == 3 else 0.05
    return {
        "model": sg.Custom(hermite, 1, 1, dim, init=start, params={"k": k}),
        "sgd": sg.SGD(lr, spherical=True),
        "at": [3 * dim if k == 3 else 100],
        "seeds": 160 if k == 3 else 32,
        "stop": ("M", 0.5),
    }


def exit_times(lab: Lab) -> Page:
    """The time to leave the equator against dim, for information exponents 1, 2 and 3."""
    wide = lab.size([100, 400, 1600, 6400], [100, 3200])
    dims = {1: wide, 2: wide, 3: lab.size([50, 100, 200, 400], [50, 100, 200])}
    runs = lab.simulate({(k, dim): _search(k, dim) for k in dims for dim in dims[k]})
    (figure, (ax,)), medians = panels(1), {}
    for k, colour in zip(dims, COLOURS, strict=False):
        times = np.array([runs[k, dim].stopped_at.fillna(np.inf) for dim in dims[k]])
        medians[k] = np.median(times.reshape(len(times), _GROUPS, -1), axis=2).T
        ax.plot(dims[k], medians[k].mean(axis=0), "o-", color=colour, label=f"k = {k}")
    set_logarithmic(ax, "xy")
    ax.set(xlabel="dim", ylabel="median α at which M passes ½")
    ax.legend(fontsize=9, frameon=False)
    set_title(figure, "one student on the sphere, from M = 1/√dim")
    source, growth = "Ben Arous, Gheissari and Jagannath", 2 * 0.05 - 0.05**2
    per_log = np.polyfit(np.log(wide), medians[2].T, 1)[0]
    claims = [
        claim("k = 1: exponent of the exit time in dim", source, 0, slopes(wide, medians[1]), 0.1),
        claim("k = 2: exit time per ln dim, over the law's", source, 1, 2 * growth * per_log, 0.1),
        claim(
            "k = 3: exponent of the exit time in dim", source, 1, slopes(dims[3], medians[3]), 0.1
        ),
    ]
    caption = (
        "The label is the Hermite polynomial of degree k. The exit takes a fixed α at k = 1, "
        "ln(dim)/(4η − 2η²) more at k = 2, and α ∝ dim at k = 3. The rate η is 0.05, and 0.2/√dim "
        "at k = 3. These claims hold within 0.1."
    )
    return Page(caption, figure, {f"k {k} dim {d}": one for (k, d), one in runs.items()}, claims)
