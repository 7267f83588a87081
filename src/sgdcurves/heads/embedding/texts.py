"""Texts, with or without labels, from tables or lines."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.examples import Examples, part_numbers
from sgdcurves.heads.files.columns import TEXTS, Picks, detail_names
from sgdcurves.heads.files.containers import PARQUET, TEXT, format_of
from sgdcurves.heads.files.labels import as_written, parts_marked, read_label_lines, typed_labels
from sgdcurves.heads.files.stored import reading
from sgdcurves.tables import names
from sgdcurves.tables.dialect import delimiter_of
from sgdcurves.tables.text import MOST_CHARACTERS, read_text

_DELIMITERS = ",\t;|"
_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # Excel's own note
_LINES_SNIFFED = 30
_CHARACTERS_KEPT = 200  # of each text, in the feature file, to show which row is which


class Texts(NamedTuple):
    """One file's texts, and what it says of each."""

    texts: list[str]
    labels: Array | None
    parts: Array | None
    details: dict[str, list[str]]  # id and group


def holds_texts(path: Path) -> bool:
    return path.is_file() and format_of(path) in (TEXT, PARQUET)


def find_texts(paths: Sequence[Path], picks: Picks) -> Examples:
    """A text's part is in the name of one of several files, or in a column such as split."""
    files = [read_texts(path, picks) for path in paths]
    parts: list[str] = []
    for path, file in zip(paths, files, strict=True):
        named = names.part(path.stem) if len(paths) > 1 else ""
        marks = file.parts if named in ("", "train") else None
        parts += [named] * len(file.texts) if marks is None else marks.tolist()
    every = [text for file in files for text in file.texts]
    details = {
        role: np.array(
            [v for file in files for v in file.details.get(role, [""] * len(file.texts))]
        )
        for role in sorted({role for file in files for role in file.details})
    }
    empty = sum(not text.strip() for text in every)
    return Examples(
        "text",
        np.arange(len(every)),
        _joined_labels(files),
        part_numbers(parts),
        every.__getitem__,
        notes=(f"{empty:,} of the texts are empty, and get the same row.",) if empty else (),
        details=details | {"text": np.array([text[:_CHARACTERS_KEPT] for text in every])},
    )


def _joined_labels(files: list[Texts]) -> Array | None:
    """Text if any file's are. A row without a label gets an empty one, or among numbers NaN."""
    labels = [np.full(len(own.texts), None) if own.labels is None else own.labels for own in files]
    kinds = {own.dtype.kind for own in labels}
    if not any(as_written(own.tolist()).any() for own in labels):
        return None
    if "U" in kinds:
        return np.concatenate([as_written(own.tolist()) for own in labels]).astype(str)
    return np.concatenate(labels).astype(np.float64 if "O" in kinds else np.int64)


def read_texts(path: Path, picks: Picks) -> Texts:
    """From a CSV, TSV, JSON Lines or Parquet table; or from any other file, a text on each line."""
    table = _table(path, picks)
    if table.empty:
        raise InputError(f"{path} has no texts; name a file that holds some")
    known = [str(name) for name in table.columns]

    def cells(name: str) -> list[str]:
        if known.count(name) > 1:
            raise InputError(f"{path} has {known.count(name)} columns named {name!r}; keep one")
        return as_written(table.iloc[:, known.index(name)].tolist()).tolist()

    y = picks.y
    in_file = y is not None and not names.spelt_as(y, known) and Path(y).is_file()
    label = None if in_file else _column(path, known, y, "--y", names.LABELS)
    rest = [name for name in known if name != label]
    alone = len(rest) == 1 and not detail_names(rest).get("id")
    text = _column(path, rest, picks.x, "--x", TEXTS) or (rest[0] if alone else None)
    if text is None:
        raise InputError(
            f"cannot tell which are the texts in {path}, among {names.listed(rest)}; "
            "pick the column with --x"
        )
    texts, labels = cells(text), read_label_lines(Path(str(y))) if in_file else None
    if labels is not None and len(labels) != len(texts):
        raise InputError(
            f"{path} has {len(texts):,} texts but {y} has {len(labels):,} labels; "
            "give one label for each text"
        )
    if label is not None:
        labels = typed_labels(path, [cell.strip() for cell in cells(label)], table.index.tolist())
    rest.remove(text)
    splits = (
        name for name in rest if name and any(names.marked_part(name, m) for m in {*cells(name)})
    )
    split = next(splits, None)
    parts = parts_marked(path, split, np.array(cells(split))) if split else None
    roles = {
        "id": _column(path, known, picks.id, "--id") or detail_names(rest).get("id"),
        "group": _column(path, known, picks.groups, "--groups"),
    }
    return Texts(texts, labels, parts, {role: cells(name) for role, name in roles.items() if name})


