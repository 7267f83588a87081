"""The flags of models, optimisers and runs. A model's are made from its fields and docstring."""

import inspect
import re
import warnings
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from cyclopts import App, Parameter

import sgdcurves as sg
from sgdcurves import registry
from sgdcurves.cli.flags import (
    OptionalCount,
    OutputFlags,
    Text,
    Words,
    keyword,
    reads_text,
    with_parameters,
)
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.models.user_code import is_named
from sgdcurves.optimizer import Optimizer
from sgdcurves.questions.specs import build, defaults_of, keywords_of, maker_of
from sgdcurves.results.storage import load_start
from sgdcurves.schedule_text import SCHEDULE_HELP, parse_schedule
from sgdcurves.tables.text import read_text
from sgdcurves.words import number, numbers, words

_SYNTAX = {
    "spectrum": "power:BETA, power:BETA,OFFSET or power:BETA,OFFSET,SIZE; a list; or a .npy or "
    "text file",
    "teacher": "in the forms of --spectrum",
    "teacher_overlap": '"1,0.2;0.2,1", or a .npy or text file',
    "activation": "your own is file.py:name",
    "teacher_activation": "your own is file.py:name",
    "metrics": "error=file.py:name",
    "params": "margin=0.5,gain=2",
    "inputs": '"mixture,means=1,0;-1,0,shares=0.3,0.7", or file.py:name',
}
_SIGNAL = inspect.Parameter(
    "signal",
    inspect.Parameter.POSITIONAL_OR_KEYWORD,
    annotation=Annotated[str, Parameter(help="As file.py:name: the signal, or a whole Custom.")],
)
_TABLES = ("params", "metrics", "inputs")

_MATRICES = ("teacher_overlap", "means")
_NUMBERS = re.compile(r"[-+\s]*(\.?\d|nan\b|inf\b)", re.IGNORECASE)
_BEFORE_A_NAME = re.compile(r"[,\s]+(?=[A-Za-z_]\w*=)")


Rate = Annotated[
    str | None,
    Parameter(
        allow_leading_hyphen=True,
        help="The learning rate in the papers' units, and 1 by default; for linear, PyTorch's, and "
        f"0.1 by default. {SCHEDULE_HELP}",
    ),
]


@Parameter(name="*", group="Optimiser")
@dataclass(frozen=True, kw_only=True)
class OptimiserFlags:
    optimizer: Annotated[str, Parameter(alias="--optimiser")] = "sgd"
    """sgd, adam, or your own as file.py:name."""
    batch: OptionalCount = None
    """The examples in a step; 1 by default."""
    momentum: float | None = None
    """SGD's heavy-ball momentum, below 1."""
    weight_decay: float | None = None
    """The same number as PyTorch's."""
    average: bool = False
    """Report the running mean of the weights."""
    spherical: bool = False
    """Keep each student of SGD at unit length."""
    betas: Text = None
    """Adam's two betas; 0.9,0.999 by default, and 0,0 for signSGD."""
    eps: float | None = None
    """Adam's eps; 1e-8 by default."""

    def build(self, lr: Any, usual: float = 1.0) -> Any:
        given = {name: value for name, value in vars(self).items() if name != "optimizer"}
        for name in "average", "spherical":
            given[name] = given[name] or None
        return optimizer_from(
            self.optimizer,
            parse_schedule(lr) if isinstance(lr, str) else usual if lr is None else lr,
            given,
        )


@Parameter(name="*", group="Simulation")
@dataclass(frozen=True, kw_only=True)
class RunFlags:
    at: Words = None
    """Your own times to measure at, in place of --until: 10,100,1000."""
    seeds: str | None = None
    """How many runs, 6 by default, or a list of seeds: 4,9,2. End a list of one with a comma."""
    engine: str = "auto"
    """overlaps, shells, weights, or auto for the cheapest."""
    skip: Annotated[bool, Parameter(negative="--no-skip")] = True
    """Leave out the examples that teach nothing."""
    threads: OptionalCount = None
    """How many threads to use; by default, all cores."""
    start: Path | None = None
    """Go on from this saved result, or from this folder of a run made with --keep-state."""
    keep_state: bool = False
    """Save each run's last state, and its weights if the engine has them."""
    stop: str | None = None
    """End each run where a variable first crosses a value: risk=1e-3."""
    device: str = "cpu"
    """cpu, or cuda for an NVIDIA GPU."""
    tolerance: float | None = None
    """How closely a GPU solves a window of steps; 1e-3 by default, and 0 to rounding."""
    rows: OptionalCount = None
    """Draw this many examples once, and pass over them in a new order each epoch."""
    spread: bool = False
    """Add to the theory its standard deviation from run to run."""
    check: Annotated[bool, Parameter(negative="--no-check")] = True
    """Withhold the theory where runs at this dim are known to leave it."""
    breakpoints: Annotated[bool | None, Parameter(negative="--no-breakpoints")] = None
    """Measure also where the schedule jumps or bends; by default, unless --at is given."""

    def times(self, until: float | None, default: float) -> dict[str, Any]:
        """The keywords `until` and `at`."""
        if self.at is None:
            return {"until": default if until is None else until}
        return {"until": until, "at": [number("--at", word) for word in self.at]}

    def keywords(self) -> dict[str, Any]:
        """The other keywords of `simulate`."""
        others = "at", "spread", "check"
        found = {name: value for name, value in vars(self).items() if name not in others}
        found["breakpoints"] = self.at is None if self.breakpoints is None else self.breakpoints
        if self.seeds is not None:
            found["seeds"] = (numbers if "," in self.seeds else number)("--seeds", self.seeds)
        if self.stop is not None:
            variable, *value = words(self.stop.replace("=", ",")) or [""]
            if len(value) != 1:
                raise InputError(f"--stop {self.stop} must have the form VARIABLE=VALUE")
            found["stop"] = variable, number("--stop", value[0])
        found["start"] = self.start and load_start(self.start)
        return {name: value for name, value in found.items() if value is not None}

    def theory(self) -> dict[str, Any]:
        """The keywords of `solve`."""
        return {"spread": self.spread, "check": self.check}


