"""The course of `sgdcurves run`, whatever the model: ask, save, print and draw."""

import hashlib
import json
import math
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import sgdcurves as sg
from sgdcurves.cli.flags import OutputFlags
from sgdcurves.cli.output import (
    claim,
    figure_names,
    mean_cells,
    print_json,
    print_notes,
    print_table,
    refuse_existing,
    write_figure,
)
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.models.user_code import code_digests, second_check
from sgdcurves.optimizer import Optimizer
from sgdcurves.results.build import settings_of, units_of
from sgdcurves.results.labels import curves_of, describe, quantities_of
from sgdcurves.results.statistics import estimate, least_mean_stop

_HEAD_UNITS = {"epochs": ".3g", "examples": ",.0f", "torch_lr": ".3g"}

RESULTS = ("simulation", "theory", "law")
_DATA = [f"{stem}.{ending}" for stem in RESULTS for ending in ("nc", "csv")]
RUN_FILES = (*_DATA, *figure_names("curves"))
_SIMULATION = f"{RESULTS[0]}.nc"
_CHECKPOINT, _UNFINISHED = "checkpoint-{}.npz", "unfinished-{}"
_ID_LENGTH = 12

_MOST_TIMES = 5


def run_experiment(
    model: Model,
    sgd: Optimizer,
    times: dict[str, Any],
    keywords: dict[str, Any],
    output: OutputFlags,
    region: Any = None,
    **theory: Any,
) -> None:
    """The simulation is saved first, so that nothing after it can lose it.

    With a `region` of the phase diagram, results also get its natural time. `theory` has
    further keywords of `solve`.
    """
    remarks = [] if region is None else [f"Region: {region.name}. The risk {region.risk}."]
    timed = region.in_natural_time if region and region.terms else lambda result: result
    own = {name: value for name, value in keywords.items() if name not in ("threads", "start")}
    identity = [model.settings(), sgd.settings(), code_digests(model, sgd), times, own]
    folder = RunFolder(output, [*identity, "start" in keywords], second_check(model, sgd))
    predictions = {}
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
        for name, ask in _questions(model, sgd, runs, keywords, theory).items():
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
    folder.replace_earlier()
    _report(model, runs, predictions, remarks, folder, output.json)
    folder.finish()


def _questions(
    model: Model, sgd: Optimizer, runs: xr.Dataset, keywords: dict[str, Any], theory: dict[str, Any]
) -> dict[str, Any]:
    """The theory of these very runs: at their times, and from each of their starts."""
    at, answered, found = runs.alpha.values, model.support.questions, {}
    own: dict[str, Any] = {
        name: keywords[name] for name in ("start", "stop", "rows") if name in keywords
    }
    if "start" not in own:
        own["seeds"] = runs.seed.values.tolist()
    if "solve" in answered:
        found["theory"] = lambda: sg.solve(model, sgd, at=at, progress=True, **own, **theory)
    # A law has one optimiser from α = 0 on, and fresh examples.
    if "asymptote" in answered and not own.keys() & {"start", "rows"}:
        found["law"] = lambda: sg.asymptote(model, sgd, at=at, check=theory.get("check", True))
    return found


class RunFolder:
    """The checkpoint is named after the settings, and stays until every file has been written.

    Where there is a result already, the new one is written in a subfolder until it is whole.
    If a write fails, the results go to a temporary folder, and `finish` raises with its name.
    """

    def __init__(self, output: OutputFlags, settings: list[Any], checks: list[str]) -> None:
        digest = _digest(settings)  # as release 0.2 named a checkpoint
        if not (output.out / _CHECKPOINT.format(digest)).exists():
            digest = _digest(settings + checks)
        self.path, self.checkpoint = output.out, output.out / _CHECKPOINT.format(digest)
        self._out = output.out
        self._aside = output.out / _UNFINISHED.format(digest)
        if (output.out / _SIMULATION).exists():
            self.path = self._aside
        self.files: list[str] = []
        self._writes: list[Callable[[], Any]] = []
        self._failure: str | None = None
        if self.checkpoint.exists():
            print(f"Going on from {self.checkpoint}.", file=sys.stderr)
        elif not output.overwrite and any(output.out.glob(_CHECKPOINT.format("*"))):
            raise InputError(
                f"{output.out} holds an unfinished run with other settings; repeat its command to "
                "finish it, choose another --out, or add --overwrite"
            )

    def save_simulation(self, runs: Any) -> None:
        self.save(runs, RESULTS[0])
        self._remove_other_results()

    def save(self, result: Any, stem: str) -> None:
        for name in f"{stem}.nc", f"{stem}.csv":
            self._write(partial(self._save, result, name), (name,))

    def draw(self, *results: Any) -> None:
        def figure() -> Any:
            from sgdcurves.results.plots import plot_curves

            return plot_curves(*results)

        self._write(lambda: write_figure(figure, self.path, "curves"), figure_names("curves"))

    def replace_earlier(self) -> None:
        """The simulation goes last, because the same command may need the earlier one as start."""
        if self.path != self._aside:
            return
        self.path = self._out
        self._remove_other_results()
        for name in sorted(self.files, key=_SIMULATION.__eq__):
            (self._aside / name).replace(self._out / name)

    def finish(self) -> None:
        if self._failure:
            raise InputError(f"{self._failure}. The results are in {self.path} instead")
        any_id = "[0-9a-f]" * _ID_LENGTH
        for aside in self._out.glob(_UNFINISHED.format(any_id)):
            shutil.rmtree(aside, ignore_errors=True)
        drafts = (f".{name}.*.part" for name in (*RUN_FILES, _CHECKPOINT.format("*")))
        for pattern in *drafts, _CHECKPOINT.format("*"):  # a kill can leave a draft behind
            for path in self._out.glob(pattern):
                path.unlink(missing_ok=True)

    def _remove_other_results(self) -> None:
        """An earlier run's must not pass for ours."""
        for name in set(RUN_FILES) - set(self.files):
            (self.path / name).unlink(missing_ok=True)

    def _save(self, result: Any, name: str) -> None:
        sg.save(result, self.path / name)

    def _write(self, write: Callable[[], Any], names: tuple[str, ...]) -> None:
        self._writes.append(write)
        try:
            write()
        except InputError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            self._move(str(error))
        self.files += names

    def _move(self, cause: str) -> None:
        self._failure = self._failure or cause
        try:
            self.path = Path(tempfile.mkdtemp(prefix="sgdcurves-"))
            for write in self._writes:
                write()
        except (OSError, InputError):
            kept = f"The runs are kept in {self.checkpoint}, and the same command goes on from it"
            raise InputError(f"{cause}. {kept}" if self.checkpoint.exists() else cause) from None


