"""`sgdcurves embed`."""

import shlex
from pathlib import Path

from sgdcurves.cli.flags import Count, OptionalCount, Words, reads_text
from sgdcurves.cli.output import claim, print_json, print_notes, print_table
from sgdcurves.heads.embedding.run import embed_files
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.feature_file import FILE_NAME, UNFINISHED_NAME
from sgdcurves.markup import for_terminal

_MOST_SKIPPED_SHOWN = 10


@reads_text
def embed(
    paths: list[Path],
    /,
    *,
    model: str | None = None,
    x: str | None = None,
    y: str | None = None,
    prefix: str | None = None,
    keep_classes: Words = None,
    limit: OptionalCount = None,
    pooling: str = "auto",
    batch: Count = 32,
    device: str = "auto",
    threads: OptionalCount = None,
    out: Path = Path("features"),
    overwrite: bool = False,
    json: bool = False,
    revision: str | None = None,
    id: str | None = None,
    groups: str | None = None,
) -> None:
    """Turn images or texts into a feature file, with a pretrained model.

    After an interruption, the same command goes on where it stopped.

    Args:
        paths: For images, a folder with a folder for each class, a folder of idx files, or .npz
            shards (or their folder). For texts, CSV, TSV, JSON Lines or Parquet tables, or files
            with a text on each line.
        model: A model's name on the Hugging Face Hub, or its folder. By default,
            google/vit-base-patch16-224-in21k or sentence-transformers/all-MiniLM-L6-v2.
        x: The column of texts, where that is not plain.
        y: The column of the texts' labels, or a file with a label on each line.
        prefix: Words to put before each text, for a model that expects them: "query: ".
        keep_classes: Use only the examples with these labels: 1,7,8.
        limit: Use only this many examples, taken evenly from all the classes.
        pooling: auto for the model's own; or cls or mean; for images pooler; for texts max or last.
        batch: The examples that pass through the model at once.
        device: cpu, cuda, cuda:1, mps, or auto for a GPU if there is one.
        threads: How many threads to use on the CPU; by default, all cores.
        out: The folder to write features.npz to.
        overwrite: Start again, and replace features that are there, finished or not.
        json: Print JSON in place of the table.
        revision: The model's commit, tag or branch on the hub; by default, main.
        id: The column of the texts' ids, where that is not plain. predict writes them.
        groups: A column, such as the author, whose equal rows probe keeps on one side.
    """
    # An unfinished run beside a finished file had leave to replace it.
    claim(out, [FILE_NAME], overwrite or (out / UNFINISHED_NAME).exists())
    result = embed_files(
        paths,
        out,
        Picks(x, y, id, groups),
        model=model,
        revision=revision,
        prefix=prefix,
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
    spare = f"{result.spare_rows:,} more rows are for neither training nor testing, only predict."
    print_notes([*skipped, *result.notes, *([spare] if result.spare_rows else [])])
    following = "probe" if result.classes else "predict HEAD"
    file = for_terminal(str(result.file))
    print(f"Wrote {file}. Next: sgdcurves {following} {shlex.quote(file)}")
