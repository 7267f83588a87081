"""Holding a plan from the theory to runs at the model's own `dim`."""

import math
import warnings
from dataclasses import replace

import numpy as np

from sgdcurves.engines.choice import cumulative_seconds
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Course
from sgdcurves.optimizer import Optimizer
from sgdcurves.planning.by_theory import power_family, rate_range, tuned_rate
from sgdcurves.planning.objective import Objective, with_rate
from sgdcurves.planning.result import Candidate, Plan
from sgdcurves.questions.simulate import checked_setup, simulate
from sgdcurves.questions.solve import finite_size

_SEEDS, _FEWEST_SEEDS = 16, 4
# For one schedule, by the engines' forecast, so that a plan does not depend on the machine.
_SECONDS = 4.0
_SLACK = 0.1  # of the theory's value, beyond two standard errors


def checked_plan(
    plan: Plan,
    objective: Objective,
    max_lr: float | None,
    check: bool,
    threads: int | None,
    target: float | None = None,
) -> Plan:
    """Simulate the plan if that is cheap. If the runs refute the theory, plan by runs instead."""
    model, notes = objective.model, ["The values are from the exact theory as dim → ∞."]
    if model.has_random_start:
        notes.append("It begins where seed 0 does; other seeds may leave a plateau later.")
    found = _simulated(objective, plan.sgd, 1000, threads) if check else None
    if found and abs(found.value - plan.value) > _margin(plan.value, found):
        ending = f"ended at {found.shown()}" if found.value < math.inf else "diverged"
        notes = [
            f"The theory does not hold at dim = {model.dim}: runs of its best schedule {ending}. "
            "So the plan was chosen by simulation, and all the values are simulated."
        ]
        plan = _by_simulation(plan, found, objective, max_lr, threads)
        found = Candidate(plan.sgd, plan.value, plan.stderr)
        if target is not None and found.value > target + _margin(target, found):
            raise UnsupportedError(
                f"the theory reaches {plan.objective} {target:g} by alpha = {plan.until:g}, but at "
                f"dim = {model.dim} the best schedule ends at {found.shown()}; give a longer "
                "until in place of the target, or raise dim"
            )
    elif found:
        notes.append(f"Simulated at dim = {model.dim}, the plan ends at {found.shown()}.")
    else:
        notes += ["The plan is too costly to be checked by simulation unasked."] * check
        course = Course(np.geomspace(1e-3, 1, 20) * plan.until)
        notes += finite_size(model, plan.sgd, course.alpha)
        solution = model.solve(plan.sgd, course)
        notes += [*solution.cautions, *(gap.cause for gap in solution.gaps)]
    if plan.sgd.average:
        notes.append("The plan reports averaged weights, so run it with average.")
    return replace(plan, simulated=found, notes=tuple(notes))


def _margin(expected: float, found: Candidate) -> float:
    return _SLACK * abs(expected) + 2 * found.stderr


def _by_simulation(
    plan: Plan, first: Candidate, objective: Objective, max_lr: float | None, threads: int | None
) -> Plan:
    """The best of the plan, its lower rates, slower decays and the rivals, by their runs."""
    sgd, rates = plan.sgd, rate_range(objective, max_lr)
    others = [with_rate(sgd, share * sgd.schedule, sgd.average) for share in (0.6, 0.3)]
    for scale in 5.0, 20.0:
        family = power_family(objective, scale, 1.0, sgd.average)
        others.append(tuned_rate(objective, family, *rates))
    rivals = {
        name: found
        for name, rival in plan.rivals.items()
        if (found := _simulated(objective, rival.sgd, 1000, threads))
    }
    tried = filter(None, (_simulated(objective, one, 1000, threads) for one in others))
    best = min([first, *rivals.values(), *tried], key=lambda one: one.value)
    # New seeds, so that the choice's luck does not count.
    best = _simulated(objective, best.sgd, 2000, threads) or best
    if best.value == math.inf:
        raise UnsupportedError(
            f"at dim = {objective.model.dim}, runs diverge under the schedules that the theory "
            "finds best; cap the rate with max_lr, or raise dim"
        )
    return replace(plan, sgd=best.sgd, value=best.value, stderr=best.stderr, rivals=rivals)


def _simulated(
    objective: Objective, sgd: Optimizer, first_seed: int, threads: int | None
) -> Candidate | None:
    """The mean of some runs at the horizon; None if they cannot be had cheaply."""
    model, at = objective.model, [objective.until]
    try:
        setup = checked_setup(model, sgd, None, at, "auto", True)
    except (InputError, UnsupportedError):
        return None
    if objective.is_quick:
        alpha = np.geomspace(1e-6, 1, 25) * objective.until
        setup.learner.expect(alpha, model.solve(sgd, Course(alpha)).curves)
    seconds = cumulative_seconds(setup.engine, setup.learner, objective.until).seconds[-1]
    count = int(_SECONDS / max(seconds, _SECONDS / _SEEDS))
    if count < _FEWEST_SEEDS:
        return None
    seeds = range(first_seed, first_seed + count)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            runs = simulate(model, sgd, at=at, seeds=seeds, threads=threads, progress=False)
        ends = runs[objective.quantity].values.ravel()
    except UnsupportedError:  # every run diverged
        ends = np.array([np.nan])
    except InputError:  # too large for the memory
        return None
    if not np.isfinite(ends).all():
        return Candidate(sgd, math.inf)
    return Candidate(sgd, float(ends.mean()), float(ends.std(ddof=1)) / math.sqrt(count))
