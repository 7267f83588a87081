"""The exact ODE as dim → ∞."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from sgdcurves import checks, registry
from sgdcurves.arrays import Floats
from sgdcurves.engines.crossing import checked_stop
from sgdcurves.engines.state import RunState
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.kernels.optimiser import options_of, reported
from sgdcurves.models.base import Course, Model, Origin, Run, Solution
from sgdcurves.optimizer import Optimizer
from sgdcurves.progress import Progress
from sgdcurves.questions.continuation import PREFIX, check_same_model, read_states
from sgdcurves.questions.support import require, seed_list
from sgdcurves.results.build import axes_of, build_result, check_result, settings_of
from sgdcurves.results.grid import alpha_grid, times_after, with_breakpoints
from sgdcurves.theory.ode import TERMS
from sgdcurves.theory.overlap_checks import accuracy_note

# The limit drops terms that are some size over dim. Up to this share of dim, they get no word.
SMALL_BESIDE_DIM = 0.1
_UNCHECKED = "With check=False, you get the limit all the same."

_FLOW = PREFIX + "flow_"


def solve(
    model: Model,
    sgd: Optimizer,
    until: float | None = None,
    *,
    at: ArrayLike | None = None,
    terms: str = "all",
    seeds: int | Sequence[int] | None = None,
    progress: bool | None = None,
    start: xr.Dataset | None = None,
    keep_state: bool = False,
    stop: tuple[str, float] | None = None,
    breakpoints: bool = False,
    spread: bool = False,
    check: bool = True,
    rows: None = None,
) -> xr.Dataset:
    """The learning curve that SGD follows exactly as dim → ∞, under any schedule.

    `until`, `at`, `progress`, `stop` and `breakpoints` are as in `simulate`. Where runs at the
    model's `dim` are known to leave the limit, the curve is NaN, and a warning says why. For
    `Linear` it is no limit, but the mean risk at the size given.

    >>> import sgdcurves as sg
    >>> sg.solve(sg.Perceptron(500), sg.SGD(1.0), at=[10, 100]).error.shape
    (2,)

    Args:
        terms: "all"; "learning" for the part linear in the rate; or "noise" for the quadratic part.
        seeds: Where a random start matters, as a committee's does, begin each curve where
            `simulate` begins that seed. By default it is seed 0, and the result has no `seed`.
        start: A result of `solve` or of `simulate`. Each of its seeds goes on from its last α.
        keep_state: Keep the flow's last state. `start` needs one only where the variables do not
            tell all: with `average` or a spectrum, and for Adam's second moment to carry over.
        spread: Add `NAME_std` for each variable: its standard deviation from run to run at the
            model's `dim`. It is NaN from where the runs no longer scatter as a Gaussian.
        check: False gives the limit itself, also where runs at the model's `dim` leave it.
        rows: Refused, since the theory is for fresh examples.

    Returns:
        A Dataset on `alpha`.
    """
    require("solve", model, sgd)
    if rows is not None:
        raise UnsupportedError(
            "solve has no answer for a finite training set: a row that comes again is correlated "
            "with the student, which the theory of fresh examples leaves out; use simulate"
        )
    if sgd.limit is None:
        raise UnsupportedError(
            "solve has no ODE for signSGD, or any Adam whose second beta is 0; use simulate"
        )
    alpha, terms = alpha_grid(until, at), checks.choice("terms", terms, TERMS)
    wanted, keep_state = checked_stop(stop), checks.flag("keep_state", keep_state)
    if checks.flag("breakpoints", breakpoints):
        alpha = with_breakpoints(alpha, sgd.schedule)
    origins, listed = _origins(model, sgd, seeds, start)
    attributes: dict[str, Any] = {"terms": terms}
    if origin := next(iter(origins.values())):
        alpha = times_after(alpha, origin.alpha, given=at is not None)
        attributes |= {"started_at": origin.alpha, "optimiser_began_at": origin.began}
    size = 32 * model.numbers_per_point * alpha.size * len(origins)
    checks.memory("the solutions", size, "use fewer seeds or times")
    course = Course(alpha, terms, stop=wanted.side if wanted else None)
    # A part of the flow is no run's curve.
    checked = checks.flag("check", check) and terms == "all"
    course = course._replace(spread=checks.flag("spread", spread), checked=checked)
    if spread and (terms != "all" or not model.has_spread):
        lacking = f"terms {terms!r}" if model.has_spread else type(model).__name__
        raise UnsupportedError(f"solve has no spread for {lacking}; use simulate")
    solutions = _solutions(model, sgd, course, origins, Progress("Solving", progress))
    solutions = [withheld(solution, alpha) for solution in solutions]
    variables = _curves(solutions, alpha, listed)
    cautions = [
        *(finite_size(model, sgd, alpha) if model.is_limit and check else []),
        *_troubles(solutions, alpha),
    ]
    notes = [*dict.fromkeys(note for one in solutions for note in one.notes)]
    if accuracies := _accuracies(solutions):
        notes.append(accuracy_note(accuracies))
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    notes = [*cautions, *notes]
    if wanted:
        ends = np.array([solution.stopped_at for solution in solutions], dtype=float)
        if "stopped_at" in variables:
            variables["metric_stopped_at"] = variables["stopped_at"]
        variables["stopped_at"] = ("seed", ends) if listed else ends[0]
        notes.append(wanted.note(np.isfinite(ends).sum(), ends.size).replace("runs", "curves", 1))
    if keep_state:
        variables |= kept_states(solutions, bool(listed))
        attributes["state_at"] = alpha[-1]
    return build_result(
        "solve", model.settings(), model.units, sgd, alpha, variables, notes, **attributes
    )


def _origins(
    model: Model, sgd: Optimizer, seeds: Any, start: Any
) -> tuple[dict[int, Origin | None], list[int]]:
    """Each curve's origin, and the result's seeds if it is to have any."""
    if start is None:
        listed = [0] if seeds is None else seed_list(seeds)
        if seeds is None or not model.has_random_start:
            return {listed[0]: None}, []
        return dict.fromkeys(listed), listed
    origins = checked_origins(start, model, sgd)
    if seeds is not None and seed_list(seeds) != list(origins):
        raise InputError(
            "start goes on with its own seeds; leave seeds out, and choose among them with "
            "start.sel(seed=[...])"
        )
    return dict(origins), list(origins) * ("seed" in start.coords)


def _solutions(
    model: Model,
    sgd: Optimizer,
    course: Course,
    origins: dict[int, Origin | None],
    progress: Progress,
) -> list[Solution]:
    solutions: list[Solution] = []

    def report(share: float) -> None:
        progress.update((len(solutions) + share) / len(origins))

    try:
        with threadpool_limits(1):  # the matrices are small, and threads would only wait
            for seed, origin in origins.items():
                own = course._replace(seed=seed, origin=origin, report=report)
                solutions.append(model.solve(sgd, own))
    finally:
        progress.close()
    return solutions


def withheld(solution: Solution, alpha: Floats) -> Solution:
    """With NaN in its gaps, and a caution for each gap that takes something away."""
    for start, end, cause in solution.gaps:
        reached = alpha[: len(next(iter(solution.curves.values())))]
        inside = (start < reached) & (reached <= end)
        # What was crossed in a gap, or just after one, may have been crossed at any time in it.
        stopped = solution.stopped_at is not None and start < solution.stopped_at <= end
        if not (inside.any() or stopped):
            continue
        curves = {name: curve.astype(float) for name, curve in solution.curves.items()}
        for curve in curves.values():
            curve[inside] = np.nan
        until = f" up to {end:.3g}" if end < alpha[-1] else ""
        caution = f"After alpha = {start:.3g}{until} the curve is NaN. {cause} {_UNCHECKED}"
        solution = solution._replace(curves=curves, cautions=(*solution.cautions, caution))
        if stopped:
            solution = solution._replace(stopped_at=None, cut=caution)
    return solution


def _curves(solutions: list[Solution], alpha: Floats, seeds: list[int]) -> dict[str, Any]:
    variables: dict[str, Any] = {"seed": seeds} if seeds else {}
    for name, first in solutions[0].curves.items():
        values = np.full((len(solutions), alpha.size, *first.shape[1:]), np.nan)
        for row, solution in zip(values, solutions, strict=True):
            row[: len(solution.curves[name])] = solution.curves[name]
        each = [solution.attributes.get(name, {}) for solution in solutions]
        worst = {
            key: np.fmax.reduce([own.get(key, np.nan) for own in each])
            for key in set().union(*each)
        }
        if "accuracy" in worst and np.isnan(values).all():
            worst["accuracy"] = np.nan
        axes = "alpha", *axes_of(name.removesuffix("_std"), first.ndim - 1)
        variables[name] = (("seed", *axes), values, worst) if seeds else (axes, values[0], worst)
    return variables


def _accuracies(solutions: list[Solution]) -> dict[str, float]:
    """The worst seed's, for each variable that rests on sampled averages."""
    worst: dict[str, float] = {}
    for solution in solutions:
        for name, own in solution.attributes.items():
            if own.get("accuracy", np.nan) >= 0:
                worst[name] = max(own["accuracy"], worst.get(name, 0.0))
    return worst


