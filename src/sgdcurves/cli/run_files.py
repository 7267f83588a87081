"""The folder that `sgdcurves run` writes and `sgdcurves plot` reads."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import sgdcurves as sg
from sgdcurves.cli.flags import OutputFlags
from sgdcurves.cli.folder import claim, figure_names, write_figure
from sgdcurves.errors import InputError

RESULTS = ("simulation", "theory", "law")
_DATA = [f"{stem}.{ending}" for stem in RESULTS for ending in ("nc", "csv")]
RUN_FILES = (*_DATA, *figure_names("curves"))
_CHECKPOINT = "checkpoint-{}.npz"


def claim_run(output: OutputFlags) -> None:
    """Beside a checkpoint, results are an unfinished run's, and `RunFolder` judges whose it is."""
    unfinished = any(output.out.glob(_CHECKPOINT.format("*")))
    claim(output.out, RUN_FILES, output.overwrite or unfinished)


class RunFolder:
    """The checkpoint is named after the settings, and stays until every file has been written.

    If a write fails, the results go to a temporary folder, and `finish` raises with its name.
    """

    def __init__(self, output: OutputFlags, settings: Any) -> None:
        digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:12]
        self.path, self.checkpoint = output.out, output.out / _CHECKPOINT.format(digest)
        self.files: list[str] = []
        self._writes: list[Callable[[], Any]] = []
        self._failure: str | None = None
        if self.checkpoint.exists():
            print(f"Going on from {self.checkpoint}.", file=sys.stderr)
        elif not output.overwrite and any(self.path.glob(_CHECKPOINT.format("*"))):
            raise InputError(
                f"{self.path} holds an unfinished run with other settings; repeat its command to "
                "finish it, choose another --out, or add --overwrite"
            )

    def save_simulation(self, runs: Any) -> None:
        self.save(runs, RESULTS[0])
        for name in set(RUN_FILES) - set(self.files):  # an earlier run's must not pass for ours
            (self.path / name).unlink(missing_ok=True)

    def save(self, result: Any, stem: str) -> None:
        for name in f"{stem}.nc", f"{stem}.csv":
            self._write(partial(self._save, result, name), (name,))

    def draw(self, *results: Any) -> None:
        def figure() -> Any:
            from sgdcurves.results.plots import plot_curves

            return plot_curves(*results)

        self._write(lambda: write_figure(figure, self.path, "curves"), figure_names("curves"))

    def finish(self) -> None:
        if self._failure:
            raise InputError(f"{self._failure}. The results are in {self.path} instead")
        drafts = (f".{name}.*.part" for name in (*RUN_FILES, _CHECKPOINT.format("*")))
        for pattern in *drafts, _CHECKPOINT.format("*"):  # a kill can leave a draft behind
            for path in self.path.glob(pattern):
                path.unlink(missing_ok=True)

    def _save(self, result: Any, name: str) -> None:
        sg.save(result, self.path / name)

    def _write(self, write: Callable[[], Any], names: tuple[str, ...]) -> None:
        self._writes.append(write)
        try:
            write()
        except InputError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            self._move(str(error))
        self.files += names

    def _move(self, cause: str) -> None:
        self._failure = self._failure or cause
        try:
            self.path = Path(tempfile.mkdtemp(prefix="sgdcurves-"))
            for write in self._writes:
                write()
        except (OSError, InputError):
            kept = f"The runs are kept in {self.checkpoint}, and the same command goes on from it"
            raise InputError(f"{cause}. {kept}" if self.checkpoint.exists() else cause) from None
