"""Telling a log's format from its content, since its name often misleads."""

from pathlib import Path

from sgdcurves.data.logs.events import is_event_file, read_events
from sgdcurves.data.logs.json_logs import is_json, read_json_log
from sgdcurves.data.logs.log import Log
from sgdcurves.data.logs.table_logs import read_table_log
from sgdcurves.data.text import open_text
from sgdcurves.errors import InputError
from sgdcurves.results.storage import load

_USUAL_FILES = ("metrics.csv", "trainer_state.json", "simulation.nc")
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def open_log(path: Path) -> Log:
    """A log file, or the folder of one run."""
    try:
        if path.is_dir():
            return _open_folder(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the log to a file first")
        with path.open("rb") as file:
            head = file.read(4096)
        if is_event_file(head) or (head and b"\0" in head[:8] and "tfevents" in path.name):
            return read_events([path])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    if head.startswith(b"\x89HDF"):
        return _open_result(path)
    if head.startswith(_PICKLES) or (head.startswith(b"PK\x03\x04") and b"data.pkl" in head):
        raise InputError(f"{path} needs pickle, which can run code; save the log as CSV or JSON")
    with open_text(path) as text:
        start = text.read(4096)
    return read_json_log(path) if is_json(start) else read_table_log(path)


def _open_folder(folder: Path) -> Log:
    for name in _USUAL_FILES:
        if (folder / name).is_file():
            return open_log(folder / name)
    # Each start of a job opens a new event file, whose name holds the time.
    if events := sorted(path for path in folder.glob("*tfevents*") if path.is_file()):
        return read_events(events)
    raise InputError(
        f"{folder} holds no event file, nor {', '.join(_USUAL_FILES)}; name the log file itself"
    )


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
