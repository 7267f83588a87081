"""The schedule law: the two variables of Kühn et al., with their exponents set free.

Progress follows the summed rate H (Eq. 19), and the noise Δ relaxes toward the present rate η at
a speed set by H (Eq. 75). Three relaxation rates stand in for a spectrum. With n the model's size,

    dΔ_j/dH = λ · exp(j·s) · H^(−r) · (η^m − Δ_j),  j = −1, 0, 1;  Δ is their mean
    floor = E + a·n^(−α),  P = A·n^(−β)·H^(−p),  N = B·n^γ·H^(−q)
    loss  = floor + P + N·Δ               (Eq. 60)
    error = floor + sqrt(P² + N²·Δ)       (Eq. 20, where A = 0)

Everything here is in units of the runs that were fitted, so no unit of a log matters: their peak
rate, their largest summed rate, their largest size, and the level at which that size ends. The
prior for language models is empirical, from the runs of benchmarks/schedule_law.py.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from sgdcurves.arrays import Floats


class Parameters(NamedTuple):
    """Each is a number, or a column of them to evaluate many laws at once."""

    floor: Any  # E + a
    log_progress: Any  # log A
    p: Any
    log_noise: Any  # log B
    q_over_p: Any
    r: Any
    log_relaxation: Any  # log λ
    s: Any
    m: Any
    head_start: Any  # added to H, for what the first steps did otherwise than the law says
    # These act only across sizes, and every prior has these means and standard deviations.
    size_share: Any = (0.3, 0.2)  # a / (E + a)
    alpha: Any = (0.3, 0.1)
    beta: Any = (0, 0.2)
    gamma: Any = (0, 0.15)


class Trajectory(NamedTuple):
    """A run's rate and its sum on a fine grid, and the places on it where values are wanted."""

    rate: Floats
    summed: Floats
    wanted: Any
    size: float = 1.0


class State(NamedTuple):
    """H, Δ and n."""

    summed: Floats
    noise: Floats
    size: Any


class Parts(NamedTuple):
    """They add up to the value. `noise` is what would go if Δ fell to zero."""

    floor: Floats
    progress: Floats
    noise: Floats

    @property
    def total(self) -> Floats:
        return self.floor + self.progress + self.noise


def state(law: Parameters, run: Trajectory, earliest: float = 1e-12) -> State:
    """The law diverges at H = 0, so H counts as `earliest` at least."""
    summed = run.summed[..., run.wanted]
    summed = np.maximum(np.maximum(summed + law.head_start, summed / 4), earliest)
    dynamics = law.log_relaxation, law.r, law.s, law.m
    if np.ndim(law.r) == 0:
        return State(summed, _relaxed(run, *dynamics)[..., run.wanted], run.size)
    # Δ is the costly part, and most rows of a Jacobian share it with the first.
    moved = np.any([column[:, 0] != column[0, 0] for column in dynamics], axis=0)
    rows = np.append(0, np.flatnonzero(moved))
    noise = _relaxed(run, *(column[rows] for column in dynamics))[..., run.wanted]
    return State(summed, noise[np.cumsum(moved) * moved], run.size)


def parts(law: Parameters, at: State, is_error: bool) -> Parts:
    log_summed, log_size = np.log(at.summed), np.log(at.size)
    floor = law.floor * (1 + law.size_share * np.expm1(-law.alpha * log_size))
    progress = np.exp(law.log_progress - law.beta * log_size - law.p * log_summed)
    scale = np.exp(law.log_noise + law.gamma * log_size - law.q_over_p * law.p * log_summed)
    if is_error:
        noise = np.hypot(progress, scale * np.sqrt(at.noise)) - progress
    else:
        noise = scale * at.noise
    return Parts(floor + np.zeros_like(progress), progress, noise)


def _relaxed(run: Trajectory, log_relaxation: Any, r: Any, s: Any, m: Any) -> Floats:
    """Δ at every point. Each step is exact where η^m is linear in H^(1 − r)."""
    clock = np.exp(log_relaxation) * run.summed ** (1 - r) / (1 - r)
    speeds = np.exp(np.multiply.outer([-1, 0, 1], s * np.ones_like(clock[..., :1])))
    lifetimes = np.maximum(speeds * np.diff(clock), 1e-300)
    target = run.rate**m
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


_ZEROS = Parameters._make([0] * len(Parameters._fields))


class Prior(NamedTuple):
    """A normal distribution.

    Attributes:
        moments: A mean and a standard deviation for each parameter.
        with_progress: The slope of each mean against log A, where that lies below its own mean.
    """

    name: str
    weight: float
    moments: Parameters
    with_progress: Parameters = _ZEROS


LIMITS = Parameters(
    floor=(0, 3),
    log_progress=(-14, 5),
    p=(0.02, 4),
    log_noise=(-14, 8),
    q_over_p=(-1, 3),
    r=(-0.5, 0.9),
    log_relaxation=(-3, 12),
    s=(0, 5),
    m=(0.2, 2.5),
    head_start=(-1, 1),
    size_share=(0, 1),
    alpha=(0.02, 2),
    beta=(-2, 2),
    gamma=(-2, 2),
)

_LANGUAGE_MODELS = Prior(
    "language models",
    0.8,
    Parameters(
        floor=(0.85, 0.2),
        log_progress=(log(0.085), 0.9),
        p=(0.47, 0.12),
        log_noise=(log(0.085), 0.3),
        q_over_p=(0.07, 0.15),
        r=(0.55, 0.1),
        log_relaxation=(log(62), 0.6),
        s=(2.2, 0.4),
        m=(0.64, 0.09),
        head_start=(0, 0.01),
    ),
    # Little progress is left after a long run or at a high rate. There the noise is larger,
    # relaxes sooner, and yields less to a first fall of the rate.
    _ZEROS._replace(log_noise=-0.45, q_over_p=0.17, log_relaxation=-1.0, m=0.15),
)
_PAPER = Parameters(
    floor=(0, 0.005),
    log_progress=(0, 1.0),
    p=(1 / 3, 0.03),
    log_noise=(log(0.12), 1.0),
    q_over_p=(1, 0.1),
    r=(1 / 3, 0.05),
    log_relaxation=(log(300), 1.5),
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
    log_relaxation=(log(50), 1.5),
    s=(1.5, 1.0),
    m=(0.85, 0.3),
    head_start=(0, 0.02),
)

# The widest comes first: it measures how well the law can fit at all.
FOR_LOSSES = (
    Prior("any curve", 0.1, _ANY),
    _LANGUAGE_MODELS,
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
