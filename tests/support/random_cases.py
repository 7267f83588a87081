"""Random models, optimisers, schedules and starts, on which the engines and `solve` must agree."""

import warnings

import numpy as np
from custom_rules import biased_rule, hermite_rule, switching_rule

import sgdcurves as sg

DIM, RUNS, TIMES = 200, 16, (0.5, 2.0, 6.0)
LATE_TIMES = 6.0, 100.0, 2000.0
SAMPLED_CURVES = 5  # each from one run's random start
# The limit drops terms of order 1/dim, which grow with the time and the rate.
FINITE_DIM, STANDARD_ERRORS = 0.05, 6.0

KINDS = "committee", "committee", "custom", "perceptron", "softmax", "linear"
SPECTRA = sg.power_spectrum(DIM, 1, 50), *(np.r_[top, np.ones(DIM - 1)] for top in (8.0, 40.0))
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
    """A model, an optimiser and the times. The quick ones need few loops to be compiled."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def some(chance, **options):
        return {name: value for name, value in options.items() if rng.random() < chance}

    kind = "committee" if quick else pick(*KINDS, "timed rule", "small overlap")
    start, lr = pick(*STARTS), pick(0.2, 0.5, 1.0)
    spectrum = some(0.3 * (not quick), spectrum=pick(*SPECTRA))
    shape, times = {"init": STARTS[start]} | spectrum, pick(TIMES, TIMES, LATE_TIMES)
    if kind == "small overlap":
        return _small_overlap(pick(2, 3), pick(0.003, 0.03, 0.1), pick(0.01, 0.1, 1.0))
    if kind == "committee":
        activation = pick("erf", "relu", "identity", "square", *["tanh"] * (not quick))
        layers = {"second_layer": pick(0.7, [0.8, -0.4]), "teacher_second_layer": [0.8, 0.4]}
        shape |= some(0.4, **layers, **({} if quick else {"second_layer_lr": 0.5}))
        model = sg.Committee(2, 2, DIM, pick(0, 0.1), activation, **shape)
        lr *= 0.05 if activation == "square" else 1
    elif kind == "custom":
        inputs = None if spectrum else pick(None, sg.Mixture([[1, 0], [-1, 0.5]]))
        own = {"scalars": [0.3, 0.3], "inputs": inputs, "params": {"margin": pick(0.5, 1)}}
        model, times = sg.Custom(biased_rule, 2, 2, DIM, **own, **shape), TIMES
    elif kind == "timed rule":
        begin = rng.uniform(0, 0.9 * times[-1])
        window = {"begin": begin, "end": begin + pick(0.1, 1.0, 30.0)}
        model = sg.Custom(switching_rule, 2, 2, DIM, params=window, **shape)
    elif kind == "softmax":
        own = some(0.3, label_noise=0.1, label_smoothing=0.1, init="zero")
        model = sg.Softmax(3, DIM, **own, **spectrum)
    elif kind == "linear":
        model = sg.Linear(pick(*SPECTRA), noise_variance=pick(0, 1.0))
        lr, times = lr / DIM, tuple(20 * time for time in times)
    else:
        model = sg.Perceptron(DIM)
    shared = some(0.3, batch=pick(2, 10, 50), weight_decay=0.05, average=True)
    lr *= shared.get("batch", 1) ** pick(0, 1)
    adam = not quick and kind != "linear" and rng.random() < 0.2
    lr *= 0.3 if adam else 1
    rates = sg.schedules
    lr = pick(lr, rates.power(lr, 2, 0.5), rates.warmup(lr, 1), rates.table([0, 3, 4], [lr, lr, 0]))
    if adam:
        return model, sg.Adam(lr, betas=(0.5, 0.999), **shared), times
    at_zero = start == "zero row" or model.settings().get("init") == "zero" or kind == "linear"
    sphere = some(0.25 * (not at_zero and not spectrum), spherical=True)
    return model, sg.SGD(lr, **shared, **some(0.25, momentum=0.5), **sphere), times


def _small_overlap(degree, overlap, pace):
    """The times span the escape. The overlap may be far above the runs' noise, or lost in it."""
    lr, start = pace * overlap ** (degree - 2) / 10, sg.Overlaps([[1.0]], [[overlap]])
    escape = 3 / lr if degree == 2 else 1 / (3 * lr * overlap)
    dim = int(np.clip(2e5 / escape, DIM, 1e6))
    model = sg.Custom(hermite_rule, 1, 1, dim, init=start, params={"degree": degree})
    return model, sg.SGD(lr, spherical=True), tuple(np.array([0.1, 0.5, 2]) * min(escape, 2e3))


def verdict(model, sgd, times=TIMES):
    """The word "agreed"; "withheld", if only what is not NaN agreed; or else what disagreed."""
    isotropic = sgd.ignores_rotations and model.scales.spectrum is None
    engines = ["overlaps", *["weights"] * (times == TIMES)] if isotropic else ["weights"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runs = [
            sg.simulate(model, sgd, at=times, seeds=RUNS, engine=engine, threads=1)
            for engine in engines
        ]
        diverged = bool(caught)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_slow = model.kind == "custom" or times != TIMES
        seeds = (SAMPLED_CURVES if is_slow else RUNS) if model.has_random_start else None
        theory = sg.solve(model, sgd, at=times, seeds=seeds)
    if not diverged and (fault := _parted(runs[0], runs[-1], 0.0)):
        return f"the engines differ in {fault}"
    if fault := _parted(theory, runs[0], FINITE_DIM):
        return f"solve differs in {fault}"
    if not theory.to_dataarray().isnull().any():
        return "agreed"
    return "withheld" if caught else "solve differs, by NaN without a word"


def _parted(one, other, allowed):
    """The first variable that the first gives, and that the other lacks or has elsewhere."""
    for name in sorted(one.keys() & other.keys() - {"rate", "examples"}):
        gaps = other[name] - one[name]
        stderr = gaps.std("seed", ddof=1, skipna=False) / np.sqrt(gaps.sizes["seed"])
        size = abs(other[name].where(one[name].notnull())).mean("seed").max().fillna(0)
        slack = (allowed + np.nan_to_num(one[name].attrs.get("accuracy", 0.0))) * size + 1e-9
        agrees = abs(gaps.mean("seed", skipna=False)) <= STANDARD_ERRORS * stderr + slack
        withheld = one[name].isnull()
        if not (agrees | (withheld.any("seed") if "seed" in withheld.dims else withheld)).all():
            return name
    return None
