"""What limits a run on real labels, measured by fitting heads and by running it again.

The gap between the run and a tuned head on the raw rows is split in three: what the preparation
of the rows costs, what the lack of a bias costs, and what training costs. The largest is named.
"""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sgdcurves import schedules
from sgdcurves.features.diagnose import LateCurve
from sgdcurves.features.model import Features
from sgdcurves.heads.estimate import percent, ranged
from sgdcurves.heads.fitting import Fit, Sample
from sgdcurves.heads.head import Linear
from sgdcurves.heads.probe import Probe, copied_test_rows, probe_split
from sgdcurves.questions.simulate import simulate

_MOST_ROWS, _MOST_PRODUCTS = 60_000, 1e10
_FEWEST_MISTAKES, _LEAST_COPIED = 10, 0.05
# Shares of the error: a gap that is worth naming, and a gain that is worth four times the labels.
_LEAST_GAP, _LEAST_GAIN = 0.04, 0.06
_RATE_FACTOR, _MOST_RATES = 8, 3


class Limit(NamedTuple):
    regime: Any
    advice: str
    reachable: float


def measured_limit(curve: LateCurve, model: Features, evidence: list[str]) -> Limit | None:
    """None if no head can be fitted, and then the evidence says why."""
    split = model.prepared.source.split if model.prepared.source else None
    if split is None:
        evidence.append("This copy of the Features has no raw rows, so no head was fitted.")
        return None
    rng, rows = np.random.default_rng(0), min(len(split.train_rows), _MOST_ROWS)
    if rows * split.train.x.shape[1] * len(split.classes) > _MOST_PRODUCTS:
        evidence.append("A head of this size is slow to fit, so none was; sgdcurves probe does it.")
        return None
    some = np.sort(rng.choice(split.train_rows, rows, replace=False))
    groups, copied = copied_test_rows(tried := split._replace(train_rows=some))
    best = probe_split(tried, groups, None, rng, progress=None)
    which = "the" if rows == len(split.train_rows) else f"{rows:,} of the"
    evidence.append(
        f"A tuned head with a bias, on {which} raw rows, reaches {percent(best.error)}."
    )
    if copied > _LEAST_COPIED * best.test_rows:
        evidence.append(
            f"{copied:,} of the {best.test_rows:,} test rows also occur among the training rows, "
            "or nearly so, and the error on new rows may be higher. sgdcurves probe keeps such "
            "copies on one side."
        )
    gap = curve["error"][-1] - best.error
    # Both are tested on the same rows, so only those on which they differ add noise.
    noise = math.sqrt((abs(gap) + best.error / 5) / best.test_rows)
    if gap > max(2 * noise, _LEAST_GAP * best.error):
        return Limit(*_avoidable(curve, model, best, evidence), best.error)
    evidence.append(
        f"The run is about as good, as far as {best.test_rows:,} held-out rows can tell."
    )
    return Limit(*_labels_or_features(best, len(split.train_rows), evidence), best.error)


def _labels_or_features(best: Probe, rows: int, evidence: list[str]) -> tuple[str, str]:
    if best._scaling is None:
        return "data-limited", "There are too few labels even to draw a curve. Label more rows."
    if best.error * best.test_rows < _FEWEST_MISTAKES:
        return "unclear", "So few mistakes show no trend. Hold out more rows, with --test."
    evidence.append(f"Four times the labels would give {ranged(best._scaling.error_at(4 * rows))}.")
    if best._scaling.gain(rows, 4 * rows).value >= _LEAST_GAIN:
        return "data-limited", "There are too few labels. sgdcurves probe says how many would do."
    return "label floor", (
        "The features are the limit: neither training nor more labels will gain much. It takes "
        "better features, or cleaner labels."
    )


