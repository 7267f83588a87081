import numpy as np
import pytest
from scipy import special

from sgdcurves.models.base import State, only_point
from sgdcurves.models.softmax import closure
from sgdcurves.models.softmax.measure import error_and_loss as of_a_stack


def error_and_loss(state, steepness, seed, mixing=None):
    stack = State(*(part[None] for part in state))
    return only_point(of_a_stack(stack, np.array([steepness]), seed, mixing))


def symmetric(classes, d, delta, seed=0):
    state = State(d * np.eye(classes), np.sqrt(delta) * np.eye(classes))
    return error_and_loss(state, d / (1.5 + 1.5 * np.sqrt(delta)), seed)


@pytest.mark.parametrize("classes", [2, 3, 50])
@pytest.mark.parametrize(("d", "delta"), [(0, 1), (5, 0.25), (1e3, 1e-7), (1e9, 1), (1e7, 1e12)])
def test_measurements_match_the_closure_however_small(classes, d, delta):
    found = symmetric(classes, d, delta)
    exact = {"error": closure.error(classes, d, delta)}
    exact["loss"] = closure.averages(classes, d, delta).loss
    for name, value in exact.items():
        assert found[f"{name}_stderr"] < 0.01 * found[name]
        assert abs(found[name] - value) <= 4 * found[f"{name}_stderr"]


def test_the_true_scatter_is_under_one_percent():
    found = [symmetric(3, 1e4, 4.0, seed) for seed in range(200)]
    for name in "error", "loss":
        values = np.array([one[name] for one in found])
        assert values.std() < 0.01 * values.mean()


@pytest.mark.parametrize("d", [-1.0, 0.5, 6.0])
@pytest.mark.parametrize(
    "mixing", [None, np.tril(np.full((4, 4), 0.2)) + np.diag([0.1, 1, 0.5, 0.3])]
)
def test_lopsided_weights_match_plain_sampling(d, mixing):
    rng = np.random.default_rng(0)
    overlaps, factor = d * np.eye(4) + rng.standard_normal((4, 4)), rng.standard_normal((4, 2))
    u, z = rng.standard_normal((4, 10**6)), rng.standard_normal((2, 10**6))
    u = u if mixing is None else mixing @ u
    t, labels = overlaps @ u + factor @ z, u.argmax(axis=0)
    found = [
        error_and_loss(State(overlaps, factor), abs(d) / 9, seed, mixing) for seed in range(50)
    ]
    loss = -special.log_softmax(t, axis=0)[labels, np.arange(labels.size)]
    for name, sample in {"error": t.argmax(axis=0) != labels, "loss": loss}.items():
        assert np.mean([one[name] for one in found]) == pytest.approx(sample.mean(), rel=0.008)


def test_logits_far_apart_give_a_large_loss_and_no_nan():
    found = error_and_loss(State(-1000 * np.eye(2), np.zeros((2, 0))), 0.0, seed=0)
    assert found["error"] == pytest.approx(1)
    assert found["loss"] == pytest.approx(2000 / np.sqrt(np.pi), rel=0.03)