OPTIMISER, RUN = OptimiserFlags(), RunFlags()
_SHARED = (OptimiserFlags, RunFlags, OutputFlags)


_TAKEN = {"lr", "until", *(one.name for flags in _SHARED for one in fields(flags))}


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """The base of each model's flags. One that is not given is None."""

    kind: ClassVar[str]

    def build(self) -> Model:
        return model_from(self.kind, vars(self))


def model_commands(name: str, help: str, usual: Callable[..., None], arguments: list[str]) -> App:
    """`run` or `plan`, with a subcommand for the model that `arguments` name, or else for each.

    `usual` is the subcommand of a model that has none of its own.
    """
    asked = "".join(arguments[:1])
    found = re.findall(r"\0--optimi[sz]er[=\0]([^\0]*)", "\0".join(["", *arguments]))
    optimiser = _optimiser_flags(found[-1]) if found else OptimiserFlags
    app = App(name=name, help=help)
    for kind in [asked] if asked in registry.MODELS or is_named(asked) else registry.MODELS:
        home = registry.MODEL_COMMANDS.get((name, kind))
        command = registry.imported(home) if home else usual
        app.command(reads_text(_command(command, kind, optimiser)), name=kind)
    return app


def _command(command: Callable[..., None], kind: str, optimiser: Any) -> Callable[..., None]:
    """The command, with the flags of this model and this optimiser."""
    groups, maker = {"optimiser": optimiser}, maker_of(kind, Model, Path(), "run")
    if "model" in inspect.signature(command).parameters:
        groups["model"] = _flags(maker, "Model", ["signal"], ModelFlags, kind=kind)

    def changed(*arguments: Any, **keywords: Any) -> None:
        command(*arguments, **{name: flags() for name, flags in groups.items()} | keywords)

    def of_a_rule(signal: str, **keywords: Any) -> None:
        if not is_named(signal):
            raise InputError(f"name the rule as file.py:name, not as {signal!r}")
        given = vars(keywords.pop("model", groups["model"]()))
        changed(
            model=_flags(maker, "Model", ["signal"], ModelFlags, kind=signal)(**given), **keywords
        )

    own = [keyword(name, flags, flags()) for name, flags in groups.items()]
    if kind == "custom":
        own.append(_SIGNAL)
    made = with_parameters(of_a_rule if kind == "custom" else changed, command, *own)
    made.__doc__ = command.__doc__ or _docstring(maker).partition("\n\n")[0]
    return made


def _optimiser_flags(kind: str) -> Any:

    if kind.lower() in registry.OPTIMIZERS:
        kind = kind.lower()
    maker = maker_of(kind, Optimizer, Path(), "--optimizer")
    shared = {"lr", *(one.name for one in fields(OptimiserFlags))}
    return _flags(maker, "Optimiser", shared, OptimiserFlags)


def _flags(
    maker: Callable[..., Any], group: str, shared: Container[str], base: type, **constants: Any
) -> Any:
    """A dataclass with a flag for each keyword. One that is not given is None."""

    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", _docstring(maker), re.MULTILINE)
    helps, defaults, own = dict(entries), defaults_of(maker) | _usual(maker), []
    for name in (name for name in keywords_of(maker) if name not in shared):
        if name in _TAKEN:
            raise InputError(
                f"a setting cannot be called {name}, which is a flag of run; rename it"
            )
        default, words = defaults.get(name), " ".join(helps.get(name, "").split())
        words += f" As a flag: {_SYNTAX[name]}." if name in _SYNTAX else ""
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
    made = make_dataclass(
        "Flags", own, bases=(base,), namespace=constants, frozen=True, kw_only=True
    )
    made.__module__ = __name__  # or cyclopts takes it for a type of the standard library
    return Parameter(name="*", group=group)(made)


