"""One pass in single precision against the loop in double, on the same examples."""

import numpy as np
import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.engines import driver, weights

# With rows of whole draws, both loops take the same variates.
FLAT, SLOPED = sg.Softmax(3, 64), sg.Softmax(3, 64, spectrum=sg.power_spectrum(64, 1))


def run(model, sgd, until=20, **keywords):
    return sg.simulate(
        model, sgd, at=[0, until], seeds=1, engine="weights", keep_state=True, **keywords
    )


def miss(model, sgd, monkeypatch, until=20):
    """The difference between the loops, over how far the weights have moved."""
    found = run(model, sgd, until).weights
    with monkeypatch.context() as patch:
        patch.setattr(weights, "_suits_one_pass", lambda _: False)
        wanted = run(model, sgd, until).weights
    start = run(model, sgd, 1e-9).weights
    return float(abs(found - wanted).max() / abs(wanted - start).max())


@pytest.mark.parametrize(
    ("model", "sgd"),
    [
        (FLAT, sg.Adam(0.5)),
        (sg.Softmax(6, 64), sg.Adam(sg.schedules.cosine(1, 20), (0.5, 0.9), 1e-3, 0.1)),
        (SLOPED, sg.Adam(0.3, (0, 0.5))),
        (SLOPED, sg.SGD(2)),
        (sg.Softmax(2, 32, spectrum=np.arange(32)), sg.SGD(0.01)),
        (SLOPED, sg.SGD(1e-7)),  # each step is far below the weights' rounding
    ],
    ids=["adam", "every option", "sloped adam", "sloped", "two classes", "tiny steps"],
)
def test_one_pass_gives_the_weights_of_double_precision(model, sgd, monkeypatch):
    assert 0 < miss(model, sgd, monkeypatch) < 1e-4


def test_a_pass_that_forgets_the_decay_is_caught(monkeypatch):
    def forgetful(network, rule, adam, *rest, right=weights.advance_in_one_pass):
        return right(network, rule, adam._replace(constants=(*adam.constants[:3], 0.0)), *rest)

    monkeypatch.setattr(weights, "advance_in_one_pass", forgetful)
    assert miss(FLAT, sg.Adam(0.5, weight_decay=0.1), monkeypatch) > 1e-2


def test_long_weights_go_on_in_double_precision_and_no_pause_changes_a_number(monkeypatch):
    whole = run(SLOPED, sg.SGD(3e4), 200)
    assert np.square(whole.weights).sum() > 1e8 * 64
    assert miss(SLOPED, sg.SGD(1e12), monkeypatch) < 1e-6
    monkeypatch.setattr(driver, "_SECONDS_PER_SLICE", 1e-9)
    xr.testing.assert_equal(run(SLOPED, sg.SGD(3e4), 200), whole)


def test_no_skipping_and_extreme_settings_mean_double_precision():
    def suits(model, sgd, skip=True):
        return weights._suits_one_pass(model.learner(sgd, skip))

    assert suits(FLAT, sg.Adam(1))
    assert not suits(FLAT, sg.Adam(1), skip=False)
    assert not suits(FLAT, sg.Adam(1, eps=0))
    assert not suits(FLAT, sg.Adam(1, (0.9, 1 - 1e-7)))
    for scale in 1e-11, 1e9:
        assert not suits(sg.Softmax(3, 64, spectrum=scale * np.arange(64)), sg.SGD(1))
