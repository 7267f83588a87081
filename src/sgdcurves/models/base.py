"""What the engines and the questions need of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.kernels.rule import Rule
from sgdcurves.kernels.twins import find_twins, made_exact
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.inputs.base import Clusters
from sgdcurves.optimizer import Optimizer
from sgdcurves.optimizer.base import TRAITS
from sgdcurves.schedules import Schedule
from sgdcurves.theory.finite_size import Gap
from sgdcurves.units import Units

Measurement = dict[str, Any]
Curves = dict[str, Floats]  # each with α first

MAX_DIM = 10**12
ALL_OPTIONS = TRAITS

Report = Callable[[float], None]


@dataclass(frozen=True)
class Support:
    """What a model can do. The refusals, the manual's table and the tests all read this."""

    questions: dict[str, tuple[str, ...]]  # each with the traits of an optimiser that it can handle
    engines: tuple[str, ...] = ()  # the names of those that may run it; by default, all


class State(NamedTuple):
    """The students, up to a rotation that fixes the teachers' orthonormal basis.

    In a stack of states, each part has one more axis in front.
    """

    overlaps: Floats  # M, students × teachers
    factor: Floats  # F, a row for each student, with FFᵀ = Q − MMᵀ


class Placed(NamedTuple):
    """Students and teachers in the inputs' own coordinates, each as J/√dim."""

    students: Floats
    teachers: Floats  # orthonormal


class TrainingSet(NamedTuple):
    """What a rule is told of each row of a finite training set."""

    u: Floats  # the orthonormal teacher fields
    noise: Floats
    first_signal: Floats  # g for students at zero, which tells a classifier's label


class Form(NamedTuple):
    """A signal for a GPU: the name of its builder in `engines.cuda`, and what that takes."""

    name: str
    parts: tuple[Any, ...] = ()


class Trainable(ABC):
    """A model and its optimiser, as the engines see them."""

    takes_rows: ClassVar[bool] = False  # as its model does
    sgd: Optimizer
    dim: int
    skips = False
    may_round = True  # whether a wide model may take its products in single precision

    @property
    def units(self) -> Units:
        """Those of its model."""
        return Units(self.dim, self.dim)

    def of_seed(self, seed: int) -> "Trainable":
        """The learner of one run, if the inputs differ by seed. Its engines take one run each."""
        return self

    def expect(self, alpha: Floats, curves: Curves) -> None:  # noqa: B027
        """Take the exact curves as the guide to what a run will cost."""


class Learner(Trainable):
    """A model on Gaussian inputs. It needs only its sizes, `rule` and `measure`."""

    teachers: int
    students: int
    scalars: Floats = np.zeros(0)  # the first values of the trained numbers beside the rows
    variances: Floats | None = None  # the inputs' spectrum, where they are not isotropic
    reads_state = False
    measures_by_seed = True  # if not, the states of different runs can be measured together
    quietens = False  # whether ever fewer of its examples have a gradient
    params: Mapping[str, float] = MappingProxyType({})  # a user's, which a signal reads by name

    @property
    def free_students(self) -> int:
        """The rows that the overlap chain steps. The model can restore the others from them."""
        return self.students

    @abstractmethod
    def rule(self, seed: int) -> Rule:
        """The compiled update. Only with a spectrum may it depend on the seed."""

    def measure(self, seed: int, state: State, scalars: Floats) -> Measurement:
        """The result's variables, from all the students or from the free ones."""
        raise NotImplementedError

    def measure_stack(self, seed: int, states: State, scalars: Floats) -> Curves:
        """The same for a stack of one run's states. Write this in its place, to be quicker."""
        rows = zip(*states, scalars, strict=True)
        return stacked([self.measure(seed, State(m, f), own) for m, f, own in rows])

    def start(self, seed: int) -> State:
        """A run's first state, with a factor that is zero above its diagonal."""
        rng = numpy_generator(seed, Stream.START)
        return State(*gaussian_start(self.students, self.teachers, self.dim, rng))

    def placed(self, seed: int, state: State | None = None) -> Placed:
        """The start, or another state, in uniformly random directions."""
        rows = np.hstack(self.start(seed) if state is None else state)
        rng = numpy_generator(seed, Stream.DIRECTIONS)
        axes = orthonormal(rng.standard_normal((min(rows.shape[1], self.dim), self.dim)))
        return Placed(rows[:, : self.dim] @ axes, axes[: self.teachers])

    def with_exact_twins(self, seed: int, students: Floats) -> Floats:
        """The start in other coordinates, whose rounding must not part the students that tie."""
        return made_exact(students, find_twins(np.hstack(self.start(seed))))

    def directions(self, teachers: Floats) -> tuple[Floats, Floats]:
        """For ξ = √λ·x: the rows whose products with x are u, and those that the rule reads."""
        basis = teachers if self.variances is None else orthonormal(teachers * self.variances**0.5)
        return basis, basis

    def own_teachers(self, teachers: Floats) -> Floats:
        """The model's teachers, from orthonormal directions."""
        return teachers

    def on_training_set(
        self, seed: int, rows: TrainingSet, t: Floats, scalars: Floats
    ) -> Measurement:
        """The `train_` variables, from the students' fields on a finite training set."""
        return {}

    def tensor_form(self, seed: int) -> Form | None:
        """The signal on tensors, for one wide run on a GPU, if it has one."""
        return None

    def thread_form(self) -> Form | None:
        """The signal in a GPU's thread, where it wraps a user's function."""
        return None

    def clusters(self) -> Clusters | None:
        """The inputs' clusters, if the rule's sampler draws from some."""
        return None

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


