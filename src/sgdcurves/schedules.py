"""Learning-rate schedules: callables of α that know their integral and their breakpoints.

Rates are in the papers' units. Every schedule holds its last value past its end.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError

__all__ = ["Schedule", "cosine", "linear", "power", "steps", "table"]

MAX_RATE = 1e15


class Piece(NamedTuple):
    """A stretch start ≤ α < end on which the rate is smooth and monotone.

    With x = (α − start)/scale, the rate of a "line" is lr + change·x, that of a "power" is
    lr·(1 + x)^(−change), and that of a "cosine" is lr·cos²(πx/2).
    """

    start: float
    end: float
    shape: Literal["line", "power", "cosine"]
    lr: float
    scale: float = 1.0
    change: float = 0.0

    def rate(self, alpha: Any) -> Any:
        """The rate at `alpha`. At `end` it is the limit from the left."""
        x = (alpha - self.start) / self.scale
        if self.shape == "power":
            return self.lr * (1 + x) ** -self.change
        if self.shape == "cosine":
            return self.lr * np.sin(np.pi / 2 * (1 - x)) ** 2
        return np.maximum(self.lr + self.change * x, 0.0)

    def integral(self, alpha: Any) -> Any:
        """The integral of the rate from `start` to `alpha`."""
        x = (alpha - self.start) / self.scale
        if self.shape == "power":
            growth, log = 1 - self.change, np.log1p(x)
            return self.lr * self.scale * (np.expm1(growth * log) / growth if growth else log)
        if self.shape == "cosine":
            return self.lr * self.scale * (x + np.sin(np.pi * x) / np.pi) / 2
        return self.scale * x * (self.lr + self.change * x / 2)


class Schedule(ABC):
    """The learning rate η as a function of α. Build one with the functions of this module."""

    _kind: ClassVar[str]

    @abstractmethod
    def _cut(self) -> Iterator[Piece]:
        """The pieces, in order, from α = 0 to infinity."""

    def __call__(self, alpha: ArrayLike) -> Any:
        """η at `alpha`: a float for a number, an array for an array."""
        alpha = np.asarray(alpha, dtype=np.float64)
        rates = np.empty(alpha.shape)
        for index, inside in self._locate(alpha):
            rates[inside] = self._pieces[index].rate(alpha[inside])
        return rates if rates.ndim else float(rates)

    def integral(self, alpha: ArrayLike) -> Any:
        """H(α), the exact integral of η from 0 to `alpha` (Kühn et al., Eq. 18)."""
        alpha = np.asarray(alpha, dtype=np.float64)
        before = np.cumsum([0.0, *(piece.integral(piece.end) for piece in self._pieces[:-1])])
        totals = np.empty(alpha.shape)
        for index, inside in self._locate(alpha):
            totals[inside] = before[index] + self._pieces[index].integral(alpha[inside])
        return totals if totals.ndim else float(totals)

    @cached_property
    def breakpoints(self) -> tuple[float, ...]:
        """The times α > 0 at which the rate jumps or bends."""
        return tuple(piece.start for piece in self._pieces[1:])

    @cached_property
    def _pieces(self) -> tuple[Piece, ...]:
        return tuple(self._cut())

    def _locate(self, alpha: Floats) -> Iterator[tuple[int, NDArray[np.bool_]]]:
        if not np.all(alpha >= 0):
            raise InputError("a schedule is defined only for alpha of zero or more")
        indices = np.searchsorted(self.breakpoints, alpha, side="right")
        for index in np.unique(indices):
            yield int(index), indices == index


@dataclass(frozen=True)
class Constant(Schedule):
    _kind = "constant"
    lr: float

    def _cut(self) -> Iterator[Piece]:
        yield Piece(0.0, np.inf, "line", self.lr)


@dataclass(frozen=True)
class Power(Schedule):
    _kind = "power"
    lr: float
    scale: float
    exponent: float

    def _cut(self) -> Iterator[Piece]:
        if self.exponent == 0:
            yield Piece(0.0, np.inf, "line", self.lr)
        else:
            yield Piece(0.0, np.inf, "power", self.lr, self.scale, self.exponent)


@dataclass(frozen=True)
class Linear(Schedule):
    _kind = "linear"
    lr: float
    until: float

    def _cut(self) -> Iterator[Piece]:
        yield Piece(0.0, self.until, "line", self.lr, self.until, -self.lr)
        yield Piece(self.until, np.inf, "line", 0.0)


@dataclass(frozen=True)
class Cosine(Schedule):
    _kind = "cosine"
    lr: float
    until: float

    def _cut(self) -> Iterator[Piece]:
        yield Piece(0.0, self.until, "cosine", self.lr, self.until)
        yield Piece(self.until, np.inf, "line", 0.0)


@dataclass(frozen=True)
class Table(Schedule):
    _kind = "table"
    alpha: tuple[float, ...]
    lr: tuple[float, ...]

    def _cut(self) -> Iterator[Piece]:
        if self.alpha[0] > 0:
            yield Piece(0.0, self.alpha[0], "line", self.lr[0])
        for i in range(len(self.alpha) - 1):
            start, end = self.alpha[i : i + 2]
            yield Piece(start, end, "line", self.lr[i], end - start, self.lr[i + 1] - self.lr[i])
        yield Piece(self.alpha[-1], np.inf, "line", self.lr[-1])


@dataclass(frozen=True)
class Steps(Schedule):
    _kind = "steps"
    alpha: tuple[float, ...]
    lr: tuple[float, ...]

    def _cut(self) -> Iterator[Piece]:
        edges = (0.0, *self.alpha[1:], np.inf)
        for i, lr in enumerate(self.lr):
            yield Piece(edges[i], edges[i + 1], "line", lr)


def power(lr: float, scale: float, exponent: float) -> Schedule:
    """η = lr·(1 + α/scale)^(−exponent): Eq. 67 of Kühn et al., with η0, α0 and γ in that order."""
    return Power(
        checked_rate(lr),
        checks.number("scale", scale, positive=True),
        checks.number("exponent", exponent, most=100),
    )


def linear(lr: float, until: float) -> Schedule:
    """A straight line from `lr` at α = 0 to zero at `until`."""
    return Linear(checked_rate(lr), checks.number("until", until, positive=True))


def cosine(lr: float, until: float) -> Schedule:
    """Half a cosine wave from `lr` at α = 0 to zero at `until`."""
    return Cosine(checked_rate(lr), checks.number("until", until, positive=True))


def table(alpha: ArrayLike, lr: ArrayLike) -> Schedule:
    """Straight lines through the points (alpha[i], lr[i]); lr[0] holds before the first."""
    return Table(*_checked_points(alpha, lr))


def steps(alpha: ArrayLike, lr: ArrayLike) -> Schedule:
    """The rate lr[i] from alpha[i] on; lr[0] also holds before alpha[0]."""
    return Steps(*_checked_points(alpha, lr))


def checked_rate(lr: Any) -> float:
    return checks.number("lr", lr, most=MAX_RATE)


def pieces(schedule: Schedule) -> tuple[Piece, ...]:
    """The smooth stretches of a schedule, for the engines and the ODE driver."""
    return schedule._pieces


def describe(schedule: Any) -> dict[str, Any]:
    """A schedule's kind and arguments, as results record them."""
    return {"kind": schedule._kind, **asdict(schedule)}


def _checked_points(alpha: Any, lr: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    times, rates = checks.times("alpha", alpha), checks.series("lr", lr, most=MAX_RATE)
    if times.size != rates.size:
        raise InputError(f"alpha has {times.size} values but lr has {rates.size}; give one of each")
    return tuple(times.tolist()), tuple(rates.tolist())
