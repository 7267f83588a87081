"""`sgdcurves predict`: a saved head's labels for every row or text of a file."""

import csv
import io
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from sgdcurves.arrays import Array
from sgdcurves.atomic import write_atomically
from sgdcurves.cli.flags import reads_text
from sgdcurves.cli.output import claim, print_json
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.run import embed_files
from sgdcurves.heads.embedding.texts import holds_texts, read_texts
from sgdcurves.heads.estimate import Estimate, ranged
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.feature_file import FOLDER_REVISION, check_recipes
from sgdcurves.heads.files.labels import Part, as_written, folded, marked
from sgdcurves.heads.files.readers import every_part
from sgdcurves.heads.files.stored import decoded
from sgdcurves.heads.head import Head, Linear
from sgdcurves.heads.labelled import checked
from sgdcurves.heads.report import f1_and_auc
from sgdcurves.heads.scores import Scores, macro_f1
from sgdcurves.markup import for_spreadsheet, for_terminal
from sgdcurves.tables.cells import to_number

HEAD_FILE = "head.safetensors"

_PLURALS = {"probability": "probabilities"}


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
    id: str | None = None,
    probabilities: bool = False,
    model: str | None = None,
) -> None:
    """Label new rows or texts with a saved head, as CSV. Rows that have labels are scored too.

    Args:
        head: The head.safetensors that probe wrote, or its folder.
        path: A file of features, with the columns that the head was fitted to; or, for a head on
            embedded texts, a file of texts.
        x: The name of the features or texts in the file, where that is not plain.
        y: The name of the labels to score against, where that is not plain.
        out: The CSV file to write, in place of standard output.
        overwrite: Replace that file if it is there.
        json: Print JSON in place of CSV.
        id: The column or array of the rows' ids, where that is not plain.
        probabilities: Add a column with the probability of each class.
        model: The folder of the head's text model, if that has moved.
    """
    if out is not None:
        claim(out.parent, [out.name], overwrite)
    fitted = Head.load(head / HEAD_FILE if head.is_dir() else head)
    linear, parts = fitted._linear(), _parts(fitted, path, Picks(x, y, id), model)
    table, every_class = _table(linear, parts, probabilities)
    scores = {part.name: found for part in parts if (found := _scores(linear, part))}
    columns = table | {f"probability_{label}": own for label, own in every_class.items()}
    if out is not None:
        write_atomically(out, as_csv(columns).encode(errors="backslashreplace"))
        _say(f"Wrote {len(table['row']):,} labels to {out}.")
    if json:
        plural = {_PLURALS.get(name, f"{name}s"): column for name, column in table.items()}
        print_json(plural | ({"classes": every_class} if every_class else {}) | {"scores": scores})
        return
    if out is None:
        sys.stdout.write(as_csv(columns, terminal=True))
    for name, found in scores.items():
        error = ranged(Estimate(found["error"], *found["error_interval"]))
        which = f"{found['rows']:,} labelled{f' {name}' * (len(parts) > 1)} rows"
        _say(f"The error is {error} on {which}. {f1_and_auc(found['macro_f1'], found['auc'])}")


def _parts(head: Head, path: Path, picks: Picks, model: str | None) -> list[Part]:
    """Every row of the file as features that the head takes."""
    recipe, columns = head.recipe_ or {}, [*head._columns]
    named = [] if columns == [*range(len(columns))] else [*map(str, columns)]
    wanted = picks._replace(labelled=False, details=True, columns=named)
    if "prefix" in recipe and holds_texts(path) and not _holds_features(path, wanted, head):
        parts = _embedded(path, picks, recipe, model)
        recipe = {key: value for key, value in recipe.items() if value is not None}
    else:
        try:
            parts = [*every_part(path, wanted)]
        except InputError:
            if not named and _has_texts(path, picks):
                raise InputError(
                    f"{path} holds texts, but this head keeps no record of a text model; run "
                    "sgdcurves embed on them with the flags that made its training rows"
                ) from None
            raise
    for part in parts:
        check_recipes(recipe, part.recipe, path)
        if part.x.shape[1] != head.n_features_in_:
            raise InputError(
                f"{path} has {part.x.shape[1]:,} columns of features, but the head was fitted to "
                f"{head.n_features_in_:,}; use the same encoder, or pick the columns with --x"
            )
        checked(part.x, np.zeros(len(part.x), bool))
    return parts


def _holds_features(path: Path, picks: Picks, head: Head) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(next(every_part(path, picks)).x.shape[1] == head.n_features_in_)
    except InputError:
        return False


