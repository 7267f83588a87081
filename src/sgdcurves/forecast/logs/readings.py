"""The curves that share one name: those of several ranks, print statements or stages."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import Log, is_evaluation, is_measure, is_score, on_rows
from sgdcurves.forecast.logs.sources import Source
from sgdcurves.forecast.logs.steps import COUNTERS, LIKELY, ROW, Clock, find_clock, named

_FEWEST_CLASHES, _MOST_SIDE_BY_SIDE, _MOST_STAGES = 3, 64, 100


class Reading(NamedTuple):
    """One curve among a column's values.

    Attributes:
        mark: What tells it from the others, in words.
        stage: The rows of the log that its stage spans.
        clock: None if it is yet to be found.
    """

    values: pd.Series
    mark: str = ""
    stage: slice = slice(None)
    clock: Clock | None = None

    def clocked(self, path: Path, source: Source, step: str | None) -> Clock:
        return self.clock or find_clock(path, source.log, source.column, self.values.index, step)


def readings_of(path: Path, source: Source, step: str | None, notes: list[str]) -> list[Reading]:
    """Values that do not lie on one line of steps are several curves."""
    log, values = source.log, source.values()
    if log.printed and is_evaluation(source.column):
        values = _one_for_each_pass(log, source.column, values, notes)
    clock = find_clock(path, log, source.column, values.index, step)
    whole, steps = Reading(values, clock=clock), on_rows(clock.steps, values.index)
    if clock.name == "alpha" or any(log.sound(n).nunique() > 1 for n in named(log, "seed")):
        return [whole]
    if clock.name == ROW and step is None:
        steps = _turns(log.wording(values.index), steps)
    if (np.diff(steps) > 0).all():
        return [whole]
    rows, timeless = pd.DataFrame({"step": steps, "value": values}), steps.isna()
    found = [
        stage
        for mark, own in _side_by_side(source, clock, rows[~timeless])
        for stage in _stages(source, own, mark)
    ]
    if log.printed and log.wording(values.index[timeless]).duplicated().any():
        found = [own._replace(mark=own.mark or f"the lines with {clock.name}") for own in found]
        found.append(Reading(values[timeless], f"the lines with no {clock.name}"))
    if len(found) == 1 and found[0].values.size == values.size - timeless.sum():
        return [whole]
    return found or [whole]


def chosen(path: Path, name: str, log: Log, readings: list[Reading], notes: list[str]) -> Reading:
    """The one that the name means: by far the fullest, or with fewer words or more digits."""
    if len(readings) == 1:
        return readings[0]
    told = [
        f"--metric {f'{name}#{number}'!r} for {own.mark} ({own.values.size:,} values, the last "
        f"{own.values.iloc[-1]:g})"
        for number, own in enumerate(readings, 1)
    ]
    staged = any(own.stage != slice(None) for own in readings)
    words = [set(_words(log, own.values.index).lower().split()) for own in readings]
    names = {word for column in filter(is_measure, log.columns) for word in column.lower().split()}

    def outranks(i: int, j: int) -> bool:
        ratio = readings[i].values.size / readings[j].values.size
        plainer = words[i] < words[j] and names.isdisjoint(words[j] - words[i])
        rounded = (readings[j].values.isin(readings[i].values.round(d)).all() for d in range(1, 7))
        return ratio > 1.5 or (ratio >= 1 / 1.5 and (plainer or any(rounded)))

    for i, own in enumerate([] if staged else readings):
        others = [j for j in range(len(readings)) if j != i]
        if all(outranks(i, j) for j in others):
            rest = "; ".join(told[j] for j in others)
            notes.append(f"{name} is the curve of {own.values.size:,} values. Give {rest}.")
            return own
    joined = f"; or --step {ROW} to join them" * staged
    raise InputError(f"{path} has {len(told)} curves of {name}; give {'; '.join(told)}{joined}")


def _words(log: Log, rows: pd.Index) -> str:
    """The usual words of these lines."""
    return "" if log.wordings is None else log.wordings.categories[log.wording(rows).mode()[0]]


def _turns(wording: pd.Series, counted: pd.Series) -> pd.Series:
    """Where nothing counts, wordings that strictly take turns share their steps."""
    period = wording.nunique()
    takes_turns = 1 < period < wording.size / 2 and not wording.diff(period).any()
    return (counted - 1) // period if takes_turns else counted


def _side_by_side(
    source: Source, clock: Clock, rows: pd.DataFrame, tried: int = 0
) -> list[tuple[str, pd.DataFrame]]:
    """Two different values at one step are two curves, if something tells them apart throughout."""
    # A bar is drawn several times at each step.
    if _clashes(rows) < _FEWEST_CLASHES or source.column in source.log.in_bars:
        return [("", rows)]
    rows = rows if tried else _without_placeholders(source, rows)
    distinct = rows.drop_duplicates()  # each rank may print the same line
    if (clashes := _clashes(distinct)) < _FEWEST_CLASHES:
        return [("", rows)]
    for number, (label, key) in enumerate(_keys(source, clock, distinct)):
        takes_turns = (key.diff() != 0).sum() >= 2 * key.nunique()
        if number < tried or not takes_turns or _clashes(distinct, key) > 0.8 * clashes:
            continue
        if len(parts := _joined(distinct, key)) > 1:
            found = []
            for own in parts:
                mark = label.format(key[own.index].mode()[0])
                mark = mark or f"the lines with “{_words(source.log, own.index)}”"
                inner = _side_by_side(source, clock, own, number + 1)
                found += [(", ".join(filter(None, (mark, more))), part) for more, part in inner]
            if all(_clashes(part) <= len(part) / 4 for _, part in found):
                return found
    return [("", rows)]


def _clashes(rows: pd.DataFrame, key: pd.Series | None = None) -> int:
    return int(((rows["step"] if key is None else rows["step"].groupby(key)).diff() <= 0).sum())


def _without_placeholders(source: Source, rows: pd.DataFrame) -> pd.DataFrame:
    """A rank that has no loss prints the same number at every step, beside the true one."""
    values = rows["value"].fillna(np.inf)
    same = values == values.mode()[0]
    blank, real = rows["step"][same].drop_duplicates(), rows["step"][~same].drop_duplicates()
    if blank.size < _FEWEST_CLASHES or blank.isin(real).sum() < 0.9 * max(blank.size, real.size):
        return rows
    source.log.cautions.append(
        f"At each step, {source.column} is also given as {rows['value'][same].iloc[0]:g}, as by a "
        f"rank that has none. Those {same.sum():,} values are left out."
    )
    return _without_placeholders(source, rows[~same])


def _keys(source: Source, clock: Clock, rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """What may tell curves apart: the lines' words, a number such as the rank, or their order."""
    log, nothing = source.log, pd.Series(0, rows.index)
    yield "", log.wording(rows.index)
    for name in log.columns if log.printed else ():
        if not is_measure(name) and name not in (source.column, clock.name):
            own = log.sound(name).reindex(rows.index)
            label = name.replace("{", "").replace("}", "") + " {:g}"
            fits = (own % 1 == 0).all() and own.nunique() <= _MOST_SIDE_BY_SIDE
            yield label, own if fits and _clashes(rows, own) <= rows["step"].size / 10 else nothing
    stretch = (rows["step"].diff() != 0).cumsum()
    sizes = stretch.value_counts()
    most = 2 if clock.counts_epochs else _MOST_SIDE_BY_SIDE  # more in an epoch are its batches
    if (usual := sizes.mode()[0]) <= most and (sizes == usual).mean() > 0.8:
        yield "value {} of each step", rows.groupby(stretch).cumcount() + 1


