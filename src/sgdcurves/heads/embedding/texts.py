"""Texts, with or without labels, from tables or lines."""

import csv
import io
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.examples import Examples
from sgdcurves.heads.files.containers import PARQUET, TEXT, format_of
from sgdcurves.heads.files.labels import read_label_lines, typed_labels
from sgdcurves.heads.files.stored import reading
from sgdcurves.tables import names
from sgdcurves.tables.dialect import delimiter_of
from sgdcurves.tables.text import read_text

_CHARACTERS_SNIFFED = 20_000
_TEXTS = frozenset({"text", "sentence", "review", "content", "document", "message", "body"})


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


def read_texts(
    path: str | os.PathLike[str], x: str | None = None, y: str | None = None
) -> tuple[list[str], Array | None]:
    """The texts of a file, and their labels if it has any.

    Args:
        path: A CSV, TSV, JSON Lines or Parquet table; or any other file, with a text on each line.
        x: The column of texts, if its name is not plain.
        y: The column of labels, if its name is not plain; or a file with a label on each line.
    """
    path = Path(path)
    table = _table(path)
    if table.empty:
        raise InputError(f"{path} has no texts; name a file that holds some")
    table = table.astype(object).where(table.notna(), "").astype(str)
    known = [str(name) for name in table.columns]
    in_file = y is not None and not names.spelt_as(y, known) and Path(y).is_file()
    label = None if in_file else _column(path, known, y, names.LABELS, "--y")
    rest = [name for name in known if name != label]
    text = _column(path, rest, x, _TEXTS, "--x") or (rest[0] if len(rest) == 1 else None)
    if text is None:
        raise InputError(
            f"cannot tell which are the texts in {path}, among {names.listed(rest)}; "
            "pick the column with --x"
        )
    texts = table[text].tolist()
    if in_file:
        labels = read_label_lines(Path(str(y)))
        if len(labels) != len(texts):
            raise InputError(
                f"{path} has {len(texts):,} texts but {y} has {len(labels):,} labels; "
                "give one label for each text"
            )
        return texts, labels
    if label is None:
        return texts, None
    return texts, typed_labels(path, table[label].str.strip().tolist(), range(2, len(texts) + 2))


def _table(path: Path) -> pd.DataFrame:
    kind = format_of(path)
    if kind == PARQUET:
        with reading(path, kind):
            return (
                require("pyarrow.parquet", "parquet", f"reading {path}")
                .read_table(path)
                .to_pandas()
            )
    if kind != TEXT:
        raise InputError(f"{path} holds arrays; save the texts in a table, or one on each line")
    text, suffix = read_text(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".jsonl", ".ndjson", ".json"):
        with reading(path, "JSON"):
            if text.lstrip().startswith("["):
                return pd.DataFrame(json.loads(text), dtype=object)
            lines = filter(str.strip, text.split("\n"))
            return pd.DataFrame(map(json.loads, lines), dtype=object)
    if suffix not in (".csv", ".tsv"):
        return pd.DataFrame({"text": [line for line in text.split("\n") if line.strip()]})
    head = text.lstrip()[:_CHARACTERS_SNIFFED].splitlines(keepends=True)
    marks = {*",\t;"} & {*head[0]}  # the texts may hold others
    delimiter = delimiter_of(head, sorted(marks)) if len(marks) > 1 else "".join(marks) or ","
    # Tab-separated corpora leave their quotation marks as they are.
    quoted = delimiter != "\t" or '""' in text
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                io.StringIO(text),
                sep=delimiter,
                dtype=str,
                na_filter=False,
                index_col=False,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            )
    except (ValueError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{path} is not a table with one field a column ({str(error).strip()}); "
            "put quotes round texts that hold the separator"
        ) from None


def _column(
    path: Path, known: list[str], wanted: str | None, meanings: frozenset[str], flag: str
) -> str | None:
    if wanted is None:
        found = [name for name in known if names.means(name, meanings)]
        return found[0] if len(found) == 1 else None
    if len(found := names.spelt_as(wanted, known)) != 1:
        raise InputError(
            f"{flag} names {checks.shown(wanted)}, but {path} has the columns "
            f"{names.listed(known)}; pick among those"
        )
    return found[0]
