"""`Head` against `LogisticRegression`, tuned over five values of C and refitted.

    python benchmarks/heads.py [--only tasks|growth]

Times are CPU times on one thread. Quick tasks are averaged over five draws of their rows. The exit
status is 1 if a target is missed. `head_data.py` says what the rows are.
"""

import argparse
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import head_data
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from sgdcurves import Head

MOST_EXTRA_ERROR, LARGE, SPEED_UP, MOST_GROWTH = 0.005, 10_000, 5, 11


def tuned(x, y):
    x_fit, x_judge, y_fit, y_judge = train_test_split(x, y, test_size=0.2, random_state=0)
    models = [LogisticRegression(C=10.0**power) for power in range(-2, 3)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return max(models, key=lambda m: m.fit(x_fit, y_fit).score(x_judge, y_judge)).fit(x, y)


def timed(fit, x, y):
    start = time.process_time()
    return fit(x, y), time.process_time() - start


def rare_sandals():
    """Is it a sandal? Most sandals are dropped, to leave 2% of the rows."""
    x, y = head_data.fashion()
    kept = (y != 5) | (np.random.default_rng(0).random(len(y)) < 0.184)
    return x[kept], y[kept] == 5


TASKS = [
    ("digits", head_data.digits, 1257),
    ("Fashion-MNIST", head_data.fashion, 400),
    ("Fashion-MNIST", head_data.fashion, 10_000),
    ("Fashion-MNIST", head_data.fashion, 60_000),
    ("2% positives", rare_sandals, 10_000),
    ("DINOv2", head_data.dinov2, 400),
    ("DINOv2", head_data.dinov2, 10_000),
    ("MiniLM, quotations", head_data.fortunes, 2000),
    ("MiniLM, definitions", head_data.glosses, 400),
    ("MiniLM, definitions", head_data.glosses, 10_000),
]


def tasks():
    print(f"{'':20}{'rows':>7}{'error':>8}{'theirs':>8}{'seconds':>9}{'theirs':>8}{'ratio':>7}")
    met = True
    for name, source, rows in TASKS:
        (x, y), draws = source(), []
        for seed in range(5 if rows < LARGE or source is rare_sandals else 1):
            train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [rows])
            fitted = [timed(fit, x[train], y[train]) for fit in (Head().fit, tuned)]
            test = test[:10_000]
            draws.append([(1 - model.score(x[test], y[test]), took) for model, took in fitted])
        (error, seconds), (their_error, their_seconds) = np.mean(draws, axis=0)
        ratio = their_seconds / seconds
        print(
            f"{name:20}{rows:7,}{error:8.2%}{their_error:8.2%}{seconds:9.2f}{their_seconds:8.2f}"
            f"{ratio:7.1f}",
            flush=True,
        )
        met &= error <= their_error + MOST_EXTRA_ERROR and ratio >= (
            SPEED_UP if rows >= LARGE else 1
        )
    return met


def growth():
    x, y = head_data.fashion()
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), x[:60_000])
        mapped, ratios = np.load(path, mmap_mode="r"), []
        for name, rows in ("In memory", x), ("Mapped", mapped):
            few, many = (timed(Head().fit, rows[:count], y[:count])[1] for count in (6000, 60_000))
            ratios.append(many / few)
            print(f"{name}: {few:.2f} s for 6,000 rows, {many:.2f} s for 60,000: {many / few:.1f}×")
        tracemalloc.start()
        Head().fit(mapped, y[:60_000])
        peak = tracemalloc.get_traced_memory()[1]
        print(f"The file has {mapped.nbytes / 1e6:.0f} MB; the fit allocates {peak / 1e6:.0f} MB.")
        return max(ratios) <= MOST_GROWTH and peak < mapped.nbytes / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tasks", "growth"])
    only = parser.parse_args().only
    with threadpool_limits(1):
        met = [part() for part in (tasks, growth) if only in (None, part.__name__)]
    sys.exit(not all(met))
