"""`sgdcurves run`, for the models on Gaussian inputs."""

from dataclasses import asdict
from typing import Any

from cyclopts import App

import sgdcurves as sg
from sgdcurves.cli.flags import (
    OPTIMISER,
    OUTPUT,
    RUN,
    Count,
    OptimiserFlags,
    OutputFlags,
    Rate,
    RunFlags,
)
from sgdcurves.cli.folder import claim
from sgdcurves.cli.run_features import features
from sgdcurves.cli.run_files import RUN_FILES

app = App(name="run", help="Simulate a model, set it against theory, and save the curves.")
app.command(features)


@app.command
def softmax(
    *,
    classes: Count = 3,
    dim: Count = 500,
    lr: Rate = None,
    until: float | None = None,
    optimiser: OptimiserFlags = OPTIMISER,
    run: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> None:
    """A softmax student on a teacher's hard labels: the one-third law of Kühn et al.

    Args:
        classes: The number of classes, from 2 to 1,000.
        dim: The input dimension.
        until: The last alpha = examples / dim; 1e5 by default.
    """
    _run(sg.Softmax(classes, dim), lr, optimiser, run.times(until, default=1e5), run, output)


def _run(
    model: Any,
    lr: str | None,
    optimiser: OptimiserFlags,
    times: dict[str, Any],
    run: RunFlags,
    output: OutputFlags,
) -> None:
    from sgdcurves.cli.rates import parse_rate

    sgd, keywords = sg.SGD(parse_rate(lr), **asdict(optimiser)), run.keywords()
    claim(output.out, RUN_FILES, output.overwrite)
    from sgdcurves.cli.experiment import run_experiment

    run_experiment(model, sgd, times, keywords, output)
