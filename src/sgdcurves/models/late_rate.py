"""How a schedule ends, which decides the late-time law that applies."""

from collections.abc import Callable

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Law
from sgdcurves.schedules import Schedule, pieces

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_BORDERLINE = (
    "Exponent 1 is the borderline: the residual stops following the rate at astronomically late "
    "times, so this law is a finite-time guide and the error has no true exponent."
)


def decay_exponent(schedule: Schedule) -> float:
    """γ, where the rate ends as α^(−γ). Refuses the schedules under which learning stops."""
    last = pieces(schedule)[-1]
    if last.lr == 0:
        raise UnsupportedError(
            f"no late-time law applies: the rate is zero from alpha = {last.start:g} on, so "
            "learning stops there; solve gives the exact curve"
        )
    exponent = last.change if last.shape == "power" else 0.0
    if exponent > 1:
        raise UnsupportedError(
            f"no late-time law applies: with exponent {exponent:g} > 1 the rate has a finite "
            "integral, so the error stops at a floor; solve gives the exact curve"
        )
    return exponent


def power_law(
    curves: dict[str, Floats], decay: float, growth: float, shrinking: float, averaged: bool = False
) -> Law:
    """The law in which the alignment grows as α^growth, and the residual falls as α^−shrinking."""
    name = ("decaying rate" if decay else "fixed rate") + " with averaging" * averaged
    # Before any learning a law diverges, whichever way its 0/0 is read.
    curves = {name: np.where(np.isnan(curve), np.inf, curve) for name, curve in curves.items()}
    if decay == 1:
        return Law(name, curves, {}, [_BORDERLINE])
    exponents = {"error": -growth - shrinking / 2, "loss": -growth, "alignment": growth}
    return Law(name, curves, exponents | {"residual": 0.0 - shrinking})


def accumulated(function: Callable[[float], float], schedule: Schedule, alpha: Floats) -> Floats:
    """∫ function(η) dα from zero to each `alpha`, for a schedule made of straight pieces."""
    totals, before = np.zeros(alpha.shape), 0.0
    needed = [piece for piece in pieces(schedule) if piece.start <= alpha[-1]]
    at_rates = _tabulated(function, [lr for one in needed for lr in (one.lr, one.lr + one.change)])
    for piece in needed:
        inside = np.flatnonzero((piece.start <= alpha) & (alpha < piece.end))
        spans = np.append(alpha[inside], min(piece.end, alpha[-1])) - piece.start
        rates = piece.rate(piece.start + np.outer(spans, (_NODES + 1) / 2))
        parts = spans * (at_rates(rates) @ _WEIGHTS) / 2
        totals[inside], before = before + parts[:-1], before + parts[-1]
    return totals


def _tabulated(
    function: Callable[[float], float], rates: list[float]
) -> Callable[[Floats], Floats]:
    """A function that is costly and vanishes with the rate, interpolated if the rates are many."""
    if len(rates) < 20 or max(rates) <= 0:
        return np.vectorize(function)
    known = np.geomspace(1e-6, 1, 400) * max(rates)
    ratios = [function(lr) / lr for lr in known]
    return lambda rates: rates * np.interp(rates, known, ratios)
