"""`sgdcurves run`, for the models on Gaussian inputs."""

from dataclasses import dataclass
from typing import Any

from cyclopts import App, Parameter

import sgdcurves as sg
from sgdcurves.cli.flags import (
    OPTIMISER,
    OUTPUT,
    RUN,
    SOFTMAX,
    Count,
    OptimiserFlags,
    OptionalCount,
    OutputFlags,
    Rate,
    RunFlags,
    SoftmaxFlags,
)
from sgdcurves.cli.folder import claim
from sgdcurves.cli.run_features import features
from sgdcurves.cli.run_files import RUN_FILES
from sgdcurves.errors import InputError

app = App(name="run", help="Simulate a model, set it against theory, and save the curves.")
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
    _run(model.build(), optimiser.build(lr), run.times(until, default=1e5), run, output)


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
    _run(sg.Perceptron(dim), sgd, run.times(until, default=1e5), run, output)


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
    students: OptionalCount = None,
    teachers: Count = 4,
    dim: Count = 1000,
    noise_variance: float = 0.0,
    activation: str = "erf",
    teacher_overlap: str | None = None,
    init: str = "gaussian",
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
        students: The student's hidden units; 8 by default.
        teachers: The teacher's hidden units.
        dim: The input dimension.
        noise_variance: The variance of the noise on the labels.
        activation: erf, relu, square or identity.
        teacher_overlap: The matrix P, as "1,0.2;0.2,1" or in a .npy or text file.
        init: gaussian, teacher-span, or a .npz file with the arrays Q and M.
        until: The last alpha = examples / dim; 1e4 by default.
        terms: The theory's terms: all, learning or noise.
    """
    from sgdcurves import checks
    from sgdcurves.cli.arrays import parse_matrix, parse_start
    from sgdcurves.theory.optimiser_limit import TERMS

    checks.choice("terms", terms, TERMS)
    region, last = None, 1e4
    if scaling != _NO_SCALING:
        if students is not None or lr is not None:
            raise InputError("give --students and --lr, or --kappa, --delta, --p0 and --gamma0")
        if scaling.time is not None and (until is not None or run.at is not None):
            raise InputError("give the length as only one of --time, --until and --at")
        region = sg.phase(scaling.kappa or 0.0, scaling.delta or 0.0)
        students = region.students(dim, 8 if scaling.p0 is None else scaling.p0)
        lr = repr(region.lr(dim, 8 if scaling.gamma0 is None else scaling.gamma0))
        if until is None and run.at is None:
            last = region.alpha(dim, 1e3 if scaling.time is None else scaling.time)
    overlap = (
        None if teacher_overlap is None else parse_matrix("--teacher-overlap", teacher_overlap)
    )
    sgd, width = optimiser.build(lr), 8 if students is None else students
    model = sg.Committee(
        width, teachers, dim, noise_variance, activation, overlap, parse_start(init)
    )
    _run(model, sgd, run.times(until, default=last), run, output, terms=terms, region=region)


def _run(
    model: Any, sgd: Any, times: dict[str, Any], run: RunFlags, output: OutputFlags, **theory: Any
) -> None:
    keywords = run.keywords()
    claim(output.out, RUN_FILES, output.overwrite)
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, keywords, output, **theory)
