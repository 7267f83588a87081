"""Each option's flow against the mean of the runs, and curves that go on or stop."""

import math

import numpy as np
import pytest

import sgdcurves as sg

START = sg.Overlaps([[1.0, 0.2], [0.2, 0.8]], [[0.4, 0.1], [-0.1, 0.3]])
ZERO = sg.Overlaps(np.zeros((2, 2)), np.zeros((2, 2)))
LAYERS = {"second_layer": [0.8, 0.3], "teacher_second_layer": [1.0, -0.5], "second_layer_lr": 0.5}
SPECTRUM = sg.power_spectrum(400, 1, offset=40) * 3
XOR = sg.Mixture([[2, 0], [-2, 0], [0, 2], [0, -2]], [0.3, 0.2, 0.25, 0.25])


def committee(**keywords):
    return sg.Committee(2, 2, 400, **{"noise_variance": 0.05, "init": START} | keywords)


def softplus(x):
    return math.log1p(math.exp(-abs(x))) + max(x, 0.0)


def xor_rule(u, t, noise, out, context):
    miss = 1.0 if context.cluster < 2 else -1.0
    for j in range(2):
        miss -= context.scalars[j] * max(t[j], 0.0)
    for j in range(2):
        out[j] = miss * context.scalars[j] * (t[j] > 0) / (1 + context.params.fade * context.alpha)
        context.scalar_out[j] = miss * max(t[j], 0.0) - 0.1 * context.Q[j, j] * context.scalars[j]


def xor():
    keywords = {"params": {"fade": 0.1}, "scalars": [0.5, -0.5], "inputs": XOR}
    return sg.Custom(xor_rule, 2, 2, 400, init=START, **keywords)


def gap(theory, runs):
    """The largest distance of the means, beside a variable's largest entry at that time."""
    theory, runs = (one.mean("seed") if "seed" in one.dims else one for one in (theory, runs))
    gaps = []
    for name in set(theory.data_vars) - {"rate"}:
        axes = [axis for axis in theory[name].dims if axis != "alpha"]
        shares = abs(theory[name] - runs[name]).max(axes, skipna=False) / abs(runs[name]).max(axes)
        gaps.append(shares.values.max())
    return np.max(gaps)


EARLY, LATE = [1, 4, 15], [100, 200]
CASES = {
    "both layers": (lambda: committee(**LAYERS), sg.SGD(1), EARLY),
    "both layers, every option": (
        lambda: committee(**LAYERS),
        sg.SGD(1, batch=2, momentum=0.5, weight_decay=0.02, average=True),
        EARLY,
    ),
    "tanh": (lambda: committee(activation="tanh", **LAYERS), sg.SGD(0.5), EARLY),
    "tanh from zero": (
        lambda: committee(activation="tanh", init=ZERO, **LAYERS),
        sg.SGD(0.5, average=True),
        EARLY,
    ),
    "sampled tanh from zero": (
        lambda: committee(activation=np.tanh, init=ZERO, **LAYERS),
        sg.SGD(0.5, average=True),
        EARLY,
    ),
    "own activation": (lambda: committee(activation=softplus), sg.SGD(1), EARLY),
    "spectrum": (lambda: committee(spectrum=SPECTRUM, **LAYERS), sg.SGD(1, average=True), EARLY),
    "sphere": (lambda: committee(**LAYERS), sg.SGD(1, spherical=True, average=True), EARLY),
    "perceptron on the sphere": (lambda: sg.Perceptron(400), sg.SGD(1, spherical=True), [2, 15]),
    "mixture": (xor, sg.SGD(0.3), EARLY),
    "mixture on the sphere": (xor, sg.SGD(0.3, spherical=True), EARLY),
    "Adam": (lambda: sg.Perceptron(400), sg.Adam(0.3, weight_decay=0.01), LATE),
    "Adam, spectrum": (lambda: committee(spectrum=SPECTRUM), sg.Adam(0.2, batch=2), LATE),
    "Adam, both layers": (lambda: committee(**LAYERS), sg.Adam(0.2, batch=2), LATE),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * ("sampled tanh" in name)) for name in CASES],
)
def test_solve_is_within_five_percent_of_the_runs(name):
    build, sgd, at = CASES[name]
    model = build()
    theory = sg.solve(model, sgd, at=at, seeds=3 if "spectrum" in name else None)
    runs = sg.simulate(model, sgd, at=at, seeds=3 if "spectrum" in name else 24, threads=1)
    if "spectrum" in name:  # each seed has its own teachers, and few seeds leave the risk noisy
        theory = theory.drop_vars("risk")
    assert gap(theory, runs) < 0.05


