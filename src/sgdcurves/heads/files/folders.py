"""Data sets that are spread over the files of a folder."""

import re
from pathlib import Path

from sgdcurves.errors import InputError
from sgdcurves.heads.files import feature_file, idx
from sgdcurves.heads.files.containers import open_arrays
from sgdcurves.heads.files.stored import Stored, reading
from sgdcurves.tables import names

# In order of preference, where a folder has the data in several formats.
_ENDINGS = (
    *(".parquet", ".safetensors", ".npz", ".npy", ".pt", ".pth", ".h5", ".hdf5"),
    *(".csv", ".tsv", ".svm", ".libsvm", ".txt"),
)


def files_in(folder: Path, suffix: str = "") -> list[Path]:
    """The visible files with this ending, with part2 before part10."""
    with reading(folder, "folder"):
        files = [f for f in folder.iterdir() if not f.name.startswith((".", "_")) and f.is_file()]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))
    return [file for file in files if file.name.lower().endswith(suffix)]


def files_by_part(folder: Path) -> dict[str, list[Path]]:
    """The files of each part, by their own names or by those of their folders.

    There are none if the folder is for `open_folder`.
    """
    own = files_in(folder)
    if (folder / feature_file.FILE_NAME) in own or (folder / feature_file.UNFINISHED_NAME).exists():
        return {}
    if not files_in(folder, ".parquet") and any(idx.is_idx(f) or f.suffix == ".npy" for f in own):
        return {}
    found = {file: names.part(file.name) for file in own}
    for inner in sorted(path for path in folder.iterdir() if path.is_dir()):
        if names.part(inner.name) or inner.name == "data":
            found |= {
                file: names.part(inner.name) or names.part(file.name) for file in files_in(inner)
            }
    endings = {file: Path(file.name.lower().removesuffix(".gz")).suffix for file in found}
    for ending in _ENDINGS:
        files = [file for file in found if endings[file] == ending]
        if ending == ".parquet":
            found |= {file: "train" for file in files if not found[file]}
        parts = {part: [file for file in files if found[file] == part] for part in names.PARTS}
        if parts["train"] or (files and ending == ".parquet"):
            return {part: files for part, files in parts.items() if files}
    return {}


def features_and_labels(folder: Path, files: list[Path]) -> tuple[list[Path], Path | None]:
    """A part's shards, and its file of labels if they are kept apart, as in y_train.csv."""
    labels = [file for file in files if names.means(file.name.partition(".")[0], names.LABELS)]
    shards = [file for file in files if file not in labels] if len(labels) == 1 else files
    # Shards differ by their numbers and by Spark's random suffix.
    if not shards or len({re.sub(r"\d.*", "", file.stem) for file in shards}) > 1:
        held = names.listed(file.name for file in files)
        raise InputError(f"{folder} holds different tables, {held}; name one of them")
    return shards, labels[0] if len(labels) == 1 else None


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
        f"{folder} has no idx, .npy or Parquet files, and none with train in its name, only "
        f"{held}; "
        "name the feature file itself, or for images run sgdcurves embed first"
    )
