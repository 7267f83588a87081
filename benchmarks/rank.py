"""How often `rank` keeps a sweep's winner from half-way, and how much compute it saves.

    python benchmarks/rank.py FOLDER_OF_CURVES

A sweep is the lr-scheduling runs of one model and length, which public_runs.py describes. Beside
the whole sweeps stand random ones of five runs, drawn from the four large ones. The correlation of
the errors was set on the two shorter of those. This takes about a minute on one core.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from public_runs import lr_scheduling, print_table
from threadpoolctl import threadpool_limits

import sgdcurves as sg
from sgdcurves.forecast.rank import chances_of_best, kept, peak_rate, ranked

SMALL, DRAWS = 5, 100
TUNED_UP_TO = 25_000  # steps


def ranking(runs):
    """What `rank` gives, with each run's value now and at its end."""
    end = min(float(run.step[-1]) for run in runs.values())
    halves = {name: run.sel(step=slice(end / 2)) for name, run in runs.items()}
    plans = {name: sg.schedules.table(run.step, run.lr) for name, run in runs.items()}
    table, fits, _ = ranked(halves, end, plans)
    table["peak"] = pd.Series({name: peak_rate(fit) for name, fit in fits.items()})
    table["length"] = end
    table["now"] = pd.Series({name: float(run[-1]) for name, run in halves.items()})
    table["end"] = pd.Series(
        {name: float(run.sel(step=end, method="nearest")) for name, run in runs.items()}
    )
    return table


def among(table):
    """The same for some of the runs, without fitting them again."""
    known = table.dropna(subset="forecast").sort_values("forecast")
    values = known[["forecast", "low", "high"]].to_numpy()
    keep = kept(chances_of_best(values, known.peak.to_numpy()))
    return pd.concat([known.assign(keep=keep), table.drop(known.index)])


def judged(table):
    by_now, count = table.sort_values("now"), table.keep.sum()
    choices = {
        "`rank`": table[table.keep],
        "as many, by the last value": by_now[:count],
        "the best forecast alone": table[:1],
        "the best last value alone": by_now[:1],
    }
    return [
        {
            "rule": rule,
            "kept": chosen.end.min() == table.end.min(),
            "saved": (1 - len(chosen) / len(table)) / 2,
            "regret": chosen.end.min() / table.end.min() - 1,
        }
        for rule, chosen in choices.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", type=Path)
    index, runs = lr_scheduling(parser.parse_args().curves)
    groups = index.groupby(["dataset", "layers", "width", "iterations"]).groups.values()
    start = time.process_time()
    tables = [ranking({i: runs[i] for i in group}) for group in groups]
    seconds = (time.process_time() - start) * 100 / len(runs)
    rng, large = np.random.default_rng(0), [table for table in tables if len(table) > 2 * SMALL]
    small = [among(one.sample(SMALL, random_state=rng)) for one in large for _ in range(DRAWS)]
    kinds = {
        "All": tables,
        "Of over 10 runs": large,
        "Random fives, held out": [table for table in small if table.length.max() > TUNED_UP_TO],
        "Random fives, tuning": [table for table in small if table.length.max() <= TUNED_UP_TO],
    }
    rows = []
    for name, sweeps in kinds.items():
        study = pd.DataFrame([row for table in sweeps for row in judged(table)])
        for rule, part in study.groupby("rule", sort=False):
            shares = (
                f"{part.kept.mean():.0%}",
                f"{part.saved.mean():.0%}",
                f"{part.regret.mean():.3%}",
            )
            rows.append([f"{name} ({len(sweeps)})", rule, *shares])
    print_table(["Sweeps", "Rule", "Winner kept", "Compute saved", "Mean regret"], rows)
    print(f"Ranking 100 runs takes {seconds:.0f} s.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
