"""One run's weights on the GPU, trained a window or a batch at a time.

From the weights W, with c_j = (η_j/dim)·g_j/batch, the fields of example i are

    t_i = W·ξ_i + Σ_j (ξ_j·ξ_i)·c_j,    over the examples j of earlier steps.

A round computes every g from the last round's t, and then every t. The system is strictly
triangular, so it ends at SGD's own answer, in a few rounds if the window is short beside the run's
relaxation time. Earlier chunks enter through the running sum of their updates, and an example's own
chunk through its Gram matrix.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgdcurves.engines.base import Halt
from sgdcurves.engines.cuda import backend
from sgdcurves.engines.cuda.backend import Rebinding
from sgdcurves.engines.cuda.examples import NUMBERS_PER_DRAW, Queue
from sgdcurves.engines.cuda.signals import Signal
from sgdcurves.engines.state import RunState
from sgdcurves.kernels import vector_math
from sgdcurves.kernels.optimiser import options_of, share_kept
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.rule import DIVERGED
from sgdcurves.kernels.twins import twin_of
from sgdcurves.optimizer import Optimizer

_MOST_BYTES = 2**33  # for a window; more would only keep Ctrl-C waiting
_LEAST_IN_SINGLE = 1e-5  # a tolerance below this takes products in double precision
_ON_TENSORS = {
    vector_math.exp: lambda x: x.exp(),
    vector_math.log: lambda x: x.log(),
    vector_math.sin_pi: lambda x: (math.pi * x).sin(),
}
_step_sizes = Rebinding(_ON_TENSORS, lambda function: function)(step_sizes)

_ROUNDING = 1e-14


class Trainer:
    """The blocks stay in double precision, so that no small step is lost."""

    def __init__(
        self,
        sgd: Optimizer,
        state: RunState,
        signal: Signal,
        queue: Queue,
        tolerance: float,
        device: torch.device,
    ) -> None:
        self._sgd, self._first, self._signal, self._queue = sgd, state, signal, queue
        self._tolerance, self._device, self._options = tolerance, device, options_of(sgd)
        self._dtype = torch.float64 if tolerance < _LEAST_IN_SINGLE else torch.float32
        self._blocks, self._scalars = (
            torch.tensor(part, device=device) for part in (state.blocks, state.scalars)
        )
        self._own, self.clock = state.weights_block, state.clock
        self._length = int(state.window[0]) if state.window.size else sgd.batch
        _, students, columns = state.blocks.shape
        self._chunk = sgd.batch * math.ceil(min(max(students, 128), 1024) / sgd.batch)
        # The inputs and their copies, the Gram matrices, the running sums, and the fields.
        numbers = 4 * columns + self._chunk + students * (columns / self._chunk + 12)
        room = min(backend.free_bytes(device) / 2, _MOST_BYTES)
        self._longest = sgd.batch * max(1, int(room / (numbers * self._dtype.itemsize * sgd.batch)))

    def train(self, rate: Rate, stop: int, in_windows: bool, halt: Halt) -> bool:
        """Go to `stop`, a whole number of batches. Returns False if the run diverges."""
        take = self._take_window if in_windows else self._take_steps
        while self.clock < stop and not halt[0]:
            before = self._blocks[self._own].clone()
            take(rate, stop - self.clock, halt)
            self._rejoin_twins(before)
            if not self._blocks.square().sum() + self._scalars.square().sum() < DIVERGED:
                return False
        return True

    def state(self) -> RunState:
        return self._first._replace(
            blocks=self._blocks.cpu().numpy().copy(),
            scalars=self._scalars.cpu().numpy().copy(),
            clock=self.clock,
            settled=np.array([1.0 * (self.clock // self._sgd.batch)]),
            window=np.array([1.0 * self._length]),
        )

    def _steps(self, count: int) -> Tensor:
        """The numbers of the next steps, counted from zero."""
        first = self.clock // self._sgd.batch
        return torch.arange(first, first + count, dtype=torch.float64, device=self._device)

    def _take_window(self, rate: Rate, most: int, halt: Halt) -> None:
        batch, wanted = self._sgd.batch, min(self._length, self._longest)
        length = min(self._chunk, wanted, most)
        count = min(wanted, most) // length * length
        x, labels = self._queue.first(count)
        x = x.to(self._dtype).reshape(count // length, length, -1)
        steps = self._steps(count // batch).repeat_interleave(batch)[:, None]
        sizes = (_step_sizes(rate, steps * batch) / batch).to(self._dtype)
        now = self._blocks[self._own], self._scalars[self._own]
        changes, rounds = solve(
            Window(x, labels, sizes, batch), self._signal, *now, self._tolerance
        )
        usual = usual_rounds(self._tolerance)
        if changes is None or rounds >= 2 * usual:
            self._length = batch * max(1, count // batch // 2)
        elif rounds <= usual and wanted <= most:
            self._length = 2 * wanted
        if changes is None:
            return
        if self._options.has_mean:
            first, last = 1.0 * (self.clock // batch), 1.0 * ((self.clock + count) // batch)
            for blocks in self._blocks, self._scalars:
                blocks[-1].lerp_(blocks[self._own], 1 - share_kept(first, last))
            self._add(-1, x, changes * (1 - share_kept(steps, last)).to(self._dtype))
        self._add(self._own, x, changes)
        self._queue.drop(count)
        self.clock += count

    def _add(self, block: int, x: Tensor, changes: Tensor) -> None:
        students = self._blocks.shape[1]
        c = changes[:, :students].reshape(*x.shape[:2], students)
        self._blocks[block] += (c.mT @ x).sum(dim=0, dtype=torch.float64)
        self._scalars[block] += changes[:, students:].sum(dim=0, dtype=torch.float64)

    def _take_steps(self, rate: Rate, most: int, halt: Halt) -> None:
        """A few steps of any optimiser."""
        sgd, options, (_, students, columns) = self._sgd, self._options, self._blocks.shape
        piece = min(self._longest, max(1, NUMBERS_PER_DRAW // columns))
        steps = self._steps(1 if self._first.twins.any() else min(most // sgd.batch, 64))
        for size in _step_sizes(rate, steps * sgd.batch):
            number, scalar_size = 1.0 + self.clock // sgd.batch, size * self._signal.scalar_rate
            weights = self._blocks[self._own].to(self._dtype)
            scalars = self._scalars[self._own].to(self._dtype)
            for done in range(0, sgd.batch, piece):
                if halt[0]:
                    return
                x, labels = self._queue.first(min(piece, sgd.batch - done))
                self._queue.drop(len(x))
                x = x.to(self._dtype)
                changes = self._signal.write(labels, x @ weights.T, scalars) / sgd.batch
                if not options.takes_steps:
                    changes[:, :students] *= size
                    changes[:, students:] *= scalar_size
                self._add(0, x[None], changes)
            for blocks, pace in (self._blocks, size), (self._scalars, scalar_size):
                if options.takes_steps and blocks.numel():
                    own = blocks[: len(options.own_blocks)]
                    own[:] = torch.stack(sgd.step(options.constants, pace, number, tuple(own)))
            if options.spherical:
                self._blocks[self._own] /= self._blocks[self._own].norm(dim=1, keepdim=True)
            for blocks in (self._blocks, self._scalars) if options.has_mean else ():
                blocks[-1].lerp_(blocks[self._own], 1 - share_kept(number - 1, number))
            self.clock += sgd.batch

    def _rejoin_twins(self, before: Tensor) -> None:
        """A product may round two equal rows differently, and the rule would blow that up."""
        weights = self._blocks[self._own]
        for a in np.flatnonzero(self._first.twins).tolist():
            b, sign = twin_of(self._first.twins, a)
            if (weights[a] - sign * weights[b]).norm() <= 1e-5 * (weights[a] - before[a]).norm():
                self._blocks[:, a] = sign * self._blocks[:, b]


class Window(NamedTuple):
    """Whole chunks of whole batches."""

    inputs: Tensor  # chunks × examples × columns
    labels: Tensor
    sizes: Tensor  # η/(dim·batch) for each example, as a column
    batch: int


def usual_rounds(tolerance: float) -> float:
    """A window that takes no more than this many can be longer."""
    return 3 - math.log10(max(tolerance, _ROUNDING))


def solve(
    window: Window, signal: Signal, weights: Tensor, scalars: Tensor, tolerance: float
) -> tuple[Tensor | None, int]:
    """Each example's c, with its change of the scalars in further columns; and the rounds taken.

    It ends once a round changes the fields by less than `tolerance` times what the window's own
    steps add to them. It gives None if the window is too long for that.
    """
    x, labels, sizes, batch = window
    (chunks, length, _), students = x.shape, len(weights)
    start, steps = (x @ weights.to(x.dtype).T).flatten(0, 1), chunks * length // batch
    own_steps = torch.arange(length, device=x.device) // batch
    gram = (x @ x.mT).mul_(own_steps[:, None] > own_steps)
    start = torch.cat([start, scalars.to(x.dtype).expand(len(start), -1)], dim=1)

    def changes_at(fields: Tensor) -> Tensor:
        changes = signal.write(labels, fields[:, :students], fields[:, students:]).mul_(sizes)
        changes[:, students:] *= signal.scalar_rate
        return changes

    changes, moved = changes_at(start), torch.zeros_like(start)
    for rounds in range(1, math.ceil(3 * usual_rounds(tolerance))):
        if rounds >= steps:  # each round makes one more step exact
            return changes, rounds
        c = changes[:, :students].reshape(chunks, length, students)
        fields = gram @ c
        fields[1:].baddbmm_(x[1:], (x[:-1].mT @ c[:-1]).cumsum_(0))
        before, moved = moved, fields.flatten(0, 1)
        if len(scalars):
            by_step = changes[:, students:].reshape(steps, batch, -1).sum(dim=1)
            earlier = (by_step.cumsum(0) - by_step).repeat_interleave(batch, dim=0)
            moved = torch.cat([moved, earlier], dim=1)
        changes = changes_at(start + moved)
        miss, whole = torch.stack([before.sub_(moved).norm(), moved.norm()]).tolist()
        if not math.isfinite(whole):
            break
        if miss <= max(tolerance, _ROUNDING) * whole:
            return changes, rounds
    return None, rounds
