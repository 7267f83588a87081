"""The figures and verdicts that the manual gives for real images."""

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.features.planning import plan_features


def late_runs(model, lr, until, seeds=3):
    """The last decade alone, because measuring is most of the work."""
    at = np.geomspace(until / 10, until, 11)
    return sg.simulate(model, sg.SGD(lr), at=at, seeds=seeds, threads=1)


def regime(model, lr, until, seeds=3):
    return sg.diagnose(late_runs(model, lr, until, seeds)).regime


@pytest.mark.parametrize(
    ("labels", "low", "high"), [("real", 0.0, 0.015), ("random-teacher", 0.035, 0.07)]
)
def test_held_out_error_of_three_classes_at_64_components(easy_model, labels, low, high):
    error = sg.simulate(easy_model(labels), sg.SGD(0.5), at=[100], threads=1).error
    assert low < error.min() <= error.max() < high


@pytest.mark.parametrize(
    ("labels", "low", "high"), [("teacher", 0.9, 1.25), ("random-teacher", 0.9, 1.1)]
)
def test_teacher_labels_on_fresh_rows_follow_the_law(stream_model, labels, low, high):
    model = stream_model(labels)
    runs = late_runs(model, 0.5, 1e4)
    law = model.law(sg.SGD(0.5), runs.alpha.values)
    assert low < (runs.error / law.curves["error"]).mean() < high
    assert sg.diagnose(runs).regime == "boundary layer"
    assert regime(model, 0.5, 20) == "transient"


@pytest.mark.long
def test_one_flipped_label_in_a_hundred_leaves_sgd_well_above_its_floor(stream_model):
    data, rng = stream_model("random-teacher").prepared, np.random.default_rng(0)

    def flipped(part):
        shifts = rng.integers(1, 3, len(part)) * (rng.random(len(part)) < 0.01)
        return part.rows, (part.labels + shifts) % 3

    model = sg.Features(*flipped(data.train), test=flipped(data.test))
    found = sg.diagnose(late_runs(model, 0.5, 1e4), model)
    assert found.regime == "SGD noise"
    assert 0.01 < found.reachable < 0.025


def test_reusing_few_rows_is_data_limited(easy):
    few = easy | {"x": easy["x"][:2000], "y": easy["y"][:2000]}
    model = sg.Features(**few, labels="random-teacher", components=64)
    assert regime(model, 0.5, 1e4) == "data-limited"


def test_real_labels_level_off_where_a_tuned_head_does(easy_model):
    runs = late_runs(model := easy_model("real"), 0.5, 1e3)
    assert "levelled off" in sg.diagnose(runs).advice
    assert sg.diagnose(runs, model).reachable == pytest.approx(runs.error.values.mean(), abs=0.002)


def test_a_slope_of_one_third_at_784_components_is_no_boundary_layer(easy):
    model = sg.Features(**easy, labels="random-teacher")
    runs = late_runs(model, 0.5, 100, seeds=2)
    slope = np.polyfit(np.log(runs.alpha), np.log(runs.error.mean("seed")), 1)[0]
    assert slope == pytest.approx(-1 / 3, abs=0.05)
    assert sg.diagnose(runs).regime in ("transient", "data-limited")
    # At this rate the error even has the law's size.
    assert regime(model, 2.0, 100, seeds=1) in ("transient", "data-limited")


def test_a_plan_halves_the_best_constant_rates_test_error(easy_model):
    model = easy_model("random-teacher")
    until = model.alpha_from_epochs(1)

    def test_error(sgd):
        return sg.simulate(model, sgd, at=[until], threads=1).error.mean()

    plan = plan_features(model, sg.SGD(1.0), until)
    assert test_error(plan.sgd) < min(test_error(sg.SGD(2.0**i)) for i in range(-3, 3)) / 2
    assert "No schedule" not in plan.notes[0]


def test_no_schedule_helps_on_real_labels(easy_model):
    model = easy_model("real")
    plan = plan_features(model, sg.SGD(1.0), model.alpha_from_epochs(1))
    assert plan.notes[0].startswith("No schedule beats a constant rate by more than the noise")
