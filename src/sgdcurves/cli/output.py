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
    """Before any work: hold these files of the folder for the command's life.

    It refuses a folder that cannot be written, and files that are there or that another command
    holds. Commands that write different files may share a folder.
    """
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
    names, held = list(names), _HELD.get()
    for place in reversed((folder, *folder.parents)):
        if names and not place.exists():
            held.callback(_remove_if_empty, place)
    for name in sorted(names):  # so that of two commands, one gets all
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder; move it, or choose another --out")
        held.enter_context(locked(folder / name))
    if not overwrite:
        refuse_existing(folder, names)


def refuse_existing(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists; choose another --out, or add --overwrite")


@contextlib.contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Be the only one to write this file. The system lets go of the lock if the process dies."""
    import filelock

    marker = path.with_name(f".{path.name[:100]}.lock")
    try:
        lock = filelock.FileLock(marker).acquire(blocking=wait)
    except filelock.Timeout:
        raise InputError(
            f"another command is writing to {path.parent}; wait for it, or choose another --out"
        ) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # on Windows, filelock removes it
                marker.unlink()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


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


def mean_cells(mean: float, stderr: float, at_least: float = 0.0) -> list[str]:
    """A mean and its standard error. Where there is no mean, its lower bound or a dash."""
    if not math.isfinite(mean):
        return [f">{at_least:#.4g}" if at_least > 0 else "-", "-"]
    return [f"{mean:#.4g}", f"{stderr:.2g}" if math.isfinite(stderr) else "-"]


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
