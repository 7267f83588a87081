"""How well the schedule law predicts language-model runs and our own softmax, and how fast.

    python benchmarks/schedule_law.py FOLDER_OF_CURVES [--only protocol halves ...]

public_runs.py describes the folder. The study `networks` needs Debian's dataset-fashion-mnist too.
All of them take about five minutes on one core.
"""

import argparse
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr
from forecast_curves import scheduled_cases
from public_runs import as_curve, lr_scheduling, print_table
from threadpoolctl import threadpool_limits

import sgdcurves as sg
from sgdcurves.forecast import posterior

SIZES, WARMUP = (25, 100, 400), 2160
PROTOCOL = ("cosine_24000", "constant_24000", "wsdcon_9")
OTHER_TRIPLES = (
    ("cosine_24000", "wsd_20000_24000", "wsdcon_18"),
    ("cosine_72000", "constant_24000", "wsdcon_3"),
    ("constant_72000", "wsdld_20000_24000", "wsdcon_9"),
    ("cosine_24000", "constant_24000", "wsd_20000_24000"),
    ("wsd_20000_24000", "wsdld_20000_24000", "constant_24000"),
)


def wide_prior_alone():
    """Without the priors that were set on language models, or that hold the paper's exponents."""
    wide = {name: getattr(posterior, name)[:1] for name in ("FOR_LOSSES", "FOR_ERRORS")}
    return mock.patch.multiple(posterior, **wide)


def protocol(folder):
    """Fit three runs of a model, and predict every logged value of its other six."""
    models = [
        {path.stem: sg.read_log(path, "loss") for path in sorted(place.glob("*.csv"))}
        for place in (folder / "multipowerlaw" / f"csv_{size}" for size in SIZES)
    ]

    def miss(runs, triple):
        fit = sg.fit([runs[name] for name in triple], warmup=WARMUP)
        others = [run for name, run in runs.items() if name not in triple]
        misses = [abs(fit.predict(run.step, run.lr).values / run - 1).mean() for run in others]
        return f"{np.mean(misses):.3%}"

    rows = [
        [", ".join(triple), *(miss(runs, triple) for runs in models)]
        for triple in (PROTOCOL, *OTHER_TRIPLES)
    ]
    with wide_prior_alone():
        rows.append(["the first, by the wide prior alone", *(miss(x, PROTOCOL) for x in models)])
    print_table(["Fitted on", *(f"{size}M" for size in SIZES)], rows)


def judged(run, share):
    """One row of a study. A run that `fit` refuses has none of the figures."""
    end, truth = float(run.step[-1]), float(run[-1])
    seen = run.sel(step=slice(None, share * end))
    try:
        fit = sg.fit(seen, end, schedule=sg.schedules.table(run.step, run.lr))
    except sg.InputError:
        return {}
    low, high = fit.forecast_interval
    return {
        "covered": float(low <= truth <= high),
        "error": abs(fit.forecast / truth - 1),
        "half-width": (high - low) / 2 / fit.forecast,
        "last": abs(float(seen[-1]) / truth - 1),
    }


def halves(folder):
    """Given the start of one run and its schedule, predict its last value."""
    index, runs = lr_scheduling(folder)
    study = index.join(pd.DataFrame([judged(run, 0.5) for run in runs]))
    held_out = study[~study.tuning]
    groups = {"the other runs": held_out}
    groups |= {f"- {kind}": part for kind, part in held_out.groupby("kind")}
    groups["tuning"] = study[study.tuning]
    groups |= {f"all at rate {lr:g}": part for lr, part in study.groupby("peak_lr")}
    lengths = pd.cut(study.iterations, [0, 20_000, 40_000, 50_000])
    groups |= {f"all of {n} steps": part for n, part in study.groupby(lengths, observed=True)}
    for length in 100_000, 200_000:
        groups[f"of {length} steps"] = _halves_of(folder.glob(f"long-runs/{length}_*.csv"))
    groups["MultiPowerLaw"] = _halves_of(folder.glob("multipowerlaw/*/*.csv"))
    ladder = pd.read_csv(folder / "olmo-ladder" / "curves.csv").groupby("run")
    groups["OLMo"] = pd.DataFrame([judged(as_curve(run), 0.5) for _, run in ladder])
    print_judged(groups)


