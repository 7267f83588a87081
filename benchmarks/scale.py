"""How well a ladder of small models predicts larger ones, beside Chinchilla's form.

    python benchmarks/scale.py FOLDER_OF_CURVES

public_runs.py describes the folder. This takes about half a minute on one core.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from public_runs import as_curve, print_table
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

import sgdcurves as sg


def chinchilla(ends):
    """E + a·n^(−α) + c·tokens^(−β), fitted to last values from several starts."""

    def form(x, rows):
        size, tokens = rows.params / 1e9, rows.step * rows.batch_tokens / 1e10
        return x[0] + x[1] * size ** -x[2] + x[3] * tokens ** -x[4]

    fits = [
        least_squares(lambda x: np.log(form(x, ends) / ends.loss), start, bounds=(0, np.inf))
        for start in ([2, 0.5, power, 0.5, power] for power in (0.1, 0.3, 0.6))
    ]
    return lambda rows: form(min(fits, key=lambda fit: fit.cost).x, rows)


def fitted(table):
    runs = [run for _, run in table.groupby("run")]
    columns = {"size": "params", "batch": "batch_tokens", "warmup": "warmup"}
    settings = {key: [run[column].iloc[0] for run in runs] for key, column in columns.items()}
    return sg.fit([as_curve(run) for run in runs], **settings)


def judged(fit, run):
    first = run.iloc[0]
    found = fit.predict(
        run.step, run.lr, size=first.params, batch=first.batch_tokens, warmup=first.warmup
    )
    errors, end = np.abs(found.values / run.loss.to_numpy() - 1), found[-1]
    return {
        "whole": errors[errors.size // 10 :].mean(),
        "last": errors[-1],
        "worst": errors[-1],
        "half-width": float((end.high - end.low) / end / 2),
        "covered": bool(end.low <= run.loss.iloc[-1] <= end.high),
    }


def split(table, seen, title):
    fit, ends = fitted(seen), table.groupby("run").last()
    rival = chinchilla(seen.groupby("run").last())
    for size, runs in table[table.params > seen.params.max()].groupby("params"):
        study, own = (
            pd.DataFrame([judged(fit, run) for _, run in runs.groupby("run")]),
            ends[ends.params == size],
        )
        errors = study.whole.mean(), study["last"].mean(), study.worst.max()
        theirs = np.abs(rival(own) / own.loss - 1).mean()
        shares = map("{:.2%}".format, [*errors, theirs, study["half-width"].mean()])
        yield [title, f"{size / 1e9:.2g}B", *shares, f"{study.covered.sum()} of {len(study)}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", type=Path)
    table = pd.read_csv(parser.parse_args().curves / "olmo-ladder" / "curves.csv")
    names, rows = table.run.str.split("-").str[0], []
    smaller = ["190M", "370M", "760M", "1B"]
    for sizes in [*itertools.combinations(smaller, 3), smaller]:
        rows += split(table, table[names.isin(sizes)], ", ".join(sizes))
    short = table.run.str.contains(r"-(?:0.5|1|2)xC") & names.isin(smaller[:3])
    rows += split(table, table[short], "190M, 370M, 760M, their three shortest runs")
    header = ["Whole curve", "Last value", "Its worst", "Chinchilla", "Half-width", "Covered"]
    print_table(["Fitted on", "Predicts", *header], rows)
    start = time.process_time()
    fitted(pd.concat([table, table[names == "1B"].assign(run=lambda own: own.run + " again")]))
    print(f"A ladder of 30 runs takes {time.process_time() - start:.1f} s.")


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        main()
