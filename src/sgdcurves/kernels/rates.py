"""A schedule's rate at each example, inside the compiled loops."""

from typing import NamedTuple

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.memory import Pointer, load, store
from sgdcurves.kernels.vector_math import exp, log, sin_pi
from sgdcurves.kernels.vector_types import WIDTH, Lanes
from sgdcurves.schedules import Piece

_SHAPES = ("line", "power", "cosine")
_LINE, _POWER = 0, 1


class Rate(NamedTuple):
    """A `Piece` with time counted in examples, and the rate divided by the dimension."""

    shape: int
    origin: float
    pace: float
    size: float
    change: float


def rate_of(piece: Piece, dim: int) -> Rate:
    change = piece.change / dim if piece.shape == "line" else piece.change
    pace = 1 / (piece.scale * dim)
    return Rate(_SHAPES.index(piece.shape), piece.start * dim, pace, piece.lr / dim, change)


@inline
def step_sizes(rate: Rate, examples: Lanes) -> Lanes:
    """η/dim for the examples with these numbers, counted from zero."""
    x = (examples - rate.origin) * rate.pace
    if rate.shape == _LINE:
        return rate.size + rate.change * x
    if rate.shape == _POWER:
        return rate.size * exp(-rate.change * log(1.0 + x))
    wave = sin_pi(0.5 - 0.5 * x)
    return rate.size * wave * wave


@inline
def largest_step(rate: Rate, clock: int, stop: int) -> float:
    """The largest η/dim from example `clock` up to `stop`. A piece is monotone."""
    rising = rate.shape == _LINE and rate.change > 0
    return lane(step_sizes(rate, spread(stop if rising else clock)), 0)


@inline
def to_step_sizes(rate: Rate, examples: Pointer, count: int) -> None:
    """Replace the numbers of `count` examples by their η/dim."""
    for start in range(0, count, WIDTH):
        store(examples, start, step_sizes(rate, load(examples, start)))
