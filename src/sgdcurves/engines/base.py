"""What the driver needs of an engine."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels.rates import Rate
from sgdcurves.models.base import Measurement


class Engine(ABC):
    """A group of runs that advance together on one thread."""

    name: ClassVar[str]
    most_runs: ClassVar[int] = 1

    clocks: NDArray[np.int64]  # the examples that each run has seen; it moves while they advance
    diverged: NDArray[np.bool_]

    @abstractmethod
    def __init__(self, learner: Any, seeds: list[int]) -> None:
        """Start a run for each seed."""

    @abstractmethod
    def advance(self, rate: Rate, stop: int, halt: NDArray[np.bool_]) -> None:
        """Train up to example `stop`. Once `halt[0]` is set, return soon, in any state."""

    @abstractmethod
    def measure(self, run: int) -> Measurement:
        """The result's variables for one run."""

    @staticmethod
    @abstractmethod
    def size_in_bytes(learner: Any) -> int:
        """About how much memory a group takes."""

    @staticmethod
    @abstractmethod
    def nanoseconds(learner: Any, alpha: Floats) -> Floats:
        """About what one run pays for an example at these times."""

    @staticmethod
    def objection(learner: Any) -> str | None:
        """Why this engine cannot train the learner, if it cannot."""
        return None
