"""The runs of a sweep as one Dataset."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves import version
from sgdcurves.engines.state import Trace
from sgdcurves.models.base import Curves
from sgdcurves.questions.continuation import state_variables
from sgdcurves.questions.simulate import divergence
from sgdcurves.results.build import build_result, curve_variables
from sgdcurves.sweeps.jobs import Ending
from sgdcurves.sweeps.points import Point
from sgdcurves.sweeps.spec import Spec, point_in_words
from sgdcurves.sweeps.store import RunName

_MOST_NOTES = 8  # of each kind


def gather(
    spec: Spec, points: list[Point], endings: Mapping[RunName, Ending], homes: Mapping[RunName, str]
) -> xr.Dataset:
    """A dimension for each swept setting, then `seed` and `alpha`. What is missing is NaN.

    `homes` has the key under which each run was found, if it was stored before.
    """
    alpha = np.unique(np.concatenate([point.alpha for point in points]))
    found = [[endings.get(RunName(point.key, seed)) for seed in spec.seeds] for point in points]
    dims = [axis.name for axis in spec.axes]
    placed = [
        ((*point.place, row), np.searchsorted(alpha, point.alpha), _curves(point, run))
        for point, runs in zip(points, found, strict=True)
        for row, run in enumerate(runs)
        if isinstance(run, Trace)
    ]
    outer = dict(zip([*dims, "seed"], [*spec.shape, len(spec.seeds)], strict=True))
    curves, uneven = curve_variables(placed, outer, alpha.size)
    variables: dict[str, Any] = {axis.name: axis.labels for axis in spec.axes}
    own = [_ends(point, spec.seeds, runs) for point, runs in zip(points, found, strict=True)]
    added = _padded(spec, points, own, dict(xr.Dataset(curves).sizes))
    taken = curves.keys() & {*dims, *added}
    curves = {f"metric_{name}" if name in taken else name: one for name, one in curves.items()}
    variables |= {"seed": spec.seeds, **curves, **added}
    examples, rate = np.full((2, *spec.shape, alpha.size), np.nan)
    for point in points:
        where = (*point.place, np.searchsorted(alpha, point.alpha))
        examples[where], rate[where] = point.examples, point.sgd.schedule(point.alpha)
    padded = np.isnan(examples).any()
    variables["examples"] = (*dims, "alpha"), examples if padded else examples.astype(np.int64)
    failures = [_failure(spec, point, runs) for point, runs in zip(points, found, strict=True)]
    missing = sum(run is None for runs in found for run in runs)
    notes = _notes(spec, points, failures, ["times"] * bool(padded) + uneven, missing)
    notes += [f"The metric {name} is called metric_{name} here." for name in sorted(taken)]
    if "stopped_at" in added:
        ends = added["stopped_at"][1]
        notes.append(
            f"{np.isfinite(ends).sum():,} of {ends.size:,} runs stopped, and their later points "
            f"are NaN.{' For the others, stopped_at is NaN.' * bool(np.isnan(ends).any())}"
        )
    earlier = [_earlier_runs(point, spec.seeds, homes) for point in points]
    old = [one["version"] for parts in earlier for one in parts for _ in one["seeds"]]
    old = [stream for stream in old if stream != version.STREAM_VERSION]
    streams = sorted({*old, *[version.STREAM_VERSION] * (len(old) < len(placed) or not old)})
    if old:
        notes.append(
            f"{len(old):,} runs are from an earlier version of the random streams. They have the "
            "same law as new runs, but not the numbers that simulate now gives for their seeds."
        )
    result = build_result(
        "simulate", {}, points[0].built.model.units, points[0].sgd, alpha, variables, notes
    )
    result["rate"] = (*dims, "alpha"), rate, result.rate.attrs
    result.coords["failure"] = dims, np.array(failures, dtype=object).reshape(spec.shape)
    return result.assign_attrs(
        _records(spec, points, own, earlier),
        engine=", ".join(sorted({point.engine.name for point in points})),
        partial=int(missing > 0),
        failed=sum(map(bool, failures)),
        stream_version=streams[-1],
        stream_versions=json.dumps(streams),
    )


def _earlier_runs(point: Point, seeds: list[int], homes: Mapping[RunName, str]) -> list[Any]:
    """Those of its runs that an earlier release stored under another key."""
    found = []
    for key, stream in list(point.keys.items())[1:]:
        if own := [seed for seed in seeds if homes.get(RunName(point.key, seed)) == key]:
            found.append({"key": key, "version": stream, "seeds": own})
    return found


def _curves(point: Point, run: Trace) -> Curves:
    """What the first part could not tell of a run, a later part cannot either."""
    known = point.built.model.history_variables
    unknown = set(known) - point.start.variables if point.start else set()
    return {name: curve for name, curve in run.curves().items() if name not in unknown}


def _ends(point: Point, seeds: list[int], runs: list[Ending | None]) -> dict[str, Any]:
    """One point's variables that have no α."""
    traces = [run if isinstance(run, Trace) else Trace() for run in runs]
    model, (stop, keeps_state), found = point.built.model, point.wanted, {}
    if stop:
        ends = np.array([trace.stopped_at for trace in traces], dtype=float)
        found["stopped_at"] = ("seed",), ends / model.units.examples_per_alpha
    if keeps_state:
        learner = model.learner(point.sgd, point.skip)
        states = {seed: one.state for seed, one in zip(seeds, traces, strict=True)}
        found |= state_variables(point.engine, learner, states) | model.kept_variables()
    return {name: xr.Variable(*parts) for name, parts in found.items()}


