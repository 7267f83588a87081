"""The late-time laws of Kühn et al., and those for averaging, the hinge, Adam and a floor.

Δ rests at the effective rate η/√(Bq), where q = K(K−1)c_K·noise(Δ)/(KD). That leaves one equation
for D, which is a power law while Δ ≪ 1 and another once Δ ≫ 1. The law here spans the two.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Course, Law
from sgdcurves.models.late_rate import accumulated, decay_exponent, power_law
from sgdcurves.models.softmax.boundary_layer import gap_density, layer, residual_floor
from sgdcurves.models.softmax.flow import VARIABLES, SoftmaxFlow, refuse_without_flow
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import ode

if TYPE_CHECKING:
    from sgdcurves.models.softmax.model import Softmax

_SLOW = 1e-5  # a rate at which the resting Δ is linear in it

_RESIDUALS = np.geomspace(1e-24, 1e24, 481)
_GROWING = 1 / 6  # under this exponent of decay, the effective rate still grows


def late_time_law(
    model: "Softmax", sgd: Optimizer, alpha: Floats, density: float | None = None
) -> Law:
    """The law that applies. A `density` of gaps at zero takes the place of K(K−1)c_K."""
    refuse_without_flow(model, sgd)
    decay, density = decay_exponent(sgd.schedule), density or gap_density(model.classes)
    bounded = sgd.weight_decay or sgd.spherical or model.criterion == "squared"
    if bounded or model.label_smoothing or not model.has_clean_labels:
        return _floor(model, sgd, alpha, decay)
    if not sgd.ignores_rotations:
        return adam_law(model, sgd, alpha, decay, density)
    if sgd.average and decay == 1:
        raise UnsupportedError(
            "no late-time law applies to averaged weights at exponent 1; solve has the exact curve"
        )
    return _boundary_law(model, sgd, alpha, decay, density)


def _boundary_law(
    model: "Softmax", sgd: Optimizer, alpha: Floats, decay: float, density: float
) -> Law:
    """Eqs. 14, 16 and 60 where the rate ends fixed; Eqs. 19, 20 and 77 where it decays."""
    schedule, hinge, share = sgd.schedule, model.criterion == "hinge", density / (model.classes - 1)
    # Once every mode has caught up, a spectrum only scales the rate. Empty modes take no part.
    gain = sgd.gain * model.mean_variance
    used = 1.0 if model.variances is None else float(np.mean(model.variances > 0))
    lr = gain * schedule(alpha)
    if decay == 0:
        # The decaying-rate prefactors assume Δ ≪ 1, and would be 19% off at η = 2.
        residual = np.vectorize(residual_floor)(lr, hinge)
        width, stiffness, _ = np.vectorize(layer)(residual, hinge)
        drive = accumulated(
            lambda lr: lr * layer(residual_floor(gain * lr, hinge), hinge).width, schedule, alpha
        )
    else:
        width, stiffness, noise = layer(0.0, hinge)
        residual, drive = noise / (2 * stiffness) * lr, width * schedule.integral(alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        alignment = np.cbrt(1.5 * share * gain / used * drive)
        growth, shrinking = (1 - decay) / 3, decay
        if sgd.average:
            # The mean lags a little in D, and spans many lifetimes of the noise.
            shrinking = 1 - growth
            lifetimes = alpha * lr * share * stiffness / (used * alignment)
            residual = residual * 4 / lifetimes * 8 / (8 - shrinking)
        if model.variances is not None and (decay or sgd.average):
            # The slow modes trail the rest by O(1/D), which a shrinking noise no longer hides.
            trailing = width / (2 * stiffness * alignment) * (4 / (4 - growth * sgd.average))
            slowness = np.mean(1 / model.variances[model.variances > 0])
            residual = residual + trailing**2 * (model.mean_variance * slowness / used - 1)
            shrinking = min(shrinking, 2 * growth) if np.ptp(model.variances) else shrinking
        if sgd.average:
            alignment = alignment * 4 / (4 + growth)
            quiet = layer(0.0, hinge)
            width = quiet.width + quiet.stiffness * residual * (decay == 0)
        curves = {
            "error": density * np.sqrt(residual / math.pi) / alignment,
            "loss": density * width / (2 * alignment),
            "alignment": alignment,
            "residual": residual,
        }
    return power_law(curves, decay, growth, shrinking, sgd.average)


def _floor(model: "Softmax", sgd: Optimizer, alpha: Floats, decay: float) -> Law:
    """Where D stays bounded: the state at which the flow rests under the schedule's last rate."""
    if sgd.average or (decay and (decay == 1 or (sgd.weight_decay and model.spectrum))):
        raise UnsupportedError(
            "no late-time law is known where the weights stay bounded (by noisy or smoothed "
            "labels, the squared loss, decay or the sphere) and "
            + ("are averaged" if sgd.average else "the rate decays like this")
            + "; solve gives the exact curve, and a fixed rate has a floor"
        )
    if decay:
        return _sinking_floor(model, sgd, alpha, decay)
    rest = _resting_state(model, sgd, sgd.schedule(max(sgd.schedule.breakpoints, default=0.0)))
    curves = {name: np.full(alpha.shape, value) for name, value in rest.items()}
    note = f"Learning stops at a floor: error {rest['error']:.4g}, loss {rest['loss']:.4g}."
    return Law("floor", curves, dict.fromkeys(rest, 0.0), [note])