def _joined(rows: pd.DataFrame, key: pd.Series) -> list[pd.DataFrame]:
    """The groups, joined where their steps interleave or continue. Odd lines join the fullest."""
    sizes = key.value_counts()
    parts: list[pd.Series] = []
    for group in sizes.index[sizes > 1][:_MOST_SIDE_BY_SIDE]:
        own = rows["step"][key == group]
        place = next((i for i, part in enumerate(parts) if own.isin(part).mean() < 0.5), len(parts))
        parts[place : place + 1] = [pd.concat([*parts[place : place + 1], own])]
    number = pd.Series(0, rows.index)
    for i, part in enumerate(parts):
        number[part.index] = i
    return sorted((own for _, own in rows.groupby(number)), key=lambda own: own.index[0])


def _stages(source: Source, rows: pd.DataFrame, mark: str) -> list[Reading]:
    """Steps that begin again are a restart, unless the run goes on from what it had learnt."""
    falls, starts = np.flatnonzero(np.diff(rows["step"]) < 0) + 1, [0]
    for fall, end in zip(falls, [*falls[1:], len(rows)], strict=False):
        old, new = rows[starts[-1] : fall], rows[fall:end]
        if falls.size <= _MOST_STAGES and _is_next_stage(source, old, new):
            starts.append(int(fall))
    if len(starts) == 1:
        return [Reading(rows["value"], mark)]
    firsts = [None, *(rows.index[start - 1] + 1 for start in starts[1:])]
    lasts = [*(first - 1 for first in firsts[1:] if first), None]
    return [
        Reading(rows["value"].loc[first:last], f"{mark} stage {i}".strip(), slice(first, last))
        for i, (first, last) in enumerate(zip(firsts, lasts, strict=True), 1)
    ]


