"""What counts a log's steps, and where its curve ends."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import Log, choose, is_measure, is_rate, listed
from sgdcurves.tables.names import folded, part, stem, words

ROW = "row"
# In order of preference, as `folded` spells them.
COUNTERS = (
    *("trainerglobalstep", "globalstep", "step", "steps"),
    *("iteration", "iterations", "iter", "iternum"),
)
EPOCHS = ("epoch", "epochs")
_AMOUNTS = ("alpha", "examples", "samples", "tokens", "t")
# These may mean something else, as batch does its size, so they must be seen to count up.
_LIKELY = ("numupdates", "updates", "update", "it", "itr", "batch", "batchidx", "count")
_STEP_WORDS = {"step", "steps", "iter", "iters", "iteration", "iterations", "update", "updates"}
_TIMES = {"time", "timestamp", "runtime", "walltime", "wall", "elapsed", "took", "seconds", "date"}
_EARLIEST_TIMESTAMP, _MOST_RESTARTS = 1e9, 3

_FEWEST_ZEROS, _GAPS_OF_SILENCE = 3, 3


class Clock(NamedTuple):
    name: str
    steps: pd.Series  # for every row of the log that has one
    note: str
    built: bool = False  # a running count, and not the column as it stands


def named(log: Log, *kinds: str) -> list[str]:
    """The columns with these names, such as step or train/step, in the same order."""
    own = {name: _kind(name) for name in sorted(log.columns, key=len)}
    return [name for kind in kinds for name in own if own[name] == kind]


def is_bookkeeping(name: str) -> bool:
    others = ("seed", "walltime", "timestamp", "partial")
    return _kind(name) in (*COUNTERS, *EPOCHS, *_AMOUNTS, *_LIKELY, *others)


def log_calls(log: Log) -> str | None:
    """The column in which W&B counts the calls of its log function."""
    if "Step" in log.columns and any(" - " in name for name in log.columns):
        return "Step"
    return "_step" if "_step" in log.columns else None


def positions(log: Log) -> pd.Series | None:
    """Each row's rank in the time of its own run, as well as that is known without a metric."""
    clocks = named(log, *EPOCHS)[:1] + named(log, *COUNTERS, *_LIKELY, *_AMOUNTS)[:1]
    rising = (name for name in log.columns if (log.sound(name).diff() > 0).mean() > 0.7)
    if not (clocks := clocks or [name for name in rising if not is_measure(name)][:1]):
        return None
    frame = pd.concat({name: log.sound(name) for name in clocks}, axis=1, sort=True).ffill()
    return frame.fillna(0).groupby(clocks).ngroup()


def find_clock(path: Path, log: Log, metric: str, rows: pd.Index, wanted: str | None) -> Clock:
    """What counts the steps of these rows."""
    count = Clock(ROW, pd.Series(np.arange(1.0, rows.size + 1), rows), "The values are counted.")
    if wanted == ROW and ROW not in log.columns:
        return count
    for name in named(log, "seed")[:1]:  # each seed counts anew, so one of them is judged
        seeds = log.sound(name).reindex(rows).ffill().fillna(0)
        rows = rows[seeds == seeds.mode()[0]]
    view = _View(log, rows)
    if wanted is not None:
        name = choose(path, "step column", wanted, log.columns, lambda n: log.sound(n).size)
        log.columns[name]()  # reports any fault in it
        return view.running(name) if view.begins_anew(name) else view.clock(name)
    if calls := log_calls(log):
        run = metric.rpartition(" - ")[0]
        own = [n for n in log.columns if n.rpartition(" - ")[0] in (run, "") and n != calls]
        for name in filter(_names_a_step, own):
            if name != metric and view.counts_up(name, strictly=False) and view.has(name):
                return view.clock(name)
    if clock := next(view.candidates(metric), None):
        return clock
    for name in filter(view.has, named(log, *COUNTERS, *EPOCHS, *_AMOUNTS)):
        if rows.size == 1:
            return view.clock(name)
        raise InputError(
            f"every {name} of {metric} in {path} is {view.values(name).iloc[0]:g}; give --step "
            f"{ROW} to count the values, or name another column with --step"
        )
    others = [name for name in log.columns if name != metric and not is_measure(name)]
    if rows.size > 2 and not any(view.rises(name) > 0.6 for name in filter(view.has, others)):
        log.cautions.append(
            f"Nothing counts the steps of {metric}; its values are taken to be evenly spaced."
        )
        return count
    raise InputError(
        f"cannot tell which column of {path} counts the steps; give --step {ROW} to count the "
        f"rows, or one of: {listed(log.columns, lambda name: log.sound(name).size)}"
    )


