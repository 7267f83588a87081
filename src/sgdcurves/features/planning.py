"""The best schedule for a head on the user's rows, searched for by simulation."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from sgdcurves import checks, schedules
from sgdcurves.arrays import Floats
from sgdcurves.engines.choice import cumulative_seconds
from sgdcurves.engines.driver import Job
from sgdcurves.engines.state import Trace
from sgdcurves.engines.threads import cores
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.features.engine import RowEngine, RowLearner
from sgdcurves.features.model import Features
from sgdcurves.features.prepare import Prepared
from sgdcurves.models.base import Measurement, Model
from sgdcurves.optimizer import Optimizer
from sgdcurves.planning.objective import with_rate
from sgdcurves.planning.result import Candidate, Plan
from sgdcurves.progress import Progress
from sgdcurves.questions.simulate import MAX_EXAMPLES, run_seeds
from sgdcurves.questions.support import require

# The planner's own family: a power law, times a straight line down to zero at the horizon.
_OWN = "power with a cooldown"
_FALSE_ALARMS = 0.05
# Each trial gets as many seeds as this many products of a weight and a feature pay for.
_PRODUCTS_PER_TRIAL = 5e7
_USUAL_TRIALS, _USUAL_FINALS = 120, 14
_TABLE_POINTS = 32
_NEEDS_THE_TRANSFORM = (
    "The rates hold for whitened or projected rows, not for raw ones. The saved plan has that "
    "transform, and a train.py that applies it."
)

_SHARE_SET_ASIDE, _FEWEST_ROWS, _MOST_ROWS = 0.1, 10, 20_000

Point = tuple[float, ...]

_MOST_MOVES = 12


class _Family(NamedTuple):
    """Settings as a function of a point: log₂ of the first rate, then of scale/until, then γ."""

    settings: Callable[..., Optimizer]
    starts: list[Point]
    moves: list[Point]


def plan_features(
    model: Features,
    sgd: Optimizer,
    until: float,
    objective: str = "error",
    max_lr: float | None = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Plan:
    """Tune each family of schedules on some training rows, and compare the finalists on others.

    The test rows play no part. Of `sgd`, all but the rate and the averaging are kept.
    """
    require("simulate", model, sgd)
    per_alpha = model.units.examples_per_alpha
    until = checks.number("until", until, positive=True, most=MAX_EXAMPLES / per_alpha)
    objective = checks.choice("objective", objective, ("error", "loss"))
    cap = schedules.MAX_RATE
    if max_lr is not None:
        cap = checks.number("max_lr", max_lr, positive=True, most=cap)
    examples = sgd.batch * round(until * per_alpha / sgd.batch)
    if examples == 0:
        raise InputError(f"alpha = {until:g} is less than one step; raise it, or lower the batch")
    tuning, judging = validation_splits(model.prepared)
    products = examples * len(tuning.classes) * tuning.train.width
    count = int(np.clip(_PRODUCTS_PER_TRIAL / products, 1, 4))
    # The finalists meet new seeds and new rows, so that the search's luck does not count.
    tuning_seeds, judging_seeds = range(1000, 1000 + count), range(2000, 2004 + 2 * count)
    shown = Progress("Planning", progress)
    done, expected = 0, _USUAL_TRIALS * count + _USUAL_FINALS * len(judging_seeds)

    def scores(data: Prepared, settings: Optimizer, seeds: range) -> Floats:
        nonlocal done
        shown.update(done / max(expected, 1.05 * done))
        done += len(seeds)
        return row_scores(data, settings, examples, seeds, objective, threads)

    def tuned(family: _Family, data: Prepared, seeds: range) -> Point:
        def cost(point: Point) -> float:
            return scores(data, family.settings(*point), seeds).mean()

        bounds = [(-math.inf, math.log2(cap)), (-24.0, 4.0), (0.25, 1.0)][: len(family.moves[0])]
        return pattern_search(cost, family.starts, family.moves, bounds)

    try:
        families = _families(sgd, until, cap, _natural_rate(tuning, sgd))
        points = {name: tuned(family, tuning, tuning_seeds) for name, family in families.items()}
        # The constant rate alone may adapt to the judges, so no schedule wins by its bad luck.
        again = families["constant"]._replace(starts=[points["constant"]], moves=[(2.0,), (1.0,)])
        points["constant"] = tuned(again, judging, judging_seeds)
        finalists = {name: families[name].settings(*point) for name, point in points.items()}
        judged = {name: scores(judging, one, judging_seeds) for name, one in finalists.items()}
    finally:
        shown.close()
    found = {
        name: Candidate(finalists[name], float(table.mean()), _noise(table, objective))
        for name, table in judged.items()
    }
    winner = min(found, key=lambda name: found[name].value)
    if not math.isfinite(found[winner].value):
        raise UnsupportedError("every schedule diverged; lower the weight decay or max_lr")
    notes = (_verdict(winner, judged, objective), *_method(judging, examples, len(judging_seeds)))
    rivals = {name: candidate for name, candidate in found.items() if name != _OWN}
    data = model.prepared
    if data.projection is not None:
        notes += (_NEEDS_THE_TRANSFORM,)
    return Plan(*found[winner], objective, until, rivals, notes, _model=model)


def _natural_rate(data: Prepared, sgd: Optimizer) -> float:
    """log₂ of the rate that acts as η = 1 does on whitened rows, with no batch or momentum."""
    variance = np.square(data.train[:1000].rows, dtype=np.float64).sum(axis=1).mean() / data.dim
    if not sgd.ignores_rotations:  # its steps are about as large as the rate, whatever the gradient
        return math.log2(0.5 * math.sqrt(sgd.batch / (variance or 1.0)))
    return -math.log2(sgd.gain * (variance or 1.0))


def _families(template: Optimizer, until: float, cap: float, natural: float) -> dict[str, _Family]:
    def rate(log_lr: float) -> float:
        return min(2.0**log_lr, cap)

    def constant(log_lr: float) -> Optimizer:
        return with_rate(template, rate(log_lr))

    def averaged(log_lr: float) -> Optimizer:
        return with_rate(template, rate(log_lr), average=True)

    def cosine(log_lr: float) -> Optimizer:
        return with_rate(template, schedules.cosine(rate(log_lr), until))

    def linear(log_lr: float) -> Optimizer:
        return with_rate(template, schedules.linear(rate(log_lr), until))

    def power(log_lr: float, log_share: float, exponent: float) -> Optimizer:
        return with_rate(template, schedules.power(rate(log_lr), until * 2**log_share, exponent))

    def cooled(log_lr: float, log_share: float, exponent: float) -> Optimizer:
        scale = until * 2**log_share
        alpha = np.geomspace(scale, scale + until, _TABLE_POINTS) - scale
        alpha[-1] = until
        lr = power(log_lr, log_share, exponent).schedule(alpha) * (1 - alpha / until)
        return with_rate(template, schedules.table(alpha, lr))

    rates: list[Point] = [(natural + i,) for i in range(-6, 9, 2)]
    # On clean labels the best start is of order `until`, and the rate then falls as 1/α.
    steep: Point = (natural + math.log2(0.25 * until), min(math.log2(4 / until), 0.0), 1.0)
    shapes = [steep, *((natural + i, -4.0, 1.0) for i in (-2, 1, 4)), (natural, -2.0, 0.5)]
    # The third move keeps lr × scale, along which the valley runs.
    moves: list[Point] = [(2.0, 0.0, 0.0), (0.0, 2.0, 0.0), (2.0, -2.0, 0.0), (0.0, 0.0, 0.25)]
    simple = {"constant": constant, "cosine": cosine, "linear": linear, "averaged": averaged}
    return {name: _Family(settings, rates, [(1.0,)]) for name, settings in simple.items()} | {
        "power": _Family(power, shapes, moves),
        _OWN: _Family(cooled, shapes, moves),
    }


def _noise(scores: Floats, objective: str) -> float:
    """An error is never known to better than one row, even if every run agrees on every row."""
    return max(standard_error(scores), (objective == "error") / scores.shape[1])


def _verdict(winner: str, judged: dict[str, Floats], objective: str) -> str:
    constant, best = judged["constant"], judged[winner]
    if not np.isfinite(constant).all():
        return f"The best family is {winner}; the constant rate diverged."
    gain, noise = (constant - best).mean(), _noise(constant - best, objective)
    # The best of several looks good by chance, so each is allowed its share of the false alarms.
    needed = -special.stdtrit(len(best) - 1, _FALSE_ALARMS / (len(judged) - 1))
    change = f"lowers the {objective} by {gain:.2g} +/- {noise:.2g}"
    if gain > needed * noise:
        return f"The best family is {winner}. Against the best constant rate it {change}."
    closest = "" if winner == "constant" else f"; the best family, {winner}, {change}"
    return f"No schedule beats a constant rate by more than the noise{closest}."


def _method(judging: Prepared, examples: int, seeds: int) -> list[str]:
    rows, aside = len(judging.train), len(judging.test)
    notes = [
        f"The schedules were tuned on {aside:,} of the training rows. The values are from "
        f"{aside:,} others and {seeds} new seeds; the test rows were not used."
    ]
    if rows < examples < 2 * rows:
        notes.append(
            f"The trials trained on the other {rows:,} rows, and so reused some. With all the "
            "rows the values may be a little lower."
        )
    return notes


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
    cost = cumulative_seconds(
        RowEngine, model.learner(sgd, False), examples / model.units.examples_per_alpha
    )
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


def pattern_search(
    cost: Callable[[Point], float],
    starts: Sequence[Point],
    moves: Sequence[Point],
    bounds: Sequence[tuple[float, float]],
) -> Point:
    """From the best of `starts`, take `moves` or their opposites while that helps; then halves.

    It needs no gradient, and steps this long are not led astray by small noise.
    """
    cost = cache(cost)

    def inside(point: Sequence[float]) -> Point:
        return tuple(min(max(x, low), high) for x, (low, high) in zip(point, bounds, strict=True))

    best = min(map(inside, starts), key=cost)
    for length in 1.0, 0.5:
        for _ in range(_MOST_MOVES):
            steps = ([sign * length * x for x in move] for move in moves for sign in (-1, 1))
            near = [inside([x + dx for x, dx in zip(best, step, strict=True)]) for step in steps]
            if (nearby := min([best, *near], key=cost)) == best:
                break
            best = nearby
    return best
