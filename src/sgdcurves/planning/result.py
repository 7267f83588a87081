"""What a planner returns, and the table of rates that it exports."""

import os
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save

from sgdcurves import markup
from sgdcurves.atomic import write_atomically
from sgdcurves.data.whitening import Projection
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.optimizer import Optimizer
from sgdcurves.results.labels import in_head_units, in_words

SCHEDULE_FILE, TRANSFORM_FILE, SCRIPT_FILE = "schedule.csv", "transform.safetensors", "train.py"

_TOLERANCE = 1e-3
_IN_TORCH = {"sgd": ("SGD", "momentum"), "adam": ("AdamW", "betas", "eps")}
_SCRIPT = '''"""The plan in PyTorch: `head = train(x, y)` gives a `torch.nn.Linear` for raw rows."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

HERE = Path(__file__).parent
CLASSES = {classes!a}  # the label of each output
STEPS, BATCH, AVERAGE = {steps}, {sgd.batch}, {sgd.average}


def train(x, y):
    """`x` has a raw row for each example, and `y` its label."""
    numbers = {{label: number for number, label in enumerate(CLASSES)}}
    y = torch.tensor([numbers.get(label, -1) for label in np.asarray(y).tolist()])
    x, y = torch.as_tensor(np.asarray(x)).flatten(1)[y >= 0], y[y >= 0]
    # The rates hold only for rows that went through this transform.
    transform = load_file(HERE / "transform.safetensors")
    matrix, shift = transform["weight"], transform["bias"]
    x = torch.cat([(part.double() @ matrix.T + shift).float() for part in x.split(4096)])

    head = torch.nn.Linear({dim}, len(CLASSES), bias={bias})
    mean = torch.optim.swa_utils.AveragedModel(head)
    optimizer = torch.optim.{optimizer}(  # LambdaLR multiplies this lr
        head.parameters(), lr=1.0, {keywords}
    )
{scheduler}
    order = torch.cat([torch.randperm(len(y)) for _ in range(STEPS * BATCH // len(y) + 1)])
    for rows in order[: STEPS * BATCH].view(STEPS, BATCH):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(x[rows]), y[rows]).backward()
        optimizer.step()
        scheduler.step()
        if AVERAGE:
            mean.update_parameters(head)

    head, raw = mean.module if AVERAGE else head, torch.nn.Linear(matrix.shape[1], len(CLASSES))
    weight, bias = head.weight.double(), 0 if head.bias is None else head.bias
    raw.load_state_dict({{"weight": weight @ matrix, "bias": weight @ shift + bias}})
    return raw
'''


class Candidate(NamedTuple):
    """The best settings found in one family of schedules, and the objective that they end at."""

    sgd: Optimizer
    value: float
    stderr: float = 0.0  # zero for a value from the exact theory

    def shown(self) -> str:
        return f"{self.value:#.4g}" + (f" ± {self.stderr:.2g}" if self.stderr else "")


class Layer(NamedTuple):
    """The linear layer that a plan is for. All but `dim` belong to the user's own rows."""

    dim: int
    rows: int | None = None
    classes: tuple[object, ...] = ()
    bias: bool = False
    projection: Projection | None = None


@dataclass(frozen=True)
class Plan:
    """The best optimiser settings for a horizon.

    Attributes:
        sgd: The settings, ready for `simulate` or `solve`.
        value: The objective that they end at.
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
    _layer: Layer | None = field(default=None, repr=False, compare=False)

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Write what PyTorch needs to follow the plan, and return the names of the files.

        They are `schedule.csv`, and for `Features` also `train.py` and `transform.safetensors`.
        """
        if self._layer is None:
            raise InputError("this plan knows no model; save one that `plan` returned")
        return write_plan(Path(folder), self.sgd, self.until, self._layer)

    def __str__(self) -> str:
        return "\n".join([markup.plain_table(*self._table()), *self.notes])

    def _repr_html_(self) -> str:
        return markup.table(*self._table()) + markup.paragraphs(self.notes)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        entries = {"plan": Candidate(self.sgd, self.value, self.stderr), **self.rivals}
        rows = [[name, entry.shown(), self._in_words(entry.sgd)] for name, entry in entries.items()]
        return ["", self.objective, "settings"], rows

    def _in_words(self, sgd: Optimizer) -> str:
        layer = self._layer
        return in_words(
            sgd.settings()
            if layer is None
            else in_head_units(sgd.settings(), layer.dim, layer.rows)
        )


def write_plan(folder: Path, sgd: Optimizer, until: float, layer: Layer) -> list[str]:
    files = {SCHEDULE_FILE: schedule_csv(sgd, until, layer.dim).encode()}
    if layer.rows is not None:
        files |= {
            TRANSFORM_FILE: _transform(layer),
            SCRIPT_FILE: _script(sgd, until, layer).encode(),
        }
    for name, content in files.items():
        write_atomically(folder / name, content)
    return list(files)


def schedule_csv(sgd: Optimizer, until: float, dim: int) -> str:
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
    rows = np.column_stack([alpha, rates, alpha * dim / sgd.batch, rates / dim]).tolist()
    return "alpha,lr,step,torch_lr\n" + "".join(",".join(map(repr, row)) + "\n" for row in rows)


def scheduler_snippet(path: str | os.PathLike[str], column: str = "torch_lr") -> str:
    """PyTorch code that gives an `optimizer` the rates in a CSV file with a column `step`.

    `LambdaLR` multiplies the optimiser's own rate, which must therefore be 1. The factor is a
    plain `float`, because a checkpoint that holds NumPy's does not load with `weights_only`.
    """
    return _scheduler(repr(os.fspath(path)), column)


def _scheduler(path_as_code: str, column: str) -> str:
    return (
        f'table = np.genfromtxt({path_as_code}, delimiter=",", names=True, ndmin=1)\n'
        "scheduler = torch.optim.lr_scheduler.LambdaLR(\n"
        f'    optimizer, lambda step: float(np.interp(step, table["step"], table["{column}"]))\n'
        ")\n"
    )


def _transform(layer: Layer) -> bytes:
    """The state of a `torch.nn.Linear` from raw rows to those that were planned for."""
    mean, matrix = layer.projection or (np.zeros(layer.dim), np.eye(layer.dim))
    tensors = {"weight": np.ascontiguousarray(matrix.T), "bias": -mean @ matrix}
    return save(tensors, {"format": "pt", "sgdcurves_transform": "1"})


def _script(sgd: Optimizer, until: float, layer: Layer) -> str:
    if sgd.kind not in _IN_TORCH:
        raise UnsupportedError(f"PyTorch has no {type(sgd).__name__} to follow this plan with")
    optimizer, *names = _IN_TORCH[sgd.kind]
    return _SCRIPT.format(
        optimizer=optimizer,
        keywords=", ".join(f"{name}={getattr(sgd, name)!r}" for name in [*names, "weight_decay"]),
        classes=list(layer.classes),
        steps=round(until * layer.dim / sgd.batch),
        sgd=sgd,
        dim=layer.dim,
        bias=layer.bias,
        scheduler=textwrap.indent(_scheduler(f'HERE / "{SCHEDULE_FILE}"', "torch_lr"), "    "),
    )
