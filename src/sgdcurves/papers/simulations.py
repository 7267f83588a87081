"""The simulations of all the figures: one queue for every core, and a folder of finished ones."""

import contextlib
import hashlib
import json
import queue
import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xarray as xr

import sgdcurves as sg
from sgdcurves.engines.choice import choose_engine, cumulative_seconds
from sgdcurves.papers.recipe import Job
from sgdcurves.progress import Progress
from sgdcurves.sweeps.points import FIRST_SOUND_STREAM

_POLL_SECONDS = 0.2
_KEYED = ("model", "sgd", "seeds", "device", "stop", "until", "at")


class Simulations:
    """Runs jobs in the background, in the order in which they are started."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._threads = folder, threads
        self._results: dict[Path, xr.Dataset] = {}
        self._started: set[Path] = set()
        self._waiting: queue.SimpleQueue[tuple[Job, bool] | None] = queue.SimpleQueue()
        self._ended: queue.SimpleQueue[tuple[Path, xr.Dataset | Exception]] = queue.SimpleQueue()
        self._gpu, self._closed = threading.Lock(), False
        for _ in range(threads):  # daemons, so that Ctrl-C does not wait for a long job
            threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        """Begin no more jobs."""
        self._closed = True
        for _ in range(self._threads):
            self._waiting.put(None)

    def result(self, job: Job) -> xr.Dataset | None:
        """None until the job has finished, now or in an earlier command."""
        path = self._path(job)
        if path not in self._results and path not in self._started:
            with contextlib.suppress(sg.InputError):
                self._results[path] = sg.load(path)
        return self._results.get(path)

    def start(self, jobs: Iterable[Job], checkpoints: bool = False) -> None:
        for job in jobs:
            if (path := self._path(job)) not in self._started:
                self._started.add(path)
                self._waiting.put((job, checkpoints))

    def wait(self, progress: Progress) -> None:
        """Until at least one more job has finished."""
        ended: list[tuple[Path, xr.Dataset | Exception]] = []
        with contextlib.closing(progress):
            while not ended or not self._ended.empty():
                done = len(self._started & self._results.keys())
                progress.count(done, len(self._started), "simulations")
                with contextlib.suppress(queue.Empty):
                    ended.append(self._ended.get(timeout=_POLL_SECONDS))
        for path, outcome in ended:
            if isinstance(outcome, Exception):
                raise outcome
            self._results[path] = outcome

    def _work(self) -> None:
        while (task := self._waiting.get()) and not self._closed:
            path = self._path(task[0])
            try:
                self._ended.put((path, self._run(*task, path)))
            except Exception as failure:  # raised again on the calling thread
                self._ended.put((path, failure))

    def _run(self, job: Job, checkpoints: bool, path: Path) -> xr.Dataset:
        checkpoint = path.with_suffix(".npz") if checkpoints else None
        threads = min(self._threads, forecast(job)[1])
        with self._gpu if "device" in job else contextlib.nullcontext():
            result = sg.simulate(**job, threads=threads, progress=False, checkpoint=checkpoint)
        sg.save(result, path)
        if checkpoint:
            checkpoint.unlink(missing_ok=True)
        return result

    def _path(self, job: Job) -> Path:
        # Runs of later random streams have the same law, so an upgrade loses none.
        key = [FIRST_SOUND_STREAM, job["model"].settings(), job["sgd"].settings(), job["seeds"]]
        key += [job[name] for name in ("device", "stop") if name in job]
        key += [job.get("until"), np.ravel(job.get("at", [])).tolist()]
        key += sorted(item for item in job.items() if item[0] not in _KEYED)
        return self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]}.nc"


def forecast(job: Job) -> tuple[float, int]:
    """About how many seconds of one core a job takes, and how many threads it can use well."""
    learner, until = job["model"].learner(job["sgd"], True), job.get("until") or job["at"][-1]
    engine = choose_engine(job.get("engine", "auto"), learner, until)
    seconds = job["seeds"] * cumulative_seconds(engine, learner, until).seconds[-1]
    return seconds, -(-job["seeds"] // engine.most_runs)
