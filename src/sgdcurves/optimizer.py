"""How a model is trained."""

from dataclasses import dataclass
from typing import Any

from sgdcurves import schedules
from sgdcurves.errors import InputError
from sgdcurves.schedules import Schedule


@dataclass(frozen=True)
class SGD:
    """Online stochastic gradient descent: one fresh example a step.

    Args:
        lr: The learning rate η in the papers' units, J += (η/√dim)·g·ξ. A number, or a schedule
            from `sgdcurves.schedules`.
    """

    lr: float | Schedule

    def __post_init__(self) -> None:
        if isinstance(self.lr, Schedule):
            return
        if callable(self.lr):
            raise InputError(
                "lr must be a number or one of sgdcurves.schedules; "
                "for your own function f, use schedules.table(alpha, f(alpha))"
            )
        object.__setattr__(self, "lr", schedules.checked_rate(self.lr))

    @property
    def _schedule(self) -> Schedule:
        return self.lr if isinstance(self.lr, Schedule) else schedules.Constant(self.lr)

    def _settings(self) -> dict[str, Any]:
        return {"lr": schedules.describe(self.lr) if isinstance(self.lr, Schedule) else self.lr}
