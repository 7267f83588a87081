"""Preconditioned L-BFGS for a head, which carries its history from one penalty to the next.

This is whitening as a means: it changes how soon the optimum is found, and not where it is.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices
from sgdcurves.heads.loss import Rows, loss_and_gradient, probabilities

_MEMORY, _BYTES_OF_MEMORY = 12, 1e9
_MOST_STEPS, _MOST_TRIES = 1000, 12
_STEPS_PER_CURVATURE = 10
_NEGLIGIBLE_LOSS = 1e-4  # of the blind loss; without it, separable rows would never be done

_AXES, _SAMPLE, _SAMPLE_IF_RARE = 48, 1500, 450
_MOST_COUPLED_CLASSES = 200

_FEWEST_CONTROLS, _CONTROLS_PER_CASE = 800, 4
_SAMPLING_NOISE = 6e-3  # a share of the objective; a smaller gain on the sample means nothing


class Curvature:
    """(a matrix over classes) ⊗ (a covariance of rows) + the penalty, from a sample of the rows.

    The covariance is kept on the leading principal axes, and taken as flat beyond them.

    Attributes:
        variance: That of the rows, summed over the columns.
        faint_variance: That of an ordinary direction, away from the leading ones.
    """

    def __init__(self, rows: Rows, bias: bool) -> None:
        self._has_bias = bias
        self._class_axes: Floats | None = None
        chosen, self._weights = _sample(rows)
        self._sample = sample = rows.take(chosen)
        if rows.width <= _AXES:
            axes = np.eye(rows.width, dtype=np.float32)
        else:
            axes = np.random.default_rng(0).standard_normal((rows.width, _AXES), np.float32)
            for _ in range(2):
                axes = np.linalg.qr(sample.T @ (sample @ axes)).Q
        self._axes, self._inside = axes.astype(np.float64), (sample @ axes).astype(np.float64)
        lengths = np.einsum("ij,ij->i", sample, sample).astype(np.float64)
        self._outside = np.maximum(lengths - np.square(self._inside).sum(axis=1), 0)
        self.variance = float(np.average(lengths, weights=self._weights)) or 1.0
        self.faint_variance = float(
            self._outside.mean() / (rows.width - _AXES)
            if rows.width > _AXES
            else np.median(np.linalg.eigvalsh(self._inside.T @ self._inside)) / len(sample)
        )

    def measure(self, parameters: Floats, penalty: float, total_weight: float) -> None:
        """Take the curvature at these parameters, for rows that weigh this much in all."""
        chances = probabilities(self._sample, parameters).astype(np.float64)
        chances = 0.999 * chances + 0.001 / len(chances)  # a sample can miss all the hard rows
        weights = self._weights * (total_weight / self._weights.sum())
        if len(chances) <= _MOST_COUPLED_CLASSES:
            classes = np.diag(chances @ weights) - (chances * weights) @ chances.T
            strengths, self._class_axes = np.linalg.eigh(classes)
            strengths[0] = strengths[-1]  # adding one number to every logit changes nothing
        else:
            strengths = (chances * (1 - chances)) @ weights
        shares = weights * (1 - np.square(chances).sum(axis=0))
        shares /= shares.sum()
        self._centre = self._has_bias * np.float64(1) * (shares.astype(np.float32) @ self._sample)
        centred = self._inside - self._centre @ self._axes
        variances, turn = np.linalg.eigh((centred.T * shares) @ centred)
        rest = shares @ self._outside / max(1, len(self._axes) - len(variances))
        # The directions beyond range from this mean up to the last axis's variance.
        rest = max(rest, np.sqrt(rest * max(variances[0], 0)))
        self._turned = self._axes @ turn
        self._beyond = 1 / (strengths[:, None] * rest + penalty)
        self._within = 1 / (np.outer(strengths, np.maximum(variances, 0)) + penalty) - self._beyond
        self._bias = self._has_bias / strengths

    def solve(self, gradient: Floats) -> Floats:
        """The inverse of the curvature, times a gradient."""
        if self._class_axes is not None:
            gradient = self._class_axes.T @ gradient
        # About the centre of the hard rows, the bias is independent of the weights.
        slopes, step = gradient[:, :-1] - gradient[:, -1:] * self._centre, np.empty_like(gradient)
        step[:, :-1] = (slopes @ self._turned * self._within) @ self._turned.T
        step[:, :-1] += slopes * self._beyond
        step[:, -1] = gradient[:, -1] * self._bias - step[:, :-1] @ self._centre
        return step if self._class_axes is None else self._class_axes @ step


class LBFGS:
    """Minimises the summed loss of some rows + penalty/2 × the squared weights.

    Attributes:
        parameters: The best so far: a row for each class, the bias last.
        converged: Whether the last `minimise` ended before its limit of steps.
    """

    _loss: float
    _gradient: Floats

    def __init__(self, parts: Sequence[Rows], curvature: Curvature, start: Floats) -> None:
        self._curvature, self.parameters = curvature, start
        self._weight = sum(float(part.weights.sum()) for part in parts)
        memory = int(np.clip(_BYTES_OF_MEMORY / (2 * start.nbytes), 3, _MEMORY))
        # Steps, and the changes of the gradient along them, without the penalty's part.
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=memory)
        shares = sum(np.bincount(part.labels, part.weights, len(start)) for part in parts)
        self._blind_loss = float(special.entr(shares / self._weight).sum() * self._weight)
        self.converged = True
        self._use(parts)

    @property
    def unexplained(self) -> float:
        """The loss, over that of a head which knows only the shares of the classes."""
        return self._loss / self._blind_loss

    def minimise(self, penalty: float, tolerance: float) -> Floats:
        """Stop when a step is expected to gain less than `tolerance` of the objective."""
        decay = np.append(np.full(self.parameters.shape[1] - 1, penalty), 0)
        pairs = deque(((s, y + decay * s) for s, y in self._history), self._history.maxlen)
        value = self._loss + np.vdot(self.parameters, decay * self.parameters) / 2
        self.converged = True
        for count in range(_MOST_STEPS):
            # The first steps from nothing change the curvature most.
            if count % _STEPS_PER_CURVATURE == 0 or count == len(pairs) == 3:
                self._curvature.measure(self.parameters, penalty, self._weight)
            gradient = self._gradient + decay * self.parameters
            step = -self._newton_step(gradient, pairs)
            slope = np.vdot(gradient, step)
            scale = value + _NEGLIGIBLE_LOSS * self._blind_loss
            if -slope / 2 <= tolerance * scale and (count > 1 or slope >= 0):
                return self.parameters
            for _ in range(_MOST_TRIES):
                trial = self.parameters + step
                loss, trial_gradient = self._evaluate(trial)
                rise = loss + np.vdot(trial, decay * trial) / 2 - value
                if rise <= 1e-4 * slope:
                    break
                if -slope < 1e-6 * scale:  # single precision shows no smaller gain
                    return self.parameters
                shrink = np.clip(slope / (2 * (slope - rise)), 0.05, 0.5)
                step, slope = shrink * step, shrink * slope
            else:
                break
            change = trial_gradient - self._gradient
            if np.vdot(step, change) > 0:
                self._history.append((step, change))
                pairs.append((step, change + decay * step))
            self.parameters, self._loss, self._gradient = trial, loss, trial_gradient
            value += rise
        self.converged = False
        return self.parameters

    def _use(self, parts: Sequence[Rows]) -> None:
        self._parts = parts
        self._loss, self._gradient = self._evaluate(self.parameters)

    def _evaluate(self, parameters: Floats) -> tuple[float, Floats]:
        losses, gradients = zip(
            *(loss_and_gradient(p, parameters) for p in self._parts), strict=True
        )
        return sum(losses), sum(gradients[1:], gradients[0])

    def _newton_step(self, gradient: Floats, pairs: deque[tuple[Floats, Floats]]) -> Floats:
        """The two-loop recursion (Nocedal and Wright, Algorithm 7.4), around the curvature."""
        rest, terms = gradient.copy(), []
        for step, change in reversed(pairs):
            bend = np.vdot(step, change)
            terms.append((step, change, bend, share := np.vdot(step, rest) / bend))
            rest -= share * change
        result = self._curvature.solve(rest)
        if terms:
            _, change, bend, _ = terms[0]
            result *= bend / np.vdot(change, self._curvature.solve(change))
        for step, change, bend, share in reversed(terms):
            result += (share - np.vdot(change, result) / bend) * step
        return result


class CaseControl(LBFGS):
    """Where one class has nearly all the rows, most of them are easy and add almost nothing.

    Each penalty is minimised on the rare rows and a weighted sample of the rest, which favours
    those that the last head found hard (local case-control sampling; Fithian and Hastie, 2014).
    """

    def __init__(self, parts: Sequence[Rows], curvature: Curvature, start: Floats) -> None:
        self._whole = parts
        sizes = sum(np.bincount(part.labels, minlength=len(start)) for part in parts)
        self._common, self._controls = int(np.argmax(sizes)), _controls(sizes)
        super().__init__(parts, curvature, start)
        self._sampled_at = start

    @staticmethod
    def pays(labels: Indices) -> bool:
        return _controls(np.bincount(labels)) < len(labels) / 4

    def minimise(self, penalty: float, tolerance: float) -> Floats:
        if self._sampled_at is not self.parameters:
            self._use(self._whole)
        return super().minimise(penalty, max(tolerance, _SAMPLING_NOISE))

    def finish(self, penalty: float, tolerance: float) -> Floats:
        """Go on with all the rows, to their own optimum."""
        super()._use(self._whole)
        return super().minimise(penalty, tolerance)

    def _use(self, parts: Sequence[Rows]) -> None:
        rare = np.concatenate([part.labels != self._common for part in parts])
        hard = np.ones(len(rare), np.float32)
        if self.parameters[:, :-1].any():  # or else all rows are equally hard
            blocks = (block for part in parts for _, block in part.blocks())
            hard -= np.concatenate(
                [probabilities(b, self.parameters)[self._common] for b in blocks]
            )
        hard = np.sqrt(hard + 1e-6) * ~rare
        chances = np.minimum(rare + self._controls * hard / hard.sum(), 1)
        chances[np.random.default_rng(0).random(len(chances)) >= chances] = 0
        pieces = np.split(chances, np.cumsum([len(part) for part in parts])[:-1])
        super()._use(
            [part.sampled(own) for part, own in zip(parts, pieces, strict=True) if own.any()]
        )


def _controls(sizes: Any) -> int:
    return max(_FEWEST_CONTROLS, _CONTROLS_PER_CASE * int(sizes.sum() - sizes.max()))


def _sample(rows: Rows) -> tuple[Indices, Floats]:
    """Some rows, and the weight that each stands for. Rare classes get more than their share."""
    sizes = np.bincount(rows.labels)[rows.labels]
    count = _SAMPLE_IF_RARE if CaseControl.pays(rows.labels) else _SAMPLE
    chances = np.minimum(1, count * sizes**-0.5 / np.sum(sizes**-0.5))
    if len(rows) <= count:
        chances[:] = 1
    chosen = np.flatnonzero(np.random.default_rng(0).random(len(rows)) < chances)
    return chosen, rows.weights[chosen] / chances[chosen] + 1e-12
