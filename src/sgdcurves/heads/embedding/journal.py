"""The rows of an unfinished embedding, kept so that an interrupted run can go on."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sgdcurves.arrays import Array
from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError
from sgdcurves.heads.files.feature_file import UNFINISHED_NAME
from sgdcurves.heads.files.stored import mapped

_SECONDS_BETWEEN_SAVES = 2.0
_PROBE_TOLERANCE = 0.01  # far above the rounding between devices, far below another model


class State(NamedTuple):
    done: int  # examples, the skipped among them
    skipped: dict[int, str]  # by place, with the reason

    @property
    def rows(self) -> int:
        return self.done - len(self.skipped)


class Journal:
    """Rows are appended to one file. A second, replaced atomically, says how many of them count."""

    def __init__(self, folder: Path, file: IO[bytes], job: dict[str, Any], probe: Array) -> None:
        self.folder, self._file, self._job, self._probe = folder, file, job, probe
        self.state = State(0, {})
        self._saved_at = time.monotonic()

    def append(self, rows: Array, skipped: dict[int, str]) -> None:
        self._file.write(rows.astype("<f4").tobytes())
        # One assignment, so that an interruption never leaves half a batch counted.
        self.state = State(self.state.done + len(rows) + len(skipped), self.state.skipped | skipped)
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        content = {"job": self._job, "probe": self._probe.tolist(), **self.state._asdict()}
        write_atomically(self.folder / "state.json", json.dumps(content).encode())
        self._saved_at = time.monotonic()

    def rows(self) -> Array:
        self.save()
        return mapped(self.folder / "rows", 0, "<f4", (self.state.rows, self._probe.size))

    def resume(self) -> None:
        """Take up an earlier run's state, if there is one and it did the same job."""
        fix = "add --overwrite to start again"
        try:
            earlier = json.loads((self.folder / "state.json").read_bytes())
            state = State(int(earlier["done"]), {int(k): v for k, v in earlier["skipped"].items()})
            changed = [key for key, value in self._job.items() if earlier["job"].get(key) != value]
            probe = np.array(earlier["probe"], np.float32)
            if not 0 <= 4 * state.rows * probe.size <= self._file.seek(0, os.SEEK_END):
                raise ValueError
        except FileNotFoundError:
            return
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the unfinished run in {self.folder} is damaged; {fix}") from error
        if not changed and not self._is_own(probe):
            changed = ["model's weights"]
        if changed and state.rows:
            raise InputError(
                f"{self.folder} holds an unfinished run that differs in its {' and '.join(changed)}"
                f"; repeat that run's command, choose another --out, or {fix}"
            )
        if state.rows:
            self.state = state

    def _is_own(self, probe: Array) -> bool:
        return probe.shape == self._probe.shape and bool(
            np.linalg.norm(probe - self._probe) <= _PROBE_TOLERANCE * np.linalg.norm(probe)
        )


@contextlib.contextmanager
def journal_in(out: Path, job: dict[str, Any], probe: Array, restart: bool) -> Iterator[Journal]:
    """A journal that is removed if the block finishes, and saved if it does not.

    The caller holds `out`, so that no other run writes there.
    """
    folder = out / UNFINISHED_NAME
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "rows").open("ab") as file:
        journal = Journal(folder, file, job, probe)
        if not restart:
            journal.resume()
        journal.save()
        file.truncate(4 * journal.state.rows * probe.size)
        try:
            yield journal
        except BaseException:
            with contextlib.suppress(OSError, InputError):  # the last save still holds
                journal.save()
            raise
    shutil.rmtree(folder, ignore_errors=True)
