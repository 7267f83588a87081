"""Minimising a noisy, costly function of a few settings."""

from collections.abc import Callable, Sequence
from functools import cache

Point = tuple[float, ...]

_MOST_MOVES = 12


def pattern_search(
    cost: Callable[[Point], float],
    starts: Sequence[Point],
    moves: Sequence[Point],
    bounds: Sequence[tuple[float, float]],
) -> Point:
    """From the best of `starts`, take `moves` or their opposites while that helps; then halves.

    It needs no gradient, and steps this long are not led astray by small noise.
    """
    cost = cache(cost)

    def inside(point: Sequence[float]) -> Point:
        return tuple(min(max(x, low), high) for x, (low, high) in zip(point, bounds, strict=True))

    best = min(map(inside, starts), key=cost)
    for length in 1.0, 0.5:
        for _ in range(_MOST_MOVES):
            steps = ([sign * length * x for x in move] for move in moves for sign in (-1, 1))
            near = [inside([x + dx for x, dx in zip(best, step, strict=True)]) for step in steps]
            if (nearby := min([best, *near], key=cost)) == best:
                break
            best = nearby
    return best
