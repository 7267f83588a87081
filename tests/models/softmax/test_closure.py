import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_sgd import softmax_labels
from scipy import special

from sgdcurves.models.softmax import boundary_layer, closure, soft_teacher
from sgdcurves.models.softmax.closure_table import closure_table, flow_rates


def flow(classes, lr, d, delta):
    pull, spread, miss, _ = closure.averages(classes, d, delta)
    return lr * pull, lr * (lr * (2 * miss - spread) - 2 * delta * spread) / (classes - 1)


@numba.njit
def tabled(table, d, delta):
    return flow_rates(table, d, delta, np.empty(24))


def test_closure_matches_its_reference(reference):
    for row in reference("closure")["values"]:
        point = row["K"], row["D"], row["Delta"]
        found = closure.averages(*point)
        assert found == pytest.approx([row[key] for key in ("A", "V", "W", "loss")], rel=1e-8)
        assert closure.error(*point) == pytest.approx(row["error"], rel=1e-8)
        growth, change = flow(row["K"], row["eta"], *point[1:])
        assert growth == pytest.approx(row["dD"], rel=1e-8)
        assert abs(change - row["dDelta"]) < 1e-8 * row["dDelta_scale"]


def test_constants_match_their_reference(reference):
    constants = reference("constants")
    assert pytest.approx(constants["kappa"]["value"], rel=1e-14) == boundary_layer.KAPPA
    for row in constants["boundary"]["values"]:
        assert boundary_layer.boundary_density(row["K"]) == pytest.approx(row["c_K"], rel=1e-12)
        assert boundary_layer.gap_density(row["K"]) == pytest.approx(row["mean_of_max"], rel=1e-12)
    for row in constants["B"]["values"]:
        assert boundary_layer.gradient_noise(row["Delta"]) == pytest.approx(row["B"], rel=1e-12)
    for row in constants["Delta_star"]["values"]:
        floor = boundary_layer.residual_floor(row["eta"])
        assert floor == pytest.approx(row["Delta_star"], rel=1e-11)


@pytest.mark.parametrize(("classes", "d", "delta"), [(2, 1, 0.5), (3, 4, 0.3), (12, 2, 3.0)])
def test_closure_matches_monte_carlo(classes, d, delta):
    u, z = np.random.default_rng(0).standard_normal((2, 300_000, classes))
    t, label = d * u + np.sqrt(delta) * z, np.eye(classes)[u.argmax(axis=1)]
    g, lr = label - special.softmax(t, axis=1), 0.7
    growth = lr * (g * u).sum(axis=1) / (classes - 1)
    norm_growth = (2 * lr * g * t + lr**2 * g * g).sum(axis=1) / (classes - 1)
    samples = [
        growth,
        norm_growth - 2 * d * growth,
        t.argmax(axis=1) != u.argmax(axis=1),
        -(label * special.log_softmax(t, axis=1)).sum(axis=1),
    ]
    exact = [
        *flow(classes, lr, d, delta),
        closure.error(classes, d, delta),
        closure.averages(classes, d, delta).loss,
    ]
    for sample, value in zip(samples, exact, strict=True):
        assert abs(sample.mean() - value) < 4 * sample.std() / np.sqrt(sample.size)


@given(st.integers(2, 1000), st.floats(0, 30), st.floats(1e-8, 100))
def test_the_pull_follows_from_the_spread(classes, d, delta):
    found = closure.averages(classes, d, delta)
    total = (classes - 1) * found.pull + d * found.spread
    assert total == pytest.approx(boundary_layer.gap_density(classes), rel=1e-8)


@given(st.floats(1e-3, 1e8), st.floats(1e-8, 1e4))
def test_two_classes_err_by_their_angle(d, delta):
    assert closure.error(2, d, delta) == pytest.approx(np.arctan(delta**0.5 / d) / np.pi, rel=1e-8)


@given(st.sampled_from([2, 3, 10, 11, 1000]), st.floats(-3, 9), st.floats(-9, 12))
def test_the_table_matches_the_quadrature(classes, log_d, log_delta):
    pull, spread, miss, _ = closure.averages(classes, 10**log_d, 10**log_delta)
    exact = pull, spread / (classes - 1), (2 * miss - spread) / (classes - 1)
    found = tabled(closure_table(classes, 0.0, 0.0), 10**log_d, 10**log_delta)
    assert found == pytest.approx(exact, rel=1e-7, abs=0)


@pytest.mark.parametrize(("d", "delta"), [(0, 1), (2, 0.3), (30, 0.01), (100, 1000)])
def test_soft_and_noisy_labels_match_monte_carlo(d, delta):
    classes, noise, temperature = 3, 0.1, 0.3
    rng = np.random.default_rng(0)
    u, z = rng.standard_normal((2, 10**6, classes))
    p = special.softmax(d * u + np.sqrt(delta) * z, axis=1)
    g = np.eye(classes)[softmax_labels(u, rng, noise, temperature)] - p
    pull, _, kicks = tabled(closure_table(classes, noise, temperature), d, delta)
    for sample, value in ((g * u).sum(axis=1), pull), ((g * g).sum(axis=1), kicks):
        assert abs(sample.mean() - (classes - 1) * value) < 4 * sample.std() / 1000


@pytest.mark.parametrize("classes", [2, 50])
def test_a_cold_teacher_is_a_hard_one(classes):
    hard = closure.averages(classes, 5, 0.25).miss
    assert soft_teacher.miss(classes, 1e-6, 5, 0.25) == pytest.approx(hard, rel=1e-6)
