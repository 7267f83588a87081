"""Results that neither paper has."""

from dataclasses import replace
from typing import Any

import sgdcurves as sg
from sgdcurves.papers.recipe import (
    EXPONENT_TOLERANCE,
    PREFACTOR_TOLERANCE,
    Curves,
    Lab,
    Page,
    claim,
    data_of,
    follows,
    late,
    law_claims,
    limit,
    slopes,
)
from sgdcurves.style import panels, power_label, set_title

SOURCE = "sgdcurves"
MODEL = sg.Softmax(classes=3, dim=500)
_LAWS = ("error", "alignment")  # those that are tested side by side


def four_exponents(lab: Lab) -> Page:
    """The exponents ⅓, ½, ⅔ and 1 in one picture."""
    until = lab.size(1e6, 1e4)
    plan = lab.once("plan", lambda: sg.plan(MODEL, until))
    optimisers = {
        "fixed rate": (sg.SGD(1.0), -1 / 3),
        "the paper's best schedule": (sg.SGD(sg.schedules.power(2, 200, 1)), -1 / 2),
        "averaged weights": (sg.SGD(1.0, average=True), -2 / 3),
        "planned for the horizon": (plan.sgd, -1.0),
    }
    jobs: dict[str, dict[str, Any]] = {
        name: {"model": MODEL, "sgd": sgd, "until": until, "seeds": 6}
        for name, (sgd, _) in optimisers.items()
    }
    runs, theory = lab.simulate(jobs), {name: limit(**job) for name, job in jobs.items()}
    shown = [found[name].assign_attrs(label=name) for name in jobs for found in (runs, theory)]
    (figure, (ax,)), claims = panels(1), []
    figure.set_size_inches(6, 4.2)
    sg.plot(*shown, quantities="error", axes=ax)
    set_title(figure, "softmax, classes = 3, dim = 500")
    ax.set_xlim(1, 12 * until)
    for name, (_, exponent) in optimisers.items():
        ax.annotate(
            power_label(exponent), (1.2 * until, theory[name].error[-1].item()), va="center", size=9
        )
        # A plan ends with a last drop, so its exponent is read in the decade before.
        last = slice(None, until / 10 if exponent == -1 else until)
        exact, measured = (late(one[name].error.sel(alpha=last)) for one in (theory, runs))
        reached = abs(slopes(exact.alpha, exact) - exponent) <= EXPONENT_TOLERANCE / 2
        found = slopes(exact.alpha, measured)
        claims.append(
            claim(
                f"{name}: exponent of the error",
                SOURCE,
                exponent,
                found,
                EXPONENT_TOLERANCE,
                reached,
            )
        )
    ends, expected = runs["planned for the horizon"].error[:, -1] * until, plan.value * until
    claims.append(
        claim(
            "planned: error times the horizon",
            SOURCE,
            expected,
            ends,
            PREFACTOR_TOLERANCE * expected,
        )
    )
    caption = (
        "The paper's schedule nears ½ only as a limit: at these horizons it is a little steeper."
    )
    data = {
        f"{name} {part}": x[name] for name in jobs for part, x in (("runs", runs), ("ode", theory))
    }
    return Page(caption, figure, data, claims)


def batch_size(lab: Lab) -> Page:
    """A batch of B examples acts as the rate η/B."""
    settings = {f"batch {batch}": (MODEL, sg.SGD(2.0, batch=batch)) for batch in (1, 4, 16)}
    found = lab.curves(settings, lab.size(1e5, 3e3), quantities=["error"])
    figure = sg.plot(*(result for curves in found.values() for result in curves))
    set_title(figure, "softmax, classes = 3, dim = 500, lr = 2")
    claims = [
        one
        for name, curves in found.items()
        for one in law_claims(name, SOURCE, *curves, ["error"])
    ]
    for name, (runs, _, theory) in found.items():
        claims.append(follows(f"{name}: error", SOURCE, runs.error, theory.error, 10))
    return Page(
        "α counts examples, so a larger batch takes fewer steps.", figure, data_of(found), claims
    )


def three_losses(lab: Lab) -> Page:
    """The error under cross-entropy, the hinge and smoothed labels."""
    models = {
        "cross-entropy": MODEL,
        "hinge": replace(MODEL, criterion="hinge"),
        "smoothing 0.1": replace(MODEL, label_smoothing=0.1),
    }
    settings = {name: (model, sg.SGD(1.0)) for name, model in models.items()}
    caption = (
        "The hinge has the one-third law too. Smoothed labels bound the weights, so at a fixed "
        "rate their error stops at a floor."
    )
    found = lab.curves(settings, lab.size(1e5, 1e4), quantities=_LAWS)
    return _side_by_side(found, "softmax, classes = 3, dim = 500, lr = 1", caption)


def adam(lab: Lab) -> Page:
    """Adam against SGD."""
    model = sg.Softmax(classes=3, dim=128)
    optimisers = {"SGD, lr 1": sg.SGD(1.0), "Adam, lr 1": sg.Adam(1.0)}
    optimisers["Adam, lr 0.03"] = sg.Adam(0.03)
    caption = (
        "As gradients get rare, Adam's effective rate grows, and its residual with it. So its "
        "weights grow faster than under SGD, but its error falls no faster."
    )
    settings = {name: (model, sgd) for name, sgd in optimisers.items()}
    found = lab.curves(settings, lab.size(3e4, 3e3), quantities=_LAWS)
    return _side_by_side(found, "softmax, classes = 3, dim = 128", caption)


def _side_by_side(found: dict[str, Curves], title: str, caption: str) -> Page:
    shown, claims = [], []
    for name, curves in found.items():
        shown += [result.assign_attrs(label=name) for result in curves]
        claims += law_claims(name, SOURCE, *curves, _LAWS)
        claims.append(
            follows(f"{name}: error", SOURCE, curves.runs.error, curves.theory.error, 100)
        )
    figure = sg.plot(*shown, quantities=["error", "alignment", "residual"])
    set_title(figure, title)
    return Page(caption, figure, data_of(found), claims)
