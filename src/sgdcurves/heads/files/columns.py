"""Telling the features from the labels among a table's columns."""

import fnmatch
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.tables import names

Kind = Literal["real", "whole", "counter", "text", "list", "split", "empty", "other"]

HEAD_ROWS = 200

_NUMBERS = ("real", "whole", "counter")
_FEWEST_COUNTED_ROWS = 5
_NUMBERED_PER_STRAY = 4


class Column(NamedTuple):
    name: str
    kind: Kind
    repeats: bool  # whether a value recurs in the first rows, as labels do

    @classmethod
    def of(cls, name: str, kind: Kind, head: Sequence[object]) -> "Column":
        """The column with these first values."""
        if kind not in ("whole", "text"):
            return cls(name, kind, False)
        marks = any(names.marked_part(name, value) for value in head[:20])
        return cls(name, "split" if marks else kind, len({*head}) < len(head))


def whole_kind(head: Sequence[float]) -> Kind:
    """A column of whole numbers that goes up by one on each row only counts the rows."""
    counts = len(head) >= _FEWEST_COUNTED_ROWS and all(b - a == 1 for a, b in pairwise(head))
    return "counter" if counts else "whole"


def pick_columns(
    path: Path, columns: list[Column], x: str | None, y: str | None, labelled: bool = True
) -> tuple[list[int], int | None, int | None]:
    """The places of the features, the labels and the split. Every guess is said in a warning."""
    chosen = None if x is None else _matching(path, columns, x, "--x")
    label = _label(path, columns, y, chosen or []) if labelled or y is not None else None
    features = _features(path, columns, label) if chosen is None else chosen
    features = [place for place in features if place != label and columns[place].kind != "empty"]
    if not features:
        raise InputError(
            f"{path} has no column of features beside the labels, among "
            f"{_listed(columns, range(len(columns)))}; save them as numbers, or check --x"
        )
    if unfit := [place for place in features if columns[place].kind not in (*_NUMBERS, "list")]:
        raise InputError(f"--x picks {_listed(columns, unfit)} in {path}; pick only numbers")
    splits = (p for p, column in enumerate(columns) if column.kind == "split" and p != label)
    return features, label if labelled else None, next(splits, None)


def _label(path: Path, columns: list[Column], y: str | None, features: list[int]) -> int:
    if y is not None:
        found = _matching(path, columns, y, "--y")
        if len(found) > 1:
            raise InputError(f"--y picks {_listed(columns, found)} in {path}; pick one column")
        return found[0]
    free = sorted({*range(len(columns))} - {*features})
    named = [place for place in free if names.means(columns[place].name, names.LABELS)]
    if len(named) == 1:
        return named[0]
    candidates = named or [
        place
        for place in free
        if columns[place].kind in ("whole", "text") and columns[place].repeats
    ]
    if len(candidates) != 1 or not columns[candidates[0]].name:
        raise InputError(
            f"cannot tell which are the labels in {path}, among "
            f"{_listed(columns, candidates or range(len(columns)))}; pick the column with --y"
        )
    warnings.warn(
        f"The labels in {path.name} are taken from the column {_listed(columns, candidates)}, "
        "the only one that can hold classes; --y picks another.",
        stacklevel=1,
    )
    return candidates[0]


def _features(path: Path, columns: list[Column], label: int | None) -> list[int]:
    rest = [p for p, own in enumerate(columns) if p != label and own.kind not in ("split", "empty")]
    if lists := [place for place in rest if columns[place].kind == "list"]:
        named = [place for place in lists if names.means(columns[place].name, names.FEATURES)]
        if len(named or lists) > 1:
            raise InputError(
                f"cannot tell which are the features in {path}, among {_listed(columns, lists)}; "
                "pick the column with --x"
            )
        return named or lists
    features = [place for place in rest if _is_feature(columns[place])]
    strays = [place for place in features if not re.search(r"\d$", columns[place].name)]
    if strays and len(features) - len(strays) >= _NUMBERED_PER_STRAY * len(strays):
        prefixes = Counter(columns[place].name.rstrip("0123456789") for place in features)
        raise InputError(
            f"cannot tell if {_listed(columns, strays)} in {path} belongs with the numbered "
            f"features; pick them with --x '{prefixes.most_common(1)[0][0]}[0-9]*', or list them"
        )
    left_out = [
        p
        for p in sorted({*rest} - {*features})
        if label is not None or not names.means(columns[p].name, names.LABELS)
    ]
    if features and left_out:
        warnings.warn(
            f"Not taken as features of {path.name}: {_listed(columns, left_out)}; "
            "--x picks the columns.",
            stacklevel=1,
        )
    return features


def _is_feature(column: Column) -> bool:
    if names.means(column.name, names.LABELS):
        return False
    # Other labels, such as coarse_label, would give the answer away.
    about_labels = {"label", "class", "target"} & {*names.words(column.name)}
    plain = not about_labels and not names.is_identifier(column.name)
    return column.kind == "real" or (column.kind == "whole" and plain)


def _matching(path: Path, columns: list[Column], wanted: str, flag: str) -> list[int]:
    """The columns of a comma-separated list of names, globs and places, in the list's order."""
    known, found = [column.name for column in columns], list[int]()
    items = [wanted] if wanted in known else [item.strip() for item in wanted.split(",")]
    for item in items:
        spellings = {*names.spelt_as(item, known)}
        places = [place for place, name in enumerate(known) if name in spellings] or [
            place
            for place, name in enumerate(known)
            if fnmatch.fnmatchcase(name.casefold(), item.casefold())
        ]
        if not places and item == "last":
            places = [place for place, own in enumerate(columns) if own.kind != "empty"][-1:]
        if not places:
            raise InputError(
                f"{flag} names {checks.shown(item)}, but {path} has the columns "
                f"{names.listed(known)}; pick among those"
            )
        found += places
    return list(dict.fromkeys(found))


def _listed(columns: list[Column], places: Sequence[int]) -> str:
    return names.listed(columns[place].name for place in places)
