"""A user's code: loading `file.py:name`, compiling it, and recording it in results."""

import hashlib
import inspect
import linecache
import re
import sys
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from sgdcurves.errors import InputError
from sgdcurves.fingerprint import fingerprint, outside_values, plain, users_imports

_NAMED = re.compile(r"(.+\.py)(?::(.*))?")


def required_arguments(function: Any) -> int:
    """How many positional parameters have no default."""
    try:
        parameters = inspect.signature(plain(function)).parameters.values()
    except (TypeError, ValueError):
        return 0
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def compiled(name: str, function: Any, arguments: tuple[Any, ...]) -> Any:
    """The function for these numba types, with its indices checked."""
    import numba

    result = numba.njit(boundscheck=True, error_model="numpy", nogil=True)(plain(function))
    defaults = list(inspect.signature(plain(function)).parameters.values())[len(arguments) :]
    try:
        result.compile((*arguments, *(numba.types.Omitted(one.default) for one in defaults)))
    except Exception as error:  # numba's own errors have no common base
        raise InputError(
            f"{name} cannot be compiled{_cause(str(error))}. Use only numbers, loops, math and "
            "NumPy in it, and put @numba.njit on each function of yours that it calls"
        ) from error
    return result


def _cause(report: str) -> str:
    """The gist of numba's long report, and the line that it points at."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    gist = [line for line in lines if not line.startswith("Failed in")][:2]
    gist = gist if gist and gist[0].startswith("No implementation") else gist[:1]
    places = re.findall(r'File "(.*)", line (\d+)', report)
    where = ""
    for file, number in [place for place in places if "site-packages" not in place[0]][:1]:
        line = linecache.getline(file, int(number)).strip()[:100]
        where = f" at line {number} of {Path(file).name}{f' (`{line}`)' if line else ''}"
    return f"{where}: {' '.join(gist)[:200].rstrip('.')}"


def described(name: str, function: Any, *others: Any) -> dict[str, Any]:
    """A function as results record it: its name, the numbers that it reads, and a digest."""
    numbers = _outside_numbers(function)
    return {
        name: getattr(function, "__name__", ""),
        **({"constants": numbers} if numbers else {}),
        "fingerprint": fingerprint(function, *others),
    }


def _outside_numbers(function: Any) -> dict[str, float]:
    """The numbers that a function takes from its defaults, its closure and its module."""
    found = outside_values(plain(function)) if inspect.isfunction(plain(function)) else {}
    return {
        name: float(value)
        for name, value in found.items()
        if isinstance(value, int | float | np.integer | np.floating) and "." not in name
    }


class Source(NamedTuple):
    path: str
    code: bytes

    @property
    def module(self) -> str:
        """Named by its content, so that an edited file is read again, on a worker too."""
        digest = hashlib.sha256(self.code).hexdigest()[:16]
        return f"user_{digest}_{hashlib.sha256(self.path.encode()).hexdigest()[:8]}"


SOURCES: dict[str, Source] = {}  # the files that have been run, by their modules' names


def is_named(text: Any) -> bool:
    return isinstance(text, str) and bool(_NAMED.fullmatch(text))


def load_named(text: str, folder: Path = Path()) -> Any:
    """Run the file, once, and return what it calls by that name."""
    file, name = _NAMED.findall(text)[0]
    path = folder / Path(file).expanduser()
    try:
        module = run_source(Source(str(path.absolute()), path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; name a Python file") from error
    own = {key: value for key, value in vars(module).items() if not isinstance(value, ModuleType)}
    if name not in own:
        known = ", ".join(key for key in own if not key.startswith("_")) or "nothing"
        cause = f"has no {name!r}" if name else f"needs a name after it, as in {file}:model"
        raise InputError(f"{file} {cause}; it defines {known}")
    return own[name]


def run_source(source: Source) -> ModuleType:
    """As a script is run, it may import the files beside it; but its `__name__` is not main."""
    if source.module in SOURCES:
        return sys.modules[source.module]
    module = sys.modules[source.module] = ModuleType(source.module)
    module.__file__, beside = source.path, str(Path(source.path).parent)
    sys.path.insert(0, beside)
    try:
        exec(compile(source.code, source.path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[source.module]
        raise at_their_line(error, source.path) from error
    finally:
        sys.path.remove(beside)
    SOURCES[source.module] = source
    return module


def at_their_line(error: BaseException, path: str) -> InputError:
    """The error, at the last line of the user's file that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.lineno, frame.line) for frame in frames if frame.filename == path]
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename == path:
        places, cause = [(error.lineno, error.text)], f"{type(error).__name__}: {error.msg}"
    if "cannot be compiled at" in cause:  # which names a better line than the model's
        return InputError(cause)
    number, line = places[-1] if places else (None, None)
    place = f", line {number} (`{(line or '').strip()[:100]}`)" if number else ""
    return InputError(f"{Path(path).name}{place}: {cause}")


def code_digests(*objects: Any) -> list[str]:
    """For models, optimisers and inputs of a user's own classes: an edit makes them other ones."""
    found = []
    for one in _of_own_classes(objects):
        source = SOURCES.get(module := type(one).__module__)
        if source:
            found.append(module.split("_")[1])
        if not source or users_imports(compile(source.code, source.path, "exec")):
            found.append(_class_fingerprint(one))
    return found


def second_check(*objects: Any) -> list[str]:
    """Digests of what the code does not show, such as a file that a metric or a plugin reads.

    They are apart from `code_digests` because earlier releases stored runs without them.
    """
    found = [_class_fingerprint(one) for one in _of_own_classes(objects)]
    measured = (one for one in objects if getattr(one, "kind", "") == "custom" and one.metrics)
    return found + list(map(_outputs, measured))


def _of_own_classes(objects: Iterable[Any]) -> list[Any]:
    parts = (part for one in objects for part in (one, getattr(one, "inputs", None)))
    return [
        one
        for one in parts
        if hasattr(one, "settings") and not type(one).__module__.startswith("sgdcurves.")
    ]


def _class_fingerprint(one: Any) -> str:
    values = (getattr(one, field.name) for field in fields(one)) if is_dataclass(one) else ()
    return fingerprint(type(one), *filter(callable, values))


def _outputs(model: Any) -> str:
    """A model's metrics at two fixed states, to nine digits. A metric that samples is left out."""
    p, found = model.frame.teacher_overlap, []
    m = np.cos(np.arange(1.0, 1 + model.students * len(p))).reshape(-1, len(p)) @ p / len(p)
    q = m @ np.linalg.pinv(p) @ m.T + np.eye(len(m))
    for scale in 0.3, 1.0:
        state = scale**2 * q, scale * m, p, model.first_scalars + scale
        try:
            with warnings.catch_warnings(action="ignore"):
                once, twice = (_in_digits(model.observe(*state)) for _ in range(2))
        except InputError:  # a metric need not be defined everywhere
            continue
        found.append([(name, text) for name, text in once.items() if text == twice[name]])
    return hashlib.sha256(repr(found).encode()).hexdigest()[:10]


def _in_digits(values: dict[str, Any]) -> dict[str, list[str]]:
    return {name: [f"{x:.8e}" for x in np.ravel(value)] for name, value in values.items()}
