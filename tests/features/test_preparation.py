import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from row_reference import blobs
from sklearn.datasets import load_digits

import sgdcurves as sg
from sgdcurves.heads.whitening import fit_projection


def columns(model, part="train"):
    return getattr(model.prepared, part).rows[:, : model.dim].astype(float)


def final(model, name="error", lr=0.5, until=30):
    return sg.simulate(model, sg.SGD(lr), at=[until], seeds=2, threads=1)[name].values


@given(st.integers(1, 12), st.integers(0, 5), st.floats(0, 6), st.integers(0, 99))
def test_whitening_finds_the_rank_whatever_the_units(rank, copies, decades, seed):
    rng = np.random.default_rng(seed)
    free = rng.standard_normal((200, rank))
    x = np.hstack([free, free @ rng.standard_normal((rank, copies)), np.full((200, 1), 0.1)])
    x = (x + 100) * 10 ** rng.uniform(-decades, decades, x.shape[1])
    mean, matrix = fit_projection(x, np.arange(200), True, None)
    white = (x - mean) @ matrix
    np.testing.assert_allclose(white.T @ white / 199, np.eye(rank), atol=1e-8)


def test_components_are_the_leading_principal_ones():
    x, y = blobs()
    model = sg.Features(x, y, test=(x, y), whiten=False, components=4)
    leading = np.linalg.eigvalsh(np.cov(x.T))[::-1][:4]
    np.testing.assert_allclose(np.cov(columns(model).T), np.diag(leading), atol=1e-5)


def test_whitening_is_fitted_on_the_training_rows_alone():
    x, y = blobs()
    near, far = (sg.Features(x, y, test=(scale * x[:50], y[:50])) for scale in (1, 1000))
    np.testing.assert_array_equal(columns(near), columns(far))
    assert columns(far, "test").std() > 100
    split = sg.Features(x, y, test=0.4)
    np.testing.assert_allclose(np.cov(columns(split).T), np.eye(11), atol=1e-6)
    np.testing.assert_allclose(columns(split).mean(axis=0), 0, atol=1e-6)
    assert np.abs(np.cov(columns(split, "test").T) - np.eye(11)).max() > 0.05


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_digits_have_rank_61_and_are_learned(dtype):
    x, y = load_digits(return_X_y=True)
    assert sg.Features(x.astype(dtype), y, test=(x, y)).dim == 61
    model = sg.Features(x.astype(dtype), y, test=0.2)
    assert np.abs(columns(model, "test")).max() < 100
    assert final(model, lr=2.0, until=200).max() < 0.1


def test_string_labels_in_any_order_with_a_class_missing_from_the_test_rows():
    x, y = blobs(600, classes=4, spread=0.3)
    names = np.array(["pear", "apple", "Öl", "10"])[y]
    held_out = np.flatnonzero(names[:200] != "apple")[::-1]
    model = sg.Features(x[200:], names[200:].tolist(), test=(x[held_out], names[held_out]))
    runs = sg.simulate(model, sg.SGD(1.0), at=[30], seeds=2, threads=1)
    assert runs.error.max() < 0.01
    assert "No held-out row has a label in ['apple']" in runs.notes


def test_rows_sorted_by_class_are_shuffled_before_the_first_pass():
    x, y = blobs(3000, spread=0.5)
    order = np.argsort(y)
    assert final(sg.Features(x[order], y[order]), until=40).max() < 0.02


def test_logits_a_thousand_apart_give_a_loss_of_a_thousand():
    x, y = np.array([[1.0], [-1.0]]), np.array([0, 1])
    learner = sg.Features(x, y, test=(x, 1 - y), whiten=False).learner(sg.SGD(1.0), skip=False)
    weights = np.zeros_like(learner.start(0))
    weights[:, 0] = 500, -500
    found = learner.measure(weights)
    assert (found["error"], found["loss"]) == (1, pytest.approx(1000))


def test_huge_logits_in_training_stay_finite():
    x, y = blobs()
    losses = final(sg.Features(1e4 * x, y, whiten=False), "loss", lr=100.0)
    assert np.isfinite(losses).all()


