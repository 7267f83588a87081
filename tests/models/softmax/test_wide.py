"""Many classes in single precision, against every class of every example in double."""

import math

import numpy as np
import pytest
import xarray as xr
from plain_sgd import same_distribution
from scipy import special

import sgdcurves as sg
from sgdcurves.engines import driver
from sgdcurves.models.base import State
from sgdcurves.models.softmax import measure, sampler, wide
from sgdcurves.models.softmax.learner import SoftmaxLearner

CLASSES, DIM = 17, 40


@pytest.fixture
def late(monkeypatch):
    """Runs from a student with this alignment."""
    monkeypatch.setattr(measure, "PRECISION", 1.0)  # only the overlaps are compared here
    monkeypatch.setattr(measure, "_DRAWS_PER_ROUND", 32)

    def run(alignment, lr=2.0, examples=5000, seeds=200, **keywords):
        centred = np.eye(CLASSES) - 1 / CLASSES
        start = State(alignment * centred, 0.5 * centred), (0.0, 1.0)
        monkeypatch.setattr(SoftmaxLearner, "_drawn_start", lambda *_: start)
        given = {"at": [examples / DIM], "seeds": seeds, "engine": "weights", "threads": 1}
        return sg.simulate(sg.Softmax(CLASSES, DIM), sg.SGD(lr), **given, **keywords)

    return run


@pytest.mark.parametrize("alignment", [1, 10, 30], ids=["all classes", "near ones", "proposals"])
def test_the_law_is_that_of_plain_sgd_and_a_wrong_rule_is_caught(alignment, late, monkeypatch):
    plain = late(alignment, skip=False)
    plain = {name: plain[name].values for name in ("alignment", "residual")}
    assert same_distribution(plain, late(alignment))
    if alignment == 30:
        centre, scale, mass = wide.envelope(CLASSES)
        monkeypatch.setattr(wide, "envelope", lambda _: (centre, scale, 0.7 * mass))
    else:
        monkeypatch.setattr(sampler, "MARGIN", 2.0)
    assert not same_distribution(plain, late(alignment))


@pytest.mark.parametrize(("alignment", "lr", "examples"), [(30, 1e-8, 1e5), (1e6, 1, 1e7)])
def test_what_single_precision_would_lose_is_left_to_double(
    alignment, lr, examples, late, monkeypatch
):
    found = late(alignment, lr, examples, seeds=1)
    monkeypatch.setattr(wide, "FEWEST_CLASSES", CLASSES + 1)
    xr.testing.assert_equal(found, late(alignment, lr, examples, seeds=1))
    assert found.alignment.item() != alignment


def test_pauses_change_no_number_and_a_stop_finds_its_example(late, monkeypatch):
    whole = late(30, examples=50_000, seeds=1)
    value = (30 + whole.alignment.item()) / 2
    stopped = late(30, examples=50_000, seeds=1, stop=("alignment", value))
    assert stopped.stopped_at.item() * DIM == pytest.approx(25_000, rel=0.2)
    monkeypatch.setattr(driver, "_SECONDS_PER_SLICE", 1e-9)
    xr.testing.assert_equal(late(30, examples=50_000, seeds=1), whole)


@pytest.mark.parametrize(
    ("classes", "alignment", "residual"),
    [(100, 5, 0.3), (100, 15, 0.25), (300, 6, 0.05), (16, 8, 2)],
)
def test_the_drift_is_within_its_stated_bound(classes, alignment, residual):
    rng = np.random.default_rng(0)
    u, noise = rng.standard_normal((2, 60_000 // classes, classes))
    x, logits = alignment * (u.max(axis=1, keepdims=True) - u), math.sqrt(residual) * noise
    onset, tail = wide.onset_and_tail(sampler.MARGIN, classes, alignment, 2 * residual)

    def drift(own):  # of the alignment
        return (special.softmax(own, axis=1) * x).sum()

    # The mean over the exponential variate, by the midpoint rule.
    edges = np.linspace(0, 14, 141)
    raised = logits - x + tail * np.maximum(x - onset, 0)
    drifts = [drift(np.where(x < onset + tail * e, raised, -np.inf)) for e in edges[1:] - 0.05]
    assert -np.diff(np.exp(-edges)) @ drifts == pytest.approx(drift(logits - x), rel=3e-4)
