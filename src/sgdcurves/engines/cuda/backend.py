"""Reaching the GPU through each library. Tests put a CPU and a simulator in its place."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from sgdcurves.checks import require
from sgdcurves.errors import InputError

_PURPOSE = 'device "cuda"'

_KERNELS = "sgdcurves.kernels"


def torch_device() -> Any:
    torch = require("torch", "gpu", _PURPOSE)
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            cause = f"PyTorch {torch.__version__} is built without CUDA"
            raise _no_gpu(cause, "install a CUDA build of it")
        raise _no_gpu("PyTorch finds none", "check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return torch.device("cuda")


def numba_cuda() -> Any:
    require("numba_cuda", "gpu", _PURPOSE)
    cuda = require("numba.cuda", "gpu", _PURPOSE)
    if not cuda.is_available():
        raise _no_gpu("numba-cuda finds none", "check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return cuda


def free_bytes(device: Any) -> int:
    """What PyTorch can still have, counting what it holds for reuse."""
    cuda = require("torch", "gpu", _PURPOSE).cuda
    held = cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return int(cuda.mem_get_info(device)[0] + held)


def _no_gpu(cause: str, fix: str) -> InputError:
    return InputError(f'{_PURPOSE} needs an NVIDIA GPU, but {cause}; {fix}, or use device "cpu"')


class Rebinding:
    """Copies a function, and each compiled helper that it calls, for another target.

    `meanings` maps a primitive, such as `exp`, to the plain function that takes its place.
    `compile` is applied to every copy.
    """

    def __init__(self, meanings: Mapping[Any, Any], compile: Callable[[Any], Any]) -> None:
        self._meanings = {id(old): new for old, new in meanings.items()}
        self._compile = compile
        self._copies: dict[Any, Any] = {}

    def __call__(self, function: Any) -> Any:
        source = self._meanings.get(id(function)) or getattr(function, "py_func", function)
        if source not in self._copies:
            scope, code = dict(source.__globals__), source.__code__
            scope |= {name: self._value(scope[name]) for name in code.co_names if name in scope}
            copy = FunctionType(code, scope, None, source.__defaults__, source.__closure__)
            self._copies[source] = self._compile(copy)
        return self._copies[source]

    def _value(self, value: Any) -> Any:
        is_shared = isinstance(value, FunctionType) and value.__module__.startswith(_KERNELS)
        is_code = id(value) in self._meanings or hasattr(value, "py_func") or is_shared
        return self(value) if is_code else value
