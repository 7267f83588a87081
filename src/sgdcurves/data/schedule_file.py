"""A schedule in a CSV file with the columns alpha and lr."""

import os
import warnings
from pathlib import Path

import numpy as np

from sgdcurves import schedules
from sgdcurves.errors import InputError
from sgdcurves.tables.reader import read_table


def read_schedule(path: Path) -> schedules.Schedule:
    """The `schedules.table` through the file's points. Other columns are ignored."""
    table = read_table(path)
    alpha, lr = table.column("alpha"), table.column("lr")
    if alpha is None or lr is None:
        raise InputError(f"{path} must have a line that names the columns alpha and lr")
    points = np.array([table.numbers(alpha), table.numbers(lr)])
    for row in np.flatnonzero(np.isnan(points).any(axis=0)):
        raise InputError(f"line {table.lines[row]} of {path} must have a number for alpha and lr")
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    try:
        return schedules.table(*points)
    except InputError as error:
        raise InputError(f"in {path}, {error}") from None


def scheduler_snippet(path: str | os.PathLike[str], column: str = "torch_lr") -> str:
    """PyTorch code that gives an `optimizer` the rates in a CSV file with a column `step`.

    `LambdaLR` multiplies the optimiser's own rate, which must therefore be 1. The factor is a
    plain `float`, because a checkpoint that holds NumPy's does not load with `weights_only`.
    """
    return scheduler_code(repr(os.fspath(path)), column)


def scheduler_code(path_as_code: str, column: str) -> str:
    return (
        f'table = np.genfromtxt({path_as_code}, delimiter=",", names=True, ndmin=1)\n'
        "scheduler = torch.optim.lr_scheduler.LambdaLR(\n"
        f'    optimizer, lambda step: float(np.interp(step, table["step"], table["{column}"]))\n'
        ")\n"
    )
