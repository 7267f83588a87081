"""The overlaps of wide models, in a basis that grows and folds, against the plain loop."""

import numpy as np
import plain_sgd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_sgd import overlap_runs, same_distribution, softmax_runs

import sgdcurves as sg
from sgdcurves.engines import weights
from sgdcurves.engines.choice import choose_engine
from sgdcurves.engines.weights import WindowEngine
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rule import Pause
from sgdcurves.models.softmax import measure, sampler
from sgdcurves.questions import simulate

RUNS = 1500
MIX = {"batch": 2, "momentum": 0.6, "weight_decay": 0.05, "average": True}


@pytest.fixture(autouse=True)
def _always_the_window(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)  # only the overlaps are compared here
    monkeypatch.setattr(simulate, "choose_engine", lambda *_: WindowEngine)


def simulated(model, sgd, steps, **options):
    at = np.array([steps // 3, steps]) * sgd.batch / model.dim
    return sg.simulate(model, sgd, at=at, **{"seeds": RUNS} | options, threads=1).isel(alpha=1)


@pytest.mark.parametrize(("classes", "dim", "options"), [(3, 25, {}), (8, 41, {}), (2, 33, MIX)])
def test_softmax_with_one_dimension_to_spare(classes, dim, options):
    expected = softmax_runs(classes, dim, 100, RUNS, 8, **options)
    assert same_distribution(
        expected, simulated(sg.Softmax(classes, dim), sg.SGD(8, **options), 100)
    )


def test_one_degree_of_freedom_too_many_is_caught(monkeypatch):
    right = weights.new_window
    monkeypatch.setattr(weights, "new_window", lambda dim, *rest: right(dim + 1, *rest))
    expected = softmax_runs(3, 25, 100, 2 * RUNS, 8)
    assert not same_distribution(expected, simulated(sg.Softmax(3, 25), sg.SGD(8), 100, seeds=3000))


def test_a_committee_from_a_singular_start():
    a, signal = np.array([[1, 0], [1, 0], [0.3, -0.8]]), plain_sgd.committee_signal("erf", 0.1)
    model = sg.Committee(3, 2, 25, 0.1, init=sg.Overlaps(a @ a.T, a))
    expected = overlap_runs(signal, 3, np.eye(2), 25, 60, RUNS, 9, a)
    assert same_distribution(expected, simulated(model, sg.SGD(9), 60))


def test_skipping_changes_nothing_unless_it_is_too_tight(monkeypatch):
    def run(skip):
        found = simulated(sg.Softmax(8, 41), sg.SGD(1), 200_000, seeds=32, skip=skip)
        return {name: found[name].values for name in ("alignment", "residual")}

    unskipped = run(False)
    assert same_distribution(unskipped, run(True))
    monkeypatch.setattr(sampler, "MARGIN", 4.0)
    assert not same_distribution(unskipped, run(True))


@given(st.integers(1, 12), st.integers(1, 10), st.sampled_from(["gaussian", "teacher-span"]))
def test_folding_moves_no_overlap(students, teachers, init):
    model = sg.Committee(students, teachers, 10**9, init=init)
    learner = model.learner(sg.SGD(0), True)
    engine = WindowEngine(learner, [0], [WindowEngine.first_state(learner, 0)])
    before = engine.measure(0)
    engine.train(Rate(0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0), 200, Pause(), np.zeros(1, dtype=bool))
    for name in "QM":
        np.testing.assert_allclose(engine.measure(0)[name], before[name], atol=1e-13)


def test_it_serves_many_classes_at_a_large_dim():
    def chosen(name, classes, dim):
        return choose_engine(name, sg.Softmax(classes, dim).learner(sg.SGD(1), True), 1e5)

    assert chosen("auto", 50, 10**6) is chosen("overlaps", 50, 10**6) is WindowEngine
    assert WindowEngine not in {chosen("auto", 3, 10**6), chosen("overlaps", 50, 100)}
