"""Telling whether two functions are the same code, for stored runs and for compiled code.

A user's code is read whole, with everything that it reaches. An object is read as pickling would
take it apart. What cannot be read equals only itself, in this process.
"""

import copyreg
import dis
import hashlib
import importlib.util
import inspect
import itertools
import re
import secrets
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CodeType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

# A name stands for what these hold. Any other installed package counts with its sources.
_STABLE = {"sgdcurves", "numpy", "scipy", "numba"}
_LITERALS = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_COMPILED_CLASS = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_UNREADABLE: dict[int, tuple[Any, str]] = {}  # each is held, so that no other gets its id


def plain(function: Any) -> Any:
    """The Python function, whether or not the user has put numba's decorator on it."""
    return getattr(function, "py_func", function)


def fingerprint(*functions: Any) -> str:
    """A digest of the functions' code and of every value that it reads, the same in any process."""
    essences = [_Reader(one).essence(one, ()) for one in functions]
    return hashlib.sha256(repr(essences).encode()).hexdigest()[:10]


class _Reader:
    """Turns what one function, object or class reaches into nested tuples and lists of text.

    Stored runs hold digests of these, so the form for plain functions and values must not change.
    """

    def __init__(self, root: Any) -> None:
        # A plugin's own code is read, wherever it is installed.
        own = str(getattr(plain(root), "__module__", "")).partition(".")[0]
        self._own = None if own in _STABLE or own in sys.stdlib_module_names else own
        self._seen: dict[int, tuple[int, Any]] = {}

    def essence(self, value: Any, inside: tuple[Any, ...]) -> Any:
        try:
            value = plain(value)
            if any(value is outer for outer in inside):
                return "itself"
            return self._read(value, (*inside, value))
        except Exception:  # taking an object apart runs its own code, which may raise anything
            return _UNREADABLE.setdefault(id(value), (value, secrets.token_hex(8)))[1]

    def _read(self, value: Any, inside: tuple[Any, ...]) -> Any:
        kind = type(value)
        if _is_literal(value) and kind is not tuple:
            return _text(value)
        if kind is CodeType:
            return value.co_code, value.co_names, self.essence(value.co_consts, inside)
        if inspect.isfunction(value):
            return self._function(value, inside)
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if kind in (dict, MappingProxyType):
            return [
                (key if _is_literal(key) else self.essence(key, inside), self.essence(item, inside))
                for key, item in value.items()
            ]
        if kind in (tuple, list) or _is_bare_named_tuple(value):
            return [self.essence(item, inside) for item in value]
        if kind in (set, frozenset):
            return sorted(repr(x if _is_literal(x) else self.essence(x, inside)) for x in value)
        if isinstance(value, ModuleType):
            if self._is_installed(vars(value)):
                return _with_sources(value.__name__, value.__name__)
        elif home := self._library_of(value):
            return _with_sources(_text(value), home)
        # Objects and classes refer to each other in many ways, so each is read only once.
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, type | ModuleType):
            return self._namespace(value, inside)
        return self.essence(kind, inside), self.essence(_parts(value), inside)

    def _function(self, function: Any, inside: tuple[Any, ...]) -> Any:
        code, home = function.__code__, str(function.__globals__.get("__name__"))
        if home.partition(".")[0] == "sgdcurves":
            return code.co_qualname
        marks = {name: x for name, x in vars(function).items() if not name.startswith("__")}
        if self._is_installed(function.__globals__):
            named = _with_sources(code.co_qualname, home)
            if not code.co_freevars or self._library_of(function):
                return named
            # A library's decorator, around something of the user's.
            held = marks.get("registry") or inspect.getclosurevars(function).nonlocals
            return named, self.essence(held, inside)
        outside, dotted = outside_values(function), _only_dotted(code)
        values = [
            # Of a module, only the attributes that the code names count, and they are listed too.
            (name, value.__name__)
            if _is_users_module(value) and name.rpartition(".")[2] in dotted
            else (name, self.essence(value, inside))
            for name, value in outside.items()
        ]
        more = marks | _imported(function)
        return self.essence(code, inside), values, *[self.essence(more, inside)] * bool(more)

    def _namespace(self, value: Any, inside: tuple[Any, ...]) -> Any:
        """A module or a class, without Python's own bookkeeping."""
        members = {
            name: member
            for name, member in vars(value).items()
            if (callable(member) or not name.startswith("__")) and name != "_abc_impl"
        }
        own = [getattr(value, "__qualname__", ""), getattr(value, "__bases__", ()), members]
        return self.essence(own, inside)

    def _is_installed(self, module: Mapping[str, Any]) -> bool:
        name = str(module.get("__name__"))
        return name.partition(".")[0] != self._own and _is_library(name, module.get("__file__"))

    def _library_of(self, value: Any) -> str | None:
        """The module of a library in which this very object has a name."""
        # A compiled method goes by its class, whichever libraries happen to have a name for it.
        is_method = inspect.isbuiltin(value) or inspect.ismethoddescriptor(value)
        owner = (
            getattr(value, "__self__", getattr(value, "__objclass__", 0)) if is_method else value
        )
        if isinstance(owner, type) and owner.__flags__ & _COMPILED_CLASS:
            return owner.__module__
        if isinstance(value, np.random.Generator):  # whatever its state, it draws from one law
            return "numpy"
        home = _named_in_libraries(len(sys.modules)).get(id(value), (None, ""))[1]
        return home if home.partition(".")[0] != self._own else None


