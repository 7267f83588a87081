"""`sgdcurves run`: one command for each model."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import Count, OptionalCount, OutputFlags, RunFlags, Words
from sgdcurves.cli.folder import claim
from sgdcurves.cli.run_files import RUN_FILES
from sgdcurves.errors import InputError

app = App(name="run", help="Simulate a model, set it against theory, and save the curves.")

_RUN, _OUTPUT = RunFlags(), OutputFlags()
Rate = Annotated[
    str | None,
    Parameter(
        allow_leading_hyphen=True,
        help="The learning rate in the papers' units: a number (1 by default); "
        "power:LR,SCALE,EXPONENT; linear:LR,UNTIL; cosine:LR,UNTIL; steps:ALPHA=LR,...; "
        "table:ALPHA=LR,...; or a CSV file with the columns alpha and lr.",
    ),
]


@app.command
def softmax(
    *,
    classes: Count = 3,
    dim: Count = 500,
    lr: Rate = None,
    until: float | None = None,
    run: RunFlags = _RUN,
    output: OutputFlags = _OUTPUT,
) -> None:
    """A softmax student on a teacher's hard labels: the one-third law of Kühn et al.

    Args:
        classes: The number of classes, from 2 to 1,000.
        dim: The input dimension.
        until: The last alpha = examples / dim; 1e5 by default.
    """
    model, sgd = sg.Softmax(classes, dim), sg.SGD(_rate(lr))
    claim(output.out, RUN_FILES, output.overwrite)
    _run(model, sgd, run.times(until, default=1e5), run, output)


@app.command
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
    run: RunFlags = _RUN,
    output: OutputFlags = _OUTPUT,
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
        torch_lr: The rate as PyTorch's lr at a batch size of one, in place of --lr.
        until: The last alpha = examples / dim; one epoch by default.
        epochs: The length in passes through the training rows, in place of --until.
    """
    from sgdcurves import checks
    from sgdcurves.data.readers import read_parts

    if lr is not None and torch_lr is not None:
        raise InputError("give the rate as --lr or as --torch-lr, not both")
    if epochs is not None and (until is not None or run.at is not None):
        raise InputError("give the length as only one of --epochs, --until and --at")
    sgd = sg.SGD(_rate(lr) if torch_lr is None else checks.number("--torch-lr", torch_lr))
    epochs = 1.0 if epochs is None else checks.number("--epochs", epochs, positive=True)
    claim(output.out, RUN_FILES, output.overwrite)
    (x, y), own_test = read_parts(path)
    held_out = (own_test or 0.1) if test is None else test
    model = sg.Features(x, y, labels, held_out, whiten, keep_classes, components, bias, seed)
    if torch_lr is not None:
        sgd = sg.SGD(model.lr_from_torch(torch_lr))
    _run(model, sgd, run.times(until, default=model.alpha_from_epochs(epochs)), run, output)


def _rate(text: str | None) -> Any:
    from sgdcurves.cli.rates import parse_rate

    return 1.0 if text is None else parse_rate(text)


def _run(model: Any, sgd: Any, times: dict[str, Any], run: RunFlags, output: OutputFlags) -> None:
    keywords = run.keywords()
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, keywords, output)
