"""Whether a probe of a few hundred rows can be trusted.

    python benchmarks/head_small_data.py [--only coverage copies ...]

`doubtful` needs `pip install cleanlab`. The exit status is 1 if a target is missed.
`head_data.py` says what the rows are.
"""

import argparse
import itertools
import sys
import time
import timeit

import head_data
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import sgdcurves as sg
from sgdcurves.heads.embedding.encoders import TextEncoder
from sgdcurves.heads.fitting import Fit, Sample
from sgdcurves.heads.head import Linear
from sgdcurves.heads.scores import Scores

SOURCES = head_data.digits, head_data.fashion, head_data.dinov2, head_data.glosses
SOURCES += (head_data.fortunes,)
NEW_ROWS = 3000
TEXT_MODELS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "distilbert/distilgpt2",
)


def drawn(source, rng, rows, classes=10):
    """Some rows of some classes, and other rows of those classes."""
    x, y = source()
    pool = np.flatnonzero(np.isin(y, rng.choice(np.unique(y), classes, replace=False)))
    own, new = np.split(
        rng.permutation(pool)[: rows + NEW_ROWS], [min(rows, max(60, len(pool) // 4))]
    )
    return x[own], y[own], x[new], y[new]


def coverage(tasks=150):
    table = []
    for number in range(tasks):
        rng, source = np.random.default_rng([1, number]), SOURCES[number % len(SOURCES)]
        x, y, new_x, new_y = drawn(source, rng, rng.integers(60, 301), rng.choice([2, 3, 5, 10]))
        found = sg.probe(x, y, folds=5)
        truth = 1 - found.head.score(new_x, new_y)
        table.append([found.error, *found.error_interval, truth])
    error, low, high, truth = 100 * np.array(table).T
    covered = np.mean((low <= truth) & (truth <= high))
    print(
        f"Five folds on {tasks} tasks: coverage {covered:.1%} (too high {np.mean(truth < low):.1%},"
        f" too low {np.mean(truth > high):.1%}), median width {np.median(high - low):.1f}, "
        f"mean bias {np.mean(error - truth):+.1f} points"
    )
    return 0.85 <= covered <= 0.95


def copies():
    met = True
    for source in head_data.reworded_glosses, head_data.reworded_nouns:
        (x, new_x), (y, new_y) = (np.split(own, [600]) for own in source())
        found, leaky = (sg.probe(x, y, folds=5, allow_leaks=leaks) for leaks in (False, True))
        (low, high), truth = found.error_interval, 1 - found.head.score(new_x, new_y)
        once = sg.probe(x[:200], y[:200], folds=5).error
        print(
            f"{source.__name__}: {found.error:.1%} ({low:.1%} to {high:.1%}); with leaks "
            f"{leaky.error:.1%}; with each text once {once:.1%}; on new texts {truth:.1%}"
        )
        met &= low <= once <= high
    return met


def targets(draws=30):
    """Four times 120 digits reach an error of 7%, so no draw should rule that out."""
    x, y = head_data.digits()
    ruled_out = worse = 0
    for seed in range(draws):
        rows = np.random.default_rng(seed).permutation(len(y))[:120]
        for folds in None, 5:
            found = sg.probe(x[rows], y[rows], folds=folds)
            worse += found.forecast(4 * found.train_rows).value > found.error
            try:
                found.rows_for(0.07)
            except sg.UnsupportedError as refusal:
                ruled_out += "other features" in str(refusal)
    print(f"Of {2 * draws} probes, {ruled_out} rule out 7%, and {worse} say more labels do worse")
    return ruled_out == worse == 0


def moved(x, y, rng):
    """The labels with 5% moved to the class whose mean is nearest."""
    classes, y = np.unique(y, return_inverse=True)
    means = np.array([x[y == label].mean(axis=0) for label in range(len(classes))])
    nearest = np.linalg.norm(means[:, None] - means, axis=2).argsort(axis=1)[:, 1]
    wrong = rng.permutation(len(y)) < len(y) // 20
    return np.where(wrong, nearest[y], y), wrong


def doubtful(rows=400, draws=3):
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    print("Precision in as many rows as were moved, and in as many as cleanlab flags")
    print(f"{'':10}{'ours':>7}{'theirs':>8}{'margin':>8}{'flagged':>9}{'ours':>7}{'theirs':>8}")
    met = True
    for source in SOURCES:
        table = []
        for seed in range(draws):
            x, y, *_ = drawn(source, rng := np.random.default_rng(seed), rows)
            y, wrong = moved(x, y, rng)
            folds = StratifiedKFold(5, shuffle=True, random_state=seed)
            chances = cross_val_predict(sg.Head(), x, y, cv=folds, method="predict_proba")
            every, classes = np.arange(len(y)), chances.shape[1]
            same = Linear(np.eye(classes), np.zeros(classes), np.arange(classes))
            scores = Scores(np.log(chances + 1e-300), every, y, [(same, every)])
            ours = scores.doubtful().row.to_numpy()
            theirs = [
                get_label_quality_scores(y, chances, method=method).argsort()
                for method in ("self_confidence", "normalized_margin")
            ]
            flagged = find_label_issues(y, chances, n_jobs=1)
            first = [wrong[order[: wrong.sum()]].mean() for order in (ours, *theirs)]
            count = flagged.sum()
            table.append([*first, count, wrong[ours[:count]].mean(), wrong[flagged].mean()])
        a, b, c, count, d, e = np.mean(table, axis=0)
        print(f"{source.__name__:10}{a:7.0%}{b:8.0%}{c:8.0%}{count:9.0f}{d:7.0%}{e:8.0%}")
        met &= a >= b - 0.02
    return met


def folds():
    print("Five folds and the last head, in single fits; and a probe with folds, in ones without")
    met = True
    for source, rows in itertools.product(SOURCES, (300, 3000)):
        x, y = source()
        order = np.random.default_rng(0).permutation(len(y))[:rows]
        x, y = x[order], np.unique(y[order], return_inverse=True)[1]
        single, five, held_out, folded = np.min([seconds_of(x, y) for _ in range(2)], axis=0)
        print(f"{source.__name__:10}{len(y):6,} rows{five / single:6.1f}{folded / held_out:6.1f}")
        met &= five < 3 * single
    return met


def seconds_of(x, y):
    def five_folds():
        every = np.arange(len(y))
        return [*Fit(Sample(x, every, y, np.ones(len(y)))).without_each(every % 5)]

    jobs = lambda: sg.Head().fit(x, y), five_folds, lambda: sg.probe(x, y)
    jobs += (lambda: sg.probe(x, y, folds=5),)
    return [timeit.timeit(job, timer=time.process_time, number=1) for job in jobs]


def rare(splits=30):
    x, y = head_data.digits()
    rows = np.r_[np.flatnonzero(y == 8)[:15], np.flatnonzero(y != 8)[:285]]
    probes = (sg.probe(x[rows], y[rows] == 8, seed=seed) for seed in range(splits))
    missed = sum(not found.doubtful.label.any() for found in probes)
    print(f"With 5% positives among 300 rows, {missed} of {splits} splits test none")
    return missed == 0


def scaling():
    splits = RepeatedStratifiedKFold(n_repeats=10, random_state=0)
    raw, scaled = (
        -cross_val_score(own, *load_wine(return_X_y=True), cv=splits, scoring="neg_log_loss").mean()
        for own in (sg.Head(), make_pipeline(StandardScaler(), sg.Head()))
    )
    print(f"The log loss on wine is {raw:.3f} as it comes, and {scaled:.3f} after scaling")
    return raw < 1.15 * scaled


def encoders():
    from sentence_transformers import SentenceTransformer

    texts = [" Padded. ", "Très bien, 很好", "word " * 700, *head_data.definitions()[0][:28]]
    met = True
    for model in TEXT_MODELS:
        ours = TextEncoder(model, "auto", "cpu", 1, 8, None)(texts)
        theirs = SentenceTransformer(model)
        theirs.tokenizer.pad_token = theirs.tokenizer.pad_token or theirs.tokenizer.eos_token
        gap = np.abs(ours - theirs.encode(texts, batch_size=8)).max()
        print(f"{model}: at most {gap:.1e} from sentence-transformers")
        met &= gap < 1e-5
    return met


if __name__ == "__main__":
    parts = coverage, copies, targets, rare, doubtful, folds, scaling, encoders
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts])
    only = parser.parse_args().only
    with threadpool_limits(1):
        met = [part() for part in parts if not only or part.__name__ in only]
    sys.exit(not all(met))
