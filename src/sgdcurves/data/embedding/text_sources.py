"""Texts, with or without labels, from tables or lines."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgdcurves.data.embedding.examples import Examples
from sgdcurves.data.formats.containers import PARQUET, TEXT, format_of
from sgdcurves.data.texts import read_texts
from sgdcurves.errors import InputError
from sgdcurves.tables import names


def holds_texts(path: Path) -> bool:
    return path.is_file() and format_of(path) in (TEXT, PARQUET)


def find_texts(paths: Sequence[Path], x: str | None, y: str | None) -> Examples:
    """Of several files, those named for testing are held out, or else those for validation."""
    parts = [names.part(path.stem) if len(paths) > 1 else "" for path in paths]
    texts, labels = zip(*(read_texts(path, x, y) for path in paths), strict=True)
    kinds = {None if part is None else part.dtype.kind == "U" for part in labels}
    if len(kinds) > 1:
        raise InputError(
            f"the labels of {names.listed(map(str, paths))} are not all text, all numbers or all "
            "absent; make them alike, or embed the files one at a time"
        )
    test, every = "test" if "test" in parts else "validation", [t for some in texts for t in some]
    empty = sum(not text.strip() for text in every)
    return Examples(
        "text",
        np.arange(len(every)),
        None if None in kinds else np.concatenate(labels),
        np.repeat([part == test for part in parts], list(map(len, texts))),
        every.__getitem__,
        notes=(f"{empty:,} of the texts are empty, and get the same row.",) if empty else (),
    )
