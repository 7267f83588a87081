"""The shortest horizon at which a falling function reaches a target."""

import math
from collections.abc import Callable

SHORTEST_HORIZON, LONGEST_HORIZON = 0.1, 1e12


def shortest_horizon(
    value_at: Callable[[float], float],
    target: float,
    start: tuple[float, float],
    precision: float,
    tries: int,
) -> tuple[float, float]:
    """Secant steps on log value against log horizon, kept inside a bracket once there is one.

    `start` is a horizon and a guess at the slope there, and the answer has the same form. Its
    horizon reaches the target, unless it is the longest. The search ends when the next step would
    be under the relative `precision`, or after `tries` once the target has been reached.
    """
    (until, slope), misses = start, dict[float, float]()
    while True:
        miss = math.log(value_at(until) / target)
        for earlier in list(misses)[-1:]:
            # A flat stretch must give a long step, but not an infinite one.
            slope = min((miss - misses[earlier]) / math.log(until / earlier), -1e-4)
        misses[until] = miss
        high = min((known for known in misses if misses[known] <= 0), default=math.inf)
        low = max((known for known in misses if misses[known] > 0 and known < high), default=0.0)
        if low == LONGEST_HORIZON:
            return low, slope
        near = high < math.inf and (
            misses[high] / slope < precision or high < (1 + precision) * low
        )
        if near or high == SHORTEST_HORIZON or (high < math.inf and len(misses) >= tries):
            return high, slope
        # Aiming a little long makes the next try likely to reach the target.
        step = min(max(-miss / slope + precision / 2, -5.0), 50.0)
        until *= math.exp(step)
        if low > 0 and high < math.inf and not low < until < high:
            until = math.sqrt(low * high)
        until = float(f"{min(max(until, SHORTEST_HORIZON), LONGEST_HORIZON):.4g}")
        if until in misses:  # which a step upward never is, so the target has been reached
            return high, slope
