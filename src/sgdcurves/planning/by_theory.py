"""Planning for any model that `solve` can answer for."""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import interpolate, optimize

from sgdcurves import schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.optimizer import Optimizer
from sgdcurves.planning.objective import HOPELESS, Objective, with_rate
from sgdcurves.planning.result import Plan
from sgdcurves.progress import Progress

# A formula is easier to use than a table, so a table must beat it by this much.
_WORTH_A_TABLE = 0.01

Family = Callable[[float], Optimizer]

PAPER_SCALE = 200.0  # α0 in Fig. 3 of Kühn et al.
# A finite network needs its large early rate to span many examples, not one or two.
SHORTEST_SCALE = 1.0
_FAR_WORSE = math.log(3)

_KNOTS, _POINTS_PER_KNOT, _ITERATIONS = 12, 16, 30
_LAST_SHARE = 0.01

SHORTEST_HORIZON, LONGEST_HORIZON = 0.1, 1e12


def plan_for_horizon(
    objective: Objective, max_lr: float | None, progress: Progress, nearby: Plan | None = None
) -> Plan:
    """Tune the usual families, then a free power law, and with a quick flow a curve of any shape.

    The plan for a `nearby` horizon, stretched to this one, saves most of the search.
    """
    model, template, until = objective.model, objective.template, objective.until
    (lowest, highest), ticks = rate_range(objective, max_lr), itertools.count(1)

    def tick() -> None:
        progress.update(min(next(ticks) / (50 if objective.is_quick else 9), 0.99))

    rivals = {}
    for name, family in usual_families(objective).items():
        rivals[name] = objective.judged(tuned_rate(objective, family, lowest, highest))
        tick()
    for name, schedule in model.published_schedules.items():
        if schedule(0.0) <= highest and template.ignores_rotations:
            rivals[name] = objective.judged(with_rate(template, schedule))
    formulas, tables = list(rivals.values()), []
    for average in objective.averages if nearby is None else (nearby.sgd.average,):
        formulas.append(objective.judged(tuned_power(objective, average, lowest, highest)))
        tick()
        if objective.is_quick:
            alike = (one for one in formulas if one.sgd.average == average)
            start = nearby or min(alike, key=lambda one: one.value)
            stretch = 1.0 if nearby is None else until / nearby.until
            tables.append(objective.judged(improved(objective, start.sgd, stretch, highest, tick)))
    costs = [objective.at_dim(one) for one in formulas]
    costs += [objective.at_dim(one) / (1 - _WORTH_A_TABLE) for one in tables]
    best = [*formulas, *tables][costs.index(min(costs))]
    if best.value == math.inf:
        raise UnsupportedError(
            f"the theory reaches alpha = {until:g} under none of the schedules that were tried; "
            "solve with a small rate says why"
        )
    return Plan(best.sgd, best.value, 0.0, objective.quantity, until, rivals)


def plan_for_target(
    objective_at: Callable[[float], Objective],
    target: float,
    max_lr: float | None,
    progress: Progress,
) -> Plan:
    """The plan for about the shortest horizon at which the value is `target` or less."""

    def quick(until: float) -> float:
        objective = objective_at(until)
        rates, families = rate_range(objective, max_lr), usual_families(objective)
        names = families.keys() & {"linear", "averaged"}
        members = [tuned_rate(objective, families[name], *rates) for name in names]
        if objective.is_quick:
            members.append(tuned_power(objective, False, *rates))
        return max(math.exp(min(map(objective.of_settings, members))), 1e-3 * target)

    plans: dict[float, Plan] = {}

    def planned(until: float) -> float:
        nearby = next((plan for known, plan in plans.items() if 0.2 < known / until < 5), None)
        plans[until] = plan_for_horizon(objective_at(until), max_lr, progress, nearby)
        return max(plans[until].value, 1e-3 * target)

    rough = shortest_horizon(quick, target, (1e3, -0.7), precision=0.2, tries=10)
    precision, tries = (0.03, 5) if objective_at(rough[0]).is_quick else (0.1, 3)
    plan = plans[shortest_horizon(planned, target, rough, precision, tries)[0]]
    if plan.value > target:
        raise UnsupportedError(
            f"{plan.objective} {target:g} lies under the floor: the best schedule ends at "
            f"{plan.value:.4g} even at alpha = {plan.until:g}; ask for more than that"
        )
    return plan


