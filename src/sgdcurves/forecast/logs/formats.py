"""Telling a log's format from its content, since its name often misleads."""

import contextlib
import os
import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.events import is_event_file, read_events
from sgdcurves.forecast.logs.json_logs import is_json, read_json_log
from sgdcurves.forecast.logs.log import LABELS, Log, is_rate, joined
from sgdcurves.forecast.logs.printed import read_text_log, read_with_pattern
from sgdcurves.forecast.logs.steps import is_bookkeeping, without_summary
from sgdcurves.results.storage import load
from sgdcurves.tables.cells import is_number
from sgdcurves.tables.dialect import Dialect, NoTable, head_lines, sniff
from sgdcurves.tables.names import folded
from sgdcurves.tables.reader import Table, read_table

_USUAL_FILES = ("metrics.csv", "trainer_state.json", "simulation.nc")
_LOG_NAME = re.compile(r".*\.(csv|tsv|jsonl?|log|out|txt)(\.gz)?", re.IGNORECASE)
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_DEEPEST, _MOST_LOGS = 3, 200

_EARLIEST_TIMESTAMP = 1e9
_PAIR = re.compile(r"[^\W\d][:=] *[-+.\d]|\b(step|iter|iteration|epoch)\W{1,12}\d", re.IGNORECASE)


def open_logs(path: Path, pattern: str | None = None, metric: str = "") -> dict[str, Log]:
    """The logs in a file or a folder. Where there are several, each has a name."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device; save the log to a file first")
        if pattern is not None:
            return {"": read_with_pattern(path, pattern, metric)}
        logs = _open_folder(path) if path.is_dir() else _open_file(path)
        if _is_mlflow(path, logs):  # its rate is in a file beside it
            logs = _open_mlflow(path.parent, [path, *_rates_beside(path)])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    return {name: without_summary(log) for name, log in logs.items()}


def _open_file(path: Path) -> dict[str, Log]:
    with path.open("rb") as file:
        head = file.read(4096)
    if is_event_file(head) or (head and b"\0" in head[:8] and "tfevents" in path.name):
        return read_events([path])
    if head.startswith(b"\x89HDF"):
        return {"": _open_result(path)}
    if head.startswith(_PICKLES) or (head.startswith(b"PK\x03\x04") and b"data.pkl" in head):
        raise InputError(f"{path} needs pickle, which can run code; save the log as CSV or JSON")
    return {"": _open_text(path)}


def _is_mlflow(path: Path, logs: dict[str, Log]) -> bool:
    return "" in logs and [*logs[""].columns] == [path.name, "step"] and path.is_file()


def _rates_beside(path: Path) -> list[Path]:
    return sorted(other for other in path.parent.iterdir() if is_rate(other.name) and other != path)


def _open_mlflow(folder: Path, paths: list[Path]) -> dict[str, Log]:
    """MLflow keeps each metric of a run in a file of its own."""
    logs = {}
    for path in paths:
        with contextlib.suppress(InputError):
            if path.is_file() and _is_mlflow(path, own := _open_file(path)):
                logs[path.relative_to(folder).as_posix()] = own[""]
    return {"": joined(logs)} if logs else {}


def _open_text(path: Path) -> Log:
    lines, fault, dialect = head_lines(path), None, None
    if is_json(lines):
        if log := read_json_log(path):
            return log
    else:
        try:
            if is_table(dialect := sniff(path), lines):
                return read_table_log(path, dialect)
        except InputError as error:
            if (
                dialect
                and any(map(is_bookkeeping, dialect.names or ()))
                and dialect.delimiter != " "
            ):
                raise
            fault = error  # a long banner of settings may look like a table
    log = read_text_log(path)
    if any(not is_bookkeeping(name) for name in log.columns):
        return log
    if fault and not isinstance(fault, NoTable):
        raise fault
    raise InputError(
        f"{path} has no rows of numbers, and no name that stands before a number on several "
        "lines, as in loss 0.5; give --pattern a regular expression for its lines"
    )


def _open_folder(folder: Path) -> dict[str, Log]:
    """One run's folder; or one with a subfolder or a file for each run, or for each part of one."""
    metrics = folder if folder.name == "metrics" else folder / "metrics"
    if logs := _open_mlflow(metrics, sorted(metrics.rglob("*"))[:_MOST_LOGS]):
        return logs
    found: dict[Path, list[Path]] = {}
    others: list[Path] = []
    for root, inner, files in os.walk(folder):
        here = Path(root)
        paths = [here / name for name in sorted(files) if (here / name).is_file()]
        usual = [here / name for name in _USUAL_FILES if here / name in paths][:1]
        # Each start of a job opens a new event file, whose name holds the time.
        if own := usual or [path for path in paths if "tfevents" in path.name]:
            found[here] = own
        others += (path for path in paths if _LOG_NAME.fullmatch(path.name))
        # The last checkpoint's state holds the whole history.
        saves = sorted(
            (n for n in inner if re.fullmatch(r"checkpoint-\d+", n)), key=lambda n: int(n[11:])
        )
        deeper = not usual and len(here.relative_to(folder).parts) < _DEEPEST
        inner[:] = sorted(n for n in inner if deeper and n not in saves[:-1] and n[0] != ".")
    for path in others * (not found):
        short = path.with_name(path.name.removesuffix(".gz")).with_suffix("")
        found[path if short in found else short] = [path]
    if len(found) > _MOST_LOGS:
        raise InputError(
            f"{folder} is past the limit of {_MOST_LOGS} logs; name the folder of one run"
        )
    logs = {}
    for place, paths in found.items():
        with contextlib.suppress(*[InputError] * (len(found) > 1)):  # not every file is a log
            own_logs = read_events(paths) if "tfevents" in paths[0].name else _open_file(paths[0])
            for run, log in own_logs.items():
                logs["/".join([*place.relative_to(folder).parts, run]).strip("/")] = log
    if not logs:
        raise InputError(
            f"{folder} holds no event file, nor any other log; name the log file itself"
        )
    return logs


