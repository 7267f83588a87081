"""`sgdcurves plan`."""

from dataclasses import dataclass
from typing import Any

from cyclopts import App, Parameter

from sgdcurves.cli.flags import OUTPUT, SOFTMAX, Count, OutputFlags, SoftmaxFlags
from sgdcurves.cli.folder import claim, figure_names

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
    """Simulate the winner."""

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