def _is_next_stage(source: Source, old: pd.DataFrame, new: pd.DataFrame) -> bool:
    old, new = (own[np.isfinite(own["value"])] for own in (old, new))
    if len(old) < max(5, len(new) / 10) or len(new) < 2:  # a false start
        return False
    if new["step"].iloc[0] > np.unique(old["step"])[:2].max():  # resumed from a checkpoint
        return False
    log, seam = source.log, [old.index[-1], new.index[0]]
    for name in named(log, "fold", "trial", "stage", "task"):
        if log.sound(name).reindex(seam, method="ffill").nunique() > 1:
            return True
    for name in set(named(log, *COUNTERS)) & log.totals.keys():
        total, then = log.totals[name]().reindex(seam)
        if abs(then - total) > 0 and old["step"].max() > 0.9 * total:  # finished, to another plan
            return True
    sign, old, first = -1 if is_score(source.quantity) else 1, old.sort_values("step"), new.iloc[0]
    at_start = np.interp(first["step"], old["step"], old["value"])
    learnt = sign * (at_start - old["value"][-3:].mean())
    kept = sign * (at_start - first["value"])
    if _words(log, old.index) != _words(log, new.index):  # unless it starts as the old one did
        return bool(abs(kept) > 0.3 * learnt)
    return bool(learnt > 3 * old["value"].diff().abs().median() and kept > 0.7 * learnt)


def _one_for_each_pass(log: Log, name: str, values: pd.Series, notes: list[str]) -> pd.Series:
    """An evaluation that prints its batches gives one value: no training comes between them."""
    with_totals = [n for n in log.totals if n in log.columns and not is_measure(n)]
    counters = [log.sound(n).reindex(values.index) for n in named(log, *LIKELY, *COUNTERS)]
    counters += [log.sound(n).reindex(values.index) for n in with_totals]
    for first in counters:
        # The name before the count may differ from pass to pass, as Test and Test EMA do.
        count = reduce(
            pd.Series.fillna, (own for own in counters if not (own + first).count()), first
        )
        count = count.dropna()
        passes = (~(count.diff() > 0)).cumsum()
        ends_only = name in log.means and count.nunique() == 1
        if not 1 < passes.nunique() <= count.size / (1 if ends_only else 2):
            continue
        lines = count.index.to_series().groupby(passes)
        others = [log.sound(n).index for n in log.columns if is_measure(n) and not is_evaluation(n)]
        training = np.unique(np.concatenate([[], *others]))
        within = np.searchsorted(training, lines.max(), "right") - training.searchsorted(
            lines.min()
        )
        if not training.size or within.any():
            continue
        means = log.means[name]().reindex(count.index) if name in log.means else None
        each = (values[count.index] if means is None else means).groupby(passes)
        found = (each.mean() if means is None else each.last()).set_axis(lines.max().to_numpy())
        if (ends := count.groupby(passes).max()).iloc[-1] < ends.iloc[:-1].min():
            found = found.iloc[:-1]  # it is still going
        if means is None:
            log.cautions.append(f"{name} is the mean of the batches that each evaluation printed.")
        else:
            notes.append(f"{name} is the running mean in brackets at the end of each evaluation.")
        return pd.concat([found, values.drop(count.index)]).sort_index()
    return values
