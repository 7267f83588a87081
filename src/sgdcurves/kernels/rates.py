"""A schedule's rate at each example, inside the compiled loops."""

from typing import NamedTuple

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.memory import Pointer, load, shifted, store
from sgdcurves.kernels.vector_math import exp, log, sin_pi
from sgdcurves.kernels.vector_types import WIDTH, Lanes
from sgdcurves.schedules import Piece
from sgdcurves.units import Units

_SHAPES = ("line", "power", "cosine")
_LINE, _POWER = 0, 1


class Rate(NamedTuple):
    """A `Piece` with time counted in examples, and the rate in PyTorch's units."""

    shape: int
    origin: float
    pace: float
    size: float
    change: float
    lead: float
    ramp: float


_NUMBERS = len(Rate._fields)


def rate_of(piece: Piece, units: Units) -> Rate:
    per_alpha, divisor = units.examples_per_alpha, units.rate_divisor
    change = piece.change / divisor if piece.shape == "line" else piece.change
    pace = 1 / (piece.scale * per_alpha)
    shape, size = _SHAPES.index(piece.shape), piece.lr / divisor
    return Rate(shape, piece.start * per_alpha, pace, size, change, piece.lead, piece.ramp)


@inline
def rate_at(rates: Pointer, index: int) -> Rate:
    """One of the rates that lie side by side as numbers."""
    row = shifted(rates, index * _NUMBERS)
    return Rate(int(row[0]), row[1], row[2], row[3], row[4], row[5], row[6])


@inline
def step_sizes(rate: Rate, examples: Lanes) -> Lanes:
    """The step sizes for the examples with these numbers, counted from zero."""
    x = (examples - rate.origin) * rate.pace
    return _before_warmup(rate, x) * (rate.lead + rate.ramp * x)


@inline
def _before_warmup(rate: Rate, x: Lanes) -> Lanes:
    if rate.shape == _LINE:
        return rate.size + rate.change * x
    if rate.shape == _POWER:
        return rate.size * exp(-rate.change * log(1.0 + x))
    wave = sin_pi(0.5 - 0.5 * (x + rate.change))
    return rate.size * wave * wave


@inline
def largest_step(rate: Rate, clock: int, stop: int) -> float:
    """A bound on the step size from example `clock` to `stop`. Both its factors are monotone."""
    rising = rate.shape == _LINE and rate.change > 0
    first, last = (clock - rate.origin) * rate.pace, (stop - rate.origin) * rate.pace
    largest = _before_warmup(rate, spread(last if rising else first))
    return lane(largest, 0) * (rate.lead + rate.ramp * last)


@inline
def to_step_sizes(rate: Rate, examples: Pointer, count: int) -> None:
    """Replace the numbers of `count` examples by their step sizes."""
    for start in range(0, count, WIDTH):
        store(examples, start, step_sizes(rate, load(examples, start)))
