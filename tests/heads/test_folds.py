"""Folds against heads fitted from nothing, their interval, and the scores that they give."""

import numpy as np
import pytest
from clouds import clouds
from scipy import special
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import sgdcurves as sg
from sgdcurves.heads.estimate import share_of
from sgdcurves.heads.fitting import Fit, Sample
from sgdcurves.heads.head import Linear
from sgdcurves.heads.scores import Scores


def digits(count):
    x, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))[:count]
    return x[rows], y[rows]


def fit_to(x, y):
    return Fit(Sample(x, np.arange(len(y)), y, np.ones(len(y))))


def test_every_row_is_tested_once_and_the_head_has_them_all():
    x, y = clouds(150)
    found = sg.probe(x, y, folds=4)
    assert (found.folds, found.train_rows, found.test_rows) == (4, 150, 150)
    assert sorted(found.doubtful.row) == [*range(150)]
    assert found.error == np.mean(found.doubtful.label != found.doubtful.predicted)
    assert found.head.coef_ == pytest.approx(sg.Head().fit(x, y).coef_, abs=1e-6)
    assert "each tested once in 4 folds" in repr(found)


@pytest.mark.parametrize(
    "rows",
    [lambda: clouds(150, 300), lambda: clouds(100, 300, gap=6), lambda: digits(200)],
    ids=["hard", "separable", "digits"],
)
def test_a_warm_start_forgets_the_rows_that_it_is_tested_on(rows):
    x, y = rows()
    fit, folds = fit_to(x, y), np.arange(len(y)) % 5
    scaled = (x - fit._units.origin) * fit._units.scale
    warm, cold = np.zeros((2, len(y), y.max() + 1))
    for fold, head in enumerate(fit.without_each(folds)):
        own = folds == fold
        slow = LogisticRegression(C=1 / fit._choice.penalty, solver="newton-cg", tol=1e-10)
        logits = slow.fit(scaled[~own], y[~own]).decision_function(scaled[own])
        cold[own] = special.softmax(fit._choice.sharpness * logits, axis=1)
        warm[own] = special.softmax(x[own] @ head.weights.T + head.bias, axis=1)
    unforgotten = special.softmax(x @ fit.head.weights.T + fit.head.bias, axis=1)
    gaps = [np.abs(chances - cold).sum(axis=1).mean() for chances in (warm, unforgotten)]
    assert gaps[0] < 0.05 * gaps[1]
    assert np.mean(warm.argmax(axis=1) != cold.argmax(axis=1)) <= 0.01


def test_labels_that_are_noise_are_not_learned():
    tables = np.random.default_rng(0).standard_normal((12, 36, 300))
    probes = [sg.probe(x, np.arange(36) % 2, folds=5) for x in tables]
    assert np.mean([found.error for found in probes]) == pytest.approx(0.5, abs=0.08)
    assert "not clearly better" in max(probes, key=lambda found: found.error).notes[0]


def test_the_interval_covers_the_error_on_new_rows():
    covered, on_training_rows, new = 0, 0, clouds(3000, 12, seed=999)
    for seed in range(40):
        x, y = clouds(60 + 3 * seed, 12, seed=seed)
        fit, every = fit_to(x, y), np.arange(len(y))
        heads = [
            (Linear(head.weights, head.bias, np.arange(3)), every[fold::5])
            for fold, head in enumerate(fit.without_each(every % 5))
        ]
        head = Linear(fit.head.weights, fit.head.bias, np.arange(3))
        truth = np.mean(head.predict(new[0], np.arange(3000)) != new[1])
        _, low, high = Scores(x, every, y, heads).error(every, every)
        covered += low <= truth <= high
        _, low, high = share_of(np.sum(head.predict(x, every) != y), len(y))
        on_training_rows += low <= truth <= high
    assert on_training_rows / 40 < 0.7 < 0.85 <= covered / 40


def test_the_scores_are_scikit_learns():
    (x, y), (test_x, test_y) = clouds(100), clouds(500, seed=1)
    for classes in 2, 3:
        found = sg.probe(x, y % classes, (test_x, truth := test_y % classes))
        predicted, chances = found.head.predict(test_x), found.head.predict_proba(test_x)
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, predicted)
        ours = [(e.precision, e.recall, e.f1) for e in sorted(found.classes)]
        assert np.array(ours) == pytest.approx(np.c_[precision, recall, f1])
        assert found.macro_f1 == pytest.approx(f1.mean())
        scores = chances[:, 1] if classes == 2 else chances
        assert found.auc == pytest.approx(metrics.roc_auc_score(truth, scores, multi_class="ovr"))
        bins = found.calibration
        assert bins.rows @ bins.accuracy / 500 == pytest.approx(1 - found.error)
        assert bins.rows @ bins.probability / 500 == pytest.approx(chances.max(axis=1).mean())
        assert bins.probability.is_monotonic_increasing
        table = found.doubtful
        assert [*table] == ["row", "label", "predicted", "probability"]
        assert table.probability.tolist() == pytest.approx(chances[table.row, truth[table.row]])
        assert table.probability.is_monotonic_increasing


def test_labels_moved_to_the_most_similar_class_come_first():
    x, y = digits(400)
    means = np.array([x[y == label].mean(axis=0) for label in range(10)])
    nearest = np.linalg.norm(means[:, None] - means, axis=2).argsort(axis=1)[:, 1]
    y[-20:] = nearest[y[-20:]]
    table = sg.probe(x, y, folds=5, keep_classes=range(1, 10)).doubtful
    assert table.label.tolist() == y[table.row].tolist()
    assert np.mean(table.row[:15] >= 380) >= 0.7  # by chance, 0.05


def test_bad_folds_and_groups_name_their_cause():
    x, y = clouds(30)
    for words, options in {
        "folds must be at least 2": {"folds": 1},
        "folds must be a whole number": {"folds": 2.5},
        "31 folds but only 30": {"folds": 31},
        "5 folds but only 3 distinct rows or groups": {"folds": 5, "groups": np.arange(30) % 3},
        "not both": {"folds": 5, "test": (x, y)},
        "give 30, one for each row": {"groups": [1, 2]},
    }.items():
        with pytest.raises(sg.InputError, match=words):
            sg.probe(x, y, **options)
