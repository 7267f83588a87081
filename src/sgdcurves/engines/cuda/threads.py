"""The engine that steps the overlaps of many narrow runs, one in each of a GPU's threads."""

import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine, Halt, Looks, Route
from sgdcurves.engines.cuda import backend
from sgdcurves.engines.cuda.thread_signals import clusters_of, params_of, source_of
from sgdcurves.engines.overlaps import OverlapEngine, _shape
from sgdcurves.engines.state import RunState
from sgdcurves.errors import UnsupportedError
from sgdcurves.kernels.chain_step import state_sizes
from sgdcurves.kernels.optimiser import options_of
from sgdcurves.kernels.rule import Pause
from sgdcurves.models import user_code
from sgdcurves.models.base import Curves, Learner

LARGEST_STATE = 1024  # numbers; the driver reserves this room for every thread that could run
_THREADS_PER_BLOCK = 64
_SECONDS_PER_LAUNCH, _SECONDS_PER_CALL = 0.1, 0.5
_MOST_NUMBERS = 2**23  # in the states that wait to be measured
# A sweep tries each run of a failed group again, and compiling takes seconds.
_REFUSALS: dict[Any, str] = {}


class _Runs(NamedTuple):
    """What a launch changes, with a row for each run."""

    states: Floats
    generators: NDArray[np.uint32]
    clocks: NDArray[np.int64]
    settled: Floats
    ended: NDArray[np.bool_]


