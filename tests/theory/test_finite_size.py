"""Where runs at the model's dim leave the limit, `solve` withholds its curve."""

import numpy as np
import pytest

import sgdcurves as sg


def with_outlier(top, dim=1000):
    return np.r_[top, np.ones(dim - 1)]


def linear_student(top):
    return sg.Committee(1, 1, 1000, 0.1, "identity", spectrum=with_outlier(top))


@pytest.mark.parametrize(
    ("model", "sgd", "alpha"),
    [
        (linear_student(30.0), sg.SGD(70, batch=50), 10),
        (linear_student(10.0), sg.SGD(100, batch=64), 3),
        (linear_student(100.0), sg.SGD(0.1, momentum=0.9), 1),
        (sg.Softmax(3, 1000, spectrum=with_outlier(300.0)), sg.SGD(50, batch=50), 1),
        (sg.Perceptron(20), sg.SGD(100), 1),
    ],
)
def test_a_long_step_along_one_mode_gives_nan_and_the_cause(model, sgd, alpha):
    with pytest.warns(UserWarning, match="small step along every mode|may be off"):
        theory = sg.solve(model, sgd, at=[alpha])
    assert theory.drop_vars("rate").to_dataarray().isnull().all()
    assert "small step along every mode" in theory.notes


def test_a_short_step_along_the_same_mode_is_answered_and_right():
    model, sgd = linear_student(10.0), sg.SGD(0.5)
    theory, runs = (ask(model, sgd, at=[3, 10], seeds=8) for ask in (sg.solve, sg.simulate))
    assert (abs(sg.compare(runs, theory).deviation) < 0.05).all()


def test_the_limit_itself_can_be_asked_for():
    model, sgd = linear_student(30.0), sg.SGD(70, batch=50)
    assert sg.solve(model, sgd, at=[10], check=False).risk.item() == pytest.approx(0.129, rel=0.02)


def test_a_drift_along_a_neutral_direction_ends_the_curve():
    model = sg.Committee(1, 1, 150, 0.5, "identity", second_layer_lr=1)
    with pytest.warns(UserWarning, match="noise of the trained scalars"):
        theory = sg.solve(model, sg.SGD(0.2), at=[100, 6e4])
    runs = sg.simulate(model, sg.SGD(0.2), at=[100], seeds=200)
    assert theory.risk[0].item() == pytest.approx(runs.risk.mean().item(), rel=0.1)
    assert np.isnan(theory.risk[1])


@pytest.mark.parametrize("ask", [sg.solve, sg.asymptote])
def test_adam_s_curves_end_where_its_memory_holds_few_gradients(ask):
    with pytest.warns(UserWarning, match="second moment"):
        found = ask(sg.Softmax(3, 500), sg.Adam(3.0, betas=(0.9, 0.99)), at=[1, 1e9])
    assert found.error.notnull().values.tolist() == [True, False]
