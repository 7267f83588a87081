"""What counts a log's steps."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import (
    BAR,
    Log,
    choose,
    is_evaluation,
    is_measure,
    is_rate,
    listed,
    on_rows,
)
from sgdcurves.tables.cells import rounding_error
from sgdcurves.tables.names import folded, part, stem, words

ROW = "row"
# In order of preference, as `folded` spells them.
COUNTERS = (
    *("trainerglobalstep", "globalstep", "step", "steps"),
    *("iteration", "iterations", "iter", "iternum", "totalcount"),
)
EPOCHS = ("epoch", "epochs")
_AMOUNTS = ("alpha", "examples", "samples", "tokens", "t")
# These may mean something else, as batch does its size, so they must be seen to count up.
LIKELY = (
    "numupdates",
    "updates",
    "update",
    "it",
    "itr",
    "batch",
    "batchidx",
    "count",
    "countinthebar",
)
_STEP_WORDS = {"step", "steps", "iter", "iters", "iteration", "iterations", "update", "updates"}
_TIMES = {"time", "timestamp", "runtime", "walltime", "wall", "elapsed", "took", "seconds", "date"}
_NOT_STEPS = {"token", "tokens", "samples", "examples", "images", "flos", "percent", "progress"}
_SUMMARY_MARKS, _MOST_SUMMARIES = ("trainruntime", "trainsamplespersecond"), 10
_EARLIEST_TIMESTAMP, _MOST_RESTARTS, _MOST_RESUMES, _MOST_BARS = 1e9, 3, 100, 5


class Clock(NamedTuple):
    name: str
    steps: pd.Series  # for every row of the log that has one
    note: str
    built: bool = False  # a running count, and not the column as it stands

    @property
    def counts_epochs(self) -> bool:
        return _kind(self.name) in EPOCHS


class _Flaws(NamedTuple):
    """What speaks against a counter as the step, the gravest first."""

    no_count: bool = False  # a time, or another amount with a fraction
    coarse: bool = False  # it stands still on most rows
    bar: bool = False
    built: bool = False  # it begins anew with each epoch
    unnamed: bool = False
    borrowed: bool = False  # it is printed on other lines


def named(log: Log, *kinds: str) -> list[str]:
    """The columns with these names, such as step or train/step, in the same order."""
    own = {name: _kind(name) for name in sorted(log.columns, key=len)}
    return [name for kind in kinds for name in own if own[name] == kind]


def is_bookkeeping(name: str) -> bool:
    others = ("seed", "walltime", "timestamp", "partial", folded(BAR))
    return _kind(name) in (*COUNTERS, *EPOCHS, *_AMOUNTS, *LIKELY, *others)


def log_calls(log: Log) -> str | None:
    """The column in which W&B counts the calls of its log function."""
    if "Step" in log.columns and any(" - " in name for name in log.columns):
        return "Step"
    return "_step" if "_step" in log.columns else None


def positions(log: Log) -> pd.Series | None:
    """Each row's rank in the time of its own run, as well as that is known without a metric."""
    clocks = named(log, *EPOCHS)[:1] + named(log, *COUNTERS, *LIKELY, *_AMOUNTS)[:1]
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
        return view.clock(name)
    if calls := log_calls(log):
        run = metric.rpartition(" - ")[0]
        own = [n for n in log.columns if n.rpartition(" - ")[0] in (run, "") and n != calls]
        for name in filter(_names_a_step, own):
            changes = np.diff(view.values(name))  # unlike seconds a step, it hardly ever falls
            if name != metric and view.has(name) and (changes > 0).sum() > 9 * (changes < 0).sum():
                return view.clock(name)
    if clock := view.best(metric):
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
        self._own = cache(lambda name: on_rows(log.sound(name), rows))
        self._filled = cache(
            lambda name: self._own(name) if self._is_own(name) else on_rows(self._steps(name), rows)
        )
        self.values = cache(lambda name: self._filled(name).dropna())
        self._epoch = next(filter(self.has, named(log, *EPOCHS)), None)

    def best(self, metric: str) -> Clock | None:
        """The counter with the least flaws. A name only breaks a tie, and spares reading others."""
        log, flaws = self._log, dict[str, _Flaws]()
        # With accumulated gradients, step repeats where iter does not.
        if len(counters := named(log, *COUNTERS)) > 1:
            counters.sort(key=lambda name: not self._changes(name) > 0.75)
        others = [n for n in log.columns if not (is_bookkeeping(n) or is_measure(n) or is_rate(n))]
        others = sorted((name for name in others if name != metric), key=_is_time)
        likely = named(log, *LIKELY)
        for name in [*counters, *named(log, *EPOCHS, *_AMOUNTS), *likely, BAR, *others]:
            at_best = _Flaws(_is_time(name), unnamed=not is_bookkeeping(name))
            if flaws and min(flaws.values()) <= at_best:
                continue
            if is_bookkeeping(name) and name not in (*likely, BAR):
                log.columns[name]()  # a fault in it is reported, not passed over
            if (own := self._flaws(name)) is not None:
                flaws[name] = own
        if not flaws:
            return None
        name = min(flaws, key=flaws.__getitem__)
        if name == self._epoch and (self.values(name) % 1).any():
            return self._behind_epoch(likely + others) or self.clock(name)
        return self.clock(name)

    def _flaws(self, name: str) -> _Flaws | None:
        """None if it does not rise with the rows."""
        if name == BAR:
            return _Flaws(bar=True) if self._bar() else None
        if not self.has(name):
            return None
        own, values, unnamed = self._is_own(name), self.values(name), not is_bookkeeping(name)
        no_count = unnamed and (_is_time(name) or (values % 1).any())
        if (unnamed and not own) or (_is_time(name) and values.min() > _EARLIEST_TIMESTAMP):
            return None
        if self.begins_anew(name):
            counts = not no_count and self._counts_within_epochs(name)
            return _Flaws(built=True, unnamed=unnamed, borrowed=not own) if counts else None
        if not (self.is_steady(name) if unnamed else self.rises(name)):
            return None
        # On the line itself, a step may repeat for several ranks, and an epoch if it is rounded.
        sure = _kind(name) in (*COUNTERS, *_AMOUNTS) or (values % 1).any()
        erratic = not own and (values.diff() < 0).sum() > max(1, values.size / 10)
        coarse = erratic or (self.rises(name) <= 0.5 and not (own and sure))
        return _Flaws(no_count, coarse, unnamed=unnamed, borrowed=not own)

    def _behind_epoch(self, names: list[str]) -> Clock | None:
        """A fraction of an epoch is worked out from a count of steps, which is the better clock."""
        assert self._epoch
        epoch, column = self.values(self._epoch), self._log.sound(self._epoch)
        for name in sorted(filter(self._is_own, names), key=_names_a_step, reverse=True):
            own = self.values(name)
            other_unit = _is_time(name) or not _NOT_STEPS.isdisjoint(words(name)) or (own % 1).any()
            if other_unit or not self.is_steady(name) or not own.corr(epoch) > 0.99:
                continue
            if _names_a_step(name) or _is_multiple(own, epoch):
                return self.clock(name)
        rounded = (column.groupby(self._log.wording(column.index)).diff() == 0).any()
        if rounded and (bar := self._bar()):
            return bar
        if self._changes(self._epoch) < 0.95 and (spread := _unrounded(epoch)).notna().all():
            note = f"The step is {self._epoch}, which is rounded; the rows are evenly spaced in it."
            return Clock(self._epoch, spread, note, built=True)
        return None

    def _bar(self) -> Clock | None:
        """The count of the bar that spans the run. Other bars, with other totals, come between."""
        if BAR not in self._log.totals or self._log.wordings is None:
            return None
        rises = 0.9 * max(1, self._rows.size - 1)
        counts, totals = self._log.sound(BAR), self._log.totals[BAR]()
        for total in totals.value_counts().index[:_MOST_BARS]:
            own = counts[totals.reindex(counts.index) == total]
            if (own.reindex(self._rows, method="ffill").diff() > 0).sum() >= rises:
                steps = own.reindex(range(len(self._log.wordings)), method="ffill").dropna()
                return Clock(BAR, steps, "The step is the progress bar's count.", built=True)
        return None

    def clock(self, name: str) -> Clock:
        if name == BAR and (bar := self._bar()):
            return bar
        if self.begins_anew(name):
            return self._running(name)
        if _counts_epochs_from_zero(self._log, name, self._rows):
            note = f"The step is {name} + 1, since 0 is the end of the first epoch."
            return Clock(name, self._steps(name) + 1, note)
        seen = filter(self.is_steady, named(self._log, "examples", "samples", "tokens"))
        falls = (self.values(name).diff() < 0).any()
        if falls and (progress := self._epoch or next(seen, name)) != name:
            steps = self._steps(name)
            epochs = self._steps(progress).reindex(steps.index).dropna()
            if (lost := _lost_on_resuming(steps[epochs.index], epochs)).any():
                note = f"The step is {name}, counted on where it begins anew as {progress} goes on."
                steps = steps + lost.reindex(steps.index, method="ffill").fillna(0)
                return Clock(name, steps, note, built=True)
        obvious = name.lower() in ("step", "steps")
        return Clock(name, self._steps(name), "" if obvious else f"The step is {name}.")

    def _running(self, name: str) -> Clock:
        """A count through the whole log, from one that begins anew with each epoch."""
        assert self._epoch
        # A start that was abandoned may have had epochs of another length.
        counts = self.values(name)
        places = (
            np.floor(on_rows(self._filled(self._epoch), counts.index)) * (counts.max() + 1) + counts
        )
        counts = counts[~(places > places[::-1].cummin()[::-1])]
        seen = np.sort(counts.unique())
        gaps = np.unique(np.diff(seen))
        # Logged at 0, 10, … 90, an epoch has 100 steps.
        length = max(
            seen[-1] + (seen[0] == 0), seen[-1] - seen[0] + gaps[0] if gaps.size == 1 else 0
        )
        if name in self._log.totals:
            total = on_rows(self._log.totals[name](), counts.index).max()
            length = total if seen[-1] <= total <= 2 * length else length
        epochs, own = self._steps(self._epoch), self._steps(name)
        steps = np.floor(on_rows(epochs, own.index) - (epochs.min() >= 1)) * length + own
        note = f"The step is a running count of {name}, with {length:,g} to each {self._epoch}."
        return Clock(name, steps.dropna(), note, built=True)

    def has(self, name: str) -> bool:
        return bool(self.values(name).size > self._rows.size / 2)

    def rises(self, name: str) -> float:
        """The share of the rows on which it goes up; or down, if the rows are sorted backwards."""
        changes = np.diff(self.values(name))
        backwards = is_bookkeeping(name) and (changes < 0).all()
        return float((changes != 0 if backwards else changes > 0).sum() / max(1, changes.size))

    def begins_anew(self, name: str) -> bool:
        """Whether it counts within each epoch, which would otherwise pass for restarts."""
        if self._epoch in (None, name):
            return False
        changes, epochs = self._changes_with_epoch(name)
        return bool((changes[epochs > 0] <= 0).sum() > (epochs > 0).sum() / 2)

    def is_steady(self, name: str) -> bool:
        """Whether it rises on every row, but for a few restarts."""
        changes = self.values(name).diff().dropna()
        return changes.size > 1 and (changes <= 0).sum() <= min(_MOST_RESTARTS, changes.size / 10)

    def _counts_within_epochs(self, name: str) -> bool:
        changes, epochs = self._changes_with_epoch(name)
        return bool((changes[(epochs == 0) & (changes != 0)] > 0).mean() > 0.8)

    def _changes_with_epoch(self, name: str) -> tuple[pd.Series, pd.Series]:
        own = self.values(name)
        return own.diff(), on_rows(self._filled(self._epoch), own.index).diff()

    def _changes(self, name: str) -> float:
        return float((self.values(name).diff().dropna() != 0).mean())

    def _is_own(self, name: str) -> bool:
        """Whether it stands on the rows themselves, and is not carried over from other lines."""
        return bool(self._own(name).count() > self._rows.size / 2)

    def _steps(self, name: str) -> pd.Series:
        column = self._log.sound(name)
        if not self._log.printed or column.empty or not is_bookkeeping(name):
            return column
        return column if self._is_own(name) else carried(column, self._rows)


