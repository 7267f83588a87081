"""A run's learning rate as a table of points, linear between them."""

from typing import NamedTuple

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError

_STEADY = 1e-3  # rates this close are one rate, as rounded by a logger
_FINENESS, _MOST_BENDS = 0.02, 600
SMALLEST, LARGEST = 1e-30, 1e30


class Rates(NamedTuple):
    """The rate `lr[i]` at `step[i]`. The steps rise."""

    step: Floats
    lr: Floats

    def __call__(self, step: Floats | float) -> Floats:
        return np.asarray(np.interp(step, self.step, self.lr))

    def summed(self, step: Floats) -> Floats:
        """H, the integral of the rate from the first point (Kühn et al., Eq. 18)."""
        before = np.searchsorted(self.step, step, side="right") - 1
        rest = (step - self.step[before]) * (self.lr[before] + self(step)) / 2
        return running_sum(self.step, self.lr)[before] + rest

    def up_to(self, step: float) -> "Rates":
        steps = np.append(self.step[self.step < step], step)
        return Rates(steps, self(steps))

    def then(self, later: "Rates") -> "Rates":
        """These rates, and past their end the later ones."""
        after = later.step > self.step[-1]
        return Rates(np.append(self.step, later.step[after]), np.append(self.lr, later.lr[after]))

    @property
    def top(self) -> int:
        """The index at which the first rise ends."""
        highest = np.maximum.accumulate(self.lr)
        fallen = np.flatnonzero(self.lr < highest / 2)
        peak = highest[fallen[0] if fallen.size else -1]
        return int(np.argmax(self.lr >= peak * (1 - _STEADY)))

    @property
    def warmup(self) -> float:
        """The length of the linear warm-up that loses as much summed rate as the first rise."""
        top = self.top
        summed = running_sum(self.step, self.lr)[top]
        return 2 * float(self.step[top] - summed / self.lr[top]) if top else 0.0

    @property
    def is_constant(self) -> bool:
        """Whether the rate stays put, after any warm-up in the first half of the run."""
        top = self.top
        early = top == 0 or self.step[top] <= self.step[-1] / 2
        return bool(early and np.ptp(self.lr[top:]) <= 2 * _STEADY * self.lr[top])

    @property
    def shows_warmup(self) -> bool:
        return bool(self.lr[0] < 0.9 * self.lr[self.top])

    def from_start(self, warmup: float) -> "Rates":
        """The rates from step 0, with a linear warm-up, but not on top of one that they show."""
        warmup = min(warmup, self.step[0]) if self.shows_warmup else warmup
        steps = np.union1d(self.step, [0.0, warmup])
        return Rates(steps, self(steps) * (np.minimum(steps / warmup, 1) if warmup else 1))

    def change(self, step: Floats) -> Floats:
        """How far the root of the rate, as a share of its peak, has moved up and down so far."""
        root = np.sqrt(self.lr / max(self.lr.max(), 1e-300))
        return np.interp(step, self.step, np.append(0, np.cumsum(np.abs(np.diff(root)))))

    def grid(self, wanted: Floats) -> Floats:
        """`wanted`, and enough other steps to follow the rate from one to the next.

        Between neighbours the root of the rate moves by 2% of its peak at most, unless it swings
        more than 12 times over its whole range.
        """
        rates = self.up_to(float(wanted[-1]))
        change = rates.change(rates.step)
        levels = np.arange(0, change[-1], max(_FINENESS, change[-1] / _MOST_BENDS))
        bends = rates.step
        if bends.size > _MOST_BENDS:
            crossed = np.searchsorted(change, levels, side="right")
            even = np.linspace(0, bends.size - 1, _MOST_BENDS // 4).astype(int)
            bends = bends[np.concatenate([crossed - 1, crossed, even])]
        # The summed rate stalls as the rate nears zero, so the last stretch needs finer steps.
        stops = np.flatnonzero(rates.lr[1:] < rates.lr[:-1] / 4)[: _MOST_BENDS // 10]
        near = rates.step[stops + 1] - np.outer(0.5 ** np.arange(1, 9), np.diff(rates.step)[stops])
        parts = wanted, bends, np.interp(levels, change, rates.step), near.ravel()
        return np.unique(np.concatenate(parts))


def running_sum(step: Floats, lr: Floats) -> Floats:
    """The integral up to each step, along the last axis."""
    areas = np.diff(step) * (lr[..., 1:] + lr[..., :-1]) / 2
    return np.concatenate([np.zeros_like(lr[..., :1]), np.cumsum(areas, axis=-1)], axis=-1)


def checked_rates(rates: Rates, what: str, fix: str) -> Rates:
    for index in np.flatnonzero(~((rates.lr >= 0) & (rates.lr <= LARGEST))):
        kind = "negative" if rates.lr[index] < 0 else "not a usable number"
        raise InputError(
            f"{what} is {kind} at step {rates.step[index]:g} ({rates.lr[index]:g}); {fix}"
        )
    if rates.lr.max() < SMALLEST:
        raise InputError(f"{what} is zero throughout, so nothing is learned; {fix}")
    return rates
