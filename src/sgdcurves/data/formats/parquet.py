"""Parquet tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.checks import require
from sgdcurves.data.formats import stored
from sgdcurves.data.formats.pick_columns import HEAD_ROWS, Column, Kind, whole_kind
from sgdcurves.data.formats.stored import Array
from sgdcurves.errors import InputError

_BATCH_ROWS = 2048


class Parquet:
    """One file. See `feature_tables.TableFile`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with stored.reading(path, "Parquet"):
            file = _opened(path)
            head = next(file.iter_batches(HEAD_ROWS, use_threads=False), None)
            self.columns = [
                Column(name, "real", False) if head is None else _column(name, head.column(place))
                for place, name in enumerate(file.schema_arrow.names)
            ]

    def batches(self, features: list[int], others: list[int]) -> Iterator[tuple[Array, list[Any]]]:
        numbers, rest = ([self.columns[p].name for p in places] for places in (features, others))
        with stored.reading(self.path, "Parquet"):
            start = 0
            for batch in _opened(self.path).iter_batches(
                _BATCH_ROWS, columns=numbers + rest, use_threads=False
            ):
                blocks = [_numbers(self.path, name, batch.column(name), start) for name in numbers]
                start += batch.num_rows
                yield np.concatenate(blocks, axis=1), [batch.column(n).to_pylist() for n in rest]

    def labels(self, values: list[Any], text: bool) -> Array:
        kinds = {*map(type, values)}
        if not kinds <= {str, bytes, int, float, bool, type(None)}:
            raise InputError(
                f"the labels in {self.path} are not one number or word a row; pick others with --y"
            )
        if kinds & {str, bytes}:
            values = [value or "" for value in values]
        return stored.labels_from(self.path, values)


def _opened(path: Path) -> Any:
    parquet = require("pyarrow.parquet", "parquet", f"reading {path}")
    # With a buffer, a row group is read page by page, however large it is.
    return parquet.ParquetFile(
        path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
    )


def _column(name: str, head: Any) -> Column:
    from pyarrow import types

    head = _plain(head)
    kind: Kind = "other"
    if _is_list(head):
        while _is_list(head):
            head = head.flatten()
        return Column(name, "list" if _is_numeric(head) else "other", False)
    if types.is_integer(head.type) or types.is_boolean(head.type):
        kind = whole_kind(head.drop_null().to_pylist())
    elif _is_numeric(head):
        kind = "real"
    elif "string" in str(head.type) and not types.is_nested(head.type):
        kind = "text"
    return Column.of(name, kind, head.to_pylist() if kind in ("whole", "text") else [])


def _numbers(path: Path, name: str, column: Any, start: int) -> Array:
    """A column of numbers, or of lists of them, as rows."""
    values, rows = _plain(column), len(column)
    _refuse_nulls(path, name, values, start)
    while _is_list(values):
        lengths = values.value_lengths().to_numpy(zero_copy_only=False)
        for place in np.flatnonzero(lengths != lengths[0])[:1]:
            raise InputError(
                f"row {start + place * rows // len(values)} of {path} (counted from 0) has a list "
                f"of {lengths[place]} in {checks.shown(name)}, where row {start} has "
                f"{lengths[0]}; make them all one length"
            )
        values = values.flatten()
        if len(values) == 0:
            raise InputError(f"row {start} of {path} has an empty {checks.shown(name)}; drop it")
        _refuse_nulls(path, name, values, start, len(values) // rows)
    if not _is_numeric(values):
        raise InputError(f"{checks.shown(name)} in {path} is not numbers; make the files alike")
    numbers = values.to_numpy(zero_copy_only=False)
    return (numbers.astype(float) if numbers.dtype == object else numbers).reshape(rows, -1)


def _refuse_nulls(path: Path, name: str, values: Any, start: int, per_row: int = 1) -> None:
    if values.null_count:
        row = start + values.is_null().index(True).as_py() // per_row
        raise InputError(
            f"row {row} of {path} (counted from 0) lacks a value in {checks.shown(name)}; "
            "drop or mend that row"
        )


def _plain(column: Any) -> Any:
    """Without the wrapping of a categorical column or of a tensor type."""
    column = getattr(column, "storage", column)
    return column.dictionary_decode() if hasattr(column, "dictionary_decode") else column


def _is_list(column: Any) -> bool:
    return hasattr(column, "value_lengths") and not hasattr(column, "keys")


def _is_numeric(column: Any) -> bool:
    from pyarrow import types

    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(column.type) for test in tests)