def _is_multiple(counts: pd.Series, epochs: pd.Series) -> bool:
    """Whether the epochs are the counts over an epoch's length, but for their rounding."""
    rounding = min(2 * rounding_error(map(str, epochs.iloc[-100:])), np.ptp(np.diff(epochs)))
    slack = rounding + epochs.max() / 1e4
    return bool((epochs - counts * (epochs.max() / counts.max())).abs().max() <= slack)


def _unrounded(epochs: pd.Series) -> pd.Series:
    """The values that round to these and are evenly spaced between restarts; or else NaN."""
    unit, spread = np.diff(np.unique(epochs)).min(), pd.Series(np.nan, epochs.index)
    stretches = epochs.groupby((epochs.diff() < 0).cumsum())
    for _, own in stretches if stretches.ngroups <= _MOST_RESUMES else ():
        count = np.arange(1.0, own.size + 1)
        free = np.polyval(np.polyfit(count, own, min(1, own.size - 1)), count)
        for line in free, count * (count @ own) / (count @ count):  # from 0, if that fits
            if np.abs(line - own).max() < 0.75 * unit:
                spread[own.index] = line
    return spread


def _lost_on_resuming(counter: pd.Series, epoch: pd.Series) -> pd.Series:
    """What to add to a counter that starts again from 0 when its job resumes at a later epoch."""
    counts, epochs, lost = counter.to_numpy(), epoch.to_numpy(), np.zeros(counter.size)
    falls = np.flatnonzero(np.diff(counts) < 0) + 1
    for fall in falls if falls.size <= _MOST_RESUMES else ():
        if (seen := np.unique(counts[:fall])).size < 2 or counts[fall] > seen[1]:
            continue  # an ordinary restart from a checkpoint
        if epochs[fall] <= epochs[:fall][counts[:fall] <= seen[1]].min():
            lost[fall:] = 0
            continue
        last = np.flatnonzero(epochs[:fall] < epochs[fall])[-1]  # a broken epoch is done again
        lost[fall:] = counts[last] + lost[last] + np.median(np.diff(seen)) - counts[fall]
    return pd.Series(lost, counter.index)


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
    marks = (name for name in log.columns if folded(name).endswith(_SUMMARY_MARKS))
    # Where it counts tokens, it logs the run time at every step.
    ends = [own.index for own in map(log.sound, marks) if own.size <= _MOST_SUMMARIES]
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
            late |= is_evaluation(name) or (kept.size > 0 and part(name) == "")
            log.columns[name] = kept.copy
            if kept.empty:
                del log.columns[name]
    if late:
        log.cautions.append(
            "Evaluations after the end of training are left out: they may be of an earlier "
            "checkpoint."
        )
    return log
