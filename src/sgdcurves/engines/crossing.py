"""Finding where a variable first crosses a value.

A run is looked at after each batch of variates at first, and then after each further 1% of its
examples. Looking changes none of its numbers. Once it has crossed, the last stretch is replayed on
the same examples, to find the very step. An excursion between two looks goes unseen.

An engine that can skim takes many looks in one compiled call, and measures them together. It goes
back to the last look that found nothing, and from there the runs are looked at one by one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves import checks
from sgdcurves.engines.base import Engine, Halt, Looks, Route
from sgdcurves.engines.state import RunState
from sgdcurves.errors import InputError
from sgdcurves.kernels.rule import BATCH, Pause
from sgdcurves.models.base import Curves, Measurement, Trainable

_SPACING = 0.01
_EVEN = round(BATCH / _SPACING)
_LOOKS = np.array(
    [*range(BATCH, _EVEN, BATCH), *(int(_EVEN * (1 + _SPACING) ** i) for i in range(3000))]
)
# What is skimmed past a crossing is taken again, so a first call takes few looks.
_FEWEST_LOOKS, _MOST_LOOKS = 32, 256


class Stop(NamedTuple):
    variable: str
    value: float

    def side(self, point: Measurement) -> float:
        """−1 below the value, 1 above it and 0 on it."""
        numbers = [name for name, value in point.items() if np.size(value) == 1]
        if self.variable not in numbers:
            cause = "is not one number" if self.variable in point else "is not a variable here"
            known = f"use {', '.join(numbers)}" if numbers else "add a metric for it"
            raise InputError(f"stop names {checks.shown(self.variable)}, which {cause}; {known}")
        return float(np.sign(np.asarray(point[self.variable]).item() - self.value))

    def note(self, crossed: int, runs: int) -> str:
        never = " For the others, stopped_at is NaN." if crossed < runs else ""
        return (
            f"{crossed} of {runs} runs stopped where {self.variable} crossed {self.value:g}, and "
            f"their later points are NaN.{never}"
        )


def checked_stop(stop: Any) -> Stop | None:
    if stop is None:
        return None
    if not (isinstance(stop, tuple | list) and len(stop) == 2 and isinstance(stop[0], str)):
        raise InputError(
            f'stop must be a variable and a value, such as ("risk", 1e-3); not {checks.shown(stop)}'
        )
    value = checks.signed_numbers("the value in stop", stop[1])
    if value.ndim:
        raise InputError("the value in stop must be one number")
    return Stop(stop[0], float(value))


def next_look(clock: int) -> int:
    return int(_looks_past(clock)[0])


def _looks_past(clock: int) -> NDArray[np.int64]:
    """Those of one fixed series of counts that lie past `clock`."""
    return _LOOKS[np.searchsorted(_LOOKS, clock, side="right") :]


class Watcher:
    """Looks at the runs of one group."""

    def __init__(
        self, stop: Stop, group: Engine[Any], learner: Trainable, seeds: list[int]
    ) -> None:
        self._stop, self._group, self._learner, self._seeds = stop, group, learner, seeds
        self._before: dict[int, RunState] = {}  # as last looked at, unless skimmed since
        self._sides = [stop.side(group.measure(run)) for run in range(len(seeds))]
        self._looks = _FEWEST_LOOKS

    def skim(self, route: Route, until: int, halt: Halt) -> tuple[int, list[Curves]] | None:
        """Advance by many looks, but not far past `until`. None if the runs need a closer look."""
        if skimmed := self._skim(route, until, halt):
            self._before = {}
        elif not self._before:
            self._before = {run: self._group.state(run) for run in range(len(self._seeds))}
        return skimmed

    def _skim(self, route: Route, until: int, halt: Halt) -> tuple[int, list[Curves]] | None:
        group, going = self._group, np.flatnonzero(~self._group.ended)
        sides, before = np.array(self._sides), group.clocks.copy()
        if not self._looks or not (np.abs(sides[going]) == 1).all():
            self._looks = _FEWEST_LOOKS
            return None
        clocks = _looks_past(int(before[going].min()))[: self._looks]
        clocks = clocks[: 1 + np.searchsorted(clocks, until)]
        done, found = group.skim(route, Looks(clocks, *self._stop, sides), halt)
        whole = group.clocks[going].min() >= clocks[-1]
        self._looks = _MOST_LOOKS if whole else 0
        return (done, found) if done or (group.clocks != before).any() else None

    def crossing(self, run: int, leg: Route, halt: Halt) -> RunState | None:
        """The run as it crossed, if it has done so on this leg since the last look."""
        before, group = self._before[run], self._group
        if self._sides[run] == 0:
            return before
        if group.clocks[run] == before.clock:
            return None
        crossed = self._before[run] = group.state(run)
        if not self._is_across(run, group.measure(run)):
            return None
        own = Route(leg.rates[:, run : run + 1].copy(), leg.stops, np.zeros(1, dtype=np.bool_))
        low, high = before.clock, crossed.clock
        while high - low > 1 and not halt[0]:
            middle, replay = (
                (low + high) // 2,
                type(group)(self._learner, [self._seeds[run]], [before]),
            )
            replay.advance(own, Pause(middle, exact=True), halt)
            if not self._is_across(run, replay.measure(0)):
                low = middle
            else:
                high, crossed = middle, replay.state(0)
        return crossed

    def _is_across(self, run: int, point: Measurement) -> bool:
        side = self._stop.side(point)
        if math.isnan(self._sides[run]):  # a metric may have no value at first
            self._sides[run] = side
        return side * self._sides[run] <= 0
