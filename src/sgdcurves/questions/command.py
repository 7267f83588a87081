"""`sgdcurves run` and `sgdcurves plot`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import sgdcurves as sg
from sgdcurves import checks
from sgdcurves.cli.flags import OUTPUT, OutputFlags, Words
from sgdcurves.cli.output import claim, figure_names, print_json, room_for_matplotlib
from sgdcurves.errors import InputError
from sgdcurves.questions.experiment import RESULTS, claim_run, run_experiment
from sgdcurves.questions.flags import OPTIMISER, RUN, OptimiserFlags, Rate, RunFlags, model_commands
from sgdcurves.theory.ode import TERMS

HELP = """Simulate a model, set it against theory, and save the curves.

Your own model goes in the place of a command, as file.py:name. If a run is interrupted or killed,
the same command goes on from its last checkpoint."""


_UNTIL = "The last alpha; by default 1e5 for softmax, perceptron and linear, and otherwise 1e3."


def run(arguments: list[str]) -> App:
    return model_commands("run", HELP, _any_model, arguments)


def _any_model(
    *,
    lr: Rate = None,
    until: Annotated[float | None, Parameter(help=_UNTIL)] = None,
    model: Any = None,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    built = model.build()
    sgd, times = optimiser.build(lr, built.usual_lr), run.times(until, built.usual_horizons[0])
    claim_run(output)
    run_experiment(built, sgd, times, run.keywords(), output, **run.theory())


@Parameter(name="*", group="Scaling, in place of --students and --lr")
@dataclass(frozen=True, kw_only=True)
class ScalingFlags:
    kappa: float | None = None
    """The width is p0 * dim^kappa."""
    delta: float | None = None
    """The rate is gamma0 * dim^(-delta)."""
    p0: float | None = None
    """8 by default."""
    gamma0: float | None = None
    """8 by default."""
    time: float | None = None
    """The last natural time, in place of --until; 1e3 by default."""


_NO_SCALING = ScalingFlags()


def committee(
    *,
    model: Any = None,
    lr: Rate = None,
    until: float | None = None,
    terms: str = "all",
    scaling: ScalingFlags = _NO_SCALING,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """A two-layer student of a two-layer teacher: Veiga et al.

    Args:
        until: The last alpha = examples / dim; 1e4 by default.
        terms: The theory's terms: all, learning or noise.
    """

    checks.choice("terms", terms, TERMS)
    region, last = None, sg.Committee.usual_horizons[0]
    if scaling != _NO_SCALING:
        if model.students is not None or lr is not None:
            raise InputError("give --students and --lr, or --kappa, --delta, --p0 and --gamma0")
        if scaling.time is not None and (until is not None or run.at is not None):
            raise InputError("give the length as only one of --time, --until and --at")
        region = sg.phase(scaling.kappa or 0.0, scaling.delta or 0.0)
        dim = replace(model, students=None, second_layer=None, init=None).build().dim
        students = region.students(dim, 8 if scaling.p0 is None else scaling.p0)
        model = replace(model, students=students)
        lr = repr(region.lr(dim, 8 if scaling.gamma0 is None else scaling.gamma0))
        if until is None and run.at is None:
            last = region.alpha(dim, 1e3 if scaling.time is None else scaling.time)
    built, times = model.build(), run.times(until, default=last)
    sgd = optimiser.build(lr)
    claim_run(output)
    run_experiment(built, sgd, times, run.keywords(), output, region, terms=terms, **run.theory())


def plot(
    *paths: Path,
    out: Path | None = None,
    quantities: Words = None,
    gap_profile: bool = False,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Draw saved results together.

    Args:
        paths: Saved .nc files, or folders written by `sgdcurves run`.
        out: A .png, .pdf or .svg file, or a folder for a PNG and a PDF; by default, the
            first result's folder.
        quantities: The variables to draw: error,loss.
        gap_profile: Draw the first result's error and gradient against the teacher's gap.
        overwrite: Replace a figure that is already there.
        json: Print JSON.
    """
    if not paths:
        raise InputError("name at least one saved result, or a folder written by sgdcurves run")
    sources = [file for path in paths for file in _result_files(path)]
    results = [sg.load(source) for source in sources]
    if gap_profile:
        results = [sg.gap_profile(results[0])]
    names = figure_names("gap_profile" if gap_profile else "curves")
    out = out or sources[0].parent
    targets = [out] if out.suffix and not out.is_dir() else [out / name for name in names]
    claim(targets[0].parent, [target.name for target in targets], overwrite)
    with room_for_matplotlib(targets[0].parent):
        from sgdcurves.style import save_figure

        figure = sg.plot(*results, quantities=quantities)
        for target in targets:
            save_figure(figure, target)
    if json:
        print_json({"files": targets})
    else:
        print("Wrote", ", ".join(map(str, targets)))


def _result_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    of_a_run = [path / f"{stem}.nc" for stem in RESULTS]
    found = [file for file in of_a_run if file.exists()] or sorted(path.glob("*.nc"))
    if not found:
        raise InputError(f"{path} holds no .nc result; name a folder written by sgdcurves run")
    return found
