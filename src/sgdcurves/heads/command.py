"""The commands on heads: `sgdcurves probe`, and `predict` from its own module."""

import base64
import shlex
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import markup
from sgdcurves.atomic import write_atomically
from sgdcurves.cli.flags import OUTPUT, Count, OptionalCount, OutputFlags, Words, reads_text
from sgdcurves.cli.output import (
    claim,
    figure_names,
    print_json,
    print_notes,
    print_table,
    write_figure,
)
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.labels import Part, with_labels
from sgdcurves.heads.files.readers import every_part, leaking
from sgdcurves.heads.labelled import checked
from sgdcurves.heads.predict import HEAD_FILE, as_csv, origins, predict
from sgdcurves.heads.probe import LabelColumnError, Probe
from sgdcurves.heads.probe import probe as probe_rows
from sgdcurves.heads.report import summary, tables
from sgdcurves.words import number

__all__ = ["predict", "probe"]

_REPORT_FILE, _DOUBTFUL_FILE = "report.html", "doubtful.csv"

_USUAL_TARGET, _USUAL_SHARE, _USUAL_FOLDS = 0.1, 0.1, 5
_MOST_ROWS_FOLDED = 10_000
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
    folds: OptionalCount = None,
    groups: str | None = None,
    id: str | None = None,
    allow_leaks: bool = False,
    ambiguous_labels: str = "refuse",
    output: OutputFlags = OUTPUT,
) -> None:
    """Fit a head to keep, measure it, and say what more labels would give.

    It is tested on the data's own test rows. Without any, up to 10,000 rows are tested in five
    folds, and of more a tenth is held out.

    Args:
        path: A file of features and labels, or a folder of them.
        x: The name of the features in the file, or their columns, where that is not plain.
        y: The name of the labels; beside a .npy file, the path of the labels.
        test: The share of the training rows to hold out.
        target: Errors to find the number of labels for: 0.05 or 5%,2%. By default, 10%.
        class_weight: balanced, or weights for some labels: spam=5,other=0.5.
        keep_classes: Use only the rows with these labels: 1,7,8.
        seed: Fixes the held-out rows or the folds.
        folds: Test every training row once, in this many folds, and fit the head to them all.
        groups: The column or array, such as the author, whose equal rows stay on one side.
        id: The column or array of the rows' ids, where that is not plain.
        allow_leaks: Let copies lie on both sides, and a column map one to one to the labels.
        ambiguous_labels: For -1 or -100 beside other classes, and for Cat beside cat: keep each
            as a class, or clean them (the first are unlabelled, the second merged).
    """
    if test is not None and folds is not None:
        raise InputError("give --test or --folds, not both")
    targets = tuple(map(_share, target)) if target else (_USUAL_TARGET,)
    files = [HEAD_FILE, _REPORT_FILE, _DOUBTFUL_FILE, *figure_names("probe")]
    claim(output.out, files, output.overwrite)
    every = every_part(path, Picks(x, y, id, groups, details=True))
    parts = with_labels(path, every, ambiguous_labels, keep_marks=bool(keep_classes))
    train = next(parts)
    own_test = next(parts, None) if test is None and folds is None else None
    if test is None and folds is None and own_test is None:
        used = np.isin(train.y.astype(str), keep_classes).sum() if keep_classes else len(train.y)
        folds = _USUAL_FOLDS if used <= _MOST_ROWS_FOLDED else None
    try:
        found = probe_rows(
            train.x,
            train.y,
            (own_test.x, own_test.y) if own_test else _USUAL_SHARE if test is None else test,
            seed,
            class_weight=_class_weight(class_weight, train.y),
            keep_classes=keep_classes,
            progress=True,
            folds=folds,
            groups=_groups(train, own_test),
            allow_leaks=allow_leaks,
        )
    except LabelColumnError as leak:
        column = train.columns[leak.column] if train.columns else leak.column
        raise leaking(path, column, "--allow-leaks") from None
    found.head.recipe_ = train.recipe
    found.head._name_columns([*train.columns] if train.named else [])
    found.head.save(output.out / HEAD_FILE)
    write_atomically(output.out / _DOUBTFUL_FILE, _doubtful(found, own_test or train))
    sentences = [*summary(found, targets), *found.notes]
    _write_report(found, output.out, path.name, sentences)
    if output.json:
        print_json(_plain(found, targets) | {"files": [output.out / name for name in files]})
        return
    print_notes(sentences)
    for header, cells in tables(found):
        print()
        print_table(header, cells)
    print(f"\nWrote to {markup.for_terminal(str(output.out))}: {', '.join(files)}")
    head = shlex.quote(markup.for_terminal(str(output.out / HEAD_FILE)))
    print(f"Next: sgdcurves predict {head} FILE")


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


def _groups(train: Part, test: Part | None) -> Any:
    if "group" not in train.details:
        return None
    parts = [train, test] if test and "group" in test.details else [train]
    return np.concatenate([part.details["group"].astype(object) for part in parts])


def _doubtful(found: Probe, tested: Part) -> bytes:
    table = {name: column.to_numpy() for name, column in found.doubtful.items()}
    rows = table.pop("row")
    whence = {name: column[rows] for name, column in origins(tested).items()}
    text = {"text": tested.details["text"][rows]} if "text" in tested.details else {}
    return as_csv(whence | table | text).encode(errors="backslashreplace")


def _write_report(found: Probe, folder: Path, name: str, sentences: list[str]) -> None:
    """The figure, and one page that needs no other file."""

    def draw() -> object:
        from sgdcurves.heads.plot import plot_probe

        return plot_probe(found, None)

    png, _ = write_figure(draw, folder, "probe")
    picture = base64.b64encode((folder / png).read_bytes()).decode()
    title = escape(f"A linear head on {name}")
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f"<style>{_STYLE}</style><h1>{title}</h1>{markup.paragraphs(sentences)}"
        '<img alt="The error against labelled rows and by class, confusions, and calibration" '
        f'src="data:image/png;base64,{picture}">'
        f"{''.join(markup.table(*table) for table in tables(found, len(found.classes)))}</html>"
    )
    write_atomically(folder / _REPORT_FILE, page.encode(errors="backslashreplace"))


def _plain(found: Any, targets: tuple[float, ...]) -> dict[str, Any]:
    def answer(ask: Any, value: float) -> dict[str, Any]:
        try:
            return ask(value)._asdict()
        except UnsupportedError as refusal:
            return {"value": None, "low": None, "high": None, "reason": str(refusal)}

    names = ["error", "error_interval", "train_error", "baseline", "train_rows", "test_rows"]
    names += "folds", "macro_f1", "auc", "notes"
    more = 4 * found.train_rows
    return {name: getattr(found, name) for name in names} | {
        "penalty": found.head.penalty_,
        "classes": [e._asdict() | {"error": e.error and e.error._asdict()} for e in found.classes],
        "confusions": [entry._asdict() for entry in found.confusions],
        "curve": found.curve.to_dataframe().reset_index().to_dict("records"),
        "calibration": found.calibration.to_dict("records"),
        "forecast": {"rows": more} | answer(found.forecast, more),
        "rows_for": [{"error": error} | answer(found.rows_for, error) for error in targets],
    }
