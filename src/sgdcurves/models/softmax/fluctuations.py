"""What one example does to the softmax's order parameters, from which their spread follows.

With r the centred residual fields, an example moves (D, Δ) by η·(g·u, 2 g·r + η|g|²)/(K − 1),
over dim. Late in training only the examples near a boundary count, so the gap between the top two
teacher fields is drawn from a mixture of a narrow and a wide exponential.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Course, Curves, stacked
from sgdcurves.models.softmax.equations import LEAST_VARIANCE
from sgdcurves.models.softmax.measure import raw_overlaps
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory.spread import Fluctuations, covariance_of, refuse_without_spread

if TYPE_CHECKING:
    from sgdcurves.models.softmax.flow import SoftmaxFlow
    from sgdcurves.models.softmax.model import Softmax

_NUMBERS, _FEWEST_EXAMPLES = 60_000, 2000


def fluctuations(
    model: "Softmax", sgd: Optimizer, flow: "SoftmaxFlow", course: Course
) -> Fluctuations:
    """A state is the flow's with its variances for their logarithms, and then the mean student's
    overlap and squared length, less their means. Those two never move.
    """
    refuse_without_spread(sgd, model.spectrum is not None, 0)
    if sgd.spherical:
        raise UnsupportedError("the softmax's spread is not known on the sphere; use simulate")
    first, classes, noises = flow.first_state(course.origin), model.classes, flow.form.noises
    is_log = np.array(
        [False, False, *[True] * noises] * (1 + sgd.average) + [True] * noises * sgd.average
    )
    examples = _Examples(model)

    def natural(states: Floats) -> Floats:
        return np.pad(np.where(is_log, np.exp(states * is_log), states), [(0, 0), (0, 2)])

    def own(state: Floats) -> Floats:
        return np.where(is_log, np.log(np.maximum(state[:-2], LEAST_VARIANCE)), state[:-2])

    def slope(time: float, lr: float, state: Floats) -> Floats:
        factors = np.where(is_log, np.maximum(state[:-2], LEAST_VARIANCE), 1.0)
        return np.append(flow.slope(time, lr, own(state)) * factors, [0, 0])

    def diffusion(time: float, lr: float, state: Floats) -> Floats:
        lr, variances = lr * sgd.gain, np.maximum(state[2 : 2 + noises], LEAST_VARIANCE)
        weights, u, fields, g = examples.at(state[0], variances)
        changes = np.zeros((len(u), state.size))
        changes[:, 0] = lr * (g[0] * u).sum(axis=1) / (classes - 1)
        for j, (r, variance) in enumerate(zip(fields, variances, strict=True)):
            count = 1 if j else classes - 1
            changes[:, 2 + j] = lr * (g[j] * (2 * r + lr * g[j])).sum(axis=1) / count
            if sgd.average:  # the mean's residual fields, given the weights' own
                mean, shared = state[4 + noises + j], state[4 + 2 * noises + j]
                rest = math.sqrt(max(mean - shared**2 / variance, 0.0)) * examples.spare[j]
                along = (g[j] * (shared / variance * r + rest)).sum(axis=1)
                changes[:, 4 + 2 * noises + j] = lr * along / count
        return covariance_of(changes, weights) / model.dim

    def scales(state: Floats) -> Floats:
        return np.append(np.where(is_log, np.abs(state[:-2]) + 1e-6, 1 + state[0]), [1, 1])

    def observe(states: Floats) -> Curves:
        found = stacked([flow.variables(own(state), course.origin) for state in states])
        if "Q" in found:
            changes = raw_overlaps(classes, 0.0, 0.0, *states[:, -2:].T)
            found |= {name: found[name] + change for name, change in changes.items()}
        return found

    # Each part of the start is a mean of dim terms. The mean weights begin as the weights.
    covariance, size = np.zeros((first.size + 2,) * 2), 2 + noises
    if model.init == "gaussian" and not course.origin:
        starts = [(0, 1 / (classes - 1)), (2, 2 / (classes - 1)), (3, 2.0)][: 1 + noises]
        for place, variance in starts:
            copies = [place, size + place, *[2 * size + place - 2] * bool(place)][
                : 1 + 2 * sgd.average
            ]
            covariance[np.ix_(copies, copies)] = variance / model.dim
        covariance[-2:, -2:] = np.diag([1.0, 2.0]) / model.dim
    return Fluctuations(
        lambda times: natural(flow.follow(course._replace(alpha=times, stop=None)).states),
        slope,
        diffusion,
        covariance,
        scales,
        lambda state: 2 * np.maximum(scales(state), 1.0),
        observe,
        has_plateaus=False,
    )


class _Examples:
    """Fixed variates, from which the examples at any state are made."""

    def __init__(self, model: "Softmax") -> None:
        self._model, classes, rng = model, model.classes, np.random.default_rng(0)
        count = max(_NUMBERS // classes, _FEWEST_EXAMPLES)
        self._others = rng.standard_normal((count, classes - 1))
        self._gaps = -np.log((np.arange(count) // 2 + 0.5) / -(-count // 2))
        residual, spare = _centred(rng.standard_normal((2, count, classes)))
        self._fields = residual, rng.standard_normal((count, 1))
        self.spare = spare, rng.standard_normal((count, 1))
        self._chances, self._anyone = rng.random((2, count, 1)), rng.integers(classes, size=count)

    def at(
        self, alignment: float, variances: Floats
    ) -> tuple[Floats, Floats, list[Floats], list[Floats]]:
        """The weights and u; and the residual fields and g, for the centred and the common mode."""
        model, classes = self._model, self._model.classes
        narrow = min(1.0, (1 + math.sqrt(variances[0])) / max(alignment, 1e-9))
        gaps = self._gaps * np.resize([1.0, narrow], self._gaps.size)
        top = self._others.max(axis=1) + gaps
        weights = np.exp(-top * top / 2) / (np.exp(-gaps) + np.exp(-gaps / narrow) / narrow)
        u = _centred(np.column_stack([top, self._others]))
        fields = [
            z * math.sqrt(variance) for z, variance in zip(self._fields, variances, strict=False)
        ]
        t, labels = alignment * u + fields[0], np.zeros(len(u), dtype=int)
        if model.temperature:
            below = special.softmax(u / model.temperature, axis=1).cumsum(axis=1)[:, :-1]
            labels = (below < self._chances[0]).sum(axis=1)
        labels = np.where(self._chances[1, :, 0] < model.label_noise, self._anyone, labels)
        hot = np.arange(classes) == labels[:, None]
        target = (1 - model.label_smoothing) * hot + model.label_smoothing / classes
        if model.criterion == "hinge":
            rivals = np.where(hot, -np.inf, t)
            best = np.arange(classes) == rivals.argmax(axis=1)[:, None]
            g = [(t[hot] < t[best] + 1)[:, None] * (target - best)]
        elif model.criterion == "squared":
            g = [_centred(target) - t, classes**-0.5 - fields[1]]
        else:
            g = [target - special.softmax(t, axis=1)]
        return weights / weights.sum(), u, fields, g


def _centred(fields: Floats) -> Floats:
    return fields - fields.mean(axis=-1, keepdims=True)