def _has_texts(path: Path, picks: Picks) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            texts = read_texts(path, picks).texts
    except InputError:
        return False
    return sum(map(str.isalpha, text := "".join(texts))) > len(text) / 2


def _embedded(path: Path, picks: Picks, recipe: dict[str, Any], model: str | None) -> list[Part]:
    revision = recipe.get("revision")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        done = embed_files(
            [path],
            Path(folder),
            picks,
            model=model or recipe["model"],
            revision=None if str(revision).startswith(FOLDER_REVISION) else revision,
            pooling=recipe["pooling"],
            prefix=recipe["prefix"],
        )
        for note in done.notes:
            _say(note)
        parts = every_part(done.file, Picks(labelled=False, details=True))
        return [part._replace(x=np.array(part.x)) for part in parts]


def _table(
    head: Linear, parts: list[Part], every_class: bool
) -> tuple[dict[str, Array], dict[Any, Array]]:
    """The columns to write, in the source's order; and if wanted, each class's probability."""
    whence = [origins(part) for part in parts]
    table = {"row": np.concatenate([own["row"] for own in whence])}
    if len(parts) > 1:
        table["part"] = np.repeat([part.name for part in parts], [len(part.x) for part in parts])
    for name in (name for name in ("id", "file") if any(name in own for own in whence)):
        pieces = (own.get(name, np.full(len(own["row"]), "")).astype(object) for own in whence)
        table[name] = np.concatenate([*pieces])
    best, highest, chances = [], [], []
    for part in parts:
        for logits in head.logits(part.x, np.arange(len(part.x))):
            own = special.softmax(logits, axis=1)
            best.append(own.argmax(axis=1))
            highest.append(own.max(axis=1))
            chances.append(own if every_class else own[:, :0].copy())
    table |= {"label": head.classes[np.concatenate(best)], "probability": np.concatenate(highest)}
    # Parts that have arrays or files of their own each count their rows from 0.
    one_source = len(np.unique(table["row"])) == len(table["row"])
    order = np.argsort(table["row"]) if one_source else slice(None)
    by_class = dict(zip(head.classes.tolist(), np.concatenate(chances)[order].T, strict=False))
    return {name: column[order] for name, column in table.items()}, by_class


def _scores(head: Linear, part: Part) -> dict[str, Any] | None:
    """How the head does on those of a part's rows that have a label."""
    if part.y.ndim != 1:
        return None
    head = head._replace(classes=head.classes.astype(str))
    known, places = np.unique(decoded(as_written(part.y.tolist()).astype(str)), return_inverse=True)
    classes = head.classes.tolist()
    spellings = {folded(label): label for label in classes} | {label: label for label in classes}
    truth = np.array([_spelt_as_a_class(label, spellings) for label in known.tolist()])[places]
    rows = np.flatnonzero((truth != "") & (np.isin(truth, head.classes) | ~marked(truth)))
    if not np.isin(truth[rows], head.classes).any():
        if rows.size:
            _say(f"No label of the {part.name} rows is one of the head's, so they are not scored.")
        return None
    every = np.arange(len(rows))
    scores = Scores(part.x, rows, truth[rows], [(head, every)])
    error, *interval = scores.error(every, every)
    by_class = scores.by_class(Counter(), every)
    return {
        "rows": len(rows),
        "error": error,
        "error_interval": interval,
        "macro_f1": macro_f1(by_class),
        "auc": scores.auc(),
        "classes": [
            {name: getattr(entry, name) for name in ("label", "test_rows", "precision", "recall")}
            for entry in by_class
        ],
    }


def _spelt_as_a_class(label: str, spellings: dict[str, str]) -> str:
    """A table may write the class 1 as 1.0, True as TRUE, or cat as Cat."""
    number = to_number(label, ".")
    whole = str(int(number)) if number is not None and number % 1 == 0 else label
    return next((spellings[s] for s in (label, whole, folded(label)) if s in spellings), label)


def origins(part: Part) -> dict[str, Array]:
    """The columns by which a user finds each row again."""
    return {"row": part.rows} | {n: part.details[n] for n in ("id", "file") if n in part.details}


def as_csv(columns: Mapping[str, Array], terminal: bool = False) -> str:
    """A table in which users' text stays text, for a spreadsheet and perhaps for a terminal."""

    def cell(value: Any) -> Any:
        if isinstance(value, float) and 0 <= value <= 1:  # a probability, and not an id
            return f"{value:.6g}"
        return for_spreadsheet(
            for_terminal(value) if terminal and isinstance(value, str) else value
        )

    text = io.StringIO()
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)
    return text.getvalue()


def _say(note: str) -> None:
    print(for_terminal(note), file=sys.stderr)
