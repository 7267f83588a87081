"""Every option of every model, in each engine, against a plain loop at a small dimension."""

import math

import numpy as np
import pytest
from plain_models import (
    adam_step,
    committee_rule,
    order_parameters,
    plain_runs,
    sgd_step,
    softmax_rule,
)
from plain_sgd import ACTIVATIONS, same_distribution

import sgdcurves as sg
from sgdcurves.engines.weights import WeightEngine
from sgdcurves.kernels.rule import Sampler
from sgdcurves.models.softmax import measure
from sgdcurves.questions import simulate

RUNS, STEPS = 1200, 60
FORMS = ["chain", "weights"]
MIX = {"batch": 2, "momentum": 0.5, "weight_decay": 0.2, "average": True}
SPECTRUM = sg.power_spectrum(10, 1, offset=2)


@pytest.fixture(autouse=True)
def _rough_measurements(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)  # only the overlaps are compared here
    monkeypatch.setattr(measure, "_DRAWS_PER_ROUND", 64)


@pytest.fixture
def simulated(monkeypatch):
    choose = simulate.choose_engine

    def run(model, sgd, form):
        monkeypatch.setattr(simulate, "choose_engine", lambda _, *rest: choose(form, *rest))
        return sg.simulate(model, sgd, at=[STEPS * sgd.batch / model.dim], seeds=RUNS, threads=1)

    return run


def expected(rule, shape, sgd, **options):
    if sgd.kind == "adam":
        step = adam_step(sgd.betas, sgd.eps, sgd.weight_decay)
    else:
        step = sgd_step(sgd.momentum, sgd.weight_decay)
    own = {"batch": sgd.batch, "average": sgd.average, "sphere": sgd.spherical}
    return plain_runs(rule, shape, STEPS, RUNS, sgd.lr, step, **own, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("keywords", "sgd"),
    [
        ({"criterion": "hinge"}, sg.SGD(2)),
        ({"criterion": "hinge", "label_noise": 0.2, "init": "zero"}, sg.SGD(2, batch=2)),
        ({"criterion": "squared", "label_smoothing": 0.3}, sg.SGD(0.5, momentum=0.3)),
        ({"label_smoothing": 0.3, "init": "zero"}, sg.SGD(sg.schedules.warmup(4, 3), batch=2)),
        ({}, sg.SGD(2, spherical=True)),
    ],
    ids=str,
)
def test_softmax(simulated, form, keywords, sgd):
    rule = softmax_rule(**{name: value for name, value in keywords.items() if name != "init"})
    plain = expected(rule, (3, 3, 10), sgd, first_size="init" not in keywords)
    assert same_distribution(
        order_parameters(plain), simulated(sg.Softmax(3, 10, **keywords), sgd, form)
    )


ADAMS = [sg.Adam(0.5), sg.Adam(0.3, (0, 0)), sg.Adam(1, (0.5, 0.9), 0.1, 0.2, 2, average=True)]


@pytest.mark.parametrize("adam", ADAMS, ids=repr)
def test_adam(simulated, adam):
    plain = order_parameters(expected(softmax_rule(), (3, 3, 10), adam))
    assert same_distribution(plain, simulated(sg.Softmax(3, 10), adam, "weights"))


def test_adam_with_its_teachers_on_the_first_axes_is_caught(simulated, monkeypatch):
    monkeypatch.setattr(WeightEngine, "_laid_out", lambda self, state: state)
    plain = order_parameters(expected(softmax_rule(), (3, 3, 10), ADAMS[1]))
    assert not same_distribution(plain, simulated(sg.Softmax(3, 10), ADAMS[1], "weights"))


def softplus(x):
    return math.log1p(math.exp(x))


TANH = np.tanh, lambda x: 1 - np.tanh(x) ** 2
SOFTPLUS = lambda x: np.logaddexp(0, x), lambda x: 1 / (1 + np.exp(-x))
LAYERS = {"second_layer": [0.5, -1], "teacher_second_layer": [1, -0.7], "second_layer_lr": 0.5}
TRAINED = {"scalars": [0.5, -1], "scalar_rate": 0.5}


