"""Logs that are tables."""

import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import LABELS, BadCells, Log, is_measure, is_rate
from sgdcurves.forecast.logs.steps import is_bookkeeping
from sgdcurves.tables.cells import (
    is_list,
    is_number,
    lacks_decimals,
    list_items,
    to_number,
    value_of,
)
from sgdcurves.tables.dialect import Dialect, sections
from sgdcurves.tables.names import folded
from sgdcurves.tables.reader import Table, joined_tables, read_table
from sgdcurves.tables.text import last_line_note

_EARLIEST_TIMESTAMP, _LATE_ROWS = 1e9, 20
_PAIR = re.compile(r"[^\W\d][:=] *[-+.\d]|\b(step|iter|iteration|epoch)\W{1,12}\d", re.IGNORECASE)


def is_table(dialect: Dialect, lines: list[str]) -> bool:
    """Whether the first lines are a table's, and not printed lines that happen to be alike."""
    late = lines[dialect.skipped_lines :][-20:]
    paired = 2 * sum(bool(_PAIR.search(line[:1000])) for line in late) > len(late)
    if dialect.names is None:
        return not paired and all(map(is_number, re.split(r"[\s,;|]+", late[0].strip())[:3]))
    if dialect.delimiter in " |":
        # A line of prose may have as many words as the lines under it.
        worded = any(re.search(r"(^|[\s|])[^\W\d]{3}", line[:1000]) for line in late)
        return not paired and (
            not worded
            or any(map(is_bookkeeping, dialect.names))
            or "loss" in "".join(dialect.names).lower()
        )
    return not paired or any(map(is_bookkeeping, dialect.names))


def read_table_log(path: Path, dialect: Dialect, lines: list[str]) -> Log:
    names = dialect.names or ("",)
    parts = sections(path, dialect, next(filter(is_bookkeeping, names), names[0]))
    table = joined_tables([read_table(path, own) for own in parts])
    above = [line.split(dialect.delimiter) for line in lines[: parts[0].skipped_lines]]
    if nameless := sum(len(row) > 1 and all(map(is_number, row)) for row in above[:-1]):
        table.notes.append(f"Rows of numbers above the header are left out: {nameless} of them.")
    if table.unfinished and lacks_decimals(table.cells.iloc[-_LATE_ROWS:, -1].tolist()):
        notes = [note for note in table.notes if note != last_line_note(path, kept=True)]
        notes.append(last_line_note(path, kept=False))
        table = Table(path, table.dialect, table.cells[:-1], table.lines[:-1], notes, False)
    log = Log({}, cautions=table.notes, cut_rows=table.notes.count(last_line_note(path, False)))
    for column, name in enumerate(table.names or _mlflow_names(table)):
        cells = table.cells[column]
        if not name or name.upper().endswith(("__MIN", "__MAX")):  # W&B's band round each run
            continue
        if is_rate(name) and is_list(cells.iloc[-1]):  # of the parameter groups, the first
            table.cells[column] = cells = cells.map(lambda cell: [*list_items(cell), ""][0])
        if name in log.columns:
            log.columns[name] = partial(_refuse_twins, path, name)
        elif _is_label(name, cells):
            log.labels[name] = cells.str.strip()
        else:
            log.columns[name] = cache(partial(_column, table, column))
            log.texts[name] = cells.unique
    return log


def _is_label(name: str, cells: pd.Series) -> bool:
    """Whether it holds words; or words and numbers that each recur, as the names of models do."""
    if folded(name) in LABELS:
        return True
    if is_number(cells[0]) and (is_measure(name) or is_rate(name) or is_bookkeeping(name)):
        return False
    distinct = {*cells}
    if not any(map(is_number, distinct)):
        return True
    if is_measure(name) or is_rate(name) or is_bookkeeping(name) or len(distinct) > cells.size / 2:
        return False
    counts = cells.value_counts()
    return any(
        value_of(cell, ".") is None and not is_number(cell) for cell in counts.index[counts > 1]
    )


def _column(table: Table, column: int) -> pd.Series:
    cells = table.cells[column]
    try:
        values = pd.Series(table.numbers(column))
    except InputError as fault:
        rest = cells.map(partial(to_number, decimal=table.dialect.decimal or ".")).dropna()
        raise BadCells(str(fault), rest.astype(float)) from None
    gaps = cells[np.isnan(values)]
    return values.drop(gaps.index[~gaps.map(is_number).astype(bool)])  # a blank is not NaN


def _refuse_twins(path: Path, name: str) -> pd.Series:
    raise InputError(f"{path} has several columns named {name}; rename all but one")


def _mlflow_names(table: Table) -> list[str]:
    """MLflow writes "timestamp value step" in a file named after the metric."""
    if table.dialect.width not in (3, 5) or not (table.numbers(0) > _EARLIEST_TIMESTAMP).all():
        raise InputError(
            f"{table.path} has no header; add a first line that names the columns, as in step,loss"
        )
    return ["", table.path.name, "step"]
