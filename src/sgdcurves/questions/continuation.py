"""Runs' last states in a result, and going on from them."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sgdcurves import checks, registry
from sgdcurves.engines.base import Engine
from sgdcurves.engines.state import RunState, Trace
from sgdcurves.errors import InputError
from sgdcurves.kernels.optimiser import options_of, reported
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.models.base import Course, Model, Origin, Trainable
from sgdcurves.optimizer import SGD, Optimizer
from sgdcurves.results.build import axes_of, check_result, recorded, settings_of, units_of
from sgdcurves.results.points import split_points, swept_sizes

PREFIX = "state_"
_FLOW = PREFIX + "flow_"

# The variables that describe the network. Its scores, such as the error, are never read again.
_NETWORK = ("weights", "teacher_weights", "alignment", "residual", "M", "v", "theta", *"QRSC")
_MAY_BE_ROUNDED = ("Q", "C", "residual")  # a wide model measures them in single precision


class Start(NamedTuple):
    alpha: float
    origin: int
    form: str  # of the engine
    traces: dict[int, Trace]  # by seed
    variables: set[str]
    rows: int | None  # of the training set that its runs drew


def state_variables(
    engine: type[Engine[Any]], learner: Trainable, states: dict[int, RunState | None]
) -> dict[str, Any]:
    """The variables that `keep_state` adds. A run that has no state has a clock of −1."""
    some = next((state for state in states.values() if state), None)
    if some is None:
        return {}
    missing = some._replace(blocks=some.blocks * np.nan, clock=-1)
    whole, variables = [state or missing for state in states.values()], {}
    for field, values in zip(RunState._fields, zip(*whole, strict=True), strict=True):
        if np.size(values[0]):
            name = PREFIX + field
            variables[name] = ("seed", *axes_of(name, np.ndim(values[0]))), np.array(values)
    weights = [
        engine.weights(learner.of_seed(seed), one) for seed, one in zip(states, whole, strict=True)
    ]
    for name in weights[0]:
        variables[name] = ("seed", *axes_of(name, 2)), np.array([one[name] for one in weights])
    return variables


def read_states(result: xr.Dataset) -> dict[int, RunState | None]:
    """Each seed's state."""
    names = [name for name in result.data_vars if str(name).startswith(PREFIX)]
    kept = result[names] if "seed" in result.dims else result[names].expand_dims("seed")
    columns = {
        str(name).removeprefix(PREFIX): kept[name].transpose("seed", ...).values for name in names
    }
    states: dict[int, RunState | None] = {}
    for row, seed in enumerate(kept.seed.values.tolist()):
        own = {name: np.array(column[row]) for name, column in columns.items()}
        state = RunState.from_arrays(own)
        states[seed] = state if state.clock >= 0 else None
    return states


def check_same_model(start: xr.Dataset, model: Model) -> None:
    """Refuse a start that another model made, or that has an edit which would be passed over."""
    _check_settings(start, model)
    for point in split_points(start):
        _check_unedited(point, model)


def _check_settings(start: xr.Dataset, model: Model) -> None:
    theirs, ours = recorded(settings_of(start, "model")), recorded(model.settings())
    if not theirs:
        raise InputError("start has lost its settings; give a result as simulate returned it")
    free = model.free_on_restart
    for name in dict.fromkeys([*ours, *theirs]):
        if name not in free and ours.get(name) != theirs.get(name):
            old, new = (checks.shown(settings.get(name)) for settings in (theirs, ours))
            cause = f"its {name} is {old}, not {new}"
            if name == "fingerprint":
                cause = "its code, or a value that the code reads, has changed"
            raise InputError(
                f"start is a run of another model: {cause}; give the model that made it"
            )


def _check_unedited(start: xr.Dataset, model: Model) -> None:
    """Measure again what the next part would begin from, and compare it with the last point."""
    has_runs = PREFIX + "clock" in start
    if has_runs and ("seed" not in start.coords or start[PREFIX + "generator"].dtype != np.uint64):
        raise InputError("start has been averaged or changed; give it as simulate returned it")
    states = read_states(start) if has_runs else {}
    names = [name for name in _NETWORK if name in start]
    if settings_of(start, "model").get("init") != recorded(model.settings()).get("init"):
        names = [name for name in names if name not in model.history_variables]
    last = start.isel(alpha=-1)
    for row in range(start.sizes.get("seed", 1)):
        own = last.isel(seed=row, missing_dims="ignore")
        seed = int(own.seed) if "seed" in own.coords else 0
        state = states.get(seed)
        if state and state.examples == own.examples:
            found = _measured(own, seed, state, model)
        else:
            found = _solved(own, seed, model)
        for name in (name for name in names if name in found):
            if not _agrees(own[name].values, found[name], name):
                raise InputError(
                    f"start's {name} does not match the state that its run goes on from, so one "
                    "of them has been edited; give start as it was returned. To begin from "
                    "other overlaps, give a Committee or a Custom init=Overlaps(Q, M)"
                )


