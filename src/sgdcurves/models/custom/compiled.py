"""A user's signal, compiled for one example and for a table of examples."""

import inspect
from collections import namedtuple
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.np.unsafe.ndarray import to_fixed_tuple

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.fingerprint import fingerprint, plain
from sgdcurves.kernels.memory import pointer
from sgdcurves.models import user_code
from sgdcurves.models.inputs.base import Inputs

_FORM = "signal(teacher_fields, student_fields, noise, out), with context as a fifth if needed"
_VECTOR = types.float64[::1]
_TRIALS, _WITNESSES = 1000, 24

_Context = namedtuple("Context", "alpha params cluster scalars scalar_out Q M")  # type: ignore[name-match]
_LeanContext = namedtuple("Context", _Context._fields[:-2])  # type: ignore[misc]


class Shape(NamedTuple):
    """All that the compiled code depends on, beside the function."""

    students: int
    teachers: int
    scalars: int
    param_names: tuple[str, ...]


class Situation(NamedTuple):
    """What a table's examples share: the rest of `context`."""

    alpha: float
    params: Floats
    scalars: Floats
    q: Floats
    m: Floats


def compiled_signal(function: Any, shape: Shape) -> "CompiledSignal":
    """It is kept for as long as the function reads the same values, whatever the params."""
    if not inspect.isfunction(plain(function)):
        raise InputError(f"signal must be a plain function: {_FORM}")
    return _remembered(function, fingerprint(function), shape)


@lru_cache(maxsize=64)
def _remembered(function: Any, fingerprint: str, shape: Shape) -> "CompiledSignal":
    return CompiledSignal(function, shape)


class CompiledSignal:
    """`one(u, t, noise, g, h, cluster, situation)` writes g, and h for the scalars."""

    def __init__(self, function: Any, shape: Shape) -> None:
        self.shape, self.reads_state = shape, False
        required = user_code.required_arguments(function)
        if required > 5 or len(inspect.signature(plain(function)).parameters) < 4:
            raise InputError(f"signal must be a plain function of four arguments: {_FORM}")
        self.has_context = required == 5
        if not self.has_context:
            if shape.scalars or shape.param_names:
                raise InputError("signal needs a fifth argument, context, to see params or scalars")
            self.one = _without_context(user_code.compiled("signal", function, _ARGUMENTS))
            return
        # Q and M cost something in each step, so only a rule that cannot do without gets them.
        try:
            self.one = _with_context(function, shape, _LeanContext)
        except InputError:
            self.one, self.reads_state = _with_context(function, shape, _Context), True

    def table(
        self, u: Floats, t: Floats, noise: Floats, clusters: Floats, situation: Situation
    ) -> tuple[Floats, Floats]:
        """g and h for each row of the teachers' own fields, the students' and the noise."""
        g, h = np.zeros(t.shape), np.zeros((len(t), self.shape.scalars))
        try:
            self._for_table(u, t, noise, g, h, clusters, situation)
        except Exception as error:
            raise InputError(
                f"signal raised {type(error).__name__}: {error}. It is given {u.shape[1]} teacher "
                f"fields and {t.shape[1]} student fields, and out has {t.shape[1]} places"
            ) from error
        return g, h

    def try_out(
        self, mixing: Floats, scalars: Floats, params: Floats, inputs: Inputs | None
    ) -> None:
        """Refuse a rule that fails on ordinary fields, or that writes nothing."""
        rng, (students, teachers, _, _) = np.random.default_rng(0), self.shape
        u, scale = rng.standard_normal((_TRIALS, teachers)), np.geomspace(0.01, 100, _TRIALS)
        t = scale[:, None] * rng.standard_normal((_TRIALS, students))
        clusters, mixture = np.zeros(_TRIALS), inputs and inputs.clusters(mixing)
        if mixture:
            clusters = np.arange(_TRIALS, dtype=np.float64) % len(mixture.means)
            u += mixture.means[clusters.astype(int)]
        m = np.full((students, teachers), 0.5 / np.sqrt(students * teachers)) @ mixing
        u, situation = u @ mixing, Situation(1.0, params, scalars, np.eye(students), m)
        g, h = self.table(u, t, rng.standard_normal(_TRIALS), clusters, situation)
        # A rule may overflow where it never goes.
        for i in np.flatnonzero((scale < 3) & ~np.isfinite(np.hstack([g, h])).all(axis=1)):
            raise InputError(
                f"signal wrote {g[i]} for the fields {u[i]} and {t[i]}; keep it finite"
            )
        # With a context, it may rightly be silent at this α, or with these params.
        if not g.any() and (self._returns or not self.has_context):
            cause = "returns its result" if self._returns else "never wrote to out"
            raise InputError(
                f"signal {cause}; write g in place, as in out[0] = ... or out[:] = ..."
            )

    def signature(
        self, mixing: Floats, scalars: Floats, params: Floats, clusters: int
    ) -> Callable[[Floats], Floats]:
        """A function of times that sums up the signal on fixed examples, to see when it changes."""
        rng, (students, teachers, _, _) = np.random.default_rng(0), self.shape
        count = max(_WITNESSES, 2 * clusters)
        u, noise = rng.standard_normal((count, teachers)) @ mixing, rng.standard_normal(count)
        t = np.geomspace(0.1, 5, count)[:, None] * rng.standard_normal((count, students))
        m = np.full((students, teachers), 0.5 / np.sqrt(students * teachers)) @ mixing
        weights = rng.standard_normal((count, students + scalars.size))
        fixed = u, t, noise, np.arange(count) % clusters, weights
        return lambda times: self._over_time(times, *fixed, params, scalars, np.eye(students), m)

    @cached_property
    def _over_time(self) -> Any:
        one, students = self.one, self.shape.students

        @numba.njit(nogil=True)
        def apply(
            times: Floats,
            u: Floats,
            t: Floats,
            noise: Floats,
            clusters: Any,
            weights: Floats,
            *state: Any,
        ) -> Floats:
            found, room, fields = (
                np.zeros(times.size),
                np.empty(weights.shape[1]),
                np.empty(students),
            )
            u, t, out, own = _lent(u), _lent(t), _lent(room), _lent(fields)
            params, scalars, q, m = (
                _lent(state[0]),
                _lent(state[1]),
                _lent(state[2]),
                _lent(state[3]),
            )
            for n in range(times.size):
                shared = Situation(times[n], params, scalars, q, m)
                for i in range(noise.size):
                    out[:] = 0.0
                    for a in range(students):
                        own[a] = t[i, a]
                    one(u[i], own, noise[i], out[:students], out[students:], clusters[i], shared)
                    for a in range(out.size):
                        found[n] += weights[i, a] * out[a]
            return found + 0 * (room.size + fields.size)  # which keeps the lent arrays alive

        return apply

    @property
    def _returns(self) -> bool:
        user = inspect.getclosurevars(self.one.py_func).nonlocals["signal"]
        return bool(user.nopython_signatures[0].return_type != types.none)

    @cached_property
    def _for_table(self) -> Any:
        one = self.one

        @numba.njit(nogil=True)
        def apply(
            u: Floats, t: Floats, noise: Floats, g: Floats, h: Floats, clusters: Floats, shared: Any
        ) -> None:
            u, t, g, h = _lent(u), _lent(t), _lent(g), _lent(h)
            alpha, params, scalars, q, m = shared
            shared = Situation(alpha, _lent(params), _lent(scalars), _lent(q), _lent(m))
            for i in range(noise.size):
                one(u[i], t[i], noise[i], g[i], h[i], int(clusters[i]), shared)

        return apply


