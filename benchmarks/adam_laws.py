"""Adam's late exponents: slopes over the last decade of runs, beside the flow's and the law's.

Usage: python benchmarks/adam_laws.py [UNTIL]
"""

import sys
import warnings

import numpy as np

import sgdcurves as sg

NAMES = "alignment", "residual", "error", "loss"
until = float(sys.argv[1]) if len(sys.argv) > 1 else 3e5
model, at = sg.Softmax(3, 64), np.geomspace(until / 10, until, 41)


def slopes(values):
    return np.polyfit(np.log(at), np.log(values).T, 1)[0]


for adam in sg.Adam(0.003), sg.Adam(3.0), sg.Adam(3.0, betas=(0.9, 0.95)):
    runs = sg.simulate(model, adam, at=at, seeds=4)
    with warnings.catch_warnings(action="ignore"):
        flow, law = (ask(model, adam, at=at, check=False) for ask in (sg.solve, sg.asymptote))
    print(adam.settings(), flow.notes)
    for name in NAMES:
        each, ratio = slopes(runs[name].values), (runs[name] / flow[name]).mean().item()
        print(
            f"  {name:10} runs {each.mean():+.3f} ± {each.std(ddof=1) / 2:.3f}  "
            f"flow {slopes(flow[name].values):+.3f}  law {law[name].exponent:+.3f}  "
            f"runs/flow {ratio:.3f}",
            flush=True,
        )
