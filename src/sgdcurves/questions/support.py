"""What the questions accept: the models' own declarations of support, and the seeds."""

import numbers
from collections import Counter
from collections.abc import Collection
from typing import Any

from sgdcurves import checks, registry
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import ALL_OPTIONS, Model
from sgdcurves.optimizer import Optimizer

QUESTIONS = ("simulate", "solve", "asymptote")

MAX_SEEDS = 100_000


def require(question: str, model: Any, sgd: Any) -> None:
    """Refuse a question that this model cannot answer, and say what it can."""
    if not isinstance(model, Model):
        names = ", ".join(known.__name__ for known in registry.MODELS.values())
        raise InputError(f"model must be one of {names}; not {checks.shown(model)}")
    if not isinstance(sgd, Optimizer):
        raise InputError(
            f"sgd must be an SGD or an Adam, such as SGD(lr=1.0); not {checks.shown(sgd)}"
        )
    if question not in model.support.questions:
        raise UnsupportedError(
            f"{question} has no answer for {type(model).__name__}; "
            f"use {' or '.join(model.support.questions)}"
        )
    answers = model.support.questions
    for option in sgd.traits:
        if option not in answers[question]:
            others = "".join(f", or use {name}" for name in answers if option in answers[name])
            named, fix = option, f"leave {option} out"
            if option == "adaptive":
                named, fix = type(sgd).__name__, "use SGD"
            raise UnsupportedError(
                f"{question} has no answer for {type(model).__name__} with {named}; {fix}{others}"
            )


def engine_names(model: Any) -> list[str]:
    """The engines that a model, or its class, may ask for."""
    fitting = (one.name for one in registry.ENGINES.values() if one.takes_rows == model.takes_rows)
    return list(model.support.engines or dict.fromkeys(fitting))


def require_engine(engine: Any, model: Model) -> None:
    """Refuse an engine that is unknown, or that cannot run this model."""
    checks.choice(
        "engine", engine, dict.fromkeys(["auto", *(one.name for one in registry.ENGINES.values())])
    )
    if engine not in ("auto", *engine_names(model)):
        raise UnsupportedError(
            f"the {engine} engine cannot run {type(model).__name__}; "
            f"use {' or '.join(engine_names(model))}"
        )


def support_table() -> str:
    """The manual's table, in Markdown."""
    lines = [["Model", *(f"`{name}`" for name in QUESTIONS), "Engines"], ["---"] * 5]
    for model in registry.MODELS.values():
        answers = [_cell(model.support.questions.get(name)) for name in QUESTIONS]
        lines.append([f"`{model.__name__}`", *answers, ", ".join(engine_names(model))])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(options: tuple[str, ...] | None) -> str:
    if options is None:
        return "no"
    missing = [f"`{option}`" for option in ALL_OPTIONS if option not in options]
    return f"without {', '.join(missing)}" if missing else "yes"


def seed_list(seeds: Any) -> list[int]:
    """A count n means the seeds 0 to n − 1; a list means itself."""
    if isinstance(seeds, numbers.Number | str) or not isinstance(seeds, Collection):
        return list(range(checks.count("seeds", seeds, least=1, most=MAX_SEEDS)))
    checks.count("the number of seeds", len(seeds), least=1, most=MAX_SEEDS)
    listed = [checks.count("a seed", seed, least=0, most=2**63 - 1) for seed in seeds]
    ((commonest, times),) = Counter(listed).most_common(1)
    if times > 1:
        raise InputError(f"seed {commonest} is listed {times} times; list each seed once")
    return listed