@numba.njit(inline="always")
def _lent(array: Floats) -> Any:
    """A view with no reference count. Counting each row's takes longer than most rules do."""
    return numba.carray(pointer(array), array.shape)


_ARGUMENTS = _VECTOR, _VECTOR, types.float64, _VECTOR


def _without_context(signal: Any) -> Any:
    @numba.njit(inline="always")
    def one(
        u: Floats, t: Floats, noise: float, g: Floats, h: Floats, cluster: int, shared: Situation
    ) -> None:
        signal(u, t, noise, g)

    return one


@numba.njit(inline="always")
def _first_numbers(numbers: Floats, count: int) -> Any:
    return to_fixed_tuple(numbers, count)


@numba.njit(inline="always")
def _no_numbers(numbers: Floats, count: int) -> Any:
    return (0.0,)


def _with_context(function: Any, shape: Shape, kind: Any) -> Any:
    params = namedtuple("Params", shape.param_names or ["unused"])  # type: ignore[misc]
    count, size, matrix = len(params._fields), len(kind._fields), types.float64[:, ::1]
    fields = [types.float64, types.NamedUniTuple(types.float64, count, params), types.int64]
    fields += [_VECTOR, _VECTOR, matrix, matrix]
    context = types.NamedTuple(fields[:size], kind)
    signal = user_code.compiled("signal", function, (*_ARGUMENTS, context))
    read = _first_numbers if shape.param_names else _no_numbers

    @numba.njit(inline="always")
    def one(
        u: Floats, t: Floats, noise: float, g: Floats, h: Floats, cluster: int, shared: Situation
    ) -> None:
        numbers = params(*read(shared.params, count))
        whole = shared.alpha, numbers, cluster, shared.scalars, h, shared.q, shared.m
        signal(u, t, noise, g, kind(*whole[:size]))

    return one
