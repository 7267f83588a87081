"""Running jobs on this machine's cores."""

from collections.abc import Callable

import numpy as np

from sgdcurves.engines.base import Engine
from sgdcurves.engines.driver import Halt, work_in_threads
from sgdcurves.progress import Progress
from sgdcurves.sweeps.jobs import Endings, Task, run_job


def run_here(
    tasks: list[Task], keep: Callable[[Endings], None], threads: int, progress: Progress
) -> None:
    """Run every job, and hand each one's runs to `keep` as it ends."""
    total = sum(job.weight for _, job in tasks)
    running: dict[int, Engine] = {}
    done = np.zeros(len(tasks))

    def run(index: int, halt: Halt) -> None:
        model, job = tasks[index]
        keep(run_job(model, job, halt, lambda group: running.update({index: group})))
        running.pop(index, None)
        done[index] = job.weight

    def share() -> float:
        spent = done.copy()
        for index, group in running.copy().items():
            model, job = tasks[index]
            reached = np.interp(group.clocks.mean() / model.dim, *job.cost)
            spent[index] = job.weight * reached / job.cost[1][-1]
        return float(spent.sum() / total)

    work_in_threads(run, range(len(tasks)), threads, progress, share)
