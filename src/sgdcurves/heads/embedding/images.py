"""Labelled images, from class folders, idx files or npz shards."""

import os
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding import examples
from sgdcurves.heads.embedding.examples import Examples
from sgdcurves.heads.files.arrays import open_parts
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.folders import files_in
from sgdcurves.heads.files.idx import is_idx
from sgdcurves.heads.files.stored import Stored
from sgdcurves.heads.labelled import checked
from sgdcurves.tables import names


def find_images(paths: Sequence[Path]) -> Examples:
    """The images in a folder of class folders, or in files of arrays and folders of them."""
    if len(paths) == 1 and paths[0].is_dir() and (images := _in_class_folders(paths[0])):
        return images
    return _in_arrays([shard for path in paths for shard in _shards(path)])


def _in_class_folders(root: Path) -> Examples | None:
    pictures, others = _files_under(root)
    parts = {top: names.part(top) for top, *rest in pictures if len(rest) > 1}
    parts = {top: part for top, part in parts.items() if part and not names.stem(top)}
    if "train" in parts.values():
        used = [p for p in pictures if len(p) > 2 and p[0] in parts]
        labels, own_parts = [p[1] for p in used], [parts[p[0]] for p in used]
    else:
        used = [p for p in pictures if len(p) > 1]
        labels, own_parts = [p[0] for p in used], ["train"] * len(used)
    if not used:
        return None
    if len(set(labels)) == 1 or all(
        names.part(label) and not names.stem(label) for label in labels
    ):
        raise InputError(
            f"the images in {root} are all in {names.listed(sorted(set(labels)))}; "
            "name a folder that has a folder of images for each class"
        )
    left_out = sorted("/".join(p) for p in {*pictures, *others} - {*used})
    note = (
        f"Left out {len(left_out):,} of the files, as no images or as outside the class folders "
        f"in use: {names.listed(left_out)}."
    )
    file_names = ["/".join(p) for p in used]
    depth = examples.Depth([root / name for name in file_names])
    return Examples(
        "image",
        np.arange(len(used)),
        np.array(labels),
        examples.part_numbers(own_parts),
        lambda number: examples.from_file(root / file_names[number], depth),
        file_names,
        (note,) if left_out else (),
    )


def _files_under(root: Path) -> tuple[list[tuple[str, ...]], list[tuple[str, ...]]]:
    """The images and the other files, in order, as the parts of their paths from the root."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}; mend or move it")

    pictures: list[tuple[str, ...]] = []
    others: list[tuple[str, ...]] = []
    for top, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        place = Path(top).relative_to(root)
        if Path(top).resolve() in [(root / parent).resolve() for parent in place.parents]:
            folders.clear()  # a link back up would never end
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for name in files:
            if not name.startswith("."):
                is_image = name.lower().endswith(examples.SUFFIXES)
                (pictures if is_image else others).append((*place.parts, name))
    return sorted(pictures), others


def _shards(path: Path) -> list[Path]:
    """A folder's .npz files, or else the path itself."""
    if not path.is_dir():
        return [path]
    shards = files_in(path, ".npz")
    if not shards and not files_in(path, ".npy") and not any(map(is_idx, files_in(path))):
        raise InputError(
            f"{path} has no class folders of images, idx files or .npz shards; "
            "name one folder that holds a folder of images for each class"
        )
    return shards or [path]


def _in_arrays(paths: list[Path]) -> Examples:
    pixels: list[tuple[Path, Stored]] = []
    labels, parts = [], []
    for path in paths:
        named = names.part(path.stem) if len(paths) > 1 else ""
        for part, (_, x, y) in open_parts(path, Picks())[1].items():
            assert y is not None
            examples.check_shape(path, x.shape)
            pixels.append((path, x))
            labels.append(checked(np.zeros((x.shape[0], 1), bool), y.load()).y)
            parts.append(named if part == "train" else part)
    if len({part.dtype.kind == "U" for part in labels}) > 1:
        kinds = " and ".join(sorted({checks.shown(part[0]) for part in labels}))
        raise InputError(f"the shards mix text and numbers as labels, {kinds}; make them alike")
    starts = np.cumsum([0, *map(len, labels)])
    loaded = lru_cache(1)(partial(_load_pixels, pixels))  # one shard at a time is unpacked

    def read(number: int) -> Any:
        shard = int(np.searchsorted(starts, number, "right")) - 1
        return examples.from_pixels(loaded(shard)[number - starts[shard]])

    own_parts = np.repeat(examples.part_numbers(parts), np.diff(starts))
    return Examples("image", np.arange(starts[-1]), np.concatenate(labels), own_parts, read)


def _load_pixels(shards: list[tuple[Path, Stored]], shard: int) -> Array:
    path, stored = shards[shard]
    pixels = stored.load()
    if pixels.dtype != np.uint8:
        raise InputError(
            f"the images in {path} are {pixels.dtype}, which does not say what is white; "
            "save them as uint8, from 0 to 255"
        )
    return pixels
