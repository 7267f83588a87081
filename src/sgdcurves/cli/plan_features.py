"""`sgdcurves plan features`."""

from pathlib import Path

from sgdcurves.cli.data_flags import DATA, DataFlags
from sgdcurves.cli.flags import OPTIMISER, OUTPUT, OptimiserFlags, OptionalCount, OutputFlags
from sgdcurves.cli.folder import claim
from sgdcurves.cli.plan_flags import PLAN, PLAN_FILES, PlanFlags
from sgdcurves.errors import InputError


def features(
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
    import sgdcurves as sg
    from sgdcurves.features.export import SCRIPT_FILE, TRANSFORM_FILE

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
    from sgdcurves.cli.plan_report import report_plan

    report_plan(model, found, wanted.verify, output, threads)
