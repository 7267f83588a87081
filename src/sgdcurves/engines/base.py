"""What the driver needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sgdcurves import registry
from sgdcurves.arrays import Floats
from sgdcurves.engines.state import RunState
from sgdcurves.kernels.rates import Rate
from sgdcurves.kernels.rule import Pause
from sgdcurves.models.base import Curves, Measurement, Model, State, Trainable, stacked
from sgdcurves.units import Units

Halt = NDArray[np.bool_]  # one flag, which the compiled loops watch
Trained = TypeVar("Trained", bound=Trainable)


class Route(NamedTuple):
    """The legs ahead of a group: stretches on which each run has one smooth rate."""

    rates: Floats  # legs × runs × the numbers of a `Rate`
    stops: NDArray[np.int64]  # the clock at which each leg ends
    measured: NDArray[np.bool_]

    def part(self, first: int, end: int | None = None) -> "Route":
        return Route(self.rates[first:end], self.stops[first:end], self.measured[first:end])


class Looks(NamedTuple):
    """When to look whether a variable has crossed a value."""

    clocks: NDArray[np.int64]  # a run is seen at the end of its first batch that reaches each
    variable: str
    value: float
    sides: Floats  # −1 for each run that is below the value now, and 1 for each above


@runtime_checkable
class Samples(Protocol):
    """A learner that measures by sampling, and so can tell one side of a value more cheaply."""

    def estimate(self, seed: int, states: State, variable: str, value: float) -> Floats:
        """Numbers on the same side of the value as those of `measure_stack`."""


class Engine(ABC, Generic[Trained]):
    """A group of runs that advance together on one thread."""

    form: ClassVar[str]  # its name in the registry, and in a saved state
    name: ClassVar[str]  # as results record it
    most_runs: ClassVar[int] = 1
    note: ClassVar[str] = ""  # for the result
    rows: ClassVar[int | None] = None  # of the training set that each run draws, if it does
    tolerance: ClassVar[float | None] = None  # of an engine that iterates

    clocks: NDArray[np.int64]  # as in `RunState`; they move while the runs advance
    ended: NDArray[np.bool_]  # a run that diverges is marked here, and a marked run stands still

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if listing := registry.ENGINES.get(vars(cls).get("form", "")):
            cls.name = listing.name if listing.device == "cpu" else listing.device

    @abstractmethod
    def __init__(self, learner: Trained, seeds: list[int], states: Sequence[RunState]) -> None:
        """Take up a run for each seed. They must share their `origin`."""

    @staticmethod
    @abstractmethod
    def first_state(learner: Trained, seed: int) -> RunState:
        """A run before its first example."""

    @abstractmethod
    def advance(self, route: Route, pause: Pause, halt: Halt) -> tuple[int, list[Curves]]:
        """Go some way along the route. Returns the legs finished, and each run's points on them.

        Once `halt[0]` is set, it returns soon, and the state is then of no use.
        """

    def skim(self, route: Route, looks: Looks, halt: Halt) -> tuple[int, list[Curves]]:
        """Advance as far as the looks find nothing, if the engine can look at many states at once.

        It stops short of the first look, or leg's end, at which a run has crossed or diverged.
        """
        return 0, [{} for _ in self.clocks]

    @abstractmethod
    def measure(self, run: int) -> Measurement:
        """The result's variables for one run, now."""

    @abstractmethod
    def state(self, run: int) -> RunState:
        """A copy."""

    @staticmethod
    def weights(learner: Trained, state: RunState) -> dict[str, Floats]:
        """The result's variables that hold a state's explicit weights, if it has any."""
        return {}

    @staticmethod
    @abstractmethod
    def size_in_bytes(learner: Trained) -> int:
        """About how much memory a group takes."""

    @staticmethod
    @abstractmethod
    def nanoseconds(learner: Trained, alpha: Floats) -> Floats:
        """About what one run pays for an example at these times."""

    @staticmethod
    def objection(learner: Trained) -> str | None:
        """Why this engine cannot train the learner, if it cannot."""
        return None

    @classmethod
    def units_of(cls, model: Model) -> Units:
        """Those of its runs."""
        return model.units._replace(rows=cls.rows or model.units.rows)

    @classmethod
    def holdings(cls) -> str:
        """What takes up its memory, for a message."""
        rows = f"{cls.rows:,} rows for each thread and " if cls.rows else ""
        return f"the {cls.name} engine with {rows}its results"

    @staticmethod
    def find_gpu() -> None:
        """Refuse, if the engine needs a GPU and there is none."""

    @staticmethod
    def approximation(learner: Trained) -> str | None:
        """How its runs of this learner would depart from the law of explicit SGD, if they would.

        The result then says so, and under `skip=False` the engine runs only when it is named.
        """
        return None


class OneRunEngine(Engine[Trained]):
    """An engine that takes one run, a leg at a time."""

    @abstractmethod
    def train(self, rate: Rate, stop: int, pause: Pause, halt: Halt) -> None:
        """Train until the clock reaches `stop`, or the pause."""

    def advance(self, route: Route, pause: Pause, halt: Halt) -> tuple[int, list[Curves]]:
        shape, *numbers = route.rates[0, 0].tolist()
        self.train(Rate(int(shape), *numbers), int(route.stops[0]), pause, halt)
        if halt[0] or self.ended[0] or self.clocks[0] < route.stops[0]:
            return 0, [{}]
        return 1, [stacked([self.measure(0)]) if route.measured[0] else {}]
