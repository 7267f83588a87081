"""A sweep in a row for each point."""

import json
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves.analysis.compare import mean_and_stderr, quantities_of


def final_rows(result: xr.Dataset) -> list[dict[str, Any]]:
    """For each point: its settings, its `failure`, and its main quantities at its last `alpha`."""
    last = (result.rate.notnull() * (1 + result.alpha)).argmax("alpha")
    ends, dims = result.isel(alpha=last), result.failure.dims
    flat = {
        name: [part.transpose(*dims).values.ravel() for part in mean_and_stderr(ends[name])]
        for name in quantities_of(result)
    }
    columns = json.loads(result.points), ends.alpha.values.ravel(), np.ravel(result.failure)
    return [
        {"at": point["at"], "alpha": alpha, "failure": failure or None}
        | {name: {"mean": means[i], "stderr": errors[i]} for name, (means, errors) in flat.items()}
        for i, (point, alpha, failure) in enumerate(zip(*columns, strict=True))
    ]
