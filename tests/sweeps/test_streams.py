"""A few numbers of each engine, so that no change to a random stream goes unnoticed.

After such a change, raise STREAM_VERSION, then write new numbers by running this file with Python.
They record what the code gave, and say nothing of whether it is right.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.version import STREAM_VERSION

PINNED = Path(__file__).with_name("streams.json")


def features():
    x = np.sin(np.arange(1200.0) ** 2).reshape(200, 6)
    return sg.Features(x, x[:, :3].argmax(axis=1), whiten=False)


BOTH, PLAIN, OPTIONS = ("overlaps", "weights"), {}, {"batch": 2, "momentum": 0.5, "average": True}
MODELS = {
    "softmax": (lambda: sg.Softmax(3, 20), PLAIN, BOTH),
    "noisy softmax": (lambda: sg.Softmax(3, 20, label_noise=0.1), PLAIN, BOTH),
    "many classes": (lambda: sg.Softmax(60, 250), PLAIN, BOTH[:1]),
    "wide": (lambda: sg.Softmax(20, 40), PLAIN, BOTH[1:]),
    "shells": (lambda: sg.Softmax(3, 60, spectrum=np.repeat([1, 0.5], 30)), PLAIN, ["shells"]),
    "spectrum": (lambda: sg.Softmax(3, 20, spectrum=sg.power_spectrum(20, 1)), PLAIN, BOTH[1:]),
    "perceptron": (lambda: sg.Perceptron(20), OPTIONS, BOTH),
    "committee": (lambda: sg.Committee(2, 2, 20, noise_variance=0.1), PLAIN, BOTH),
    "features": (features, PLAIN, BOTH[1:]),
}
CASES = [f"{name}, {engine}" for name, (_, _, engines) in MODELS.items() for engine in engines]


def numbers(case):
    name, engine = case.split(", ")
    model, options, _ = MODELS[name]
    sgd = sg.SGD(0.5, **options)
    run = sg.simulate(model(), sgd, at=[1, 1000], seeds=[5], engine=engine, threads=1)
    return run["risk" if "risk" in run else "loss"].values[0].tolist()


@pytest.mark.parametrize("case", CASES)
def test_the_streams_are_those_of_their_version(case):
    pinned = json.loads(PINNED.read_text())
    assert pinned["version"] == STREAM_VERSION, f"write the new numbers: python {__file__}"
    # Processors differ by rounding, and another stream by a hundred times this or more.
    assert numbers(case) == pytest.approx(pinned[case], rel=1e-5), (
        "a seed's numbers changed: raise STREAM_VERSION in version.py, so that sweeps redo "
        f"their stored runs, and then run: python {__file__}"
    )


if __name__ == "__main__":
    found = {"version": STREAM_VERSION} | {case: numbers(case) for case in CASES}
    PINNED.write_text(json.dumps(found, indent=1) + "\n")
