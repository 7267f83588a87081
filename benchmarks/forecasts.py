"""How often `fit`'s 90% interval covers the truth without a rate, and how large its error is.

    python benchmarks/forecasts.py [FOLDER_OF_REAL_LOGS] [--set tuning] [--curves FOLDER_OF_CURVES]

`fit` sees each curve, with no rate, up to a tenth of its last step. The truth is its last value.
With --curves, a folder that public_runs.py describes, the image curves there are judged too.
This needs scikit-learn and Debian's dataset-fashion-mnist, and takes a few minutes on one core.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from forecast_curves import REAL, SETS, log_cases, made_cases
from threadpoolctl import threadpool_limits

import sgdcurves as sg


def judged(case):
    """One row of the study. A curve that `fit` refuses has only its family."""
    end, truth = float(case.curve.step[-1]), float(case.curve[-1])
    seen = case.curve.sel(step=slice(None, end / 10 * (1 + 1e-9))).reset_coords(drop=True)
    seen.attrs.pop("step_unit", None)  # the end is in the log's own unit, whatever that is
    try:
        fit = sg.fit(seen, until=end)
    except sg.InputError:
        return {"family": case.family}
    low, high = fit.forecast_interval
    least, most = fit.exponent_interval
    return {
        "family": case.family,
        "regime": fit.regime,
        "held": float(low <= truth <= high),
        "miss": abs(fit.forecast / truth - 1) if truth else np.inf,
        "last value": abs(float(seen[-1]) / truth - 1) if truth else np.inf,
        "width": high / low,
        "exponent held": float(least <= case.exponent <= most) if case.exponent else np.nan,
    }


def report(rows):
    study = pd.DataFrame(rows)
    fitted = study.dropna(subset="held")
    groups = {"all": fitted, "real labels or logs": fitted[fitted.family.isin(REAL)]}
    groups |= {f"- {name}": part for name, part in fitted.groupby("family", sort=False)}
    groups |= {f"called {name}": part for name, part in fitted.groupby("regime")}
    print("| Curves | Count | Coverage | Median error | Last value's error | High / low |")
    print("|---|---|---|---|---|---|")
    for name, part in groups.items():
        print(
            f"| {name} | {len(part)} | {part.held.mean():.0%} | {part.miss.median():.1%} "
            f"| {part['last value'].median():.0%} | {part.width.median():.2f} |"
        )
    known = fitted["exponent held"].dropna()
    print(f"\nThe exponent's interval holds on {known.mean():.0%} of {known.size} formulas.")
    print("Refused by fit:", study[study.held.isna()].family.value_counts().to_dict())


def image_curves(folder):
    """The benchmark's own split and score: the RMSE of the log, over all the later points."""
    rows = []
    for _, table in pd.read_csv(folder / "revisiting" / "vision.csv").groupby(["Task", "Model"]):
        seen, later = (
            table[table.Training == flag].groupby("Seen Examples").Loss.mean() for flag in (1, 0)
        )
        path = np.log(sg.fit(seen, later.index[-1]).path.dropna("step"))
        forecast, low, high = (
            np.interp(np.log(later.index), np.log(path.step), path[name])
            for name in ("forecast", "low", "high")
        )
        truth = np.log(later.to_numpy())
        covered = (low <= truth) & (truth <= high)
        rows.append([np.sqrt(np.mean((forecast - truth) ** 2)), covered.mean(), covered[-1]])
    error, covered, at_the_end = np.mean(rows, axis=0)
    print(f"Image curves: RMSE {error:.4f}; coverage {covered:.0%}, {at_the_end:.0%} at the end.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="?", help="a folder of real training logs")
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--each", type=int, default=40, help="curves of each family")
    parser.add_argument("--curves", type=Path, help="the folder of public runs")
    options = parser.parse_args()
    if options.logs and options.set == "tuning":
        parser.error("real logs belong to the held-out set")
    logs = log_cases(options.logs) if options.logs else ()
    with threadpool_limits(1):
        if options.curves:
            image_curves(options.curves)
        cases = itertools.chain(logs, made_cases(options.set, options.each))
        report([judged(case) for case in cases])


if __name__ == "__main__":
    main()
