"""Which model answers which question, collected from the models' own declarations."""

from typing import Any

from sgdcurves import checks
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import ALL_OPTIONS, Model
from sgdcurves.models.committee.model import Committee
from sgdcurves.models.custom.model import Custom
from sgdcurves.models.features.model import Features
from sgdcurves.models.perceptron import Perceptron
from sgdcurves.models.softmax.model import Softmax
from sgdcurves.optimizer import SGD

MODELS: tuple[type[Model], ...] = (Softmax, Perceptron, Committee, Custom, Features)
QUESTIONS = ("simulate", "solve", "asymptote")
ENGINES = ("overlaps", "weights")


def require(question: str, model: Any, sgd: Any) -> None:
    """Refuse a question that this model cannot answer, and say what it can."""
    if not isinstance(model, Model):
        names = ", ".join(known.__name__ for known in MODELS)
        raise InputError(f"model must be one of {names}; not {checks.shown(model)}")
    if not isinstance(sgd, SGD):
        raise InputError(f"sgd must be an SGD, such as SGD(lr=1.0); not {checks.shown(sgd)}")
    if question not in model._support.questions:
        raise UnsupportedError(
            f"{question} has no answer for {type(model).__name__}; "
            f"use {' or '.join(model._support.questions)}"
        )
    answers = model._support.questions
    for option in sgd._options:
        if option not in answers[question]:
            others = "".join(f", or use {name}" for name in answers if option in answers[name])
            raise UnsupportedError(
                f"{question} has no answer for {type(model).__name__} with {option}; "
                f"leave {option} out{others}"
            )


def require_engine(engine: Any, model: Model) -> None:
    """Refuse an engine that is unknown, or that cannot run this model."""
    checks.choice("engine", engine, ("auto", *ENGINES))
    if engine not in ("auto", *model._support.engines):
        raise UnsupportedError(
            f"the {engine} engine cannot run {type(model).__name__}; "
            f"use {' or '.join(model._support.engines)}"
        )


def support_table() -> str:
    """The manual's table, in Markdown."""
    lines = [["Model", *(f"`{name}`" for name in QUESTIONS), "Engines"], ["---"] * 5]
    for model in MODELS:
        answers = [_cell(model._support.questions.get(name)) for name in QUESTIONS]
        lines.append([f"`{model.__name__}`", *answers, ", ".join(model._support.engines)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(options: tuple[str, ...] | None) -> str:
    if options is None:
        return "no"
    missing = [f"`{option}`" for option in ALL_OPTIONS if option not in options]
    return f"without {', '.join(missing)}" if missing else "yes"
