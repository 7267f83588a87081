"""How functions are compiled, and cached on disk where a folder is writable."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

# Kernels allocate nothing, so they need no reference counts. `fastmath` would hide NaN.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the compiled functions that call it. Python cannot call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
        function
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first use, a function that Python calls and that releases the GIL."""
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(_stamped(function))
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


class Callback:
    """A function that kernels call through its address, so one compiled loop serves all models."""

    def __init__(self, signature: Any, function: Callable[..., Any]) -> None:
        self._signature, self._function = signature, _stamped(function)
        self._lock = threading.Lock()
        self._compiled: Any = None

    @property
    def address(self) -> int:
        """Where the machine code is. The first use compiles it or loads it from the cache."""
        with self._lock:
            if self._compiled is None:
                try:
                    self._compiled = self._compile(cache=True)
                except RuntimeError:  # no folder is writable
                    self._compiled = self._compile(cache=False)
        return self._compiled.address

    def _compile(self, cache: bool) -> Any:
        return numba.cfunc(self._signature, cache=cache, **_OPTIONS)(self._function)


def _stamped(function: Callable[..., Any]) -> Callable[..., Any]:
    # numba checks only a function's own file for changes, not the helpers inlined from others.
    function.__qualname__ += f"_{_source_digest()}"
    return function


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    compiled = (text for text in sources if b"numba" in text or b"kernels.jit" in text)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:12]
