"""`sgdcurves run features`."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import sgdcurves as sg
from sgdcurves.cli.data_flags import DATA, DataFlags
from sgdcurves.cli.flags import OPTIMISER, OUTPUT, RUN, OptimiserFlags, OutputFlags, Rate, RunFlags
from sgdcurves.cli.run_files import claim_run
from sgdcurves.errors import InputError


def features(
    path: Path,
    /,
    *,
    lr: Rate = None,
    torch_lr: str | None = None,
    until: float | None = None,
    epochs: float | None = None,
    data: DataFlags = DATA,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """A softmax head on your own features.

    Args:
        path: A file of features and labels, or a folder of them.
        torch_lr: The rate as PyTorch's lr, in place of --lr: a number, or a schedule in the forms
            of --lr with its times in epochs, such as cosine:0.01,3.
        until: The last alpha = examples / dim; one epoch by default.
        epochs: The length in passes through the training rows, in place of --until.
    """
    from sgdcurves import checks
    from sgdcurves.cli.rates import parse_rate

    if lr is not None and torch_lr is not None:
        raise InputError("give the rate as --lr or as --torch-lr, not both")
    if epochs is not None and (until is not None or run.at is not None):
        raise InputError("give the length as only one of --epochs, --until and --at")
    rate = parse_rate(lr) if torch_lr is None else _parse_torch_rate(torch_lr)
    sgd = optimiser.build(rate)
    epochs = 1.0 if epochs is None else checks.number("--epochs", epochs, positive=True)
    claim_run(output)
    model = data.build(path)
    if torch_lr is not None and not _is_file(torch_lr):
        sgd = replace(sgd, lr=_in_papers_units(rate, model))
    times = run.times(until, default=model.alpha_from_epochs(epochs))
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, run.keywords(), output)


def _parse_torch_rate(text: str) -> Any:
    from sgdcurves import checks
    from sgdcurves.cli.rates import parse_rate

    try:
        rate = parse_rate(text)
    except InputError as refusal:
        message = str(refusal).replace("--lr", "--torch-lr").replace("ALPHA", "EPOCH")
        raise InputError(message) from None
    return checks.number("--torch-lr", rate) if isinstance(rate, float) else rate


def _is_file(text: str) -> bool:
    """A plan's schedule.csv names its own units, and means the same to either flag."""
    return text.lower().endswith(".csv") or Path(text).is_file()


def _in_papers_units(rate: Any, model: Any) -> Any:
    """A rate, or a schedule over epochs, from PyTorch's units."""
    if isinstance(rate, float):
        return model.lr_from_torch(rate)
    times = dict.fromkeys(("alpha", "until", "scale"), model.alpha_from_epochs(1))
    changes = {}
    for name in (field.name for field in fields(rate)):
        value, factor = getattr(rate, name), (times | {"lr": model.dim}).get(name)
        if isinstance(value, sg.schedules.Schedule):
            changes[name] = _in_papers_units(value, model)
        elif factor is not None:
            changes[name] = (
                tuple(factor * v for v in value) if isinstance(value, tuple) else factor * value
            )
    return replace(rate, **changes)
