"""A run's state and the points that it has reached, as values that can be stored."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.kernels.optimiser import Options, first_blocks, weights_block
from sgdcurves.kernels.twins import find_twins
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.models.base import Curves
from sgdcurves.optimizer import Optimizer

BARE = -1


class RunState(NamedTuple):
    """All that a run's future depends on, beside its settings and its seed."""

    blocks: Floats  # blocks × students × the engine's own columns
    scalars: Floats  # blocks × trained numbers
    weights_block: int  # or BARE, if there are only weights and no optimiser has begun
    generator: NDArray[np.uint64]
    twins: NDArray[np.int64]
    teachers: Floats  # orthonormal rows; none if they are the first axes
    origin: int = 0  # the examples that it had seen when this optimiser began
    clock: int = 0  # those since
    settled: Floats = np.zeros(1)  # the steps up to which the mean is up to date
    window: Floats = np.zeros(0)

    @property
    def examples(self) -> int:
        return self.origin + self.clock

    @staticmethod
    def from_arrays(arrays: dict[str, Any]) -> "RunState":
        """From its stored fields. A result leaves out those that are empty."""
        empty: Any = {"scalars": np.zeros((len(arrays["blocks"]), 0)), "teachers": np.zeros((0, 0))}
        given = {name: part if part.ndim else int(part) for name, part in arrays.items()}
        return RunState(**empty | given)

    def for_another_optimiser(self) -> "RunState":
        """The weights alone."""
        own = slice(self.weights_block, self.weights_block + 1)
        bare = self.blocks[own], self.scalars[own], BARE
        return RunState(*bare, self.generator, self.twins, self.teachers, origin=self.examples)

    def with_blocks(self, sgd: Optimizer, options: Options, weights: Floats) -> "RunState":
        """A bare state as the optimiser begins it, with its weights as the engine lays them out."""
        if sgd.spherical:
            lengths = np.linalg.norm(weights, axis=1, keepdims=True)
            if not lengths.all():
                raise InputError("a student that starts at zero is on no sphere; change init")
            weights = weights / lengths
        blocks, scalars = (first_blocks(sgd, options, part) for part in (weights, self.scalars[0]))
        return self._replace(blocks=blocks, scalars=scalars, weights_block=weights_block(options))


def first_state(
    seed: int, weights: Floats, scalars: Floats, teachers: Floats | None = None
) -> RunState:
    stream = generators([seed], Stream.EXAMPLES)[0]
    teachers = np.zeros((0, 0)) if teachers is None else teachers
    return RunState(weights[None], scalars[None], BARE, stream, find_twins(weights), teachers)


def compact(weights: Floats, teachers: int, students: int) -> Floats:
    """The same overlaps, with a lower triangle after the teachers' columns."""
    if len(weights) != students:
        raise UnsupportedError(
            "these runs kept only the differences of their students, and cannot go on with or "
            'without the sphere; run the first part with engine "weights"'
        )
    rest = weights[:, teachers:]
    if np.triu(rest, 1).any():
        rest = np.transpose(np.linalg.qr(rest.T, mode="r"))
    return np.hstack([weights[:, :teachers], rest[:, :students]])


class Trace(NamedTuple):
    """What one run has reached."""

    parts: tuple[Curves, ...] = ()  # its points, a few at a time
    points: int = 0
    state: RunState | None = None  # if it is there, it goes with exactly these points
    diverged_at: int | None = None  # the examples that it had seen
    stopped_at: int | None = None

    @property
    def ended_early(self) -> bool:
        return self.diverged_at is not None or self.stopped_at is not None

    def curves(self) -> Curves:
        return _joined(*self.parts) if self.parts else {}

    def as_arrays(self) -> dict[str, dict[str, Any]]:
        """As checkpoints and sweeps store it."""
        state = self.state._asdict() if self.state else {}
        return {"curves": self.curves(), "state": {k: np.asarray(v) for k, v in state.items()}}

    @staticmethod
    def from_arrays(
        curves: Curves, state: dict[str, Any], diverged_at: int | None, stopped_at: int | None
    ) -> "Trace":
        found = Trace().extended(curves)
        own = RunState.from_arrays(state) if state else None
        return found._replace(state=own, diverged_at=diverged_at, stopped_at=stopped_at)

    def extended(self, found: Curves) -> "Trace":
        parts = [*self.parts, found] if found else list(self.parts)
        # Joining parts of like size keeps them few, at little cost in copying.
        while len(parts) > 1 and _length(parts[-1]) >= _length(parts[-2]):
            parts[-2:] = [_joined(*parts[-2:])]
        return Trace(tuple(parts), self.points + _length(found))


def _length(curves: Curves) -> int:
    return len(next(iter(curves.values()), ()))


def _joined(*parts: Curves) -> Curves:
    return {name: np.concatenate([part[name] for part in parts], dtype=float) for name in parts[0]}
