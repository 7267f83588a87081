"""`sgdcurves run features`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import (
    OPTIMISER,
    OUTPUT,
    RUN,
    Count,
    OptimiserFlags,
    OptionalCount,
    OutputFlags,
    Rate,
    RunFlags,
    Words,
)
from sgdcurves.cli.folder import claim
from sgdcurves.cli.run_files import RUN_FILES
from sgdcurves.errors import InputError


def features(
    path: Path,
    /,
    *,
    labels: str = "real",
    test: float | None = None,
    whiten: Annotated[bool, Parameter(negative="--no-whiten")] = True,
    keep_classes: Words = None,
    components: OptionalCount = None,
    bias: bool = False,
    seed: Count = 0,
    lr: Rate = None,
    torch_lr: float | None = None,
    until: float | None = None,
    epochs: float | None = None,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """A softmax head on your own features.

    Args:
        path: A .npz file with the arrays x and y, or a folder of idx files.
        labels: real, teacher (a head fitted to the real labels) or random-teacher.
        test: The share of the rows to hold out; by default the data's own test rows, or else 0.1.
        whiten: Give the features unit covariance, fitted on the training rows.
        keep_classes: Use only the rows with these labels: 1,7,8.
        components: Keep only this many principal components.
        bias: Give each class a trained offset.
        seed: Fixes the held-out rows and the teacher.
        torch_lr: The rate as PyTorch's lr, in place of --lr.
        until: The last alpha = examples / dim; one epoch by default.
        epochs: The length in passes through the training rows, in place of --until.
    """
    from sgdcurves import checks
    from sgdcurves.cli.rates import parse_rate
    from sgdcurves.data.readers import read_parts

    if lr is not None and torch_lr is not None:
        raise InputError("give the rate as --lr or as --torch-lr, not both")
    if epochs is not None and (until is not None or run.at is not None):
        raise InputError("give the length as only one of --epochs, --until and --at")
    rate = parse_rate(lr) if torch_lr is None else checks.number("--torch-lr", torch_lr)
    sgd = sg.SGD(rate, **asdict(optimiser))
    epochs = 1.0 if epochs is None else checks.number("--epochs", epochs, positive=True)
    claim(output.out, RUN_FILES, output.overwrite)
    (x, y), own_test = read_parts(path)
    held_out = (own_test or 0.1) if test is None else test
    model = sg.Features(
        x, y, labels, held_out, whiten, keep_classes, components, bias, seed, progress=True
    )
    if torch_lr is not None:
        sgd = replace(sgd, lr=model.lr_from_torch(torch_lr))
    times = run.times(until, default=model.alpha_from_epochs(epochs))
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, run.keywords(), output)
