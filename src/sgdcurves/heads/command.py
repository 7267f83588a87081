"""`sgdcurves probe` and `sgdcurves predict`."""

import base64
import csv
import io
import shlex
import sys
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from sgdcurves import markup
from sgdcurves.atomic import write_atomically
from sgdcurves.cli.flags import OUTPUT, Count, OutputFlags, Words, reads_text
from sgdcurves.cli.output import (
    claim,
    figure_names,
    print_json,
    print_notes,
    print_table,
    write_figure,
)
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.heads.files.readers import feature_names, read_rows, read_split
from sgdcurves.heads.head import Head
from sgdcurves.heads.labelled import checked
from sgdcurves.heads.probe import probe as probe_rows
from sgdcurves.heads.probe import summary, tables
from sgdcurves.words import number

HEAD_FILE, _REPORT_FILE = "head.safetensors", "report.html"

_USUAL_TARGET = 0.1
_STYLE = (
    "body{font:15px/1.4 system-ui,sans-serif;max-width:62em;margin:1.5em auto;padding:0 1em}"
    "h1{font-size:1.4em;overflow-wrap:anywhere}p{margin:.35em 0}img{width:100%;margin:.8em 0}"
    "table{display:inline-table;vertical-align:top;border-collapse:collapse;margin:0 3em 1em 0}"
    "th{border-bottom:1px solid}td,th{padding:.1em .7em;text-align:right}"
    "td:first-child,th:first-child{text-align:left}"
)


@reads_text
def probe(
    path: Path,
    /,
    *,
    x: str | None = None,
    y: str | None = None,
    test: float | None = None,
    target: Words = None,
    class_weight: str | None = None,
    keep_classes: Words = None,
    seed: Count = 0,
    output: OutputFlags = OUTPUT,
) -> None:
    """Fit a head to keep, measure it, and say what more labels would give.

    Args:
        path: A file of features and labels, or a folder of them.
        x: The name of the features in the file, or their columns, where that is not plain.
        y: The name of the labels; beside a .npy file, the path of the labels.
        test: The share of the rows to hold out; by default the data's own test rows, or else 0.1.
        target: Errors to find the number of labels for: 0.05 or 5%,2%. By default, 10%.
        class_weight: balanced, or weights for some labels: spam=5,other=0.5.
        keep_classes: Use only the rows with these labels: 1,7,8.
        seed: Fixes the held-out rows.
    """

    targets = tuple(map(_share, target)) if target else (_USUAL_TARGET,)
    claim(output.out, [HEAD_FILE, _REPORT_FILE, *figure_names("probe")], output.overwrite)
    (rows, labels), held_out = read_split(path, x, y, test, keep_classes)
    found = probe_rows(
        rows,
        labels,
        held_out,
        seed,
        class_weight=_class_weight(class_weight, labels),
        keep_classes=keep_classes,
        progress=True,
    )
    if names := feature_names(path, x, y):
        found.head.feature_names_in_ = names
    found.head.save(output.out / HEAD_FILE)

    def draw() -> object:
        from sgdcurves.heads.plot import plot_probe

        return plot_probe(found, None)

    files = [HEAD_FILE, _REPORT_FILE, *write_figure(draw, output.out, "probe")]
    sentences, shown = [*summary(found, targets), *found.notes], tables(found)
    _write_report(output.out, path.name, sentences, shown)
    if output.json:
        print_json(_plain(found, targets) | {"files": [output.out / name for name in files]})
        return
    print_notes(sentences)
    for header, cells in shown:
        print()
        print_table(header, cells)
    print(f"\nWrote to {output.out}: {', '.join(files)}")
    print(f"Next: sgdcurves predict {shlex.quote(str(output.out / HEAD_FILE))} FILE")


def _share(text: str) -> float:
    share = number("--target", text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < share < 1:
        raise InputError(f"--target is an error between 0 and 1, such as 0.05 or 5%; not {text}")
    return share


def _class_weight(text: str | None, labels: Any) -> Any:

    if text is None or text == "balanced":
        return text
    known = {
        str(label): label for label in set(checked(np.zeros((len(labels), 1)), labels).y.tolist())
    }
    weights = {}
    for entry in text.split(","):
        label, _, weight = (part.strip() for part in entry.rpartition("="))
        if label not in known:
            raise InputError(
                f"--class-weight must be balanced, or LABEL=WEIGHT,... with labels such as "
                f"{min(known)!r}; not {entry!r}"
            )
        weights[known[label]] = number("--class-weight", weight)
    return weights


def _write_report(folder: Path, name: str, sentences: list[str], tables: list[Any]) -> None:
    """One page that needs no other file."""

    picture = base64.b64encode((folder / "probe.png").read_bytes()).decode()
    title = escape(f"A linear head on {name}")
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f"<style>{_STYLE}</style><h1>{title}</h1>{markup.paragraphs(sentences)}"
        f'<img alt="The error against labelled rows, by class, and the commonest confusions" '
        f'src="data:image/png;base64,{picture}">'
        f"{''.join(markup.table(*table) for table in tables)}</html>"
    )
    write_atomically(folder / _REPORT_FILE, page.encode(errors="backslashreplace"))


def _plain(found: Any, targets: tuple[float, ...]) -> dict[str, Any]:
    def answer(ask: Any, value: float) -> dict[str, Any]:
        try:
            return ask(value)._asdict()
        except UnsupportedError as refusal:
            return {"value": None, "low": None, "high": None, "reason": str(refusal)}

    names = "error", "error_interval", "train_error", "baseline", "train_rows", "test_rows", "notes"
    more = 4 * found.train_rows
    return {name: getattr(found, name) for name in names} | {
        "penalty": found.head.penalty_,
        "classes": [e._asdict() | {"error": e.error and e.error._asdict()} for e in found.classes],
        "confusions": [entry._asdict() for entry in found.confusions],
        "curve": found.curve.to_dataframe().reset_index().to_dict("records"),
        "forecast": {"rows": more} | answer(found.forecast, more),
        "rows_for": [{"error": error} | answer(found.rows_for, error) for error in targets],
    }


@reads_text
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

    if out is not None:
        claim(out.parent, [out.name], overwrite)
    fitted: Any = Head.load(head / HEAD_FILE if head.is_dir() else head)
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
