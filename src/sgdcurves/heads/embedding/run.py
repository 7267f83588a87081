"""Passing images or texts through an encoder, batch by batch, into a feature file."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.atomic import write_atomically
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.encoders import ImageEncoder, TextEncoder
from sgdcurves.heads.embedding.examples import Examples, UnreadableError
from sgdcurves.heads.embedding.images import find_images
from sgdcurves.heads.embedding.texts import find_texts, holds_texts
from sgdcurves.heads.files.feature_file import (
    FILE_NAME,
    FORMAT_VERSION,
    UNFINISHED_NAME,
    write_feature_file,
)
from sgdcurves.heads.files.stored import mapped
from sgdcurves.progress import Progress
from sgdcurves.version import __version__

PAPER_MODEL = "google/vit-base-patch16-224-in21k"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_BATCH = 4096
MAX_THREADS = 1024
MAX_EXAMPLES = 10**9

_TEXT_BATCHES_AT_ONCE = 16  # they are sorted by length

_SECONDS_BETWEEN_SAVES = 2.0
_PROBE_TOLERANCE = 0.01  # far above the rounding between devices, far below another model


class Embedded(NamedTuple):
    """What a finished run wrote."""

    file: Path
    model: str
    pooling: str
    device: str
    rows: int
    test_rows: int
    columns: int
    classes: int
    resumed_after: int
    skipped: dict[str, str]
    notes: tuple[str, ...]


def embed_files(
    paths: Sequence[Path],
    out: Path,
    *,
    model: str | None,
    x: str | None,
    y: str | None,
    prefix: str | None,
    keep_classes: Sequence[Any] | None,
    limit: int | None,
    pooling: str,
    batch: int,
    device: str,
    threads: int | None,
    restart: bool,
) -> Embedded:
    """Write the feature file in `out`, going on from an unfinished run there unless `restart`."""
    batch = checks.count("--batch", batch, least=1, most=MAX_BATCH)
    if limit is not None:
        limit = checks.count("--limit", limit, least=1, most=MAX_EXAMPLES)
    if threads is not None:
        threads = checks.count("--threads", threads, least=1, most=MAX_THREADS)
    progress, step = Progress("Embedding", True), batch
    texts = all(map(holds_texts, paths))
    if not texts and (x, y, prefix) != (None, None, None):
        raise InputError("--x, --y and --prefix are for texts; leave them out for images")
    examples = (find_texts(paths, x, y) if texts else find_images(paths)).chosen(
        keep_classes, limit
    )
    model = model or (TEXT_MODEL if texts else PAPER_MODEL)
    job = {f"{examples.noun}s": examples.fingerprint(), "format": FORMAT_VERSION}
    progress.say(f"Loading {model}; a model from the hub is downloaded once.")
    encoder: ImageEncoder | TextEncoder
    if texts:
        encoder = TextEncoder(model, pooling, device, threads, batch, prefix)
        step *= _TEXT_BATCHES_AT_ONCE
    else:
        encoder = ImageEncoder(model, pooling, device, threads)
    settings = {"model": model, "pooling": encoder.pooling} | ({"prefix": prefix} if texts else {})
    with journal_in(out, job | settings, encoder.probe, restart) as journal:
        resumed_after = journal.state.done
        _fill(journal, examples, encoder, step, progress)
        # The rows are mapped only during this call, because Windows cannot remove a mapped file.
        counts = _write(examples, journal, settings | {"sgdcurves": __version__})
        (journal.folder / FILE_NAME).replace(out / FILE_NAME)
    skipped, notes = journal.state.skipped, examples.notes
    if isinstance(encoder, TextEncoder) and encoder.cut:
        limited = f"the model's limit of {encoder.most_tokens:,} tokens"
        notes += (f"{encoder.cut:,} of this run's texts reached {limited}, and were cut there.",)
    return Embedded(
        file=out / FILE_NAME,
        model=model,
        pooling=encoder.pooling,
        device=encoder.device,
        columns=encoder.probe.size,
        resumed_after=resumed_after,
        skipped={examples.name(examples.numbers[place]): why for place, why in skipped.items()},
        notes=notes,
        **counts,
    )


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


def _fill(
    journal: Journal,
    examples: Examples,
    encoder: ImageEncoder | TextEncoder,
    batch: int,
    progress: Progress,
) -> None:
    first, total = journal.state.done, len(examples)
    going_on = f", going on after the first {first:,}" if first else ""
    progress.say(f"Embedding {total:,} {examples.noun}s on {encoder.device}{going_on}.")
    progress.update(0)
    try:
        for start in range(first, total, batch):
            readable, skipped = [], {}
            for place, number in enumerate(examples.numbers[start : start + batch], start):
                try:
                    readable.append(examples.read(number))
                except UnreadableError as error:
                    skipped[place] = str(error)
                    progress.say(f"Skipped {examples.name(number)}: {error}.")
            rows = encoder(readable) if readable else np.empty(0)
            if not np.isfinite(rows).all():
                raise InputError(
                    f"the model gave NaN or infinity in the batch that starts at "
                    f"{examples.name(examples.numbers[start])}; choose another --model or --device"
                )
            journal.append(rows, skipped)
            progress.update((journal.state.done - first) / (total - first))
    except KeyboardInterrupt:
        progress.say(
            f"Stopped after {journal.state.done:,} of {total:,} {examples.noun}s. "
            "To go on, run the command again, without --overwrite."
        )
        raise
    finally:
        progress.close()


def _write(examples: Examples, journal: Journal, settings: dict[str, Any]) -> dict[str, Any]:
    """Write the features with each row's label and origin, and count what was written."""
    kept = np.delete(np.arange(len(examples)), list(journal.state.skipped))
    numbers, training = examples.numbers[kept], np.count_nonzero(~examples.held_out[kept])
    if training == 0:
        raise InputError("none of the training images can be read; mend those named above")
    origins = numbers if examples.file_names is None else np.array(examples.file_names)[numbers]
    columns = {"x": journal.rows(), "source": origins}
    if examples.labels is not None:
        columns["y"] = examples.labels[kept]
    arrays = {name: column[:training] for name, column in columns.items()}
    if training < len(kept):
        arrays |= {f"{name}_test": column[training:] for name, column in columns.items()}
    write_feature_file(journal.folder / FILE_NAME, arrays, settings)
    classes = np.unique(arrays.get("y", ())).size
    return {"rows": int(training), "test_rows": int(len(kept) - training), "classes": classes}


class State(NamedTuple):
    done: int  # examples, the skipped among them
    skipped: dict[int, str]  # by place, with the reason

    @property
    def rows(self) -> int:
        return self.done - len(self.skipped)


@contextlib.contextmanager
def journal_in(out: Path, job: dict[str, Any], probe: Array, restart: bool) -> Iterator[Journal]:
    """A journal that is removed if the block finishes, and saved if it does not."""
    locks = require("filelock", "embed", "embedding")
    folder = out / UNFINISHED_NAME
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locks.FileLock(folder / "lock", timeout=0), (folder / "rows").open("ab") as file:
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
    except locks.Timeout as error:
        raise InputError(
            f"another run is writing to {out}; wait for it, or choose another --out"
        ) from error
    shutil.rmtree(folder, ignore_errors=True)
