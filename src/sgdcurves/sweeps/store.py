"""The folder of finished runs. docs/sweeps.md describes its format.

A run's file is whole or absent, and whoever writes it writes the same numbers. So sweeps share
the runs without locks, which network file systems do not keep reliably.
"""

import hashlib
import io
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgdcurves.atomic import write_atomically
from sgdcurves.engines.state import Trace
from sgdcurves.errors import InputError

FORMAT_VERSION = 1


class RunName(NamedTuple):
    key: str  # its point's
    seed: int


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder, self._marker = folder, folder / "format.json"
        self.damaged = 0  # how many files `get` has found damaged
        version = self._version()
        if version is not None and version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {version}, and this sgdcurves reads up to "
                f"{FORMAT_VERSION}; upgrade sgdcurves, or choose another folder"
            )

    @property
    def exists(self) -> bool:
        return self._marker.exists()

    def create(self) -> None:
        if self._version() != FORMAT_VERSION:
            write_atomically(self._marker, json.dumps({"format_version": FORMAT_VERSION}).encode())

    def put(self, name: RunName, run: Trace) -> None:
        curves, state = run.as_arrays().values()
        curves = {variable: curve.astype("<f8") for variable, curve in curves.items()}
        header = {
            "diverged_at": run.diverged_at,
            "shapes": {variable: curve.shape for variable, curve in curves.items()},
            "stopped_at": run.stopped_at,
            "state": {field: [part.dtype.str, part.shape] for field, part in state.items()},
        }
        numbers = (array.tobytes() for array in (*curves.values(), *state.values()))
        body = b"".join([json.dumps(header).encode(), b"\n", *numbers])
        try:  # waiting for the disk can take longer than a run, and a torn file fails its checksum
            write_atomically(self._path(name), _checksum(name, body) + b"\n" + body, sync=False)
        except InputError as error:
            raise InputError(f"{error}; the finished runs are kept for the next sweep") from error

    def get(self, name: RunName) -> Trace | None:
        """The run, or None if it is missing or damaged."""
        try:
            checksum, _, body = self._path(name).read_bytes().partition(b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            checksum = body = b""
        if checksum != _checksum(name, body):
            self.damaged += 1
            return None
        line, _, rest = body.partition(b"\n")
        header, numbers = json.loads(line), io.BytesIO(rest)

        def take(kind: str, shape: list[int]) -> Any:
            size = np.dtype(kind).itemsize * math.prod(shape)
            return np.frombuffer(numbers.read(size), kind).reshape(shape)

        curves = {variable: take("<f8", shape) for variable, shape in header["shapes"].items()}
        state = {field: take(*form) for field, form in header.get("state", {}).items()}
        return Trace.from_arrays(curves, state, header["diverged_at"], header.get("stopped_at"))

    def _path(self, name: RunName) -> Path:
        return self._folder / f"runs/{name.key}/{name.seed}.run"

    def _version(self) -> int | None:
        try:
            return int(json.loads(self._marker.read_bytes())["format_version"])
        except (OSError, ValueError, TypeError, KeyError):
            return None  # each run vouches for itself, so a damaged marker loses nothing


def _checksum(name: RunName, body: bytes) -> bytes:
    """It covers the name too, so that a file in another's place does not pass."""
    return hashlib.sha256(f"{name.key}/{name.seed}\n".encode() + body).hexdigest().encode()
