"""Opening a text file, whatever its encoding and line ends."""

import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from sgdcurves.errors import InputError

MOST_CHARACTERS = 100_000_000
MOST_LINE_CHARACTERS = 10_000_000
COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")

_SAMPLE_BYTES = 1 << 20
# Left to guess among all code pages, charset-normalizer garbles short tables.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_be", "utf_16_le", "utf_32", "cp1252", "cp1251"]


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[IO[str]]:
    """The file as text with "\\n" line ends. It may be gzipped. Failures become one line."""
    try:
        with path.open("rb") as file:
            opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as file:
            encoding = _encoding(path, file.read(_SAMPLE_BYTES))
        with opener(path, "rt", encoding=encoding, errors=errors) as text:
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
    plain = COLOUR_CODE.sub("", name)
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in plain)


def _encoding(path: Path, sample: bytes) -> str:
    if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or a zip archive, not text; save the table as CSV")
    end = len(sample)
    while len(sample) == _SAMPLE_BYTES and end and max(sample[end - 2 : end]) > 127:
        end -= 4  # the sample must not stop inside a character
    # Its measure of mess is made for prose, and would reject progress bars or rank a code page
    # above sound UTF-8. So nothing is rejected for mess, and UTF-8 wins wherever it fits.
    found = charset_normalizer.from_bytes(sample[:end], cp_isolation=_ENCODINGS, threshold=99)
    texts = [match for match in found if "\0" not in str(match)]
    best = min(
        texts, key=lambda m: (m.encoding != "utf_8", m.chaos, m.encoding != "cp1252"), default=None
    )
    if best is None or (best.chaos > 0.5 and best.encoding in ("utf_16_be", "utf_16_le")):
        raise InputError(
            f"{path} is binary, damaged or cut inside a character; name a text file, or save it "
            "again as UTF-8"
        )
    return "utf_8_sig" if best.encoding == "utf_8" else best.encoding
