"""Starts that SGD never leaves, though any rounding would be blown up."""

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.questions import simulate

OPTIMISERS = [sg.SGD(1), sg.SGD(1, batch=2, momentum=0.5, weight_decay=0.001, average=True)]


@pytest.fixture(params=["chain", "window", "weights"])
def last(request, monkeypatch):
    choose = simulate.choose_engine
    monkeypatch.setattr(simulate, "choose_engine", lambda _, *rest: choose(request.param, *rest))

    def run(q, m, sgd, activation="relu"):
        model = sg.Committee(2, 2, 50, activation=activation, init=sg.Overlaps(q, m))
        return sg.simulate(model, sgd, at=[2000], seeds=2).isel(alpha=0)

    return run


@pytest.mark.parametrize("sgd", OPTIMISERS, ids=repr)
@pytest.mark.parametrize("dead", [0, 1])
def test_a_relu_unit_at_zero_stays_there(last, sgd, dead):
    runs = last(np.diag([dead, 1 - dead]), np.zeros((2, 2)), sgd)
    assert (runs.Q[:, dead] == 0).all()
    assert (runs.M[:, 1 - dead] > 0.1).all()


@pytest.mark.parametrize("sgd", [*OPTIMISERS, sg.SGD(1, spherical=True)], ids=repr)
def test_twins_stay_twins(last, sgd):
    q = last(np.ones((2, 2)), [[0.1, 0.05]] * 2, sgd).Q
    assert abs(q[:, 0, 0] + q[:, 1, 1] - 2 * q[:, 0, 1]).max() < 1e-12


def test_near_twins_part(last):
    q = last(np.ones((2, 2)) + 1e-3 * np.eye(2), [[0.1, 0.05]] * 2, sg.SGD(1)).Q
    assert (q[:, 0, 0] + q[:, 1, 1] - 2 * q[:, 0, 1] > 0.1).all()


def test_opposite_square_units_stay_opposite(last):
    q = last([[1, -1], [-1, 1]], [[0.1, 0.05], [-0.1, -0.05]], sg.SGD(0.05), "square").Q
    assert abs(q[:, 0, 0] + q[:, 1, 1] + 2 * q[:, 0, 1]).max() < 1e-12


def test_students_equal_to_their_teachers_stay_so_at_an_unstable_rate(last):
    assert abs(last(np.eye(2), np.eye(2), sg.SGD(20), "erf").risk).max() < 1e-15


def test_twins_that_the_model_treats_differently_part():
    twins = sg.Overlaps(np.ones((2, 2)), [[0.1, 0.05]] * 2)
    model = sg.Committee(2, 2, 50, activation="relu", init=twins, second_layer=[0.4, 0.6])
    for engine in "overlaps", "weights":
        assert (sg.simulate(model, sg.SGD(1), at=[2000], engine=engine).risk < 1e-6).all()


def test_twins_stay_twins_under_adam_and_with_a_spectrum():
    twins = {"activation": "relu", "init": sg.Overlaps(np.ones((2, 2)), [[0.1, 0.05]] * 2)}
    for sgd, spectrum in (sg.Adam(0.1), None), (sg.SGD(1), sg.power_spectrum(50, 0.5)):
        q = sg.simulate(sg.Committee(2, 2, 50, spectrum=spectrum, **twins), sgd, at=[2000]).Q[:, 0]
        assert abs(q[:, 0, 0] + q[:, 1, 1] - 2 * q[:, 0, 1]).max() < 1e-12
