"""The late power law of linear regression, for a power-law spectrum and teacher.

With λ = c·(j + j0)^(−β) and teacher² ∝ λ^s, the modes that are not yet learned leave a risk that
falls as H^(−p), where p = 1 + s − 1/β and H is the summed rate. The noise that SGD injected early
decays as H^(−q), where q = 2 − 1/β (Paquette, Paquette, Xiao and Pennington, 2024).
"""

import math
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import optimize

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Law
from sgdcurves.models.late_rate import decay_exponent
from sgdcurves.optimizer import Optimizer

_FEWEST_MODES = 100
_SPECTRUM_MISFIT, _TEACHER_MISFIT = 0.02, 0.25  # in the logarithm
_TRUNCATION = 0.02  # the share of the law that the missing modes may have, while it is checked


class Tail(NamedTuple):
    """Σ λ^n f(λ) ≈ density·∫ λ^(n − 1 − 1/β) f(λ) dλ, and teacher² ≈ height·λ^source."""

    beta: float
    density: float
    height: float
    source: float


def late_time_law(
    spectrum: Floats, teacher: Floats, noise_variance: float, sgd: Optimizer, alpha: Floats
) -> Law:
    order = np.argsort(-spectrum, kind="stable")[: np.count_nonzero(spectrum)]
    spectrum, squares = spectrum[order], teacher[order] ** 2
    tail, decay = _fitted_tail(spectrum, squares), decay_exponent(sgd.schedule)
    p, q = 1 + tail.source - 1 / tail.beta, 2 - 1 / tail.beta
    if tail.beta <= 1.01 or p <= 0.01:
        _refuse("variances, and variances × teacher², that fall faster than 1/j")
    if decay and (noise_variance or p > q or decay == 1):
        _refuse("a rate that ends fixed, where SGD's noise or the labels' sets the risk")
    with np.errstate(divide="ignore"):
        time = 1 / (2 * sgd.gain * sgd.schedule.integral(alpha))
    risk = tail.height * tail.density * math.gamma(p) * time**p / 2
    lr, floor = 0.0 if decay else float(sgd.schedule(max((0, *sgd.schedule.breakpoints)))), 0.0
    if lr:
        momentum = getattr(sgd, "momentum", 0.0)
        steps = lr * spectrum
        room = sgd.batch * (1 - momentum) * (2 - steps / (1 + momentum)) - steps
        # The share of the squared residual that comes back to it as SGD's noise.
        if room.min() <= 0 or (feedback := np.sum(steps / room)) >= 1:
            _refuse("a rate at which SGD converges")
        if p > 1:  # the early residual then has a finite sum, and its noise can outlast it
            injected = sgd.gain * lr * sgd.batch * (1 - momentum) * np.sum(squares / room)
            risk += injected / (1 - feedback) * tail.density * math.gamma(q) * time**q / 2
        risk /= 1 - feedback
        floor = noise_variance * feedback / (1 - feedback) / 2

    last = (_TRUNCATION * math.gamma(1 + min(p, q))) ** (1 / min(p, q)) / spectrum[-1]
    times = np.geomspace(1, 1e15, 151)
    horizon = float(np.interp(last, 2 * sgd.gain * sgd.schedule.integral(times), times))
    notes = [
        f"The variances fall as j^-{tail.beta:.3g}. The law is for endless modes, and these "
        f"{spectrum.size:,} begin to run out near alpha = {horizon:.2g}."
    ]
    if floor:
        notes.append(f"The labels' noise holds the risk at {floor:.4g}.")
        return Law("floor", {"risk": risk + floor}, {}, notes, horizon)
    name = "spectrum that falls as a power"
    return Law(name, {"risk": risk}, {"risk": -(1 - decay) * min(p, q)}, notes, horizon)


def _fitted_tail(spectrum: Floats, squares: Floats) -> Tail:
    """From the last nine tenths of the modes, in blocks, so that a teacher may be random."""
    if spectrum.size < _FEWEST_MODES:
        _refuse(f"at least {_FEWEST_MODES} modes")
    edges = np.geomspace(spectrum.size / 10, spectrum.size, 9).astype(int)
    places = (edges[1:] + edges[:-1]) // 2
    logs = np.log(spectrum[places])

    def line(offset: float) -> tuple[Floats, Floats]:
        x = np.log(places + offset)
        found = np.polyfit(x, logs, 1)
        return found, np.polyval(found, x) - logs

    bounds = -places[0] / 2, places[-1] / 2
    offset = optimize.least_squares(lambda x: line(x[0])[1], [1.0], bounds=bounds, gtol=1e-15).x[0]
    (slope, intercept), misfits = line(offset)
    if np.abs(misfits).max() > _SPECTRUM_MISFIT or slope > -1e-6:
        _refuse("a spectrum that falls as a power")
    blocks = np.split(np.array([np.log(spectrum), squares]), edges[:-1], axis=1)[1:]
    if not all(block[1].any() for block in blocks):
        _refuse("a teacher that falls as a power")
    x, source = np.array([block[0].mean() for block in blocks]), 0.0
    for _ in range(3):  # the power within a block shifts its mean
        y = np.log([np.mean(own * np.exp(-source * (log - log.mean()))) for log, own in blocks])
        source, log_height = np.polyfit(x, y, 1)
    if np.abs(source * x + log_height - y).max() > _TEACHER_MISFIT:
        _refuse("a teacher that falls as a power")
    return Tail(-slope, math.exp(-intercept / slope) / -slope, math.exp(log_height), source)


def _refuse(need: str) -> NoReturn:
    raise UnsupportedError(
        f"no late-time law applies: it needs {need}; solve gives the exact curve"
    )