def long_memory(model: Model, sgd: Optimizer) -> list[str]:
    """A caution, if one step draws on too many examples for the theory."""
    span = sgd.limit.span if sgd.limit else 1
    if span == 1 or span <= SMALL_BESIDE_DIM * model.dim:
        return []
    return [
        f"The batch and the momentum span {span:.3g} examples, which is not small beside "
        f"dim = {model.dim}: the theory may be off, so check it with simulate."
    ]


def finite_size(model: Model, sgd: Optimizer, alpha: Floats) -> list[str]:
    """Cautions, where a term that the limit drops is not small at the model's `dim`."""
    (width, signal, spectrum), room, variance = model.scales, f"dim = {model.dim}", 1.0
    dim = float(model.dim)
    if spectrum is not None and np.ptp(spectrum):
        dim = spectrum.sum() ** 2 / np.square(spectrum).sum()
        room = f"the spectrum's {dim:.3g} effective dimensions"
    if spectrum is not None:
        variance = spectrum.mean()
    turns = [time for time in (0.0, *sgd.schedule.breakpoints) if time < alpha[-1]]
    rate = sgd.gain * sgd.schedule(np.append(alpha, turns)).max()
    sizes = {
        "the number of classes or units": width,
        # Adam's step does not grow with the signal.
        "the rate": rate * (signal * variance if sgd.ignores_rotations else variance**0.5),
        "the rate × the decay": rate * sgd.weight_decay,
    }
    rounded = {name: float(f"{x:.3g}") for name, x in sizes.items() if x >= SMALL_BESIDE_DIM * dim}
    large = [f"{name} is {x:,g}" for name, x in rounded.items()]
    if not large:
        return long_memory(model, sgd)
    return [
        *long_memory(model, sgd),
        f"The ODE assumes sizes that are much smaller than {room}, but {' and '.join(large)}: the "
        "theory may be off, so check it with simulate.",
    ]