def power_family(
    objective: Objective, scale: float, exponent: float, average: bool = False
) -> Family:
    return lambda lr: with_rate(objective.template, schedules.power(lr, scale, exponent), average)


def usual_families(objective: Objective) -> dict[str, Family]:
    """Each family as a function of its first rate."""
    template, until = objective.template, objective.until
    families: dict[str, Family] = {
        "constant": lambda lr: with_rate(template, lr),
        "cosine": lambda lr: with_rate(template, schedules.cosine(lr, until)),
        "linear": lambda lr: with_rate(template, schedules.linear(lr, until)),
        "averaged": lambda lr: with_rate(template, lr, average=True),
        "power 1/2": power_family(objective, PAPER_SCALE, 0.5),
        "power 1": power_family(objective, PAPER_SCALE, 1.0),
    }
    if True not in objective.averages:
        del families["averaged"]
    return families


def natural_rate(objective: Objective) -> float:
    """The rate that acts as η = 1 does on isotropic inputs, with no batch or momentum."""
    spectrum = objective.model.scales.spectrum
    return 1 / (objective.template.gain * (1.0 if spectrum is None else float(spectrum.mean())))


def rate_range(objective: Objective, max_lr: float | None) -> tuple[float, float]:
    """From a rate too small to learn anything in time, to one past the largest that ever helps."""
    unit, until = natural_rate(objective), objective.until
    highest = min(10 * unit * (until + 100), max_lr or math.inf, schedules.MAX_RATE)
    return min(0.1 * unit / (until + 1), highest / 10), highest


def tuned_rate(objective: Objective, family: Family, lowest: float, highest: float) -> Optimizer:
    """The family's best member: a scan over the decades, and then Brent's method."""

    def member(log_lr: float) -> Optimizer:
        return family(min(math.exp(log_lr), highest))

    value = cache(lambda log_lr: objective.of_settings(member(log_lr)))
    points = 3 + int(math.log10(highest / lowest) * (1 if objective.is_quick else 2))
    scan = np.linspace(math.log(lowest), math.log(highest), points)
    values, middle = (
        np.full(points, np.inf),
        np.abs(scan - math.log(natural_rate(objective))).argmin(),
    )
    for outward in range(middle, points), range(middle - 1, -1, -1):
        for index in outward:
            values[index] = value(scan[index])
            # Plateaus are crossed. Past a rate that diverges, a costly flow only gets costlier.
            diverged = values[index] == HOPELESS and index >= middle
            if not objective.is_quick and (diverged or values[index] > values.min() + _FAR_WORSE):
                break
    best = int(np.argmin(values))
    around = scan[max(best - 1, 0)], scan[min(best + 1, scan.size - 1)]
    precision = 0.005 if objective.is_quick else 0.05
    found = optimize.minimize_scalar(value, bounds=around, options={"xatol": precision})
    return member(found.x if found.fun < values[best] else scan[best])


def tuned_power(objective: Objective, average: bool, lowest: float, highest: float) -> Optimizer:
    """The best lr·(1 + α/scale)^(−exponent), with all three free."""

    def of_point(point: np.ndarray) -> Optimizer:
        family = power_family(objective, math.exp(point[1]), point[2], average)
        return family(min(math.exp(point[0]), highest))

    starts = [
        (
            tuned_rate(objective, power_family(objective, scale, 1.0, average), lowest, highest),
            scale,
        )
        for scale in (3.0, max(objective.until / 30, SHORTEST_SCALE))
    ]
    start, scale = min(starts, key=lambda pair: objective.of_settings(pair[0]))
    scales = math.log(SHORTEST_SCALE), math.log(100 * (objective.until + 1))
    step, tolerance, rounds = (1e-4, 1e-4, 20) if objective.is_quick else (1e-2, 1e-2, 6)
    found = optimize.minimize(
        lambda point: objective.of_settings(of_point(point)),
        [math.log(start.schedule(0.0)), math.log(scale), 1.0],
        method="SLSQP",
        bounds=[(math.log(lowest), math.log(highest)), scales, (0, 10)],
        options={"eps": step, "ftol": tolerance, "maxiter": rounds},
    )
    return min(start, of_point(found.x), key=objective.of_settings)


