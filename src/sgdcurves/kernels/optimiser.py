"""Batches, momentum, weight decay and averaging, as the compiled loops see them.

Each keeps a further copy of the students' rows: a velocity, which also gathers the batch, and a
running mean. The loops take None for plain SGD, and are then compiled without any of this.
"""

from typing import Any, NamedTuple

from sgdcurves.kernels.jit import inline
from sgdcurves.optimizer import SGD


class Optimiser(NamedTuple):
    """The blocks of rows are the velocity, if there is one, the weights, and then the mean."""

    batch: int
    momentum: float
    decay: float
    has_velocity: bool
    has_mean: bool

    @property
    def blocks(self) -> int:
        return 1 + self.has_velocity + self.has_mean


def optimiser_of(sgd: SGD) -> Optimiser:
    has_velocity = bool(sgd._options.keys() - {"average"})
    return Optimiser(sgd.batch, sgd.momentum, sgd.weight_decay, has_velocity, sgd.average)


def share_kept(earlier: Any, later: Any) -> Any:
    """What is left of (mean − weights) from one count of steps to a later one, at fixed weights.

    Step s keeps (s − 1)/(s + 3) of it, and the product telescopes. So the mean need only be
    brought up to date when the weights are about to change, and examples can still be skipped.
    """
    kept = (earlier + 1e-300) / (later + 1e-300)
    for shift in 1.0, 2.0, 3.0:
        kept *= (earlier + shift) / (later + shift)
    return kept


compiled_share_kept = inline(share_kept)
