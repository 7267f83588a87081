"""Logs in JSON: one record a line, a list of records, a Trainer state, or a list for each name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import LABELS, BadCells, Log, is_measure, is_rate, sparse_log
from sgdcurves.tables.cells import is_missing, to_number
from sgdcurves.tables.names import folded
from sgdcurves.tables.text import last_line_note, read_text

MOST_NESTING = 20
_REMARK = re.compile(r"^[ \t]*(#|//|```).*", re.MULTILINE)
_OPENING = re.compile(r"""\{(?!\s*')|\[\s*([{\[\]]|$)|[\]}",]""")
_OUT_OF = re.compile(r"(?<=\d)/\d+$")  # as in step 20/1200
_DECODER = json.JSONDecoder(parse_int=float)


def is_json(lines: list[str]) -> bool:
    """Whether a file that starts so is JSON. A table's title may be in square brackets too."""
    records = sum(line.lstrip().startswith('{"') for line in lines)
    start = _REMARK.sub("", "".join(lines[:50])[:4096])
    return records > 0.8 * len(lines) or bool(
        re.match(r"\s*(\{(?!\s*')|\[\s*(\{(?!\s*')|[\[\]]|$))", start)
    )


def read_json_log(path: Path) -> Log | None:
    """None if much of the file is printed text after all."""
    cautions, prose = list[str](), list[int]()
    documents = list(_documents(path, _REMARK.sub("", read_text(path)), cautions, prose))
    if len(prose) > 3 + len(documents) / 20 or not documents:
        return None
    if prose:
        cautions.append(f"Lines that are not JSON are passed over: {len(prose):,} of them.")
    records = _records(path, documents[0]) if len(documents) == 1 else documents
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(
                f"entry {row + 1} of {path} is {checks.shown(record)}, not a record of named "
                'numbers; write entries such as {"step": 100, "loss": 0.5}'
            )
        for name, value in _flattened(path, record, "", 1):
            values[name][row] = value
    log = sparse_log(values, cautions)
    log.cut_rows = cautions.count(last_line_note(path, kept=False))
    for name in [*log.labels]:
        rows = values[name]
        texts = [value for value in rows.values() if isinstance(value, str)]
        # Words that recur among numbers are names, as of models.
        names_runs = len({*texts}) < len(texts) and len({*rows.values()}) <= len(rows) / 2
        names_runs &= not (is_measure(name) or is_rate(name))
        if len(texts) < len(rows) and folded(name) not in LABELS and not names_runs:
            log.columns[name] = partial(_refuse_text, path, name, rows)
            del log.labels[name]
    return log


def _refuse_text(path: Path, name: str, rows: dict[int, Any]) -> pd.Series:
    row, text = next(pair for pair in rows.items() if isinstance(pair[1], str))
    raise BadCells(
        f"entry {row + 1} of {path} has {checks.shown(text)} for {checks.shown(name)}, "
        "which is not a number like the others; correct or delete it",
        pd.Series({row: value for row, value in rows.items() if isinstance(value, float)}),
    )


def _documents(path: Path, text: str, cautions: list[str], prose: list[int]) -> Iterator[Any]:
    """One value, or many one after another. Where other lines start is added to `prose`."""
    position, count, end = 0, 0, len(text.rstrip())
    while position < end:
        if text[position].isspace():
            position += 1
            continue
        if not _OPENING.match(text, position):
            prose.append(position)
            position = text.find("\n", position) + 1 or end
            continue
        try:
            document, position = _DECODER.raw_decode(text, position)
        except RecursionError:
            raise _too_deep(path) from None
        except json.JSONDecodeError as error:
            if count and "\n" not in text[position:]:
                cautions.append(last_line_note(path, kept=False))
                return
            cut = error.pos >= end or text[end - 1] not in "}]"
            raise InputError(
                f"{path} is {'truncated, or ' * cut}not valid JSON at line {error.lineno} "
                f"({error.msg.removesuffix(' at')}); copy it again, or correct that line"
            ) from None
        count += 1
        yield document


def _records(path: Path, document: Any) -> list[Any]:
    if isinstance(document, list):
        if all(isinstance(entry, list) and len(entry) == 3 for entry in document):  # TensorBoard's
            return [{"Step": step, "Value": value} for _, step, value in document]
        return document
    if not isinstance(document, dict):
        return [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    for key, entries in lists.items():
        if folded(key) == "loghistory":
            return entries
    nested = [key for key, entries in lists.items() if isinstance(entries[0], dict)]
    if len(nested) > 1:
        raise InputError(f"{path} has several lists of records, {checks.shown(nested)}; keep one")
    if nested:
        return lists[nested[0]]
    if len({len(entries) for entries in lists.values()}) > 1:
        raise InputError(f"the lists in {path} differ in length; give each value its step")
    # Keras's History has a value for each epoch, and no count of them.
    rows = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [{"epoch": i + 1.0, **row} for i, row in enumerate(rows)] or [document]


def _flattened(
    path: Path, record: dict[str, Any], prefix: str, depth: int
) -> Iterator[tuple[str, float | str]]:
    if depth > MOST_NESTING:
        raise _too_deep(path)
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(path, value, f"{prefix}{key}/", depth + 1)
        elif isinstance(value, float):
            yield prefix + key, value
        elif isinstance(value, list) and is_rate(key) and all(isinstance(v, float) for v in value):
            yield from ((f"{prefix}{key}/{group}", rate) for group, rate in enumerate(value[:100]))
        elif isinstance(value, str) and not is_missing(value):
            number = None if "," in value else to_number(_OUT_OF.sub("", value, 1), ".")
            yield prefix + key, value if number is None or folded(key) in LABELS else number


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested past the limit of {MOST_NESTING} levels; flatten it")
