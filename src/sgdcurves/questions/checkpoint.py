"""Keeping unfinished runs on disk, so that the same call goes on from there."""

import hashlib
import io
import json
import time
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves.atomic import check_writable, write_atomically
from sgdcurves.engines.driver import Logbook
from sgdcurves.engines.state import Trace
from sgdcurves.errors import InputError
from sgdcurves.models.user_code import code_digests, second_check

FORMAT_VERSION = 1
_LEAST_SECONDS = 1.0  # between two writes
_MOST_SHARE = 0.01  # of the time, for writing


class Checkpoint:
    """One file of arrays. Runs are numbered by their seeds.

    `parts` are the model and the optimiser, which may hold code that `settings` do not show.
    """

    def __init__(self, path: Any, settings: Any, *parts: Any) -> None:
        try:
            self._path = Path(path).expanduser()
        except TypeError:
            raise InputError(f"checkpoint must be the path of a file, not {path!r}") from None
        self._key = hashlib.sha256(json.dumps(settings, default=_listed).encode()).hexdigest()
        self._code = json.dumps(code_digests(*parts) + second_check(*parts))
        self._due, self._asked = time.monotonic() + _LEAST_SECONDS, False
        check_writable(self._path)
        self.traces: dict[Hashable, Trace] = self._read() if self._path.exists() else {}

    def tend(self, logs: Sequence[Logbook]) -> None:
        """Ask the runs for their states when it is time, and write once some have answered."""
        if not self._asked and time.monotonic() >= self._due:
            self._asked = True
            for log in logs:
                log.wants_states = True
        elif self._asked and self._collect(logs):
            began = time.monotonic()
            self._write()
            took = time.monotonic() - began
            self._due, self._asked = began + max(_LEAST_SECONDS, took / _MOST_SHARE), False

    def finish(self, logs: Sequence[Logbook]) -> None:
        self._collect(logs)
        self._write()

    def _collect(self, logs: Sequence[Logbook]) -> bool:
        entries = (entry for log in logs for entry in log.resumable.items())
        new = {seed: trace for seed, trace in entries if self.traces.get(seed) is not trace}
        self.traces |= new
        return bool(new)

    def _write(self) -> None:
        arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "key": self._key}
        arrays["code"] = self._code
        for seed, trace in self.traces.items():
            ends = [-1 if end is None else end for end in (trace.diverged_at, trace.stopped_at)]
            arrays[f"{seed}.ends.at"] = ends
            for part, own in trace.as_arrays().items():
                arrays |= {f"{seed}.{part}.{name}": values for name, values in own.items()}
        np.savez(content := io.BytesIO(), **arrays)
        try:
            write_atomically(self._path, content.getbuffer())
        except InputError as error:
            warnings.warn(f"The run goes on without its checkpoint: {error}", stacklevel=2)

    def _read(self) -> dict[Hashable, Trace]:
        try:
            with self._path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                arrays = dict(stored)
            version, key = arrays.pop("format_version"), arrays.pop("key")
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{self._path} is not a whole checkpoint; remove it, or name another file"
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(f"{self._path} is from a later sgdcurves; upgrade, or remove it")
        if key != self._key:
            raise InputError(
                f"{self._path} holds unfinished runs with other settings; repeat those settings "
                "to finish them, or remove it"
            )
        if arrays.pop("code", self._code) != self._code:  # which release 0.2 did not record
            raise InputError(
                f"{self._path} holds unfinished runs of other code: yours, or something that it "
                "reads, has changed; undo that to finish them, or remove it"
            )
        runs: dict[int, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
        for entry, values in arrays.items():
            seed, part, name = entry.split(".", 2)
            runs[int(seed)][part][name] = values
        return {
            seed: Trace.from_arrays(
                own["curves"], own["state"], *(None if n < 0 else int(n) for n in own["ends"]["at"])
            )
            for seed, own in runs.items()
        }


def _listed(value: np.ndarray) -> str:
    return hashlib.sha256(value.tobytes()).hexdigest()
