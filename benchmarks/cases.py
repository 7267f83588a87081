"""The timed runs of speed.py. They use only what release 400b363 also has.

Run as a script, it times the run that each line of its input names. speed.py does that with the
release on the path.
"""

import json
import math
import sys
import time
from dataclasses import replace
from typing import Any, NamedTuple

import baselines

import sgdcurves as sg


class Case(NamedTuple):
    model: Any
    sgd: Any
    until: float
    seeds: int  # to a round
    target: float | None = None  # over the release
    loop: Any = baselines.compiled_softmax
    options: tuple = ()
    in_release: bool = True


def logistic(teacher_fields, student_fields, noise, out, context):
    label = 1.0 if context.cluster == 0 else -1.0
    out[0] = label / (1 + math.exp(label * (student_fields[0] + context.scalars[0])))
    context.scalar_out[0] = out[0]


def sloped(dim):
    return sg.Softmax(3, dim, spectrum=sg.power_spectrum(dim, 1))


MAIN, PLAIN = sg.Softmax(3, 500), sg.SGD(1)
COMMITTEE, SMALL = (
    sg.Committee(8, 4, 1000, 1e-3, init="teacher-span"),
    sg.Committee(2, 2, 1000, 0.1),
)
LAYERS, CLUSTERS = replace(COMMITTEE, second_layer_lr=1), sg.Mixture([[1], [-1]], [0.3, 0.7])
LENGTH = {"length": lambda q, m, p: q[0, 0]}
MIXTURE = sg.Custom(logistic, 1, 1, 1000, metrics=LENGTH, scalars=[0], inputs=CLUSTERS)
EXPLICIT, NEVER = (("engine", "weights"), ("skip", False)), (("stop", ("risk", 1e-30)),)
UNSTOPPED = "committee, p = k = 2, dim = 1000, 32 seeds, α = 100"
STOPPED = "the same, with a `stop` that is never met"
CASES = {
    "softmax, K = 3, dim = 500, 8 seeds, α = 1e6": Case(MAIN, PLAIN, 1e6, 8, 2),
    "K = 3, one seed, α = 1e5": Case(MAIN, PLAIN, 1e5, 1),
    "K = 3 on weights, no skipping, α = 1e4": Case(MAIN, PLAIN, 1e4, 1, options=EXPLICIT),
    "Adam, K = 3, dim = 500, α = 1e3": Case(MAIN, sg.Adam(0.1), 1e3, 2, 3, baselines.compiled_adam),
    "K = 20, dim = 200, α = 1e5": Case(sg.Softmax(20, 200), PLAIN, 1e5, 1),
    "K = 100, dim = 200, α = 1e5": Case(sg.Softmax(100, 200), PLAIN, 1e5, 1, 2.2),
    "K = 1,000, dim = 2,048, α = 10": Case(sg.Softmax(1000, 2048), PLAIN, 10, 1, 2),
    "K = 3, dim = 200, a spectrum with β = 1, α = 1e5": Case(sloped(200), sg.SGD(0.5), 1e5, 2, 2),
    "K = 3, dim = 200,000, in shells, α = 10": Case(
        sloped(200_000), sg.SGD(0.5), 10, 1, in_release=False
    ),
    "committee, p = 8, k = 4, dim = 1000, 8 seeds, α = 1e4": Case(
        COMMITTEE, sg.SGD(8), 1e4, 8, 1.5, baselines.compiled_committee
    ),
    "with a trained second layer, α = 1e3": Case(
        LAYERS, PLAIN, 1e3, 8, None, baselines.compiled_two_layers
    ),
    UNSTOPPED: Case(SMALL, PLAIN, 100, 32, None, baselines.compiled_committee),
    STOPPED: Case(SMALL, PLAIN, 100, 32, 3, baselines.compiled_committee, NEVER),
    "a `Custom` mixture with a bias, dim = 1000, 8 seeds, α = 1e3": Case(
        MIXTURE, PLAIN, 1e3, 8, None, baselines.compiled_mixture
    ),
}


def timed(name, turn, until=None):
    """The CPU seconds for an example, and the runs. Turn 0 is short, and compiles."""
    case = CASES[name]._replace(until=until or CASES[name].until)
    seeds, options = range(turn * case.seeds, (turn + 1) * case.seeds), dict(case.options)
    times = {"until": case.until} if turn else {"at": [case.until / 100]}
    start = time.process_time()
    runs = sg.simulate(case.model, case.sgd, seeds=seeds, threads=1, **times, **options)
    return (time.process_time() - start) / (case.seeds * case.until * case.model.dim), runs


if __name__ == "__main__":
    for line in sys.stdin:
        print(timed(*json.loads(line))[0], flush=True)
