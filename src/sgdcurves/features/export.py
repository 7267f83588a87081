"""A plan for the user's rows, as a PyTorch script and the transform that it needs."""

import textwrap
from typing import Any

import numpy as np
from safetensors.numpy import save

from sgdcurves.errors import UnsupportedError
from sgdcurves.features.prepare import Prepared
from sgdcurves.optimizer import SGD, Optimizer
from sgdcurves.optimizer.adam import Adam
from sgdcurves.schedule_text import scheduler_code

TRANSFORM_FILE, SCRIPT_FILE = "transform.safetensors", "train.py"
_LEAST_EPS = 1e-30  # with none, PyTorch takes 0/0 for a feature that has no gradient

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
    mean = torch.optim.swa_utils.AveragedModel(  # a running mean that favours recent steps
        head, avg_fn=lambda old, new, count: old + 4 * (new - old) / (count + 4)
    )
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


def exported_files(sgd: Optimizer, until: float, data: Prepared) -> dict[str, bytes]:
    return {TRANSFORM_FILE: _transform(data), SCRIPT_FILE: _script(sgd, until, data).encode()}


def _transform(data: Prepared) -> bytes:
    """The state of a `torch.nn.Linear` from raw rows to those that were planned for."""
    mean, matrix = data.projection or (np.zeros(data.dim), np.eye(data.dim))
    tensors = {"weight": np.ascontiguousarray(matrix.T), "bias": -mean @ matrix}
    return save(tensors, {"format": "pt", "sgdcurves_transform": "1"})


def _script(sgd: Optimizer, until: float, data: Prepared) -> str:
    own: dict[str, Any]
    if type(sgd) is SGD:  # a subclass may take other steps
        optimizer, own = "SGD", {"momentum": sgd.momentum}
    elif type(sgd) is Adam:
        optimizer, own = "AdamW", {"betas": sgd.betas, "eps": max(sgd.eps, _LEAST_EPS)}
    else:
        raise UnsupportedError(f"PyTorch has no {type(sgd).__name__} to follow this plan with")
    own["weight_decay"] = sgd.weight_decay
    return _SCRIPT.format(
        optimizer=optimizer,
        keywords=", ".join(f"{name}={value!r}" for name, value in own.items()),
        classes=list(data.classes),
        steps=round(until * data.dim / sgd.batch),
        sgd=sgd,
        dim=data.dim,
        bias=data.bias,
        scheduler=textwrap.indent(scheduler_code('HERE / "schedule.csv"', "torch_lr"), "    "),
    )
