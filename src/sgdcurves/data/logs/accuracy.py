"""Accuracy becomes error, which is what falls as a power."""

import re

import pandas as pd

from sgdcurves.errors import InputError

SCALES = ("auto", "share", "percent", "no")
_ACCURACY = re.compile(r"(?<![a-z])(m?acc|accuracy|accuracies|top ?\d+|prec ?\d+)(?![a-z])")
_OTHER = re.compile(r"(?<![a-z])(err|error|loss|std|stderr|grad|steps?)(?![a-z])")


def as_error(name: str, curve: pd.Series, scale: str) -> tuple[pd.Series, str] | None:
    """The error and a note that says how it was found; None if the metric is not an accuracy."""
    if scale == "no" or (scale == "auto" and not _is_accuracy(name)):
        return None
    # One value above 1 settles it: an accuracy in percent may well start below 1.
    in_percent = curve.max() > 1 if scale == "auto" else scale == "percent"
    whole = 100 if in_percent else 1
    if curve.min() < 0 or curve.max() > whole:
        raise InputError(
            f"{name} runs from {curve.min():g} to {curve.max():g}, so it is not an accuracy from "
            f"0 to {whole}; give --accuracy no to take it as it is"
        )
    if scale == "auto" and in_percent and curve.max() < 1.5 and curve.median() <= 1:
        raise InputError(
            f"{name} only just passes 1, so it may be a share or in percent; "
            "correct it, or give --accuracy percent"
        )
    form = "in percent" if in_percent else "as a share"
    return 1 - curve / whole, f"{name} is taken for an accuracy {form}, and becomes an error."


def _is_accuracy(name: str) -> bool:
    # In "run - metric", only the metric counts.
    own = name.removesuffix(" - Value").rpartition(" - ")[2]
    words = re.sub(r"[_@-]|(?<=[a-z])(?=[A-Z])", " ", own).lower()
    return bool(_ACCURACY.search(words)) and not _OTHER.search(words)
