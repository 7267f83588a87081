"""Passing images or texts through an encoder, batch by batch, into a feature file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.encoders import ImageEncoder, TextEncoder
from sgdcurves.heads.embedding.examples import Examples, UnreadableError
from sgdcurves.heads.embedding.images import find_images
from sgdcurves.heads.embedding.journal import Journal, journal_in
from sgdcurves.heads.embedding.texts import find_texts, holds_texts
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.feature_file import (
    FILE_NAME,
    FORMAT_VERSION,
    write_feature_file,
)
from sgdcurves.heads.files.labels import ALL_PARTS, lacking
from sgdcurves.markup import for_terminal
from sgdcurves.progress import Progress
from sgdcurves.version import __version__

PAPER_MODEL = "google/vit-base-patch16-224-in21k"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_BATCH = 4096
MAX_THREADS = 1024
MAX_EXAMPLES = 10**9

_TEXT_BATCHES_AT_ONCE = 16  # they are sorted by length


class Embedded(NamedTuple):
    """What a finished run wrote."""

    file: Path
    model: str
    pooling: str
    device: str
    rows: int
    test_rows: int  # or else the validation rows
    spare_rows: int  # in neither use, but there for predict
    columns: int
    classes: int
    resumed_after: int
    skipped: dict[str, str]
    notes: tuple[str, ...]


def embed_files(
    paths: Sequence[Path],
    out: Path,
    picks: Picks,
    *,
    model: str | None = None,
    revision: str | None = None,
    pooling: str = "auto",
    prefix: str | None = None,
    keep_classes: Sequence[Any] | None = None,
    limit: int | None = None,
    batch: int = 32,
    device: str = "auto",
    threads: int | None = None,
    restart: bool = False,
) -> Embedded:
    """Write the feature file in `out`, going on from an unfinished run there unless `restart`."""
    batch = checks.count("--batch", batch, least=1, most=MAX_BATCH)
    if limit is not None:
        limit = checks.count("--limit", limit, least=1, most=MAX_EXAMPLES)
    if threads is not None:
        threads = checks.count("--threads", threads, least=1, most=MAX_THREADS)
    progress, step = Progress("Embedding", True), batch
    texts = all(map(holds_texts, paths))
    if not texts and (picks != Picks() or prefix is not None):
        raise InputError("--x, --y, --id, --groups and --prefix are for texts; leave them out")
    found = find_texts(paths, picks) if texts else find_images(paths)
    examples = found.chosen(keep_classes, limit)
    model = model or (TEXT_MODEL if texts else PAPER_MODEL)
    job = {f"{examples.noun}s": examples.fingerprint(), "format": FORMAT_VERSION}
    progress.say(f"Loading {for_terminal(model)}; a model from the hub is downloaded once.")
    encoder: ImageEncoder | TextEncoder
    if texts:
        encoder = TextEncoder(model, pooling, device, threads, batch, prefix, revision)
        step *= _TEXT_BATCHES_AT_ONCE
    else:
        encoder = ImageEncoder(model, pooling, device, threads, revision)
    settings = {"model": model, "pooling": encoder.pooling} | ({"prefix": prefix} if texts else {})
    with journal_in(out, job | settings, encoder.probe, restart) as journal:
        resumed_after = journal.state.done
        _fill(journal, examples, encoder, step, progress)
        # The rows are mapped only during this call, because Windows cannot remove a mapped file.
        counts = _write(examples, journal, encoder.recipe | {"sgdcurves": __version__})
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
                    progress.say(for_terminal(f"Skipped {examples.name(number)}: {error}."))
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
    numbers, sizes = examples.numbers[kept], np.bincount(examples.parts[kept], minlength=3).tolist()
    if sizes[0] == 0:
        raise InputError("none of the training images can be read; mend those named above")
    origins = numbers if examples.file_names is None else np.array(examples.file_names)[numbers]
    columns = {"x": journal.rows(), "source": origins}
    if examples.labels is not None:
        columns["y"] = examples.labels[kept]
    columns |= {role: values[numbers] for role, values in examples.details.items()}
    arrays, start = dict[str, Any](), 0
    for part, size in zip(ALL_PARTS, sizes, strict=False):
        suffix = "" if part == "train" else f"_{part}"
        arrays |= {
            name + suffix: own[start : start + size] for name, own in columns.items() if size
        }
        start += size
    write_feature_file(journal.folder / FILE_NAME, arrays, settings)
    labels = arrays.get("y", np.array([]))
    return {
        "rows": sizes[0],
        "test_rows": sizes[1] or sizes[2],
        "spare_rows": len(kept) - sizes[0] - (sizes[1] or sizes[2]),
        "classes": np.unique(labels[~lacking(labels)]).size,
    }