def _halves_of(paths):
    return pd.DataFrame([judged(as_curve(pd.read_csv(path)), 0.5) for path in paths])


def quarters(folder):
    """The same from a quarter of the way."""
    index, runs = lr_scheduling(folder)
    rows = [judged(runs[i], 0.25) for i in index.index[~index.tuning]]
    print_judged({"the other runs, from a quarter": pd.DataFrame(rows)})


def print_judged(groups):
    def row(name, part):
        medians = map("{:.2%}".format, part[["error", "half-width", "last"]].median())
        return [name, len(part), part.covered.isna().sum(), f"{part.covered.mean():.0%}", *medians]

    header = ["Runs", "Count", "Refused", "Coverage", "Median error", "Half-width", "Last value"]
    print_table(header, [row(*group) for group in groups.items()])


def softmax(folder):
    """Fit the exact curves under three schedules, and predict a fourth."""
    rows = []
    for lr, until in (0.1, 1e6), (0.5, 1e4):
        at = np.linspace(0, until, 201)[1:]
        shapes = [([0], [1]), ([0, 1], [1, 0.05]), ([0.5, 0.505], [1, 0.3]), ([0.7, 1], [1, 0.1])]
        rates = [sg.schedules.table(until * np.array(x), lr * np.array(y)) for x, y in shapes]
        runs = [sg.solve(sg.Softmax(3, 100), sg.SGD(rate), at=at) for rate in rates]
        for name in "loss", "error":
            *seen, fourth = (run[name].assign_coords(lr=run.rate) for run in runs)
            fit = sg.fit(seen, warmup=0)
            miss = abs(fit.predict(at, fourth.lr).values / fourth - 1)[10:]
            found = [f"{fit.parameters[key]:.3f}" for key in "pqrm"]
            with wide_prior_alone():
                found += [f"{sg.fit(seen, warmup=0).parameters[key]:.3f}" for key in "pq"]
            rows.append([name, lr, f"{until:g}", f"{miss.mean():.2%}", f"{miss[-1]:.2%}", *found])
    print_table(["Of", "Rate", "α", "Mean error", "At the end", *"pqrm", "Wide p", "Wide q"], rows)


def networks(folder):
    """The same on curves far from a language model's: small classifiers on Fashion-MNIST."""
    cases = scheduled_cases("held-out", 24)
    rows = [{"of": case.family, **judged(case.curve, 0.5)} for case in cases]
    print_judged(dict(list(pd.DataFrame(rows).groupby("of"))))


def speed(folder):
    """CPU time for 100,000 noisy steps, with their rates and without."""
    step = np.arange(1.0, 100_001)
    rate = np.minimum(step / 1000, 1) * 3e-4 * np.cos(np.pi * step / 4e5) ** 2
    noise = np.exp(0.02 * np.random.default_rng(0).standard_normal(step.size))
    loss = (2.4 + np.cumsum(rate) ** -0.4 + 600 * rate) * noise
    curve = xr.DataArray(loss, {"step": step, "lr": ("step", rate)}, "step")

    def seconds(curve):
        start = time.process_time()
        sg.fit(curve, 2e5)
        return time.process_time() - start

    plain, law = (min(seconds(one) for _ in range(3)) for one in (curve.drop_vars("lr"), curve))
    print(f"100,000 steps: {law:.2f} s with the rate, {plain:.2f} s without; {law / plain:.1f}x\n")


STUDIES = protocol, halves, quarters, networks, softmax, speed


def main():
    studies = {study.__name__: study for study in STUDIES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", type=Path)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    options = parser.parse_args()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        for name in options.only:
            studies[name](options.curves)


if __name__ == "__main__":
    main()
