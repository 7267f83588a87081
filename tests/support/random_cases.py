"""Random models, optimisers, schedules and starts, on which the engines and `solve` must agree."""

import warnings

import numpy as np
from custom_rules import biased_rule

import sgdcurves as sg

DIM, RUNS, TIMES = 200, 16, [0.5, 2.0, 6.0]
SAMPLED_CURVES = 5  # each from one run's random start
# The limit drops terms of order 1/dim, which grow with the time and the rate.
FINITE_DIM, STANDARD_ERRORS = 0.05, 6.0

KINDS = "committee", "committee", "custom", "perceptron", "softmax"
SPECTRUM = sg.power_spectrum(DIM, 1, 50)
STARTS = {
    "gaussian": "gaussian",
    "teacher-span": "teacher-span",
    "generic": sg.Overlaps([[1, 0.2], [0.2, 0.8]], [[0.4, 0.1], [-0.1, 0.3]]),
    "zero row": sg.Overlaps([[1, 0], [0, 0]], [[0.3, 0.1], [0, 0]]),
    "twins": sg.Overlaps([[1, 1], [1, 1]], [[0.3, 0.1], [0.3, 0.1]]),
    "opposite": sg.Overlaps([[1, -1], [-1, 1]], [[0.3, 0.1], [-0.3, -0.1]]),
    "on a teacher": sg.Overlaps(np.eye(2), [[1, 0], [0, 0.2]]),
}


def draw(seed, quick=False):
    """A model and an optimiser. The quick ones need few loops to be compiled."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def some(chance, **options):
        return {name: value for name, value in options.items() if rng.random() < chance}

    kind = "committee" if quick else pick(*KINDS)
    start, lr = pick(*STARTS), pick(0.2, 0.5, 1.0)
    shape = {"init": STARTS[start]} | some(0.2 * (not quick), spectrum=SPECTRUM)
    if kind == "committee":
        activation = pick("erf", "relu", "identity", "square", *["tanh"] * (not quick))
        layers = {"second_layer": pick(0.7, [0.8, -0.4]), "teacher_second_layer": [0.8, 0.4]}
        shape |= some(0.4, **layers, **({} if quick else {"second_layer_lr": 0.5}))
        model = sg.Committee(2, 2, DIM, pick(0, 0.1), activation, **shape)
        lr *= 0.05 if activation == "square" else 1
    elif kind == "custom":
        inputs = None if "spectrum" in shape else pick(None, sg.Mixture([[1, 0], [-1, 0.5]]))
        own = {"scalars": [0.3, 0.3], "inputs": inputs, "params": {"margin": pick(0.5, 1)}}
        model = sg.Custom(biased_rule, 2, 2, DIM, **own, **shape)
    elif kind == "softmax":
        model = sg.Softmax(3, DIM, **some(0.3, label_noise=0.1, label_smoothing=0.1, init="zero"))
    else:
        model = sg.Perceptron(DIM)
    shared = some(0.3, batch=2, weight_decay=0.05, average=True)
    adam = not quick and rng.random() < 0.2
    lr *= 0.3 if adam else 1
    rates = sg.schedules
    lr = pick(lr, rates.power(lr, 2, 0.5), rates.warmup(lr, 1), rates.table([0, 3, 4], [lr, lr, 0]))
    if adam:
        return model, sg.Adam(lr, betas=(0.5, 0.999), **shared)
    at_zero = start == "zero row" or model.settings().get("init") == "zero"
    sphere = some(0.25 * (not at_zero and "spectrum" not in shape), spherical=True)
    return model, sg.SGD(lr, **shared, **some(0.25, momentum=0.5), **sphere)


def verdict(model, sgd):
    """The word "agreed" or "warned", or else what disagreed without a warning."""
    isotropic = sgd.ignores_rotations and model.scales.spectrum is None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runs = [
            sg.simulate(model, sgd, at=TIMES, seeds=RUNS, engine=engine, threads=1)
            for engine in (["overlaps", "weights"] if isotropic else ["weights"])
        ]
        diverged = bool(caught)
        is_slow = model.kind == "custom"
        seeds = (SAMPLED_CURVES if is_slow else RUNS) if model.has_random_start else None
        theory = sg.solve(model, sgd, at=TIMES, seeds=seeds)
    if not diverged and (fault := _parted(runs[0], runs[-1], 0.0)):
        return f"the engines differ in {fault}"
    if fault := _parted(theory, runs[0], FINITE_DIM):
        return "warned" if caught else f"solve differs in {fault}"
    return "agreed"


def _parted(one, other, allowed):
    """The first variable in which they differ by more than their errors."""
    for name in sorted(one.keys() & other.keys() - {"rate", "examples"}):
        gaps = other[name] - one[name]
        stderr = gaps.std("seed", ddof=1) / np.sqrt(gaps.sizes["seed"])
        size = abs(other[name]).mean("seed").max()
        slack = (allowed + one[name].attrs.get("accuracy", 0.0)) * size + 1e-9
        if not (abs(gaps.mean("seed", skipna=False)) <= STANDARD_ERRORS * stderr + slack).all():
            return name
    return None
