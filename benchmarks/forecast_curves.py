"""The curves on which forecasts are tuned and judged. Each comes from a run of its own.

The two sets share no random seed and no image. Real logs belong to the held-out set alone.
"""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import sgdcurves as sg
from sgdcurves.forecast.logs.formats import open_logs
from sgdcurves.forecast.logs.sources import find_sources

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SETS = ("tuning", "held-out")
REAL = ("real labels, linear", "real labels, network", "real logs")


class Case(NamedTuple):
    family: str
    curve: xr.DataArray
    exponent: float | None = None


def made_cases(which, each):
    """`each` curves of every family that is made here, and twice that of real linear heads."""
    half = SETS.index(which)
    images = _images(half)
    makers = [_formula, _theory, _simulation, _teacher, _real_head, _real_head, _network]
    for index in range(each):
        for family, make in enumerate(makers):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                yield make(np.random.default_rng([half, family, index]), images)


def log_cases(folder):
    """Every loss, error and accuracy in every file of the folder that reads as a log."""
    for path in sorted(Path(folder).iterdir()):
        try:
            names = list(find_sources(path, open_logs(path)))
        except sg.InputError:
            continue
        for name in names:
            if re.search("loss|acc|err", name.lower()):
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    yield Case("real logs", sg.read_log(path, name))


def scheduled_cases(which, count):
    """The test loss and error of two-layer networks whose rates decay, with the rate as `lr`."""
    half = SETS.index(which)
    x, y = _images(half)[0]
    shapes = [
        ([0.8, 1], [1, 0]),
        ([0, 1], [1, 0]),
        ([0.6, 0.601, 0.85, 0.851], [1, 0.2, 0.2, 0.04]),
    ]
    for index in range(count):
        rng = np.random.default_rng([half, 99, index])
        solver, batches = ("adam", "sgd")[index % 2], int(_between(rng, 10, 40))
        shares = np.interp(np.linspace(0, 1, 101)[1:] - 0.005, *shapes[index % 3])
        rates = shares * _between(rng, 1e-3, 1e-2) * (1 if solver == "adam" else 15)
        network = MLPClassifier(
            (int(_between(rng, 16, 64)),),
            solver=solver,
            learning_rate_init=rates[0],
            batch_size=64,
            random_state=int(rng.integers(2**31)),
        )
        values = []
        for rate in rates:
            if values:  # scikit-learn has no public way to follow a schedule
                network._optimizer.learning_rate_init = network._optimizer.learning_rate = rate
            drawn = rng.integers(3000, len(x), 64 * batches)
            network.partial_fit(x[drawn], y[drawn], classes=np.arange(10))
            chances = network.predict_proba(x[:3000])
            loss = -np.log(chances[np.arange(3000), y[:3000]] + 1e-12).mean()
            values.append((loss, np.mean(chances.argmax(axis=1) != y[:3000])))
        for name, curve in zip(("loss", "error"), np.transpose(values), strict=True):
            curve = _on_steps(batches * np.arange(1, 101), curve).rename(name)
            yield Case(name, curve.assign_coords(lr=("step", rates)))


def _images(half):
    fashion = sg.read_features(FASHION_MNIST)
    pooled = np.reshape(fashion[0], (-1, 14, 2, 14, 2)).mean(axis=(2, 4)).reshape(-1, 196) / 255
    digits, labels = load_digits(return_X_y=True)
    return [(x[half::2], y[half::2]) for x, y in ((pooled, fashion[1]), (digits / 16, labels))]


def _between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _times(rng, until):
    """Evenly spaced, as in a log, or evenly in the logarithm, as in a result."""
    if rng.random() < 0.5:
        return np.linspace(0, until, 10 * int(_between(rng, 10, 60)) + 1)[1:]
    return until * np.logspace(-4, 0, 41)


def _on_steps(steps, values):
    return xr.DataArray(np.asarray(values), {"step": np.asarray(steps, dtype=float)})


