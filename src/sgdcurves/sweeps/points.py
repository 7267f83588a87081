"""The points of a grid, each checked as `simulate` would check it."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks, registry, version
from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.engines.choice import Cost, checked_gpu, cumulative_seconds, earlier_choice
from sgdcurves.engines.crossing import Stop, checked_stop
from sgdcurves.engines.state import Trace
from sgdcurves.errors import InputError
from sgdcurves.models.base import Measurement, Model
from sgdcurves.models.user_code import code_digests, second_check
from sgdcurves.optimizer import Optimizer
from sgdcurves.questions.continuation import Start, checked_start
from sgdcurves.questions.simulate import checked_setup
from sgdcurves.questions.specs import (
    build,
    build_optimizer,
    check_keys,
    check_known,
    keywords_of,
    kind_of,
    maker_of,
)
from sgdcurves.schedule_text import parse_schedule, read_schedule
from sgdcurves.sweeps.spec import Spec, point_in_words

_SETUP: dict[str, Any]
_SETUP = {"until": None, "at": None, "engine": "auto", "skip": True, "breakpoints": False}
_SETUP["rows"] = None
_RUN_KEYS = [*_SETUP, "seeds", "start", "keep_state", "stop", "device", "tolerance"]

_NUMBERS_PER_READ = 1 << 22

# Runs of every stream version from this one on have the same law, so a sweep reuses them. Raise it
# with `STREAM_VERSION` when the earlier runs were wrong, or lack a variable.
FIRST_SOUND_STREAM = 1


class Built(NamedTuple):
    model: Model
    digest: str  # of everything about the model that a run depends on
    recorded: dict[str, Any]  # its settings, as the sweep's result records them
    checks: list[str]  # of a user's code, beside the digest


@dataclass(frozen=True)
class Point:
    place: tuple[int, ...]
    # Where its runs may be stored, each with its stream version. New runs go under the first.
    keys: dict[str, int]
    built: Built
    sgd: Optimizer
    skip: bool
    alpha: Floats
    examples: NDArray[np.int64]
    engine: type[Engine[Any]]
    cost: Cost
    start: Start | None
    wanted: tuple[Stop | None, bool]  # where its runs stop, and whether they keep their states

    @property
    def key(self) -> str:
        """A digest of everything that its runs depend on, but for the seed."""
        return next(iter(self.keys))

    def earlier(self, seed: int) -> Trace:
        return self.start.traces[seed] if self.start else Trace()

    def first_measurement(self) -> Measurement:
        learner = self.built.model.learner(self.sgd, self.skip).of_seed(0)
        return self.engine(learner, [0], [self.engine.first_state(learner, 0)]).measure(0)


def checked_points(spec: Spec, threads: int) -> list[Point]:
    """Every point, in the grid's order. The first bad one is refused by name."""
    builder, points = ModelBuilder(spec.folder), []
    watched = set()
    for place in spec.places():
        try:
            points.append(point := _point(spec, place, builder, threads))
            if (stop := point.wanted[0]) and (point.built.digest, stop.variable) not in watched:
                stop.side(point.first_measurement())  # which refuses a variable that is not there
                watched.add((point.built.digest, stop.variable))
        except InputError as error:
            if not spec.axes:
                raise
            raise type(error)(f"at {point_in_words(spec.labels_at(place))}: {error}") from error
    _check_shapes(points)
    times = np.unique(np.concatenate([point.alpha for point in points])).size
    numbers = max(point.built.model.numbers_per_point for point in points)
    size = 4 * 8 * numbers * times * len(points) * len(spec.seeds)  # runs, Dataset, file and a copy
    for point in (point for point in points if point.wanted[1]):
        group = point.engine.size_in_bytes(point.built.model.learner(point.sgd, point.skip))
        size += 4 * group * len(spec.seeds) // point.engine.most_runs
    checks.memory("the sweep's result", size, "use fewer points, seeds or times")
    return points


