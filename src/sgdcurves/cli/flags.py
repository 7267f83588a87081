"""Flags that several commands share, and the readers of their values."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from sgdcurves.tables.text import encoded_as
from sgdcurves.words import number, words


def _unrounded(kind: Any, tokens: Sequence[Token]) -> int | float:
    # cyclopts would round 2.7 to 3. The library refuses it, with the reason.
    return number(tokens[0].keyword or "this", tokens[0].value)


def _joined(kind: Any, tokens: Sequence[Token]) -> list[str]:
    return [word for token in tokens for word in words(token.value)]


Count = Annotated[int, Parameter(converter=_unrounded)]
OptionalCount = Annotated[int | None, Parameter(converter=_unrounded)]
Words = Annotated[list[str] | None, Parameter(converter=_joined, consume_multiple=True)]
Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
Pairs = Annotated[list[str] | None, Parameter(consume_multiple=True)]


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    out: Path = Path("results")
    """The folder to write to."""
    overwrite: bool = False
    """Replace results that are already there."""
    json: bool = False
    """Print JSON in place of the table."""


OUTPUT = OutputFlags()


def with_parameters(
    command: Callable[..., Any], like: Callable[..., Any], *own: inspect.Parameter
) -> Any:
    """`command`, with the name, the help and the flags of `like`, and these in place or besides."""
    signature = inspect.signature(like)
    parameters = {**signature.parameters, **{one.name: one for one in own}}
    changed: Any = wraps(like)(command)
    changed.__signature__ = signature.replace(
        parameters=sorted(parameters.values(), key=attrgetter("kind"))
    )
    changed.__annotations__ = like.__annotations__ | {one.name: one.annotation for one in own}
    del changed.__wrapped__
    return changed


def keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def reads_text(command: Callable[..., Any]) -> Any:
    """Give a command the flag --encoding, which holds for each text file that it reads."""

    def decoding(*arguments: Any, encoding: str | None = None, **keywords: Any) -> Any:
        with encoded_as(encoding):
            return command(*arguments, **keywords)

    words = "The encoding of the text files, such as cp1252 or gbk; detected by default."
    flag = Annotated[str | None, Parameter(help=words)]
    return with_parameters(decoding, command, keyword("encoding", flag, None))
