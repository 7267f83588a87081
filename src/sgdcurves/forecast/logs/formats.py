"""Telling a log's format from its content, since its name often misleads."""

import contextlib
from pathlib import Path

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.events import is_event_file, read_events
from sgdcurves.forecast.logs.folders import (
    DEEPEST,
    MOST_LOGS,
    TRAINER_STATE,
    current_states,
    find_logs,
)
from sgdcurves.forecast.logs.json_logs import is_json, read_json_log
from sgdcurves.forecast.logs.log import Log, is_rate, joined
from sgdcurves.forecast.logs.mlflow_database import read_database
from sgdcurves.forecast.logs.printed import read_text_log, read_with_pattern
from sgdcurves.forecast.logs.steps import is_bookkeeping, without_summary
from sgdcurves.forecast.logs.table_logs import is_table, read_table_log
from sgdcurves.results.storage import load
from sgdcurves.tables.dialect import NoTable, head_lines, sniff

_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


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
    if head.startswith(b"SQLite format 3\0"):
        return read_database(path)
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
                return read_table_log(path, dialect, lines)
        except InputError as error:
            if (
                dialect
                and any(map(is_bookkeeping, dialect.names or ()))
                and dialect.delimiter != " "
            ):
                raise
            fault = error  # a long banner of settings may look like a table
    log = read_text_log(path)
    if any(not (is_bookkeeping(name) or is_rate(name)) for name in log.columns):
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
    if logs := _open_mlflow(metrics, sorted(metrics.rglob("*"))[:MOST_LOGS]):
        return logs
    found, too_deep = find_logs(folder)
    for place, paths in found.items():
        with contextlib.suppress(*[InputError] * (len(found) > 1)):  # not every file is a log
            for name, log in _open_run(place, paths).items():
                logs["/".join(name.relative_to(folder).parts)] = log
    if not logs and too_deep:
        raise InputError(
            f"{folder} holds no log within the limit of {DEEPEST} levels of folders; name a "
            f"deeper one, such as {too_deep}"
        )
    if not logs:
        raise InputError(
            f"{folder} holds no event file, nor any other log; name the log file itself"
        )
    return logs


def _open_run(place: Path, paths: list[Path]) -> dict[Path, Log]:
    if paths[0].name != TRAINER_STATE:
        logs = read_events(paths) if "tfevents" in paths[0].name else _open_file(paths[0])
        return {place / run.lstrip("/"): log for run, log in logs.items()}
    states, faults = {}, []
    for path in paths:
        try:
            states[path] = without_summary(_open_text(path))
        except InputError as fault:  # a job may have died as it saved
            faults.append(fault)
    if not states:
        raise faults[-1]
    # A state at the top stands for the folder, whichever checkpoint has gone on from it.
    live, top = current_states(states), paths[-1].parent
    for log in live.values():
        log.cautions += [f"A state is left out: {fault}." for fault in faults]
    alone = len(live) == 1 and top != place
    return {top if alone else path.parent: log for path, log in live.items()}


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
