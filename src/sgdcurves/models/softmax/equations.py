"""The softmax flow for any spectrum, labels and optimiser. docs/theory.md derives it.

Input modes of nearly equal variance λ share a bin. In a bin, a student is m·teacher plus noise of
variance v. With s² the mean variance, D = mean(λm)/s, e = m − D/s and Δ = mean(λ(e² + v)).
Isotropic inputs are one bin, with e = 0.

A state is D, each bin's e, and each bin's log v. Where the logits' common mode matters, its log v
follow those. Averaging adds all the same for the mean weights, and then for each v the log of X,
the covariance of the weights' noise with the mean's. Adam adds the log of its second moment.
"""

import math
from typing import NamedTuple

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.models.softmax.closure_table import SQUARED, Table, flow_rates
from sgdcurves.theory.spectrum import bins_of

BIN_RATIO, MOST_BINS = 1.2, 64
# A solver's trial steps may go far astray; variances are only read within e^(±150).
_LOG_RANGE = 150.0
_DIVERGED = 1e60
LEAST_VARIANCE = 1e-30  # stands for zero
# On the sphere, rescaling each student leaks O(1/dim) of the noise into the common mode.
_LEAK = 1e-9


class Modes(NamedTuple):
    variances: Floats
    weights: Floats  # each bin's part of the mean variance


def binned(spectrum: Floats | None, most: int = MOST_BINS) -> Modes:
    """Bins that keep the spectrum's first two moments."""
    if spectrum is None:
        return Modes(np.ones(1), np.ones(1))
    bins = bins_of(spectrum, BIN_RATIO, most) + 1
    first, second = (np.bincount(bins, spectrum**power)[1:] for power in (1, 2))
    return Modes(second / first, first / spectrum.size)


class Form(NamedTuple):
    """Which parts a state has, and the optimiser's fixed numbers."""

    bins: int
    noises: int  # how many v there are: the bins, or twice as many with the common mode
    average: bool
    spherical: bool
    adaptive: bool
    gain: float
    eps: float


def uniform_state(form: Form, alignment: float, lag: float, noise: float, moment: float) -> Floats:
    """A state with the same numbers in every bin."""
    noises = [noise] * form.noises
    one = [alignment, *[lag] * form.bins, *noises]
    return np.array(one + (one + noises) * form.average + [moment] * form.adaptive)


def order_parameters(modes: Modes, form: Form, states: Floats) -> tuple[Floats, Floats, Floats]:
    """D, Δ and the common mode's variance: of the weights, or of their mean if it is kept."""
    part = states[..., form.average * (1 + form.bins + form.noises) :]
    lag, noise = (
        part[..., 1 : 1 + form.bins],
        np.exp(part[..., 1 + form.bins :][..., : form.noises]),
    )
    noise = np.where(noise < 2 * LEAST_VARIANCE, 0.0, noise)
    common = noise[..., form.bins :] @ modes.weights[: form.noises - form.bins]
    return np.maximum(part[..., 0], 0.0), (lag**2 + noise[..., : form.bins]) @ modes.weights, common


@inline
def _exp(x: float) -> float:
    return math.exp(min(max(x, -_LOG_RANGE), _LOG_RANGE))


@kernel
def write_slope(
    table: Table,
    modes: Modes,
    form: Form,
    state: Floats,
    learning: float,
    noise: float,
    decay: float,
    pace: float,
    forgetting: float,
    scratch: Floats,
    out: Floats,
) -> float:
    """d(state)/dα, with η as `learning` and η² as `noise`. Returns q, the mean of g_a².

    The mean weights follow at the rate `pace`, and Adam's second moment at the rate `forgetting`.
    """
    bins, classes, first_v = form.bins, table.classes, 1 + form.bins
    variance = residual = common = 0.0
    for i in range(bins):
        variance += modes.weights[i]
        residual += modes.weights[i] * (state[1 + i] ** 2 + _exp(state[first_v + i]))
    for i in range(form.noises - bins):
        common += modes.weights[i] * _exp(state[first_v + bins + i])
    pull, stiffness, diffusion = flow_rates(table, state[0], residual, scratch)
    common_stiffness, common_diffusion = 0.0, _LEAK * diffusion * form.spherical
    if table.criterion == SQUARED:
        common_stiffness, common_diffusion = 1.0, 1 / classes + common
        if residual + common > _DIVERGED:
            stiffness = math.nan
    square = ((classes - 1) * diffusion + common_diffusion) / classes

    shrinking = learning * decay
    if form.spherical:  # the rescaling keeps Q_aa, and the last term undoes its drift by rounding
        length = (classes - 1) * (state[0] ** 2 + residual) + common
        along = (classes - 1) * (state[0] * pull - stiffness * residual) - common_stiffness * common
        shrinking = (learning * along + noise * classes * square / 2) / length
        shrinking += (learning + noise) * (length / classes - 1)
    size, growth, mean = math.sqrt(variance), 0.0, first_v + form.noises
    for j in range(form.noises):
        i, centred = j % bins, j < bins
        mode, log_v, scale = modes.variances[i], state[first_v + j], 1.0
        if form.adaptive:
            scale = 1 / (math.sqrt(mode * form.gain * _exp(state[-1])) + form.eps)
        if centred:
            out[1 + i] = learning * scale * mode * (pull / size - stiffness * state[1 + i])
            growth += modes.weights[i] * out[1 + i] / size
        relaxation = learning * scale * mode * (stiffness if centred else common_stiffness)
        stirring = noise * scale**2 * mode * (diffusion if centred else common_diffusion)
        out[first_v + j] = stirring * _exp(-log_v) - 2 * (relaxation + shrinking)
        if form.average:
            log_x, place = state[2 * mean + j], mean + first_v + j
            out[place] = 2 * pace * (_exp(log_x - state[place]) - 1)
            out[2 * mean + j] = pace * (_exp(log_v - log_x) - 1) - relaxation - shrinking
    out[0] = growth - shrinking * state[0]
    for i in range(1, first_v):
        out[i] = (out[i] - growth / size - shrinking * state[i]) * (bins > 1)
    for i in range(first_v * form.average):
        out[mean + i] = pace * (state[i] - state[mean + i])
    if form.adaptive:
        out[-1] = forgetting * (square * _exp(-state[-1]) - 1)
    return square
