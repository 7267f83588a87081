"""`sgdcurves run features`."""

from dataclasses import asdict, replace
from pathlib import Path

import sgdcurves as sg
from sgdcurves.cli.data_flags import DATA, DataFlags
from sgdcurves.cli.flags import (
    OPTIMISER,
    OUTPUT,
    RUN,
    OptimiserFlags,
    OutputFlags,
    Rate,
    RunFlags,
)
from sgdcurves.cli.folder import claim
from sgdcurves.cli.run_files import RUN_FILES
from sgdcurves.errors import InputError


def features(
    path: Path,
    /,
    *,
    lr: Rate = None,
    torch_lr: float | None = None,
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
        torch_lr: The rate as PyTorch's lr, in place of --lr.
        until: The last alpha = examples / dim; one epoch by default.
        epochs: The length in passes through the training rows, in place of --until.
    """
    from sgdcurves import checks
    from sgdcurves.cli.rates import parse_rate

    if lr is not None and torch_lr is not None:
        raise InputError("give the rate as --lr or as --torch-lr, not both")
    if epochs is not None and (until is not None or run.at is not None):
        raise InputError("give the length as only one of --epochs, --until and --at")
    rate = parse_rate(lr) if torch_lr is None else checks.number("--torch-lr", torch_lr)
    sgd = sg.SGD(rate, **asdict(optimiser))
    epochs = 1.0 if epochs is None else checks.number("--epochs", epochs, positive=True)
    claim(output.out, RUN_FILES, output.overwrite)
    model = data.build(path)
    if torch_lr is not None:
        sgd = replace(sgd, lr=model.lr_from_torch(torch_lr))
    times = run.times(until, default=model.alpha_from_epochs(epochs))
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, run.keywords(), output)
