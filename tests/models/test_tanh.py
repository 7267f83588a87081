"""The closed forms for tanh, which stand on a mixture of error functions, against tanh itself."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy import special, stats

import sgdcurves as sg
from sgdcurves.models.committee import risk
from sgdcurves.theory import gaussian_averages
from sgdcurves.theory.gaussian_averages import TANH

START = sg.Overlaps([[1.0, 0.2], [0.2, 0.8]], [[0.4, 0.1], [-0.1, 0.3]])


def test_the_mixture_keeps_its_stated_bounds():
    x, deviations = np.linspace(0, 30, 100_001), np.sqrt(gaussian_averages.VARIANCES)
    value = special.erf(x[:, None] / deviations / np.sqrt(2)) @ gaussian_averages.SHARES
    slope = 2 * stats.norm.pdf(x[:, None], scale=deviations) @ gaussian_averages.SHARES
    assert abs(value - np.tanh(x)).max() < 1.4e-5
    assert abs(slope - np.cosh(x) ** -2).max() < 4.5e-5


@pytest.mark.parametrize("size", [0.05, 0.5, 1.2])
def test_the_moments_match_a_quadrature_of_tanh(size):
    """Five fields in three dimensions, so the covariance is singular."""
    root = size * np.random.default_rng(0).standard_normal((5, 3)) / np.sqrt(3)
    nodes, shares = hermegauss(120)
    z = np.stack(np.meshgrid(nodes, nodes, nodes)).reshape(3, -1)
    mass = np.einsum("i,j,k->ijk", shares, shares, shares).ravel() / shares.sum() ** 3
    x, weights, noise_variance = root @ z, np.array([-0.8, -0.3, 0.4, 1.0, -0.5]), 0.1
    miss, gains = weights @ np.tanh(x), -weights[:3, None] * np.cosh(x[:3]) ** -2

    c, response, push, noise = root @ root.T, np.empty((3, 5)), np.empty(3), np.empty((3, 3))
    risk.write_response(TANH, c, weights, response, push)
    risk.write_tanh_noise(c, weights, noise_variance, gaussian_averages.new_scratch(5), noise)
    for found, wanted in [
        (response @ c, (gains * miss * mass) @ x.T),
        (push, np.tanh(x[:3]) @ (miss * mass)),
        (noise, (gains * (miss**2 + noise_variance) * mass) @ gains.T),
    ]:
        np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-4 * abs(wanted).max())


def test_the_curve_is_that_of_sampled_averages_of_tanh_itself():
    closed, sampled = (
        sg.solve(sg.Committee(2, 2, 500, 0.1, activation, init=START), sg.SGD(1), at=[1, 10, 100])
        for activation in ("tanh", np.tanh)
    )
    assert 0 < sampled.risk.accuracy < 0.02
    np.testing.assert_allclose(closed.risk, sampled.risk, rtol=sampled.risk.accuracy)


def test_the_curve_leaves_the_plateau_with_the_runs():
    start = sg.Overlaps([[0.5, 0.49], [0.49, 0.5]], [[0.45, 0.4], [0.4, 0.45]])
    model, at = sg.Committee(2, 2, 4000, 1e-3, "tanh", init=start), [30, 300, 600, 3000]
    theory = sg.solve(model, sg.SGD(1), at=at).risk
    runs = sg.simulate(model, sg.SGD(1), at=at, seeds=8).risk.mean("seed")
    assert theory[-1] < theory[0] / 10
    np.testing.assert_allclose(theory, runs, rtol=0.05)
