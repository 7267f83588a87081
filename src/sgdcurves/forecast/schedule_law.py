"""The schedule law: the two variables of Kühn et al., with their exponents set free.

Progress follows the summed rate H (Eq. 19), and the noise Δ relaxes toward the present rate η at
a pace set by H (Eq. 75). Three paces stand in for a spectrum:

    dΔ_j/dH = λ · exp(j·s) · H^(−r) · (η^m − Δ_j),  j = −1, 0, 1;  Δ is their mean
    loss  = floor + A·H^(−p) + B·H^(−q)·Δ                 (Eq. 60)
    error = floor + sqrt((A·H^(−p))² + (B·H^(−q))²·Δ)     (Eq. 20, where A = 0)

Here η, H and the value are in units of the runs that were fitted, so no unit of a log matters.

The unit of value is the level at which the runs end, that of rate is their peak, and that of the
summed rate is its largest. The numbers for networks were set on the tuning runs of
benchmarks/schedule_law.py, and on no others.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from sgdcurves.arrays import Floats


class Parameters(NamedTuple):
    """Each is a number, or a column of them to evaluate many laws at once."""

    floor: Any
    log_progress: Any  # log A
    p: Any
    log_noise: Any  # log B
    q_over_p: Any
    r: Any
    log_pace: Any  # log λ
    s: Any
    m: Any
    head_start: Any  # added to H, for what the first steps did otherwise than the law says


class Course(NamedTuple):
    """The rate and its sum along a fine grid, and the places on it where values are wanted."""

    rate: Floats
    summed: Floats
    wanted: Any


class Parts(NamedTuple):
    """They add up to the value. `noise` is what would go if Δ fell to zero."""

    floor: Floats
    progress: Floats
    noise: Floats

    @property
    def total(self) -> Floats:
        return self.floor + self.progress + self.noise


class State(NamedTuple):
    """The two variables, H and Δ."""

    summed: Floats
    residual: Floats


def state(law: Parameters, course: Course, earliest: float = 1e-12) -> State:
    """The law diverges at H = 0, so H counts as `earliest` at least."""
    summed = course.summed[..., course.wanted]
    summed = np.maximum(np.maximum(summed + law.head_start, summed / 4), earliest)
    return State(summed, relaxed(law, course)[..., course.wanted])


def parts(law: Parameters, at: State, is_error: bool) -> Parts:
    progress = np.exp(law.log_progress) * at.summed**-law.p
    size = np.exp(law.log_noise) * at.summed ** -(law.q_over_p * law.p)
    if is_error:
        noise = np.hypot(progress, size * np.sqrt(at.residual)) - progress
    else:
        noise = size * at.residual
    return Parts(law.floor + np.zeros_like(progress), progress, noise)


def relaxed(law: Parameters, course: Course) -> Floats:
    """Δ at every point. Each step is exact where η^m is linear in H^(1 − r)."""
    clock = np.exp(law.log_pace) * course.summed ** (1 - law.r) / (1 - law.r)
    paces = np.exp(np.multiply.outer([-1, 0, 1], law.s * np.ones_like(clock[..., :1])))
    lifetimes = np.maximum(paces * np.diff(clock), 1e-300)
    target = course.rate**law.m
    lost = -np.expm1(-lifetimes)
    kept, mean_kept = 1 - lost, lost / lifetimes
    gained = target[..., 1:] * (1 - mean_kept) + target[..., :-1] * (mean_kept - kept)
    # Δ[n] = kept[n]·Δ[n − 1] + gained[n], for all n at once, by doubling the reach.
    reach = 1
    while reach < gained.shape[-1]:
        gained[..., reach:] += kept[..., reach:] * gained[..., :-reach]
        kept[..., reach:] *= kept[..., :-reach]
        reach *= 2
    mean = np.maximum(gained.mean(axis=0), 0)
    return np.concatenate([np.zeros_like(mean[..., :1]), mean], axis=-1)


class Prior(NamedTuple):
    """`beliefs` holds a mean and a standard deviation for each parameter."""

    name: str
    weight: float
    beliefs: Parameters


LIMITS = Parameters(
    floor=(0, 3),
    log_progress=(-14, 5),
    p=(0.02, 4),
    log_noise=(-14, 8),
    q_over_p=(-1, 3),
    r=(-0.5, 0.9),
    log_pace=(-3, 12),
    s=(0, 5),
    m=(0.2, 2.5),
    head_start=(-1, 1),
)

_LANGUAGE_MODELS = Parameters(
    floor=(0.8, 0.2),
    log_progress=(log(0.12), 1.0),
    p=(0.47, 0.15),
    log_noise=(log(0.085), 0.3),
    q_over_p=(0.12, 0.2),
    r=(0.55, 0.1),
    log_pace=(log(60), 0.6),
    s=(2.2, 0.4),
    m=(0.65, 0.09),
    head_start=(0, 0.01),
)
_PAPER = Parameters(
    floor=(0, 0.005),
    log_progress=(0, 1.0),
    p=(1 / 3, 0.03),
    log_noise=(log(0.12), 1.0),
    q_over_p=(1, 0.1),
    r=(1 / 3, 0.05),
    log_pace=(log(300), 1.5),
    s=(0.1, 0.3),
    m=(1, 0.1),
    head_start=(0, 0.01),
)
_ANY = Parameters(
    floor=(0.4, 0.5),
    log_progress=(log(0.3), 2.0),
    p=(0.5, 0.5),
    log_noise=(log(0.1), 1.0),
    q_over_p=(0.4, 0.5),
    r=(0.45, 0.25),
    log_pace=(log(50), 1.5),
    s=(1.5, 1.0),
    m=(0.85, 0.3),
    head_start=(0, 0.02),
)

# The widest comes first: it measures how well the law can fit at all.
FOR_LOSSES = (
    Prior("any curve", 0.1, _ANY),
    Prior("language models", 0.8, _LANGUAGE_MODELS),
    Prior("the paper's softmax", 0.1, _PAPER),
)
FOR_ERRORS = (
    Prior("any curve", 0.7, _ANY._replace(log_noise=(log(0.27), 0.65), m=(1.1, 0.4))),
    Prior(
        "the paper's softmax",
        0.3,
        _PAPER._replace(log_progress=(log(0.02), 1.0), log_noise=(0, 1.0), q_over_p=(1, 0.03)),
    ),
)