@pytest.mark.parametrize(
    ("model", "sgd", "keep"),
    [
        (committee(**LAYERS), sg.SGD(sg.schedules.power(1, 3, 0.5)), False),
        (committee(spectrum=SPECTRUM), sg.SGD(1, average=True), True),
        (sg.Perceptron(400), sg.Adam(0.3, average=True), True),
    ],
)
def test_a_curve_cut_in_two_is_the_whole_curve(model, sgd, keep, tmp_path):
    sg.save(sg.solve(model, sgd, at=[2], keep_state=keep), tmp_path / "first.nc")
    rest = sg.solve(model, sgd, at=[3, 9], start=sg.load(tmp_path / "first.nc"))
    assert gap(rest, sg.solve(model, sgd, at=[3, 9])) < 1e-5
    if keep:
        with pytest.raises(sg.InputError, match="keep_state=True"):
            sg.solve(model, sgd, 9, start=sg.solve(model, sgd, at=[2]))


@pytest.mark.parametrize(
    ("model", "sgd"),
    [
        (committee(**LAYERS), sg.SGD(1, batch=2, momentum=0.5, weight_decay=0.02, average=True)),
        (committee(spectrum=SPECTRUM, **LAYERS), sg.SGD(1, average=True)),
        (sg.Perceptron(400), sg.Adam(0.3, weight_decay=0.01)),
    ],
)
def test_solve_goes_on_from_runs(model, sgd):
    first = sg.simulate(model, sgd, at=[5], seeds=[3, 1], keep_state=True)
    theory = sg.solve(model, sgd, at=[5, 5.5], start=first)
    assert theory.seed.values.tolist() == [3, 1]
    assert gap(theory.isel(alpha=[0]), first) < 1e-9
    assert gap(theory, sg.simulate(model, sgd, at=[5, 5.5], start=first)) < 0.05


def test_another_optimiser_begins_its_own_mean():
    model, later = sg.Perceptron(10**4), sg.SGD(0.2, average=True)
    first = sg.simulate(model, sg.SGD(2), at=[5], seeds=4, keep_state=True)
    runs = sg.simulate(model, later, at=[6, 9], start=first)
    assert gap(sg.solve(model, later, at=[6, 9], start=first), runs) < 0.01


def test_solve_stops_where_a_variable_crosses():
    model, sgd = sg.Perceptron(400), sg.SGD(1)
    theory = sg.solve(model, sgd, 1000, stop=("error", 0.05))
    end = theory.stopped_at.item()
    assert sg.solve(model, sgd, at=[end]).error.item() == pytest.approx(0.05, rel=1e-6)
    assert (theory.error.isnull() == (theory.alpha > end)).all()
    assert sg.solve(model, sgd, 1, stop=("error", 0.05)).stopped_at.isnull()


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (lambda: sg.solve(committee(), sg.Adam(1, betas=(0, 0)), 1), "signSGD.*use simulate"),
        (lambda: sg.solve(committee(), sg.SGD(1), 1, stop=("error", 1)), "use risk"),
        (lambda: sg.solve(committee(spectrum=SPECTRUM), sg.SGD(1, spherical=True), 1), "sphere"),
        (lambda: sg.asymptote(committee(**LAYERS), sg.SGD(0.1), 9), "second layers"),
        (lambda: sg.asymptote(committee(spectrum=SPECTRUM), sg.SGD(0.1), 9), "isotropic"),
        (lambda: sg.asymptote(sg.Perceptron(9), sg.Adam(0.1), 9), "use SGD"),
        (
            lambda: sg.solve(committee(), sg.SGD(1), 9, start=sg.solve(xor(), sg.SGD(0), at=[0])),
            "another model",
        ),
    ],
)
def test_what_has_no_answer_says_so(question, cause):
    with pytest.raises(sg.InputError, match=cause):
        question()


@pytest.mark.parametrize(
    ("model", "sgd", "cause"),
    [
        (sg.Softmax(3, 20), sg.SGD(1), "classes or units is 3"),
        (sg.Perceptron(1000), sg.SGD(100), "the rate is 100"),
        (sg.Perceptron(100), sg.SGD(2, weight_decay=10), "the rate × the decay is 20"),
        (committee(spectrum=sg.power_spectrum(400, 3, 2)), sg.SGD(1), "effective dimensions"),
        (sg.Perceptron(400), sg.Adam(1, betas=(0.5, 0.8)), "rest on fewer than 10 examples"),
    ],
)
def test_solve_warns_where_the_limit_is_far(model, sgd, cause):
    with pytest.warns(UserWarning, match=cause):
        assert cause in sg.solve(model, sgd, at=[3]).notes