def _troubles(solutions: list[Solution], alpha: Floats) -> list[str]:
    """The first curve's cautions that has any, and why the shortest curve ends early."""
    cautions = next((list(solution.cautions) for solution in solutions if solution.cautions), [])
    ends = [
        (min(map(len, solution.curves.values())), solution.cut)
        for solution in solutions
        if solution.stopped_at is None
    ]
    reached, cut = min(ends, default=(alpha.size, ""))
    if reached == alpha.size or cut in cautions:
        return cautions
    diverged = f"The ODE diverged by alpha = {alpha[reached]:.4g}."
    return [*cautions, cut or f"{diverged} Later points are NaN; lower the rate."]


def kept_states(solutions: list[Solution], seeded: bool) -> dict[str, Any]:
    """The variables that `keep_state` adds. A curve that ended early has NaN for its state."""
    variables = {}
    for name, some in max((solution.state for solution in solutions), key=len).items():
        values = np.array([solution.state.get(name, some * np.nan) for solution in solutions])
        axes = axes_of(_FLOW + name, some.ndim)
        variables[_FLOW + name] = (("seed", *axes), values) if seeded else (axes, values[0])
    return variables


def checked_origins(start: Any, model: Model, sgd: Optimizer) -> dict[int, Origin]:
    """Each seed's origin. A curve with no `seed` is seed 0's."""
    check_result(start, "start")
    check_same_model(start, model)
    if start.attrs.get("question") == "asymptote":
        raise InputError("start is a late-time law; give a result of solve or of simulate")
    alpha, theirs = float(start.alpha[-1]), settings_of(start, "sgd")
    earlier = registry.OPTIMIZERS[theirs.pop("kind", "sgd")](**theirs | {"lr": 1.0})
    runs = read_states(start) if PREFIX + "clock" in start else {}
    if "seed" not in start.dims:
        start = start.expand_dims("seed") if "seed" in start.coords else start.expand_dims(seed=[0])
    origins = {}
    for seed in start.seed.values.tolist():
        last = start.sel(seed=seed).isel(alpha=-1)
        point = {str(name): last[name].values for name in last.data_vars}
        if any(np.isnan(point[name]).any() for name in point if "alpha" in start[name].dims):
            raise InputError(
                f"start has NaN at its last time, alpha = {alpha:g}, because seed {seed} stopped "
                "or diverged; choose times and seeds that it reached, with start.sel(...)"
            )
        state = {k.removeprefix(_FLOW): point[k] for k in point if k.startswith(_FLOW)}
        if start.attrs.get("state_at") != alpha:
            state = {}
        run = runs.get(seed)
        if run and run.examples != point["examples"]:
            run = None
        if not (state or run) and (earlier.average or model.scales.spectrum is not None):
            raise InputError(
                "start kept no state at its last time, which a mean of the weights or a spectrum "
                "needs; get its first part again with keep_state=True, and give it whole"
            )
        began = (
            run.origin / model.units.examples_per_alpha
            if run
            else start.attrs.get("optimiser_began_at", 0.0)
        )
        if (earlier.kind, earlier.options) != (sgd.kind, sgd.options):
            began = alpha
        origins[seed] = Origin(alpha, began, point, state or None, run and _run(run, earlier))
    return origins


def _run(state: RunState, sgd: Optimizer) -> Run:
    options, blocks, scalars = options_of(sgd), state.blocks, state.scalars
    options = options._replace(takes_steps=state.weights_block > 0)
    mean = (
        reported(options, blocks, state.settled[: blocks.shape[1], None], state.clock),
        reported(options, scalars, state.settled[0], state.clock),
    )
    last = len(options.own_blocks) - 1
    squares = (blocks[last], scalars[last]) if sgd.limit and sgd.limit.memory else None
    weights = blocks[state.weights_block], scalars[state.weights_block]
    return Run(weights, mean, squares, state.teachers)
