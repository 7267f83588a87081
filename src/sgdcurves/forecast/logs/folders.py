"""Which files in a folder are logs."""

import os
import re
from itertools import filterfalse
from pathlib import Path

import numpy as np

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import Log
from sgdcurves.forecast.logs.steps import is_bookkeeping

DEEPEST, MOST_LOGS = 3, 200
TRAINER_STATE = "trainer_state.json"

_USUAL_FILES = ("metrics.csv", TRAINER_STATE, "simulation.nc")
_LOG_NAME = re.compile(r".*\.(csv|tsv|jsonl?|log|out|txt)(\.gz)?", re.IGNORECASE)
_CHECKPOINT = re.compile(r"checkpoint-\d+")
_COPYING_SECONDS = 1  # files that are closer in time than this may have been copied together


def find_logs(folder: Path) -> tuple[dict[Path, list[Path]], Path | None]:
    """The files of each log, under the place that names it; and a folder that lies too deep."""
    found: dict[Path, list[Path]] = {}
    others, too_deep = list[Path](), None
    for root, inner, files in os.walk(folder):
        here = Path(root)
        paths = [here / name for name in sorted(files) if (here / name).is_file()]
        usual = [here / name for name in _USUAL_FILES if here / name in paths][:1]
        saves = sorted(filter(_CHECKPOINT.fullmatch, inner), key=lambda name: int(name[11:]))
        states = [own for name in saves if (own := here / name / TRAINER_STATE).is_file()]
        # Each start of a job opens a new event file, whose name holds the time.
        if own_files := usual or [path for path in paths if "tfevents" in path.name]:
            found[here] = own_files
        if states and usual in ([], [here / TRAINER_STATE]):
            found[states[-1].parent] = _latest(states) + (found.pop(here) if usual else [])
        others += (path for path in paths if _LOG_NAME.fullmatch(path.name))
        passed = saves if states else saves[:-1]
        inner[:] = sorted(n for n in inner if not usual and n not in passed and n[0] != ".")
        if inner and len(here.relative_to(folder).parts) >= DEEPEST:
            too_deep, inner[:] = here / inner[0], []
    for path in others * (not found):
        short = path.with_name(path.name.removesuffix(".gz")).with_suffix("")
        found[path if short in found else short] = [path]
    if not found and (database := folder / "mlflow.db").is_file():
        found[folder] = [database]
    if len(found) > MOST_LOGS:
        raise InputError(
            f"{folder} is past the limit of {MOST_LOGS} logs; name the folder of one run"
        )
    return found, too_deep


def _latest(states: list[Path]) -> list[Path]:
    """The two with the highest numbers and the two newest, since one may be half written."""
    newest = sorted(states, key=_time)[-2:]
    return [path for path in states if path in newest or path in states[-2:]]


def _time(path: Path) -> float:
    return path.stat().st_mtime


def current_states(states: dict[Path, Log]) -> dict[Path, Log]:
    """Of a Trainer's states, which come in the order of their steps, the one that holds the run.

    Each has the history so far, so one that another goes on from is stale. Of the rest, the newest
    counts. If the files' times cannot tell, the longest of one run does, or else all are given.
    """
    live: dict[Path, Log] = {}
    for path, log in reversed(states.items()):
        if not any(_goes_on_from(other, log) for other in live.values()):
            live = {p: other for p, other in live.items() if not _goes_on_from(log, other)}
            live[path] = log
    *older, newest = sorted(live, key=_time)
    if older and _time(newest) - _time(older[-1]) < _COPYING_SECONDS:
        if not all(_goes_on_from(live[newest], log, 1) for log in live.values()):
            return live
        *older, newest = sorted(live, key=lambda path: _length(live[path]))
    if older:
        live[newest].cautions.append(
            f"The state in {newest.parent.name} is the latest. That in {older[-1].parent.name} is "
            "of an earlier run, and is left out."
        )
    return {newest: live[newest]}


def _length(log: Log) -> int:
    return sum(log.sound(name).size for name in log.columns)


def _goes_on_from(later: Log, earlier: Log, most: int | None = None) -> bool:
    """Whether it begins with all of the earlier one's values, or with the first `most` of each."""
    for name in filterfalse(is_bookkeeping, earlier.columns):
        own = earlier.sound(name)[:most]
        theirs = later.sound(name)[: own.size] if name in later.columns else own[:0]
        if not np.array_equal(own, theirs, equal_nan=True):
            return False
    return True
