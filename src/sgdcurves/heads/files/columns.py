"""Telling the features from the labels among a table's columns."""

import fnmatch
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from sgdcurves import checks
from sgdcurves.errors import InputError
from sgdcurves.tables import names

Kind = Literal["real", "whole", "counter", "text", "list", "split", "empty", "other"]

HEAD_ROWS = 200
TEXTS = frozenset({"text", "sentence", "review", "content", "document", "message", "body"})

_FILES = frozenset({"path", "file", "filename", "file name", "filepath", "file path", "image path"})
_NUMBERS = ("real", "whole", "counter")
_FEWEST_COUNTED_ROWS = 5
_NUMBERED_PER_STRAY = 4


class Picks(NamedTuple):
    """What the user has named among a file's arrays or columns, and what is wanted of it."""

    x: str | None = None
    y: str | None = None
    id: str | None = None
    groups: str | None = None
    labelled: bool = True  # otherwise the labels may be absent, and a table's come as text
    details: bool = False  # whether to read each row's id, text and file, where there are any
    columns: Sequence[str] = ()  # those that a head was fitted to


class Column(NamedTuple):
    name: str
    kind: Kind
    head: Sequence[object] = ()  # the first values

    @classmethod
    def of(cls, name: str, kind: Kind, head: Sequence[object]) -> "Column":
        """The column with these first values."""
        marks = kind in ("whole", "text") and any(names.marked_part(name, v) for v in head[:20])
        return cls(name, "split" if marks else kind, head)

    @property
    def repeats(self) -> bool:
        return len({*self.head}) < len(self.head)


class Places(NamedTuple):
    features: list[int]
    others: dict[str, int]  # by role: label, split, id, group, text or file


def whole_kind(head: Sequence[float]) -> Kind:
    """A column of whole numbers that goes up by one on each row only counts the rows."""
    counts = len(head) >= _FEWEST_COUNTED_ROWS and all(b - a == 1 for a, b in pairwise(head))
    return "counter" if counts else "whole"


def has_header(columns: list[Column]) -> bool:
    return any(column.name != str(place) for place, column in enumerate(columns))


def detail_names(known: Iterable[str]) -> dict[str, str]:
    """The first of these names that plainly stands for the rows' id, their text and their file."""
    found: dict[str, str] = {}
    for name in sorted(known, key=lambda name: len(names.words(name))):
        last = names.stem(name).rpartition(" ")[2]
        if last in ("id", "ids", "uuid"):
            found.setdefault("id", name)
        elif names.means(name, TEXTS) or names.means(name, _FILES):
            found.setdefault("text" if names.means(name, TEXTS) else "file", name)
    return found


def pick_columns(path: Path, columns: list[Column], picks: Picks) -> Places:
    """Each column's role. Where that is not plain, the refusal names the flag for each reading."""
    given = {
        "label": (picks.y, "--y"),
        "id": (picks.id, "--id"),
        "group": (picks.groups, "--groups"),
    }
    others = {
        role: _one(path, columns, name, flag)
        for role, (name, flag) in given.items()
        if name is not None
    }
    listed, added, removed = _selection(path, columns, picks.x)
    by_name = bool(picks.columns) and has_header(columns)
    if by_name and not listed:
        listed = _the_heads(path, columns, picks.columns)
    if "label" not in others:
        others |= _label(path, columns, {*listed, *added, *removed}, picks.labelled)
    taken = {*others.values(), *removed}
    features = listed or _features(path, columns, others.get("label"), taken, added, picks.labelled)
    features = [
        place for place in features if place not in taken and columns[place].kind != "empty"
    ]
    if by_name and sorted(columns[place].name for place in features) == sorted(picks.columns):
        features = _the_heads(path, columns, picks.columns)
    if not features:
        raise InputError(
            f"{path} has no column of features beside the labels, among "
            f"{_listed(columns, range(len(columns)))}; save them as numbers, or check --x"
        )
    if unfit := [place for place in features if columns[place].kind not in (*_NUMBERS, "list")]:
        raise InputError(f"--x picks {_listed(columns, unfit)} in {path}; pick only numbers")
    spare = sorted({*range(len(columns))} - {*features, others.get("label")})
    plain = {columns[p].name: p for p in spare if columns[p].kind not in ("list", "other")}
    found = {role: plain[name] for role, name in detail_names(plain).items() if picks.details}
    if splits := [place for place in spare if columns[place].kind == "split"]:
        found["split"] = splits[0]
    return Places(features, found | others)


def is_plain(x: str | None) -> bool:
    """Whether --x names no column as a feature, and at most leaves some out."""
    return x is None or all(item.strip().startswith("!") for item in x.split(","))


def flag_for(sign: str, column_names: Iterable[str]) -> str:
    return f"--x {shlex.quote(','.join(sign + name for name in column_names))}"


def _selection(
    path: Path, columns: list[Column], x: str | None
) -> tuple[list[int], list[int], list[int]]:
    """The columns that --x lists, those that it adds with +, and those that it removes with !."""
    known, found = {column.name for column in columns}, {sign: list[int]() for sign in ("", *"+!")}
    for item in [] if x is None else [x] if x in known else map(str.strip, x.split(",")):
        sign = item[0] if item.startswith(("+", "!")) and item not in known else ""
        found[sign] += _matching(path, columns, item.removeprefix(sign), "--x")
    listed = [*dict.fromkeys(found[""] + found["+"])] if found[""] else []
    return listed, found["+"], found["!"]


