"""Models and optimisers from tables of plain values, as a sweep's file and a command give them."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks, registry, schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.fingerprint import plain
from sgdcurves.models.base import Model
from sgdcurves.models.inputs.base import Inputs
from sgdcurves.models.inputs.spectrum import power_spectrum
from sgdcurves.models.overlaps import Overlaps
from sgdcurves.models.user_code import at_their_line, is_named, load_named, required_arguments
from sgdcurves.optimizer import Optimizer

Table = dict[str, Any]
SCHEDULES = [name for name in schedules.__all__ if name != "Schedule"]
_KINDS = {Model: registry.MODELS, Optimizer: registry.OPTIMIZERS, Inputs: registry.INPUTS}


def maker_of(kind: Any, base: Any, folder: Path, place: str) -> Callable[..., Any]:
    """What makes one from keywords. The kind is in the registry, or is a user's `file.py:name`.

    That name may be a class, a function that makes one, a finished one whose settings the keywords
    change, or the signal of a `Custom`.
    """
    if is_named(kind):
        found = load_named(kind, folder)
    elif isinstance(kind, base) or callable(kind):
        found = kind
    else:
        check_known([kind], _KINDS[base], f"kind of {place}")
        return _KINDS[base][kind]
    if isinstance(found, base) and is_dataclass(found):
        own = {one.name: getattr(found, one.name) for one in fields(found) if one.init}
        return partial(type(found), **own)  # type: ignore[misc]
    if base is Model and inspect.isfunction(plain(found)) and required_arguments(found) >= 4:
        return partial(registry.MODELS["custom"], signal=found)
    if not callable(found):
        raise InputError(f"{kind} is {checks.shown(found)}; name a {base.__name__.lower()}")
    return found


def defaults_of(maker: Callable[..., Any]) -> Table:
    parameters = inspect.signature(maker).parameters.values()
    return {one.name: one.default for one in parameters if one.default is not one.empty}


def build(base: Any, table: Table, folder: Path, place: str) -> Any:
    """A model, an optimiser or a law of the inputs. `place` names the table in messages."""
    if "kind" not in table:
        kind_of(table, _KINDS[base], place)
    kind, given = table["kind"], {key: value for key, value in table.items() if key != "kind"}
    maker = maker_of(kind, base, folder, place)
    check_keys(given, keywords_of(maker), f"a {kind} {place}" if base is Model else place)
    defaults = defaults_of(maker)
    known = defaults | given
    given = {name: _value(name, value, known, folder) for name, value in given.items()}
    own, changes = defaults.get("params"), given.get("params")
    if isinstance(own, Mapping) and isinstance(changes, Mapping):
        check_known(changes, own, "name in the model's params")
        given["params"] = {**own, **changes}
    try:
        made = maker(**given)
    except Exception as error:
        if isinstance(error, InputError) or not is_named(kind):
            raise
        file = Path(kind.rpartition(":")[0]).expanduser()
        raise at_their_line(error, str((folder / file).absolute())) from error
    if not isinstance(made, base):
        raise InputError(f"{kind} gave {checks.shown(made)}; name a {base.__name__.lower()}")
    return made


def build_optimizer(table: Table, folder: Path, place: str) -> Optimizer:
    return build(Optimizer, {"kind": "sgd"} | table, folder, place)


def _value(name: str, value: Any, others: Table, folder: Path) -> Any:
    """The object that a plain value stands for."""
    if is_named(value):
        return (
            build(Inputs, {"kind": value}, folder, name)
            if name == "inputs"
            else load_named(value, folder)
        )
    if not isinstance(value, dict):
        return value
    if name == "lr":
        return _schedule(value)
    if name == "inputs":
        return build(Inputs, {"kind": "mixture"} | value, folder, "model.inputs")
    if name == "spectrum" or (name == "teacher" and "spectrum" in others):
        return _power_law(name, value, others)
    if name == "init":
        check_keys(value, keywords_of(Overlaps), "model.init")
        return Overlaps(**value)
    return {key: load_named(one, folder) if is_named(one) else one for key, one in value.items()}


def _power_law(name: str, table: Table, others: Table) -> Floats:
    """Its size is by default the model's `dim`, or for a teacher that of the spectrum."""
    _, shape = kind_of(table, ["power"], f"model.{name}")
    check_keys(shape, {"beta": True, "offset": False, "size": False}, f"model.{name}")
    size = shape.pop("size", others.get("dim"))
    if size is None and name == "teacher":
        size = np.size(_value("spectrum", others["spectrum"], others, Path()))
    if size is None:
        raise InputError(f"this model has no dim, so {name} needs its size: power:2,1,1000")
    return power_spectrum(checks.count(f"the size of {name}", size, least=1, most=10**7), **shape)


def _schedule(table: Table) -> schedules.Schedule:
    kind, given = kind_of(table, SCHEDULES, "sgd.lr")
    function = getattr(schedules, kind)
    check_keys(given, {**keywords_of(function), "factor": False}, f"a {kind} [sgd] lr")
    if isinstance(given["lr"], dict):
        given["lr"] = _schedule(given["lr"]) if kind == "warmup" else given["lr"]
    factor = given.pop("factor", None)
    return function(**given) if factor is None else function(**given) * factor


def check_known(given: Iterable[Any], known: Collection[str], what: str) -> None:
    """Refuse a word that is not known, and suggest the nearest. `what` is as in "key in [sgd]"."""
    for word in given:
        if not isinstance(word, str) or word not in known:
            nearest = difflib.get_close_matches(str(word).lower(), known, n=1, cutoff=0.5)
            fix = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(known)}"
            fix = fix if known else "it has none"
            raise InputError(f"{checks.shown(word)} is not a {what}; {fix}")


@lru_cache
def keywords_of(function: Callable[..., Any]) -> dict[str, bool]:
    """A function's keywords, and whether each one is needed."""
    parameters = inspect.signature(function).parameters.values()
    named = (one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    return {one.name: one.default is one.empty for one in named}


def check_keys(table: Mapping[str, Any], keywords: Mapping[str, bool], place: str) -> None:
    """Refuse a table that has a key outside `keywords`, or lacks one that is needed."""
    check_known(table, keywords, f"key of {place}")
    for name, needed in keywords.items():
        if needed and name not in table:
            fix = "; set it there, or sweep it in [grid]" if "[" in place else ""
            raise InputError(f"{place} needs {name}{fix}")


def kind_of(table: Mapping[str, Any], kinds: Collection[str], place: str) -> tuple[str, Any]:
    """A table's `kind`, and the rest of it."""
    if "kind" not in table:
        raise InputError(f"{place} needs a kind: one of {', '.join(kinds)}")
    check_known([table["kind"]], kinds, f"kind of {place}")
    return table["kind"], {key: value for key, value in table.items() if key != "kind"}
