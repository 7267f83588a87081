"""Tables and JSON on standard output."""

import json
import math
import textwrap
from collections.abc import Container, Iterable, Sequence
from typing import Any


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)
) -> None:
    """Columns flush right, but for those in `left`."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'<' if i in left else '>'}{widths[i]}}" for i, cell in enumerate(line))
        print("  ".join(cells).rstrip())


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(textwrap.fill(note, 100, break_on_hyphens=False, break_long_words=False))


def print_json(content: Any) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    print(json.dumps(_plain(content), indent=1, allow_nan=False, default=str))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
