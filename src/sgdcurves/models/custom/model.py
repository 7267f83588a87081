"""A user's own rule: its settings, its learner and its exact curves."""

import dis
import keyword
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Real
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.fingerprint import outside_values, plain
from sgdcurves.kernels.memory import NUMBERS_AT, Pointer, numbers, record, shifted
from sgdcurves.kernels.rule import SIGNAL, Context, Rule, every_example
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models import user_code
from sgdcurves.models.base import (
    ALL_OPTIONS,
    Course,
    Curves,
    Form,
    Learner,
    Solution,
    Support,
    stacked,
)
from sgdcurves.models.custom.compiled import CompiledSignal, Shape, Situation, compiled_signal
from sgdcurves.models.inputs.base import Clusters, Inputs
from sgdcurves.models.overlap_model import OverlapLearner, OverlapModel
from sgdcurves.models.overlap_solution import follow_model, is_given, is_random, placement
from sgdcurves.models.overlaps import layout_settings
from sgdcurves.optimizer import Optimizer
from sgdcurves.theory.overlap_flow import Point
from sgdcurves.theory.overlap_path import Theory
from sgdcurves.theory.sampled_moments import Examples, Signal
from sgdcurves.theory.time_dependence import changes_in_time

_RESERVED = {
    *("Q", "M", "alpha", "seed", "rate", "examples", "student", "teacher", "other_student"),
    *("signal", "students", "teachers", "dim", "teacher_overlap", "init", "metrics", "lr"),
    *("batch", "momentum", "weight_decay", "average"),
}


