"""Telling the features from the labels among a file's named arrays."""

from pathlib import Path

from sgdcurves import checks
from sgdcurves.data.formats.stored import Stored
from sgdcurves.errors import InputError
from sgdcurves.tables import names

StoredPair = tuple[Stored, Stored]


def pick_pairs(
    path: Path, arrays: dict[str, Stored], x: str | None, y: str | None
) -> dict[str, StoredPair]:
    """The training pair, and after it any test and validation pairs that the file has."""
    x = pick_features(path, arrays, x)
    y = pick_labels(path, arrays, y, names.part(x))
    pairs = {"train": (x, y)}
    for part in names.PARTS[1:] if names.part(x) in ("train", "") else ():
        twins = [_twin(arrays, name, part) for name in (x, y)]
        if twins[0] and twins[1]:
            pairs[part] = twins[0], twins[1]
    for features, labels in pairs.values():
        same_length(f"{features!r} in {path}", arrays[features], repr(labels), arrays[labels])
    return {part: (arrays[features], arrays[labels]) for part, (features, labels) in pairs.items()}


def pick_split(arrays: dict[str, Stored], rows: int) -> str | None:
    """The array, such as split or is_test, that may say which part each row is in."""
    found = (name for name, own in arrays.items() if own.shape == (rows,) and _is_split(name))
    return next((name for name in found if not arrays[name].fault), None)


def pick_features(path: Path, arrays: dict[str, Stored], wanted: str | None) -> str:
    if wanted is None:
        tables = [
            name
            for name, array in arrays.items()
            if (array.shape[1:] not in ((), (1,)) and not names.means(name, names.LABELS))
            or ((array.shape or array.fault) and names.means(name, names.FEATURES))
        ]
        wanted = _plain(_of_part(tables, "train", "", "test"), names.FEATURES)
    return _found(path, arrays, wanted, "features", "--x")


def pick_labels(path: Path, arrays: dict[str, Stored], wanted: str | None, part: str = "") -> str:
    if wanted is None:
        columns = [
            name
            for name, array in arrays.items()
            if ((array.shape or array.fault) and names.means(name, names.LABELS))
            or (array.shape and array.shape[1:] in ((), (1,)) and not _is_other(name))
        ]
        # A list of the classes often lies beside the labels.
        columns = [name for name in columns if names.stem(name) != "classes"] or columns
        wanted = _plain(_of_part(columns, part, "", *(() if part else ("train",))), names.LABELS)
    return _found(path, arrays, wanted, "labels", "--y")


def same_length(x_name: str, x: Stored, y_name: str, y: Stored) -> None:
    if not x.shape or 0 in x.shape:
        raise InputError(f"{x_name} has no rows of features: its shape is {x.shape}; save some")
    if x.shape[:1] != y.shape[:1]:
        raise InputError(
            f"{x_name} has the shape {x.shape} but {y_name} has {y.shape}; "
            "save a row of features for each label, or pick other arrays with --x and --y"
        )


def _is_other(name: str) -> bool:
    return names.is_identifier(name) or names.means(name, names.FEATURES) or _is_split(name)


def _is_split(name: str) -> bool:
    return bool(names.marked_part(name, "train") or names.marked_part(name, True))


def _of_part(candidates: list[str], *parts: str) -> list[str]:
    """Those of the first of these parts that has any."""
    groups = ([name for name in candidates if names.part(name) == part] for part in parts)
    return next(filter(None, groups), [])


def _plain(candidates: list[str], meanings: frozenset[str]) -> str | None:
    named = [name for name in candidates if names.means(name, meanings)] or candidates
    return named[0] if len(named) == 1 else None


def _found(path: Path, arrays: dict[str, Stored], wanted: str | None, role: str, flag: str) -> str:
    matches = [] if wanted is None else names.spelt_as(wanted, arrays)
    if len(matches) == 1:
        if fault := arrays[matches[0]].fault:
            raise InputError(fault)
        return matches[0]
    if not arrays:
        raise InputError(f"{path} holds no arrays; save the features and the labels in it")
    held = names.listed(arrays, {name: array.shape for name, array in arrays.items()})
    if wanted is not None:
        raise InputError(f"{flag} names {checks.shown(wanted)}, but {path} holds {held}")
    other_file = ", or give --y the path of a file of labels" if flag == "--y" else ""
    raise InputError(
        f"cannot tell which are the {role} in {path}, which holds {held}; "
        f"pick them with {flag}{other_file}"
    )


def _twin(arrays: dict[str, Stored], name: str, part: str) -> str | None:
    twins = [n for n in arrays if names.part(n) == part and names.stem(n) == names.stem(name)]
    return twins[0] if len(twins) == 1 else None
