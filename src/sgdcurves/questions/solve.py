"""The exact ODE as dim → ∞."""

import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from sgdcurves.models.base import Model
from sgdcurves.optimizer import SGD
from sgdcurves.progress import Progress
from sgdcurves.questions.support import require
from sgdcurves.results.build import build_result
from sgdcurves.results.grid import alpha_grid


def solve(
    model: Model,
    sgd: SGD,
    until: float | None = None,
    *,
    at: ArrayLike | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """The learning curve that SGD follows exactly as dim → ∞, under any schedule.

    `until`, `at` and `progress` are as in `simulate`.

    Returns:
        A Dataset on `alpha`.
    """
    require("solve", model, sgd)
    alpha, shown = alpha_grid(until, at), Progress("Solving", progress)
    try:
        with threadpool_limits(1):  # the matrices are small, and threads would only wait
            curves = model._solve(sgd, alpha, shown.update)
    finally:
        shown.close()
    variables = {name: ("alpha", values) for name, values in curves.items()}
    return build_result("solve", model._settings(), sgd, alpha, variables, [])
