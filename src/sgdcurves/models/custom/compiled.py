"""Compiling a user's function into the form that the kernels call."""

import inspect
import re
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.kernels.lanes import lane, lane_numbers, packed, spread, where
from sgdcurves.kernels.memory import NUMBERS_AT, Pointer
from sgdcurves.kernels.rule import SIGNAL, Rule, every_example
from sgdcurves.kernels.vector_types import WIDTH

_FORM = "signal(teacher_fields, student_fields, noise, out)"
_VECTOR = types.float64[::1]
_TRIALS = 1000


class CompiledSignal:
    """A user's signal for one example, wrapped for eight lanes and for a table of examples."""

    def __init__(self, function: Any, students: int, mixing: Floats) -> None:
        self._scalar, self._mixing, self._students = _compile(function), mixing, students
        self._try_out()
        self._lanes: Any = None
        self._table: Any = None

    def rule(self) -> Rule:
        if self._lanes is None:
            self._lanes = _for_lanes(self._scalar, self._students, len(self._mixing))
        return Rule(self._lanes.address, every_example.address, self._mixing.ravel(), noisy=True)

    def __call__(self, u: Floats, t: Floats, noise: Floats) -> Floats:
        """g for each row of orthonormal teacher fields, student fields and noise."""
        if self._table is None:
            self._table = _for_table(self._scalar)
        g = np.zeros(t.shape)
        try:
            self._table(u @ self._mixing, t, noise, g)
        except Exception as error:
            raise InputError(f"signal raised {type(error).__name__}: {error}") from error
        return g

    def _try_out(self) -> None:
        rng, written = np.random.default_rng(0), False
        for scale in np.geomspace(0.01, 100, _TRIALS):
            u = self._mixing @ rng.standard_normal(len(self._mixing))
            t, g = scale * rng.standard_normal(self._students), np.zeros(self._students)
            try:
                returned = self._scalar(u, t, rng.standard_normal(), g)
            except Exception as error:
                raise InputError(
                    f"signal raised {type(error).__name__}: {error}. It is given {len(u)} teacher "
                    f"fields and {len(t)} student fields, and out has {len(t)} places"
                ) from error
            if scale < 3 and not np.isfinite(g).all():  # a rule may overflow where it never goes
                raise InputError(f"signal wrote {g} for the fields {u} and {t}; keep it finite")
            written |= bool(g.any())
        if not written:
            cause = "never wrote to out" if returned is None else "returns its result"
            raise InputError(
                f"signal {cause}; write g in place, as in out[0] = ... or out[:] = ..."
            )


def _compile(function: Any) -> Any:
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain) or len(inspect.signature(plain).parameters) != 4:
        raise InputError(f"signal must be a plain function of four arguments: {_FORM}")
    compiled = numba.njit(boundscheck=True, error_model="numpy", nogil=True)(plain)
    try:
        compiled.compile((_VECTOR, _VECTOR, types.float64, _VECTOR))
    except Exception as error:  # numba's own errors have no common base
        raise InputError(
            f"signal cannot be compiled{_cause(str(error))}. Use only numbers, loops, math and "
            "NumPy in it, and put @numba.njit on each function of yours that it calls"
        ) from error
    return compiled


def _cause(report: str) -> str:
    """The gist of numba's long report, and the line that it points at."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    gist = [line for line in lines if not line.startswith("Failed in")][:2]
    gist = gist if gist and gist[0].startswith("No implementation") else gist[:1]
    place = re.search(r'File ".*", line (\d+)', report)
    return f"{f' at line {place[1]}' if place else ''}: {' '.join(gist)[:200].rstrip('.')}"


def _for_table(scalar: Any) -> Any:
    @numba.njit(nogil=True)
    def apply(u: Floats, t: Floats, noise: Floats, g: Floats) -> None:
        for i in range(noise.size):
            scalar(u[i], t[i], noise[i], g[i])

    return apply


def _for_lanes(scalar: Any, students: int, teachers: int) -> Any:
    size = teachers + 2 * students

    @intrinsic
    def on_stack(typing: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return cgutils.alloca_once(builder, context.get_value_type(types.float64), size=size)

        return NUMBERS_AT(), emit

    @numba.njit
    def guarded(u: Floats, t: Floats, noise: float, g: Floats) -> None:
        try:
            scalar(u, t, noise, g)
        except Exception:  # it cannot cross the kernel, so the run ends as diverged
            g[:] = np.nan

    @numba.cfunc(SIGNAL)
    def lanes(mixing: Pointer, u: Pointer, _: int, t: Pointer, __: int, g: Pointer) -> None:
        room = numba.carray(on_stack(), size)
        own_u, own_t, own_g = room[:teachers], room[teachers:-students], room[-students:]
        # The weights engine has one run in all the lanes.
        distinct = 1 if packed(u[teachers] == lane(u[teachers], 0)) == 2**WIDTH - 1 else WIDTH
        for a in range(students):
            g[a] = spread(0.0)
        for i in range(distinct):
            for r in range(teachers):
                field = 0.0
                for b in range(teachers):
                    field += mixing[r * teachers + b] * lane(u[b], i)
                own_u[r] = field
            for a in range(students):
                own_t[a], own_g[a] = lane(t[a], i), 0.0
            guarded(own_u, own_t, lane(u[teachers], i), own_g)
            for a in range(students):
                g[a] = where(lane_numbers() == i, own_g[a], g[a])

    return lanes
