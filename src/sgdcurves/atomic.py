"""Writing a file so that it is either whole or absent."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sgdcurves.errors import InputError


@contextlib.contextmanager
def atomic_file(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step. After a failure, what was there is untouched.

    Without `sync` it is much quicker, but a power cut may leave the file empty.
    """
    with _draft(path) as draft:
        with draft.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)


def write_atomically(path: Path, content: bytes | memoryview, sync: bool = True) -> None:
    with atomic_file(path, sync) as file:
        file.write(content)


def check_writable(path: Path) -> None:
    """Refuse, before the work, a place where its result could not be written."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder; name a file")
    with _draft(path) as draft:
        draft.write_bytes(b"\0")


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; choose another place, or make room"
        ) from error
