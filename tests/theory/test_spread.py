"""The theory's spread against that of a thousand runs."""

import numpy as np
import pytest

import sgdcurves as sg

START = sg.Overlaps([[0.5, 0.1], [0.1, 0.4]], [[0.4, 0.1], [0.05, 0.35]])
CASES = {
    "softmax": (sg.Softmax(3, 400), sg.SGD(1.0), ["error", "loss", "alignment", "residual"]),
    "perceptron": (sg.Perceptron(400), sg.SGD(1.0), ["error", "loss", "alignment", "residual"]),
    "on the sphere": (sg.Perceptron(400), sg.SGD(0.5, spherical=True, average=True), ["error"]),
    "committee": (sg.Committee(2, 2, 400, 0.1, init=START), sg.SGD(1.0), ["risk", "Q", "M"]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_spread_is_that_of_the_runs(case):
    (model, sgd, names), at = CASES[case], [1, 5, 30]
    theory = sg.solve(model, sgd, at=at, spread=True)
    runs = sg.simulate(model, sgd, at=at, seeds=1000, threads=1)
    for name in names:
        measuring = (runs[f"{name}_stderr"] ** 2).mean("seed") if f"{name}_stderr" in runs else 0
        found = (runs[name].var("seed", ddof=1) - measuring) ** 0.5
        np.testing.assert_allclose(theory[f"{name}_std"], found, rtol=0.1, err_msg=name)


def test_on_leaving_a_plateau_it_is_withheld():
    with pytest.warns(UserWarning, match="no longer scatter as a Gaussian"):
        theory = sg.solve(sg.Committee(2, 2, 400), sg.SGD(2.0), at=[1, 500], spread=True)
    assert theory.risk_std.notnull().values.tolist() == [True, False]
    assert theory.risk.notnull().all()


def test_compare_judges_one_run_by_it_and_plot_draws_it():
    model, sgd = sg.Perceptron(400), sg.SGD(1.0)
    theory, run = sg.solve(model, sgd, 30, spread=True), sg.simulate(model, sgd, 30, seeds=1)
    assert (abs(sg.compare(run, theory).z) < 4.5).all()
    assert abs(sg.compare(sg.simulate(model, sg.SGD(1.5), 30, seeds=1), theory).z).max() > 6
    figure = sg.plot(theory)
    assert [len(ax.collections) for ax in figure.axes] == [1] * 4


@pytest.mark.parametrize(
    ("model", "sgd"),
    [
        (sg.Perceptron(100), sg.Adam(0.1)),
        (sg.Softmax(3, 100, spectrum=sg.power_spectrum(100, 1)), sg.SGD(1.0)),
        (sg.Linear([1.0]), sg.SGD(0.1)),
    ],
)
def test_what_has_no_spread_is_refused(model, sgd):
    with pytest.raises(sg.UnsupportedError, match="spread"):
        sg.solve(model, sgd, 1, spread=True)
