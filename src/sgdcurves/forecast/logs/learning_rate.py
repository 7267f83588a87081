"""The learning rate that goes with a curve."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import INITIAL, BadCells, Log, choose, is_rate, on_rows
from sgdcurves.forecast.logs.readings import Reading
from sgdcurves.forecast.logs.restarts import on_steps
from sgdcurves.forecast.logs.sources import Source
from sgdcurves.forecast.logs.steps import (
    COUNTERS,
    ROW,
    Clock,
    carried,
    find_clock,
    is_bookkeeping,
    named,
)
from sgdcurves.tables.cells import rounding_error
from sgdcurves.tables.names import folded, stem, words

_MULTIPLIER = re.compile(r"(lr|learningrate)(m|mul|mult|multiplier|scale|factor|ratio|frac)")
_LEAST_JUMP, _CELLS_FOR_ROUNDING = 1.4, 1000


class Rate(NamedTuple):
    """The rate on its own steps, and the most by which it was rounded."""

    name: str
    values: pd.Series
    resolution: float


def find_rate(
    path: Path, sources: dict[str, Source], metric: Source, reading: Reading, wanted: str | None
) -> Rate | None:
    """The rate of the metric's run, on the reading's clock. What is doubtful goes to the log."""
    if wanted == "none" or (wanted is None and is_rate(metric.quantity)):
        return None
    assert reading.clock
    own = {name: source for name, source in sources.items() if source.run in (metric.run, "")}
    finder, cautions = _Finder(path, own, metric, reading, reading.clock), metric.log.cautions
    if wanted is not None:
        name = choose(path, "lr-column", wanted, own, lambda name: own[name].size())
        rates = {name: finder.rate(name, surely=True)}
    else:
        saved = ["rate"] * (reading.clock.name == "alpha" and metric.column != "rate")
        rates = finder.rates([n for n in own if n in saved or is_rate(own[n].quantity)])
        others = (n for n in own if _MULTIPLIER.fullmatch(folded(stem(own[n].quantity))))
        rates = rates or {n: r for n, r in finder.rates([*others]).items() if r.nunique() > 1}
    if not rates or (values := rates[name := _main_group(rates)]).empty:
        return None
    if metric.log.printed and wanted is None and (values == 0).mean() > 0.5:
        cautions.append(f"{name} is printed with too few digits, and is not used.")
        return None
    resolution = _resolution(own[name])
    if (values.iloc[-2:] == 0).all() and resolution > values.max() / 1000 > 0:
        cautions.append(
            f"{name} is written as 0 after step {values.index[values != 0][-1]:.12g}, which "
            f"stands for any rate up to {resolution:g}."
        )
    return Rate(name, values, resolution)


def _main_group(rates: dict[str, pd.Series]) -> str:
    """The parameter group with the largest rate. Biases may warm up from above, so not its peak."""
    if len(rates) == 1:
        return min(rates)
    rates = {name: rate for name, rate in rates.items() if "base" not in words(name)} or rates
    fullest = max(rate.size for rate in rates.values())
    full = {name: rate for name, rate in rates.items() if rate.size > fullest / 2 or not fullest}
    return max(full, key=lambda name: (float(f"{full[name].median():.1e}"), -full[name].max()))


def _resolution(rate: Source) -> float:
    written = rate.log.texts.get(rate.column)
    cells = written() if written else rate.log.sound(rate.column).to_numpy()
    sample = cells[:: 1 + len(cells) // _CELLS_FOR_ROUNDING]
    return rounding_error(map(str, sample))


class _Finder(NamedTuple):
    path: Path
    sources: dict[str, Source]
    metric: Source
    reading: Reading
    clock: Clock

    def rates(self, names: list[str]) -> dict[str, pd.Series]:
        """Those that are logged as the run goes; or else those that are announced now and then."""
        told = [name for name in names if name.endswith(" to")]  # "learning rate set to 0.1"
        for surely, own in (False, names), (True, told or names):
            rates = {}
            for name in own:
                try:
                    if not surely or self._announces(name):
                        rates[name] = self.rate(name, surely)
                except InputError as fault:
                    self.metric.log.cautions.append(f"{name} is not used as the rate: {fault}.")
            if rates := {name: rate for name, rate in rates.items() if rate.size}:
                return rates
        return {}

    def rate(self, name: str, surely: bool) -> pd.Series:
        """On rising steps. Unless it is `surely` the rate, settings and announcements give none."""
        source, clock, rows = self.sources[name], self.clock, self.reading.values.index
        values, log = self._values(source), source.log
        if log is not self.metric.log:
            clock = find_clock(self.path, log, source.column, values.index, clock.name)
            return self._on_steps(log, values, clock) if values.size > 1 else values[:0]
        values = values.loc[self.reading.stage]
        beside = values.index.equals(rows) or rows.isin(values.index).mean() > 0.5
        if beside and self.reading.mark:
            values = values[values.index.isin(rows)]
        if log.printed and not values.index.equals(rows):
            regular = values[self._is_regular(values)]
            # Settings that several restarts repeat yield to the announcements between them.
            few = regular.size < rows.size / 2 and not log.measured(regular.index).any()
            told = few and any(own.endswith(" to") for own in self.sources)
            if regular.empty or told or (name.endswith((" to", " from")) and not beside):
                return self._held(name, values) if surely else values[:0]
            values = regular
        if values.size < 2 - surely:  # one value is a setting
            return values[:0]
        if beside and _covers(clock.steps, values):
            return self._on_steps(log, values, clock)
        return self._from_other_rows(name, values)

    def _from_other_rows(self, name: str, values: pd.Series) -> pd.Series:
        """A rate that is logged now and then. A step decay is flat between its changes."""
        source, clock, rows = self.sources[name], self.clock, self.reading.values.index
        if _covers(clock.steps, values):
            if self._counts_in_another_unit(values):
                return self._held(name, values)
            way = "ffill"
        else:
            sparse, summary = values.size < rows.size / 2, source.log.measured(values.index).any()
            if sparse and not summary and _falls_in_jumps(values):
                return self._held(name, values)
            clock = clock._replace(steps=_steps_of_other_rows(source, values, clock))
            way = "bfill" if summary else "ffill"  # a summary tells of the epoch before it
        rate = self._on_steps(source.log, values, clock)
        if not _falls_in_jumps(rate):
            return rate
        steps = rate.index.union(self.clock.steps.reindex(rows).dropna().unique())
        falling = rate.reindex(steps, method="bfill") < rate.reindex(steps, method="ffill")
        return pd.concat([rate, rate.reindex(steps, method=way)[falling]]).sort_index()

    def _values(self, source: Source) -> pd.Series:
        try:
            return source.values()
        except BadCells as fault:
            if fault.rest.size < 2:
                raise
            self.metric.log.cautions.append(f"The rate is read without its bad cells: {fault}.")
            return source.within(fault.rest)

    def _on_steps(self, log: Log, values: pd.Series, clock: Clock, how: str = "mean") -> pd.Series:
        """Where the step is an epoch, the rate that counts is the mean over it."""
        if not (changes := on_rows(clock.steps, values.index).diff() != 0).all():
            values = values.groupby(changes.cumsum()).transform(how)
        return on_steps(self.path, log, values, clock, [], [])

    def _is_regular(self, rates: pd.Series) -> Array:
        """Which lines are records of the run. Settings and source code recur only at restarts."""
        log, rows = self.metric.log, self.reading.values.index
        wording = log.wording(rates.index)
        lines = rates.index.to_series().groupby(wording)
        count, last, gaps = lines.transform("size"), lines.transform("max"), lines.diff()
        even = np.fmax(gaps, rows[-1] - last).groupby(wording).transform("max") <= (
            1.5 * gaps.groupby(wording).transform("median")
        )
        changes = rates.groupby(wording).transform("nunique") > 1
        recurs = (count >= max(2, rows.size / 2)) | ((count > 2) & (even | changes))
        on_record = rates.index.isin(rows) | log.measured(rates.index)
        return np.asarray((last >= rows[0]) & (recurs | on_record))

    def _announces(self, name: str) -> bool:
        """Whether it has a line during the run that is not a repeat of the settings before it."""
        source, rows = self.sources[name], self.reading.values.index
        if source.log is not self.metric.log or not source.log.printed or name.endswith(" from"):
            return False
        rates = source.values()
        lines = pd.DataFrame({"wording": source.log.wording(rates.index), "rate": rates})
        new = ~lines.duplicated() | name.endswith(" to")
        return bool(new.loc[rows[0] : rows[-1]].any())

    def _counts_in_another_unit(self, values: pd.Series) -> bool:
        """Whether its rows count epochs where the metric's rows around them count steps, or so."""
        rows, steps = self.reading.values.index, self.clock.steps
        around = steps.reindex(rows).reindex(values.index, method="ffill")
        following = steps.reindex(rows).reindex(values.index, method="bfill")
        own = steps.reindex(values.index)
        among = rows[0] < values.index[-1] and values.index[0] < rows[-1]
        return bool(among and ((own < around / 2) | (own > 2 * following)).mean() > 0.5)

    def _held(self, name: str, changes: pd.Series) -> pd.Series:
        """Each rate holds for the rows after it. The first may come from the settings."""
        log, rows = self.metric.log, self.reading.values.index
        if log.printed and changes.size and changes.index[0] > rows[0]:
            changes = pd.concat(
                [self._first_rate(self.sources[name].column, changes.index[0]), changes]
            )
        records = self.metric.within(self.clock.steps).loc[self.reading.stage].index
        records = rows.union(records[log.measured(records)])
        values = changes.reindex(records, method="ffill")
        if values[rows].isna().mean() > 0.1:
            raise InputError(
                f"{self.path.name} does not show the rate before {name} first changes it; give "
                "the whole schedule with --schedule"
            )
        return self._on_steps(log, values.dropna(), self.clock, "first")

    def _first_rate(self, name: str, change: int) -> pd.Series:
        """What the first change is from; or the rate in the settings, if they agree on it."""
        log = self.metric.log
        found = {own: log.sound(own) for own in log.columns if is_rate(INITIAL.sub("", own))}
        told = [rates.loc[change:change] for own, rates in found.items() if own != name]
        settings = [rates.loc[: self.reading.values.index[0]] for rates in found.values()]
        for rates in told, settings:
            if len(distinct := {rate for own in rates for rate in own}) == 1:
                return pd.Series([*distinct], [-1])
        return pd.Series(dtype=float, index=pd.Index([], dtype=int))


