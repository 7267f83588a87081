"""Which files in a folder are logs."""

import os
import re
from pathlib import Path

import numpy as np

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import Log, is_measure

DEEPEST, MOST_LOGS = 3, 200
TRAINER_STATE = "trainer_state.json"

_USUAL_FILES = ("metrics.csv", TRAINER_STATE, "simulation.nc")
_LOG_NAME = re.compile(r".*\.(csv|tsv|jsonl?|log|out|txt)(\.gz)?", re.IGNORECASE)
_CHECKPOINT = re.compile(r"checkpoint-\d+")
_COPYING_SECONDS = 2  # files that are closer in time than this may have been copied together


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
            found[states[-1].parent] = states + found.pop(here) if usual else states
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


def current_states(states: dict[Path, Log]) -> dict[Path, Log]:
    """Of a Trainer's states, which come in the order of their steps, the one that holds the run.

    Each has the history so far, so one that another goes on from is stale. What is left is of
    different runs, and the newest counts. If the files' times cannot tell, all are given.
    """
    live: dict[Path, Log] = {}
    for path, log in reversed(states.items()):
        if not any(_goes_on_from(other, log) for other in live.values()):
            live = {p: other for p, other in live.items() if not _goes_on_from(log, other)}
            live[path] = log
    *older, newest = sorted(live, key=lambda path: path.stat().st_mtime)
    if older and newest.stat().st_mtime - older[-1].stat().st_mtime < _COPYING_SECONDS:
        return live
    if older:
        live[newest].cautions.append(
            f"The state in {newest.parent.name} is the newest. That in {older[-1].parent.name} is "
            "of an earlier run, and is left out."
        )
    return {newest: live[newest]}


def _goes_on_from(later: Log, earlier: Log) -> bool:
    for name in filter(is_measure, earlier.columns):
        own = earlier.sound(name)
        theirs = later.sound(name)[: own.size] if name in later.columns else own[:0]
        if not np.array_equal(own, theirs, equal_nan=True):
            return False
    return True
