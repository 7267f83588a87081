"""What the engines and the questions need of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.optimizer import SGD

if TYPE_CHECKING:
    from sgdcurves.kernels.rule import Rule

Measurement = dict[str, Any]
Report = Callable[[float], None]

MAX_DIM = 10**12
ALL_OPTIONS = ("batch", "momentum", "weight_decay", "average")


@dataclass(frozen=True)
class Support:
    """What a model can do. The refusals, the manual's table and the tests all read this."""

    questions: dict[str, tuple[str, ...]]  # each with the options of SGD that it can handle
    engines: tuple[str, ...]


class State(NamedTuple):
    """The students, up to a rotation that fixes the teachers' orthonormal basis."""

    overlaps: Floats  # M, students × teachers
    factor: Floats  # F, a row for each student, with FFᵀ = Q − MMᵀ


class Learner(ABC):
    """A model on Gaussian inputs, as an engine sees it."""

    sgd: SGD
    dim: int
    teachers: int
    students: int
    # The rows that the overlap chain steps. The model can restore the others from them.
    free_students: int
    skips = False
    variances: Floats | None = None  # the inputs' spectrum, where they are not isotropic

    @abstractmethod
    def rule(self, seed: int) -> "Rule":
        """The compiled update. Only with a spectrum may it depend on the seed."""

    @abstractmethod
    def start(self, seed: int) -> State:
        """A run's first state, with a factor that is zero above its diagonal."""

    def explicit_start(self, seed: int) -> tuple[Floats, Floats]:
        """With a spectrum, in place of `start`: the students and teachers, times √(λ/N)."""
        raise NotImplementedError

    @abstractmethod
    def measure(self, seed: int, state: State) -> Measurement:
        """The result's variables, from all the students or from the free ones."""

    def active_students(self, alpha: Floats) -> Floats:
        """About how many students an example has changed, on average, in the time around `alpha`.

        It guides the choice of engine and the estimate of the time left, and nothing else.
        """
        return np.full(alpha.shape, float(self.students))

    def kept_share(self, alpha: Floats) -> Floats:
        """About what share of the examples is not skipped, for the same two uses."""
        return np.ones(alpha.shape)


@dataclass(frozen=True)
class Law:
    """A late-time law: its curves, how they scale, and its limits in words."""

    name: str
    curves: dict[str, Floats]
    exponents: dict[str, float]  # of α, for the curves that are powers of it
    notes: list[str] = field(default_factory=list)
    horizon: float = 1e12  # how far it is checked against the exact theory; zero for not at all


class Solution(NamedTuple):
    """The exact curves, with α first. They stop early where the flow cannot be followed."""

    curves: dict[str, Floats]
    notes: tuple[str, ...] = ()
    attributes: Mapping[str, dict[str, float]] = MappingProxyType({})  # of the variables


class Model(ABC):
    """What is learned. The methods are for the engines and questions, and are not public."""

    _support: ClassVar[Support]
    dim: int

    @property
    def _has_random_start(self) -> bool:
        """Whether the exact curves depend on the seed."""
        return False

    @property
    def _numbers_per_point(self) -> int:
        """About how many numbers one measurement holds."""
        return 10

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The model's `kind` and keywords, as results record them."""

    def _notes(self, alpha: Floats) -> list[str]:
        """What the user should know of a simulation up to these times."""
        return []

    def _learner(self, sgd: SGD, skip: bool) -> Any:
        """What the engines train: a `Learner`, or the rows of a model that has its own data."""
        raise NotImplementedError

    def _solve(self, sgd: SGD, alpha: Floats, terms: str, seed: int, report: Report) -> Solution:
        """The exact curves as dim → ∞."""
        raise NotImplementedError

    def _law(self, sgd: SGD, alpha: Floats) -> Law:
        """The late-time law. Raises `UnsupportedError` where none applies."""
        raise NotImplementedError
