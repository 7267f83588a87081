import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from row_reference import blobs

import sgdcurves as sg
from sgdcurves.features.planning import _verdict, pattern_search, plan_features, validation_splits

X, Y = blobs(1500, spread=2)


def test_a_plan_keeps_the_template_and_the_cap_and_never_sees_the_test_rows():
    template = sg.SGD(123.0, batch=4, momentum=0.5, weight_decay=1e-4, average=True)
    plan, other = (
        plan_features(sg.Features(X, Y, test=test), template, 100, "loss", max_lr=0.3)
        for test in ((X[:50], Y[:50]), (-X[:70], Y[70:140]))
    )
    assert plan == other
    assert (plan.objective, plan.until) == ("loss", 100)
    assert list(plan.rivals) == ["constant", "cosine", "linear", "averaged", "power"]
    for name, rival in plan.rivals.items():
        assert plan.value <= rival.value
        assert 0 < rival.stderr < rival.value
        assert rival.sgd.average == (name == "averaged")
    for sgd in plan.sgd, *(rival.sgd for rival in plan.rivals.values()):
        assert (sgd.batch, sgd.momentum, sgd.weight_decay) == (4, 0.5, 1e-4)
        assert sgd.schedule(np.linspace(0, 100, 500)).max() <= 0.3


def test_the_search_finds_the_scale_of_raw_features():
    model = sg.Features(300 * X, Y, whiten=False, test=0.3)
    plan = plan_features(model, sg.SGD(1.0), 100, "loss")
    planned = sg.simulate(model, plan.sgd, at=[100]).loss.mean()
    grid = [sg.simulate(model, sg.SGD(10.0**i), at=[100]).loss.mean() for i in range(-8, -3)]
    assert planned < 1.05 * min(grid)


def test_the_three_sets_of_rows_do_not_meet():
    x = np.arange(500.0)[:, None]
    tuning, judging = validation_splits(sg.Features(x, Y[:500], whiten=False).prepared)
    parts = tuning.train, tuning.test, judging.test
    assert [len(part) for part in parts] == [360, 45, 45]
    assert len(np.unique(np.concatenate([part.rows[:, 0] for part in parts]))) == 450
    for part in parts:
        np.testing.assert_array_equal(part.labels, Y[part.rows[:, 0].astype(int)])


@pytest.mark.parametrize(("gain", "low", "high"), [(0.0, 0.0, 0.05), (0.05, 0.95, 1.0)])
def test_the_luckiest_of_equal_schedules_is_seldom_called_better(gain, low, high):
    rng, claims = np.random.default_rng(0), []
    for _ in range(300):
        # Each schedule has its own luck with the rows, which more seeds cannot average away.
        means = {"constant": gain} | dict.fromkeys("abcde", 0.0)
        judged = {
            name: mean + rng.normal(0, 0.1, 200) + rng.normal(0, 0.1, (12, 200))
            for name, mean in means.items()
        }
        winner = min(judged, key=lambda name: judged[name].mean())
        claims.append("No schedule" not in _verdict(winner, judged, "loss"))
    assert low <= np.mean(claims) <= high


@given(st.floats(-9, 9), st.floats(-9, 9))
def test_the_search_ends_beside_the_lowest_point_within_its_bounds(a, b):
    def cost(point):
        return (point[0] - a) ** 2 + abs(point[1] - b)

    found = pattern_search(cost, [(0, 0)], [(2, 0), (0, 2)], [(-np.inf, 3), (-20, 20)])
    np.testing.assert_allclose(found, (min(a, 3), b), atol=0.5 + 1e-9)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"until": 0}, "positive"),
        ({"until": 1e-3}, "less than one step"),
        ({"until": 1e15}, "past the limit"),
        ({"objective": "accuracy"}, "one of error, loss"),
        ({"max_lr": float("nan")}, "finite"),
        ({"sgd": 0.1}, "must be an SGD"),
        ({"model": sg.Features(X[:50], Y[:50])}, "45 training rows are too few"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(sg.InputError, match=message):
        plan_features(**{"model": sg.Features(X, Y), "sgd": sg.SGD(1.0), "until": 10} | keywords)