def test_keep_classes_takes_values_or_their_text():
    x, y = blobs(classes=5)
    by_value, by_text = (sg.Features(x, y, keep_classes=kept) for kept in ([4, 1], ["1", "4"]))
    assert by_value.settings() == by_text.settings()
    assert by_value.settings()["train_rows"] + by_value.settings()["test_rows"] == 120


def test_a_bias_learns_a_boundary_that_misses_the_origin():
    x = np.random.default_rng(0).standard_normal((4000, 4))
    y = x[:, 0] > 1
    errors = [final(sg.Features(x, y, bias=bias), until=800).mean() for bias in (False, True)]
    assert errors[1] < 0.04 < 0.2 < errors[0]


def test_units_convert():
    model = sg.Features(*blobs(), components=5)
    assert model.lr_from_torch(0.1) == pytest.approx(0.5)
    assert model.alpha_from_epochs(2) == pytest.approx(2 * 270 / 5)


def test_reuse_is_said_only_after_the_first_pass():
    model = sg.Features(*blobs())
    once, twice = (
        sg.simulate(model, sg.SGD(1.0), at=[model.alpha_from_epochs(n)], seeds=1) for n in (1, 2)
    )
    assert "no longer online" in twice.notes
    assert "no longer online" not in once.notes


X, Y = blobs(40, 5)


def spoiled(value, row=17):
    x = X.copy()
    x[row, 3] = value
    return x


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"x": spoiled(np.nan)}, "row 17 of the features .* NaN in column 3"),
        ({"x": spoiled(np.inf).astype(np.float16)}, "row 17 .* inf"),
        ({"test": (spoiled(np.nan, 2), Y)}, "row 2 of the test features"),
        ({"x": X * 1e-12, "test": (spoiled(1e29), Y)}, "row 17 .* far outside"),
        ({"y": np.zeros(40)}, "a single class, 0"),
        ({"keep_classes": [1]}, "a single class, 1"),
        ({"keep_classes": [1, 7]}, "names 7, but the labels are 0, 1, 2"),
        ({"y": Y[:-1]}, "40 rows of features but 39 labels"),
        ({"y": Y + 0.5}, "whole numbers or text"),
        ({"y": np.eye(3)[Y]}, "one-hot"),
        ({"y": ["a", "b", None, *"ab" * 18, "a"]}, "row 2 of the labels .* missing"),
        ({"y": ["a", "b", np.nan, *"ab" * 18, "a"]}, "row 2 of the labels .* missing"),
        ({"x": np.ma.masked_invalid(spoiled(np.nan)).round()}, "row 17"),
        ({"x": np.ma.masked_equal(spoiled(-999), -999)}, "row 17 of the features .* masked"),
        ({"x": X[:, 0]}, "rows and columns"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": np.ones((40, 5))}, "constant"),
        ({"test": (X[:, :4], Y)}, "4 columns"),
        ({"test": (X, Y.astype(str))}, "text and the other is numbers"),
        ({"test": 1}, "below 1"),
        ({"test": 0}, "positive"),
        ({"components": 2.5}, "whole number"),
        ({"components": 6}, "span only 5"),
        ({"components": 2, "labels": "random-teacher"}, "at least the class count"),
        ({"labels": "fake"}, "one of real, teacher"),
    ],
)
def test_bad_input_gets_one_line(keywords, message):
    with pytest.raises(sg.InputError, match=message) as refusal:
        sg.Features(**{"x": X, "y": Y} | keywords)
    assert "\n" not in str(refusal.value)


def test_too_many_classes_columns_or_steps_are_refused_at_once():
    with pytest.raises(sg.InputError, match="25,001 classes"):
        sg.Features(np.zeros((25_001, 2)), np.arange(25_001))
    with pytest.raises(sg.InputError, match="GB of memory"):
        sg.Features(np.zeros((40, 100_000), dtype=np.uint8), Y)
    with pytest.raises(sg.InputError, match="past the limit"):
        sg.simulate(sg.Features(X, Y), sg.SGD(1.0), until=1e15)