class ThreadEngine(OverlapEngine):
    form = "cuda_threads"
    most_runs = 2**15
    note = "On the GPU, each run was an exact overlap chain in a thread of its own."

    def __init__(self, learner: Learner, seeds: list[int], states: Sequence[RunState]) -> None:
        from sgdcurves.engines.cuda.thread_kernel import Design, Numbers, thread_kernel

        self._learner, self._seeds, self._options = learner, seeds, options_of(learner.sgd)
        self._shape = shape = _shape(learner)
        self._first = states = [self._begun(state) for state in states]
        rows = np.array([state.blocks.reshape(shape.rows, -1) for state in states])
        parts = *np.split(rows, [shape.teachers, -1], axis=2), [state.scalars for state in states]
        self._chains: Any = _Runs(
            np.hstack([np.reshape(part, (len(seeds), -1)) for part in parts]),
            np.array([state.generator[:4] for state in states]).astype(np.uint32),
            np.array([state.clock for state in states], dtype=np.int64),
            np.array([state.settled[0] for state in states]),
            np.zeros(len(seeds), dtype=np.bool_),
        )
        self.clocks, self.ended = self._chains.clocks, self._chains.ended
        rule, twins, options = learner.rule(seeds[0]), states[0].twins, self._options
        special = learner.sgd.spherical or learner.reads_state or twins.any()
        is_plain = shape.blocks == 1 and learner.dim > learner.teachers + shape.rows and not special
        source, traits = source_of(learner, rule), (rule.noisy, rule.clustered, rule.reads_state)
        assert source is not None
        step, flags = type(learner.sgd).step, options[-4:]
        design = Design(shape, source, step, flags, is_plain, tuple(twins.tolist()), *traits)
        self._cuda, self._examples_per_launch = backend.numba_cuda(), 256
        self._kernel = thread_kernel(self._cuda.jit, design)
        self._tables = rule.settings, clusters_of(learner, rule)
        own = options.batch, float(rule.scalar_rate), options.constants, params_of(learner)
        self._numbers = Numbers(learner.dim, int(states[0].origin), *own)

    def advance(self, route: Route, pause: Pause, halt: Halt) -> tuple[int, list[Curves]]:
        runs, done, taken = self._chains, 0, []
        deadline = time.monotonic() + _SECONDS_PER_CALL
        while done < route.stops.size and not (halt[0] or self.ended.all()):
            clock, stop = int(self.clocks[~self.ended].min()), int(route.stops[done])
            end = min(stop, pause.example, clock + self._examples_per_launch)
            began = time.monotonic()
            self._launch(route.rates[done], end, stop)
            if end - clock == self._examples_per_launch:
                is_short = time.monotonic() - began < _SECONDS_PER_LAUNCH
                self._examples_per_launch = max(1, round((end - clock) * (2 if is_short else 0.7)))
            if end == stop:
                if route.measured[done]:
                    taken.append(_Runs(*(part.copy() for part in runs)))
                done += 1
            is_full = len(taken) * runs.states.size > _MOST_NUMBERS
            if end == pause.example or is_full or time.monotonic() > deadline:
                break
        return done, self._measured(taken)

    def skim(self, route: Route, looks: Looks, halt: Halt) -> tuple[int, list[Curves]]:
        return Engine.skim(self, route, looks, halt)  # the threads take no snapshots

    def _launch(self, rates: Floats, pause: int, stop: int) -> None:
        if self._kernel in _REFUSALS:
            raise UnsupportedError(_REFUSALS[self._kernel])
        given = *self._chains, rates, *self._tables
        arrays = [self._cuda.to_device(np.ascontiguousarray(part)) for part in given]
        blocks = -(-len(self._seeds) // _THREADS_PER_BLOCK)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Grid size")  # too few runs to fill the GPU
                self._kernel[blocks, _THREADS_PER_BLOCK](*arrays, self._numbers, pause, stop)
        except (NumbaError, RuntimeError) as error:
            _REFUSALS[self._kernel] = (
                f"this model cannot be compiled for a GPU{user_code._cause(str(error))}. Write "
                'its functions as loops over numbers that make no array, or use device "cpu"'
            )
            raise UnsupportedError(_REFUSALS[self._kernel]) from error
        for array, part in zip(arrays, self._chains, strict=False):
            array.copy_to_host(part)  # which waits for the kernel

    def _measured(self, taken: list[_Runs]) -> list[Curves]:
        """Each run's points, from the group as it was at some times."""
        if not taken:
            return [{} for _ in self._seeds]
        alive = ~np.stack([runs.ended for runs in taken], axis=1)
        states, _, clocks, settled, _ = (
            np.stack(part, axis=1)[alive] for part in zip(*taken, strict=True)
        )
        ends = alive.sum(axis=1).cumsum().tolist()
        spans = [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

        def measure(seed: int, span: slice) -> Curves:
            if span.start == span.stop:
                return {}
            stack = self._reported(states[span], settled[span], clocks[span])
            return self._learner.measure_stack(seed, *stack)

        if self._learner.measures_by_seed:
            return list(map(measure, self._seeds, spans))
        curves = measure(self._seeds[0], slice(0, ends[-1]))
        return [{name: curve[span] for name, curve in curves.items()} for span in spans]

    def state(self, run: int) -> RunState:
        state = super().state(run)
        return state._replace(generator=state.generator.astype(np.uint64))

    @staticmethod
    def find_gpu() -> None:
        backend.numba_cuda()

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        return 8 * (6 * _MOST_NUMBERS + 4 * ThreadEngine.most_runs * _numbers(learner))

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        # From the arithmetic alone, for a full launch. A large state spills out of the registers.
        step = 400 + 10 * _numbers(learner) * (1 if _numbers(learner) < 110 else 4)
        return np.full(alpha.shape, step / ThreadEngine.most_runs)

    @staticmethod
    def objection(learner: Learner) -> str | None:
        if objection := OverlapEngine.objection(learner):
            return objection
        if _numbers(learner) > LARGEST_STATE:
            return f"a thread holds {LARGEST_STATE:,} overlaps, not {_numbers(learner):,}"
        if len(options_of(learner.sgd).own_blocks) != 2:
            return "a thread takes only optimisers with two blocks"
        rule = learner.rule(0)
        if source_of(learner, rule) is None or clusters_of(learner, rule) is None:
            return "the model's signal or inputs are compiled for a CPU alone"
        return None


def _numbers(learner: Learner) -> int:
    return sum(state_sizes(_shape(learner)))
