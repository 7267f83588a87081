"""The late-time laws of Kühn et al., for a fixed rate and for a decaying one."""

import math

import numpy as np

from sgdcurves.models.base import Floats, Law
from sgdcurves.models.late_rate import accumulated, decay_exponent
from sgdcurves.optimizer import SGD
from sgdcurves.theory.boundary_layer import KAPPA, SOFTNESS, gap_density, residual_floor

_BORDERLINE = (
    "Exponent 1 is the borderline: the residual stops following the rate at astronomically late "
    "times, so this law is a finite-time guide and the error has no true exponent."
)


def late_time_law(classes: int, sgd: SGD, alpha: Floats) -> Law:
    """Eqs. 14, 16 and 60 where the rate ends fixed; Eqs. 19, 20 and 77 where it decays."""
    schedule, density = sgd._schedule, gap_density(classes)
    decay = decay_exponent(schedule)
    if decay == 0:
        # The decaying-rate prefactors assume Δ ≪ 1, and would be 19% off at η = 2.
        name, residual = "fixed rate", np.vectorize(residual_floor)(schedule(alpha))
        width = SOFTNESS + residual
        drive = accumulated(lambda lr: lr * (SOFTNESS + residual_floor(lr)), schedule, alpha)
    else:
        name, residual = "decaying rate", KAPPA * schedule(alpha)
        width, drive = SOFTNESS, SOFTNESS * schedule.integral(alpha)
    alignment = np.cbrt(1.5 * density / (classes - 1) * drive)
    inverse = np.divide(1, alignment, out=np.full(alpha.shape, np.inf), where=alignment > 0)
    tilt = np.where(alignment > 0, np.sqrt(residual / math.pi), 1.0)
    curves = {
        "error": density * tilt * inverse,
        "loss": density * width * inverse / 2,
        "alignment": alignment,
        "residual": residual,
    }
    if decay == 1:
        return Law(name, curves, {}, [_BORDERLINE])
    growth = (1 - decay) / 3
    exponents = {"error": -(2 + decay) / 6, "loss": -growth, "alignment": growth}
    return Law(name, curves, exponents | {"residual": 0.0 - decay})