def _digest(settings: list[Any]) -> str:
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:_ID_LENGTH]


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
    cells += mean_cells(row["measured"], row["stderr"], row.get("at_least", 0.0))
    for name in sources:
        deviation = row[f"{name}_deviation"]
        off = written(deviation + 1, ",.0f") + "x" if deviation > 9 else written(deviation, "+.1%")
        cells += [written(row[name], "#.4g"), off]
    return cells


def claim_run(output: OutputFlags) -> None:
    """Beside a checkpoint, results are an unfinished run's, and `RunFolder` judges whose it is."""
    claim(output.out, RUN_FILES, True)  # first, or the checkpoint might be a live command's
    unfinished = any(output.out.glob(_CHECKPOINT.format("*")))
    if not (output.overwrite or unfinished):
        refuse_existing(output.out, RUN_FILES)


def summary_rows(runs: xr.Dataset, predictions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
    """A row for each quantity at the last few powers of ten and at the end, and for `stopped_at`.

    A row has `measured` and `stderr`, and for each prediction its value and its `_deviation`.
    On features it also has `epochs`, `examples` and `torch_lr`. That of `stopped_at` also has the
    count of runs that `stopped`, and `at_least`, which bounds the mean where some did not.
    """
    names = quantities_of(runs)
    if not names and "M" in runs:  # a rule without metrics: its first student has to speak for it
        runs, names = _with_first_overlaps(runs), ["M_0_0", "Q_0_0"]
        predictions = {source: _with_first_overlaps(one) for source, one in predictions.items()}
    names, bound = _with_training(names, runs), {}
    alpha = runs.alpha.values
    if "stopped_at" in runs:
        alpha = alpha[alpha <= runs.stopped_at.fillna(np.inf).values.min()]
        bound = {"stopped": [runs.stopped_at.count().item()]}
        bound["at_least"] = [least_mean_stop(runs).item()]
    if alpha.size > _MOST_TIMES:
        decades = alpha[np.isin(alpha, 10.0 ** np.arange(16))]
        some = decades if decades.size > 1 else alpha[:: -(alpha.size // -_MOST_TIMES)]
        alpha = np.union1d(some, alpha[-1])[-_MOST_TIMES:]
    runs = runs.sel(alpha=alpha)
    predictions = {source: result.sel(alpha=alpha) for source, result in predictions.items()}
    rows = []
    for name in names + ["stopped_at"] * ("stopped_at" in runs):
        times = alpha if "alpha" in runs[name].dims else [np.nan]
        means, stderrs = (part.values.ravel() for part in estimate(runs, name))
        columns = {"alpha": times, "measured": means, "stderr": stderrs}
        columns |= _in_epochs(runs, np.array(times)) | (bound if name == "stopped_at" else {})
        for source, result in predictions.items():
            expected = _expected(runs[name], result[name]) if name in result else means * np.nan
            deviation = means / np.where(expected != 0, expected, np.nan) - 1
            columns |= {source: expected, f"{source}_deviation": deviation}
        cells = zip(*columns.values(), strict=True)
        rows += [{"quantity": name} | dict(zip(columns, row, strict=True)) for row in cells]
    return rows


def _with_training(names: list[str], runs: xr.Dataset) -> list[str]:
    """Each curve on the training rows comes after its counterpart on fresh examples."""
    names = list(names)
    for name in curves_of(runs):
        tested = name.removeprefix("train_")
        if tested != name and name not in names and not name.endswith(("_std", "_stderr")):
            names.insert(names.index(tested) + 1 if tested in names else len(names), name)
    return names


def _expected(measured: xr.DataArray, predicted: xr.DataArray) -> Any:
    """A theory for each seed's start is averaged over the seeds of the runs."""
    if "seed" in predicted.dims:
        predicted = predicted.sel(seed=measured.seed).mean("seed", skipna=False)
    return predicted.values.ravel()


def _in_epochs(runs: xr.Dataset, alpha: Any) -> dict[str, Any]:
    units = units_of(runs)
    if not units.in_epochs:
        return {}
    points = runs[["examples", "rate"]].reindex(alpha=alpha)
    examples, rate = points.examples.values, points.rate.values / units.rate_divisor
    return {"epochs": examples / units.rows, "examples": examples, "torch_lr": rate}


def _with_first_overlaps(result: xr.Dataset) -> xr.Dataset:
    return result.assign({f"{n}_0_0": result[n][..., 0, 0] for n in ("M", "Q") if n in result})
