"""Numbers and lists as they are typed."""

from typing import Any

from sgdcurves.errors import InputError


def number(flag: str, text: str) -> int | float:
    """An integer where the text is one, so that large seeds keep every digit."""
    for kind in int, float:
        try:
            return kind(text)
        except ValueError:
            continue
    raise InputError(f"{flag} takes a number, not {text!r}")


def words(text: str) -> list[str]:
    """The items of a comma-separated list."""
    return [word.strip() for word in text.split(",") if word.strip()]


def numbers(flag: str, text: str) -> list[Any]:
    return [number(flag, word) for word in words(text)]
