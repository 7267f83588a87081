"""The training and held-out parts of a data set, and the rows in them that have a label."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.data.formats import stored
from sgdcurves.data.formats.labels import lacking, minus_one_is_no_class
from sgdcurves.data.formats.stored import Array, Pair
from sgdcurves.errors import InputError
from sgdcurves.tables import names


class Part(NamedTuple):
    name: str  # one of names.PARTS
    x: Array
    y: Array

    def only(self, kept: Array) -> "Part":
        if kept.all():
            return self
        pieces = zip(stored.row_chunks(self.x), stored.row_chunks(kept, like=self.x), strict=True)
        shape = int(kept.sum()), self.x.shape[1]
        x = stored.spooled((rows[own] for rows, own in pieces), self.x.dtype, shape)
        y = self.y[kept]
        return Part(self.name, x, np.array(y.tolist()) if y.dtype.kind == "O" else y)


def divided(path: Path, whole: Part, name: str, marks: Array) -> Iterator[Part]:
    """The parts that a column such as split or is_test marks out."""
    known, places = np.unique(marks, return_inverse=True)
    parts = np.array([names.marked_part(name, mark) for mark in known.tolist()])[places]
    if "train" not in parts or (parts == "train").all():
        yield whole
        return
    counts = ", ".join(f"{(parts == part).sum():,} {part}" for part in names.PARTS if part in parts)
    rest = f"; {(parts == '').sum():,} others are left out" if "" in parts else ""
    _say(f"{checks.shown(name)} divides the rows of {path.name}: {counts}{rest}.")
    for part in names.PARTS:
        if part in parts:
            yield whole.only(parts == part)._replace(name=part)


def with_labels(path: Path, parts: Iterator[Part], keep_minus_one: bool) -> Iterator[Pair]:
    """The labelled training rows, and then those of each held-out part that has any."""
    classes, drop_minus_one = None, False
    for part in parts:
        if part.y.ndim != 1:  # refused later, with advice
            yield part.x, part.y
            continue
        absent = lacking(part.y)
        given = np.array(part.y[~absent].tolist()) if part.y.dtype.kind == "O" else part.y[~absent]
        if classes is None:
            drop_minus_one = not keep_minus_one and minus_one_is_no_class(given)
        # A held-out part may be marked with −1 throughout, even where the classes are named.
        marked = classes is not None and given.dtype.kind == "U" and "-1" not in classes
        minus_one = np.zeros_like(absent)
        if given.dtype.kind in "ifU" and (drop_minus_one or marked):
            minus_one[~absent] = given == ("-1" if given.dtype.kind == "U" else -1)
        sign = "the label -1" if minus_one.any() else "an empty label"
        if (absent := absent | minus_one).all():
            if classes is None:
                raise InputError(f"no row of {path} has a label; pick other labels with --y")
            _say(f"The {part.name} rows of {path.name} are unlabelled ({sign}), and are not used.")
            continue
        if absent.any():
            _say(
                f"{absent.sum():,} of the {absent.size:,} {part.name} rows of {path.name} have "
                f"{sign}, "
                "so they count as unlabelled and are left out."
                + " If -1 is a class, name it in --keep-classes."
                * bool(minus_one.any())
            )
        part = part.only(~absent)
        if classes is None:
            classes = np.unique(part.y) if part.y.dtype.kind in "biufU" else np.array([])
        elif classes.size and not {*classes.tolist()} & {*part.y.tolist()}:
            raise InputError(
                f"no label of the {part.name} rows of {path} is a training label: they have "
                f"{names.listed(np.unique(part.y))}, not {names.listed(classes)}; label both "
                "alike, "
                "or hold out training rows with --test 0.1"
            )
        yield part.x, part.y


def _say(note: str) -> None:
    warnings.warn(note, stacklevel=1)
