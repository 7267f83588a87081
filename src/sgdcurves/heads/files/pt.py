"""The files of `torch.save`, read with neither torch nor pickle's loader."""

import math
import pickletools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.heads.files import stored
from sgdcurves.heads.files.stored import MAX_ARRAYS, MAX_NESTING, Shape, Stored
from sgdcurves.tables import names

MAX_PICKLE_BYTES = 2**28

_TYPES: dict[str, Any] = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": ml_dtypes.bfloat16,
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
    **{f"torch.uint{bits}": f"<u{bits // 8}" for bits in (16, 32, 64)},
}
_NUMPY = re.compile(r"numpy\._?core\.multiarray\.(_reconstruct|scalar)")
_FEWEST_ROWS_IN_A_LIST = 5  # a shorter list of tensors is (x, y, x_test, y_test) or a part of it

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple}
_LITERALS = {
    *("BINFLOAT", "BININT", "BININT1", "BININT2", "LONG1"),
    *("BINUNICODE", "BINUNICODE8", "SHORT_BINUNICODE"),
    *("BINBYTES", "BINBYTES8", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_MAPPINGS = ("collections.OrderedDict", "collections.defaultdict")


def open_pt(path: Path) -> dict[str, Stored]:
    """The tensors, arrays and lists of labels, named by their keys: train/x, or 0 in a tuple."""
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if members["data.pkl"].file_size > MAX_PICKLE_BYTES:
            raise InputError(
                f"{path} has Python objects past the limit of {MAX_PICKLE_BYTES >> 20} MiB; "
                "save the features as one tensor"
            )
        if "byteorder" in members and archive.open(members["byteorder"]).read(3) == b"big":
            raise InputError(f"{path} is from a big-endian machine; save it with np.savez")
        contents = _Contents(path, members)
        contents.add((), describe(archive.read(members["data.pkl"])))
    return contents.arrays


@dataclass(eq=False, repr=False)
class Call:
    """A call that pickle would make; with no arguments, a mere mention of the name."""

    name: str
    arguments: Any = None
    state: Any = None


class _Contents:
    def __init__(self, path: Path, members: dict[str, zipfile.ZipInfo]) -> None:
        self._path, self._members, self._visits = path, members, 0
        self._offset = cache(partial(stored.member_offset, path))  # rows may share a storage
        self.arrays: dict[str, Stored] = {}

    def add(self, keys: tuple[str, ...], value: Any) -> None:
        self._visits += 1
        if len(keys) > MAX_NESTING or self._visits > MAX_ARRAYS:
            raise stored.too_intricate(self._path)
        if isinstance(value, Call) and value.name == "torch.utils.data.dataset.TensorDataset":
            value = value.state["tensors"]
        name = "/".join(keys) or self._path.stem
        if array := self._array(value) or self._list(value):
            self.arrays[name] = array
        elif isinstance(value, Call):
            self.arrays[name] = stored.unreadable(
                _shape(value),
                f"{checks.shown(name)} in {self._path} needs pickle, which can run code, or has a "
                "rare type; save plain tensors, dense and float32: "
                'torch.save({"x": x, "y": y}, path)',
            )
        elif isinstance(value, dict | list | tuple):
            if keys and names.means(keys[-1], names.LABELS) and not isinstance(value, dict):
                fault = (
                    f"{checks.shown(name)} in {self._path} is a list of unlike things; save "
                    "one label a row"
                )
                self.arrays[name] = stored.unreadable((len(value),), fault)
                return
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, dict | list | tuple | Call):
                    self.add((*keys, str(key)), item)

    def _array(self, value: Any) -> Stored | None:
        if isinstance(value, Call) and value.name == "torch._utils._rebuild_parameter":
            value = value.arguments[0]
        if not isinstance(value, Call):
            return None
        if value.name == "torch._utils._rebuild_tensor_v2":
            storage, offset, shape, strides, _, _, *flags = value.arguments
            return self._tensor(storage, storage.arguments[1], offset, shape, strides, flags)
        if value.name == "torch._utils._rebuild_tensor_v3":
            storage, offset, shape, strides, _, _, kind, *flags = value.arguments
            return self._tensor(storage, kind, offset, shape, strides, flags)
        if _NUMPY.fullmatch(value.name):
            return _numpy_array(value)
        return None

    def _list(self, items: Any) -> Stored | None:
        """A list of labels, or of rows."""
        if not isinstance(items, list | tuple) or not items:
            return None
        if all(isinstance(i, str) for i in items) or all(isinstance(i, int | float) for i in items):
            return Stored((len(items),), partial(stored.labels_from, self._path, items))
        if len(items) < _FEWEST_ROWS_IN_A_LIST:
            return None
        rows = [row for row in map(self._array, items) if row]
        if len(rows) < len(items) or len({row.shape[1:] for row in rows}) > 1:
            return None
        if len(rows[0].shape) > 1:
            if any(row.shape[0] != 1 for row in rows):
                raise InputError(f"{self._path} holds a list of batches; join them with torch.cat")
        elif len({row.shape for row in rows}) > 1:
            return None
        shape = len(rows), *rows[0].shape[len(rows[0].shape) > 1 :]
        return Stored(shape, partial(_stacked, rows, shape))

    def _tensor(
        self, storage: Call, kind: Call, offset: int, shape: Shape, strides: Shape, flags: list[Any]
    ) -> Stored | None:
        key = storage.arguments[2]
        if kind.name not in _TYPES or any(flags):  # a pending negation is kept there
            return None
        if not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
            raise ValueError
        dtype, member = np.dtype(_TYPES[kind.name]), self._members["data/" + key]

        def load() -> Array:
            span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            if (offset + span) * dtype.itemsize > member.file_size:
                raise EOFError
            if math.prod(shape) > span:
                raise InputError(f"{self._path} holds an expanded view; save tensor.contiguous()")
            if member.compress_type != zipfile.ZIP_STORED:
                raise InputError(f"{self._path} has been zipped again; name torch.save's own file")
            start = self._offset(member) + offset * dtype.itemsize
            flat = stored.mapped(self._path, start, dtype, (span,))
            steps = [step * dtype.itemsize for step in strides]
            bits = flat.view(f"u{dtype.itemsize}")  # as_strided knows only NumPy's own types
            array = np.lib.stride_tricks.as_strided(bits, shape, steps, subok=True)
            return stored.widened(array.view(dtype))

        return Stored(tuple(shape), load)


def _shape(call: Call) -> Shape:
    """The shape of a tensor or an array that cannot be read; none for any other object."""
    if call.name.endswith("_rebuild_sparse_tensor"):
        sizes = (part for part in call.arguments[1] if getattr(part, "name", "") == "torch.Size")
        return tuple(map(int, next(sizes, Call("", [()])).arguments[0]))
    if call.name.startswith(("torch._utils._rebuild_tensor_v", "torch._utils._rebuild_qtensor")):
        return tuple(map(int, call.arguments[2]))
    return (
        tuple(map(int, call.state[1])) if call.name.endswith("._reconstruct") and call.state else ()
    )


def _stacked(rows: list[Stored], shape: Shape) -> Array:
    first = rows[0].load()
    if first.ndim == 0:
        return np.array([row.load() for row in rows])

    def same_type() -> Iterator[Array]:
        for row in rows:
            yield row.load().astype(first.dtype, casting="safe")

    return stored.spooled(same_type(), first.dtype, shape)


def _numpy_array(call: Call) -> Stored | None:
    if call.name.endswith("scalar"):
        (kind, content), shape, fortran = call.arguments, (), False
    else:
        _, shape, kind, fortran, content = call.state
    if not re.fullmatch(r"[biufUS]\d+", kind.arguments[0]):
        return None
    dtype = np.dtype(kind.state[1] + kind.arguments[0])

    def load() -> Array:
        # Pickle's protocol 2, torch's default, writes bytes as a call that encodes a string.
        raw = content.arguments[0].encode("latin1") if isinstance(content, Call) else content
        return np.frombuffer(raw, dtype).reshape(shape, order="F" if fortran else "C").copy()

    return Stored(tuple(map(int, shape)), load)


def describe(content: bytes) -> Any:
    """Dicts, lists, tuples, numbers and text, with a `Call` for everything else.

    A reference to something outside the pickle is a Call named "persistent".
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def since(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    for opcode, argument, _ in pickletools.genops(content):
        match opcode.name:
            case name if name in _LITERALS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case name if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "MARK":
                marks.append(len(stack))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(since(marks.pop())))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(since(-int(opcode.name[-1]))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = since(-1 if opcode.name == "APPEND" else marks.pop())
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = since(-2 if opcode.name == "SETITEM" else marks.pop())
                if isinstance(stack[-1], dict):
                    # Hashing a deeply nested tuple would overflow the C stack.
                    pairs = zip(items[::2], items[1::2], strict=True)
                    stack[-1].update(pair for pair in pairs if isinstance(pair[0], str | int))
            case "GLOBAL":
                stack.append(Call(str(argument).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Call(".".join(since(-2))))
            case "REDUCE" | "NEWOBJ":
                called, arguments = since(-2)
                stack.append({} if called.name in _MAPPINGS else Call(called.name, arguments))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(Call("persistent", stack.pop()))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name:
                return Call(f"the instruction {name}")
    return stack.pop()