def _sinking_floor(model: "Softmax", sgd: Optimizer, alpha: Floats, decay: float) -> Law:
    """D and the loss settle where they would at a tiny rate, and Δ follows the rate down."""
    slow = _SLOW / (sgd.gain * model.mean_variance)
    rest, rates = _resting_state(model, sgd, slow), sgd.schedule(alpha) / slow
    if not rest["error"] < 0.05:
        raise UnsupportedError(
            "no late-time law applies: the labels say too little of the teacher; use solve"
        )
    powers = {"error": 0.5, "loss": 0.0, "alignment": 0.0, "residual": 1.0}
    curves = {name: rest[name] * rates**power for name, power in powers.items()}
    exponents = {name: 0.0 - decay * power for name, power in powers.items()}
    note = f"The loss stops at a floor of {rest['loss']:.4g}; the error falls with the rate's root."
    return Law("decaying rate with bounded weights", curves, exponents, [note])


def _resting_state(model: "Softmax", sgd: Optimizer, lr: float) -> dict[str, float]:
    """Follow the flow no longer than it takes to settle: far past that, rounding stalls it."""
    flow = SoftmaxFlow(model, replace(sgd, lr=lr))  # type: ignore[type-var]
    for horizon in 1e6, 1e12, 1e20, 1e30:
        states = flow.follow(Course(horizon / min(lr, 1.0) * np.array([0.1, 1]))).states
        if len(states) < 2:
            raise UnsupportedError(
                "no late-time law applies: the weights diverge at this rate; lower it"
            )
        pairs = np.array([[flow.read(name, state) for name in VARIABLES] for state in states])
        if np.allclose(pairs[0], pairs[1], rtol=1e-7, atol=1e-12):
            return dict(zip(VARIABLES, pairs[1].tolist(), strict=True))
    raise UnsupportedError("no floor was found: the flow does not settle; solve gives its curve")


def adam_law(model: "Softmax", sgd: Optimizer, alpha: Floats, decay: float, density: float) -> Law:
    assert sgd.limit is not None
    if sgd.average or (decay and model.spectrum):
        raise UnsupportedError(
            "no late-time law is known for Adam with averaging, or with a spectrum and a decaying "
            "rate; solve gives the exact curve"
        )
    # A mode's rate falls as 1/√λ, so that the noise is that of the mean of √λ.
    root = 1.0 if model.variances is None else float(np.mean(model.variances**0.5))
    used = 1.0 if model.variances is None else float(np.mean(model.variances > 0))
    drift = model.mean_variance / root**2 * density / (2 * (model.classes - 1))
    width, stiffness, noise = np.vectorize(layer)(_RESIDUALS, model.criterion == "hinge")
    resting = 2 * _RESIDUALS * stiffness / noise
    gradient = np.sqrt(sgd.gain * density * noise / model.classes)
    eps, logs = sgd.limit.eps * used / root, np.log([_RESIDUALS, width, resting])

    def at_rest(lr: float, alignment: float) -> list[float]:
        """Δ, the layer's width and the effective rate."""
        needed = np.log(resting * (gradient / math.sqrt(alignment) + eps))
        given = math.log(max(sgd.gain * root * lr, 1e-300))
        return [math.exp(np.interp(given, needed, one)) for one in logs]

    def slope(alpha: float, lr: float, state: Floats) -> Floats:
        """That of D^(5/2), which is regular at zero."""
        alignment = max(state[0], 1e-60) ** 0.4
        _, own_width, effective = at_rest(lr, alignment)
        return np.array([2.5 * drift * effective * own_width / math.sqrt(alignment)])

    path = ode.follow(slope, np.zeros(1), sgd.schedule, alpha, rtol=1e-6, atol=1e-12, stiff=False)
    alignment = path.states[:, 0].clip(0) ** 0.4
    points = zip(sgd.schedule(alpha), alignment.clip(1e-24), strict=True)
    residual, width, effective = np.array([at_rest(*point) for point in points]).T
    with np.errstate(divide="ignore"):
        curves = {
            "error": density * np.sqrt(residual / math.pi) / alignment,
            "loss": density * width / (2 * alignment),
            "alignment": alignment,
            "residual": residual,
        }
    law = _with_exponents(curves, decay, effective[-1])
    if effective[-1] * eps > 0.1 * sgd.gain * root * sgd.schedule(alpha[-1]) > 0:
        note = "The gradients have fallen near eps, where Adam turns into SGD: no exponent holds."
        return replace(law, exponents={}, notes=[note])
    return law


def _with_exponents(curves: dict[str, Floats], decay: float, effective: float) -> Law:
    """The exponents are those of the regime that the curves end in."""
    noisy = decay < _GROWING and curves["residual"][-1] > 1
    growth = 0.5 - decay if noisy else 0.4 * (1 - decay)
    law = power_law(curves, decay, growth, (6 * decay - 1) / (3 if noisy else 5))
    exponents = law.exponents | ({"loss": -1 / 6 - decay} if noisy else {})
    note = f"Adam ends at the effective rate {effective:.3g}, which "
    if decay < _GROWING:
        side = "far above" if noisy else "far below"
        note += f"grows without end. The exponents are those for a residual {side} one; the curves "
        note += "pass slowly from the one regime to the other."
    else:
        note += "no longer grows."
    return replace(
        law, name=f"{law.name} under Adam", exponents=exponents, notes=[*law.notes, note]
    )
