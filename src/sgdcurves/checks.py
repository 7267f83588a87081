"""Checks of single settings. Each returns the value in its plain type, or raises one line."""

import math
import numbers
import os
import reprlib
from collections.abc import Collection
from importlib import import_module
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from sgdcurves.errors import InputError

MEMORY_VARIABLE = "SGDCURVES_MEMORY_GB"
DEFAULT_MEMORY_GB = 8.0

_LONGEST_RANGE = 10**7


def shown(value: Any) -> str:
    """A value as a message quotes it: short, and on one line."""
    plain = value.item() if isinstance(value, np.generic) else value
    return " ".join(reprlib.repr(plain).split())


def number(
    name: str, value: Any, *, positive: bool = False, signed: bool = False, most: float = math.inf
) -> float:
    """A finite number from zero (or above zero, or of either sign) to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number, not {shown(value)}")
    if not abs(cast(float, value)) < 1e308:
        raise InputError(f"{name} must be a finite number, not {shown(value)}")
    result = float(value)
    if (result < 0 and not signed) or (positive and result == 0):
        wanted = "positive" if positive else "zero or positive"
        raise InputError(f"{name} must be {wanted}, not {result:g}")
    if abs(result) > most:
        raise InputError(f"{name} is {result:g}, past the limit of {most:g}; lower it")
    return result


def count(name: str, value: Any, *, least: int, most: int) -> int:
    """A whole number in a closed range. Floats such as 1e6 pass; 2.7 does not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise InputError(f"{name} must be a whole number, not {shown(value)}")
    result = int(cast(float, value))
    if result < least:
        raise InputError(f"{name} must be at least {least}, not {shown(result)}")
    if result > most:
        raise InputError(f"{name} is {shown(result)}, past the limit of {most:,}; lower it")
    return result


def series(name: str, values: Any, *, most: float = math.inf) -> NDArray[np.float64]:
    """A non-empty list of finite numbers from zero to `most`."""
    if isinstance(values, range) and values[_LONGEST_RANGE:]:  # as an array, it may fill memory
        raise InputError(f"{name} is {values!r}, past the limit of {_LONGEST_RANGE:,} numbers")
    try:
        result = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a list of numbers, not {shown(values)}") from None
    if result.ndim != 1 or result.size == 0:
        raise InputError(f"{name} must be a flat list of at least one number")
    for index in np.flatnonzero(~(np.isfinite(result) & (result >= 0) & (result <= most))):
        number(f"{name}[{index}]", result[index], most=most)
    return result


def signed_numbers(name: str, values: Any) -> NDArray[np.float64]:
    """A number or an array of them, of either sign."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, not {shown(values)}") from None
    if not (np.abs(array) < 1e30).all():
        raise InputError(f"{name} must be finite and below 1e30, not {shown(values)}")
    return array


def times(name: str, values: Any, *, most: float = math.inf) -> NDArray[np.float64]:
    """A `series` that rises strictly."""
    result = series(name, values, most=most)
    for index in np.flatnonzero(np.diff(result) <= 0):
        raise InputError(
            f"{name} must increase, but {result[index]:g} is followed by {result[index + 1]:g}"
        )
    return result


def choice(name: str, value: Any, known: Collection[str]) -> str:
    """One of a few words."""
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} must be one of {', '.join(known)}; not {shown(value)}")
    return value


def flag(name: str, value: Any) -> bool:
    """True or False, and nothing that merely converts to one."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {shown(value)}")
    return bool(value)


def assign(settings: Any, **checked: Any) -> None:
    """Put checked values into a frozen dataclass, from its `__post_init__`."""
    for name, value in checked.items():
        object.__setattr__(settings, name, value)


def memory(what: str, size_in_bytes: float, fix: str) -> None:
    """Refuse, before it starts, work that would pass the memory limit."""
    text = os.environ.get(MEMORY_VARIABLE, str(DEFAULT_MEMORY_GB))
    try:
        limit = float(text)
    except ValueError:
        raise InputError(f"{MEMORY_VARIABLE} must be a number of gigabytes, not {text!r}") from None
    if size_in_bytes > limit * 1e9:
        raise InputError(
            f"{what} would take {size_in_bytes / 1e9:,.1f} GB of memory, past the limit of "
            f"{limit:g} GB; {fix}, or raise {MEMORY_VARIABLE}"
        )


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or a message with the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}); "
            f'in your clone of sgdcurves, run: pip install ".[{extra}]"'
        ) from error