class Scales(NamedTuple):
    """What tells how far a model at its `dim` is from the limit."""

    width: int = 1  # its classes, students or teachers
    signal: float = 1.0  # about how large g is
    spectrum: Floats | None = None


class Boundaries(NamedTuple):
    """What the analysis of a classifier's result needs to know."""

    classes: int
    gaussian: bool = False  # whether its logits are D·u + √Δ·z, trained by the cross-entropy
    noisy: bool = False  # whether its targets are known to differ from its teacher's labels
    variance: float = 1.0  # of its inputs


class Run(NamedTuple):
    """A simulated run's last state. Each pair is the students' rows, as J/√dim, and the scalars."""

    weights: tuple[Floats, Floats]
    mean: tuple[Floats, Floats]  # the weights again, unless they are averaged
    squares: tuple[Floats, Floats] | None  # an adaptive optimiser's, before its bias correction
    teachers: Floats  # orthonormal rows; none if they are the first axes


class Origin(NamedTuple):
    """Where a curve goes on from. Without `state` or `run`, `point` is all that is known."""

    alpha: float
    began: float  # the α at which this optimiser began, with no mean and no second moment
    point: dict[str, Any]  # the earlier result's variables at `alpha`
    state: Mapping[str, Floats] | None = None  # an earlier `Solution.state`
    run: Run | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether the optimiser begins here, so that only the weights carry over."""
        return self.began == self.alpha


class Course(NamedTuple):
    """One curve to solve for."""

    alpha: Floats
    terms: str = "all"
    seed: int = 0
    report: Report = lambda share: None
    origin: Origin | None = None
    stop: Callable[[dict[str, Any]], float] | None = None  # it ends where this changes sign
    spread: bool = False  # whether to add each variable's standard deviation from run to run
    checked: bool = False  # whether to find out how far runs at the model's dim follow it

    @property
    def begin(self) -> float:
        return self.origin.alpha if self.origin else 0.0

    @property
    def began(self) -> float:
        return self.origin.began if self.origin else 0.0


class Solution(NamedTuple):
    """The exact curves, with α first. They end early at a stop, or where the flow diverges."""

    curves: dict[str, Floats]
    notes: tuple[str, ...] = ()
    attributes: Mapping[str, dict[str, float]] = MappingProxyType({})  # of the variables
    # At the last α, with one shape for all seeds.
    state: Mapping[str, Floats] = MappingProxyType({})
    stopped_at: float | None = None
    cautions: tuple[str, ...] = ()  # notes that are also warnings
    cut: str = ""  # why the curves end early, if not for those two reasons
    gaps: tuple[Gap, ...] = ()  # where runs at the model's dim do not follow the curves


class SearchFlow(Protocol):
    """A model's ODE, laid open for `plan`. It may have corrections for a finite `dim`."""

    sizes: Floats  # below these, a state's numbers are as good as zero

    def first_state(self) -> Floats: ...
    def slope(self, alpha: float, lr: float, state: Floats) -> Floats: ...
    def follow(self, course: Course) -> Any: ...
    def read(self, quantity: str, state: Floats) -> float: ...


