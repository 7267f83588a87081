"""How functions are compiled."""

import gc
import hashlib
import threading
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from numba import types
from numba.core import ccallback, codegen, compiler, registry
from numba.extending import NativeValue, intrinsic, models, register_jitable, register_model, unbox

from sgdcurves.fingerprint import fingerprint
from sgdcurves.kernels.cache import disk_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts. `fastmath` would hide NaN.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_HELPER = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_INLINED: dict[str, Any] = {}


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the compiled functions that call it. Python cannot call it."""
    return Helper(function, {}, {"nopython": True, **_HELPER}, HelperCompiler)


def shared(function: Function) -> Function:
    """A helper that both Python and compiled functions can call."""
    return register_jitable(pipeline_class=HelperCompiler, **_HELPER)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first use, a function that Python calls and that releases the GIL."""
    jit = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **_OPTIONS)
    compiled = jit(_stamped(function))
    compiled._cache = disk_cache(function)
    return compiled


class Callback:
    """A function that kernels call through its address, so one compiled loop serves all models."""

    def __init__(self, signature: Any, function: Callable[..., Any]) -> None:
        self._signature, self.function = signature, function
        self._lock = threading.Lock()
        self._compiled: Any = None

    @property
    def address(self) -> int:
        """Where the machine code is. The first use compiles it or loads it from the cache."""
        with self._lock:
            if self._compiled is None:
                signature = self._signature.args, self._signature.return_type
                compiled: Any = ccallback.CFunc(
                    _stamped(self.function), signature, {}, dict(_OPTIONS), KernelCompiler
                )
                compiled._cache = disk_cache(self.function)
                compiled.compile()
                self._compiled = compiled
        return self._compiled.address

    @cached_property
    def inlined(self) -> "Inlined":
        return inlined(self.function)


class Inlined:
    """A function as a kernel's argument: `call_inlined` compiles it into the kernel.

    Its type is a digest of its code and of what that reads. Unlike a jitted function's, it can be
    cached on disk.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        name = f"{function.__module__}.{function.__name__}.{fingerprint(function)}"
        self._numba_type_ = _InlinedType(name)
        _INLINED[name] = inline(function)


inlined = cache(Inlined)


class _InlinedType(types.Dummy):  # type: ignore[misc]
    pass


register_model(_InlinedType)(models.OpaqueModel)
unbox(_InlinedType)(lambda kind, value, context: NativeValue(context.context.get_dummy_value()))


def inlined_call(typing: Any, function: Any, arguments: Any) -> Any:
    """The definition of an intrinsic that calls an `Inlined` with a tuple of arguments."""
    callee = types.Dispatcher(_INLINED[function.name])
    called = callee.get_call_type(typing, tuple(arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            context.cast(builder, builder.extract_value(values[1], i), arguments[i], kind)
            for i, kind in enumerate(called.args)
        ]
        return context.get_function(callee, called)(builder, given)

    return called.return_type(function, arguments), emit


call_inlined = intrinsic(inlined_call)


def _stamped(function: Callable[..., Any]) -> Callable[..., Any]:
    # numba checks only a function's own file for changes, not the helpers inlined from others.
    function.__qualname__ += f"_{_source_digest()}{fingerprint(function)}"
    return function


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    marks = b"from numba", b"kernels.jit", b"@signal"
    compiled = (text for text in sources if any(mark in text for mark in marks))
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:12]


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Compiling makes millions of objects, and looking for cycles in them takes a fifth of it."""

    def compile_extra(self, function: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """A helper only runs inlined, so it is optimised and made machine code only in its kernel."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class Helper(registry.CPUDispatcher):  # type: ignore[misc]
    """Compiled once for all constant arguments, which inlining folds anyway."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class _LinkedOnly(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        return 0
