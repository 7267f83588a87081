"""The flow of the overlaps for any rule J += (η/√N)·g·ξ, with trained scalars θ += (η/N)·h.

M is taken in an orthonormal basis of the teachers' fields u, and W = Q − MMᵀ is the residual Gram
matrix. With the pull E[g uᵀ], the response R = E[∂g/∂t] and the noise N = E[g gᵀ],

    M' = η·pull        W' = η (RW + WRᵀ) + η² N        θ' = η E[h].

Following W rather than Q keeps its digits when it is tiny. docs/theory.md has the other options.

A state has named parts. In each bin of input modes, a student is `m` times the teachers plus a
residual of covariance `v`; isotropic inputs are one bin, with m = M and v = W. Averaging adds the
mean's own parts, and `x`, the covariance of the residual with the mean's. An adaptive optimiser
adds its second moments, `squares`: the students' E[g²] and then the scalars'.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory.ode import Limit

Parts = Mapping[str, Floats]
WEIGHTS = ("m", "v", "theta")


class Point(NamedTuple):
    """All that a rule's averages depend on. In a stack, each part has one more axis in front."""

    overlaps: Floats
    gram: Floats
    scalars: Floats

    @property
    def q(self) -> Floats:
        return self.overlaps @ self.overlaps.swapaxes(-1, -2) + self.gram


class Averages(NamedTuple):
    pull: Floats
    response: Floats
    noise: Floats
    push: Floats = np.zeros(0)  # E[h]
    push_square: Floats = np.zeros(0)


# (α, the point, whether the noise is needed) → the averages
Moments = Callable[[float, Point, bool], Averages]


class Modes(NamedTuple):
    """Bins of input modes of nearly equal variance."""

    variances: Floats
    masses: Floats  # each bin's part of the mean variance
    teachers: Floats  # and of the covariance of u, which adds up to the identity


def isotropic(teachers: int) -> Modes:
    return Modes(np.ones(1), np.ones(1), np.eye(teachers)[None])


