"""Reading a sweep's file or dict: its tables, and the axes of its grid."""

import itertools
import json
import math
import os
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from sgdcurves import checks, registry, schedules
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.models.inputs.base import Inputs
from sgdcurves.models.overlaps import Overlaps
from sgdcurves.optimizer import Optimizer
from sgdcurves.questions.specs import check_known
from sgdcurves.questions.support import seed_list
from sgdcurves.results.labels import in_short, in_words
from sgdcurves.results.storage import load_start

MAX_POINTS, MAX_RUNS = 10_000, 1_000_000
TABLES = ("model", "sgd", "run")
_MAX_FILE_BYTES = 20_000_000

Source = str | os.PathLike[str] | Mapping[str, Any]
Tables = dict[str, dict[str, Any]]

# The names in a result that are also keys somewhere in a sweep's tables.
_TAKEN = {"alpha", "seed", "Q", "M", "rate", "examples", "failure", "student", "teacher", "scalar"}


class Axis(NamedTuple):
    path: tuple[str, ...]  # such as ("sgd", "lr")
    values: list[Any]
    name: str  # of its dimension
    labels: list[Any]  # its coordinate: the values if they are all numbers or all flags, or text


@dataclass(frozen=True)
class Spec:
    tables: Tables
    axes: list[Axis]
    seeds: list[int]
    folder: Path  # where its relative paths begin
    starts: dict[str, xr.Dataset]  # the files that `start` names

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    def places(self) -> Iterator[tuple[int, ...]]:
        """Each point's index along each axis."""
        return itertools.product(*map(range, self.shape))

    def labels_at(self, place: tuple[int, ...]) -> dict[str, Any]:
        return {axis.name: axis.labels[i] for axis, i in zip(self.axes, place, strict=True)}

    def tables_at(self, place: tuple[int, ...]) -> Tables:
        tables = self.tables
        # Whole tables go in first, so that another axis can vary a part of them.
        for axis, i in sorted(zip(self.axes, place, strict=True), key=lambda a: len(a[0].path)):
            value = axis.values[i]
            whole = len(axis.path) == 1
            tables = _with(tables, axis.path, tables[axis.path[0]] | value if whole else value)
        return tables


def read_spec(source: Source) -> Spec:
    """Check the tables and the grid. The settings themselves are checked point by point."""
    if isinstance(source, Mapping):
        content, folder = _plain(source), Path()
    elif isinstance(source, str | os.PathLike):
        content, folder = _read_toml(Path(source)), Path(source).parent
    else:
        raise InputError(f"spec must be a TOML file's path or a dict, not {checks.shown(source)}")
    check_known(content, (*TABLES, "grid"), "table of a sweep")
    for name, table in content.items():
        if isinstance(table, Model | Optimizer):  # the grid may still change its settings
            table = content[name] = {"kind": table}
        if not isinstance(table, dict):
            raise InputError(f"{name} must be a table, as in [{name}]; not {checks.shown(table)}")
    grid = _grid(content.get("grid", {}))
    tables = {name: content.get(name, {}) for name in TABLES}
    given = grid.get(("run", "start"), [tables["run"].get("start")])
    starts = {one: load_start(folder / one) for one in given if isinstance(one, str)}
    first = starts[given[0]] if isinstance(given[0], str) else given[0]
    own = first.seed.values.ravel().tolist() if "seed" in getattr(first, "coords", ()) else 6
    seeds, points = seed_list(tables["run"].get("seeds", own)), math.prod(map(len, grid.values()))
    for count, what, most in (
        (points, "points", MAX_POINTS),
        (points * len(seeds), "runs", MAX_RUNS),
    ):
        if count > most:
            raise InputError(
                f"the grid has {count:,} {what}, past the limit of {most:,}; "
                "shorten it, or divide it into several sweeps"
            )
    return Spec(tables, named_axes(grid), seeds, folder, starts)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise InputError(f"{path} is past the limit of 20 MB; name a sweep's TOML file")
        text = content.decode("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; name a TOML file") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; name a TOML file") from error
    except tomllib.TOMLDecodeError as error:
        last = f"line {len(text.splitlines())}, the end of the file"
        reason = str(error).replace("end of document", last)
        raise InputError(f"{path} is not valid TOML: {reason}; correct that line") from error


