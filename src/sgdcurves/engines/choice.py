"""Choosing an engine."""

from typing import Any

from sgdcurves.engines.base import Engine
from sgdcurves.engines.cost import cumulative_seconds
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.engines.rows import RowEngine
from sgdcurves.engines.weights import WeightEngine
from sgdcurves.engines.window import WindowEngine
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Learner


def choose_engine(name: str, learner: Any, until: float) -> type[Engine]:
    """The cheapest engine with this name, or of all for "auto". Seeds and threads play no part."""
    engines: list[type[Engine]] = (
        [OverlapEngine, WindowEngine, WeightEngine] if isinstance(learner, Learner) else [RowEngine]
    )
    named = [engine for engine in engines if name in ("auto", engine.name)]
    able = [engine for engine in named if engine.objection(learner) is None]
    if not able:
        objection = named[0].objection(learner)
        raise UnsupportedError(f"the {name} engine cannot run this: {objection}; use engine auto")
    return min(able, key=lambda engine: cumulative_seconds(engine, learner, until)[1][-1])
