"""`diagnose` with the model: each limit is named, and the flag that it gives mends it."""

import pickle
import re

import numpy as np
import pytest

import sgdcurves as sg


def clouds(count, columns=20, gap=2.0, shares=(1 / 3,) * 3, decay=0.0):
    """The keywords of `Features`, with 4,000 test rows. The classes differ in the first columns."""
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), count + 4000, p=shares)
    x = rng.standard_normal((len(y), columns)) + gap * np.eye(len(shares), columns)[y]
    x *= np.maximum(np.arange(columns) - 1.0, 1) ** -decay
    return {"x": x[:count], "y": y[:count], "test": (x[count:], y[count:])}


def run(model, sgd, epochs):
    runs = sg.simulate(
        model, sgd, at=model.alpha_from_epochs(epochs) * np.array([0.03, 0.2, 1]), seeds=2
    )
    return float(runs.error[:, -1].mean()), sg.diagnose(runs, model)


def number_after(flag, found):
    return float(re.search(rf"{flag}([\d.]*\d(e-\d+)?)", found.advice)[1])


def test_rare_positives_need_a_bias():
    data = clouds(6000, gap=2.3, shares=(0.98, 0.02))
    error, found = run(sg.Features(**data), sg.SGD(0.1), 2)
    assert (found.regime, "--bias" in found.advice) == ("no bias", True)
    assert error > 0.3 > 0.015 > found.reachable
    assert run(sg.Features(**data, bias=True), sg.SGD(0.5), 2)[0] < 0.015


def test_whitening_on_as_many_rows_as_columns():
    data = clouds(150, 140, decay=1.0)
    error, found = run(sg.Features(**data), sg.SGD(1.0), 10)
    assert found.regime == "whitening"
    mended = sg.Features(**data, components=number_after("--components ", found))
    assert run(mended, sg.SGD(0.2), 10)[0] < error / 2


def test_too_few_components():
    assert (
        run(sg.Features(**clouds(2000), components=1), sg.SGD(0.01), 2)[1].regime
        == "too few components"
    )


def test_overfitting():
    model = sg.Features(**clouds(400, 100), whiten=False)
    error, found = run(model, sg.SGD(1.0), 100)
    assert found.regime == "overfitting"
    decayed = sg.SGD(0.1, weight_decay=number_after("--weight-decay ", found))
    assert run(model, decayed, 100)[0] < (error + found.reachable) / 2


@pytest.fixture(scope="module")
def plenty():
    return sg.Features(**clouds(8000))


@pytest.mark.parametrize(("lr", "regime"), [(20.0, "SGD noise"), (0.001, "transient")])
def test_a_rate_that_is_too_high_or_too_low(plenty, lr, regime):
    error, found = run(plenty, sg.SGD(lr), 1)
    assert found.regime == regime
    schedule = sg.schedules.linear(plenty.lr_from_torch(number_after("linear:", found)), 400)
    assert run(plenty, sg.SGD(schedule), 1)[0] < found.reachable + 0.01 < error - 0.04


def test_too_few_steps_at_any_rate(plenty):
    found = run(plenty, sg.SGD(2.0), 0.004)[1]
    assert (found.regime, "--epochs" in found.advice) == ("transient", True)


def test_weight_decay(plenty):
    assert run(plenty, sg.SGD(0.1, weight_decay=50), 1)[1].regime == "weight decay"


def test_the_features_or_too_few_labels(plenty):
    found = run(plenty, sg.SGD(0.05), 2)[1]
    assert found.regime == "label floor"
    assert found.reachable == pytest.approx(0.134, abs=0.012)  # the overlap of the clouds
    few = sg.Features(**clouds(200, 100), whiten=False, bias=True)
    assert run(few, sg.SGD(0.2), 15)[1].regime == "data-limited"


def test_nothing_is_claimed_without_the_rows(plenty):
    runs = sg.simulate(plenty, sg.SGD(0.2), 1e3, seeds=2)
    for model in None, pickle.loads(pickle.dumps(plenty)):
        found = sg.diagnose(runs, model)
        assert (found.regime, found.reachable) == ("unclear", None)
    with pytest.raises(sg.InputError, match="pass the model that made them"):
        sg.diagnose(runs, sg.Features(**clouds(100)))
