"""`sgdcurves embed`."""

import shlex
from pathlib import Path

from sgdcurves.cli.flags import Count, OptionalCount, Words
from sgdcurves.cli.folder import claim
from sgdcurves.cli.printing import print_json, print_notes, print_table

PAPER_MODEL = "google/vit-base-patch16-224-in21k"

_MOST_SKIPPED_SHOWN = 10


def embed(
    images: list[Path],
    /,
    *,
    model: str = PAPER_MODEL,
    keep_classes: Words = None,
    limit: OptionalCount = None,
    pooling: str = "auto",
    batch: Count = 32,
    device: str = "auto",
    threads: OptionalCount = None,
    out: Path = Path("features"),
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Turn images into a feature file, with a pretrained vision model.

    After an interruption, the same command goes on where it stopped.

    Args:
        images: A folder with a folder of images for each class, a folder of idx files, or .npz
            shards of images and labels (or their folder).
        model: A vision model's name on the Hugging Face Hub, or its folder.
        keep_classes: Use only the images with these labels: 1,7,8.
        limit: Use only this many images, taken evenly from all the classes.
        pooling: pooler, cls, or auto for the model's pooler if it is trained and else cls.
        batch: The images that pass through the model at once.
        device: cpu, cuda, cuda:1, mps, or auto for a GPU if there is one.
        threads: How many threads to use on the CPU; by default, all cores.
        out: The folder to write features.npz to.
        overwrite: Start again, and replace features that are there, finished or not.
        json: Print JSON in place of the table.
    """
    from sgdcurves.data.formats.feature_file import FILE_NAME, UNFINISHED_NAME
    from sgdcurves.data.images.embedding import embed_images

    # An unfinished run beside a finished file had leave to replace it.
    claim(out, [FILE_NAME], overwrite or (out / UNFINISHED_NAME).exists())
    result = embed_images(
        images,
        out,
        model=model,
        keep_classes=keep_classes,
        limit=limit,
        pooling=pooling,
        batch=batch,
        device=device,
        threads=threads,
        restart=overwrite,
    )
    if json:
        print_json(result._asdict())
        return
    counts = result.rows, result.test_rows, result.columns, result.classes, len(result.skipped)
    print_table(
        ["model", "pooling", "rows", "test rows", "columns", "classes", "skipped"],
        [[result.model, result.pooling, *(f"{count:,}" for count in counts)]],
    )
    skipped = [f"Skipped {name}: {why}." for name, why in result.skipped.items()]
    if len(skipped) > _MOST_SKIPPED_SHOWN:
        skipped[_MOST_SKIPPED_SHOWN:] = [f"Skipped {len(skipped) - _MOST_SKIPPED_SHOWN:,} more."]
    print_notes([*skipped, *result.notes])
    print(f"Wrote {result.file}. Next: sgdcurves run features {shlex.quote(str(result.file))}")
