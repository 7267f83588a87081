"""`Head` against scikit-learn's solver, on awkward rows, and in PyTorch."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import sgdcurves as sg
from sgdcurves.heads import lbfgs, loss


def clouds(count=600, columns=12, classes=3, gap=2.5, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(count) % classes)
    return rng.standard_normal((count, columns)) + gap * np.eye(classes, columns)[y], y


def error(x, y, head=None):
    """On the second half, after fitting the first."""
    half = len(y) // 2
    return 1 - (head or sg.Head()).fit(x[:half], y[:half]).score(x[half:], y[half:])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_checks():
    results = check_estimator(sg.Head(), on_fail=None)
    assert len(results) > 50
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@settings(max_examples=15)
@given(
    classes=st.integers(2, 5),
    columns=st.sampled_from([5, 70]),
    penalty=st.sampled_from([0.3, 5.0, 200.0]),
    class_weight=st.sampled_from([None, "balanced", {0: 4.0}]),
)
def test_a_given_penalty_gives_scikit_learns_optimum(classes, columns, penalty, class_weight):
    x, y = clouds(150, columns, classes, gap=1.0)
    x, y = (x * np.linspace(0.3, 3, columns) + 2)[20:], np.sort(y)[20:]
    slow = LogisticRegression(
        C=1 / penalty, class_weight=class_weight, solver="newton-cg", tol=1e-9
    )
    head = sg.Head(penalty, class_weight).fit(x, y)
    assert head.predict_proba(x) == pytest.approx(slow.fit(x, y).predict_proba(x), abs=3e-3)
    assert head.coef_ == pytest.approx(slow.coef_, abs=5e-3)


def test_the_chosen_penalty_is_as_good_as_a_search_on_digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    search = GridSearchCV(LogisticRegression(max_iter=500), {"C": [0.1, 1, 10, 100]}, cv=3)
    assert error(x[order], y[order]) <= error(x[order] / 16, y[order], search) + 0.005


CHANGES = {
    "constant columns": lambda x: np.c_[x, np.zeros(len(x)), np.full(len(x), 1e9 / 7)],
    "duplicate columns": lambda x: np.c_[x, x, x[:, :1]],
    "telling columns 1e6 times smaller": lambda x: x * np.r_[[1e-6] * 3, [1] * 9],
    "one idle column 1e6 times larger": lambda x: x * np.r_[[1] * 11, 1e6],
    "every column in its own unit": lambda x: x * np.geomspace(1e-3, 1e3, 12),
    "a loud direction": lambda x: x + 1e3 * np.random.default_rng(1).normal(size=(len(x), 1)),
    "far from zero": lambda x: x + 1e8,
    "tiny": lambda x: x * 1e-12,
    "float16": lambda x: (x * 1000).astype(np.float16),
    "bytes": lambda x: (x * 15 + 120).astype(np.uint8),
    "images": lambda x: x.reshape(-1, 3, 4),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_form_of_the_columns_costs_nothing(change):
    x, y = clouds(3000)
    assert error(CHANGES[change](x), y) == pytest.approx(error(x, y), abs=0.01)


def test_more_columns_than_rows():
    assert error(*clouds(120, 1000, gap=6)) < 0.1


def test_classes_of_one_row():
    x, y = clouds()
    x[0], y[0] = -6, 7
    assert sg.Head(1.0).fit(x, y).predict(x[:1]).tolist() == [7]
    # No held-out row can speak for this class, so the chosen penalty may leave it a mere outlier.
    assert sg.Head().fit(x, y).predict_proba(x)[:, -1].argmax() == 0
    assert sg.Head().fit(np.eye(3), list("abc")).predict(np.eye(3)).tolist() == list("abc")


def test_rows_that_say_nothing_give_the_shares_of_the_classes():
    head = sg.Head().fit(np.ones((100, 3)), np.arange(100) < 20)
    assert head.predict_proba(np.ones((1, 3)))[0] == pytest.approx([0.8, 0.2], abs=1e-3)


def test_rare_positives_and_their_weights():
    rng = np.random.default_rng(0)
    y = rng.random(10_000) < 0.02
    x = rng.standard_normal((10_000, 20)) + 3 * np.eye(1, 20) * y[:, None]
    assert error(x, y) < 0.015  # the best possible is 1.1%
    recalls = [sg.Head(class_weight=w).fit(x, y).predict(x[y]).mean() for w in (None, "balanced")]
    assert recalls[0] < 0.7 < 0.88 < recalls[1]


def test_sampling_the_common_class_finds_the_same_head(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.random(40_000) < 0.02
    x = rng.standard_normal((40_000, 20)) + 3 * np.eye(1, 20) * y[:, None]
    (x, new_x), (y, new_y) = np.split(x, [8000]), np.split(y, [8000])
    assert lbfgs.CaseControl.pays(y.astype(int))
    sampled = [sg.Head(penalty).fit(x, y) for penalty in (3.0, "auto")]
    monkeypatch.setattr(lbfgs.CaseControl, "pays", lambda labels: False)
    assert sampled[0].coef_ == pytest.approx(sg.Head(3.0).fit(x, y).coef_, abs=2e-3)
    fast, slow = (
        log_loss(new_y, h.predict_proba(new_x)) for h in (sampled[1], sg.Head().fit(x, y))
    )
    assert fast < 1.03 * slow


@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    penalty=st.sampled_from(["auto", 2.0]),
    class_weight=st.sampled_from([None, "balanced"]),
    rounded=st.booleans(),
)
def test_a_weight_is_the_same_as_repeating_a_row(seed, penalty, class_weight, rounded):
    x, y = clouds(80, 5, seed=seed)
    x, weights = np.sign(x) if rounded else x, np.random.default_rng(seed).integers(0, 4, 80)
    weighted = sg.Head(penalty, class_weight).fit(x, y, weights)
    repeated = sg.Head(penalty, class_weight).fit(x.repeat(weights, axis=0), y.repeat(weights))
    assert weighted.predict_proba(x) == pytest.approx(repeated.predict_proba(x), abs=1e-3)


def test_log_probabilities_keep_their_digits():
    x, y = clouds()
    head = sg.Head().fit(x, y)
    assert np.exp(head.predict_log_proba(x)) == pytest.approx(head.predict_proba(x))
    assert head.predict_proba(1e4 * x).min() == 0
    assert np.isfinite(head.predict_log_proba(1e4 * x)).all()


def test_wine_needs_no_scaling():
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    raw, scaled = (
        -cross_val_score(own, *load_wine(return_X_y=True), cv=folds, scoring="neg_log_loss").mean()
        for own in (sg.Head(), make_pipeline(StandardScaler(), sg.Head()))
    )
    assert raw < 1.15 * scaled


def test_many_classes():
    rng, y = np.random.default_rng(0), np.arange(2100) % 210
    x = 1.5 * rng.standard_normal((210, 16))[y] + rng.standard_normal((2100, 16))
    assert error(x, y) < error(x, y, LogisticRegression(max_iter=500)) + 0.005


def test_in_a_pipeline():
    assert error(*clouds(), make_pipeline(PCA(4), sg.Head())) < 0.12


def test_a_mapped_file_gives_the_same_head_and_is_not_copied(tmp_path, monkeypatch):
    x, y = clouds(40_000, 400)
    np.save(tmp_path / "x.npy", x := x.astype(np.float32))
    expected = sg.Head().fit(x, y).coef_
    monkeypatch.setattr(loss, "_MOST_MAPPED_BYTES_KEPT", 0)
    tracemalloc.start()
    head = sg.Head().fit(np.load(tmp_path / "x.npy", mmap_mode="r"), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3
    assert head.coef_ == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("names", [["no", "sí"], ["b", "a", "c"], [5, 7, 9], [False, True]])
def test_a_saved_head_predicts_the_same_in_pytorch_and_when_loaded(names, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    x, y = clouds(classes=len(names))
    x = (x * np.geomspace(0.01, 100, 12) + 3).astype(np.float32)
    head, path = sg.Head().fit(x, np.array(names)[y]), tmp_path / "head.safetensors"
    head.save(path)
    layer = torch.nn.Linear(12, len(names))
    layer.load_state_dict(load_file(path))
    with safe_open(path, "pt") as file:
        classes = np.array(json.loads(file.metadata()["classes"]))
    chances = layer(torch.from_numpy(x)).softmax(1).detach().numpy()
    assert chances == pytest.approx(head.predict_proba(x), abs=1e-4)
    assert (classes[chances.argmax(1)] == head.predict(x)).all()
    assert sg.Head.load(path).predict(x).tolist() == head.predict(x).tolist()


def test_a_loaded_head_keeps_its_digits_and_the_names_of_its_columns(tmp_path):
    x, y = clouds()
    table = pd.DataFrame(x + 1e8, columns=list("abcdefghijkl"))
    head = sg.Head().fit(table, y)
    head.save(tmp_path / "head")
    loaded = sg.Head.load(tmp_path / "head")
    assert loaded.predict_proba(table) == pytest.approx(head.predict_proba(table), abs=1e-6)
    assert loaded.feature_names_in_.tolist() == table.columns.tolist()


@pytest.mark.parametrize("class_weight", [None, "balanced", {np.int64(0): 2.0, 2: 0.5}])
@pytest.mark.parametrize("penalty", ["auto", 2.5])
def test_a_loaded_head_has_the_keywords_that_it_was_made_with(penalty, class_weight, tmp_path):
    head = sg.Head(penalty, class_weight).fit(*clouds(60))
    head.save(tmp_path / "head")
    assert sg.Head.load(tmp_path / "head").get_params() == head.get_params()


def test_bad_input_names_its_cause(tmp_path):
    x, y = clouds(60)
    holed = x.copy()
    holed[17, 2] = np.nan
    (tmp_path / "text").write_text("no head")
    save_file({"weight": np.zeros((2, 2))}, tmp_path / "other")
    save_file({"weight": np.zeros((2, 2))}, tmp_path / "later", {"sgdcurves_head": "2"})
    head = sg.Head().fit(x, y)
    refusals = {
        "a single class, 'a'": lambda: sg.Head().fit(x, ["a"] * 60),
        "row 17 .* NaN in column 2": lambda: sg.Head().fit(holed, y),
        "row 17 .* NaN": lambda: head.predict(holed),
        "has 5 features, but Head is expecting 12": lambda: head.predict(x[:, :5]),
        "rows and columns": lambda: head.predict(x[0]),
        "60 rows of features but 59 labels": lambda: sg.Head().fit(x, y[1:]),
        "penalty must be positive": lambda: sg.Head(-1).fit(x, y),
        "one of auto": lambda: sg.Head("l2").fit(x, y),
        "class_weight names 'cat'": lambda: sg.Head(class_weight={"cat": 2}).fit(x, y),
        "text is not a head": lambda: sg.Head.load(tmp_path / "text"),
        "other is not a head": lambda: sg.Head.load(tmp_path / "other"),
        "format version 2": lambda: sg.Head.load(tmp_path / "later"),
        "sample_weight must be finite": lambda: sg.Head().fit(x, y, -np.ones(60)),
        "give 60, one a row": lambda: sg.Head().fit(x, y, [1, 2]),
        "there is no file": lambda: sg.Head.load(tmp_path / "absent"),
    }
    for words, act in refusals.items():
        with pytest.raises(sg.InputError, match=words) as refusal:
            act()
        assert "\n" not in str(refusal.value)
