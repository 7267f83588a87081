"""The overlap chain with one run in each thread. The step is the CPU's, in `chain_step`.

Each thread draws its own variates, from xoshiro128++ (Blackman and Vigna, 2021).
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from sgdcurves.engines.cuda.backend import Rebinding
from sgdcurves.engines.cuda.thread_signals import MEANINGS, Source, UserRoom, shifted
from sgdcurves.kernels import chain_step, optimiser
from sgdcurves.kernels.chain_step import ExampleParts, Rooms, Shape, room_sizes
from sgdcurves.kernels.jit import call_inlined, inline
from sgdcurves.kernels.optimiser import Options
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.rule import BATCH, DIVERGED, call_signal
from sgdcurves.kernels.vector_math import sin_pi

_WORD, _UNIT = 2**32 - 1, 2.0**-32


class Design(NamedTuple):
    """All that is compiled in. With these known, a small state stays in registers."""

    shape: Shape
    source: Source
    step: Any  # the optimiser's
    flags: tuple[bool, ...]  # the last four of `Options`
    is_plain: bool
    twins: tuple[int, ...]
    noisy: bool
    clustered: bool
    reads_state: bool


class Numbers(NamedTuple):
    """What the runs of a launch share."""

    dim: int
    origin: int
    batch: int
    scalar_rate: float
    constants: tuple[float, ...]
    params: Any


class _Rule(NamedTuple):
    signal: UserRoom
    settings: Any
    reads_state: bool
    scalar_rate: float


@lru_cache(maxsize=32)
def thread_kernel(jit: Any, design: Design) -> Any:
    """A kernel that takes each run from its clock to `pause`, on a leg that ends at `stop`."""

    def device(function: Any) -> Any:
        # A compiled function may not return a slice, so that one is pasted into its callers.
        inline = "always" if function.__code__ is shifted.__code__ else "never"
        return jit(function, device=True, forceinline=True, inline=inline)

    shape, source, step, flags, is_plain, twins, noisy, clustered, reads_state = design
    step, (takes_steps, has_mean, spherical, mixes_backwards) = device(step), flags
    calls = {
        call_signal: source.adapt(device, *source.parts),
        call_inlined: lambda _, arguments: step(*arguments),
    }
    bound = Rebinding(MEANINGS | calls, device)
    fill_normal, chi_square, uniform = map(bound, (_fill_normal, _chi_square, _uniform))
    write_shrinking, step_size, share_kept = map(
        bound, (chain_step.write_shrinking, step_sizes, optimiser.share_kept)
    )
    overlapped = bound(chain_step.learn_overlapped)
    with_options = bound(chain_step.learn_with_options)
    learn = device(
        (lambda rule, _, room, example, alpha, n: overlapped(rule, shape, room, example, alpha, 1))
        if is_plain
        else lambda rule, options, room, example, alpha, n: with_options(
            rule, options, shape, room, example, alpha, 1, n, twins
        )
    )
    # A local array's size must be a constant, and not zero.
    size, _, y_size, t_size, _, h_size, q_size, columns_size = (
        max(count, 1) for count in room_sizes(shape)
    )
    students, teachers, rows = shape.students, shape.teachers, shape.rows
    columns, z_size, u_size, shrinking_size = rows + is_plain, rows + 1, teachers + 2, 2 * rows + 4

    def advance(
        states: Any,
        generators: Any,
        clocks: Any,
        settled: Any,
        ended: Any,
        rates: Any,
        settings: Any,
        clusters: Any,
        numbers: Numbers,
        pause: int,
        stop: int,
    ) -> None:
        run = cuda.grid(1)
        if run >= len(clocks) or ended[run]:
            return
        state, generator = cuda.local.array(size, np.float64), cuda.local.array(4, np.uint32)
        y, h = cuda.local.array(y_size, np.float64), cuda.local.array(h_size, np.float64)
        t, g = cuda.local.array(t_size, np.float64), cuda.local.array(t_size, np.float64)
        q, spare = cuda.local.array(q_size, np.float64), cuda.local.array(columns_size, np.float64)
        z, u = cuda.local.array(z_size, np.float64), cuda.local.array(u_size, np.float64)
        eta, rest = cuda.local.array(1, np.float64), cuda.local.array(1, np.float64)
        shrinking = cuda.local.array(shrinking_size, np.float64)
        own = UserRoom(
            numbers.params,
            cuda.local.array(teachers, np.float64),
            cuda.local.array((students, students), np.float64),
            cuda.local.array((students, teachers), np.float64),
        )
        room = Rooms(state, state, y, t, g, h, q, spare)
        example = ExampleParts(eta, rest, z, z[rows:], u, u, u, shrinking)
        rule, batch = _Rule(own, settings, reads_state, numbers.scalar_rate), numbers.batch
        options = Options(
            0, numbers.constants, (0, 0), batch, takes_steps, has_mean, spherical, mixes_backwards
        )
        row = rates[run]
        rate = Rate(int(row[0]), row[1], row[2], row[3], row[4], row[5], row[6])
        for i in range(size):
            state[i] = states[run, i]
        for i in range(4):
            generator[i] = generators[run, i]
        clock, mean_at, per_example = clocks[run], settled[run], 1.0 / numbers.dim
        while clock < pause:
            rest[0] = chi_square(generator, numbers.dim - teachers - columns)
            fill_normal(generator, z, columns)
            fill_normal(generator, u, teachers + 1 if noisy else teachers)
            if clustered:
                chance, cluster = uniform(generator), 0
                while cluster < len(clusters) - 1 and chance > clusters[cluster, 0]:
                    cluster += 1
                for b in range(teachers):
                    u[b] += clusters[cluster, 1 + b]
                u[teachers + 1] = cluster
            steps = clock // batch if takes_steps else clock
            eta[0] = step_size(rate, 1.0 * steps * batch)
            if has_mean:
                z[rows], mean_at = share_kept(mean_at, 1.0 * steps), 1.0 * steps
            write_shrinking(example, (rows, columns))
            learn(rule, options, room, example, (numbers.origin + clock) * per_example, clock)
            clock += 1
            if clock % BATCH == 0 or clock == stop:
                squared = 0.0
                for i in range(size):
                    squared += state[i] * state[i]
                if not squared < DIVERGED:
                    ended[run] = True
                    break
        for i in range(size):
            states[run, i] = state[i]
        for i in range(4):
            generators[run, i] = generator[i]
        clocks[run], settled[run] = clock, mean_at

    return jit(advance)


@inline
def random_word(generator: Any) -> int:
    a, b = np.int64(generator[0]), np.int64(generator[1])
    c, d = np.int64(generator[2]), np.int64(generator[3])
    result = (_rotated((a + d) & _WORD, 7) + a) & _WORD
    c, d = c ^ a, d ^ b
    generator[0], generator[1] = a ^ d, b ^ c
    generator[2], generator[3] = c ^ ((b << 9) & _WORD), _rotated(d, 11)
    return result


@inline
def _rotated(word: int, places: int) -> int:
    return ((word << places) | (word >> (32 - places))) & _WORD


@inline
def _uniform(generator: Any) -> float:
    return (random_word(generator) + 0.5) * _UNIT


@inline
def normal_pair(generator: Any) -> tuple[float, float]:
    """By Box and Muller's method, with a radius in single precision. It reaches 6.7."""
    radius = math.sqrt(np.float32(-2.0) * math.log(np.float32(_uniform(generator))))
    turns = 2.0 * _uniform(generator) - 1.0  # the angle over π
    size = abs(turns)
    sine = sin_pi(min(size, 1.0 - size))
    return radius * sin_pi(0.5 - size), radius * (sine if turns > 0.0 else -sine)


@inline
def _fill_normal(generator: Any, out: Any, count: int) -> None:
    for pair in range((count + 1) // 2):
        out[2 * pair], second = normal_pair(generator)
        if 2 * pair + 1 < count:
            out[2 * pair + 1] = second


@inline
def _chi_square(generator: Any, freedom: int) -> float:
    """By Marsaglia and Tsang's method (2000)."""
    if freedom < 2:
        return freedom * normal_pair(generator)[0] ** 2
    centre = 0.5 * freedom - 1 / 3
    width = 1.0 / math.sqrt(9.0 * centre)
    while True:
        x, chance = normal_pair(generator)[0], _uniform(generator)
        cube = (1.0 + width * x) ** 3
        if cube > 0.0 and (
            chance < 1.0 - 0.0331 * x**4
            or math.log(chance) < 0.5 * x * x + centre * (1.0 - cube + math.log(cube))
        ):
            return 2.0 * centre * cube