class Model(ABC):
    """What is learned. A frozen dataclass, whose fields are its flags and its keys in a sweep."""

    kind: ClassVar[str]  # its name in the registry
    support: ClassVar[Support]
    # The settings that may differ between the parts of a run that goes on.
    free_on_restart: ClassVar[tuple[str, ...]] = ("init",)
    # The variables that are known only if every earlier part of a run had them too.
    history_variables: ClassVar[tuple[str, ...]] = ()
    # The variables that tables and plots show. If a result has none of them, they show all.
    quantities: ClassVar[tuple[str, ...]] = ("error", "loss", "alignment", "residual", "risk")
    symbols: ClassVar[Mapping[str, str]] = MappingProxyType({})  # for the axes, by variable
    takes_rows: ClassVar[bool] = False  # as `x` and `y`, which a sweep reads from its `path`
    planner: ClassVar[str] = ""  # a registered planner, in place of the search with `solve`
    objectives: ClassVar[tuple[str, ...]] = ()  # what a plan may minimise, if not every number
    published_schedules: ClassVar[Mapping[str, Schedule]] = MappingProxyType({})  # a plan's rivals
    # What the commands take where a flag is left out: settings, and the α of `run` and of `plan`.
    usual_settings: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    usual_horizons: ClassVar[tuple[float, float]] = (1e3, 1e3)
    usual_lr: ClassVar[float] = 1.0
    has_spread: ClassVar[bool] = False  # whether its `solve` heeds `Course.spread`
    is_limit: ClassVar[bool] = True  # whether `solve` is for dim → ∞, or for the model's own size
    dim: int

    @property
    def has_random_start(self) -> bool:
        """Whether the exact curves depend on the seed."""
        return False

    @property
    def numbers_per_point(self) -> int:
        """About how many numbers one measurement holds."""
        return 10

    @property
    def scales(self) -> Scales:
        return Scales()

    @property
    def units(self) -> Units:
        return Units(self.dim, self.dim)

    def settings(self) -> dict[str, Any]:
        """The model's `kind` and keywords, as results record them."""
        return {"kind": self.kind, **changed_fields(self)}

    def identity(self) -> Any:
        """All that its runs depend on, as JSON's types and arrays."""
        return self.settings()

    def kept_variables(self) -> dict[str, Any]:
        """What a result that keeps its weights needs in order to use them, as xarray takes it."""
        return {}

    def exported(self, sgd: Optimizer, until: float) -> dict[str, bytes]:
        """The files that PyTorch needs to follow a plan, beside its table of rates."""
        return {}

    def notes(self, alpha: Floats) -> list[str]:
        """What the user should know of a simulation up to these times."""
        return []

    def learner(self, sgd: Optimizer, skip: bool) -> Trainable:
        """What the engines train. `skip` allows it to leave out examples that teach nothing."""
        raise NotImplementedError

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        """The exact curves as dim → ∞."""
        raise NotImplementedError

    def law(self, sgd: Optimizer, alpha: Floats) -> Law:
        """The late-time law. Raises `UnsupportedError` where none applies."""
        raise NotImplementedError

    def search_flow(self, sgd: Optimizer, rough: bool = True) -> SearchFlow | None:
        """A flow so quick that `plan` can search among curves of any shape, if there is one."""
        return None

    @classmethod
    def boundaries(cls, settings: Mapping[str, Any]) -> Boundaries | None:
        """For a linear classifier, what its recorded `settings` say of its classes."""
        return None


def stacked(points: list[Measurement]) -> Curves:
    return {name: np.array([point[name] for point in points]) for name in points[0]}


def only_point(curves: Curves) -> Measurement:
    return {name: curve[0] for name, curve in curves.items()}


def changed_fields(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass that differ from their defaults."""
    given = {one: getattr(settings, one.name) for one in fields(settings)}
    return {one.name: value for one, value in given.items() if value != one.default}


def gaussian_start(
    students: int, teachers: int, dim: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """M is normal, and the residual Gram matrix is Wishart: Bartlett's decomposition gives F."""
    overlaps = rng.standard_normal((students, teachers))
    columns = min(students, dim - teachers)
    factor = np.tril(rng.standard_normal((students, columns)), -1)
    diagonal = np.arange(columns)
    factor[diagonal, diagonal] = np.sqrt(rng.chisquare(dim - teachers - diagonal))
    return overlaps / np.sqrt(dim), factor / np.sqrt(dim)


def orthonormal(rows: Floats) -> Floats:
    """Gram and Schmidt's rows. From standard normals, they are uniformly random."""
    basis, triangle = np.linalg.qr(rows.T)
    return np.transpose(basis * np.where(np.diag(triangle) < 0, -1.0, 1.0))
