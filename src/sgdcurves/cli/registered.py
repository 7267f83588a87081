"""`sgdcurves run` and `plan` for the models and optimisers whose flags are not written out.

Those are made from the fields and the docstring of the kind that the command names. The built-in
kinds' flags are written out so that `--help` need not import them.
"""

import inspect
import re
from collections.abc import Callable, Container
from dataclasses import field, fields, make_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from sgdcurves import registry
from sgdcurves.cli import plan, run
from sgdcurves.cli.flags import OptimiserFlags, OutputFlags, RunFlags
from sgdcurves.errors import InputError

_WRITTEN_OUT = ("sgd", "adam")
_TABLES = ("params", "metrics", "inputs")
_SHARED = (OptimiserFlags, RunFlags, OutputFlags)
_TAKEN = {"lr", "until", *(one.name for flags in _SHARED for one in fields(flags))}


def own_app(arguments: list[str]) -> App | None:
    """The command that these arguments need, if the written one will not do."""
    commands: Any = {"run": run, "plan": plan}.get("".join(arguments[:1]))
    if commands is None:
        return None
    kind, app = "".join(arguments[1:2]), App(name=arguments[0], help=commands.HELP)
    found = re.findall(r"\0--optimi[sz]er[=\0]([^\0]*)", "\0".join(arguments))
    optimizer = found[-1] if found and found[-1].lower() not in _WRITTEN_OUT else None
    written = {
        name: commands.app[name].default_command for name in registry.MODELS if name in commands.app
    }
    if kind in written and optimizer is None:
        return None
    if kind in registry.MODELS or re.search(r"\.py(:|$)", kind):
        command: Any = written.get(kind) or _command(kind, commands)
        app.command(
            _with(command, optimiser=_optimiser_flags(optimizer)) if optimizer else command,
            name=kind,
        )
        return app
    for name in registry.MODELS:  # for the list of commands
        app.command(written.get(name) or App(name=name, help="A registered model."))
    return app


def _command(kind: str, commands: Any) -> Callable[..., None]:
    from sgdcurves.cli.values import model_from
    from sgdcurves.models.base import Model
    from sgdcurves.questions.specs import maker_of

    maker = maker_of(kind, Model, Path(), "run")
    command: Callable[..., None] = commands.command_for(lambda flags: model_from(kind, vars(flags)))
    command.__doc__ = _docstring(maker).partition("\n\n")[0]
    return _with(command, model=_flags(maker, "Model", ()))


def _optimiser_flags(kind: str) -> Any:
    from sgdcurves.optimizer import Optimizer
    from sgdcurves.questions.specs import maker_of

    maker = maker_of(kind, Optimizer, Path(), "--optimizer")
    shared = {"lr", *(one.name for one in fields(OptimiserFlags))}
    return _flags(maker, "Optimiser", shared, OptimiserFlags)


def _flags(maker: Callable[..., Any], group: str, shared: Container[str], *bases: type) -> Any:
    """A dataclass with a flag for each keyword. One that is not given is None."""
    from sgdcurves.questions.specs import defaults_of, keywords_of

    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", _docstring(maker), re.MULTILINE)
    helps, defaults, own = dict(entries), defaults_of(maker), []
    for name in (name for name in keywords_of(maker) if name not in shared):
        if name in _TAKEN:
            raise InputError(
                f"a setting cannot be called {name}, which is a flag of run; rename it"
            )
        default, words = defaults.get(name), " ".join(helps.get(name, "").split())
        if isinstance(default, str | int | float):
            words += f" [default: {default}]"
        kind: Any
        if isinstance(default, bool):
            kind, options = bool, {"negative": f"--no-{name.replace('_', '-')}"}
        elif name in _TABLES or isinstance(default, dict):
            kind, options = list[str], {"consume_multiple": True}  # type: ignore[dict-item]
        else:
            kind, options = str, {"allow_leading_hyphen": True}  # type: ignore[dict-item]
        flag = Annotated[kind | None, Parameter(help=words, **options)]
        own.append((name, flag, field(default=None)))
    made = make_dataclass("Flags", own, bases=bases, frozen=True, kw_only=True)
    made.__module__ = __name__  # or cyclopts takes it for a type of the standard library
    return Parameter(name="*", group=group)(made)


def _docstring(maker: Any) -> str:
    return inspect.getdoc(getattr(maker, "func", maker)) or ""


def _with(command: Callable[..., None], **groups: Any) -> Callable[..., None]:
    """The command, with other classes for some of its groups of flags."""

    @wraps(command)
    def changed(*arguments: Any, **keywords: Any) -> None:
        command(*arguments, **{name: flags() for name, flags in groups.items()} | keywords)

    signature = inspect.signature(command)
    parameters = [
        one.replace(annotation=groups[name], default=groups[name]()) if name in groups else one
        for name, one in signature.parameters.items()
    ]
    changed.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    changed.__annotations__ = command.__annotations__ | groups
    del changed.__wrapped__
    return changed