def _plain(value: Any) -> Any:
    """What Python offers, as a TOML file would hold it."""
    if isinstance(value, schedules.Schedule):
        return _plain(schedules.describe(value))
    if isinstance(value, Overlaps):
        return _plain(asdict(value))
    if isinstance(value, Inputs) and value.kind in registry.INPUTS:
        return _plain(value.settings())
    if isinstance(value, xr.Dataset):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, range) and value[MAX_RUNS:]:
        raise InputError(f"{value} has more values than the limit of {MAX_RUNS:,}; shorten it")
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _grid(table: dict[str, Any]) -> dict[tuple[str, ...], list[Any]]:
    grid: dict[tuple[str, ...], list[Any]] = {}
    for key, values in _flattened(table):
        path = tuple(key.split("."))
        if len(path) == 1 and key not in TABLES:
            raise InputError(
                f'{key!r} in [grid] must begin with its table, as in "sgd.lr" or "model.dim"'
            )
        check_known(path[:1], TABLES, f"table that {key!r} in [grid] can begin with")
        if path in (("run",), ("run", "seeds")):
            raise InputError(f"{key} cannot be swept: all points share the seeds given in [run]")
        if path in grid:
            raise InputError(f"{key} is in [grid] twice; list its values once")
        if not isinstance(values, list):
            raise InputError(f"{key} in [grid] must be a list, not {checks.shown(values)}")
        if not values:
            raise InputError(f"{key} in [grid] is empty; list at least one value, or remove it")
        if len(path) == 1 and not all(isinstance(value, dict) for value in values):
            raise InputError(f'{key} in [grid] must list tables; or name a key, as in "sgd.lr"')
        grid[path] = values
    return grid


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads sgd.lr, without quotes, as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _with(table: dict[str, Any], path: tuple[str, ...], value: Any, depth: int = 0) -> Any:
    """A copy of nested tables with one value set."""
    if depth == len(path):
        return value
    if not isinstance(table, dict):
        raise InputError(
            f"{'.'.join(path)} is swept, but {'.'.join(path[:depth])} is {checks.shown(table)}; "
            'make that a table, such as {kind = "power", ...}'
        )
    return table | {path[depth]: _with(table.get(path[depth], {}), path, value, depth + 1)}


def named_axes(grid: dict[tuple[str, ...], list[Any]]) -> list[Axis]:
    """Each is named after its last part, or after as many last parts as tell it apart."""
    axes = []
    for path, values in grid.items():
        endings = [path[-parts:] for parts in range(1, len(path) + 1)]
        free = (
            ending
            for ending in endings
            if "_".join(ending) not in _TAKEN
            and not any(other != path and other[-len(ending) :] == ending for other in grid)
        )
        axes.append(Axis(path, values, "_".join(next(free, path)), _labels(path, values)))
    return axes


def point_in_words(labels: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {label_in_words(label)}" for name, label in labels.items())


def label_in_words(label: Any) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)


def _labels(path: tuple[str, ...], values: list[Any]) -> list[Any]:
    numeric = all(type(value) in (int, float) and abs(value) < 2**63 for value in values)
    texts = (json.dumps(value, default=id, skipkeys=True) for value in values)
    ((commonest, times),) = Counter(values if numeric else texts).most_common(1)
    if times > 1:
        raise InputError(
            f"{'.'.join(path)} in [grid] lists {checks.shown(commonest)} {times} times; "
            "list each value once"
        )
    if numeric:
        return values if all(type(one) is int for one in values) else list(map(float, values))
    if all(isinstance(value, bool) for value in values):
        return values
    words = [_in_words(value) for value in values]
    counts = Counter(words)
    return [word if counts[word] == 1 else f"{word} #{i}" for i, word in enumerate(words)]


def _in_words(value: Any) -> str:
    if isinstance(value, xr.Dataset):
        return "a result"
    if hasattr(value, "settings") and not isinstance(value, type):
        return in_words(value.settings())
    if not isinstance(value, dict):
        return getattr(value, "__name__", None) or in_short(value)
    listed = ", ".join(f"{key}={_in_words(item)}" for key, item in value.items() if key != "kind")
    return f"{_in_words(value['kind'])}({listed})" if "kind" in value else listed
