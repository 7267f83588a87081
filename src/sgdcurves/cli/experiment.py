"""The course of `sgdcurves run`, whatever the model: ask, save, print and draw."""

import math
import sys
import warnings
from dataclasses import asdict
from typing import Any

import xarray as xr

import sgdcurves as sg
from sgdcurves.analysis.summary import summary_rows
from sgdcurves.cli.flags import OutputFlags
from sgdcurves.cli.printing import print_json, print_notes, print_table
from sgdcurves.cli.run_files import RunFolder
from sgdcurves.models.base import Model
from sgdcurves.models.user_code import code_digests
from sgdcurves.optimizer import Optimizer
from sgdcurves.results.build import settings_of
from sgdcurves.results.labels import describe

_HEAD_UNITS = {"epochs": ".3g", "examples": ",.0f", "torch_lr": ".3g"}


def run_experiment(
    model: Model,
    sgd: Optimizer,
    times: dict[str, Any],
    keywords: dict[str, Any],
    output: OutputFlags,
    terms: str = "all",
    region: Any = None,
) -> None:
    """The simulation is saved first, so that nothing after it can lose it.

    With a `region` of the phase diagram, results also get its natural time.
    """
    remarks = [] if region is None else [f"Region: {region.name}. The risk {region.risk}."]
    timed = region.in_natural_time if region and region.terms else lambda result: result
    own = {name: value for name, value in keywords.items() if name not in ("threads", "start")}
    identity = [model.settings(), sgd.settings(), code_digests(model, sgd), times, own]
    folder, predictions = RunFolder(output, [*identity, "start" in keywords]), {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are notes too
        try:
            runs = sg.simulate(
                model, sgd, **times, **keywords, checkpoint=folder.checkpoint, progress=True
            )
        except sg.Interrupted as stop:
            _keep_partial(model, stop.result, folder, output.json)
            raise
        except sg.UnsupportedError:  # every run diverged, so there is nothing to go on from
            folder.finish()
            raise
        folder.save_simulation(runs := timed(runs))
        for name, ask in _questions(model, sgd, runs, keywords, terms).items():
            try:
                predictions[name] = timed(ask())
            except KeyboardInterrupt:
                print(f"Kept in {folder.path}: {', '.join(folder.files)}", file=sys.stderr)
                raise
            except sg.InputError as refusal:
                remarks.append(f"{str(refusal)[0].upper()}{str(refusal)[1:]}.")
            else:
                folder.save(predictions[name], name)
    folder.draw(runs, *predictions.values())
    _report(model, runs, predictions, remarks, folder, output.json)
    folder.finish()


def _questions(
    model: Model, sgd: Optimizer, runs: xr.Dataset, keywords: dict[str, Any], terms: str
) -> dict[str, Any]:
    """The theory of these very runs: at their times, and from each of their starts."""
    at, answered, found = runs.alpha.values, model.support.questions, {}
    own: dict[str, Any] = {name: keywords[name] for name in ("start", "stop") if name in keywords}
    if "start" not in own:
        own["seeds"] = runs.seed.values.tolist()
    if "solve" in answered:
        found["theory"] = lambda: sg.solve(model, sgd, at=at, terms=terms, progress=True, **own)
    if "asymptote" in answered and "start" not in own:  # a law has one optimiser from α = 0 on
        found["law"] = lambda: sg.asymptote(model, sgd, at=at)
    return found


def _keep_partial(model: Model, runs: xr.Dataset | None, folder: RunFolder, json: bool) -> None:
    goes_on = "The same command goes on from the last checkpoint."
    if runs is None:
        print(f"No point had been reached. {goes_on}", file=sys.stderr)
        return
    folder.save_simulation(runs)
    # Drawing would take longer than someone who pressed Ctrl-C wants to wait.
    remarks = [goes_on, f"To draw these points: sgdcurves plot {folder.path}"]
    _report(model, runs, {}, remarks, folder, json)


def _report(
    model: Any,
    runs: xr.Dataset,
    predictions: dict[str, xr.Dataset],
    remarks: list[str],
    folder: RunFolder,
    json: bool,
) -> None:
    rows = summary_rows(runs, predictions)
    lines = (line for result in (runs, *predictions.values()) for line in result.notes.splitlines())
    noted = list(dict.fromkeys(lines))
    verdict = sg.diagnose(runs, model) if model.takes_rows else None
    if json:
        print_json(
            {
                "model": settings_of(runs, "model"),
                "sgd": settings_of(runs, "sgd"),
                "engine": runs.engine,
                "seeds": runs.seed.values,
                "partial": bool(runs.partial),
                "table": rows,
                "valid_from": predictions["law"].attrs.get("valid_from")
                if "law" in predictions
                else None,
                "diagnosis": verdict and asdict(verdict),
                "notes": noted + remarks,
                "files": [folder.path / name for name in folder.files],
            }
        )
        return
    count, title = runs.sizes["seed"], describe([runs], in_epochs=True)[0]
    print(f"{title}; {count} seed{'s' * (count != 1)}, {runs.engine} engine\n")
    times = ["epochs", "examples", "torch lr"] if model.units.in_epochs else ["alpha"]
    header = ["", *times, "measured", "std. error"]
    header += [title for name in predictions for title in (name, "off by")]
    print_table(header, [_cells(row, list(predictions)) for row in rows])
    print()
    print_notes([*noted, *remarks])
    if verdict is not None:
        print(f"\n{verdict}\n")
    print_notes([f"Wrote to {folder.path}: {', '.join(folder.files)}"])


def _cells(row: dict[str, Any], sources: list[str]) -> list[str]:
    def written(value: float, form: str) -> str:
        return format(value, form) if math.isfinite(value) else "-"

    cells = [row["quantity"], written(row["alpha"], "g")]
    if "epochs" in row:
        cells[1:] = (written(row[name], form) for name, form in _HEAD_UNITS.items())
    cells += [written(row["measured"], "#.4g"), written(row["stderr"], ".2g")]
    for name in sources:
        deviation = row[f"{name}_deviation"]
        off = written(deviation + 1, ",.0f") + "x" if deviation > 9 else written(deviation, "+.1%")
        cells += [written(row[name], "#.4g"), off]
    return cells