class _Clock:
    """A time from 0 to `_KNOTS` − 1 that is logarithmic both from the start and to the end."""

    def __init__(self, until: float) -> None:
        self._head, self._end = min(2 * SHORTEST_SCALE, until), until * (1 + _LAST_SHARE)
        self._first = math.log(self._head / self._end)
        last = math.log((until + self._head) / (self._end - until))
        self._step = (last - self._first) / (_KNOTS - 1)

    def time(self, alpha: float) -> float:
        return (math.log((alpha + self._head) / (self._end - alpha)) - self._first) / self._step

    def alpha(self, time: Floats) -> Floats:
        ratio = np.exp(self._first + time * self._step)
        return np.where(time > 0, (ratio * self._end - self._head) / (1 + ratio), 0.0)


def improved(
    objective: Objective, start: Optimizer, stretch: float, highest: float, tick: Callable[[], None]
) -> Optimizer:
    """The best schedule that descent finds from `start`, slowed by `stretch`, as a table."""
    clock, knots = _Clock(objective.until), np.arange(float(_KNOTS))

    def rate(logs: Floats) -> Callable[[float], float]:
        cubics = interpolate.PchipInterpolator(knots, logs).c.T.tolist()

        def at(alpha: float) -> float:  # SciPy's own call would cost more than the flow
            time = clock.time(alpha)
            knot = min(max(int(time), 0), _KNOTS - 2)
            (a, b, c, d), x = cubics[knot], time - knot
            return min(math.exp(((a * x + b) * x + c) * x + d), highest)

        return at

    times = clock.alpha(knots) / stretch
    rates = np.maximum(start.schedule(times), start.schedule(times[-2]) / 4)
    logs = np.log(np.clip(rates, 1e-30, highest))
    found = optimize.minimize(
        lambda logs: objective.of_rate(rate(logs), start.average),
        logs,
        method="SLSQP",
        bounds=[(one - 25, math.log(highest)) for one in logs],
        options={"eps": 1e-3, "ftol": 2e-5, "maxiter": _ITERATIONS},
        callback=lambda logs: tick(),
    )
    alpha = clock.alpha(np.linspace(0, _KNOTS - 1, (_KNOTS - 1) * _POINTS_PER_KNOT + 1))
    alpha[-1] = objective.until
    return with_rate(start, schedules.table(alpha, list(map(rate(found.x), alpha))), start.average)


def shortest_horizon(
    value_at: Callable[[float], float],
    target: float,
    start: tuple[float, float],
    precision: float,
    tries: int,
) -> tuple[float, float]:
    """Secant steps on log value against log horizon, kept inside a bracket once there is one.

    `start` is a horizon and a guess at the slope there, and the answer has the same form. Its
    horizon reaches the target, unless it is the longest. The search ends when the next step would
    be under the relative `precision`, or after `tries` once the target has been reached.
    """
    (until, slope), misses = start, dict[float, float]()
    while True:
        miss = math.log(value_at(until) / target)
        for earlier in list(misses)[-1:]:
            # A flat stretch must give a long step, but not an infinite one.
            slope = min((miss - misses[earlier]) / math.log(until / earlier), -1e-4)
        misses[until] = miss
        high = min((known for known in misses if misses[known] <= 0), default=math.inf)
        low = max((known for known in misses if misses[known] > 0 and known < high), default=0.0)
        if low == LONGEST_HORIZON:
            return low, slope
        near = high < math.inf and (
            misses[high] / slope < precision or high < (1 + precision) * low
        )
        if near or high == SHORTEST_HORIZON or (high < math.inf and len(misses) >= tries):
            return high, slope
        # Aiming a little long makes the next try likely to reach the target.
        step = min(max(-miss / slope + precision / 2, -5.0), 50.0)
        until *= math.exp(step)
        if low > 0 and high < math.inf and not low < until < high:
            until = math.sqrt(low * high)
        until = float(f"{min(max(until, SHORTEST_HORIZON), LONGEST_HORIZON):.4g}")
        if until in misses:  # which a step upward never is, so the target has been reached
            return high, slope
