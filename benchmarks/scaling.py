"""The accuracy and the cost of `Linear`'s mean, and the accuracy of the spread."""

import resource
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

import plain_linear

import sgdcurves as sg
from sgdcurves.models.linear.modes import drawn_features

DRAWS, RUNS, PLAIN_STEPS = 30, 1000, 5


def timed(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def large_model():
    j, sgd = np.arange(1.0, 1e6 + 1), sg.SGD(0.15)
    sg.solve(sg.Linear([1.0]), sgd, until=10)  # compiles
    seconds = timed(lambda: sg.solve(sg.Linear(j**-1.4, j**-0.2, features=10**5), sgd, until=1e6))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    modes = j[: 10**5]
    step = timed(
        lambda: plain_linear.mean_risk(modes**-1.4, modes**-0.2, 0, sgd, [PLAIN_STEPS - 1])
    )
    print(
        f"1e6 modes, 1e5 features and 1e6 steps: {seconds:.1f} s and {peak:.0f} MB; the plain "
        f"recursion on 1e5 modes would take {step / PLAIN_STEPS * 1e6 / seconds:,.0f} times as long"
    )
    return seconds < 30 and peak < 1000


def against_the_recursion():
    j, at, rates = np.arange(1.0, 1001), [4, 40, 400, 4000], sg.schedules
    optimisers = (
        sg.SGD(0.2),
        sg.SGD(0.3, batch=4, momentum=0.9),
        sg.SGD(rates.warmup(rates.cosine(0.2, 5000), 200), 2, 0.6, 1e-4, average=True),
    )
    settings = j**-1.5, j**-0.3, 0.1
    found = [sg.solve(sg.Linear(*settings), sgd, at=at).risk for sgd in optimisers]
    plain = [plain_linear.mean_risk(*settings, sgd, at) for sgd in optimisers]
    worst = np.abs(np.divide(found, plain) - 1).max()
    print(f"against the plain recursion: {worst:.3%}")
    return worst < 3e-3


def against_exact_draws(features, a, b):
    j, rng, at = np.arange(1.0, 8 * features + 1), np.random.default_rng(0), 10.0 ** np.arange(7)
    spectrum, teacher, risks = j ** (-2 * a), j**-b, []
    sgd = sg.SGD(0.5 / spectrum.sum())
    for _ in range(DRAWS):
        variances, weights, remainder = drawn_features(spectrum, teacher, features, rng)
        exact = sg.solve(sg.Linear(variances, weights, remainder), sgd, at=at)
        risks.append(exact.risk.values + remainder / 2)
    found = sg.solve(sg.Linear(spectrum, teacher, features=features), sgd, at=at).risk.values
    worst = np.abs(found / np.mean(risks, axis=0) - 1).max()
    print(f"{features} features, a = {a}, b = {b}, against {DRAWS} exact draws: {worst:.1%}")
    return worst < 0.06


def spread(model):
    sgd, at, ratios = sg.SGD(1.0), [1, 5, 30], []
    theory, runs = (
        sg.solve(model, sgd, at=at, spread=True),
        sg.simulate(model, sgd, at=at, seeds=RUNS),
    )
    for name in {"error", "loss", "alignment", "residual", "risk", "Q", "M"} & theory.keys():
        measuring = (runs[f"{name}_stderr"] ** 2).mean("seed") if f"{name}_stderr" in runs else 0
        found = (runs[name].var("seed", ddof=1) - measuring) ** 0.5
        ratios += (theory[f"{name}_std"] / found).values.ravel().tolist()
    print(
        f"{model.kind}: the spread over that of the runs is {min(ratios):.2f} to {max(ratios):.2f}"
    )
    return all(abs(ratio - 1) < 0.1 for ratio in ratios)


if __name__ == "__main__":
    start = sg.Overlaps([[0.5, 0.1], [0.1, 0.4]], [[0.4, 0.1], [0.05, 0.35]])
    models = sg.Softmax(3, 400), sg.Perceptron(400), sg.Committee(2, 2, 400, 0.1, init=start)
    met = [large_model(), against_the_recursion()]
    met += [against_exact_draws(300, *phase) for phase in ((0.7, 0.2), (1, 0.7), (0.7, 1.2))]
    sys.exit(not all([*met, *map(spread, models)]))
