"""Importing the heavy libraries that only some users install."""

from importlib import import_module
from typing import Any

from sgdcurves.errors import InputError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or a message with the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}); "
            f'in your clone of sgdcurves, run: pip install ".[{extra}]"'
        ) from error
