"""`sgdcurves run features` and `sgdcurves plan features`."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import sgdcurves as sg
from sgdcurves import checks
from sgdcurves.cli.flags import OUTPUT, Count, OptionalCount, OutputFlags, Words
from sgdcurves.cli.output import claim
from sgdcurves.errors import InputError
from sgdcurves.features.export import SCRIPT_FILE, TRANSFORM_FILE
from sgdcurves.heads.files.readers import read_split
from sgdcurves.planning.command import PLAN, PLAN_FILES, PlanFlags, report_plan
from sgdcurves.questions.experiment import claim_run, run_experiment
from sgdcurves.questions.flags import OPTIMISER, RUN, OptimiserFlags, Rate, RunFlags
from sgdcurves.schedule_text import names_a_file, parse_schedule


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    x: str | None = None
    """The name of the features in the file, or their columns, where that is not plain."""
    y: str | None = None
    """The name of the labels; beside a .npy file, the path of the labels."""
    labels: str = "real"
    """real, teacher (a head fitted to the real labels) or random-teacher."""
    test: float | None = None
    """The share of the rows to hold out; by default the data's own test rows, or else 0.1."""
    whiten: Annotated[bool, Parameter(negative="--no-whiten")] = True
    """Give the features unit covariance, fitted on the training rows."""
    keep_classes: Words = None
    """Use only the rows with these labels: 1,7,8."""
    components: OptionalCount = None
    """Keep only this many principal components."""
    bias: bool = False
    """Give each class a trained offset."""
    seed: Count = 0
    """Fixes the held-out rows and the teacher."""
    ambiguous_labels: str = "refuse"
    """For -1 or -100 beside other classes, and for Cat beside cat: keep each as a class, or clean
    them (the first are unlabelled, the second merged)."""

    def build(self, path: Path) -> Any:
        keywords = dict(vars(self))
        x, y, reading = (keywords.pop(name) for name in ("x", "y", "ambiguous_labels"))
        (x, y), keywords["test"] = read_split(path, x, y, self.test, self.keep_classes, reading)
        return sg.Features(x, y, **keywords, progress=True)


DATA = DataFlags()


def run_features(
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

    if lr is not None and torch_lr is not None:
        raise InputError("give the rate as --lr or as --torch-lr, not both")
    if epochs is not None and (until is not None or run.at is not None):
        raise InputError("give the length as only one of --epochs, --until and --at")
    rate = lr if torch_lr is None else parse_schedule(torch_lr, "--torch-lr")
    if isinstance(rate, float):
        checks.number("--torch-lr", rate)
    sgd = optimiser.build(rate)
    epochs = 1.0 if epochs is None else checks.number("--epochs", epochs, positive=True)
    claim_run(output)
    model = data.build(path)
    # A plan's schedule.csv names its own units, and means the same to either flag.
    if torch_lr is not None and not names_a_file(torch_lr):
        sgd = replace(sgd, lr=_in_papers_units(rate, model))
    times = run.times(until, default=model.alpha_from_epochs(epochs))

    run_experiment(model, sgd, times, run.keywords(), output)


def _in_papers_units(rate: Any, model: Any) -> Any:
    """A rate, or a schedule over epochs, from PyTorch's units."""
    if isinstance(rate, float):
        return model.lr_from_torch(rate)
    times = dict.fromkeys(("alpha", "until", "scale"), model.alpha_from_epochs(1))
    changes = {}
    for name in (field.name for field in fields(rate)):
        value, factor = getattr(rate, name), (times | {"lr": model.units.rate_divisor}).get(name)
        if isinstance(value, sg.schedules.Schedule):
            changes[name] = _in_papers_units(value, model)
        elif factor is not None:
            changes[name] = (
                tuple(factor * v for v in value) if isinstance(value, tuple) else factor * value
            )
    return replace(rate, **changes)


def plan_features(
    path: Path,
    /,
    *,
    epochs: float | None = None,
    until: float | None = None,
    max_torch_lr: float | None = None,
    threads: OptionalCount = None,
    data: DataFlags = DATA,
    wanted: PlanFlags = PLAN,
    optimiser: OptimiserFlags = OPTIMISER,
    output: OutputFlags = OUTPUT,
) -> None:
    """Plan for a head on your own features, by simulation on a validation split.

    Args:
        path: A file of features and labels, or a folder of them.
        epochs: The budget in passes through the training rows; one by default.
        until: The budget as alpha = examples / dim, in place of --epochs.
        max_torch_lr: A cap on the rate as PyTorch's lr, in place of --max-lr.
        threads: How many threads to use; by default, all cores.
    """

    if epochs is not None and until is not None:
        raise InputError("give the budget as --epochs or as --until, not both")
    if max_torch_lr is not None and wanted.max_lr is not None:
        raise InputError("give the cap as --max-lr or as --max-torch-lr, not both")
    claim(output.out, [*PLAN_FILES, TRANSFORM_FILE, SCRIPT_FILE], output.overwrite)
    model, keywords = data.build(path), wanted.keywords(optimiser)
    if max_torch_lr is not None:
        keywords["max_lr"] = model.lr_from_torch(max_torch_lr)
    if until is None:
        until = model.alpha_from_epochs(1 if epochs is None else epochs)
    found = sg.plan(model, until, **keywords, progress=True, threads=threads)

    report_plan(model, found, wanted.verify, output, threads)
