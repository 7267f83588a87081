"""Opening a text file, whatever its encoding and line ends."""

import codecs
import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from sgdcurves.errors import InputError

MOST_CHARACTERS = 100_000_000
_SAMPLE_BYTES = 1 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """The file as text with "\\n" line ends. It may be gzipped. Failures become one line."""
    try:
        with path.open("rb") as file:
            opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as file:
            encoding = _encoding(path, file.read(_SAMPLE_BYTES))
        with opener(path, "rt", encoding=encoding) as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{path} is cut inside a character, or mixes encodings; save it again as UTF-8"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a truncated or damaged gzip file; copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error


def read_text(path: Path) -> str:
    """The whole of a file that is small enough to hold."""
    with open_text(path) as file:
        text = file.read(MOST_CHARACTERS + 1)
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"{path} is past the limit of {MOST_CHARACTERS // 10**6} MB of text; "
            "keep fewer rows or columns"
        )
    if not text.strip():
        raise InputError(f"{path} is empty; name a file that holds data")
    return text


def _encoding(path: Path, sample: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if sample.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero in every other byte.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > 0.4 * len(sample) and min(even, odd) < 0.02 * len(sample):
        return "utf-16-be" if even > odd else "utf-16-le"
    if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or a zip archive, not text; save the table as CSV")
    if even or odd:
        raise InputError(f"{path} holds zero bytes, so it is binary or damaged; name a text file")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeError:
        return "cp1252"  # what Excel on Windows writes; digits are the same in every code page
    return "utf-8"