class _View:
    """A log's columns, as they stand on the rows of one curve."""

    def __init__(self, log: Log, rows: pd.Index) -> None:
        self._log, self._rows = log, rows
        self._on_rows = cache(lambda name: self._steps(name).reindex(rows))
        self._epoch = next(filter(self.has, named(log, *EPOCHS)), None)

    def candidates(self, metric: str) -> Iterator[Clock]:
        """Every column that could be the step, the best first."""
        log, epochs = self._log, [self._epoch] if self._epoch else []
        # With accumulated gradients, step repeats where iter does not.
        counters = sorted(named(log, *COUNTERS), key=lambda name: not self._changes(name) > 0.75)
        for name in counters + named(log, *EPOCHS, *_AMOUNTS):
            log.columns[name]()  # a fault in it is reported, not passed over
            if self._is_own(name) and self.rises(name):
                often = name not in epochs or self._changes(name) > 0.5
                if often and not self.begins_anew(name):
                    yield self.clock(name)
        usual = named(log, *COUNTERS, *_LIKELY)
        others = [n for n in log.columns if not (is_bookkeeping(n) or is_measure(n) or is_rate(n))]
        others = [name for name in others if name != metric and self._is_own(name)]
        whole = [n for n in others if not _is_time(n) and not (self.values(n) % 1).any()]
        own_first = sorted(usual + epochs, key=self._is_own, reverse=True)
        for name in filter(self.has, own_first + whole):
            if self.counts_up(name, strictly=name in whole):
                yield self.clock(name)
        for name in filter(self.has, usual + whole):
            if self.begins_anew(name) and self._counts_within_epochs(name):
                yield self.running(name)
        for name in epochs + named(log, *COUNTERS):
            if self.has(name) and self.rises(name) and not self.begins_anew(name):
                yield self.clock(name)
        for name in sorted(others, key=_is_time):
            stamps = _is_time(name) and self.values(name).min() > _EARLIEST_TIMESTAMP
            if self.counts_up(name, strictly=True) and not stamps:
                yield self.clock(name)

    def clock(self, name: str) -> Clock:
        if _counts_epochs_from_zero(self._log, name, self._rows):
            note = f"The step is {name} + 1, since 0 is the end of the first epoch."
            return Clock(name, self._steps(name) + 1, note)
        obvious = name.lower() in ("step", "steps")
        return Clock(name, self._steps(name), "" if obvious else f"The step is {name}.")

    def running(self, name: str) -> Clock:
        """A count through the whole log, from one that begins anew with each epoch."""
        assert self._epoch
        seen = np.unique(self.values(name))
        gaps = np.unique(np.diff(seen))
        # Logged at 0, 10, … 90, an epoch has 100 steps.
        length = max(
            seen[-1] + (seen[0] == 0), seen[-1] - seen[0] + gaps[0] if gaps.size == 1 else 0
        )
        if name in self._log.totals:
            total = self._log.totals[name]().reindex(self._rows).max()
            length = total if seen[-1] <= total <= 2 * length else length
        epochs = self._steps(self._epoch)
        steps = (epochs - (epochs.min() >= 1)) // 1 * length + self._steps(name)
        note = f"The step is a running count of {name}, with {length:,g} to each {self._epoch}."
        return Clock(name, steps.dropna(), note, built=True)

    def values(self, name: str) -> pd.Series:
        return self._on_rows(name).dropna()

    def has(self, name: str) -> bool:
        return bool(self.values(name).size > self._rows.size / 2)

    def rises(self, name: str) -> float:
        """The share of the rows on which it goes up; or down, if the rows are sorted backwards."""
        changes = self.values(name).diff().dropna()
        backwards = is_bookkeeping(name) and (changes < 0).all()
        return float((changes != 0 if backwards else changes > 0).sum() / max(1, changes.size))

    def begins_anew(self, name: str) -> bool:
        """Whether it counts within each epoch, which would otherwise pass for restarts."""
        if self._epoch in (None, name):
            return False
        next_epoch = self._on_rows(self._epoch).diff() > 0
        falls = self._on_rows(name).diff()[next_epoch] <= 0
        return bool(falls.sum() > next_epoch.sum() / 2)

    def counts_up(self, name: str, strictly: bool) -> bool:
        changes = self.values(name).diff().dropna()
        if self.begins_anew(name) or not strictly:
            return self.rises(name) > 0.5 and not self.begins_anew(name)
        return changes.size > 1 and (changes <= 0).sum() <= min(_MOST_RESTARTS, changes.size / 10)

    def _counts_within_epochs(self, name: str) -> bool:
        same_epoch = self._on_rows(self._epoch).diff() == 0
        return bool((self._on_rows(name).diff()[same_epoch] > 0).mean() > 0.8)

    def _changes(self, name: str) -> float:
        return float((self.values(name).diff().dropna() != 0).mean())

    def _is_own(self, name: str) -> bool:
        """Whether it stands on the rows themselves, and is not carried over from other lines."""
        return bool(self._log.sound(name).reindex(self._rows).count() > self._rows.size / 2)

    def _steps(self, name: str) -> pd.Series:
        column = self._log.sound(name)
        if not self._log.printed or column.empty or not is_bookkeeping(name):
            return column
        return column if self._is_own(name) else carried(column, self._rows)


