"""What a planner returns, and the table of rates that it exports."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgdcurves import markup
from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.optimizer import Optimizer
from sgdcurves.results.labels import in_words
from sgdcurves.units import Units

SCHEDULE_FILE = "schedule.csv"

_TOLERANCE = 1e-3


class Candidate(NamedTuple):
    """The best settings found in one family of schedules, and the objective that they end at."""

    sgd: Optimizer
    value: float
    stderr: float = 0.0  # zero for a value from the exact theory

    def shown(self) -> str:
        if self.value == np.inf:
            return "diverges"
        return f"{self.value:#.4g}" + (f" ± {self.stderr:.2g}" if self.stderr else "")


@dataclass(frozen=True)
class Plan:
    """The best optimiser settings for a horizon.

    Attributes:
        sgd: The settings, ready for `simulate` or `solve`.
        value: The objective that they end at: by the theory, unless runs refute it.
        stderr: Its standard error; zero if it comes from the exact theory.
        objective: The variable that was minimised.
        until: The horizon α.
        rivals: The usual families by name, such as "constant", each tuned for this horizon.
        notes: What the user should know, in sentences.
        simulated: For a plan from the theory, the `value` and `stderr` of runs at the model's
            `dim`; None if it was not checked.
    """

    sgd: Optimizer
    value: float
    stderr: float
    objective: str
    until: float
    rivals: dict[str, Candidate]
    notes: tuple[str, ...] = ()
    simulated: Candidate | None = None
    _model: Model | None = field(default=None, repr=False, compare=False)

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Write what PyTorch needs to follow the plan, and return the names of the files.

        They are `schedule.csv`, and for `Features` also `train.py` and `transform.safetensors`.
        """
        if self._model is None:
            raise InputError("this plan knows no model; save one that `plan` returned")
        files = {SCHEDULE_FILE: schedule_csv(self.sgd, self.until, self._model.units).encode()}
        files |= self._model.exported(self.sgd, self.until)
        for name, content in files.items():
            write_atomically(Path(folder) / name, content)
        return list(files)

    def __str__(self) -> str:
        return "\n".join([markup.plain_table(*self._table()), *self.notes])

    def _repr_html_(self) -> str:
        return markup.table(*self._table()) + markup.paragraphs(self.notes)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        entries = {"plan": Candidate(self.sgd, self.value, self.stderr), **self.rivals}
        rows = [[name, entry.shown(), self._in_words(entry.sgd)] for name, entry in entries.items()]
        return ["", self.objective, "settings"], rows

    def _in_words(self, sgd: Optimizer) -> str:
        settings = sgd.settings()
        return in_words(self._model.units.shown(settings) if self._model else settings)


def schedule_csv(sgd: Optimizer, until: float, units: Units) -> str:
    """Points between which straight lines follow the rate to 0.1%.

    `step` counts optimiser steps, and `torch_lr` is for logits W·x.
    """
    schedule = sgd.schedule
    bends = np.array([cut for cut in schedule.breakpoints if cut < until])
    jumps = bends[
        ~np.isclose(schedule(bends * (1 - 1e-9)), schedule(bends), rtol=_TOLERANCE, atol=0)
    ]
    alpha = np.unique([0, until, *bends, *(jumps * (1 - 1e-9))])
    while True:
        # Three points, because at an inflection the middle alone lies on the line.
        inside, rates = alpha[:-1] + np.outer([0.25, 0.5, 0.75], np.diff(alpha)), schedule(alpha)
        wanted = schedule(inside)
        rough = (np.abs(np.interp(inside, alpha, rates) - wanted) > _TOLERANCE * wanted).any(axis=0)
        rough &= np.diff(alpha) > np.maximum(1e-6 * alpha[1:], 1e-12)
        if not rough.any():
            break
        alpha = np.union1d(alpha, inside[1, rough])
    steps = alpha * units.examples_per_alpha / sgd.batch
    rows = np.column_stack([alpha, rates, steps, rates / units.rate_divisor]).tolist()
    return "alpha,lr,step,torch_lr\n" + "".join(",".join(map(repr, row)) + "\n" for row in rows)