def _open_result(path: Path) -> Log:
    result = load(path)
    curves = {name: set(data.dims) for name, data in result.data_vars.items()}
    names = [name for name, dims in curves.items() if {"alpha"} <= dims <= {"alpha", "seed"}]
    swept = set(result.dims) - {"alpha", "seed"}
    if swept and set(names) <= {"rate", "examples"}:
        raise InputError(
            f"{path} holds a curve for each {', '.join(sorted(map(str, swept)))}; "
            "load it, choose one with .sel, and pass that to fit"
        )
    if not names:
        raise InputError(f"{path} holds no curve on alpha; name a saved simulation or theory")
    frame = result[names].to_dataframe().reset_index().select_dtypes("number").astype(float)
    return Log({str(name): frame[name].dropna().copy for name in frame})


def is_table(dialect: Dialect, lines: list[str]) -> bool:
    """Whether the first lines are a table's, and not printed lines that happen to be alike."""
    late = lines[dialect.skipped_lines :][-20:]
    paired = 2 * sum(bool(_PAIR.search(line[:1000])) for line in late) > len(late)
    if dialect.names is None:
        return not paired and all(map(is_number, re.split(r"[\s,;|]+", late[0].strip())[:3]))
    if dialect.delimiter in " |":
        # A line of prose may have as many words as the lines under it.
        worded = any(re.search(r"(^|[\s|])[^\W\d]{3}", line[:1000]) for line in late)
        return not paired and (
            not worded
            or any(map(is_bookkeeping, dialect.names))
            or "loss" in "".join(dialect.names).lower()
        )
    return not paired or any(map(is_bookkeeping, dialect.names))


def read_table_log(path: Path, dialect: Dialect) -> Log:
    table = read_table(path, dialect)
    log = Log({}, cautions=table.notes)
    for column, name in enumerate(table.names or _mlflow_names(table)):
        cells = table.cells[column]
        if not name or name.upper().endswith(("__MIN", "__MAX")):  # W&B's band round each run
            continue
        if name in log.columns:
            log.columns[name] = partial(_refuse_twins, path, name)
        elif folded(name) in LABELS or not (is_number(cells[0]) or any(map(is_number, {*cells}))):
            log.labels[name] = cells.str.strip()
        else:
            log.columns[name] = cache(partial(_column, table, column))
            log.texts[name] = cells.tolist
    return log


def _column(table: Table, column: int) -> pd.Series:
    values = pd.Series(table.numbers(column))
    gaps = table.cells[column][np.isnan(values)]
    return values.drop(gaps.index[~gaps.map(is_number).astype(bool)])  # a blank is not NaN


def _refuse_twins(path: Path, name: str) -> pd.Series:
    raise InputError(f"{path} has several columns named {name}; rename all but one")


def _mlflow_names(table: Table) -> list[str]:
    """MLflow writes "timestamp value step" in a file named after the metric."""
    if table.dialect.width not in (3, 5) or not (table.numbers(0) > _EARLIEST_TIMESTAMP).all():
        raise InputError(
            f"{table.path} has no header; add a first line that names the columns, as in step,loss"
        )
    return ["", table.path.name, "step"]