def _falls_in_jumps(rate: pd.Series) -> bool:
    """Whether it is a step decay, which is flat between its changes, and no sample of a slope."""
    ratios = rate.shift() / rate
    falls = ratios[ratios > 1]
    return bool(rate.min() > 0 and falls.min() > (_LEAST_JUMP if rate.size > 2 else 2))


def _steps_of_other_rows(source: Source, values: pd.Series, clock: Clock) -> pd.Series:
    if clock.name == ROW:
        return clock.steps.reindex(values.index, method="bfill")
    counters = named(source.log, *COUNTERS)
    if clock.name in counters and not clock.built:  # one line may say iter where another says step
        for steps in map(source.log.sound, counters):
            if _covers(steps, values):
                return steps
    for steps in map(source.log.sound, filter(is_bookkeeping, source.log.columns)):
        if _covers(steps, values) and _agrees(steps, clock.steps):
            return steps
    return carried(clock.steps, values.index)


def _agrees(steps: pd.Series, others: pd.Series) -> bool:
    """Whether two counters on different lines of a log count the same thing."""
    last, following = (steps.reindex(others.index, method=way) for way in ("ffill", "bfill"))
    return bool(((last <= others) & (others <= following.fillna(last + 1))).mean() > 0.8)


def _covers(steps: pd.Series, values: pd.Series) -> bool:
    return bool(np.isin(values.index, steps.index).mean() > 0.5)