def _column(
    path: Path,
    known: list[str],
    wanted: str | None,
    flag: str,
    meanings: frozenset[str] = frozenset(),
) -> str | None:
    if wanted is None:
        found = [name for name in known if names.means(name, meanings)]
        if len(found) > 1:
            raise InputError(f"{path} has the columns {names.listed(found)}; pick one with {flag}")
        return found[0] if found else None
    if len(found := names.spelt_as(wanted, known)) != 1:
        raise InputError(
            f"{flag} names {checks.shown(wanted)}, but {path} has the columns "
            f"{names.listed(known)}; pick among those"
        )
    return found[0]


def _table(path: Path, picks: Picks) -> pd.DataFrame:
    """The cells, on the numbers of their lines or rows from 1."""
    kind, suffix = format_of(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if kind == PARQUET:
        with reading(path, kind):
            file = require("pyarrow.parquet", "parquet", f"reading {path}").read_table(path)
            table = pd.DataFrame(file.to_pydict(), dtype=object)
    elif kind != TEXT:
        raise InputError(f"{path} holds arrays; save the texts in a table, or one on each line")
    elif suffix in (".csv", ".tsv"):
        return _delimited(path, picks)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        text = read_text(path)
        with reading(path, "JSON"):
            lines = filter(str.strip, text.split("\n"))
            rows = json.loads(text) if text.lstrip().startswith("[") else map(json.loads, lines)
            table = pd.DataFrame(rows, dtype=object)
    else:
        table = pd.DataFrame({"text": [*filter(str.strip, read_text(path).split("\n"))]})
    return table.set_axis(range(1, len(table) + 1))


def _delimited(path: Path, picks: Picks) -> pd.DataFrame:
    lines = io.StringIO(read_text(path)).readlines()
    hint = _HINT.fullmatch(lines[0])
    start = _header_line(path, lines, picks)
    filled = (i for i in range(bool(hint), len(lines)) if not _is_blank(lines[i]))
    first = next(filled, 0) if start is None else start
    marks = sorted({*_DELIMITERS} & {*lines[first]})  # the texts may hold others
    if hint or (start is not None and len(marks) < 2):
        delimiter = hint[1] if hint else "".join(marks) or "\t"
    else:
        delimiter = delimiter_of(lines[first : first + _LINES_SNIFFED], marks or ",")
    rows = _rows(path, lines, first, delimiter)
    header = [cell.strip() for cell in next(iter(rows.values()))]
    if start is None:
        return pd.DataFrame(rows.values(), [*rows], [str(place) for place in range(len(header))])
    # Files that were joined repeat their header.
    rows = {line: row for line, row in rows.items() if [cell.strip() for cell in row] != header}
    table = pd.DataFrame(rows.values(), [*rows], header, dtype=object)
    return table.loc[:, [bool(name) or own.any() for name, own in table.items()]]


def _header_line(path: Path, lines: list[str], picks: Picks) -> int | None:
    """The first line that names the most of the wanted columns. None if --x says there is none."""

    def named(line: str) -> int:
        cells = [cell.strip().strip('"').strip() for cell in re.split(f"[{_DELIMITERS}]", line)]
        return sum(
            bool(names.spelt_as(given, cells))
            if given
            else any(names.means(c, usual) for c in cells)
            for given, usual in ((picks.x, TEXTS), (picks.y, names.LABELS))
        )

    if picks.x and picks.x.isdecimal():
        return None
    counts = [named(line) for line in lines[:_LINES_SNIFFED]]
    start = int(np.argmax(counts))
    # Right under a row of its own width, a line with one such word may be a row of data.
    above = lines[start - 1] if start else ""
    if counts[start] == 2 or (
        counts[start] and (_is_blank(above) or _width(above) < _width(lines[start]))
    ):
        return start
    first = next(line.strip() for line in lines if line.strip())
    wanted = f"no column {checks.shown(picks.x)}" if picks.x else "no column such as text"
    raise InputError(
        f"{path} has {wanted}, and starts with {checks.shown(first)}; if that is a header, name "
        "the column of texts with --x NAME, and if there is none, give its place, as in --x 0"
    )


def _is_blank(line: str) -> bool:
    return not _width(line) or bool(_HINT.fullmatch(line))


def _width(line: str) -> int:
    return sum(bool(cell.strip('" \n')) for cell in re.split(f"[{_DELIMITERS}]", line))


def _rows(path: Path, lines: list[str], first: int, delimiter: str) -> dict[int, list[str]]:
    """The rows from the line `first` on, by the numbers of their lines. Blank ones are left out.

    Many corpora quote nothing, and leave a text's own quotation marks as typed. A file is read so
    if each line is then a whole row, and quoting would fail or swallow lines that look like rows.
    """
    plain = {
        number: line.removesuffix("\n").split(delimiter)
        for number, line in enumerate(lines[first:], first + 1)
        if line.strip(f"{delimiter} \n")
    }
    if not plain:
        raise InputError(f"{path} has no texts; name a file that holds some")
    width = len(next(iter(plain.values())))
    whole = all(len(row) == width for row in plain.values())
    try:
        quoted = _quoted_rows(path, lines, first, delimiter)
    except InputError:
        corpus = delimiter == "\t" and width > 1
        if whole and (corpus or not any(map(_opens, plain.values()))):
            return plain
        raise
    if not whole or width == 1:
        return quoted
    if delimiter == "\t":
        cells = (cell for row in plain.values() for cell in row)
        typed = any('"' in cell and not cell.lstrip().startswith('"') for cell in cells)
        return plain if typed or len(quoted) < len(plain) else quoted
    # A text of several lines may have a comma on each, but hardly a known label after it.
    columns = (zip(*rows.values(), strict=True) for rows in (plain, quoted))
    labelled = any({*own} <= {*other} for own, other in zip(*columns, strict=False))
    return plain if labelled and len(quoted) < len(plain) else quoted


def _opens(cells: list[str]) -> bool:
    return any(cell.startswith('"') and cell.count('"') % 2 for cell in cells)


def _quoted_rows(path: Path, lines: list[str], first: int, delimiter: str) -> dict[int, list[str]]:
    limit = csv.field_size_limit(MOST_CHARACTERS)
    reader = csv.reader(lines[first:], delimiter=delimiter, strict=True, skipinitialspace=True)
    rows, line = dict[int, list[str]](), first + 1
    try:
        for row in reader:
            width = len(rows.get(first + 1, row))
            if any(row[width:]) or (len(row) < width and any(map(str.strip, row))):
                raise csv.Error(f"it has {len(row)} fields where the table has {width}")
            if any(map(str.strip, row)) or (row == [""] and width == 1):
                rows[line] = row[:width]
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line} of {path} is not a whole row ({error}); put quotes round texts that hold "
            "the separator or a quote, and double the quotes inside"
        ) from None
    finally:
        csv.field_size_limit(limit)
    return rows