def _usual(maker: Any) -> dict[str, Any]:
    return dict(getattr(maker, "usual_settings", {}))


def _docstring(maker: Any) -> str:
    return inspect.getdoc(getattr(maker, "func", maker)) or ""


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def model_from(kind: str, flags: Mapping[str, Any]) -> Model:
    """A flag that is None was not given."""
    return _built(Model, kind, flags, "run")


def optimizer_from(kind: str, lr: Any, flags: Mapping[str, Any]) -> Optimizer:
    return _built(
        Optimizer,
        kind.lower() if kind.lower() in registry.OPTIMIZERS else kind,
        {"lr": lr, **flags},
        "--optimizer",
    )


def _built(base: Any, kind: str, flags: Mapping[str, Any], place: str) -> Any:
    maker = maker_of(kind, base, Path(), place)
    keywords, defaults = keywords_of(maker), defaults_of(maker)
    given = _usual(maker) | {name: value for name, value in flags.items() if value is not None}
    for name in [name for name in given if name not in keywords]:
        others = [one for one, its in registry.OPTIMIZERS.items() if name in keywords_of(its)]
        fix = f", or add --optimizer {others[0]}" if others and base is Optimizer else ""
        if given.pop(name) != 0 or name == "eps":
            raise InputError(f"{kind} has no {flag_of(name)}; leave it out{fix}")
    if missing := [name for name, needed in keywords.items() if needed and name not in given]:
        raise InputError(f"{kind} needs {', '.join(map(flag_of, missing))}")
    table = {name: _value(name, text, defaults.get(name)) for name, text in given.items()}
    return build(base, {"kind": kind, **table}, Path(), place)


def _value(name: str, text: Any, default: Any = None) -> Any:
    """What a sweep's file would hold for it."""
    if isinstance(text, list):
        return _table(name, " ".join(text))
    if not isinstance(text, str) or is_named(text):
        return text
    if name == "spectrum" or (name == "teacher" and text.startswith("power:")):
        return parse_spectrum(text, flag_of(name))
    if name == "teacher" and not _NUMBERS.match(text) and Path(text).suffix:
        return parse_spectrum(text, flag_of(name))
    if name == "init":
        return parse_start(text)
    if name in _MATRICES or ";" in text:
        return parse_matrix(flag_of(name), text)
    if isinstance(default, str) or not _NUMBERS.match(text):
        return text
    return (numbers if "," in text else number)(flag_of(name), text)


def _table(name: str, text: str) -> Any:
    """NAME=VALUE,NAME=VALUE, after a kind if there is one."""
    first, *rest = parts = _BEFORE_A_NAME.split(text.strip())
    found: dict[str, Any] = {}
    if name == "inputs" and "=" not in first:
        found, parts = {"kind": first}, rest
    for key, equals, value in (part.partition("=") for part in parts):
        if not (key and equals and value):
            raise InputError(f"{flag_of(name)} {text} must have the form NAME=VALUE,NAME=VALUE")
        found[key] = _value(key if name == "inputs" else name, value)
    return found


def parse_matrix(flag: str, text: str) -> Any:
    """Rows divided by semicolons and numbers by commas, or a .npy or text file."""
    path = Path(text)
    is_file = path.suffix[1:].isalpha() or "/" in text
    lines = text.split(";")
    if is_file and path.suffix.lower() != ".npy":
        content = read_text(path)
        # Between semicolons or tabs, a comma is a decimal mark.
        content = content.replace(",", ".") if {*";\t"} & {*content} else content
        lines = content.replace(";", " ").splitlines()
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        with warnings.catch_warnings(action="ignore"):  # an empty file is refused for its shape
            return np.loadtxt([line.replace(",", " ") for line in lines], ndmin=2)
    except OSError as error:
        raise InputError(f"cannot read {flag} {text}: {error.strerror}") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{flag} {text} must hold only numbers, in rows of one length") from error


def parse_spectrum(text: str, flag: str = "--spectrum") -> Any:
    kind, _, rest = text.partition(":")
    if kind != "power":
        return np.squeeze(parse_matrix(flag, text))
    values = parse_matrix(flag, rest).ravel().tolist()
    if len(values) not in (1, 2, 3):
        raise InputError(
            f"{flag} {text} must have the form power:BETA, power:BETA,OFFSET or "
            "power:BETA,OFFSET,SIZE"
        )
    return {"kind": kind, **dict(zip(("beta", "offset", "size"), values, strict=False))}


def parse_start(text: str) -> Any:
    if not text.lower().endswith(".npz"):
        return text
    try:
        with np.load(text, allow_pickle=False) as arrays:
            q, m = arrays["Q"], arrays["M"]
    except Exception as error:  # a missing, damaged or different archive
        raise InputError(f"--init {text} must be a .npz file with the arrays Q and M") from error
    return sg.Overlaps(q, m)
