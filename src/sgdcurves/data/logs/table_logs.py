"""Logs in delimited text: Keras, Lightning, W&B, TensorBoard's export, MLflow and plain CSV."""

from functools import partial
from pathlib import Path

import pandas as pd

from sgdcurves.data.cells import is_missing, is_number
from sgdcurves.data.logs.log import LABELS, Log
from sgdcurves.data.tables import Table, folded, read_table
from sgdcurves.errors import InputError

_EARLIEST_TIMESTAMP = 1e9


def read_table_log(path: Path) -> Log:
    table = read_table(path)
    log = Log({}, doubts=table.notes)
    for column, name in enumerate(table.names or _mlflow_names(table)):
        cells = (row[column] for row in table.rows)
        if not name or name.upper().endswith(("__MIN", "__MAX")):  # W&B's band round each run
            continue
        if folded(name) in LABELS:
            log.labels.append(pd.Series(list(cells)))
        elif name in log.columns:
            log.columns[name] = partial(_refuse_twins, path, name)
        elif any(map(is_number, cells)):
            log.columns[name] = partial(_column, table, column)
    return log


def _column(table: Table, column: int) -> pd.Series:
    written = [not is_missing(row[column]) for row in table.rows]
    return pd.Series(table.numbers(column))[written]


def _refuse_twins(path: Path, name: str) -> pd.Series:
    raise InputError(f"{path} has several columns named {name}; rename all but one")


def _mlflow_names(table: Table) -> list[str]:
    """MLflow writes "timestamp value step" in a file named after the metric."""
    if table.dialect.width not in (3, 5) or not (table.numbers(0) > _EARLIEST_TIMESTAMP).all():
        raise InputError(
            f"{table.path} has no header; add a first line that names the columns, as in step,loss"
        )
    return ["", table.path.name, "step"]
