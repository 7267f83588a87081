"""Writing a file so that it is either whole or absent."""

import os
import secrets
from pathlib import Path

from sgdcurves.errors import InputError


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Replace `path` in one step. After a failure, whatever was there is untouched."""
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; choose another place, or make room"
        ) from error
