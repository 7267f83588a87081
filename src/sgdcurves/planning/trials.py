"""Trial runs of a head, scored on rows set aside from its training rows."""

import math
from collections.abc import Sequence

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.engines.choice import cumulative_seconds
from sgdcurves.engines.driver import Job, Trace
from sgdcurves.engines.rows import RowEngine
from sgdcurves.engines.threads import cores
from sgdcurves.errors import InputError
from sgdcurves.models.base import Measurement, Model
from sgdcurves.models.features.learner import RowLearner
from sgdcurves.models.features.prepare import Prepared
from sgdcurves.optimizer import Optimizer
from sgdcurves.progress import Progress
from sgdcurves.questions.simulate import run_seeds

_SHARE_SET_ASIDE, _FEWEST_ROWS, _MOST_ROWS = 0.1, 10, 20_000


def validation_splits(data: Prepared) -> tuple[Prepared, Prepared]:
    """The data with other rows in place of the test rows: some to tune on, and some to judge by."""
    rows, train = min(round(_SHARE_SET_ASIDE * len(data.train)), _MOST_ROWS), data.train
    if rows < _FEWEST_ROWS:
        raise InputError(
            f"{len(train)} training rows are too few to set some aside for planning; "
            f"give at least {_FEWEST_ROWS / _SHARE_SET_ASIDE:.0f}"
        )
    rest = data._replace(train=train[2 * rows :])
    return rest._replace(test=train[:rows]), rest._replace(test=train[rows : 2 * rows])


def row_scores(
    data: Prepared,
    sgd: Optimizer,
    examples: int,
    seeds: Sequence[int],
    objective: str,
    threads: int | None = None,
) -> Floats:
    """The objective after training, for each seed and held-out row; infinite if a run diverges."""
    model, traces = _Trial(data), dict.fromkeys(seeds, Trace())
    cost = cumulative_seconds(RowEngine, model.learner(sgd, False), examples / data.dim)
    job = Job(RowEngine, False, np.array([examples]), [], cost)
    if run_seeds(model, sgd, job, traces, threads or cores(), Progress("", shown=False)):
        raise KeyboardInterrupt
    if any(trace.ended_early for trace in traces.values()):
        return np.full((len(seeds), len(data.test)), np.inf)
    return np.array([trace.curves()[objective][0] for trace in traces.values()])


def standard_error(scores: Floats) -> float:
    """Of the mean of seeds × rows, where both are samples.

    What depends on both at once is in both terms, so this errs on the high side.
    """
    if not np.isfinite(scores).all():
        return math.inf
    means = scores.mean(axis=0), scores.mean(axis=1)
    return math.sqrt(sum(mean.var(ddof=1) / mean.size for mean in means))


class _Trial(Model):
    def __init__(self, data: Prepared) -> None:
        self._data, self.dim = data, data.dim

    def learner(self, sgd: Optimizer, skip: bool) -> RowLearner:
        return _RowScorer(self._data, None, sgd)


class _RowScorer(RowLearner):
    def measure(self, weights: Floats) -> Measurement:
        return self._data.test.scores(weights)
