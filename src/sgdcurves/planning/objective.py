"""A model's theory as a function to minimise: from a rate to the value at the horizon."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import integrate

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Course, Model
from sgdcurves.optimizer import Optimizer
from sgdcurves.planning.result import Candidate
from sgdcurves.schedules import pieces
from sgdcurves.theory import ode

# The search may be rough, because every candidate is then judged by the full theory.
_SEARCH_RTOL = 1e-7
_LEAST = 1e-300
HOPELESS = 200.0


def checked_objective(model: Model, template: Optimizer, objective: Any) -> str:
    """The variable to minimise: by default the error, the risk, the loss or the only metric."""
    curves = model.solve(template, Course(np.zeros(1))).curves
    numbers = [name for name, curve in curves.items() if curve.ndim == 1]
    usual = [name for name in ("error", "risk", "loss") if name in numbers]
    choices = list(model.objectives or numbers)
    if not choices:
        raise InputError(
            "this model has no single number to minimise; give it a metric that is one"
        )
    if objective is None and not usual and len(choices) > 1:
        raise InputError(f"say which metric to minimise: objective is one of {', '.join(choices)}")
    return checks.choice(
        "objective", [*usual, *choices][0] if objective is None else objective, choices
    )


def with_rate(template: Optimizer, lr: Any, average: bool = False) -> Optimizer:
    changes = {"average": average} if average != template.average else {}
    return replace(template, lr=lr, **changes)  # type: ignore[type-var]


class Objective:
    """One variable of a model at a horizon, with the options of the `template`."""

    def __init__(self, model: Model, template: Optimizer, until: float, quantity: str) -> None:
        self.model, self.template, self.until, self.quantity = model, template, until, quantity
        self.is_quick = model.search_flow(template) is not None
        can_average = "average" in model.support.questions["solve"]
        self.averages = (False, True) if can_average else (False,)

    def judged(self, sgd: Optimizer) -> Candidate:
        """The value that `solve` gives; infinity if it gives none."""
        try:
            found = self.model.solve(sgd, Course(np.array([self.until]))).curves[self.quantity]
        except UnsupportedError:
            found = np.zeros(0)
        return Candidate(sgd, found.item() if found.size and np.isfinite(found) else math.inf)

    def at_dim(self, candidate: Candidate) -> float:
        """Its value with what the model knows of its finite `dim`."""
        flow = self.model.search_flow(candidate.sgd, rough=False)
        if flow is None or candidate.value == math.inf:
            return candidate.value
        ends = flow.follow(Course(np.array([self.until]))).states
        return flow.read(self.quantity, ends[0]) if len(ends) else math.inf

    def of_settings(self, sgd: Optimizer) -> float:
        """The logarithm of the value, for a schedule that is smooth up to the horizon."""
        if self.is_quick:
            return self.of_rate(pieces(sgd.schedule)[0].rate, sgd.average)
        value = self.judged(sgd).value  # a user's metric may be negative
        return min(math.log(max(value, _LEAST)) - math.log1p(max(-value, 0.0)), HOPELESS)

    def of_rate(self, rate: Callable[[float], float], average: bool) -> float:
        """The same for any smooth function of α, where the objective is quick."""
        sgd = with_rate(self.template, float(rate(0.0)), average)
        flow, unit = self.model.search_flow(sgd), ode.short_time(rate(0.0) * sgd.gain, self.until)
        assert flow is not None

        def slope(state: Floats, time: float) -> Floats:
            alpha = unit * math.expm1(time)
            return (unit + alpha) * flow.slope(alpha, float(rate(alpha)), state)

        last = math.log1p(self.until / unit)
        with ode.quietly():
            states, info = integrate.odeint(
                slope,
                flow.first_state(),
                [0, last],
                rtol=_SEARCH_RTOL,
                atol=_SEARCH_RTOL * flow.sizes,
                tcrit=[last],
                mxstep=5000,
                full_output=True,
            )
        if "successful" not in info["message"] or not np.isfinite(states).all():
            return HOPELESS
        return math.log(max(flow.read(self.quantity, states[-1]), _LEAST))
