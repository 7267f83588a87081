"""Every model and option against the plain loop, in distribution, at a small dimension."""

import numpy as np
import plain_sgd
import pytest
from plain_sgd import overlap_runs, same_distribution, softmax_runs

import sgdcurves as sg
from sgdcurves.engines.weights import WeightEngine
from sgdcurves.kernels.rates import rate_of
from sgdcurves.kernels.rule import Pause
from sgdcurves.models.softmax import measure, sampler

ENGINES = ["overlaps", "weights"]
RUNS = 1500
MIX = {"batch": 3, "momentum": 0.6, "weight_decay": 0.05, "average": True}
P = [[1.0, 0.4], [0.4, 1.5]]


@pytest.fixture(autouse=True)
def _rough_measurements(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)  # only the overlaps are compared here


def simulated(model, sgd, steps, engine):
    # The early measurement checks that a run carries on rightly after one.
    at = np.array([steps // 3, steps]) * sgd.batch / model.dim
    return sg.simulate(model, sgd, at=at, seeds=RUNS, engine=engine, threads=1).isel(alpha=1)


@pytest.mark.parametrize(
    "options",
    [*(pytest.param({name: value}, marks=pytest.mark.long) for name, value in MIX.items()), MIX],
    ids=lambda o: "+".join(o),
)
def test_optimisers(options):
    lr = sg.schedules.power(3, 2, 0.5)
    expected = softmax_runs(3, 9, 30, RUNS, lr, **options)
    for engine in ENGINES:
        found = simulated(sg.Softmax(3, 9), sg.SGD(lr, **options), 30, engine)
        assert same_distribution(expected, found)
    assert not same_distribution(softmax_runs(3, 9, 30, RUNS, lr), found)


@pytest.mark.parametrize("engine", ENGINES)
def test_noisy_and_soft_labels(engine):
    found = simulated(sg.Softmax(3, 8, 0.1, 0.4), sg.SGD(1), 200, engine)
    assert found.skip == 0
    assert same_distribution(softmax_runs(3, 8, 200, RUNS, 1, 0.1, 0.4), found)
    assert not same_distribution(softmax_runs(3, 8, 200, RUNS, 1, 0.1, 0.3), found)


@pytest.mark.parametrize(("labels", "options"), [((0, 0), {}), ((0.1, 0.4), MIX)])
def test_a_spectrum(labels, options):
    spectrum = np.array([3, 2, 1, 1, 0.5, 0.2, 0.1, 0])
    found = simulated(sg.Softmax(3, 8, *labels, spectrum), sg.SGD(2, **options), 300, "auto")
    for variances, right in (spectrum, True), (np.full(8, spectrum.mean()), False):
        expected = softmax_runs(3, 8, 300, RUNS, 2, *labels, spectrum=variances, **options)
        assert same_distribution(expected, found) == right


@pytest.mark.parametrize(
    ("model", "average", "engine"),
    [
        (sg.Softmax(3, 8), True, "overlaps"),
        (sg.Softmax(4, 8), True, "weights"),
        (sg.Softmax(3, 8, spectrum=sg.power_spectrum(8, 1)), False, "weights"),
    ],
)
def test_skipping_with_averaging_or_a_spectrum(model, average, engine, monkeypatch):
    def run(skip):
        sgd = sg.SGD(1, average=average)
        found = sg.simulate(model, sgd, at=[3e4], seeds=64, engine=engine, skip=skip)
        assert found.skip == skip
        return {name: found[name].values for name in ("alignment", "residual")}

    unskipped = run(False)
    assert same_distribution(unskipped, run(True))
    monkeypatch.setattr(sampler, "MARGIN", 2.0)
    assert not same_distribution(unskipped, run(True))


@pytest.mark.parametrize("activation", plain_sgd.ACTIVATIONS)
def test_committees(activation):
    lr, signal = 0.1 if activation == "square" else 3, plain_sgd.committee_signal(activation, 0.3)
    expected = overlap_runs(signal, 3, P, 8, 40, RUNS, lr)
    for engine in ENGINES:
        found = simulated(sg.Committee(3, 2, 8, 0.3, activation, P), sg.SGD(lr), 40, engine)
        assert same_distribution(expected, found)
    assert not same_distribution(overlap_runs(signal, 3, np.eye(2), 8, 40, RUNS, lr), found)


@pytest.mark.parametrize("options", [{}, MIX])
def test_a_committee_from_a_singular_start(options):
    a = np.array([[1, 0], [1, 0], [0.3, -0.8]])
    start = sg.Overlaps(a @ P @ a.T, a @ P)
    expected = overlap_runs(
        plain_sgd.committee_signal("erf", 0.1), 3, P, 11, 30, RUNS, 9, a, **options
    )
    for engine in ENGINES:
        model = sg.Committee(3, 2, 11, 0.1, "erf", P, start)
        assert same_distribution(expected, simulated(model, sg.SGD(9, **options), 30, engine))


@pytest.mark.parametrize("options", [{}, MIX])
def test_the_perceptron(options):
    plain = overlap_runs(plain_sgd.perceptron_signal, 1, [[1]], 8, 100, RUNS, 2, **options)
    expected = {"alignment": plain["M"], "residual": plain["Q"] - plain["M"] ** 2}
    for engine in ENGINES:
        found = simulated(sg.Perceptron(8), sg.SGD(2, **options), 100, engine)
        assert same_distribution(expected, found)


@pytest.mark.parametrize(
    "sgd",
    [
        sg.SGD(1.5, batch=4),
        sg.SGD(1.5, momentum=0.9),
        sg.SGD(1.5, weight_decay=0.1),
        sg.SGD(1.5, **MIX | {"average": False}),
        sg.Adam(0.5),
        sg.Adam(0.5, betas=(0, 0)),
        sg.Adam(0.5, betas=(0.5, 0.9), eps=0.01, weight_decay=0.1, batch=3),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "spectrum", [None, sg.power_spectrum(8, 1, offset=2)], ids=["flat", "sloped"]
)
def test_weights_match_pytorch_step_for_step(sgd, spectrum):
    torch = pytest.importorskip("torch")
    dim, learner = 8, sg.Softmax(3, 8, spectrum=spectrum).learner(sgd, skip=False)
    engine = WeightEngine(learner, [0], [WeightEngine.first_state(learner, 0)])
    state, rate = (
        engine.state(0),
        rate_of(sg.schedules.pieces(sgd.schedule)[0], sg.Softmax(2, dim).units),
    )
    weights = torch.tensor(state.blocks[1], requires_grad=True)
    teachers = torch.tensor(state.teachers if state.teachers.size else np.eye(3, dim))
    shared = {"lr": sgd.lr / dim, "weight_decay": sgd.weight_decay}
    if sgd.kind == "adam":
        theirs = torch.optim.AdamW([weights], betas=sgd.betas, eps=sgd.eps, **shared)
    else:
        theirs = torch.optim.SGD([weights], momentum=sgd.momentum, **shared)
    drawn = engine._directions.example[0] if state.teachers.size else engine._network.room
    for _ in range(50):
        batch = []
        for _ in range(sgd.batch):  # one at a time, to see the very inputs that the kernel drew
            engine.train(rate, engine.clocks[0] + 1, Pause(), np.zeros(1, dtype=bool))
            batch.append(drawn[:dim].copy())
        x = torch.tensor(np.array(batch))
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(x @ weights.T, (x @ teachers.T).argmax(dim=1)).backward()
        theirs.step()
        np.testing.assert_allclose(engine.state(0).blocks[1], weights.detach(), atol=1e-9)
