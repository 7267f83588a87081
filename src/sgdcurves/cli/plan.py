"""`sgdcurves plan`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter

from sgdcurves.cli.data_flags import DATA, DataFlags
from sgdcurves.cli.flags import OUTPUT, SOFTMAX, Count, OutputFlags, SoftmaxFlags
from sgdcurves.cli.folder import claim, figure_names
from sgdcurves.errors import InputError

app = App(name="plan", help="Find the best learning-rate schedule for a budget.")

PLAN_FILES = ("schedule.csv", *figure_names("plan"))


@Parameter(name="*", group="Plan")
@dataclass(frozen=True, kw_only=True)
class PlanFlags:
    objective: str = "error"
    """error or loss."""
    max_lr: float | None = None
    """A cap on the rate, in the papers' units."""
    batch: Count = 1
    """The examples in a step."""
    momentum: float = 0.0
    """Heavy-ball momentum, below 1."""
    weight_decay: float = 0.0
    """The same number as PyTorch's."""
    verify: bool = False
    """Simulate the winner; on features, against the test rows."""

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "verify"}


_PLAN = PlanFlags()


@app.command
def softmax(
    *,
    until: float | None = None,
    target: float | None = None,
    model: SoftmaxFlags = SOFTMAX,
    wanted: PlanFlags = _PLAN,
    output: OutputFlags = OUTPUT,
) -> None:
    """Plan for the Gaussian softmax model, by its exact theory.

    Args:
        until: The horizon, alpha = examples / dim; 1e5 by default.
        target: In place of --until: find how many examples reach this error or loss.
    """
    import sgdcurves as sg

    built = model.build()
    claim(output.out, PLAN_FILES, output.overwrite)
    until = 1e5 if until is None and target is None else until
    found = sg.plan(built, until, target=target, **wanted.keywords(), progress=True)
    from sgdcurves.cli.plan_report import report_plan

    report_plan(built, found, wanted.verify, output)


@app.command
def features(
    path: Path,
    /,
    *,
    epochs: float | None = None,
    until: float | None = None,
    max_torch_lr: float | None = None,
    data: DataFlags = DATA,
    wanted: PlanFlags = _PLAN,
    output: OutputFlags = OUTPUT,
) -> None:
    """Plan for a head on your own features, by simulation on a validation split.

    Args:
        path: A file of features and labels, or a folder of them.
        epochs: The budget in passes through the training rows; one by default.
        until: The budget as alpha = examples / dim, in place of --epochs.
        max_torch_lr: A cap on the rate as PyTorch's lr, in place of --max-lr.
    """
    import sgdcurves as sg

    if epochs is not None and until is not None:
        raise InputError("give the budget as --epochs or as --until, not both")
    if max_torch_lr is not None and wanted.max_lr is not None:
        raise InputError("give the cap as --max-lr or as --max-torch-lr, not both")
    claim(output.out, PLAN_FILES, output.overwrite)
    model, keywords = data.build(path), wanted.keywords()
    if max_torch_lr is not None:
        keywords["max_lr"] = model.lr_from_torch(max_torch_lr)
    if until is None:
        until = model.alpha_from_epochs(1 if epochs is None else epochs)
    found = sg.plan(model, until, **keywords, progress=True)
    from sgdcurves.cli.plan_report import report_plan

    report_plan(model, found, wanted.verify, output)
