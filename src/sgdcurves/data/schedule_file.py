"""A schedule in a CSV file with the columns alpha and lr."""

import csv
from pathlib import Path

from sgdcurves import schedules
from sgdcurves.errors import InputError


def read_schedule(path: Path) -> schedules.Schedule:
    """The `schedules.table` through the file's points."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        rows = [[cell.strip().lower() for cell in row] for row in csv.reader(lines)]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a CSV file: {error}") from error
    header = rows[0] if rows else []
    if not {"alpha", "lr"} <= set(header):
        raise InputError(f"{path} must begin with a line that names the columns alpha and lr")
    points = []
    for line, row in enumerate(rows[1:], start=2):
        if any(row):
            try:
                cells = dict(zip(header, row, strict=True))
                points.append((float(cells["alpha"]), float(cells["lr"])))
            except ValueError:
                raise InputError(
                    f"line {line} of {path} must have a number for each column"
                ) from None
    try:
        return schedules.table([alpha for alpha, _ in points], [lr for _, lr in points])
    except InputError as error:
        raise InputError(f"in {path}, {error}") from None
