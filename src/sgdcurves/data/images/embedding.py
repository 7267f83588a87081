"""Passing images through an encoder, batch by batch, into a feature file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.data.formats.feature_file import FILE_NAME, FORMAT_VERSION, write_feature_file
from sgdcurves.data.formats.stored import Array
from sgdcurves.data.images.decoding import UnreadableError
from sgdcurves.data.images.encoder import Encoder
from sgdcurves.data.images.journal import Journal, journal_in
from sgdcurves.data.images.sources import Images, find_images
from sgdcurves.errors import InputError
from sgdcurves.progress import Progress
from sgdcurves.version import __version__

MAX_BATCH = 4096
MAX_THREADS = 1024
MAX_IMAGES = 10**9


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


def embed_images(
    paths: Sequence[Path],
    out: Path,
    *,
    model: str,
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
        limit = checks.count("--limit", limit, least=1, most=MAX_IMAGES)
    if threads is not None:
        threads = checks.count("--threads", threads, least=1, most=MAX_THREADS)
    images = find_images(paths).chosen(keep_classes, limit)
    job = {"images": images.fingerprint(), "format": FORMAT_VERSION}
    progress = Progress("Embedding", True)
    progress.say(f"Loading {model}; a model from the hub is downloaded once.")
    encoder = Encoder(model, pooling, device, threads)
    job |= {"model": model, "pooling": encoder.pooling}
    with journal_in(out, job, encoder.probe, restart) as journal:
        resumed_after = journal.state.done
        _fill(journal, images, encoder, batch, progress)
        arrays = _arrays(images, journal)
        settings = {"model": model, "pooling": encoder.pooling, "sgdcurves": __version__}
        write_feature_file(journal.folder / FILE_NAME, arrays, settings)
        (journal.folder / FILE_NAME).replace(out / FILE_NAME)
    skipped = journal.state.skipped
    return Embedded(
        file=out / FILE_NAME,
        model=model,
        pooling=encoder.pooling,
        device=encoder.device,
        rows=len(arrays["y"]),
        test_rows=len(arrays.get("y_test", ())),
        columns=encoder.probe.size,
        classes=np.unique(arrays["y"]).size,
        resumed_after=resumed_after,
        skipped={images.name(images.numbers[place]): why for place, why in skipped.items()},
        notes=images.notes,
    )


def _fill(
    journal: Journal, images: Images, encoder: Encoder, batch: int, progress: Progress
) -> None:
    first, total = journal.state.done, len(images)
    going_on = f", going on after the first {first:,}" if first else ""
    progress.say(f"Embedding {total:,} images on {encoder.device}{going_on}.")
    progress.update(0)
    try:
        for start in range(first, total, batch):
            readable, skipped = [], {}
            for place, number in enumerate(images.numbers[start : start + batch], start):
                try:
                    readable.append(images.read(number))
                except UnreadableError as error:
                    skipped[place] = str(error)
                    progress.say(f"Skipped {images.name(number)}: {error}.")
            rows = encoder(readable) if readable else np.empty(0)
            if not np.isfinite(rows).all():
                raise InputError(
                    f"the model gave NaN or infinity in the batch that starts at "
                    f"{images.name(images.numbers[start])}; choose another --model or --device"
                )
            journal.append(rows, skipped)
            progress.update((journal.state.done - first) / (total - first))
    except KeyboardInterrupt:
        progress.say(
            f"Stopped after {journal.state.done:,} of {total:,} images. "
            "To go on, run the command again, without --overwrite."
        )
        raise
    finally:
        progress.close()


def _arrays(images: Images, journal: Journal) -> dict[str, Array]:
    """The features, with the label and the origin of each row. The training rows come first."""
    kept = np.delete(np.arange(len(images)), list(journal.state.skipped))
    numbers, training = images.numbers[kept], np.count_nonzero(~images.held_out[kept])
    if training == 0:
        raise InputError("none of the training images can be read; mend those named above")
    origins = numbers if images.file_names is None else np.array(images.file_names)[numbers]
    columns = {"x": journal.rows(), "y": images.labels[kept], "source": origins}
    arrays = {name: column[:training] for name, column in columns.items()}
    if training < len(kept):
        arrays |= {f"{name}_test": column[training:] for name, column in columns.items()}
    return arrays
