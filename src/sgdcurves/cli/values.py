"""Models and optimisers from the text of their flags."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgdcurves import registry
from sgdcurves.cli.arrays import parse_matrix, parse_spectrum, parse_start
from sgdcurves.cli.words import number, numbers
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.models.user_code import is_named
from sgdcurves.optimizer import Optimizer
from sgdcurves.questions.specs import build, defaults_of, keywords_of, maker_of

_MATRICES = ("teacher_overlap", "means")
_NUMBERS = re.compile(r"[-+\s]*(\.?\d|nan\b|inf\b)", re.IGNORECASE)
_BEFORE_A_NAME = re.compile(r"[,\s]+(?=[A-Za-z_]\w*=)")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def model_from(kind: str, flags: Mapping[str, Any]) -> Model:
    """A flag that is None was not given."""
    return _built(Model, kind, flags, "run")


def optimizer_from(kind: str, lr: Any, flags: Mapping[str, Any]) -> Optimizer:
    return _built(
        Optimizer,
        kind.lower() if kind.lower() in registry.OPTIMIZERS else kind,
        {"lr": lr, **flags},
        "--optimizer",
    )


def _built(base: Any, kind: str, flags: Mapping[str, Any], place: str) -> Any:
    maker = maker_of(kind, base, Path(), place)
    keywords, defaults = keywords_of(maker), defaults_of(maker)
    given = {name: value for name, value in flags.items() if value is not None}
    for name in [name for name in given if name not in keywords]:
        others = [one for one, its in registry.OPTIMIZERS.items() if name in keywords_of(its)]
        fix = f", or add --optimizer {others[0]}" if others and base is Optimizer else ""
        if given.pop(name) != 0 or name == "eps":
            raise InputError(f"{kind} has no {flag_of(name)}; leave it out{fix}")
    if missing := [name for name, needed in keywords.items() if needed and name not in given]:
        raise InputError(f"{kind} needs {', '.join(map(flag_of, missing))}")
    table = {name: _value(name, text, defaults.get(name)) for name, text in given.items()}
    return build(base, {"kind": kind, **table}, Path(), place)


def _value(name: str, text: Any, default: Any = None) -> Any:
    """What a sweep's file would hold for it."""
    if isinstance(text, list):
        return _table(name, " ".join(text))
    if not isinstance(text, str) or is_named(text):
        return text
    if name == "spectrum":
        return parse_spectrum(text)
    if name == "init":
        return parse_start(text)
    if name in _MATRICES or ";" in text:
        return parse_matrix(flag_of(name), text)
    if isinstance(default, str) or not _NUMBERS.match(text):
        return text
    return (numbers if "," in text else number)(flag_of(name), text)


def _table(name: str, text: str) -> Any:
    """NAME=VALUE,NAME=VALUE, after a kind if there is one."""
    first, *rest = parts = _BEFORE_A_NAME.split(text.strip())
    found: dict[str, Any] = {}
    if name == "inputs" and "=" not in first:
        found, parts = {"kind": first}, rest
    for key, equals, value in (part.partition("=") for part in parts):
        if not (key and equals and value):
            raise InputError(f"{flag_of(name)} {text} must have the form NAME=VALUE,NAME=VALUE")
        found[key] = _value(key if name == "inputs" else name, value)
    return found