@dataclass(frozen=True)
class Custom(OverlapModel):
    """Any rule J += (lr/√dim)·g·ξ, where g depends on the fields and on a few numbers.

    >>> def hebb(teacher_fields, student_fields, noise, out):
    ...     out[0] = 1.0 if teacher_fields[0] > 0 else -1.0
    >>> import sgdcurves as sg
    >>> theory = sg.solve(sg.Custom(hebb, students=1, teachers=1, dim=1000), sg.SGD(1.0), at=[100])
    >>> round(theory.M.item())  # α·√(2/π)
    80

    Args:
        signal: `signal(teacher_fields, student_fields, noise, out)` writes g into `out`, which
            starts at zero. The fields and `out` are NumPy vectors, and `noise` is one standard
            normal. numba compiles the function, so it may use `math`, NumPy and loops. A fifth
            argument with no default receives a context, which has `alpha`, `Q`, `M`, `params`,
            `cluster`, `scalars` and `scalar_out`.
        students: The weight vectors that are trained.
        teachers: The directions that the labels depend on.
        dim: The input dimension.
        teacher_overlap: As in `Committee`.
        init: As in `Committee`.
        metrics: Further variables for the result: a name for each function `f(Q, M, P)` that
            returns a number or an array. A fourth argument with no default receives the scalars.
        params: Named numbers, which the rule reads as `context.params.name`. They can be swept,
            and changing them compiles nothing.
        scalars: The first values of further trained numbers, such as biases. They move by
            (lr/dim) × `context.scalar_out` under the same optimiser, and are the variable `theta`.
        inputs: A `Mixture`, in place of one standard normal.
        spectrum: As in `Committee`.
    """

    signal: Callable[..., None]
    students: int
    teachers: int
    dim: int
    teacher_overlap: Any = None
    init: Any = "gaussian"
    metrics: Any = None
    params: Any = None
    scalars: Any = None
    inputs: Inputs | None = None
    spectrum: Any = field(default=None, repr=False)

    kind = "custom"
    free_on_restart = ("init", "params")
    has_spread = True
    support = Support({"simulate": ALL_OPTIONS, "solve": ALL_OPTIONS})

    def __post_init__(self) -> None:
        self.check_layout()
        checks.assign(self, params=_checked_params(self.params))
        if self.scalars is not None:
            first = np.atleast_1d(checks.signed_numbers("scalars", self.scalars))
            if first.ndim > 1:
                raise InputError("scalars must be a flat list of numbers")
            checks.assign(self, scalars=tuple(first.tolist()) or None)
        self._check_inputs()
        self._check_metrics()
        self.compiled.try_out(self.frame.mixing, self.first_scalars, self.param_values, self.inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    @cached_property
    def compiled(self) -> CompiledSignal:
        shape = Shape(self.students, self.teachers, len(self.first_scalars), tuple(self.params))
        return compiled_signal(self.signal, shape)

    @property
    def first_scalars(self) -> Floats:
        return np.array(self.scalars or (), dtype=np.float64)

    @property
    def param_values(self) -> Floats:
        return np.array(list(self.params.values()), dtype=np.float64)

    def observe(self, q: Floats, m: Floats, p: Floats, scalars: Floats) -> dict[str, Any]:
        """The metrics of one state."""
        found = {}
        for name, (metric, count) in self._metrics.items():
            try:
                value = metric(*(part.copy() for part in (q, m, p, scalars)[:count]))
                if value is None:
                    raise TypeError("it returned nothing")
                value = np.asarray(value, dtype=np.float64)
            except Exception as error:
                raise InputError(
                    f"the metric {name} must take (Q, M, P), or the scalars too, and return a "
                    f"number or an array, but raised {type(error).__name__}: {error}"
                ) from error
            found[name] = value.item() if value.size == 1 else value
        return found

    @cached_property
    def _metrics(self) -> dict[str, tuple[Any, int]]:
        """Each with the number of arguments that it is given."""
        return {
            name: (metric, 4 if user_code.required_arguments(metric) == 4 else 3)
            for name, metric in self.metrics.items()
        }

    def _check_inputs(self) -> None:
        if self.inputs is None:
            return
        if not isinstance(self.inputs, Inputs):
            raise InputError(f"inputs must be a Mixture, not {checks.shown(self.inputs)}")
        if self.spectrum is not None:
            raise InputError(
                "a mixture's clusters are isotropic, so it has no spectrum; leave one of them out"
            )
        self.inputs.check(self.frame.mixing)

    def _check_metrics(self) -> None:
        if not isinstance(self.metrics, Mapping | None):
            raise InputError('metrics must be a dict of functions, such as {"error": f}')
        checks.assign(self, metrics=dict(self.metrics or {}))
        reserved = _RESERVED | ({"theta", "scalar"} if self.scalars else set())
        for name in self.metrics or ():
            if not (isinstance(name, str) and name.isidentifier()) or name in reserved:
                raise InputError(
                    f"a metric cannot be called {checks.shown(name)}; choose another name"
                )
            if name in self.params:
                raise InputError(f"{name} is both a metric and one of params; rename one of them")
        overlaps, factor = self.frame.start(0)
        q, m = self.frame.q_and_m(overlaps, factor @ factor.T).values()
        self.observe(q, m, self.frame.teacher_overlap, self.first_scalars)

    def settings(self) -> dict[str, Any]:
        own = user_code.described("signal", self.signal, *self.metrics.values())
        given = {
            "params": self.params,
            "scalars": self.scalars,
            "inputs": self.inputs and self.inputs.settings(),
        }
        own |= {name: value for name, value in given.items() if value}
        return {"kind": self.kind, **layout_settings(self), "metrics": list(self.metrics), **own}

    def learner(self, sgd: Optimizer, skip: bool) -> Learner:
        return CustomLearner(self, sgd)

    def solve(self, sgd: Optimizer, course: Course) -> Solution:
        return exact_curves(self, sgd, course)


def _checked_params(params: Any) -> dict[str, float]:
    if not isinstance(params, Mapping | None):
        raise InputError('params must be a dict of numbers, such as {"margin": 0.5}')
    found = {}
    for name, value in (params or {}).items():
        named = isinstance(name, str) and name.isidentifier() and not name.startswith("_")
        if not named or keyword.iskeyword(name):
            raise InputError(
                f"params cannot have {checks.shown(name)}, which would not do as an attribute; "
                "choose another name"
            )
        number = checks.signed_numbers(f"params[{name!r}]", value)
        if number.ndim:
            raise InputError(f"params[{name!r}] must be one number; give each a name of its own")
        found[name] = float(number)
    return found


class CustomLearner(OverlapLearner):
    def __init__(self, model: Custom, sgd: Optimizer) -> None:
        super().__init__(model, sgd)
        self._model, self.scalars = model, model.first_scalars
        self.reads_state = model.compiled.reads_state
        values = np.ravel(model.param_values).astype(float).tolist()
        self.params = dict(zip(model.compiled.shape.param_names, values, strict=True))
        # Compiled here, so that the threads do not each do it.
        self._signal = _for_lanes(model.compiled, model.inputs is not None)

    def rule(self, seed: int) -> Rule:
        model, mixing = self._model, self.mixing(seed)
        return Rule(
            self._signal.address,
            every_example() if model.inputs is None else model.inputs.sampler(mixing),
            np.append(mixing, model.param_values),
            noisy=True,
            clustered=model.inputs is not None,
            reads_state=self.reads_state,
        )

    def thread_form(self) -> Form:
        # The compiled rule is a new object whenever the function reads other values.
        model = self._model
        return Form("custom", (model.compiled, model.signal, model.inputs is not None))

    def clusters(self) -> Clusters | None:
        inputs = self._model.inputs
        return None if inputs is None else inputs.clusters(self.mixing(0))

    def observe(self, q: Floats, m: Floats, p: Floats, scalars: Floats) -> Curves:
        states = zip(q, m, scalars, strict=True)
        found = stacked([self._model.observe(*state[:2], p, state[2]) for state in states])
        return found | ({"theta": scalars} if scalars.size else {})


class _OneLane(NamedTuple):
    """What the user's function is given."""

    u: Any
    t: Any
    g: Any
    scalars: Any
    h: Any
    q: Any
    m: Any
    params: Any


@lru_cache(maxsize=64)
def _for_lanes(compiled: CompiledSignal, clustered: bool) -> Any:
    (students, teachers, scalars, names), one = compiled.shape, compiled.one
    read, params = students * compiled.reads_state, len(names)
    sizes = _OneLane(
        teachers, students, students, scalars, scalars, read**2, read * teachers, params
    )

    @intrinsic
    def on_stack(typing: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            number = context.get_value_type(types.float64)
            return cgutils.alloca_once(builder, number, size=sum(sizes))

        return NUMBERS_AT(), emit

    @numba.njit(forceinline=True)
    def guarded(room: _OneLane, noise: float, cluster: int, alpha: float) -> None:
        u, t, g = _vector(room.u, teachers), _vector(room.t, students), _vector(room.g, students)
        q, m = numba.carray(room.q, (read, read)), numba.carray(room.m, (read, teachers))
        shared = Situation(
            alpha, _vector(room.params, params), _vector(room.scalars, scalars), q, m
        )
        try:
            one(u, t, noise, g, _vector(room.h, scalars), cluster, shared)
        except Exception:  # it cannot cross the kernel, so the run ends as diverged
            room.g[0] = np.nan

    @numba.njit(forceinline=True)
    def mix(mixing: Pointer, fields: Pointer, out: Pointer) -> None:
        for r in range(teachers):
            out[r] = 0.0
            for b in range(teachers):
                out[r] += mixing[r * teachers + b] * fields[b * WIDTH]

    @numba.cfunc(SIGNAL)
    def lanes(
        settings: Pointer, u: Pointer, _: int, t: Pointer, __: int, g: Pointer, context: Context
    ) -> None:
        room = record(on_stack(), sizes, 1)
        for i in range(params):
            room.params[i] = settings[teachers * teachers + i]
        for run in range(context.runs):
            own_u = shifted(numbers(u), run)
            mix(settings, own_u, room.u)
            for a in range(students):
                room.t[a], room.g[a] = numbers(t)[a * WIDTH + run], 0.0
            for i in range(scalars):
                room.scalars[i], room.h[i] = numbers(context.scalars)[i * WIDTH + run], 0.0
            for a in range(read):
                row = shifted(numbers(context.m), a * teachers * WIDTH + run)
                mix(settings, row, shifted(room.m, a * teachers))
            for i in range(read * read):
                room.q[i] = numbers(context.q)[i * WIDTH + run]
            cluster = int(own_u[(teachers + 1) * WIDTH]) if clustered else 0
            guarded(room, own_u[teachers * WIDTH], cluster, context.alpha)
            for a in range(students):
                numbers(g)[a * WIDTH + run] = room.g[a]
            for i in range(scalars):
                numbers(context.scalar_out)[i * WIDTH + run] = room.h[i]

    return lanes


@numba.njit(forceinline=True)
def _vector(start: Pointer, size: int) -> Floats:
    return numba.carray(start, size)


def exact_curves(model: Custom, sgd: Optimizer, course: Course) -> Solution:
    scalars, params = model.first_scalars, model.param_values
    if course.origin and scalars.size:
        scalars = course.origin.point["theta"]
    placed = placement(model, sgd, course, scalars)
    clusters: Any = np.zeros((1, model.teachers)), np.ones(1)
    if model.inputs and not (clusters := model.inputs.clusters(placed.mixing)):
        raise UnsupportedError("solve has no answer for these inputs; use simulate")

    def table(alpha: float, point: Point, examples: Examples) -> tuple[Floats, Floats]:
        state = (part.copy() for part in (point.scalars, *placed.q_and_m(point).values()))
        return model.compiled.table(*examples, Situation(float(alpha), params.copy(), *state))

    def observe(points: Point) -> Curves:
        found = placed.q_and_m(points)
        states = zip(*found.values(), points.scalars, strict=True)
        metrics = stacked([model.observe(q, m, placed.teacher_overlap, x) for q, m, x in states])
        return metrics | ({"theta": points.scalars} if scalars.size else {}) | found

    signal = Signal(table, placed.mixing, _reads_noise(model.signal), *clusters)
    signal = signal._replace(changes=_changes_in_time(model, len(signal.shares), course))
    start = is_given(model, course), is_random(model, course)
    theory = Theory(placed.start, signal, None, observe, model.dim, 1.0, *start)
    return follow_model(theory, sgd, course)


def _changes_in_time(model: Custom, clusters: int, course: Course) -> tuple[float, ...]:
    names, numbers = _names_and_numbers(model.signal, set())
    if not model.compiled.has_context or "alpha" not in names:
        return ()
    signature = model.compiled.signature(
        model.frame.mixing, model.first_scalars, model.param_values, clusters
    )
    hints = [*model.param_values, *numbers]
    return tuple(changes_in_time(signature, hints, course.begin, course.alpha[-1]).tolist())


def _names_and_numbers(value: Any, seen: set[int]) -> tuple[set[str], list[float]]:
    """The attributes that a function and its helpers name, and the numbers that they hold."""
    value = plain(value)
    if isinstance(value, Real):
        return set(), [float(value)] * math.isfinite(value)
    names, parts = set[str](), []
    if id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, FunctionType):
            parts = [value.__code__, *outside_values(value).values()]
        elif isinstance(value, CodeType):
            names, parts = set(value.co_names), list(value.co_consts)
        elif isinstance(value, tuple | np.ndarray):
            parts = list(value if isinstance(value, tuple) else value.flat[:100])
    found = [_names_and_numbers(part, seen) for part in parts]
    return names.union(*(own for own, _ in found)), [n for _, own in found for n in own]


def _reads_noise(function: Any) -> bool:
    """Whether the third argument is named anywhere in the function's body."""
    code = plain(function).__code__
    named = (step.argval for step in dis.get_instructions(code))
    return code.co_argcount < 3 or any(
        code.co_varnames[2] in (names if isinstance(names, tuple) else (names,)) for names in named
    )
