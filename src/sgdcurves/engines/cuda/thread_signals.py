"""A model's signal in a GPU's thread, from the source that the CPU compiles."""

import math
from collections import namedtuple
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.engines.cuda.backend import Rebinding
from sgdcurves.kernels import lanes, memory, optimiser, vector_math
from sgdcurves.kernels.chain_step import StateParts
from sgdcurves.kernels.jit import Callback
from sgdcurves.kernels.rule import Rule, every_example
from sgdcurves.models.base import Learner
from sgdcurves.models.committee import update
from sgdcurves.models.custom.compiled import _Context

_params_type = lru_cache(lambda names: namedtuple("Params", names or ["unused"]))

_ROOT_HALF, _PEAK = math.sqrt(0.5), math.sqrt(2 / math.pi)


class Source(NamedTuple):
    """`adapt(device, *parts)` makes a function of a `UserRoom` and the signal's arguments."""

    adapt: Callable[..., Any]
    parts: tuple[Any, ...]


class UserRoom(NamedTuple):
    """What a user's rule is given, beside what every signal is."""

    params: Any
    u: Any
    q: Any
    m: Any


def source_of(learner: Learner, rule: Rule) -> Source | None:
    if form := learner.thread_form():
        adapters: dict[str, Any] = {"custom": _custom, "own activation": _own_activation}
        return Source(adapters[form.name], form.parts)
    return Source(_built_in, (rule.signal,)) if isinstance(rule.signal, Callback) else None


def params_of(learner: Learner) -> Any:
    return _params_type(tuple(learner.params))(*(learner.params.values() or [0.0]))


def clusters_of(learner: Learner, rule: Rule) -> Floats | None:
    """A row for each cluster: the shares up to it, and its mean. None for any other law."""
    if rule.sampler.address == every_example().address:
        return np.zeros((1, 1 + learner.teachers))
    found = learner.clusters()
    return found and np.column_stack([found.shares.cumsum(), found.means])


def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    total = 0.0
    for i in range(len(coefficients) - 1, -1, -1):
        total = total * x + coefficients[i]
    return total


def shifted(array: Any, places: int) -> Any:
    return array[places:]


def _state_parts(state: Any, sizes: StateParts, unit: int) -> StateParts:
    pending = sizes.overlaps + sizes.factor
    return StateParts(
        state[0:], state[sizes.overlaps :], state[pending:], state[pending + sizes.pending :]
    )


MEANINGS = {
    lanes.spread: lambda x: 1.0 * x,
    lanes.where: lambda mask, yes, no: 1.0 * yes if mask else 1.0 * no,
    lanes.absolute: lambda x: abs(x),
    lanes.sqrt: lambda x: math.sqrt(x),
    lanes.polynomial: _polynomial,
    lanes.as_bits: lambda x: np.float64(x).view(np.int64),
    lanes.as_lanes: lambda bits: np.int64(bits).view(np.float64),
    vector_math.exp: lambda x: math.exp(x),
    vector_math.log: lambda x: math.log(x),
    vector_math.normal_tail: lambda x: 0.5 * math.erfc(_ROOT_HALF * x),
    vector_math.erf_and_slope: lambda x: (math.erf(_ROOT_HALF * x), _PEAK * math.exp(-0.5 * x * x)),
    memory.pointer: lambda array: array,
    memory.shifted: shifted,
    memory.record: _state_parts,
    optimiser._read: lambda blocks, stride, like: (blocks[0], blocks[stride]),
}


def _built_in(device: Any, signal: Callback, meanings: Any = MEANINGS) -> Any:
    write = Rebinding(meanings, device)(signal.function)
    return lambda room, arguments: write(*arguments)


def _own_activation(device: Any, *functions: Any) -> Any:
    student, teacher = map(Rebinding({}, device), functions)
    built_in = Rebinding(MEANINGS, device)(update.built_in)
    own, first = update.OWN, update.STUDENT

    def activation(settings: Any, at: int, x: float, runs: int) -> Any:
        if settings[at] != own:
            return built_in(settings, at, x)
        return student(x) if at == first else teacher(x)

    meanings = MEANINGS | {update.activation_of: activation}
    return _built_in(device, update.squared_loss, meanings)


def _custom(device: Any, compiled: Any, function: Any, clustered: bool) -> Any:
    (students, teachers, scalars, _), signal = compiled.shape, Rebinding({}, device)(function)
    read = students * compiled.reads_state
    with_context = device(lambda u, t, noise, g, context: signal(u, t, noise, g, context))
    without = device(lambda u, t, noise, g, context: signal(u, t, noise, g))
    one = with_context if compiled.has_context else without

    @device
    def mix(mixing: Any, fields: Any, out: Any) -> None:
        for r in range(teachers):
            out[r] = 0.0
            for b in range(teachers):
                out[r] += mixing[r * teachers + b] * fields[b]

    def call(room: UserRoom, arguments: Any) -> None:
        mixing, u, _, t, _, g, context = arguments
        mix(mixing, u, room.u)
        for a in range(students):
            g[a] = 0.0
        for i in range(scalars):
            context.scalar_out[i] = 0.0
        for a in range(read):
            mix(mixing, context.m[a * teachers :], room.m[a])
            for b in range(students):
                room.q[a, b] = context.q[a * students + b]
        cluster = int(u[teachers + 1]) if clustered else 0
        own, out = context.scalars[:scalars], context.scalar_out[:scalars]
        given = _Context(context.alpha, room.params, cluster, own, out, room.q, room.m)
        one(room.u, t[:students], u[teachers], g[:students], given)

    return call
