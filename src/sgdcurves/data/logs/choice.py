"""Which of a log's columns is the metric, and which counts the steps."""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.data.logs.log import Log
from sgdcurves.data.tables import folded
from sgdcurves.errors import InputError

ROW = "row"
# In order of preference, as `folded` spells them.
_CLOCKS = (
    *("trainerglobalstep", "trainglobalstep", "globalstep", "step", "steps"),
    *("iteration", "iterations", "iter", "iternum", "epoch", "epochs", "alpha"),
    *("examples", "samples", "tokens", "t"),
)
_BOOKKEEPING = {*_CLOCKS, "seed", "walltime", "timestamp", "partial"}
_MOST_LISTED, _MOST_CURVES = 40, 10_000


def metric_columns(path: Path, log: Log) -> dict[str, Callable[[], pd.Series]]:
    """Every curve in the log. In a long table, a curve's name begins with its rows' labels."""
    columns = {name: read for name, read in log.columns.items() if folded(name) not in _BOOKKEEPING}
    lone_value = [folded(name) for name in columns] == ["value"]
    # A label that changes with nearly every row, such as a checkpoint's name, groups nothing.
    labels = [own for own in log.labels if (not lone_value) < own.nunique() <= own.size / 2]
    if not labels:
        if lone_value:  # TensorBoard's export has the tag only in the file's name
            return {f"{path.stem} - {name}": read for name, read in columns.items()}
        return columns
    frame = pd.concat(labels, axis=1, ignore_index=True).fillna("")
    groups = frame.agg("/".join, axis=1).str.strip("/")
    if groups.nunique() * len(columns) > _MOST_CURVES:
        raise InputError(f"{path} is past the limit of {_MOST_CURVES:,} curves; keep fewer runs")
    return {
        label if lone_value else f"{label}/{name}": partial(_part, read, rows.index)
        for label, rows in groups.groupby(groups, sort=False)
        for name, read in columns.items()
    }


def _part(read: Callable[[], pd.Series], rows: pd.Index) -> pd.Series:
    column = read()
    return column[column.index.isin(rows)]


def choose(path: Path, kind: str, wanted: str, names: Collection[str]) -> str:
    """The name itself; or in another case; or else its last words, or a W&B run's name."""
    key = folded(wanted)

    def ends_in_it(name: str) -> bool:
        whole = name.removesuffix(" - Value")
        tails = (
            text[cut.end() :] for text in (name, whole) for cut in re.finditer(r"[\s_/.-]", text)
        )
        return key in map(folded, [*tails, name.partition(" - ")[0]])

    tests = (lambda name: name == wanted, lambda name: folded(name) == key, ends_in_it)
    for test in tests if key else ():
        found = [name for name in names if test(name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{checks.shown(wanted)} fits {len(found)} columns of {path}; "
                f"choose one {kind}: {listed(found)}"
            )
    if not wanted:
        raise InputError(
            f"name the {kind} to read with --{kind.split()[0]}; {path} has: {listed(names)}"
        )
    raise InputError(f"{path} has no {kind} {checks.shown(wanted)}; it has: {listed(names)}")


def listed(names: Collection[str]) -> str:
    shown = [repr(name[:200]) for name in list(names)[:_MOST_LISTED]]
    more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    return (", ".join(shown) or "none") + more


def choose_steps(path: Path, log: Log, rows: pd.Index, wanted: str | None) -> pd.Series:
    """The step of each of these rows, named after its column."""

    def column(name: str) -> pd.Series:
        return log.columns[name]().reindex(rows).rename(name)

    if wanted == ROW and ROW not in log.columns:
        return pd.Series(np.arange(1.0, rows.size + 1), rows, name=ROW)
    if wanted is not None:
        return column(choose(path, "step column", wanted, log.columns))
    known = [name for clock in _CLOCKS for name in log.columns if folded(name) == clock]
    epochs = [name for name in known if folded(name) in ("epoch", "epochs")]
    for name in known:
        steps = column(name)
        if steps.count() > rows.size / 2 and not any(
            _begins_anew(steps, column(epoch)) for epoch in epochs
        ):
            return steps
    raise InputError(
        f"cannot tell which column of {path} counts the steps; give --step {ROW} to count the "
        f"rows, or one of: {listed(log.columns)}"
    )


def _begins_anew(steps: pd.Series, epochs: pd.Series) -> bool:
    """Whether the steps count within each epoch, which would otherwise pass for restarts."""
    next_epoch = epochs.diff() > 0
    return bool((steps.diff()[next_epoch] <= 0).sum() > next_epoch.sum() / 2)
