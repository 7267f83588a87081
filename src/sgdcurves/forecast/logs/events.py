"""The scalars in TensorBoard event files: checksummed records, each a protocol buffer.

TensorBoard's own reader would bring gRPC and a web server for the few fields that are needed.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from sgdcurves.errors import InputError
from sgdcurves.forecast.logs.log import Log, sparse_log

MOST_VALUES = 5_000_000
_MOST_RECORD_BYTES = 1 << 28
# Larger records hold pictures or graphs. They are checked only if they hold a scalar too.
_ALWAYS_CHECKED_BYTES = 256
# Field numbers in event.proto, summary.proto and tensor.proto.
_STEP, _SUMMARY, _SESSION = 2, 5, 7
_STATUS, _START = 1, 1
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT = 1, 4
# Each dtype's own field, and its type. Those of half precision keep their bits in an integer.
_FLOAT_TYPES: dict[int, tuple[int, Any]] = {
    1: (5, "<f4"),
    2: (6, "<f8"),
    14: (13, ml_dtypes.bfloat16),
    19: (13, "<f2"),
}
_FIXED_SIZES = {1: 8, 5: 4}


class _Scalar(NamedTuple):
    step: int
    tag: str | None  # None where a job starts again, and disowns what was written from this step on
    value: float


def _crc_entry(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_entry(byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord stores it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_event_file(head: bytes) -> bool:
    return len(head) >= 12 and _checksum(head[:8]) == head[8:12]


def read_events(paths: list[Path]) -> dict[str, Log]:
    """The runs in these files, which come oldest first. Only several runs need names."""
    runs: dict[str, list[_Scalar]] = {}
    cautions, run, count = list[str](), list[_Scalar](), 0
    for path in paths:
        scalars: list[_Scalar] = []
        try:
            for scalar in _scalars(path):
                scalars.append(scalar)
                if (count := count + 1) > MOST_VALUES:
                    raise InputError(
                        f"{path} is past the limit of {MOST_VALUES:,} scalars; "
                        "export the one you need from TensorBoard"
                    )
        except EOFError:
            cautions.append(
                f"{path.name} ends inside a record, which is left out: the job is still writing, "
                "or the file is truncated."
            )
        if not runs or _is_another_run(run, scalars):
            run = runs[path.name.rpartition("tfevents.")[2]] = []
        run += scalars
    logs = {name if len(runs) > 1 else "": _log(own, [*cautions]) for name, own in runs.items()}
    if not any(log.columns for log in logs.values()):
        cause = "is truncated before its first scalar" if cautions else "holds no scalars"
        raise InputError(f"{paths[-1]} {cause}; name the event file that holds the metrics")
    return logs


def _is_another_run(run: list[_Scalar], later: list[_Scalar]) -> bool:
    """Whether a file goes over the same ground from the start, after more than a false start."""
    if not later or any(scalar.tag is None for scalar in later):
        return False
    tag = Counter(scalar.tag for scalar in later).most_common(1)[0][0]
    old, new = ([scalar.step for scalar in own if scalar.tag == tag] for own in (run, later))
    return len(old) > max(1, len(new) / 10) and len(new) > 1 and new[0] <= old[0]


def _log(scalars: list[_Scalar], cautions: list[str]) -> Log:
    """Each scalar is a row."""
    kept, purged_from, purged = list[_Scalar](), 2**63, 0
    for scalar in reversed(scalars):
        if scalar.tag is None:
            purged_from = min(purged_from, scalar.step)
        elif scalar.step < purged_from:
            kept.append(scalar)
        else:
            purged += 1
    if purged:
        cautions.append(
            f"The run restarts with a purge_step, at the earliest {purged_from}. The {purged:,} "
            "values that it abandoned are left out."
        )
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, (step, tag, value) in enumerate(reversed(kept)):
        values["step"][row] = float(step)
        values["step tag" if tag == "step" else str(tag)][row] = value
    return sparse_log(values, cautions)


def _scalars(path: Path) -> Iterator[_Scalar]:
    with path.open("rb") as file:
        while head := file.read(12):
            start = file.tell() - len(head)
            if len(head) < 12:
                raise EOFError
            size = int.from_bytes(head[:8], "little")
            if not is_event_file(head):
                raise _damaged(path, start)
            if size > _MOST_RECORD_BYTES:
                file.seek(min(size + 4, path.stat().st_size), 1)
                continue
            record, checksum = file.read(size), file.read(4)
            if len(checksum) < 4:
                raise EOFError
            try:
                found = list(_event_scalars(record))
            except (ValueError, IndexError, TypeError, struct.error):
                raise _damaged(path, start) from None
            if (found or size < _ALWAYS_CHECKED_BYTES) and _checksum(record) != checksum:
                raise _damaged(path, start)
            yield from found


def _damaged(path: Path, position: int) -> InputError:
    return InputError(f"{path} is damaged in the record at byte {position:,}; copy it again")


def _event_scalars(record: bytes) -> Iterator[_Scalar]:
    event = dict(_fields(record))
    step = (event.get(_STEP, 0) + 2**63) % 2**64 - 2**63
    if dict(_fields(event.get(_SESSION, b""))).get(_STATUS) == _START:
        yield _Scalar(step, None, 0.0)
    for _, entry in _fields(event.get(_SUMMARY, b"")):
        value = dict(_fields(entry))
        tag = str(value.get(_TAG, b""), "utf-8", "replace")
        if _SIMPLE_VALUE in value:
            yield _Scalar(step, tag, struct.unpack("<f", value[_SIMPLE_VALUE])[0])
        elif (tensor := dict(_fields(value.get(_TENSOR, b"")))).get(_DTYPE) in _FLOAT_TYPES:
            own_field, layout = _FLOAT_TYPES[tensor[_DTYPE]]
            content, size = (
                tensor.get(_CONTENT) or tensor.get(own_field, b""),
                np.dtype(layout).itemsize,
            )
            if size == 2 and not tensor.get(_CONTENT) and content != b"":
                bits, end = (content, 0) if isinstance(content, int) else _varint(content, 0)
                content = (bits % 2**16).to_bytes(2, "little") * (not end or end == len(content))
            if len(content) == size:
                yield _Scalar(step, tag, float(np.frombuffer(content, layout)[0]))


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its integer or its bytes."""
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            integer, position = _varint(message, position)
            yield number, integer
            continue
        if wire_type == 2:
            size, position = _varint(message, position)
        elif not (size := _FIXED_SIZES.get(wire_type, 0)):
            raise ValueError("unknown wire type")
        yield number, message[position : position + size]
        position += size


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, position = message[position], position + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("overlong integer")
