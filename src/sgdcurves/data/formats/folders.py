"""Data sets that are spread over the files of a folder."""

import re
from pathlib import Path

from sgdcurves.data.formats import feature_file, idx, names
from sgdcurves.data.formats.containers import open_arrays
from sgdcurves.data.formats.stored import Stored, reading
from sgdcurves.errors import InputError


def files_in(folder: Path, suffix: str = "") -> list[Path]:
    """The visible files with this ending, with part2 before part10."""
    with reading(folder, "folder"):
        files = [f for f in folder.iterdir() if not f.name.startswith((".", "_")) and f.is_file()]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))
    return [file for file in files if file.name.lower().endswith(suffix)]


def parquet_parts(folder: Path) -> list[list[Path]]:
    """The training shards, and then the test shards if there are any."""
    shards: dict[str, list[Path]] = {}
    for file in files_in(folder, ".parquet"):
        shards.setdefault(names.part(file.stem) or "train", []).append(file)
    for files in shards.values():
        # Shards differ by their numbers and by Spark's random suffix.
        if len({re.sub(r"\d.*", "", file.stem) for file in files}) > 1:
            held = names.listed(file.name for file in files)
            raise InputError(f"{folder} holds different tables, {held}; name one of them")
    return [shards[part] for part in ("train", "test", "validation") if part in shards][:2]


def open_folder(folder: Path) -> dict[str, Stored]:
    """The arrays of the feature file that `embed` wrote, of idx files, or of .npy files."""
    if (folder / feature_file.FILE_NAME).is_file():
        return open_arrays(folder / feature_file.FILE_NAME, ".npz")
    if (folder / feature_file.UNFINISHED_NAME).exists():
        raise InputError(f"the embedding in {folder} is unfinished; run its embed command again")
    if files := [file for file in files_in(folder) if idx.is_idx(file)]:
        return idx.open_idx_files(files)
    if files := files_in(folder, ".npy"):
        return {file.stem: open_arrays(file, ".npy")[file.stem] for file in files}
    held = names.listed(file.name for file in files_in(folder))
    raise InputError(
        f"{folder} has no idx, .npy or Parquet files, only {held}; name the feature file itself, "
        "or for images run sgdcurves embed first"
    )
