"""What the noise of runs at a finite dim does to a path of overlaps: its spread, and its gaps."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory import finite_size, ode, overlap_checks
from sgdcurves.theory.finite_size import Gap, Relaxation
from sgdcurves.theory.overlap_flow import (
    Moments,
    OverlapFlow,
    Parts,
)
from sgdcurves.theory.overlap_path import MAIN, Theory, Tracer
from sgdcurves.theory.sampled_moments import SampledMoments, Signal
from sgdcurves.theory.spread import Fluctuations, covariance_of


@ode.quietly()
def at_finite_dim(
    theory: Theory, tracer: Tracer, sgd: Optimizer, first: Floats, times: Floats, states: Floats
) -> list[Gap]:
    """The times at which runs at the model's dim do not follow the path."""
    flow, begin, gaps = tracer.flow, tracer.begin, list[Gap]()
    if theory.is_given and tracer.is_special(first):
        other = tracer.nudged(first, times, theory.dim**-0.5)  # as SGD's own noise soon moves it
        points = flow.point(flow.parts(states))
        gaps += overlap_checks.on_a_ridge(times, points, other, theory.dim, begin)
    judged = np.isin(times, [*finite_size.looks(sgd, theory.dim, begin, times[-1]), times[-1]])
    judged |= np.diff(np.log(times - begin + 1e-300) // 0.5, prepend=-np.inf) > 0
    judged &= times - begin >= sgd.batch / theory.dim
    times, parts = times[judged], [flow.parts(state) for state in states[judged]]
    times, parts = np.append(begin, times), [flow.parts(first), *parts]
    adaptive, trained = "squares" in parts[0], parts[0]["theta"].size
    sampled: Any = None
    if adaptive or trained or isinstance(tracer.averages, Signal):
        sampled = SampledMoments(theory.signal, parts[0]["m"].shape[1], 2**12, 0)
    moments = sampled if isinstance(tracer.averages, Signal) else tracer.averages
    rates = [
        _relaxation(theory, flow, moments, sgd, *own) for own in zip(times, parts, strict=True)
    ]
    gaps += finite_size.long_steps(Relaxation(times, *np.transpose(rates)), sgd, theory.dim)
    if trained:
        gaps += _noisy_scalars(theory, flow, sampled, sgd, begin, times, parts)
    if adaptive:
        some = np.unique(np.linspace(0, times.size - 1, 12).astype(int))
        kurtosis = np.array([sampled.kurtosis(float(times[i]), flow.point(parts[i])) for i in some])
        gaps += finite_size.rare_gradients(times[some], kurtosis, sgd, begin)
    return gaps


def _relaxation(
    theory: Theory, flow: OverlapFlow, moments: Moments, sgd: Optimizer, time: float, parts: Parts
) -> tuple[float, float, float]:
    """One point of a `Relaxation`."""
    point, masses = flow.point(parts), theory.start.modes.masses
    found, gains = moments(time, point, False), flow.gains(parts)
    # A student with no gradient has no bound on its gain, and no response either.
    response = np.nan_to_num(found.response * gains.max(axis=0)[:, None])
    fastest = float(np.linalg.norm(response, 2))
    typical = fastest * (masses @ gains[:, 0]) / masses.sum() / gains[:, 0].max()
    if "squares" in parts:  # an adaptive step does not grow with the residual
        return fastest, typical, 0.0
    feedback = fastest * masses.sum() / gains.max() / 2
    if count := point.scalars.size:
        moved = (point._replace(scalars=point.scalars + 0.01 * axis) for axis in np.eye(count))
        stiffness = [(moments(time, one, False).push - found.push) / 0.01 for one in moved]
        fastest = max(
            fastest, theory.scalar_rate * float(np.linalg.norm(np.nan_to_num(stiffness), 2))
        )
    return fastest, typical, feedback


def _noisy_scalars(
    theory: Theory,
    flow: OverlapFlow,
    sampled: Moments,
    sgd: Optimizer,
    begin: float,
    times: Floats,
    parts: list[dict[str, Floats]],
) -> list[Gap]:
    """A gap from where the scalars' own noise, which the limit drops, rivals the weights'.

    Noise drives the weights along a direction that the loss leaves free, such as longer weights
    under a smaller second layer. That takes them there on a time of order dim.
    """
    power, mass = 1.0 if sgd.ignores_rotations else 0.5, theory.start.modes.masses.sum()
    cause = (
        f"The ODE drops the noise of the trained scalars, which at dim = {theory.dim} comes to "
        "rival that of the weights; raise dim, lower their rate or use simulate."
    )
    for i, (time, own) in enumerate(zip(times, parts, strict=True)):
        point = flow.point(own)
        found = sampled(time, point, True)
        noise = np.diag(found.noise)
        dropped = theory.scalar_rate * np.sum(found.push_square**power) / theory.dim
        # Until noise has replaced the first residual, neither noise counts.
        injected = (sgd.gain * sgd.schedule.integral(time)) ** 2 / (time or 1.0) * mass**2
        injected *= noise.sum() if sgd.ignores_rotations else sgd.batch
        if 2 * dropped > finite_size.TOLERANCE * np.sum(
            (mass * noise) ** power
        ) and injected > np.trace(point.gram):
            return [Gap(times[i - 1] if i else begin, math.inf, cause)]
    return []


def fluctuations(
    theory: Theory, tracer: Tracer, first: Floats, observed: Callable[[Floats], dict[str, Floats]]
) -> Fluctuations:
    flow, parts = tracer.flow, tracer.flow.parts(first)
    students, covariance = parts["m"].shape[1], np.zeros((first.size, first.size))
    sampled = SampledMoments(theory.signal, students, 2**14, 0)
    is_sampled = isinstance(tracer.averages, Signal)
    moments: Any = sampled if is_sampled else tracer.averages

    def rescaled(state: Floats, covariance: Floats) -> Floats:
        """On the sphere, without the part that rescaling undoes."""
        moved = [flow.packed(flow.parts(state + 1e-7 * axis)) for axis in np.eye(state.size)]
        derivative = (np.array(moved) - flow.packed(flow.parts(state))) / 1e-7
        return derivative.T @ covariance @ derivative

    def diffusion(time: float, lr: float, state: Floats) -> Floats:
        own = flow.parts(state)
        sampled(time, flow.point(own))
        sampled.retune()
        weights, *examples = sampled.last_examples()
        return (
            rescaled(state, covariance_of(flow.changes(lr, own, *examples), weights)) / theory.dim
        )

    def measures(state: Floats, of: str) -> Floats:
        point = flow.point(flow.parts(state))
        lengths = np.sqrt(np.diag(point.q)) + 1e-9
        widths = np.sqrt(np.abs(np.diag(point.gram))) + 1e-6 * lengths
        own = widths if of == "residual" else np.maximum(lengths, 1.0)
        found = {
            "m": own[:, None],
            "v": np.outer(own, own),
            "theta": own.max() + np.abs(point.scalars) * (of != "residual"),
        }
        found |= {f"mean_{name}": part for name, part in found.items()} | {"x": found["v"]}
        return flow.packed(found)

    if theory.is_random:
        # The runs scatter about the mean of the starts, where each entry is a sum over dim terms.
        centre = {"m": 0 * parts["m"], "v": np.eye(students)[None], "theta": parts["theta"]}
        centre |= {f"mean_{name}": part for name, part in centre.items()} | {"x": centre["v"]}
        first = flow.packed(centre)
        variances = flow.packed(
            {name: 0 * part for name, part in centre.items()}
            | {"m": 1 + centre["m"], "v": 1 + centre["v"]}
        )
        for i in np.flatnonzero(variances):
            # The mean starts as the weights do, after they are put on the sphere.
            moved = flow.packed(flow.parts(first + 1e-7 * np.eye(first.size)[i]))
            own = flow.parts((moved - first) / 1e-7, rescale=False)
            axis = flow.packed(own | {"mean_m": own["m"], "mean_v": own["v"], "x": own["v"]})
            covariance += variances[i] / theory.dim * np.outer(axis, axis)
    return Fluctuations(
        lambda times: tracer.follow(first, times, MAIN).states,
        partial(flow.slope, moments),
        diffusion,
        covariance,
        partial(measures, of="residual"),
        partial(measures, of="length"),
        observed,
        shift=1e-2 if is_sampled else 1e-5,
    )
