"""Choosing an engine, on a CPU or a GPU, by a rough forecast of its time."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sgdcurves import checks, registry
from sgdcurves.arrays import Floats
from sgdcurves.engines.base import Engine
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Trainable

TOLERANCE = 1e-3


def choose_engine(
    name: str,
    learner: Trainable,
    until: float,
    exact: bool = False,
    fix: str = "use engine auto",
    keeps_state: bool = False,
) -> type[Engine[Any]]:
    """The cheapest engine with this name or form, or of all for "auto".

    With `exact`, "auto" takes none that would approximate. With `keeps_state` it leaves out the
    shells, because the state of a run with a spectrum must hold its weights. Seeds and threads play
    no part.
    """
    named = _engines(name, learner, "cpu")
    if keeps_state and name == "auto":
        named = [engine for engine in named if engine.form != "shells"]
    if exact and name == "auto":
        named = [engine for engine in named if engine.approximation(learner) is None]
    able = [engine for engine in named if engine.objection(learner) is None]
    if not able:
        refuser = named[-1] if name == "auto" else named[0]
        others = any(not one.objection(learner) for one in _engines("auto", learner, "cpu"))
        cause = f"the {refuser.name} engine cannot run this: {refuser.objection(learner)}"
        raise UnsupportedError(f"{cause}; {fix}" if others else cause)
    return min(able, key=lambda engine: cumulative_seconds(engine, learner, until).seconds[-1])


def earlier_choice(name: str, chosen: type[Engine[Any]]) -> type[Engine[Any]] | None:
    """The other engine on which stored work with these settings may lie, and should go on.

    Where "auto" takes the shells, a checkpoint or a sweep's folder may hold runs on weights.
    """
    return registry.ENGINES["weights"].load() if (name, chosen.form) == ("auto", "shells") else None


class Cost(NamedTuple):
    """Times from zero on, and about how long one run takes to reach each."""

    alpha: Floats
    seconds: Floats

    def up_to(self, alpha: Any) -> Any:
        return np.interp(alpha, self.alpha, self.seconds)

    def reached(self, alpha: float, seconds: float) -> float:
        """Where a run is so much later."""
        return float(np.interp(self.up_to(alpha) + seconds, self.seconds, self.alpha, right=np.inf))


def cumulative_seconds(engine: type[Engine[Any]], learner: Trainable, until: float) -> Cost:
    per_alpha = learner.units.examples_per_alpha
    alpha = np.append(0.0, np.geomspace(1e-6, 1, 60) * max(until, 1 / per_alpha))
    middles = (alpha[1:] + alpha[:-1]) / 2
    seconds = engine.nanoseconds(learner, middles) * 1e-9 * np.diff(alpha) * per_alpha
    return Cost(alpha, np.append(0.0, np.cumsum(seconds)))


class Gpu(NamedTuple):
    """What is asked of a GPU."""

    runs: int  # how many could share a launch
    tolerance: float


def checked_gpu(device: Any, tolerance: Any, runs: int) -> Gpu | None:
    """None for the CPU."""
    if checks.choice("device", device, ("cpu", "cuda")) == "cuda":
        given = TOLERANCE if tolerance is None else tolerance
        return Gpu(runs, checks.number("tolerance", given, most=0.1))
    if tolerance is not None:
        raise InputError('tolerance is for device "cuda" alone; leave it out')
    return None


def choose_on_gpu(name: str, learner: Trainable, until: float, gpu: Gpu) -> type[Engine[Any]]:
    """The engine with this name or form that would end all the runs first."""
    named = _engines(name, learner, "cuda")
    objections = [engine.objection(learner) for engine in named]
    able = [engine for engine, objection in zip(named, objections, strict=True) if not objection]
    if not able:
        causes = (
            ", and ".join(dict.fromkeys(filter(None, objections)))
            or "it has no engine for this model"
        )
        other = " or engine auto" if len(named) < len(_engines("auto", learner, "cuda")) else ""
        raise UnsupportedError(f'device "cuda" cannot run this: {causes}; use device "cpu"{other}')

    def seconds(engine: type[Engine[Any]]) -> float:
        places = math.ceil(gpu.runs / engine.most_runs) * engine.most_runs
        return float(places * cumulative_seconds(engine, learner, until).seconds[-1])

    chosen = min(able, key=seconds)
    chosen.find_gpu()
    return _with_tolerance(chosen, gpu.tolerance) if chosen.tolerance else chosen


def check_same_device(form: str, gpu: Gpu | None) -> None:
    """Refuse to go on from the state of an engine on the other device."""
    if (registry.ENGINES[form].device == "cuda") != bool(gpu):
        own = "cpu" if gpu else "cuda"
        raise InputError(f'start was run on device "{own}", and goes on only there; use that')


@cache
def _with_tolerance(engine: type[Engine[Any]], tolerance: float) -> type[Engine[Any]]:
    note = f"On the GPU, each run took windows of examples, to a tolerance of {tolerance:g}."
    return type(engine.__name__, (engine,), {"tolerance": tolerance, "note": note})


def _engines(name: str, learner: Trainable, device: str) -> list[type[Engine[Any]]]:
    return [
        one.load()
        for form, one in registry.ENGINES.items()
        if (one.device, one.takes_rows) == (device, learner.takes_rows)
        and name in ("auto", one.name, form)
    ]