def _check_shapes(points: list[Point]) -> None:
    """Refuse models that use one name for things that cannot be padded to one shape."""
    sorts = {(type(p.built.model), p.built.recorded.get("fingerprint")): p for p in points}
    seen: dict[str, tuple[str, str]] = {}
    for point in sorts.values() if len(sorts) > 1 else ():
        for name, value in point.first_measurement().items():
            shape = ("a number", "a vector", "a matrix", "an array")[min(np.ndim(value), 3)]
            first = seen.setdefault(name, (shape, point.built.model.kind))
            if first[0] != shape:
                raise InputError(
                    f"{name} is {first[0]} for {first[1]} and {shape} for "
                    f"{point.built.model.kind}; sweep them apart"
                )


class ModelBuilder:
    """Builds each distinct model once, reads each file once, and checks each start once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._models: dict[str, Built] = {}
        self._starts: dict[Any, Start] = {}
        self._files: dict[str, tuple[Any, Any, str]] = {}

    def build(self, table: dict[str, Any]) -> Built:
        # Two functions, or two finished models, may print alike.
        if (text := json.dumps(table, default=id, skipkeys=True)) not in self._models:
            if "kind" not in table:  # it may only be misspelt
                known = {name for model in registry.MODELS.values() for name in keywords_of(model)}
                check_known(table, ["kind", "path", *sorted(known)], "key of [model]")
                kind_of(table, registry.MODELS, "[model]")
            if isinstance(table["kind"], Model) and table["kind"].takes_rows:
                raise InputError(
                    "a sweep reads features from a file; save the rows, and give the model as "
                    '{"kind": "features", "path": FILE}'
                )
            maker = maker_of(table["kind"], Model, self._folder, "[model]")
            rows = getattr(maker, "takes_rows", False)
            self._models[text] = self._on_rows(maker, table) if rows else self._drawn(table)
        return self._models[text]

    def start(self, result: Any, built: Built, sgd: Optimizer) -> Start:
        if (key := (id(result), built.digest, sgd.kind, repr(sgd.options))) not in self._starts:
            self._starts[key] = checked_start(result, built.model, sgd)
        return self._starts[key]

    def _on_rows(self, maker: Any, table: dict[str, Any]) -> Built:
        given = {name: value for name, value in table.items() if name != "kind"}
        reader = {"path": True, "x": False, "y": False}
        own = {name: False for name in keywords_of(maker) if name not in ("x", "y", "progress")}
        check_keys(given, reader | own, f"a {table['kind']} [model]")
        if not isinstance(given["path"], str):
            raise InputError(f"path must name a file, not be {checks.shown(given['path'])}")
        reading = {name: given[name] for name in reader if name in given}
        labels, kept = given.get("y"), given.get("keep_classes")
        if isinstance(labels, str) and (self._folder / labels).is_file():
            labels = str(self._folder / labels)
        minus_one = isinstance(kept, list) and "-1" in map(str, kept)
        if (text := repr([reading, minus_one])) not in self._files:
            path = self._folder / given["path"]
            train, test = maker._read_parts(path, given.get("x"), labels, keep_minus_one=minus_one)
            self._files[text] = train, test, _digest_of_arrays([*train, *(test or ())])
        (x, y), test, content = self._files[text]
        if isinstance(given.get("test"), list):
            raise InputError("test must be a share of the rows, such as 0.1")
        model = maker(x, y, **{"test": test or 0.1} | {k: given[k] for k in own if k in given})
        settings = model.settings()
        digest = digest_of([settings, content, *code_digests(model)])
        return Built(model, digest, settings | reading, second_check(model))

    def _drawn(self, table: dict[str, Any]) -> Built:
        model = build(Model, table, self._folder, "[model]")
        settings = model.settings()
        for name in ("spectrum", "teacher"):
            if not (name in settings and isinstance(shape := table.get(name), dict)):
                continue
            # The formula stands for its values, whose last digits can differ between processors.
            whole = (key for key in shape if type(shape[key]) is int)
            formula = shape | {key: float(shape[key]) for key in whole}
            settings[name] = {"kind": "power"} | dict(sorted(formula.items()))
        code = code_digests(model)
        digest = digest_of([settings, code] if code else settings)
        return Built(model, digest, settings, second_check(model))


def _point(spec: Spec, place: tuple[int, ...], builder: ModelBuilder, threads: int) -> Point:
    tables = spec.tables_at(place)
    given = tables["run"]
    check_known(given, _RUN_KEYS, "key of [run]")
    run = {name: given.get(name, default) for name, default in _SETUP.items()}
    sgd = _optimizer(tables["sgd"], spec.folder)
    built = builder.build(tables["model"])
    if run["until"] is None and run["at"] is None:
        raise InputError("[run] needs until (the last alpha), or at (a list of alphas)")
    start = None
    if (result := given.get("start")) is not None:
        result = spec.starts[result] if isinstance(result, str) else result
        start = _with_seeds(builder.start(result, built, sgd), spec.seeds)
    wanted = _stop(given.get("stop")), checks.flag("keep_state", given.get("keep_state", False))
    rates = math.prod(len(axis.values) for axis in spec.axes if axis.path[:2] == ("sgd", "lr"))
    gpu = checked_gpu(given.get("device", "cpu"), given.get("tolerance"), rates * len(spec.seeds))
    setup = checked_setup(built.model, sgd, **run, start=start, gpu=gpu)
    (alpha, examples, learner, engine, skip), groups = setup, 1 if gpu else threads
    abreast = min(engine.most_runs, gpu.runs) if gpu else engine.most_runs
    setup.check_memory(built.model, groups, groups * abreast)
    settings = [built.digest, sgd.settings(), examples.tolist(), engine.name, skip]
    settings += [*code_digests(sgd), *[{"rows": engine.rows}] * bool(engine.rows)]
    if gpu:  # not the engine's form, which may change as the grid grows; a state needs it, though
        settings += [run["engine"], gpu.tolerance, wanted[1] and engine.form]
    if start or any(wanted):  # the other points keep the keys under which they were first stored
        states = start and [(seed, trace.state) for seed, trace in start.traces.items()]
        settings += [*wanted, states]
    streams = range(version.STREAM_VERSION, FIRST_SOUND_STREAM - 1, -1)
    checked = [*settings, *built.checks, *second_check(sgd)]
    keys = {digest_of([stream, *checked]): stream for stream in streams}
    if FIRST_SOUND_STREAM == 1:  # releases up to 0.2 made no second check
        keys.setdefault(digest_of([1, *settings]), 1)
        if earlier := earlier_choice(run["engine"], engine):  # and had no shells
            keys[digest_of([1, *settings[:3], earlier.name, *settings[4:]])] = 1
    cost = cumulative_seconds(engine, learner, examples[-1] / learner.units.examples_per_alpha)
    return Point(place, keys, built, sgd, skip, alpha, examples, engine, cost, start, wanted)


def _optimizer(table: dict[str, Any], folder: Path) -> Optimizer:
    if isinstance(text := table.get("lr"), str):
        lr = parse_schedule(text, "lr", read=lambda path: read_schedule(folder / path))
        table = table | {"lr": lr}
    return build_optimizer(table, folder, "[sgd]")


def _with_seeds(start: Start, seeds: list[int]) -> Start:
    if missing := [seed for seed in seeds if seed not in start.traces]:
        raise InputError(f"start has no seed {missing[0]}; leave seeds out, to go on with its own")
    return start._replace(traces={seed: start.traces[seed] for seed in seeds})


def _stop(given: Any) -> Stop | None:
    if isinstance(given, dict):
        check_keys(given, {"variable": True, "value": True}, "run.stop")
        given = given["variable"], given["value"]
    return checked_stop(given)


def digest_of(content: Any) -> str:
    text = json.dumps(content, sort_keys=True, default=lambda array: _digest_of_arrays([array]))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _digest_of_arrays(arrays: list[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        rows = 1 + _NUMBERS_PER_READ * len(array) // max(array.size, 1)
        for start in range(0, len(array), rows):
            part = array[start : start + rows]
            digest.update(np.ascontiguousarray(part, str if part.dtype == object else None).data)
    return digest.hexdigest()
