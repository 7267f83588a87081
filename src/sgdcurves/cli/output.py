"""What a command leaves behind: its folder, its figures, and tables or JSON on standard output."""

import contextlib
import json
import math
import os
import tempfile
import textwrap
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sgdcurves.errors import InputError
from sgdcurves.markup import for_terminal, plain_table

_HELD: ContextVar[contextlib.ExitStack] = ContextVar("held")


class Finished(Exception):
    """A flag such as --list has done all that the command was asked for."""


@contextlib.contextmanager
def one_command() -> Iterator[None]:
    """A command's life. What it holds is let go at the end."""
    with contextlib.ExitStack() as held, contextlib.suppress(Finished):
        held.callback(_HELD.reset, _HELD.set(held))
        yield


def claim(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Before any work: refuse a folder that cannot be written, or that holds one of these files."""
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, not a folder; choose another --out")
    try:  # permissions alone do not tell of a full disk, or of a folder that holds no files
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(b"\0")
    except OSError as error:
        raise InputError(
            f"cannot write in {existing}: {error.strerror}; choose another --out"
        ) from error
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder; move it, or choose another --out")
        if not overwrite and (folder / name).exists():
            raise InputError(f"{folder / name} exists; choose another --out, or add --overwrite")


@contextlib.contextmanager
def room_for_matplotlib(folder: Path) -> Iterator[None]:
    """Matplotlib will not start without a writable folder. Lend it one if the home has none."""
    if "MPLCONFIGDIR" in os.environ or os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".matplotlib-", dir=folder) as room:
        os.environ["MPLCONFIGDIR"] = room
        try:
            yield
        finally:
            del os.environ["MPLCONFIGDIR"]


def figure_names(stem: str) -> tuple[str, str]:
    return f"{stem}.png", f"{stem}.pdf"


def write_figure(draw: Callable[[], Any], folder: Path, stem: str) -> tuple[str, ...]:
    """Draw a figure and save it as PNG and PDF. `draw` must be what first imports Matplotlib."""
    with room_for_matplotlib(folder):
        from sgdcurves.style import save_figure

        figure = draw()
        for name in figure_names(stem):
            save_figure(figure, folder / name)
    return figure_names(stem)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)
) -> None:
    """Columns flush right, but for those in `left`."""
    print(plain_table(header, rows, left))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(
            textwrap.fill(for_terminal(note), 100, break_on_hyphens=False, break_long_words=False)
        )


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
