"""`sgdcurves predict`."""

import csv
import io
import sys
from pathlib import Path
from typing import Any

import sgdcurves as sg
from sgdcurves.cli.folder import claim
from sgdcurves.cli.printing import print_json
from sgdcurves.errors import InputError


def predict(
    head: Path,
    path: Path,
    /,
    *,
    x: str | None = None,
    y: str | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Label new rows with a saved head, as CSV: each row's number, label and probability.

    Args:
        head: The head.safetensors that probe wrote, or its folder.
        path: A file of features, with the columns that the head was fitted to.
        x: The name of the features in the file, or their columns, where that is not plain.
        y: A column of labels to leave out, where that is not plain.
        out: The CSV file to write, in place of standard output.
        overwrite: Replace that file if it is there.
        json: Print JSON in place of CSV.
    """
    from sgdcurves.atomic import write_atomically
    from sgdcurves.cli.probe import HEAD_FILE
    from sgdcurves.heads.files.readers import read_rows

    if out is not None:
        claim(out.parent, [out.name], overwrite)
    fitted: Any = sg.Head.load(head / HEAD_FILE if head.is_dir() else head)
    # The rows come back as a plain array, in the order of these names.
    rows = read_rows(path, x, y, [*vars(fitted).pop("feature_names_in_", ())])
    if rows.shape[1] != fitted.n_features_in_:
        raise InputError(
            f"{path} has {rows.shape[1]:,} columns of features, but the head was fitted to "
            f"{fitted.n_features_in_:,}; use the same encoder, or pick the columns with --x"
        )
    labels, chances = _likeliest(fitted, rows)
    if out is not None:
        write_atomically(out, _as_csv(labels, chances).encode())
        print(f"Wrote {len(labels):,} labels to {out}.", file=sys.stderr)
    if json:
        print_json({"labels": labels, "probabilities": chances})
    elif out is None:
        sys.stdout.write(_as_csv(labels, chances))


def _likeliest(head: Any, rows: Any) -> tuple[list[Any], list[float]]:
    from scipy import special

    labels, chances = [], []
    for logits in head._logits(rows):
        labels += head.classes_[logits.argmax(axis=1)].tolist()
        chances += special.softmax(logits, axis=1).max(axis=1).tolist()
    return labels, chances


def _as_csv(labels: list[Any], chances: list[float]) -> str:
    cells, text = {label: _cell(label) for label in set(labels)}, io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["row", "label", "probability"])
    for row, (label, chance) in enumerate(zip(labels, chances, strict=True)):
        writer.writerow([row, cells[label], f"{chance:.6g}"])
    return text.getvalue()


def _cell(label: Any) -> Any:
    """A label that neither a terminal nor a spreadsheet will obey."""
    if not isinstance(label, str):
        return label
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label)
    is_formula = text.startswith(("=", "+", "-", "@")) and not text[1:].isdigit() and len(text) > 1
    return f"'{text}" if is_formula else text
