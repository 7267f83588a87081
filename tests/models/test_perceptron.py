import numpy as np
import plain_sgd
import pytest

import sgdcurves as sg
from sgdcurves.models import perceptron

MODEL = sg.Perceptron(500)


def test_the_reference_values(reference):
    table = reference("binary")
    for row in table["right_hand_side"]["values"]:
        lr, rho, residual = row["eta"], row["rho"], row["Q"] - row["rho"] ** 2
        pull, response, noise = perceptron.moments(rho, residual)
        growth = 2 * lr * (rho * pull + residual * response) + lr**2 * noise
        assert (lr * pull, growth) == pytest.approx((row["drho"], row["dQ"]), rel=1e-9)
    for row in table["asymptotics"]["values"]:
        law = sg.asymptote(MODEL, sg.SGD(row["eta"]), at=[1])
        assert law.error.item() == pytest.approx(row["error_prefactor"], rel=1e-9)
        assert law.residual.item() == pytest.approx(2 * row["s_star"], rel=1e-9)
    for row in table["trajectories"]["values"]:
        lr = sg.schedules.power(row["eta0"], row["alpha0"], row["gamma"])
        found = sg.solve(MODEL, sg.SGD(lr), at=row["alpha"])
        names = {"alignment": "rho", "residual": "Q_minus_rho_squared", "error": "error"}
        for ours, theirs in names.items():
            np.testing.assert_allclose(found[ours], row[theirs], rtol=1e-6)


@pytest.mark.parametrize(("rho", "residual"), [(-0.4, 2.0), (3.0, 0.2)])
def test_closed_forms_match_monte_carlo(rho, residual):
    u, z = np.random.default_rng(0).standard_normal((2, 10**6))
    t = rho * u + np.sqrt(residual) * z
    g, output = plain_sgd.perceptron_signal(u, t, None), plain_sgd.ACTIVATIONS["erf"][0](t)
    samples = u * t < 0, (np.sign(u) - output) ** 2 / 2, g * u, g * z / np.sqrt(residual), g * g
    exact = perceptron.exact_error(rho, residual), perceptron.exact_loss(rho, residual)
    for sample, value in zip(samples, exact + perceptron.moments(rho, residual), strict=True):
        assert abs(sample.mean() - value) < 4 * sample.std() / 1000


@pytest.mark.parametrize("exponent", [0, 0.5])
def test_runs_lie_on_the_theory_and_the_theory_on_the_law(exponent):
    sgd = sg.SGD(sg.schedules.power(2, 200, exponent))
    runs = sg.simulate(MODEL, sgd, at=[10, 100, 3000], seeds=16)
    assert abs(sg.compare(runs, sg.solve(MODEL, sgd, at=runs.alpha)).deviation).max() < 0.05
    law = sg.asymptote(MODEL, sgd, at=[1e12])
    assert abs(sg.compare(law, sg.solve(MODEL, sgd, at=[1e12])).deviation).max() < 0.005
    assert law.error.exponent == pytest.approx(-(2 + exponent) / 6)