def _measured(last: xr.Dataset, seed: int, state: RunState, model: Model) -> Mapping[str, Any]:
    """The variables of a run's state, on the CPU wherever it was made."""
    settings, form = settings_of(last, "sgd"), str(last.attrs["engine_form"])
    if form not in registry.ENGINES:
        raise InputError(
            f"start was made by the engine {form!r}, which is unknown; upgrade sgdcurves"
        )
    examples = last.alpha.item() * model.units.examples_per_alpha
    if abs(examples - state.examples) > settings.get("batch", 1) + 1e-9 * examples:
        raise InputError("start's alpha does not match its examples; give it as it was returned")
    listing = registry.ENGINES[form]
    if listing.device != "cpu":
        here = (one for one in registry.ENGINES.values() if one.device == "cpu")
        wanted = listing.name, listing.takes_rows
        listing = next(one for one in here if (one.name, one.takes_rows) == wanted)
        state = state._replace(generator=generators([seed], Stream.EXAMPLES)[0])
    sgd = _optimiser(settings)
    if sgd is None:
        state = _as_reported(state, settings, listing.takes_rows)
        sgd = SGD(0.0, spherical=settings.get("spherical", False))
    learner = model.learner(sgd, False).of_seed(seed)
    engine = listing.load()(learner, [seed], [state])
    with np.errstate(all="ignore"):
        return engine.measure(0) | engine.weights(learner, engine.state(0))


def _as_reported(state: RunState, settings: Mapping[str, Any], on_rows: bool) -> RunState:
    """The weights that a run reported, alone. They need no class of its optimiser."""
    alike = SGD(0.0, settings.get("batch", 1), average=settings.get("average", False))
    options = options_of(alike, takes_steps=state.weights_block > 0)
    # On rows, the mean is brought up to date in every step.
    settled = np.array([state.clock // alike.batch], float) if on_rows else state.settled
    rows = reported(options, state.blocks, settled[: state.blocks.shape[1], None], state.clock)
    scalars = reported(options, state.scalars, settled[0], state.clock)
    return state.for_another_optimiser()._replace(blocks=rows[None], scalars=scalars[None])


def _solved(last: xr.Dataset, seed: int, model: Model) -> Mapping[str, Any]:
    """The theory's variables at its very beginning; none where `solve` refuses the start."""
    alpha, settings = last.alpha.item(), settings_of(last, "sgd")
    point = {str(name): data.values for name, data in last.data_vars.items()}
    state = {k.removeprefix(_FLOW): x for k, x in point.items() if k.startswith(_FLOW)}
    sgd = _optimiser(settings)
    if not (state and sgd and last.attrs.get("state_at") == alpha):
        state, sgd = {}, SGD(0.0)
        if settings.get("average") or model.scales.spectrum is not None:
            return {}
    lost = any(np.isnan(point[name]).any() for name in _NETWORK if name in point)
    lost |= bool(np.any(point.get("alignment", 0) < 0))  # by chance; the theory reports zero
    if lost or "solve" not in model.support.questions or last.attrs["question"] == "asymptote":
        return {}
    origin = Origin(alpha, last.attrs.get("optimiser_began_at", 0.0), point, state or None)
    curves = model.solve(sgd, Course(np.array([alpha]), seed=seed, origin=origin)).curves
    return {name: x[0] for name, x in curves.items() if len(x) and np.isfinite(x).all()}


def _optimiser(settings: Mapping[str, Any]) -> Optimizer | None:
    """The one that a result records, but for its rate; None if its class is not registered."""
    kind = registry.OPTIMIZERS.get(settings.get("kind", "sgd"))
    return kind and kind(**{k: x for k, x in settings.items() if k != "kind"} | {"lr": 1.0})


def _agrees(recorded: Any, found: Any, name: str) -> bool:
    if np.shape(recorded) != np.shape(found):
        return False
    share = 1e-5 if name in _MAY_BE_ROUNDED else 1e-9
    tolerance = share * np.abs(found).max() + 1e-12
    return np.allclose(recorded, found, rtol=0, atol=np.nan_to_num(tolerance), equal_nan=True)


def checked_start(start: Any, model: Model, sgd: Optimizer) -> Start:
    check_result(start, "start")
    if math.prod(swept_sizes(start).values()) > 1:
        raise InputError("start is a whole sweep; choose one of its points, with sel")
    (start,) = split_points(start)
    _check_settings(start, model)
    if PREFIX + "clock" not in start:
        raise InputError("start kept no state; run its first part again with keep_state=True")
    _check_unedited(start, model)
    states = read_states(start)
    live = {seed: state for seed, state in states.items() if state}
    seen = {state.examples for state in live.values()}
    if seen != {int(start.examples[-1])}:
        raise InputError(
            "the states in start are not all of its last time, because its runs stopped or it was "
            "cut; go on from a whole result, made without stop"
        )
    if _memory(settings_of(start, "sgd")) != _memory(sgd.settings()):
        live = {seed: state.for_another_optimiser() for seed, state in live.items()}
    form, last = str(start.attrs["engine_form"]), seen.pop()
    traces = {
        seed: Trace(state=live[seed]) if seed in live else Trace(diverged_at=last)
        for seed in states
    }
    origin = next(iter(live.values())).origin
    names, rows = set(map(str, start.data_vars)), None if model.takes_rows else units_of(start).rows
    return Start(float(start.alpha[-1]), origin, form, traces, names, rows)


def _memory(settings: Mapping[str, Any]) -> str:
    """What must stay the same for an optimiser to keep its velocity, moments and mean."""
    return json.dumps(
        {name: value for name, value in settings.items() if name != "lr"}, sort_keys=True
    )
