"""A user's rule as the engines see it: their function, called for one lane at a time."""

from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sgdcurves.arrays import Floats
from sgdcurves.kernels.memory import NUMBERS_AT, Pointer, numbers, record, shifted
from sgdcurves.kernels.rule import SIGNAL, Context, Rule, every_example
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.models.base import Curves, Form, stacked
from sgdcurves.models.custom.compiled import CompiledSignal, Situation
from sgdcurves.models.custom.settings import CustomSettings
from sgdcurves.models.framed import FramedLearner
from sgdcurves.models.inputs.base import Clusters
from sgdcurves.optimizer import Optimizer


class CustomLearner(FramedLearner):
    def __init__(self, model: CustomSettings, sgd: Optimizer) -> None:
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
