"""Opening a text file, whatever its encoding and line ends."""

import codecs
import contextlib
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import chardet

from sgdcurves.errors import InputError
from sgdcurves.markup import for_terminal

MOST_CHARACTERS = 100_000_000
MOST_LINE_CHARACTERS = 10_000_000
COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")

_SAMPLE_BYTES = 1 << 20
_BREAK = re.compile("[\\t-\\r\\x1c-\\x1f\\x85\\u2028\\u2029]")


_ENCODING: ContextVar[str | None] = ContextVar("encoding", default=None)


class GuessedEncoding(UserWarning):
    """A file was read in an encoding that is only a guess."""


@contextlib.contextmanager
def encoded_as(encoding: str | None) -> Iterator[None]:
    """Read every text file in this encoding. None changes nothing."""
    try:
        name = encoding and codecs.lookup(io.TextIOWrapper(io.BytesIO(), encoding).encoding).name
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{encoding!r} is not an encoding; name one such as utf-8, cp1252 or gbk"
        ) from None
    token = _ENCODING.set(name or _ENCODING.get())
    try:
        yield
    finally:
        _ENCODING.reset(token)


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[IO[str]]:
    """The file as text with "\\n" line ends. It may be gzipped. Failures become one line."""
    try:
        with path.open("rb") as file:
            opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as file:
            sample = file.read(_SAMPLE_BYTES)
        if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path} is a workbook or a zip archive, not text; save it as CSV")
        encoding = _ENCODING.get() or _detected(path, sample)
        encoding = "utf-8-sig" if encoding in ("ascii", "utf-8") else encoding
        with opener(path, "rt", encoding=encoding, errors=errors) as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{path} is binary, cut inside a character or in another encoding; save it again as "
            "UTF-8, or name its --encoding"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a truncated or damaged gzip file; copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error


def read_text(path: Path) -> str:
    """The whole of a file that is small enough to hold."""
    with open_text(path) as file:
        text = file.read(MOST_CHARACTERS + 1)
    refuse_if_long(path, len(text))
    if not text.strip():
        raise InputError(f"{path} is empty; name a file that holds data")
    return text


def refuse_if_long(path: Path, characters: int) -> None:
    if characters > MOST_CHARACTERS:
        raise InputError(
            f"{path} is past the limit of {MOST_CHARACTERS // 10**6} MB of text; "
            "keep fewer rows or columns"
        )


def numbered_lines(path: Path, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """The lines of a file of any size, counted from 1."""
    with open_text(path, errors) as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_LINE_CHARACTERS), ""), 1):
            if len(line) == MOST_LINE_CHARACTERS:
                raise InputError(
                    f"line {number} of {path} is past the limit of {MOST_LINE_CHARACTERS:,} "
                    "characters; write a line for each row"
                )
            yield number, line


def last_line_note(path: Path, kept: bool) -> str:
    """What became of a last line with no line end, which a running job may still be writing."""
    if kept:
        return (
            f"The last line of {path.name} has no line end. It is kept, but if the job is still "
            "writing, its last number may be cut short."
        )
    return f"The last line of {path.name} is incomplete, and is left out."


def printable(name: str) -> str:
    """A name from a file, without the codes that a terminal would act on."""
    plain = for_terminal(_BREAK.sub(" ", COLOUR_CODE.sub("", name)))
    return plain.encode(errors="backslashreplace").decode()  # JSON may hold half a character


def _detected(path: Path, sample: bytes) -> str:
    # It takes a table with a few Western accents for Thai, which therefore needs --encoding.
    found = chardet.detect(
        sample.replace(b"\x1b[", b""),  # colour codes make UTF-8 look like a code page
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_SAMPLE_BYTES,
        exclude_encodings=["cp874", "tis-620"],
    )
    if found["encoding"] is None and b"\0" in sample:
        raise UnicodeError
    # It names none for a log that is full of backspaces.
    name = codecs.lookup(found["encoding"] or "utf-8").name
    if not name.startswith(("ascii", "utf")):
        message = f"{path.name} is read as {name}; if its words look wrong, name its --encoding."
        warnings.warn(message, GuessedEncoding, stacklevel=1)
    return name