def _padded(
    spec: Spec, points: list[Point], own: list[dict[str, Any]], sizes: dict[Any, int]
) -> dict[str, Any]:
    """The points' variables together. Whole numbers are padded with zero, and a clock with −1."""
    for part in (part for parts in own for part in parts.values()):
        sizes |= {dim: max(size, sizes.get(dim, 0)) for dim, size in part.sizes.items()}
    dims, found = [axis.name for axis in spec.axes], dict[str, Any]()
    for point, parts in zip(points, own, strict=True):
        for name, part in parts.items():
            if name not in found:
                kind = part.dtype.kind
                fill = -1 if name == "state_clock" else {"f": np.nan, "U": ""}.get(kind, 0)
                shape = *spec.shape, *(sizes[dim] for dim in part.dims)
                values = np.full(shape, fill, object if kind == "U" else part.dtype)
                found[name] = (*dims, *part.dims), values
            found[name][1][(*point.place, *map(slice, part.shape))] = part.values
    return found


def _failure(spec: Spec, point: Point, runs: list[Ending | None]) -> str:
    """Why some of a point's runs did not reach the end; empty if they all did."""
    by_seed = list(zip(spec.seeds, runs, strict=True))
    reasons = []
    if errors := [(seed, run) for seed, run in by_seed if isinstance(run, str)]:
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        reasons.append(f"Seed {errors[0][0]}{more} failed with {errors[0][1].rstrip('.')}.")
    ends = {seed: run.diverged_at for seed, run in by_seed if isinstance(run, Trace)}
    if diverged := {seed: seen for seed, seen in ends.items() if seen is not None}:
        reasons.append(divergence(diverged, point.built.model.units))
    return " ".join(reasons)


def _notes(
    spec: Spec, points: list[Point], failures: list[str], uneven: list[str], missing: int
) -> list[str]:
    notes = [f"Partial: interrupted with {missing:,} runs to go, which are NaN."] * bool(missing)
    failed = [(point, why) for point, why in zip(points, failures, strict=True) if why]
    for point, why in failed[:_MOST_NOTES]:
        notes.append(
            f"At {point_in_words(spec.labels_at(point.place))}: {why}" if spec.axes else why
        )
    if len(failed) > _MOST_NOTES:
        notes.append(
            f"{len(failed) - _MOST_NOTES:,} more points failed; see the coordinate failure."
        )
    if uneven:
        notes.append(f"The points differ in their {', '.join(uneven)}, and are padded with NaN.")
    distinct = {(point.built.digest, point.alpha[-1]): point for point in points}.values()
    own = (note for point in distinct for note in point.built.model.notes(point.alpha))
    return notes + list(dict.fromkeys(own))[:_MOST_NOTES]


def _records(
    spec: Spec, points: list[Point], ends: list[dict[str, Any]], earlier: list[list[Any]]
) -> dict[str, str]:
    """The attributes: the settings that all points share, and each point's own."""
    own: list[dict[str, Any]]
    own = [{"at": spec.labels_at(p.place), "key": p.key, "engine": p.engine.name} for p in points]
    for record, point, parts, runs in zip(own, points, ends, earlier, strict=True):
        if runs:
            record["earlier"] = runs
        if point.wanted[1]:  # what it takes to go on from this point
            shapes = {name: part.shape for name, part in parts.items()}
            record |= {"engine_form": point.engine.form, "shapes": shapes}
    records: dict[str, Any] = {"swept": {axis.name: ".".join(axis.path) for axis in spec.axes}}
    parts = {
        "model": [point.built.recorded for point in points],
        "sgd": [point.sgd.settings() for point in points],
        "units": [point.engine.units_of(point.built.model)._asdict() for point in points],
    }
    for part, (first, *others) in parts.items():
        shared = {k: v for k, v in first.items() if all(one.get(k) == v for one in others)}
        for record, settings in zip(own, parts[part], strict=True):
            record[part] = {key: value for key, value in settings.items() if key not in shared}
        records[part] = shared
    return {name: json.dumps(record) for name, record in (records | {"points": own}).items()}
