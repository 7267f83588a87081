"""The figures of Kühn et al. The paper states no horizons; these are ours.

Kühn et al. on whitened features: their second Fig. 5, and Fig. 7.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import sgdcurves as sg
from sgdcurves.papers.recipe import (
    EXPONENT_TOLERANCE,
    Claim,
    Curves,
    Job,
    Lab,
    Page,
    claim,
    data_of,
    late,
    law_claims,
    skipped,
    slopes,
)
from sgdcurves.style import panels, set_title

PAPER = "Kühn et al."
MODEL = sg.Softmax(classes=3, dim=500)

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_NO_DATA = "Skipped: give --features FILE, or install Debian's dataset-fashion-mnist."
# On real features the law sets in near this α, and only while the rows are fresh.
_ONSET = 1e3


def _claims(found: Mapping[str, Curves], source: str, *quantities: Sequence[str]) -> list[Claim]:
    return [
        one
        for name, curves in found.items()
        for one in law_claims(name, f"{PAPER}, {source}", *curves, *quantities)
    ]


def _page(caption: str, found: Mapping[str, Curves], source: str) -> Page:
    figure = sg.plot(*(result for curves in found.values() for result in curves))
    return Page(caption, figure, data_of(found), _claims(found, source))


def boundary_layer(lab: Lab) -> Page:
    """Fig. 1: the one-third law, and the boundary layer behind it."""
    found = lab.curves({"lr 1": (MODEL, sg.SGD(1.0))}, lab.size(1e6, 1e4))
    runs, profile = found["lr 1"].runs, sg.gap_profile(found["lr 1"].runs)
    figure, axes = panels(6, columns=3)
    sg.plot(*found["lr 1"], quantities=["error", "alignment"], axes=[axes[0], axes[3]])
    sg.plot(profile, axes=[axes[1], axes[2], axes[4], axes[5]])
    set_title(figure, "softmax, classes = 3, dim = 500, lr = 1")
    widths = np.trapezoid(profile.gradient[-2:], profile.gap[-2:], axis=1)
    growth = runs.alignment.sel(alpha=profile.alpha[-2:]).values
    exponent = np.log(widths[1] / widths[0]) / np.log(growth[:, 1] / growth[:, 0])
    layer = claim(
        "lr 1: exponent of the layer's width in D", f"{PAPER}, Fig. 1", -1, exponent, 0.03
    )
    caption = "Error and gradient live in a layer of width 1/D around the teacher's boundaries."
    data = data_of(found) | {"gap profile": profile}
    return Page(caption, figure, data, [*_claims(found, "Eqs. 14, 16 and 60"), layer])


def fixed_rates(lab: Lab) -> Page:
    """Fig. 2: fixed learning rates."""
    settings = {f"lr {lr}": (MODEL, sg.SGD(lr)) for lr in (3, 0.1, 0.003)}
    caption = "The rates of the authors' public settings. A smaller rate reaches the law later."
    return _page(caption, lab.curves(settings, lab.size(1e6, 1e4)), "Eqs. 14, 16 and 60")


def schedules(lab: Lab) -> Page:
    """Fig. 3: decaying learning rates."""
    settings = {
        f"exponent {exponent}": (MODEL, sg.SGD(sg.schedules.power(2, 200, exponent)))
        for exponent in (0, 0.5, 1)
    }
    caption = (
        "At exponent 0 the law is that of a fixed rate, since Eqs. 19 and 20 assume a small one. "
        "At exponent 1 the law is a finite-time guide, and has no exponent to test."
    )
    return _page(caption, lab.curves(settings, lab.size(1e6, 1e4)), "Eqs. 19, 20 and 77")


def correlated_inputs(lab: Lab) -> Page:
    """The first Fig. 5: inputs with a power-law spectrum."""
    left = [(beta, 0.5) for beta in (0.0, 0.5, 1.0, 1.5)]
    right = [(1.0, lr) for lr in (2.0, 0.5, 0.1)]
    settings = {
        f"beta {beta:g}, lr {lr:g}": (
            sg.Softmax(3, 200, spectrum=sg.power_spectrum(200, beta)),
            sg.SGD(lr),
        )
        for beta, lr in left + right
    }
    quantities = ["error", "alignment"]
    found = lab.curves(settings, lab.size(1e5, 2e3), quantities=quantities)
    figure, axes = panels(2)
    for ax, points in zip(axes, (left, right), strict=True):
        names = [f"beta {beta:g}, lr {lr:g}" for beta, lr in points]
        shown = [result.assign_attrs(label=name) for name in names for result in found[name]]
        sg.plot(*shown, quantities="error", axes=ax)
    set_title(figure, "softmax, classes = 3, dim = 200, variances (10/(10 + i))^beta")
    caption = "A steeper spectrum lengthens the transient. The rates on the right are our choice."
    return Page(caption, figure, data_of(found), _claims(found, "Sec. 6", quantities))


def class_counts(lab: Lab) -> Page:
    """Fig. 6: from 5 to 100 classes."""
    quantities, counts = ["error", "alignment", "residual"], (5, 20, 50, 100)
    rows = [{f"{k} classes, lr {lr}": (k, lr) for lr in (1, 0.1, 0.01)} for k in counts]
    points = {name: point for row in rows for name, point in row.items()}
    settings = {name: (sg.Softmax(k, dim=200), sg.SGD(lr)) for name, (k, lr) in points.items()}
    # A run with many classes averages over them, so it needs fewer seeds: too few to fill lanes.
    own: dict[str, Job] = {
        name: {"seeds": 2, "engine": "weights"} for name, (k, _) in points.items() if k > 20
    }
    until = lab.size(1e7, 3e4) if lab.device == "cuda" else lab.size(1e5, 3e2)
    if until == 1e5:  # the dearest run, which would test no claim by then
        own["100 classes, lr 0.01"]["until"] = 3e4
    found = lab.curves(settings, until, quantities=quantities, own=own)
    figure, axes = panels(len(counts) * len(quantities), columns=len(quantities))
    for row, (classes, names) in enumerate(zip(counts, rows, strict=True)):
        results = (result for name in names for result in found[name])
        sg.plot(*results, quantities=quantities, axes=axes[3 * row : 3 * row + 3])
        axes[3 * row + 1].set_ylim(bottom=0.01)  # below, the start's own overlap shows
        axes[3 * row + 1].set_title(f"{classes} classes, dim = 200", fontsize=10)
    caption = (
        "More classes delay the law. There are 6 seeds up to 20 classes, and 2 above. The theory "
        "is for dim ≫ classes, so it may be off in the lower rows."
    )
    return Page(caption, figure, data_of(found), _claims(found, "Eq. 96", quantities))


def perceptron(lab: Lab) -> Page:
    """App. D: the binary perceptron."""
    model = sg.Perceptron(dim=500)
    settings = {
        "perceptron, lr 1": (model, sg.SGD(1.0)),
        "perceptron, exponent 0.5": (model, sg.SGD(sg.schedules.power(2, 200, 0.5))),
    }
    caption = "The same laws, under the squared loss. The paper has no figure for this."
    return _page(caption, lab.curves(settings, lab.size(1e5, 1e4)), "Eqs. 92 and 93")


def _one_pass(lab: Lab, labels: str) -> tuple[Page, float] | None:
    if lab.features is not None:
        name, model = lab.features.name, sg.Features(*sg.read_features(lab.features), labels)
    elif FASHION_MNIST.is_dir():
        name = "Fashion-MNIST pixels (classes 1, 7 and 8; 64 components)"
        x, y = sg.read_features(FASHION_MNIST)
        model = sg.Features(x, y, labels, keep_classes=[1, 7, 8], components=64)
    else:
        return None
    until = model.alpha_from_epochs(1)
    jobs = {lr: {"model": model, "sgd": sg.SGD(lr), "until": until, "seeds": 4} for lr in (2, 0.5)}
    data = {f"lr {lr}": runs for lr, runs in lab.simulate(jobs).items()}
    laws = [
        sg.asymptote(model, sg.SGD(lr), until, check=False) for lr in jobs if labels == "teacher"
    ]
    figure = sg.plot(*(one.assign_attrs(time_axis="alpha") for one in (*data.values(), *laws)))
    set_title(figure, f"{name}, {labels} labels, one pass")
    caption = f"The data are {name}, with {labels} labels. The paper used ViT features of CIFAR-5M."
    return Page(caption, figure, data, []), until


def teacher_labels(lab: Lab) -> Page:
    """The second Fig. 5: whitened features with a teacher's labels."""
    source, found = "Kühn et al., second Fig. 5", _one_pass(lab, "teacher")
    if found is None:
        return Page(_NO_DATA, None, {}, [skipped("teacher labels: exponents", source)])
    page, until = found
    for name, runs in page.data.items():
        for quantity, exponent in ("error", -1 / 3), ("alignment", 1 / 3):
            measured = slopes(late(runs.alpha), late(runs[quantity]))
            title, reached = (
                f"teacher labels, {name}: exponent of the {quantity}",
                until >= 10 * _ONSET,
            )
            page.claims.append(
                claim(title, source, exponent, measured, EXPONENT_TOLERANCE, reached)
            )
    return page


def real_labels(lab: Lab) -> Page:
    """Fig. 7: whitened features with their real labels."""
    source, found = "Kühn et al., Fig. 7", _one_pass(lab, "real")
    if found is None:
        return Page(_NO_DATA, None, {}, [skipped("real labels: a floor", source)])
    page, until = found
    for name, runs in page.data.items():
        measured, title = (
            slopes(late(runs.alpha), late(runs.error)),
            f"real labels, {name}: a floor",
        )
        page.claims.append(
            claim(title, source, 0, measured, EXPONENT_TOLERANCE, until >= 10 * _ONSET)
        )
    return page