def carried(steps: pd.Series, rows: pd.Index) -> pd.Series:
    """Steps for rows that have none: the last printed, or the next if it closes each block."""
    closes = rows[0] < steps.index[0] and rows[-1] < steps.index[-1]
    return steps.reindex(steps.index.union(rows), method="bfill" if closes else "ffill")


def _kind(name: str) -> str:
    return folded(stem(name))


def _names_a_step(name: str) -> bool:
    """Whether it is like trainer/global_step, current_steps or num_updates."""
    quantity = name.rpartition(" - ")[2]
    own = words(quantity)
    counts = _kind(quantity) in COUNTERS or not _STEP_WORDS.isdisjoint(own[-2:])
    return counts and quantity != "_step" and not (is_measure(quantity) or _is_time(quantity))


def _is_time(name: str) -> bool:
    return not _TIMES.isdisjoint(words(name))


def _counts_epochs_from_zero(log: Log, name: str, rows: pd.Index) -> bool:
    """Whether epoch 0 is the first epoch of training, as in Keras, and not a test before it."""
    steps = log.sound(name)
    # In TensorBoard, Keras calls the epoch a step, and starts each name with epoch_.
    if "epoch_loss" in log.columns and not named(log, *EPOCHS) and name == "step":
        own = [log.sound(n).index for n in log.columns if n.startswith("epoch_")]
        return any(rows[0] in index for index in own) and steps.reindex(rows).min() == 0
    if _kind(name) not in EPOCHS or steps.min() != 0 or (steps % 1).any():
        return False
    measures = {
        n: own for n in filter(is_measure, log.columns) if (own := log.sound(n).dropna()).size
    }
    firsts = {n: carried(steps, own.index)[own.index].min() for n, own in measures.items()}
    training = [
        first for n, first in firsts.items() if stem(n) == "loss" and part(n) in ("", "train")
    ]
    return not (1 in training and 0 in firsts.values())


def without_summary(log: Log) -> Log:
    """Hugging Face's Trainer closes with means over the run, and may score its best checkpoint."""
    ends = [log.sound(name).index for name in log.columns if folded(name).endswith("trainruntime")]
    clocks = (log.sound(name) for name in named(log, *COUNTERS, *EPOCHS)) if ends else ()
    steps = next((own for own in clocks if ends[0].isin(own.index).any()), None)
    if steps is None:
        return log
    closing = steps.index[steps == steps.where(steps.index.isin(ends[0])).ffill()]
    log.columns.pop("train/train_loss", None)  # an event file may have it before the run time
    late = False
    for name in [*log.columns]:
        column = log.sound(name)
        if (dropped := column.index.isin(closing)).any() and not is_bookkeeping(name):
            kept = column[~dropped]
            late |= part(name) in ("test", "validation") or (kept.size > 0 and part(name) == "")
            log.columns[name] = kept.copy
            if kept.empty:
                del log.columns[name]
    if late:
        log.cautions.append(
            "Evaluations after the end of training are left out: they may be of an earlier "
            "checkpoint."
        )
    return log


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
