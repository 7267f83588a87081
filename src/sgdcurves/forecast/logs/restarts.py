"""One curve's values on rising steps: restarts, seeds, and where a run diverged."""

from pathlib import Path

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.curve import Diverged
from sgdcurves.forecast.logs.log import Log, on_rows
from sgdcurves.forecast.logs.steps import Clock, named
from sgdcurves.tables.names import words

# A job restarts now and then. Steps that go back more often than this have another cause.
_MOST_RESTARTS, _MOST_RESTART_SHARE = 3, 0.2
_FEWEST_ZEROS, _GAPS_OF_SILENCE = 3, 3


def on_steps(
    path: Path, log: Log, values: pd.Series, clock: Clock, notes: list[str], cautions: list[str]
) -> pd.Series:
    """Without what a restart undid or is not finite, and averaged over any seeds.

    Its `attrs` hold how many of the values were `used`, and any step that it `diverged_at`.
    """
    steps = on_rows(clock.steps, values.index)
    timed = np.isfinite(steps)
    if not timed.all():
        cautions.append(f"Values with no {clock.name} are left out: {(~timed).sum():,} of them.")
        steps, values = steps[timed], values[timed]
    rows = pd.DataFrame({"step": steps, "value": values, "seed": 0.0}, copy=False)
    for name in named(log, "seed")[:1]:
        seeds = log.columns[name]()
        rows["seed"] = seeds.reindex(rows.index, method="ffill").fillna(0)
    if clock.name == "alpha":
        rows = rows.drop_duplicates()  # a saved table repeats a curve beside each entry of a matrix
        if rows.duplicated(["seed", "step"]).any():
            raise InputError(f"{path} has several values at one alpha; keep the rows of one run")
    each = [run for _, run in rows.groupby("seed")] if rows["seed"].any() else [rows]
    runs = [
        in_order(path, pd.Series(run["value"].to_numpy(), run["step"].to_numpy()), cautions)
        for run in each
        if run.size
    ]
    broken = np.concatenate([[], *(run.index[~np.isfinite(run)] for run in runs)])
    ends = [step for run in runs if (step := _diverged_at(run)) is not None]
    if not (runs := [kept for run in runs if (kept := run[np.isfinite(run)]).size]):
        raise (Diverged if broken.size else InputError)(
            f"{path} has no finite value with a {clock.name}, so the run diverged at once or never "
            "logged one; choose another metric or run"
        )
    if broken.size:
        cautions.append(
            f"Values that are NaN or infinite are left out: {broken.size:,} of them, the first "
            f"at step {broken.min():.12g}. The run may have diverged."
        )
    curve = mean_of(runs, notes, cautions)
    first, last = curve.index[[0, -1]]
    curve.attrs = {
        "used": int(sum(((first <= run.index) & (run.index <= last)).sum() for run in runs))
    }
    if ends := [step for step in ends if step > last]:
        curve.attrs["diverged_at"] = min(ends)
    return curve


def _diverged_at(run: pd.Series) -> float | None:
    """Where the values stop being finite. Some scripts write NaN between their evaluations."""
    finite = np.flatnonzero(np.isfinite(run))
    if not finite.size or finite[-1] == run.size - 1:
        return None
    usual_gap = np.median(np.diff(finite)) if finite.size > 1 else 1
    return float(run.index[finite[-1] + 1]) if run.size - finite[-1] > usual_gap else None


def in_order(path: Path, curve: pd.Series, cautions: list[str]) -> pd.Series:
    """The curve on rising steps. What was written last wins, and a restart undoes what follows."""
    if curve.size > 1 and (step := curve.index[-1]) < curve.index[-2]:
        # A closing line may repeat the best step.
        recalled = (curve.iloc[:-1][curve.index[:-1] == step] == curve.iloc[-1]).any()
        curve = curve.iloc[: curve.size - recalled]
    steps = curve.index.to_numpy()
    back = np.flatnonzero(np.diff(steps) < 0)
    if back.size > max(_MOST_RESTARTS, _MOST_RESTART_SHARE * steps.size):
        if not curve.index.is_unique:
            raise InputError(
                f"the steps in {path} repeat and go back {back.size:,} times, as if several runs "
                "were mixed; keep one run, or name another column with --step"
            )
        cautions.append("The rows are not in the order of their steps, and were sorted.")
        return curve.sort_index()
    lowest_later = np.append(np.minimum.accumulate(steps[::-1])[-2::-1], np.inf)
    kept = steps < lowest_later
    repeats = int(np.count_nonzero(np.diff(steps) == 0))
    if back.size:
        cautions.append(
            f"The run restarts {_times(back.size)}, last from step {steps[back[-1]]:.12g} back to "
            f"{steps[back[-1] + 1]:.12g}. The {np.count_nonzero(~kept) - repeats:,} values that "
            "it went back over are left out."
        )
    if repeats:
        cautions.append(f"A step is repeated {_times(repeats)}; the last value of each is kept.")
    return curve[kept]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def mean_of(runs: list[pd.Series], notes: list[str], cautions: list[str]) -> pd.Series:
    """The mean on the steps that all the runs span, since it would jump where one of them ends.

    Runs that end early are left out instead, if that keeps more values.
    """
    if len(runs) == 1:
        return runs[0]
    runs = sorted(runs, key=lambda run: -run.index[-1])
    steps = np.unique(np.concatenate([run.index for run in runs]))
    starts = np.maximum.accumulate([run.index[0] for run in runs])
    ends = np.array([run.index[-1] for run in runs])
    shared = np.searchsorted(steps, ends, "right") - np.searchsorted(steps, starts)
    last = int(np.argmax(shared * np.arange(1, len(runs) + 1)))
    kept = steps[(starts[last] <= steps) & (steps <= ends[last])]
    notes.append(f"The curve is the mean over {last + 1} seed{'s' * (last > 0)}.")
    if last + 1 < len(runs) or kept.size < steps.size:
        cautions.append(
            f"The seeds span different steps. The curve has {last + 1} of the {len(runs)}, from "
            f"{kept[0]:.12g} to {kept[-1]:.12g}, where all of those have values."
        )
    values = [np.interp(kept, run.index, run.to_numpy()) for run in runs[: last + 1]]
    return pd.Series(np.mean(values, axis=0), kept)


def without_zeros(name: str, curve: pd.Series, cautions: list[str]) -> pd.Series:
    """A loss that drops to exactly 0 and stays there is how some trainers log NaN."""
    others = np.flatnonzero(curve.to_numpy())
    if "loss" not in words(name) or not others.size or curve.size - others[-1] <= _FEWEST_ZEROS:
        return curve
    before = curve.iloc[: others[-1] + 1]
    sudden = before.iloc[-1] > before.max() / 100
    cautions.append(
        f"{name} is exactly 0 from step {curve.index[before.size]:.12g} on. "
        + (
            "Those values are left out: the run has probably diverged, and logs NaN as 0."
            if sudden
            else "It may have been written with too few digits."
        )
    )
    return before if sudden else curve


def silence(name: str, own: pd.Series, steps: pd.Series) -> list[str]:
    """A warning if the run's `steps` go on for long after the metric's `own`."""
    if (later := steps[steps > own.max()]).empty:
        return []
    gaps = np.diff(np.unique(own[np.isfinite(own)]))
    if not gaps.size or later.max() - own.max() < _GAPS_OF_SILENCE * gaps[-3:].max():
        return []
    return [
        f"The run has no values of {name} from step {later.min():.12g} on, though it goes on to "
        f"{later.max():.12g}. It may have diverged."
    ]