def _avoidable(
    curve: LateCurve, model: Features, best: Probe, evidence: list[str]
) -> tuple[str, str]:
    settings, error = curve.model, curve["error"][-1]
    prepared, penalty = best.error, (best.head.penalty_ or 0) / best.train_rows
    if settings["whiten"] or settings["components"]:
        prepared, penalty = _tuned(model, bias=True)
        form = "whitened" if settings["whiten"] else "projected"
        evidence.append(f"On the {form} rows such a head reaches {percent(prepared)}.")
    alike = prepared
    if not settings["bias"]:
        alike, penalty = _tuned(model, bias=False)
        evidence.append(f"Without a bias it reaches {percent(alike)}.")
    preparation, bias, training = prepared - best.error, alike - prepared, error - alike
    if bias >= max(preparation, training):
        return (
            "no bias",
            "The head has no bias, and these classes need one. Add --bias (bias=True).",
        )
    if preparation >= training:
        return _preparation(settings)
    wider = (error - curve["train_error"][-1]) - (best.error - best.train_error)
    if curve.epochs > 1.01 and wider > 0.75 * training:
        lowest = int(np.nanargmin(curve["error"]))
        epochs = curve.epochs * curve.alpha[lowest] / curve.alpha[-1]
        evidence.append(
            f"The run's lowest was {percent(curve['error'][lowest])}, at epoch {epochs:.3g}."
        )
        decay = penalty * (2 if settings["classes"] == 2 else 1)
        return "overfitting", (
            "The head fits its training rows far better than new ones. Train for fewer --epochs, "
            f"or try --weight-decay {decay:.2g}, which is the tuned head's penalty."
        )
    return _training(curve, model, training, evidence)


def _preparation(settings: dict[str, Any]) -> tuple[str, str]:
    rows, dim = settings["train_rows"], settings["dim"]
    if settings["components"] and (not settings["whiten"] or rows > 10 * dim):
        return "too few components", "What was dropped tells the classes apart. Raise --components."
    return "whitening", (
        f"Whitening {dim:,} directions on {rows:,} rows makes noise as loud as signal. Use "
        f"--no-whiten (whiten=False), or --components {max(1, min(rows // 10, dim // 4))}."
    )


def _training(
    curve: LateCurve, model: Features, gap: float, evidence: list[str]
) -> tuple[str, str]:
    """Run again with each change that could help, and name one that closes a third of the gap."""
    sgd: Any = curve.sgd
    until, error = curve.alpha[-1], curve["error"][-1]
    peak = float(np.max(sgd.schedule(np.append(0, curve.alpha))))

    def rerun(**changes: Any) -> float:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            runs = simulate(model, replace(sgd, **changes), at=[until], seeds=1)
        return float(np.nan_to_num(runs.error.values[0, 0], nan=1))

    def cooled(rate: float) -> float:
        plain = {"average": False} if sgd.average else {}  # an optimiser need not have it
        return rerun(lr=schedules.linear(min(rate, schedules.MAX_RATE), until), **plain)

    if sgd.weight_decay and (without := rerun(weight_decay=0)) < error - gap / 2:
        evidence.append(f"Run again without weight decay, it ends at {percent(without)}.")
        return "weight decay", "The weight decay holds the head back. Lower --weight-decay."
    tried = {peak: cooled(peak)}
    for factor in 1 / _RATE_FACTOR, _RATE_FACTOR:
        rate = peak
        for _ in range(_MOST_RATES):
            tried[rate * factor] = cooled(rate * factor)
            if tried[rate * factor] >= tried[rate] - gap / 20:
                break
            rate *= factor
        if rate != peak:
            break
    rate = min(tried, key=tried.__getitem__)
    if tried[rate] > error - gap / 3:
        evidence.append("Run again at other rates, it does little better.")
        return "transient", "There were too few steps. Raise --epochs."
    flag = f"--torch-lr linear:{rate / model.units.rate_divisor:.2g},{curve.epochs:.3g}"
    evidence.append(f"Run again with {flag}, it ends at {percent(tried[rate])}.")
    if rate > peak:
        return (
            "transient",
            f"There were too few steps for so low a rate. Use {flag}, or more --epochs.",
        )
    return "SGD noise", f"SGD's own noise holds the error up. Let the rate fall to zero: {flag}."


def _tuned(model: Features, bias: bool) -> tuple[float, float]:
    """The test error of a tuned head on the prepared rows, and its penalty for each row."""
    train, test = model.prepared.train[:_MOST_ROWS], model.prepared.test
    classes, labels = np.unique(train.labels, return_inverse=True)
    sample = Sample(train.rows[:, : model.dim], np.arange(len(train)), labels, np.ones(len(train)))
    found = Fit(sample, bias=bias).head
    head = Linear(found.weights, found.bias, classes)
    predicted = head.predict(test.rows[:, : model.dim], np.arange(len(test)))
    return float(np.mean(predicted != test.labels)), found.penalty / len(train)