class OverlapFlow:
    """The slope of a state that is packed in one vector, and what can be read off it."""

    def __init__(
        self, first: Parts, modes: Modes, sgd: Optimizer, limit: Limit, scalar_rate: float
    ) -> None:
        self._modes, self._sgd, self._limit, self._scalar_rate = modes, sgd, limit, scalar_rate
        assert sgd.limit is not None
        self._eps, self._places, self._size = sgd.limit.eps, {}, 0
        for name, part in first.items():
            places = np.arange(part.size).reshape(part.shape)
            if name in ("v", "mean_v"):
                places = np.minimum(places, places.swapaxes(1, 2))
            kept, places = np.unique(places, return_inverse=True)
            self._places[name] = self._size + places.reshape(part.shape)
            self._size += kept.size

    def packed(self, parts: Parts) -> Floats:
        state = np.empty(self._size)
        for name, places in self._places.items():
            state[places] = parts[name]
        return state

    def parts(self, state: Floats, rescale: bool = True) -> dict[str, Floats]:
        parts = {name: state[..., places] for name, places in self._places.items()}
        return on_sphere(parts) if self._sgd.spherical and rescale else parts

    def point(self, parts: Parts, mean: bool = False) -> Point:
        """The weights, or their mean if that is asked for and there is one."""
        prefix = "mean_" if mean and "x" in parts else ""
        m, v, scalars = (parts[prefix + name] for name in WEIGHTS)
        if m.shape[-3] == 1:
            return Point(m[..., 0, :, :], v[..., 0, :, :], scalars)
        overlaps = (m @ self._modes.teachers).sum(axis=-3)
        lag = m - overlaps[..., None, :, :]
        gram = lag @ self._modes.teachers @ lag.swapaxes(-1, -2) + v
        return Point(overlaps, gram.sum(axis=-3), scalars)

    def squares(self, found: Averages) -> Floats:
        """What an adaptive optimiser's second moments tend to. A scalar's has its mean too."""
        own = found.push_square + (self._sgd.batch - 1) * found.push**2
        return np.append(np.diag(found.noise), own)

    def slope(self, moments: Moments, alpha: float, lr: float, state: Floats) -> Floats:
        learning, noise, decay, pace = self._limit.rates(alpha, lr)
        parts, modes = self.parts(state), self._modes
        point, (m, v, scalars) = self.point(parts), (parts[name] for name in WEIGHTS)
        found = moments(alpha, point, noise > 0 or "squares" in parts)
        slopes, push, diffusion, drive = {}, found.push, found.noise, found.pull
        gains, students = modes.variances[:, None, None], m.shape[1]
        if "squares" in parts:
            squares = np.maximum(parts["squares"], 0.0) / self._sgd.batch
            roots = np.sqrt(gains * squares[:students, None]) + max(self._eps, 1e-150)
            gains, diffusion = gains / roots, diffusion / roots / roots.swapaxes(1, 2)
            push = push / (np.sqrt(squares[students:]) + max(self._eps, 1e-150))
            slopes["squares"] = (self.squares(found) - parts["squares"]) * self._forgetting(pace)
        if len(m) > 1:
            drive = drive + found.response @ (m - point.overlaps)
        response = learning * gains * found.response
        shrinking, half = learning * decay, response @ v
        of_m = learning * gains * drive
        of_v = half + half.swapaxes(1, 2)
        of_v += (noise * modes.variances * modes.masses)[:, None, None] * diffusion
        if self._sgd.spherical:
            shrinking = (m * of_m).sum(axis=2, keepdims=True) + np.diag(of_v[0])[:, None] / 2
            of_v -= (shrinking + np.swapaxes(shrinking, 1, 2)) * v
        elif decay:
            of_v -= 2 * shrinking * v
        slopes["m"], slopes["v"] = of_m - shrinking * m, of_v
        slopes["theta"] = learning * self._scalar_rate * (push - decay * scalars)
        if "x" in parts:
            x = parts["x"]
            slopes["mean_m"] = pace * (m - parts["mean_m"])
            slopes["mean_v"] = pace * (x + x.swapaxes(1, 2) - 2 * parts["mean_v"])
            slopes["mean_theta"] = pace * (scalars - parts["mean_theta"])
            slopes["x"] = pace * (v - x) + response @ x - shrinking * x
        return self.packed(slopes)

    def gains(self, parts: Parts) -> Floats:
        """For each bin and student, what turns the response into a rate of relaxation."""
        variances = self._modes.variances[:, None] * np.ones(parts["m"].shape[1])
        if "squares" not in parts:
            return variances
        squares = np.maximum(parts["squares"][: variances.shape[1]], 0.0) / self._sgd.batch
        return variances / (np.sqrt(variances * squares) + max(self._eps, 1e-150))

    def changes(
        self, lr: float, parts: Parts, u: Floats, r: Floats, g: Floats, h: Floats
    ) -> Floats:
        """dim times what each example does to an isotropic state, before any rescaling."""
        lr, found = lr * self._limit.gain, np.zeros((len(g), self._size))
        along = lr * g[:, :, None] * (r + lr / 2 * g)[:, None]
        moved = {"m": lr * g[:, :, None] * u[:, None], "v": along + along.swapaxes(1, 2)}
        moved["theta"] = lr * self._scalar_rate * h
        if "x" in parts:  # the mean's residual fields, given the weights' own
            shared = np.linalg.pinv(parts["v"][0], rcond=1e-10, hermitian=True) @ parts["x"][0]
            rest = parts["mean_v"][0] - parts["x"][0].T @ shared
            rng = np.random.default_rng(0)
            own = rng.multivariate_normal(0 * rest[0], rest, len(g), check_valid="ignore")
            moved["x"] = lr * g[:, :, None] * (r @ shared + own)[:, None]
        for name, part in moved.items():
            found[:, self._places[name].ravel()] = part.reshape(len(g), -1)
        return found

    def _forgetting(self, pace: float) -> float:
        """The pace of a moving mean with Adam's bias correction. The optimiser's age is 4/pace."""
        memory = self._limit.memory
        return -1 / (memory * math.expm1(-4 / pace / memory))

    def shortest(self, state: Floats, change: Floats) -> Floats:
        """The length that each student soon has, where that is far more than it has now."""
        now, soon = (np.diag(self.point(self.parts(x)).q) for x in (state, state + change))
        return np.sqrt(np.where(soon > 4 * now, soon, 0.0))

    def scales(self, state: Floats, shortest: Floats) -> Floats:
        """For each number, a change that would matter: the residual's size sets the overlaps'."""
        parts, scales = self.parts(state), {}
        for prefix in ("", "mean_") if "x" in parts else ("",):
            point = self.point(parts, bool(prefix))
            lengths = np.sqrt(np.abs(np.diag(point.q)))
            least = np.maximum(shortest - lengths, 1e-30)
            lengths += least
            widths, variances, _ = spread(point, 1e-15)
            widths = widths * max(variances[variances > 0].min(initial=1.0), 1e-3) ** 0.5 + least
            own = np.clip(3 * widths, 1e-7 * lengths, lengths)
            sizes = np.maximum(np.abs(point.scalars), 1.0)
            scales[prefix + "m"] = own[:, None]
            scales["x"] = scales[prefix + "v"] = np.outer(widths, widths)
            scales[prefix + "theta"] = np.clip(own.min(), 1e-7 * sizes, sizes)
        if "squares" in parts:
            scales["squares"] = np.abs(parts["squares"]) + 1e-30
        return self.packed(scales)


def spread(point: Point, floor: float) -> tuple[Floats, Floats, Floats]:
    """Each residual's length, and the variances and axes of their correlations.

    `floor` times Q is added to W. That keeps the zero variance of twins and of dead students.
    """
    gram = point.gram + floor * point.q
    widths = np.sqrt(np.abs(np.diag(gram)))
    units = np.where(widths > 0, widths, 1.0)
    variances, axes = np.linalg.eigh(np.nan_to_num(gram / units / units[:, None]))
    return widths, np.where(np.abs(variances) > 1e-14, np.abs(variances), 0.0), axes


def on_sphere(parts: Parts) -> dict[str, Floats]:
    """Isotropic students, scaled to length one."""
    m, v = parts["m"], parts["v"]
    lengths = np.sqrt((m * m).sum(axis=-1) + np.diagonal(v, axis1=-2, axis2=-1))[..., None]
    return {**parts, "m": m / lengths, "v": v / lengths / lengths.swapaxes(-1, -2)}
