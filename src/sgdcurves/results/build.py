"""The one form in which every question answers."""

import hashlib
import json
import math
import platform
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.optimizer import Optimizer
from sgdcurves.units import Units
from sgdcurves.version import __version__

FORMAT_VERSION = 1
# A longer list of a model's settings is a variable of the result, and its record only sums it up.
LONGEST_RECORDED = 10_000
SERIES_PREFIX = "model_"

_LONG_NAMES = {
    "alpha": "examples / dim",
    "rate": "learning rate",
    "examples": "examples seen",
    "error": "test error",
    "loss": "test loss",
    "alignment": "alignment with the teacher",
    "residual": "residual variance",
    "risk": "half the mean squared difference from the teacher",
    "v": "second layer",
    "theta": "trained scalars",
    "stopped_at": "alpha at which the run stopped",
    "train_error": "error on the training rows",
    "train_loss": "loss on the training rows",
    "train_risk": "half the mean squared difference from the training labels",
    "margin_density": "density at zero of the teacher's top-two gap",
    "error_stderr": "standard error of the measured error",
    "loss_stderr": "standard error of the measured loss",
}

_AXES = {
    "Q": ("student", "other_student"),
    "M": ("student", "teacher"),
    "weights": ("student", "coordinate"),
    "teacher_weights": ("teacher", "coordinate"),
}
_VECTOR_AXES = {"v": "student", "theta": "scalar"}

# A run's place among the outer dimensions, the places of its times, and its curves.
PlacedRun = tuple[tuple[int, ...], NDArray[np.intp], Mapping[str, Floats]]


def build_result(
    question: str,
    model_settings: Mapping[str, Any],
    units: Units,
    sgd: Optimizer,
    alpha: NDArray[np.float64],
    variables: Mapping[str, Any],
    notes: list[str],
    **attributes: str | int | float,
) -> xr.Dataset:
    """A Dataset on `alpha`, with attributes that netCDF can hold: only text and numbers."""
    series = {SERIES_PREFIX + k: ("mode", v) for k, v in _long_series(model_settings).items()}
    variables = {**variables, "rate": ("alpha", sgd.schedule(alpha)), **series}
    result = xr.Dataset(variables, {"alpha": alpha})
    for name in _LONG_NAMES.keys() & result.variables.keys():
        result[name].attrs["long_name"] = _LONG_NAMES[name]
    if units.examples_per_alpha == 1:
        result.alpha.attrs["long_name"] = "examples"
    result.attrs = {
        "format_version": FORMAT_VERSION,
        "question": question,
        "model": json.dumps(recorded(model_settings)),
        "sgd": json.dumps(sgd.settings()),
        "units": json.dumps(units._asdict()),
        "notes": "\n".join(notes),
        "versions": _versions(),
        **attributes,
    }
    return result


def recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A model's settings as a result's attribute holds them."""
    summaries = {
        name: {
            "kind": "series",
            "size": values.size,
            "mean": math.fsum(values) / values.size,
            "sha256": hashlib.sha256(values.astype("<f8").data).hexdigest(),
        }
        for name, values in _long_series(settings).items()
    }
    return json.loads(json.dumps({**settings, **summaries}))


def _long_series(settings: Mapping[str, Any]) -> dict[str, Floats]:
    given = {name: settings.get(name) for name in ("spectrum", "teacher")}
    return {
        name: np.array(values, dtype=float)
        for name, values in given.items()
        if isinstance(values, list | tuple) and len(values) > LONGEST_RECORDED
    }


def check_result(result: Any, name: str = "the result") -> None:
    """Refuse anything but a Dataset that a question returned, or a selection from one."""
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"{name} must be a Dataset from simulate, solve or asymptote, "
            f"not {type(result).__name__}"
        )
    if "alpha" not in result.dims:
        raise InputError(f"{name} has no alpha dimension; select with a list, as in alpha=[100]")


def settings_of(result: xr.Dataset, part: str) -> dict[str, Any]:
    """The recorded settings of "model", "sgd" or "units"; empty where arithmetic dropped them."""
    return json.loads(result.attrs.get(part, "{}"))


def units_of(result: xr.Dataset) -> Units:
    """The result's own units. Those that it does not record follow from its model's sizes."""
    model = settings_of(result, "model")
    dim, rows = model.get("dim", 1), model.get("train_rows")
    return Units(dim, dim, rows, rows is not None)._replace(**settings_of(result, "units"))


@cache
def _versions() -> str:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "xarray")}
    return json.dumps({"sgdcurves": __version__, "python": platform.python_version(), **libraries})


def axes_of(name: str, ndim: int) -> tuple[str, ...]:
    """The dimensions of one measurement."""
    known = (_VECTOR_AXES[name],) if name in _VECTOR_AXES else _AXES.get(name, ())
    return known if len(known) == ndim else tuple(f"{name}_axis_{i}" for i in range(ndim))


def curve_variables(
    runs: Sequence[PlacedRun], outer: Mapping[str, int], times: int
) -> tuple[dict[str, Any], list[str]]:
    """Each variable at the largest shape that it has, with NaN for what a run lacks.

    Also returns the variables in which the runs differ.
    """
    layouts = dict.fromkeys(
        tuple((name, curve.shape[1:]) for name, curve in curves.items())
        for _, _, curves in runs
        if curves
    )
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in (variable for layout in layouts for variable in layout):
        shapes[name] = tuple(map(max, shape, shapes.get(name, shape)))
    sizes: dict[str, int] = {}  # variables that share a dimension are padded alike
    for name, shape in shapes.items():
        for axis, size in zip(axes_of(name, len(shape)), shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 0))
    variables = {}
    for name, shape in shapes.items():
        axes = axes_of(name, len(shape))
        values = np.full((*outer.values(), times, *(sizes[axis] for axis in axes)), np.nan)
        variables[name] = (*outer, "alpha", *axes), values
    for place, own_times, curves in runs:
        for name, curve in curves.items():
            variables[name][1][place][(own_times[: len(curve)], *map(slice, curve.shape[1:]))] = (
                curve
            )
    uneven = [name for name in shapes if any((name, shapes[name]) not in own for own in layouts)]
    return variables, uneven
