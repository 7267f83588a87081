"""The softmax model's exact curves as dim → ∞."""

import math

import numpy as np

from sgdcurves.models.base import Floats, Report
from sgdcurves.models.softmax.order import raw_overlaps
from sgdcurves.optimizer import SGD
from sgdcurves.theory import closure, ode

# A solver's trial steps may go far astray; the closure is only asked within e^(±150).
_LOG_RANGE = 150.0


def exact_curves(classes: int, sgd: SGD, alpha: Floats, report: Report) -> dict[str, Floats]:
    """Follow D and log Δ from the standard normal start, D = 0 and Δ = 1."""

    def flow(lr: float, state: Floats) -> tuple[float, float]:
        residual = math.exp(min(max(state[1], -_LOG_RANGE), _LOG_RANGE))
        growth, change = closure.flow(classes, lr, max(state[0], 0.0), residual)
        return growth, change / residual

    states = ode.follow(
        flow, np.zeros(2), sgd._schedule, alpha, atol=np.array([1e-13, 1e-8]), report=report
    )
    alignment, residual = states[:, 0], np.exp(states[:, 1])
    points = list(zip(alignment, residual, strict=True))
    return {
        "error": np.array([closure.error(classes, *point) for point in points]),
        "loss": np.array([closure.averages(classes, *point).loss for point in points]),
        "alignment": alignment,
        "residual": residual,
        **raw_overlaps(classes, alignment, residual, mean_overlap=0.0, mean_norm=1.0),
    }
