"""Telling whether two functions are the same code, for stored runs and for compiled code."""

import hashlib
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np


def plain(function: Any) -> Any:
    """The Python function, whether or not the user has put numba's decorator on it."""
    return getattr(function, "py_func", function)


def fingerprint(*functions: Any) -> str:
    """A digest of the functions' code and of every value that it reads, the same in any process."""
    return hashlib.sha256(repr([_essence(one, ()) for one in functions]).encode()).hexdigest()[:10]


def _essence(value: Any, inside: tuple[Any, ...]) -> Any:
    value = plain(value)
    if any(value is outer for outer in inside):
        return "itself"
    inside = (*inside, value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, inside)
    if inspect.isfunction(value):
        if _is_library(value, plain(inside[0])):
            return value.__code__.co_qualname
        return _essence(value.__code__, inside), _essence(outside_values(value), inside)
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict):
        return [(key, _essence(item, inside)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return [_essence(item, inside) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return value.__name__ if inspect.ismodule(value) else re.sub(r" at 0x\w+", "", repr(value))


def outside_values(function: Any) -> dict[str, Any]:
    names = sorted(set(_names(function.__code__)))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    found |= inspect.getclosurevars(function).nonlocals
    for home, module in list(found.items()):
        if inspect.ismodule(module):
            found |= {
                f"{home}.{name}": vars(module)[name] for name in names if name in vars(module)
            }
    parameters = inspect.signature(function).parameters.values()
    return found | {one.name: one.default for one in parameters if one.default is not one.empty}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(function: Any, root: Any) -> bool:
    """Whether its name stands for it. A plugin's own code is read, wherever it is installed."""
    package, own = (
        str(getattr(one, "__module__", "")).partition(".")[0] for one in (function, root)
    )
    return package == "sgdcurves" or (
        "site-packages" in function.__code__.co_filename and package != own
    )