@pytest.mark.parametrize(
    ("activation", "pair", "sgd", "dim", "form"),
    [
        *(("tanh", TANH, sg.SGD(1), 10, form) for form in FORMS),
        *(("erf", ACTIVATIONS["erf"], sg.SGD(1, **MIX), 10, form) for form in FORMS),
        *(
            ("relu", ACTIVATIONS["relu"], sg.SGD(1, spherical=True, **MIX), 10, form)
            for form in FORMS
        ),
        ("erf", ACTIVATIONS["erf"], sg.SGD(3, spherical=True), 17, "window"),
        (softplus, SOFTPLUS, sg.SGD(0.5, batch=2), 10, "chain"),
        (softplus, SOFTPLUS, ADAMS[2], 10, "weights"),
    ],
)
def test_a_trained_second_layer(simulated, activation, pair, sgd, dim, form):
    plain = expected(committee_rule(*pair, [1, -0.7]), (2, 2, dim), sgd, **TRAINED)
    model = sg.Committee(2, 2, dim, activation=activation, **LAYERS)
    assert same_distribution(plain, simulated(model, sgd, form))


def test_a_second_layer_at_the_first_layers_rate_is_caught(simulated):
    plain = expected(committee_rule(*TANH, [1, -0.7]), (2, 2, 10), sg.SGD(1), **TRAINED)
    model = sg.Committee(2, 2, 10, activation="tanh", **LAYERS | {"second_layer_lr": 1})
    assert not same_distribution(plain, simulated(model, sg.SGD(1), "chain"))


@pytest.mark.parametrize("sgd", [sg.SGD(2), ADAMS[0]], ids=repr)
def test_a_committee_with_a_spectrum(simulated, sgd):
    overlap, rule = [[1, 0.5], [0.5, 2]], committee_rule(*ACTIVATIONS["erf"], [1, 1], v=np.ones(2))
    plain = expected(rule, (2, 2, 10), sgd, spectrum=SPECTRUM, mixing=np.linalg.cholesky(overlap))
    layers = {"second_layer": 1, "teacher_second_layer": 1}
    model = sg.Committee(2, 2, 10, teacher_overlap=overlap, spectrum=SPECTRUM, **layers)
    assert same_distribution(plain, simulated(model, sgd, "weights"))


def reads_everything(u, t, noise, out, context):
    label = 1.0 if context.cluster == 1 else -1.0
    miss = label + u[1] - math.tanh(t[0] + context.scalars[0]) + context.params.noise * noise
    out[0] = miss / (1 + context.alpha * context.Q[0, 0]) - context.M[0, 1] * t[0] * 0.2
    context.scalar_out[0] = miss


def plainly_reads_everything(u, t, seen, rng):
    label = -1.0 if seen.cluster is None else np.where(seen.cluster == 1, 1.0, -1.0)
    miss = (
        label + u[:, 1] - np.tanh(t[:, 0] + seen.scalars[:, 0]) + 0.5 * rng.standard_normal(len(u))
    )
    g = miss / (1 + seen.alpha * seen.Q[:, 0, 0]) - seen.M[:, 0, 1] * t[:, 0] * 0.2
    return g[:, None], miss[:, None]


CLUSTERS = {"means": [[-1, 0.5], [1.5, 0], [0, -1]], "shares": [0.2, 0.5, 0.3]}


def own_model(dim, **inputs):
    return sg.Custom(reads_everything, 1, 2, dim, params={"noise": 0.5}, scalars=[0.3], **inputs)


@pytest.mark.parametrize(
    ("sgd", "dim", "form"),
    [
        *((sg.SGD(1), 10, form) for form in FORMS),
        *((sg.SGD(1, spherical=True, **MIX), 10, form) for form in FORMS),
        (sg.SGD(1), 17, "window"),
        (ADAMS[2], 10, "weights"),
    ],
)
def test_a_rule_with_context_on_a_mixture(simulated, sgd, dim, form):
    plain = expected(plainly_reads_everything, (1, 2, dim), sgd, scalars=[0.3], **CLUSTERS)
    assert same_distribution(
        plain, simulated(own_model(dim, inputs=sg.Mixture(**CLUSTERS)), sgd, form)
    )


