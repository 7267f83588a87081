"""`sgdcurves plan`."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import xarray as xr
from cyclopts import App, Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import OUTPUT, OutputFlags
from sgdcurves.cli.output import (
    claim,
    figure_names,
    print_json,
    print_notes,
    print_table,
    write_figure,
)
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.planning.result import Candidate, Plan
from sgdcurves.questions.flags import OPTIMISER, OptimiserFlags, model_commands
from sgdcurves.results.grid import alpha_grid
from sgdcurves.results.labels import in_words
from sgdcurves.results.statistics import estimate

HELP = """Find the best learning-rate schedule for a budget.

Your own model goes in the place of a command, as file.py:name."""

_UNTIL = "The horizon, alpha = examples / dim; by default 1e5 for softmax, and otherwise 1e3."
_TARGET = "In place of --until: find how many examples reach this value of the objective."
Until = Annotated[float | None, Parameter(help=_UNTIL)]
Target = Annotated[float | None, Parameter(help=_TARGET)]

PLAN_FILES = ("schedule.csv", *figure_names("plan"))


@Parameter(name="*", group="Plan")
@dataclass(frozen=True, kw_only=True)
class PlanFlags:
    objective: str | None = None
    """The variable to minimise; by default the error, the risk or the only metric."""
    max_lr: float | None = None
    """A cap on the rate, in the papers' units."""
    check: Annotated[bool, Parameter(negative="--no-check")] = True
    """Simulate a plan from the theory where that is cheap, and retune it if it does not hold."""
    verify: bool = False
    """Simulate the winner; on features, against the test rows."""

    def keywords(self, optimiser: OptimiserFlags) -> dict[str, Any]:
        if optimiser.average:
            raise InputError("plan chooses whether to average; leave --average out")
        own = {name: value for name, value in vars(self).items() if name != "verify"}
        return own | {"optimizer": optimiser.build(None)}


PLAN = PlanFlags()


def plan(arguments: list[str]) -> App:
    return model_commands("plan", HELP, _any_model, arguments)


def _any_model(
    *,
    until: Until = None,
    target: Target = None,
    model: Any = None,
    wanted: PlanFlags = PLAN,
    optimiser: OptimiserFlags = OPTIMISER,
    output: OutputFlags = OUTPUT,
) -> None:
    built, keywords = model.build(), wanted.keywords(optimiser)
    claim(output.out, PLAN_FILES, output.overwrite)
    until = built.usual_horizons[1] if until is None and target is None else until
    found = sg.plan(built, until, target=target, **keywords, progress=True)
    report_plan(built, found, wanted.verify, output)


def report_plan(
    model: Model, plan: Plan, verify: bool, output: OutputFlags, threads: int | None = None
) -> None:
    files, settings = plan.save(output.out), model.settings()
    entries = {"plan": Candidate(plan.sgd, plan.value, plan.stderr), **plan.rivals}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are notes too
        curves = {
            name: _curve(model, entry, plan.until, threads)
            for name, entry in entries.items()
            if entry.value < np.inf
        }
        check, notes = None, [*plan.notes]
        if plan.simulated is None:  # or the runs have answered the theory's cautions
            notes += curves["plan"].notes.splitlines()
        try:
            check = (
                sg.simulate(model, plan.sgd, plan.until, seeds=8, threads=threads, progress=True)
                if verify
                else None
            )
        except sg.InputError as refusal:
            notes.append(f"The plan could not be simulated: {refusal}.")
    units = model.units
    examples = round(plan.until * units.examples_per_alpha)
    length = (
        f"{plan.until / units.epoch:.3g} epochs" if units.in_epochs else f"horizon {plan.until:g}"
    )
    title = f"{in_words(settings)}; {'1 epoch' if length == '1 epochs' else length}"

    def draw() -> object:
        from sgdcurves.planning.plot import plot_plan

        return plot_plan(curves, plan.objective, title, check)

    files += write_figure(draw, output.out, "plan")
    rows = [_row(name, entry, plan, units.rate_divisor) for name, entry in entries.items()]
    notes, verified = list(dict.fromkeys(notes)), None
    if check is not None:
        mean, stderr = (part[-1].item() for part in estimate(check, plan.objective))
        verified = {"value": mean, "stderr": stderr}
        ending = "diverges in some; cap the rate with --max-lr"
        if np.isfinite(mean):
            ending = f"ends at {mean:.4g} ± {stderr:.2g}"
        notes.append(f"Simulated with 8 seeds, the plan {ending}.")
    if output.json:
        about = {"model": settings, "objective": plan.objective, "until": plan.until}
        about["simulated"] = plan.simulated and {
            "value": plan.simulated.value,
            "stderr": plan.simulated.stderr,
        }
        found = {"examples": examples, "table": rows, "verified": verified, "notes": notes}
        print_json(about | found | {"files": [output.out / name for name in files]})
        return
    print(f"{title}, or {examples:,} examples\n")
    header = ["", plan.objective, "the plan's gain", "first torch lr", "settings"]
    print_table(header, (_cells(row, plan, entries[row["name"]]) for row in rows), left={0, 4})
    print()
    print_notes([*notes, f"Wrote to {output.out}: {', '.join(files)}"])


def _curve(model: Model, entry: Candidate, until: float, threads: int | None) -> xr.Dataset:
    """By the theory, if that is where the entry's value is from."""
    at = np.union1d(alpha_grid(until, None), until * (1 - np.geomspace(0.003, 0.5, 20)))
    if "solve" in model.support.questions and not entry.stderr:
        return sg.solve(model, entry.sgd, at=at)
    at = at[::-3][::-1]
    return sg.simulate(model, entry.sgd, at=at, seeds=2, threads=threads, progress=True)


def _row(name: str, entry: Candidate, plan: Plan, rate_divisor: int) -> dict[str, Any]:
    return {
        "name": name,
        "value": entry.value,
        "stderr": entry.stderr,
        "gain": entry.value / plan.value if plan.value else np.nan,
        "first_torch_lr": entry.sgd.schedule(0.0) / rate_divisor,
        "sgd": entry.sgd.settings(),
    }


def _cells(row: dict[str, Any], plan: Plan, entry: Candidate) -> list[str]:
    gain = "" if row["name"] == "plan" or not np.isfinite(row["gain"]) else f"{row['gain']:.2f}x"
    return [
        row["name"],
        entry.shown(),
        gain,
        f"{row['first_torch_lr']:.3g}",
        plan._in_words(entry.sgd),
    ]
