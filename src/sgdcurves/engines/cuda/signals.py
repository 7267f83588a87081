"""The built-in signals on tensors with a row for each example.

A thread's source loops over the students, which here would cost a launch for each of them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from sgdcurves.arrays import Floats
from sgdcurves.models.base import Form
from sgdcurves.models.committee.model import Committee


class Signal(NamedTuple):
    # From the teacher fields, once for each example.
    label: Callable[[Tensor, torch.Generator], Tensor]
    # From the labels, the student fields and the scalars: g and, in further columns, h.
    write: Callable[[Tensor, Tensor, Tensor], Tensor]
    scalar_rate: float = 1.0


def signal_of(form: Form, device: torch.device) -> Signal:
    builders: dict[str, Callable[..., Signal]] = {
        "classifier": classifier,
        "committee": partial(_committee, device),
        "perceptron": lambda: Signal(lambda u, _: torch.where(u > 0, 1.0, -1.0), _perceptron),
    }
    return builders[form.name](*form.parts)


def classifier(
    criterion: str = "cross-entropy",
    smoothing: float = 0.0,
    noise: float = 0.0,
    temperature: float = 0.0,
) -> Signal:
    def label(u: Tensor, generator: torch.Generator) -> Tensor:
        if not (noise or temperature):
            return u.argmax(dim=1, keepdim=True)
        gaps = (u - u.amax(dim=1, keepdim=True)).double()
        chances = torch.softmax(gaps / max(temperature, 1e-200), dim=1)
        return torch.multinomial((1 - noise) * chances + noise / u.shape[1], 1, generator=generator)

    def write(labels: Tensor, t: Tensor, scalars: Tensor) -> Tensor:
        push = torch.ones_like(t[:, :1])
        if criterion == "hinge":
            rivals = t.scatter(1, labels, -math.inf)
            best = rivals.amax(dim=1, keepdim=True)
            push, tied = push * (t.gather(1, labels) - best < 1), rivals == best
            g = tied * (-push / tied.sum(dim=1, keepdim=True))
        else:
            g = -t if criterion == "squared" else torch.softmax(t, dim=1).neg_()
        g.scatter_add_(1, labels, push - smoothing)
        return g.add_(smoothing / t.shape[1]) if smoothing else g

    return Signal(label, write)


def _erf(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.erf(x / math.sqrt(2)), math.sqrt(2 / math.pi) * torch.exp(-0.5 * x * x)


def _perceptron(labels: Tensor, t: Tensor, scalars: Tensor) -> Tensor:
    output, slope = _erf(t)
    return (labels - output) * slope


_ACTIVATIONS: dict[str, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    "erf": _erf,
    "relu": lambda x: (x.relu(), (x > 0).to(x.dtype)),
    "square": lambda x: (x * x, 2 * x),
    "tanh": lambda x: (x.tanh(), x.cosh() ** -2),
    "identity": lambda x: (x, torch.ones_like(x)),
}


def _committee(device: torch.device, model: Committee, mixing_of_fields: Floats) -> Signal:
    trains_v = model.second_layer_lr > 0
    activation, of_teacher = (_ACTIVATIONS.get(one) or one.on_arrays for one in model.activations)
    deviation = math.sqrt(model.noise_variance)
    mixing, first_v, teacher_v = (
        torch.tensor(part, dtype=torch.float64, device=device)
        for part in (mixing_of_fields, model.first_v, model.teacher_v)
    )

    def label(u: Tensor, generator: torch.Generator) -> Tensor:
        clean = of_teacher(u.double() @ mixing.T)[0] @ teacher_v[:, None]
        return clean + deviation * torch.randn(clean.shape, generator=generator, device=device)

    def write(labels: Tensor, t: Tensor, scalars: Tensor) -> Tensor:
        (value, slope), v = activation(t), scalars if trains_v else first_v.to(t.dtype)
        miss = labels.to(t.dtype) - (value * v).sum(dim=1, keepdim=True)
        return miss * (torch.cat([v * slope, value], dim=1) if trains_v else v * slope)

    return Signal(label, write, model.second_layer_lr)
