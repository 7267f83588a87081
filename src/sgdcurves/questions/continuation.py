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
from sgdcurves.models.base import Model, Trainable
from sgdcurves.optimizer import Optimizer
from sgdcurves.results.build import axes_of, check_result, settings_of
from sgdcurves.results.points import split_points, swept_sizes

PREFIX = "state_"


class Start(NamedTuple):
    alpha: float
    origin: int
    form: str  # of the engine
    traces: dict[int, Trace]  # by seed
    variables: set[str]


def state_variables(
    engine: type[Engine[Any]], learner: Trainable, states: list[RunState | None]
) -> dict[str, Any]:
    """The variables that `keep_state` adds. A run that has no state has a clock of −1."""
    some = next((state for state in states if state), None)
    if some is None:
        return {}
    missing = some._replace(blocks=some.blocks * np.nan, clock=-1)
    whole, variables = [state or missing for state in states], {}
    for field, values in zip(RunState._fields, zip(*whole, strict=True), strict=True):
        if np.size(values[0]):
            name = PREFIX + field
            variables[name] = ("seed", *axes_of(name, np.ndim(values[0]))), np.array(values)
    weights = [engine.weights(learner, state) for state in whole]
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
    """Refuse a start that another model made."""
    theirs, ours = settings_of(start, "model"), json.loads(json.dumps(model.settings()))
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


def checked_start(start: Any, model: Model, sgd: Optimizer) -> Start:
    check_result(start, "start")
    if math.prod(swept_sizes(start).values()) > 1:
        raise InputError("start is a whole sweep; choose one of its points, with sel")
    (start,) = split_points(start)
    check_same_model(start, model)
    if PREFIX + "clock" not in start:
        raise InputError("start kept no state; run its first part again with keep_state=True")
    if "seed" not in start.coords or start[PREFIX + "generator"].dtype != np.uint64:
        raise InputError("start has been averaged or changed; give it as simulate returned it")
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
    if form not in registry.ENGINES:
        raise InputError(
            f"start was made by the engine {form!r}, which is unknown; upgrade sgdcurves"
        )
    traces = {
        seed: Trace(state=live[seed]) if seed in live else Trace(diverged_at=last)
        for seed in states
    }
    origin = next(iter(live.values())).origin
    return Start(float(start.alpha[-1]), origin, form, traces, set(map(str, start.data_vars)))


def _memory(settings: Mapping[str, Any]) -> str:
    """What must stay the same for an optimiser to keep its velocity, moments and mean."""
    return json.dumps(
        {name: value for name, value in settings.items() if name != "lr"}, sort_keys=True
    )
