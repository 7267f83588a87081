"""The curves that a log holds: a column of one run, under a name that tells it from the others."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import LABELS, QUANTITIES, Log, is_measure
from sgdcurves.forecast.logs.steps import COUNTERS, is_bookkeeping, named, positions
from sgdcurves.tables.names import folded, stem
from sgdcurves.tables.text import printable

_MOST_CURVES = 10_000


class Source(NamedTuple):
    """Where a curve is.

    Attributes:
        rows: The rows of its run; None for all.
        run: What names its run. The training and the validation curves of a run share it.
        quantity: Its name without the run's.
    """

    log: Log
    column: str
    rows: pd.Index | None
    run: str
    quantity: str

    def values(self) -> pd.Series:
        return self.within(self.log.columns[self.column]())

    def size(self) -> int:
        return int(self.within(self.log.sound(self.column)).size)

    def within(self, column: pd.Series) -> pd.Series:
        return column if self.rows is None else column.loc[column.index.intersection(self.rows)]


def find_sources(path: Path, logs: dict[str, Log]) -> dict[str, Source]:
    """Every curve in the logs. A name begins with its log's, and with its rows' labels."""
    return {
        printable(name): source
        for place, log in logs.items()
        for name, source in _in_log(path, place, log)
    }


def _in_log(path: Path, place: str, log: Log) -> Iterator[tuple[str, Source]]:
    columns = [name for name in log.columns if not is_bookkeeping(name)]
    lone_value = [folded(name) for name in columns] == ["value"]
    labels = {} if log.one_run else grouping_columns(log, lone_value)
    if not labels:
        for column in columns:
            # TensorBoard's export has the tag only in the file's name.
            name = f"{place or path.stem} - {column}" if lone_value else _joined(place, column)
            yield (
                name,
                _source(log, column, None, place, place or path.stem if lone_value else column),
            )
        return
    frame = pd.DataFrame(labels).fillna("")
    frame = frame[frame.ne("").any(axis=1)]
    groups = {values: own.index for values, own in frame.groupby([*labels], sort=False)}
    if len(groups) * len(columns) > _MOST_CURVES:
        raise InputError(f"{path} is past the limit of {_MOST_CURVES:,} curves; keep fewer runs")
    # In a table of name and value, the last label is the quantity if none says so.
    key = next((i for i, name in enumerate(labels) if folded(name) in QUANTITIES), len(labels) - 1)
    for column in (name for name in columns if name not in labels):
        rows = log.sound(column).index  # none if it has a fault, which is reported when it is read
        own = {
            v: group
            for v, group in groups.items()
            if rows.empty or (rows.get_indexer(group) >= 0).any()
        }
        if (rest := rows.difference(frame.index)).size:
            own[("unlabelled" * bool(own or lone_value),)] = rest
        for values, group in own.items():
            if lone_value and len(values) > key:
                run, quantity = _joined(place, *values[:key], *values[key + 1 :]), values[key]
                yield _joined(place, *values), _source(log, column, group, run, quantity)
            else:
                run = _joined(place, *values)
                yield _joined(run, column), _source(log, column, group, run, column)


def _source(log: Log, column: str, rows: pd.Index | None, run: str, quantity: str) -> Source:
    chart, _, quantity = quantity.rpartition(" - ")  # W&B's "run - metric"
    return Source(log, column, rows, stem(_joined(run, chart)), quantity)


def _joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


def grouping_columns(log: Log, lone_value: bool) -> dict[str, pd.Series]:
    """Those with a name such as run or split, and any other that puts the steps in order."""
    # A label that changes with nearly every row, such as a checkpoint's name, groups nothing.
    texts = {name: own for name, own in log.labels.items() if own.nunique() <= own.size / 2}
    texts = {name: _one_spelling(own) for name, own in texts.items()}
    texts = {name: own for name, own in texts.items() if own.nunique() > 1 or lone_value}
    labels = {name: own for name, own in texts.items() if folded(name) in LABELS}
    # A saved result repeats each alpha beside every entry of a matrix.
    saved = "alpha" in log.columns and not named(log, "step", "epoch")
    numbers = [n for n in log.columns if not (log.printed or is_bookkeeping(n) or is_measure(n))]
    candidates = [name for name in (*texts, *numbers) if name not in labels]
    if saved or not candidates or (time := positions(log)) is None:
        return labels
    seeds = [log.sound(name) for name in named(log, "seed")]

    def disorder(*more: pd.Series) -> int:
        keys = [own.reindex(time.index) for own in (*seeds, *labels.values(), *more)]
        return int((time.groupby(keys, dropna=False) if keys else time).diff().le(0).sum())

    left = disorder()
    for name in candidates:
        if not left:
            break
        own = texts[name] if name in texts else log.sound(name)
        if _names_runs(log, own, time) and (after := disorder(own)) < left:
            labels[name] = own if name in texts else f"{name}=" + own.map("{:.12g}".format)
            left = after
    return labels


def _names_runs(log: Log, column: pd.Series, time: pd.Series) -> bool:
    if not 1 < column.nunique() <= column.size / 2:
        return False
    # Each run starts at the beginning, which a job that was resumed on another host does not.
    groups = time.groupby(column)
    latest_start = groups.min()[groups.size() > 1].max()
    if not latest_start <= time.max() / 10:
        return False
    if column.dtype.kind != "f":
        return True
    if column.size < 0.9 * time.size:
        return False
    # A setting stays as it is through its run, unless the rows of the runs alternate.
    if not ((column.diff().fillna(0) != 0) & (time.diff() > 0).reindex(column.index)).any():
        return True
    gaps = np.diff(np.unique(column))
    counts_within_epochs = gaps.size > 1 and np.ptp(gaps) == 0 and not named(log, *COUNTERS)
    return bool(latest_start == 0) and not counts_within_epochs


def _one_spelling(labels: pd.Series) -> pd.Series:
    """A rare slip, such as Train among train, goes with the usual spelling."""
    counts, usual, spelt = Counter(labels.tolist()), dict[str, str](), {}
    for label, count in counts.most_common():
        first = usual.setdefault(folded(label), label)
        spelt[label] = unicodedata.normalize("NFC", first if 4 * count < counts[first] else label)
    return labels.map(spelt)
