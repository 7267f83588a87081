"""The points of a sweep's result, each as a result of its own."""

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr

from sgdcurves.results.build import settings_of


def swept_sizes(result: xr.Dataset) -> dict[str, int]:
    swept = json.loads(result.attrs.get("swept", "{}"))
    return {name: result.sizes[name] for name in swept if name in result.dims}


def split_points(result: xr.Dataset) -> list[xr.Dataset]:
    """Each point of a sweep as `simulate` would return it: with its settings, and no padding."""
    if "swept" not in result.attrs:
        return [result]
    sizes, records = swept_sizes(result), json.loads(result.attrs["points"])
    attributes = {k: v for k, v in result.attrs.items() if k not in ("swept", "points")}
    paths, points = json.loads(result.swept), []
    for place in np.ndindex(*sizes.values()):
        point = result.isel(dict(zip(sizes, place, strict=True)))
        at = {name: point[name].item() for name in paths if name in point.coords}
        matches = [record for record in records if at.items() <= record["at"].items()]
        own = matches[0] if len(matches) == 1 else {}
        point = _unpadded(point, own.get("shapes", {})).drop_vars([*at, "failure"], errors="ignore")
        point.attrs = attributes | {k: own[k] for k in ("engine", "engine_form") if k in own}
        for part in own.keys() & {"model", "sgd", "units"}:
            point.attrs[part] = json.dumps(settings_of(result, part) | own[part])
        points.append((point, at, own))
    # Where only [run] is swept, or an axis was averaged away, the settings tell no points apart.
    alike = len({(point.model, point.sgd) for point, _, _ in points}) < len(points)
    for point, at, own in points if alike else ():
        named = {k: v for k, v in at.items() if paths[k].startswith("run.") or not own}
        point.attrs["sgd"] = json.dumps(settings_of(point, "sgd") | named)
    return [point for point, _, _ in points]


def _unpadded(point: xr.Dataset, shapes: dict[str, list[int]]) -> xr.Dataset:
    if "rate" in point:
        point = point.isel(alpha=point.rate.notnull().values)
    sizes: dict[Hashable, int] = {}
    for name in shapes.keys() & point.data_vars.keys():
        sizes |= dict(zip(point[name].dims[::-1], shapes[name][::-1], strict=False))
    unused = [
        name
        for name, data in point.data_vars.items()
        if name not in shapes and (not data.notnull().any() or str(name).startswith("state_"))
    ]
    point = point.drop_vars(unused)
    if "M" in point:
        known = point.M.notnull()
        for dim in {"student", "teacher"} & set(known.dims):
            sizes[dim] = int(known.any(set(known.dims) - {dim}).sum())
        sizes["other_student"] = sizes.get("student", point.sizes.get("other_student", 0))
    cut = {dim: slice(size) for dim, size in sizes.items() if dim != "seed"}
    return point.isel(cut, missing_dims="ignore")
