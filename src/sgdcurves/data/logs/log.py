"""What every format of log is read into."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from sgdcurves.data.tables import folded

# In a long table, these columns say which curve a row belongs to.
LABELS = ("run", "runid", "runname", "split", "mode", "phase", "tag", "metric", "key", "name")


@dataclass
class Log:
    """Columns indexed by row, in the order written. A row that lacks a value is left out.

    Attributes:
        columns: Each is read on demand, so that a fault in one spoils no other.
        labels: The text columns that are among `LABELS`.
        doubts: What was left out or may be wrong; the user is warned of these.
    """

    columns: dict[str, Callable[[], pd.Series]]
    labels: list[pd.Series] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def sparse_log(values: dict[str, dict[int, Any]], doubts: list[str]) -> Log:
    """A log from each name's value in each row."""
    log = Log({}, doubts=doubts)
    for name, rows in values.items():
        column = pd.Series(rows)
        if column.dtype.kind == "f":
            log.columns[name] = column.copy
        elif folded(name) in LABELS:
            log.labels.append(column.astype(str))
    return log
