"""A disk cache for compiled code that survives damage and races.

numba's own numbers its files through a shared index, without a lock, so two processes can swap
each other's code; and it raises on a damaged file. Here a file is named by a digest of what it
holds code for, and is checked before it is trusted. Whatever goes wrong, the cost is one compile.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from sgdcurves.atomic import write_atomically
from sgdcurves.errors import InputError

_CHECKSUM_BYTES = 32


def disk_cache(function: Callable[..., Any]) -> Any:
    """A cache for the function, or none if no folder is writable."""
    try:
        return _Cache(function)
    except RuntimeError:
        return caching.NullCache()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = numba.__version__, self._impl.locator.get_source_stamp()
        self._cache_file = _Files(Path(self._cache_path), self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError, InputError):
            super().save_overload(signature, compiled)


class _Files:
    def __init__(self, folder: Path, name: str, stamp: Any) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        with contextlib.suppress(Exception):  # such as code from a script that has no module
            return pickle.loads(code) if hashlib.sha256(code).digest() == checksum else None
        return None

    def save(self, key: Any, data: Any) -> None:
        code = serialize.dumps(data)
        write_atomically(self._path(key), hashlib.sha256(code).digest() + code, sync=False)

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, self._stamp)).encode()).hexdigest()[:24]
        return self._folder / f"{self._name}.{digest}.nbc"
