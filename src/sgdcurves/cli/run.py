"""`sgdcurves run`, for the models on Gaussian inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from cyclopts import App, Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import (
    OPTIMISER,
    OUTPUT,
    RUN,
    SOFTMAX,
    Count,
    OptimiserFlags,
    OutputFlags,
    Rate,
    RunFlags,
    SoftmaxFlags,
)
from sgdcurves.cli.model_flags import COMMITTEE, CUSTOM, CommitteeFlags, CustomFlags
from sgdcurves.cli.run_features import features
from sgdcurves.cli.run_files import claim_run
from sgdcurves.errors import InputError

HELP = """Simulate a model, set it against theory, and save the curves.

Your own model goes in the place of a command, as file.py:name. If a run is interrupted or killed,
the same command goes on from its last checkpoint."""
app = App(name="run", help=HELP)
app.command(features)


@app.command
def softmax(
    *,
    lr: Rate = None,
    until: float | None = None,
    model: SoftmaxFlags = SOFTMAX,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """A softmax student on a teacher's labels: the one-third law of Kühn et al.

    Args:
        until: The last alpha = examples / dim; 1e5 by default.
    """
    run_model(model.build(), optimiser.build(lr), run.times(until, default=1e5), run, output)


@app.command
def perceptron(
    *,
    dim: Count = 500,
    lr: Rate = None,
    until: float | None = None,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """An erf student on a teacher's signs: App. D of Kühn et al.

    Args:
        dim: The input dimension.
        until: The last alpha = examples / dim; 1e5 by default.
    """
    sgd = optimiser.build(lr)
    run_model(sg.Perceptron(dim), sgd, run.times(until, default=1e5), run, output)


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


@app.command
def committee(
    *,
    model: CommitteeFlags = COMMITTEE,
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
    from sgdcurves import checks
    from sgdcurves.theory.ode import TERMS

    checks.choice("terms", terms, TERMS)
    region, last, dim = None, 1e4, model.dim
    if scaling != _NO_SCALING:
        if model.students is not None or lr is not None:
            raise InputError("give --students and --lr, or --kappa, --delta, --p0 and --gamma0")
        if scaling.time is not None and (until is not None or run.at is not None):
            raise InputError("give the length as only one of --time, --until and --at")
        region = sg.phase(scaling.kappa or 0.0, scaling.delta or 0.0)
        students = region.students(dim, 8 if scaling.p0 is None else scaling.p0)
        model = replace(model, students=students)
        lr = repr(region.lr(dim, 8 if scaling.gamma0 is None else scaling.gamma0))
        if until is None and run.at is None:
            last = region.alpha(dim, 1e3 if scaling.time is None else scaling.time)
    built, times = model.build(), run.times(until, default=last)
    run_model(built, optimiser.build(lr), times, run, output, terms=terms, region=region)


@app.command
def custom(
    signal: str,
    *,
    lr: Rate = None,
    until: float | None = None,
    model: CustomFlags = CUSTOM,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """Your own rule.

    Args:
        signal: As file.py:name: the signal, or a whole Custom whose settings the flags change.
        until: The last alpha = examples / dim; 1e3 by default.
    """
    built = model.build(signal)
    run_model(built, optimiser.build(lr), run.times(until, default=1e3), run, output)


def command_for(build: Callable[[Any], Any]) -> Callable[..., None]:
    """The command for a model that `build` makes from its flags."""

    def command(
        *,
        lr: Rate = None,
        until: Annotated[float | None, Parameter(help="The last alpha; 1e3 by default.")] = None,
        model: Any = None,
        optimiser: OptimiserFlags = OPTIMISER,
        run: RunFlags = RUN,
        output: OutputFlags = OUTPUT,
    ) -> None:
        run_model(build(model), optimiser.build(lr), run.times(until, default=1e3), run, output)

    return command


def run_model(
    model: Any, sgd: Any, times: dict[str, Any], run: RunFlags, output: OutputFlags, **theory: Any
) -> None:
    claim_run(output)
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, run.keywords(), output, **theory)