def _the_heads(path: Path, columns: list[Column], wanted: Sequence[str]) -> list[int]:
    places = {column.name: place for place, column in enumerate(columns)}
    if missing := [name for name in wanted if name not in places]:
        raise InputError(
            f"{path} lacks {names.listed(missing)}, which the head was fitted to; "
            "add them, or list the columns in the head's order with --x"
        )
    return [places[name] for name in wanted]


def _label(path: Path, columns: list[Column], taken: set[int], needed: bool) -> dict[str, int]:
    free = sorted({*range(len(columns))} - taken)
    named = [place for place in free if names.means(columns[place].name, names.LABELS)]
    if len(named) == 1:
        return {"label": named[0]}
    if not needed:
        return {}
    possible = [p for p in free if columns[p].kind in ("whole", "text") and columns[p].repeats]
    raise InputError(
        f"cannot tell which are the labels in {path}, among "
        f"{_listed(columns, named or possible or range(len(columns)))}; pick the column with --y"
    )


def _features(
    path: Path,
    columns: list[Column],
    label: int | None,
    taken: set[int],
    added: list[int],
    asks: bool,
) -> list[int]:
    rest = [
        place
        for place, column in enumerate(columns)
        if place not in taken and place not in added and column.kind not in ("split", "empty")
    ]
    if lists := [place for place in rest if columns[place].kind == "list"]:
        named = [place for place in lists if names.means(columns[place].name, names.FEATURES)]
        if len(named or lists) > 1:
            raise InputError(
                f"cannot tell which are the features in {path}, among {_listed(columns, lists)}; "
                "pick the column with --x"
            )
        return sorted([*(named or lists), *added])
    features = [place for place in rest if _is_feature(columns[place])]
    left_out = sorted({*rest} - {*features})
    if asks and features and label is not None:
        _ask(path, [columns[p] for p in left_out if _may_be_a_feature(columns[p], columns[label])])
    strays = [place for place in features if not re.search(r"\d$", columns[place].name)]
    if strays and len(features) - len(strays) >= _NUMBERED_PER_STRAY * len(strays):
        prefixes = Counter(columns[place].name.rstrip("0123456789") for place in features)
        raise InputError(
            f"cannot tell if {_listed(columns, strays)} in {path} belongs with the numbered "
            f"features; pick them with --x '{prefixes.most_common(1)[0][0]}[0-9]*', or add it "
            f"with {flag_for('+', (columns[place].name for place in strays))}"
        )
    if features and left_out:
        warnings.warn(
            f"Not taken as features of {path.name}: {_listed(columns, left_out)}; "
            "--x picks the columns.",
            stacklevel=1,
        )
    return sorted({*features, *added})


def _is_feature(column: Column) -> bool:
    if names.means(column.name, names.LABELS):
        return False
    # Other labels, such as coarse_label, would give the answer away.
    about_labels = {"label", "class", "target"} & {*names.words(column.name)}
    plain = not about_labels and not names.is_identifier(column.name)
    return column.kind == "real" or (column.kind == "whole" and plain)


def _may_be_a_feature(column: Column, label: Column) -> bool:
    """Whether a column that its name or its type would leave out has the values of a feature."""
    rows, values, labels = len(column.head), len({*column.head}), len({*label.head})
    pairs = len({*zip(column.head, label.head, strict=False)})
    other_labels = labels > 1 and pairs == max(values, labels) <= rows / 2
    if column.kind not in ("real", "whole", "text") or values < 2 or other_labels:
        return False
    if column.kind == "text":
        return values <= rows / 2 and not names.means(column.name, TEXTS)
    measure = re.fullmatch(r".+ index", names.stem(column.name))  # heat_index, but not image_id
    return column.repeats or bool(measure) or not names.is_identifier(column.name)


def _ask(path: Path, doubtful: list[Column]) -> None:
    if not doubtful:
        return
    every = [column.name for column in doubtful]
    keep = f"use it with {flag_for('+', every)}"
    if any(column.kind == "text" for column in doubtful):
        keep = "to use a column of words, save it as numbers, as pandas.get_dummies does"
    raise InputError(
        f"cannot tell if {names.listed(every)} in {path} is a feature; leave it out with "
        f"{flag_for('!', every)}, or {keep}"
    )


def _one(path: Path, columns: list[Column], wanted: str, flag: str) -> int:
    if len(found := _matching(path, columns, wanted, flag)) > 1:
        raise InputError(f"{flag} picks {_listed(columns, found)} in {path}; pick one column")
    return found[0]


def _matching(path: Path, columns: list[Column], wanted: str, flag: str) -> list[int]:
    """The columns that a name, a glob or the word last stands for."""
    known = [column.name for column in columns]
    spellings = {*names.spelt_as(wanted, known)}
    places = [place for place, name in enumerate(known) if name in spellings] or [
        place
        for place, name in enumerate(known)
        if fnmatch.fnmatchcase(name.casefold(), wanted.casefold())
    ]
    if not places and wanted == "last":
        places = [place for place, own in enumerate(columns) if own.kind != "empty"][-1:]
    if not places:
        raise InputError(
            f"{flag} names {checks.shown(wanted)}, but {path} has the columns "
            f"{names.listed(known)}; pick among those"
        )
    return places


def _listed(columns: list[Column], places: Sequence[int]) -> str:
    return names.listed(columns[place].name for place in places)
