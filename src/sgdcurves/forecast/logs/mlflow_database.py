"""The metrics in MLflow's SQLite store, usually mlflow.db."""

import contextlib
import sqlite3
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import Log

MOST_VALUES = 5_000_000

# In older stores, a run's name is only a tag.
_RUNS = """
    SELECT run_uuid, coalesce(nullif(name, ''), value, run_uuid)
    FROM runs LEFT JOIN (SELECT * FROM tags WHERE key = 'mlflow.runName') USING (run_uuid)
    WHERE lifecycle_stage IS NOT 'deleted' ORDER BY start_time
"""
_KEYS = "SELECT DISTINCT run_uuid, key FROM metrics"
_VALUES = """
    SELECT key, step, CASE WHEN is_nan THEN NULL ELSE value END FROM metrics
    WHERE run_uuid = ? ORDER BY timestamp, step LIMIT ?
"""


def read_database(path: Path) -> dict[str, Log]:
    """Each run that is not deleted, under its name. Only those that are asked for are read."""
    keys = defaultdict(list)
    for run, key in _query(path, _KEYS):
        keys[run].append(str(key))
    runs = {run: str(name) for run, name in _query(path, _RUNS) if run in keys}
    if not runs:
        raise InputError(f"{path} holds no run with metrics; name the store that the job logs to")
    logs, counts = {}, Counter(runs.values())
    for run, name in runs.items():
        rows = cache(partial(_rows, path, run))
        columns = {"step tag" if k == "step" else k: partial(_values, rows, k) for k in keys[run]}
        columns["step"] = partial(_values, rows, None)
        logs[name if counts[name] == 1 else f"{name}-{str(run)[:8]}"] = Log(
            {**columns}, one_run=True
        )
    return logs


def _query(path: Path, query: str, *values: Any) -> list[Any]:
    try:
        address = f"{path.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise InputError(
            f"cannot read {path} as MLflow's database ({error}); name an undamaged mlflow.db"
        ) from None


def _rows(path: Path, run: str) -> pd.DataFrame:
    rows = pd.DataFrame(_query(path, _VALUES, run, MOST_VALUES + 1), None, ["key", "step", "value"])
    if len(rows) > MOST_VALUES:
        raise InputError(
            f"a run in {path} is past the limit of {MOST_VALUES:,} values; export the metric as CSV"
        )
    rows[["step", "value"]] = rows[["step", "value"]].apply(pd.to_numeric, errors="coerce")
    largest = sys.float_info.max  # which is how MLflow stores infinity
    return rows.replace({"value": {largest: np.inf, -largest: -np.inf}})


def _values(rows: Callable[[], pd.DataFrame], key: str | None) -> pd.Series:
    own = rows()["step"] if key is None else rows()["value"][rows()["key"] == key]
    return own.astype(float)
