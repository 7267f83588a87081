"""What rate, for my budget?"""

from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from sgdcurves import checks, registry
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Model
from sgdcurves.optimizer import SGD, Optimizer
from sgdcurves.planning.by_theory import (
    LONGEST_HORIZON,
    SHORTEST_HORIZON,
    plan_for_horizon,
    plan_for_target,
)
from sgdcurves.planning.check import checked_plan
from sgdcurves.planning.objective import Objective, checked_objective, with_rate
from sgdcurves.planning.result import Plan
from sgdcurves.progress import Progress
from sgdcurves.questions.support import require


def plan(
    model: Model,
    until: float | None = None,
    objective: str | None = None,
    max_lr: float | None = None,
    *,
    target: float | None = None,
    batch: int = 1,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    progress: bool | None = None,
    threads: int | None = None,
    optimizer: Optimizer | None = None,
    check: bool = True,
) -> Plan:
    """The schedule, and whether to average, that ends lowest at a known horizon.

    >>> import sgdcurves as sg
    >>> found = sg.plan(sg.Softmax(3, 500), until=100, check=False)
    >>> found.value < found.rivals["constant"].value
    True

    Args:
        model: Any model that `solve` takes, which is planned by its exact theory; or `Features`,
            planned by simulation on a validation split of the training rows.
        until: The horizon α.
        objective: The variable to minimise, such as "loss" or a metric of yours. By default it is
            the error, the risk, or the only metric.
        max_lr: A cap on the rate, in the papers' units.
        target: In place of `until`, where there is a theory: find the horizon that reaches this.
        batch: As for `SGD`. It is kept as given.
        momentum: The same.
        weight_decay: The same.
        progress: As in `simulate`.
        threads: As in `simulate`.
        optimizer: Any optimiser, such as `Adam(1, batch=8)`, in place of `batch`, `momentum` and
            `weight_decay`. Its rate and `average` are chosen, and the rest is kept.
        check: Simulate a plan from the theory where that takes a few seconds, and retune it if it
            does not hold at the model's `dim`.

    Returns:
        A plan, whose `.sgd` holds the settings and whose `.rivals` are the usual schedules.

    Raises:
        UnsupportedError: If the target lies under the floor.
    """
    template = _template(model, SGD(1.0, batch, momentum, weight_decay), optimizer)
    max_lr = None if max_lr is None else checks.number("max_lr", max_lr, positive=True)
    check = checks.flag("check", check)
    if threads is not None:
        threads = checks.count("threads", threads, least=1, most=4096)
    if (until is None) == (target is None):
        raise InputError("give either until (the horizon) or target (the value to reach), not both")
    name = type(model).__name__
    if model.planner:
        if until is None:
            raise UnsupportedError(f"a target needs the exact theory; for {name}, give until")
        objective = model.objectives[0] if objective is None else objective
        own = registry.PLANNERS[model.planner]
        found: Plan = own(model, template, until, objective, max_lr, progress, threads)
        return found
    if "solve" not in model.support.questions or template.limit is None:
        lacking = name if template.limit else "signSGD, or any Adam whose second beta is 0"
        raise UnsupportedError(f"plan needs an ODE, and has none for {lacking}; sweep the rate")
    require("solve", model, template)
    if target is not None:
        target = checks.number("target", target, positive=True)
    elif (until := checks.number("until", until, most=LONGEST_HORIZON)) < SHORTEST_HORIZON:
        raise InputError(f"until must be at least {SHORTEST_HORIZON}, not {until:g}")
    quantity, shown = checked_objective(model, template, objective), Progress("Planning", progress)

    def objective_at(horizon: Any) -> Objective:
        return Objective(model, template, horizon, quantity)

    try:
        with threadpool_limits(1):
            if target is None:
                found = plan_for_horizon(objective_at(until), max_lr, shown)
            else:
                found = plan_for_target(objective_at, target, max_lr, shown)
            found = checked_plan(found, objective_at(found.until), max_lr, check, threads, target)
    finally:
        shown.close()
    return replace(found, _model=model)


def _template(model: Model, plain: SGD, optimizer: Optimizer | None) -> Optimizer:
    if optimizer is not None and plain.options:
        raise InputError(f"give {' and '.join(plain.options)} to the optimizer, not beside it")
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise InputError(f"optimizer must be one such as Adam(1); not {checks.shown(optimizer)}")
    template = with_rate(optimizer or plain, 1.0)
    require("simulate", model, template)
    return template
