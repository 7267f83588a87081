"""A probe in sentences and tables, for a terminal, a notebook or a page."""

import math
from typing import Any

from sgdcurves.errors import UnsupportedError
from sgdcurves.heads.estimate import Estimate, percent, ranged
from sgdcurves.markup import for_terminal

Table = tuple[list[str], list[list[str]]]

MOST_CLASSES_SHOWN, _MOST_CONFUSIONS_SHOWN = 12, 6
_LONGEST_LABEL = 30


def summary(probe: Any, targets: tuple[float, ...] = ()) -> list[str]:
    error = ranged(Estimate(probe.error, *probe.error_interval))
    tested = f"rows, each tested once in {probe.folds} folds" if probe.folds else "test rows"
    lines = [
        f"The error is {error} on {probe.test_rows:,} {tested}. Ranges are 90% intervals.",
        f"On the {probe.train_rows:,} training rows it is {percent(probe.train_error)}. "
        f"Always giving the commonest label has an error of {percent(probe.baseline)}.",
        f1_and_auc(probe.macro_f1, probe.auc),
    ]
    try:
        more = 4 * probe.train_rows
        lines.append(f"Four times the labels ({more:,}) would give {ranged(probe.forecast(more))}.")
    except UnsupportedError as refusal:
        return [*lines, _sentence(refusal)]
    return lines + [_rows_needed(probe, target) for target in targets]


def f1_and_auc(f1: float, auc: float | None) -> str:
    return f"Macro-F1 is {f1:.3f}" + ("." if auc is None else f", and the AUC is {auc:.3f}.")


def tables(probe: Any, most_classes: int = MOST_CLASSES_SHOWN) -> list[Table]:
    classes = [
        [
            shown_label(entry.label),
            f"{entry.train_rows:,}",
            f"{entry.test_rows:,}",
            ranged(entry.error) if entry.error else "-",
            *(
                "-" if share is None else percent(share)
                for share in (entry.precision, entry.recall)
            ),
        ]
        for entry in probe.classes[:most_classes]
    ]
    title = "class" if len(classes) == len(probe.classes) else f"worst of {len(probe.classes):,}"
    confusions = [
        [shown_label(entry.label), shown_label(entry.predicted), f"{entry.test_rows:,}"]
        for entry in probe.confusions[:_MOST_CONFUSIONS_SHOWN]
    ]
    found = [
        ([title, "training rows", "test rows", "error", "precision", "recall"], classes),
        (["class", "taken for", "test rows"], confusions),
    ]
    return [table for table in found if table[1]]


def shown_label(label: Any) -> str:
    text = for_terminal(str(label))
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def _rounded(rows: float) -> str:
    return f"{float(f'{rows:.2g}'):,.0f}"


def _rows_needed(probe: Any, target: float) -> str:
    try:
        rows = probe.rows_for(target)
    except UnsupportedError as refusal:
        return _sentence(refusal)
    value, low, high = map(_rounded, rows)
    if rows.high <= probe.curve.rows[0]:
        return f"An error of {percent(target)} takes at most {rows.high:,.0f} labels."
    span = f"{low} to {high}"
    if math.isinf(rows.high):
        span = f"at least {low}, and it may be out of reach"
    return f"An error of {percent(target)} takes about {value} labels in all ({span})."


def _sentence(refusal: Exception) -> str:
    return f"{str(refusal)[0].upper()}{str(refusal)[1:]}."