def _parts(value: Any) -> Any:
    """What makes an object what it is. Caches do not."""
    kind = type(value)
    if kind is property:
        return value.fget, value.fset
    if kind is cached_property:
        return value.func
    attributes = {
        name: part
        for name, part in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(kind, name, None), cached_property)
    }
    public = {name: part for name, part in attributes.items() if not name.startswith("_")}
    if kind is np.vectorize or (attributes and str(kind.__module__).startswith("sgdcurves.")):
        return public
    is_users = _is_users_module(sys.modules.get(kind.__module__, ModuleType("")))
    if not is_users and hasattr(value, "__wrapped__"):  # such as lru_cache
        return value.__wrapped__, {name: x for name, x in public.items() if _is_literal(x)}
    reduce: Any = copyreg.dispatch_table.get(kind)
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        if _is_users_module(sys.modules[value.__module__]):
            raise TypeError("its name does not tell what it does")
        return _with_sources(reduced, value.__module__)
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if type(state) is dict and state.keys() == getattr(value, "__dict__", {}).keys():
        state = {name: state[name] for name in attributes} or None
    # A user's own `__getstate__` may leave out what matters.
    own = attributes if is_users else None
    return maker, arguments, state, list(items or ()), list(pairs or ()), own


def outside_values(function: Any) -> dict[str, Any]:
    """What a function reads from its module, its closure, other modules and its defaults."""
    names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    found |= inspect.getclosurevars(function).nonlocals
    modules = [(home, [module]) for home, module in found.items() if inspect.ismodule(module)]
    for home, path in modules:  # which grows, for package.module.function
        for name in (name for name in names if name in vars(path[-1])):
            found[f"{home}.{name}"] = value = vars(path[-1])[name]
            if _is_users_module(value) and value not in path:
                modules.append((f"{home}.{name}", [*path, value]))
    for wrapped in True, False:
        parameters = inspect.signature(function, follow_wrapped=wrapped).parameters.values()
        found |= {one.name: one.default for one in parameters if one.default is not one.empty}
    return found


def users_imports(code: CodeType, package: str | None = None) -> list[str]:
    """The modules that the code imports, other than libraries."""
    found = []
    for own in _codes(code):
        steps = [step for step in dis.get_instructions(own) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append(importlib.util.resolve_name("." * level.argval + step.argval, package))
    return [name for name in found if not _is_library(name, _file_of(name.partition(".")[0]))]


def _file_of(package: str) -> str | None:
    if package in sys.modules:
        return getattr(sys.modules[package], "__file__", None)
    return getattr(importlib.util.find_spec(package), "origin", None)


def _imported(function: Any) -> dict[str, Any]:
    """The user's modules that a function imports in its body."""
    found: dict[str, Any] = {}
    for name in users_imports(function.__code__, function.__globals__.get("__package__")):
        try:
            found[name] = importlib.import_module(name)
        except ImportError:
            found[name] = None
    return found


def _only_dotted(code: CodeType) -> set[str]:
    """The names that are only ever loaded to get at an attribute."""
    uses: dict[bool, set[str]] = {True: set(), False: set()}
    for own in _codes(code):
        steps = (step for step in dis.get_instructions(own) if step.opname != "EXTENDED_ARG")
        for step, following in itertools.pairwise(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"):
                uses[following.opname in ("LOAD_ATTR", "LOAD_METHOD")].add(step.argval)
    return uses[True] - uses[False]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _text(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return type(value) in _LITERALS or isinstance(value, np.generic | np.dtype)


def _is_bare_named_tuple(value: Any) -> bool:
    if type(value).__bases__ != (tuple,) or not hasattr(value, "_fields"):
        return False
    return all(
        name in value._fields or (name.startswith("_") and name != "__call__")
        for name in vars(type(value))
    )


def _is_users_module(value: Any) -> bool:
    if not isinstance(value, ModuleType):
        return False
    return not _is_library(str(vars(value).get("__name__")), vars(value).get("__file__"))


@cache
def _is_library(module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    if package in _STABLE or package in sys.builtin_module_names:
        return True
    if package in ("__main__", "__mp_main__") or not file:
        return False
    installed = "site-packages" in file or "dist-packages" in file
    return installed or file == "frozen" or file.startswith(sysconfig.get_path("stdlib"))


@lru_cache(maxsize=1)
def _named_in_libraries(modules_loaded: int) -> dict[int, tuple[Any, str]]:
    """By their ids, the objects that libraries have names for, each with its own module's name."""
    found: dict[int, tuple[Any, str]] = {}
    for name, module in sys.modules.copy().items():
        if isinstance(module, ModuleType) and not _is_users_module(module):
            for key, value in list(vars(module).items()):
                # A library may hold on to something of the user's, as `_` does at a prompt.
                made = type(value) if not issubclass(type(value), type) else value
                home = str(made.__module__)
                if key != "_" and home in sys.modules and not _is_users_module(sys.modules[home]):
                    found.setdefault(id(value), (value, name if home == "builtins" else home))
    return found


def _with_sources(name: str, module: str) -> Any:
    package = module.partition(".")[0]
    if package in _STABLE or package in sys.stdlib_module_names:
        return name
    return name, _sources_digest(package, _file_of(package))


@cache
def _sources_digest(package: str, file: str | None) -> str:
    folders = getattr(sys.modules.get(package), "__path__", ())
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    digest = hashlib.sha256()
    for path in files or ([Path(file)] if file else []):
        digest.update(path.read_bytes())
    return digest.hexdigest()
