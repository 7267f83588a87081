"""Choosing an engine."""

from typing import Any

from sgdcurves.engines.base import Engine
from sgdcurves.engines.cost import cumulative_seconds
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.engines.rows import RowEngine
from sgdcurves.engines.weights import WeightEngine
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Learner


def choose_engine(name: str, learner: Any, until: float) -> type[Engine]:
    """The engine with this name, or for "auto" the cheapest. Seeds and threads play no part."""
    engines: list[type[Engine]] = (
        [OverlapEngine, WeightEngine] if isinstance(learner, Learner) else [RowEngine]
    )
    if name == "auto":
        able = [engine for engine in engines if engine.objection(learner) is None]
        return min(able, key=lambda engine: cumulative_seconds(engine, learner, until)[1][-1])
    (engine,) = (engine for engine in engines if engine.name == name)
    if objection := engine.objection(learner):
        raise UnsupportedError(f"the {name} engine cannot run this: {objection}; use engine auto")
    return engine