def _one_quantity(rng, result):
    curve = result[str(rng.choice(["error", "loss"]))]
    return _on_steps(result.alpha, curve.mean("seed") if "seed" in curve.dims else curve)


def _sgd(rng, low, high, until):
    lr = _between(rng, low, high)
    if rng.random() < 0.7:
        return sg.SGD(lr)
    return sg.SGD(sg.schedules.power(lr, until / _between(rng, 100, 3000), rng.uniform(0.2, 0.8)))


def _formula(rng, images):
    steps, exponent = _times(rng, 1e5), rng.uniform(0.1, 1)
    floor = _between(rng, 0.1, 3) if rng.random() < 0.6 else 0
    noise = np.exp(_between(rng, 0.002, 0.05) * rng.standard_normal(steps.size))
    return Case("formula", _on_steps(steps, ((steps / 1e4) ** -exponent + floor) * noise), exponent)


def _theory(rng, images):
    until = _between(rng, 1e2, 1e6)
    model = sg.Softmax(int(rng.choice([2, 3, 5, 10])), 100)
    result = sg.solve(model, _sgd(rng, 0.1, 5, until), at=_times(rng, until))
    return Case("theory", _one_quantity(rng, result))


def _simulation(rng, images):
    until = _between(rng, 3e2, 1e4)
    model = sg.Softmax(int(rng.choice([2, 3, 5])), int(_between(rng, 30, 200)))
    return Case("simulation", _simulated(rng, model, _sgd(rng, 0.1, 5, until), until))


def _simulated(rng, model, sgd, until):
    seeds = rng.integers(2**31, size=rng.integers(1, 4)).tolist()
    result = sg.simulate(model, sgd, at=_times(rng, until), seeds=seeds, threads=1)
    return _one_quantity(rng, result)


def _head(rng, x, y, labels):
    model = sg.Features(
        x,
        y,
        labels=labels,
        test=0.2,
        keep_classes=rng.permutation(10)[: rng.choice([3, 5, 10])].tolist(),
        components=int(_between(rng, 12, 48)),
        seed=int(rng.integers(2**31)),
    )
    until = model.alpha_from_epochs(_between(rng, 0.5, 10) * (1 if len(x) > 5000 else 10))
    return _simulated(rng, model, _sgd(rng, 0.1, 3, until), until)


def _teacher(rng, images):
    labels = str(rng.choice(["teacher", "random-teacher"], p=[0.3, 0.7]))
    return Case("teacher labels", _head(rng, *images[0], labels))


def _real_head(rng, images):
    return Case(REAL[0], _head(rng, *images[int(rng.random() < 0.25)], "real"))


def _network(rng, images):
    """A small two-layer network under Adam or momentum, logged at even steps."""
    x, y = images[int(rng.random() < 0.25)]
    rows = rng.permutation(len(x))[: int(_between(rng, 2000, 30000))]
    test, train = np.split(rows, [min(1000, len(rows) // 3)])
    solver = str(rng.choice(["adam", "sgd"]))
    network = MLPClassifier(
        (int(_between(rng, 16, 64)),),
        solver=solver,
        learning_rate_init=_between(rng, 1e-3, 1e-2) * (1 if solver == "adam" else 8),
        batch_size=64,
        random_state=int(rng.integers(2**31)),
    )
    quantity, batches, values = rng.integers(3), int(_between(rng, 4, 30)), []
    for _ in range(10 * rng.integers(10, 20)):
        drawn = rng.choice(train, 64 * batches)
        network.partial_fit(x[drawn], y[drawn], classes=np.arange(10))
        right = network.predict_proba(x[test])
        error = np.mean(right.argmax(axis=1) != y[test])
        loss = -np.log(right[np.arange(test.size), y[test]] + 1e-12).mean()
        values.append((error, loss, network.loss_)[quantity])
    return Case(REAL[1], _on_steps(batches * np.arange(1, len(values) + 1), values))
