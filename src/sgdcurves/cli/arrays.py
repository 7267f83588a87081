"""Flags whose value is a vector or a matrix."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

import sgdcurves as sg
from sgdcurves.errors import InputError
from sgdcurves.tables.text import read_text


def parse_matrix(flag: str, text: str) -> Any:
    """Rows divided by semicolons and numbers by commas, or a .npy or text file."""
    path = Path(text)
    is_file = path.suffix[1:].isalpha() or "/" in text
    lines = text.split(";")
    if is_file and path.suffix.lower() != ".npy":
        content = read_text(path)
        # Between semicolons or tabs, a comma is a decimal mark.
        content = content.replace(",", ".") if {*";\t"} & {*content} else content
        lines = content.replace(";", " ").splitlines()
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        with warnings.catch_warnings(action="ignore"):  # an empty file is refused for its shape
            return np.loadtxt([line.replace(",", " ") for line in lines], ndmin=2)
    except OSError as error:
        raise InputError(f"cannot read {flag} {text}: {error.strerror}") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{flag} {text} must hold only numbers, in rows of one length") from error


def parse_spectrum(text: str) -> Any:
    kind, _, rest = text.partition(":")
    if kind != "power":
        return np.squeeze(parse_matrix("--spectrum", text))
    values = parse_matrix("--spectrum", rest).ravel().tolist()
    if len(values) not in (1, 2):
        raise InputError(f"--spectrum {text} must have the form power:BETA or power:BETA,OFFSET")
    return {"kind": kind, **dict(zip(("beta", "offset"), values, strict=False))}


def parse_start(text: str) -> Any:
    if not text.lower().endswith(".npz"):
        return text
    try:
        with np.load(text, allow_pickle=False) as arrays:
            q, m = arrays["Q"], arrays["M"]
    except Exception as error:  # a missing, damaged or different archive
        raise InputError(f"--init {text} must be a .npz file with the arrays Q and M") from error
    return sg.Overlaps(q, m)
