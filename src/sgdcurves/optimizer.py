"""How a model is trained."""

from dataclasses import dataclass, fields
from typing import Any

from sgdcurves import checks, schedules
from sgdcurves.errors import InputError
from sgdcurves.schedules import Schedule

MAX_BATCH = 10**9
MAX_WEIGHT_DECAY = 1e6


@dataclass(frozen=True)
class SGD:
    """Online stochastic gradient descent, step for step as `torch.optim.SGD` with lr = η/dim.

    In terms of W = J/√dim, a step takes the batch's mean G of g·ξ, and then does
    V = momentum·V + G − weight_decay·W and W += (η/dim)·V, with η at the batch's first example.

    Args:
        lr: The learning rate η in the papers' units: a number, or a schedule from
            `sgdcurves.schedules`.
        batch: The examples in a step. α still counts examples.
        momentum: Heavy-ball momentum, from 0 up to but not including 1.
        weight_decay: λ, the same number as PyTorch's.
        average: Report the running mean of the weights, mean += 4·(W − mean)/(step + 3), which
            favours recent steps. Training is not changed.
    """

    lr: float | Schedule
    batch: int = 1
    momentum: float = 0.0
    weight_decay: float = 0.0
    average: bool = False

    def __post_init__(self) -> None:
        if callable(self.lr) and not isinstance(self.lr, Schedule):
            raise InputError(
                "lr must be a number or one of sgdcurves.schedules; "
                "for your own function f, use schedules.table(alpha, f(alpha))"
            )
        checks.assign(
            self,
            lr=self.lr if isinstance(self.lr, Schedule) else schedules.checked_rate(self.lr),
            batch=checks.count("batch", self.batch, least=1, most=MAX_BATCH),
            momentum=checks.number("momentum", self.momentum),
            weight_decay=checks.number("weight_decay", self.weight_decay, most=MAX_WEIGHT_DECAY),
            average=checks.flag("average", self.average),
        )
        if self.momentum >= 1:
            raise InputError(f"momentum must be below 1, not {self.momentum:g}; 0.9 is usual")

    @property
    def _schedule(self) -> Schedule:
        return self.lr if isinstance(self.lr, Schedule) else schedules.Constant(self.lr)

    @property
    def _options(self) -> dict[str, Any]:
        """The settings, other than the rate, that differ from plain SGD."""
        given = {field: getattr(self, field.name) for field in fields(self)[1:]}
        return {field.name: value for field, value in given.items() if value != field.default}

    @property
    def _gain(self) -> float:
        """What the batch and momentum multiply the rate by, as dim → ∞."""
        return 1 / (self.batch * (1 - self.momentum))

    def _settings(self) -> dict[str, Any]:
        lr = schedules.describe(self.lr) if isinstance(self.lr, Schedule) else self.lr
        return {"lr": lr, **self._options}
