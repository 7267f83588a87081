"""What a planner returns."""

from dataclasses import dataclass
from typing import NamedTuple

from sgdcurves.optimizer import SGD


class Candidate(NamedTuple):
    """The best settings found in one family of schedules, and the objective that they end at."""

    sgd: SGD
    value: float
    stderr: float = 0.0  # zero for a value from the exact theory


@dataclass(frozen=True)
class Plan:
    """The best optimiser settings for a horizon.

    Attributes:
        sgd: The settings, ready for `simulate` or `solve`.
        value: The objective that they end at.
        stderr: Its standard error; zero if it comes from the exact theory.
        objective: "error" or "loss".
        until: The horizon α.
        rivals: The usual families by name, such as "constant", each tuned for this horizon.
        notes: What the user should know, in sentences.
    """

    sgd: SGD
    value: float
    stderr: float
    objective: str
    until: float
    rivals: dict[str, Candidate]
    notes: tuple[str, ...] = ()
