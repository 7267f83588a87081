"""A sweep in a row for each point."""

import json
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves.results.statistics import before_stops, mean_and_stderr, quantities_of


def final_rows(result: xr.Dataset) -> list[dict[str, Any]]:
    """For each point: its settings, its `failure`, and its main quantities at its last `alpha`.

    With `stop`, a row begins with `stopped_at`, over the runs that stopped, and has their count.
    """
    names = ["stopped_at"] * ("stopped_at" in result) + quantities_of(result)
    last = (result.rate.notnull() * (1 + result.alpha)).argmax("alpha")
    ends, dims = before_stops(result[names]).isel(alpha=last, missing_dims="ignore"), last.dims
    flat = {
        name: [part.transpose(*dims).values.ravel() for part in mean_and_stderr(ends[name])]
        for name in names
    }
    times = result.alpha.values[last.values].ravel()
    columns = json.loads(result.points), times, np.ravel(result.failure)
    rows = [
        {"at": point["at"], "alpha": alpha, "failure": failure or None}
        | {name: {"mean": means[i], "stderr": errors[i]} for name, (means, errors) in flat.items()}
        for i, (point, alpha, failure) in enumerate(zip(*columns, strict=True))
    ]
    if "stopped_at" in result:
        for row, count in zip(rows, result.stopped_at.count("seed").values.flat, strict=True):
            row["stopped"] = int(count)
    return rows
