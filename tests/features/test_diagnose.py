import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from row_reference import blobs
from sklearn.datasets import load_digits

import sgdcurves as sg

SOFTMAX = sg.Softmax(3, 500)
CLOUDS = blobs(20_000, spread=2)


def diagnosed(model, sgd, until):
    return sg.diagnose(sg.simulate(model, sgd, until, seeds=3, threads=1))


@pytest.mark.parametrize(
    ("lr", "until", "regime"),
    [
        (1.0, 1, "transient"),
        (1.0, 20, "transient"),
        (0.01, 1e3, "transient"),
        (1.0, 1e4, "boundary layer"),
        (sg.schedules.power(2, 200, 0.5), 1e4, "boundary layer"),
        (sg.schedules.cosine(1, 1e3), 1e3, "unclear"),
        (sg.schedules.cosine(1, 10), 1e3, "unclear"),
    ],
)
def test_softmax(lr, until, regime):
    assert diagnosed(SOFTMAX, sg.SGD(lr), until).regime == regime


@pytest.mark.parametrize(
    ("model", "sgd", "until", "regime"),
    [
        (sg.Softmax(3, 500, label_noise=0.05), sg.SGD(0.5), 1e4, "label floor"),
        (sg.Softmax(3, 500, spectrum=sg.power_spectrum(500, 1.5)), sg.SGD(0.5), 1e3, "transient"),
        (SOFTMAX, sg.SGD(1, average=True), 1e5, "boundary layer"),
    ],
)
def test_softmax_with_options(model, sgd, until, regime):
    assert sg.diagnose(sg.solve(model, sgd, until)).regime == regime


def test_the_exact_theory_is_diagnosed_too_and_a_slope_alone_is_not_enough():
    theory = sg.solve(SOFTMAX, sg.SGD(1.0), 1e4)
    assert sg.diagnose(theory).regime == "boundary layer"
    assert sg.diagnose(theory.assign(error=1.7 * theory.error)).regime == "transient"


@pytest.mark.parametrize(
    ("sgd", "until", "regime"),
    [
        (sg.SGD(1e-4), 100, "transient"),
        (sg.SGD(0.2), 1e3, "unclear"),
        (sg.SGD(sg.schedules.steps([0, 2], [0.2, 0])), 1e3, "unclear"),
    ],
)
def test_without_the_model_no_floor_is_claimed(sgd, until, regime):
    assert diagnosed(sg.Features(*CLOUDS), sgd, until).regime == regime


def test_digits_are_memorised():
    model = sg.Features(*load_digits(return_X_y=True), test=0.3)
    assert diagnosed(model, sg.SGD(2.0), 3e3).regime == "data-limited"


def test_a_floor_from_weight_decay_is_not_blamed_on_a_teachers_labels():
    model = sg.Features(*CLOUDS, "random-teacher")
    found = diagnosed(model, sg.SGD(1.0, weight_decay=0.05), 1e3)
    assert found.regime == "unclear"
    assert "Weight decay" in found.advice


def test_too_little_evidence_is_unclear():
    few_rows = diagnosed(sg.Features(*CLOUDS, test=0.001), sg.SGD(0.2), 1e3)
    few_times = sg.diagnose(sg.simulate(SOFTMAX, sg.SGD(1.0), at=[10, 1e3], seeds=1))
    with pytest.warns(UserWarning, match="Diverged"):
        diverged = diagnosed(sg.Features(*CLOUDS), sg.SGD(100.0, weight_decay=1.0), 1e3)
    for found, hint in (few_rows, "Hold out"), (few_times, "until"), (diverged, "Lower"):
        assert found.regime == "unclear"
        assert hint in found.advice


@pytest.fixture(scope="module")
def runs():
    sgd = sg.SGD(sg.schedules.table([0, 10], [4, 2]), batch=2)
    return sg.simulate(sg.Features(*CLOUDS, "random-teacher", test=0.3), sgd, 1e3)


def test_a_loaded_result_gets_the_same_frozen_verdict(runs, tmp_path):
    sg.save(runs, tmp_path / "runs.nc")
    found = sg.diagnose(sg.load(tmp_path / "runs.nc"))
    assert found == sg.diagnose(runs)
    assert str(found).startswith("Regime: boundary layer.\nThe error is")
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.regime = "unclear"


@given(st.sets(st.integers(0, 40), min_size=1), st.sampled_from([0, [1], [2, 3]]))
def test_any_selection_gets_a_verdict_without_nan(runs, times, seeds):
    found = sg.diagnose(runs.isel(alpha=list(times), seed=seeds))
    assert found.regime in ("transient", "boundary layer", "unclear")
    assert "nan" not in str(found)


def test_what_is_no_whole_result_is_refused(runs):
    law = sg.asymptote(SOFTMAX, sg.SGD(1.0), 10)
    for wrong in runs.error, runs.drop_attrs(), runs.expand_dims(lr=2), runs.isel(alpha=[]), law:
        with pytest.raises(sg.InputError):
            sg.diagnose(wrong)