def test_a_mixture_with_other_shares_is_caught(simulated, monkeypatch):
    wrong = sg.Mixture(CLUSTERS["means"], [0.25, 0.45, 0.3]).sampler(np.eye(2))
    monkeypatch.setattr(sg.Mixture, "sampler", lambda *_: Sampler(*wrong))
    plain = expected(plainly_reads_everything, (1, 2, 10), sg.SGD(1), scalars=[0.3], **CLUSTERS)
    model = own_model(10, inputs=sg.Mixture(**CLUSTERS))
    assert not same_distribution(plain, simulated(model, sg.SGD(1), "chain"))


@pytest.mark.parametrize(
    ("spectrum", "form"), [(SPECTRUM, "weights"), (np.repeat([2, 1, 0.3], [1, 10, 11]), "shells")]
)
def test_a_rule_with_context_and_a_spectrum(simulated, spectrum, form):
    dim, sgd = spectrum.size, sg.SGD(1)
    plain = expected(plainly_reads_everything, (1, 2, dim), sgd, scalars=[0.3], spectrum=spectrum)
    assert same_distribution(plain, simulated(own_model(dim, spectrum=spectrum), sgd, form))


@pytest.mark.parametrize("spectrum", [None, SPECTRUM], ids=["flat", "sloped"])
@pytest.mark.parametrize(
    "keywords",
    [
        {"criterion": "hinge"},
        {"criterion": "hinge", "label_noise": 0.2},
        {"criterion": "squared", "label_smoothing": 0.2, "label_noise": 0.1},
        {"label_smoothing": 0.2, "label_noise": 0.1},
    ],
    ids=str,
)
def test_the_loss_is_the_criterions(monkeypatch, keywords, spectrum):
    monkeypatch.undo()
    model, rng = sg.Softmax(3, 10, spectrum=spectrum, **keywords), np.random.default_rng(0)
    run = sg.simulate(model, sg.SGD(0.5), at=[30], seeds=1, engine="weights", keep_state=True)
    x = np.sqrt(1.0 if spectrum is None else spectrum) * rng.standard_normal((400_000, 10))
    u, t = (x @ run[name].values[0].T / np.sqrt(10) for name in ("teacher_weights", "weights"))
    noisy = rng.random(len(u)) < model.label_noise
    label = np.eye(3)[np.where(noisy, rng.integers(3, size=len(u)), u.argmax(axis=1))]
    target = (1 - model.label_smoothing) * label + model.label_smoothing / 3
    losses = {
        "hinge": np.maximum(0, 1 + (t - 1e9 * label).max(axis=1) - (t * label).sum(axis=1)),
        "squared": np.square(t - target).sum(axis=1) / 2,
        "cross-entropy": np.log(np.exp(t).sum(axis=1)) - (t * target).sum(axis=1),
    }
    assert run.loss.item() == pytest.approx(losses[model.criterion].mean(), rel=0.03)
    assert run.error.item() == pytest.approx(
        (t.argmax(axis=1) != u.argmax(axis=1)).mean(), rel=0.04
    )


def test_skipping_under_the_hinge_changes_no_law():
    model, sgd = sg.Softmax(3, 10, criterion="hinge"), sg.SGD(4)
    skipped, whole = (
        sg.simulate(model, sgd, at=[3000], seeds=600, skip=skip) for skip in (True, False)
    )
    assert (skipped.attrs["skip"], whole.attrs["skip"]) == (1, 0)
    assert same_distribution({name: whole[name] for name in ("alignment", "residual")}, skipped)


@pytest.mark.parametrize("keywords", [{"criterion": "squared"}, {"label_smoothing": 0.1}])
def test_no_example_is_skipped_where_each_has_a_gradient(keywords):
    assert not sg.Softmax(3, 10, **keywords).learner(sg.SGD(1), skip=True).skips
