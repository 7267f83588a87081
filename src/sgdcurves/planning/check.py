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
    plan: Plan, objective: Objective, max_lr: float | None, check: bool, threads: int | None
) -> Plan:
    """Simulate the plan if that is cheap, and retune it if the runs end above the theory."""
    model, notes = objective.model, ["The values are from the exact theory as dim → ∞."]
    if model.has_random_start:
        notes.append("It begins where seed 0 does; other seeds may leave a plateau later.")
    found = _simulated(objective, plan.sgd, 1000, threads) if check else None
    if found and found.value > plan.value + _SLACK * abs(plan.value) + 2 * found.stderr:
        tried = [
            _simulated(objective, sgd, 1000, threads) for sgd in _others(plan, objective, max_lr)
        ]
        best = min(filter(None, [found, *tried]), key=lambda one: one.value)
        if best is not found:
            notes.append(
                f"The theory's best schedule promised {plan.value:.4g} but was simulated at "
                f"{found.shown()}, so the plan was chosen by simulation."
            )
            plan = replace(plan, sgd=best.sgd, value=objective.judged(best.sgd).value)
            # New seeds, so that the choice's luck does not count.
            found = _simulated(objective, best.sgd, 2000, threads)
    if found:
        ending = f"ends at {found.shown()}" if found.value < math.inf else "diverges; cap the rate"
        notes.append(f"Simulated at dim = {model.dim}, the plan {ending}.")
    else:
        notes += ["The plan is too costly to be checked by simulation unasked."] * check
        course = Course(np.geomspace(1e-3, 1, 20) * plan.until)
        notes += finite_size(model, plan.sgd, course.alpha)
        notes += model.solve(plan.sgd, course).cautions
    if plan.sgd.average:
        notes.append("The plan reports averaged weights, so run it with average.")
    return replace(plan, simulated=found, notes=tuple(notes))


def _others(plan: Plan, objective: Objective, max_lr: float | None) -> list[Optimizer]:
    """The plan at lower rates, slower decays, and the best of the usual schedules."""
    sgd, rates = plan.sgd, rate_range(objective, max_lr)
    lower = [with_rate(sgd, share * sgd.schedule, sgd.average) for share in (0.6, 0.3)]
    families = [power_family(objective, scale, 1.0, sgd.average) for scale in (5.0, 20.0)]
    rivals = sorted(plan.rivals.values(), key=lambda one: one.value)[:3]
    slower = [tuned_rate(objective, family, *rates) for family in families]
    return [*lower, *slower, *(one.sgd for one in rivals if one.sgd != sgd)]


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
