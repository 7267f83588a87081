"""What every format of log is read into, and what its columns' names mean."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.errors import InputError
from sgdcurves.tables.names import folded, part, words

# In a long table, these columns say which quantity a row holds, and which run it belongs to.
QUANTITIES = ("tag", "metric", "key", "name", "variable")
LABELS = ("run", "runid", "runname", "split", "mode", "phase", *QUANTITIES)

BAR = "progress bar"  # the count of a bar that shows no values of its own

_MOST_LISTED, _LONGEST_NAME = 40, 200

_RATE = re.compile(r"(^| )((learn(ing)? ?rate|step ?size|(cur(r|rent)?|last)?lr)s?\d*)( |$)")
# Settings of the schedule, and numbers that are derived from the rate.
_NOT_THE_RATE = {
    *("min", "max", "peak", "init", "initial", "final", "end", "start", "warmup", "decay"),
    *("scale", "mult", "multiplier", "factor", "ratio", "gamma", "loss", "acc", "accuracy"),
    *("momentum", "steps", "iters", "epochs", "config", "args", "hparams", "std", "norm"),
}

INITIAL = re.compile(r"\b(init(ial)?|start(ing)?)(?![a-z])", re.IGNORECASE)

SCALES = ("auto", "share", "percent", "no")
_SCORE = re.compile(
    r"(?<![a-z])(m?acc|[ab]acc|accu|accuracy|accuracies|top ?\d+|prec ?\d+|precision|recall"
    r"|m?ap|mar|f ?1|f ?(score|measure)|auc|auroc|auprc|rocauc|m?iou|jaccard|m?dice|ssim|ndcg"
    r"|mrr|bleu|rouge(l|lsum)?|exact match|hits|sensitivity|specificity)(?![a-z])"
)
_OTHER = re.compile(
    r"(?<![a-z])(err|error|loss|std|stderr|grad|steps?|time|threshold|thresh|weight)(?![a-z])"
)
_LOSS = re.compile(r"loss|(?<![a-z])(err|error|ppl|perplexity|r?mse|mae|nll|reward|score)(?![a-z])")


@dataclass
class Log:
    """Columns indexed by row, in the order written. A row that lacks a value is left out.

    Attributes:
        columns: Each is read on demand, so that a fault in one spoils no other.
        labels: The columns of text.
        cautions: What was left out or may be wrong; the user is warned of these.
        cut_rows: How many rows were left out as incomplete.
        past_limit: Why a name may be missing.
        one_run: Its source keeps runs apart, so no column need be tried as a run's label.
        printed: A script printed it, so a step or an epoch holds for the lines after it too.
        wordings: The words of each printed line. Lines of one print statement share them.
        in_bars: The columns that only a progress bar shows, as it is drawn again and again.
        means: For a value that is printed as 0.52 (0.61), the 0.61.
        totals: For a count that is printed as 50/300, the 300.
        texts: A column's numbers as they were written, which shows how they were rounded.
    """

    columns: dict[str, Callable[[], pd.Series]]
    labels: dict[str, pd.Series] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    cut_rows: int = 0
    past_limit: str = ""
    one_run: bool = False
    printed: bool = False
    wordings: pd.Categorical | None = None
    in_bars: set[str] = field(default_factory=set)
    means: dict[str, Callable[[], pd.Series]] = field(default_factory=dict)
    totals: dict[str, Callable[[], pd.Series]] = field(default_factory=dict)
    texts: dict[str, Callable[[], Any]] = field(default_factory=dict)

    def sound(self, name: str) -> pd.Series:
        """A column that is only being considered: empty if it has a fault."""
        with contextlib.suppress(InputError):
            return self.columns[name]()
        return pd.Series(dtype=float)

    def wording(self, rows: pd.Index) -> pd.Series:
        """A number for each row, which is the same for rows with the same words."""
        return pd.Series(0 if self.wordings is None else self.wordings.codes[rows], rows)

    def measured(self, rows: pd.Index) -> Array:
        """Which of the rows hold a loss or a score."""
        found = np.zeros(rows.size, bool)
        for name in filter(is_measure, self.columns):
            found |= np.isin(rows, self.sound(name).index)
        return found


class BadCells(InputError):
    """A column holds text among its numbers, which are `rest`."""

    def __init__(self, message: str, rest: pd.Series | None = None) -> None:
        super().__init__(message)
        self.rest = pd.Series(dtype=float) if rest is None else rest


def on_rows(column: pd.Series, rows: pd.Index) -> pd.Series:
    """Like `reindex`, which takes ten times as long to hash the rows' numbers."""
    if column.empty or rows.empty or column.index.equals(rows):
        return column.reindex(rows)
    dense = np.full(1 + max(column.index.max(), rows.max()), np.nan)
    dense[column.index] = column
    return pd.Series(dense[rows], rows, copy=False)


def sparse_log(values: dict[str, dict[int, Any]], cautions: list[str]) -> Log:
    """A log from each name's value in each row."""
    log = Log({}, cautions=cautions)
    for name, rows in values.items():
        column = pd.Series(rows)
        if column.dtype.kind == "f":
            log.columns[name] = column.copy
        else:
            log.labels[name] = column.astype(str)
    return log


def joined(logs: dict[str, Log]) -> Log:
    """One log from several that each have a step and one value, which takes its log's name."""
    whole, steps, start = Log({}), [], 0
    for name, log in logs.items():
        step, value = (log.columns[own]() for own in sorted(log.columns, key="step".__ne__))
        whole.columns[name] = value.set_axis(value.index + start).copy
        steps.append(step.set_axis(step.index + start))
        start += 1 + int(max(step.index.max(), value.index.max()))
        whole.cautions += log.cautions
    whole.columns["step"] = pd.concat(steps).copy
    return whole


def choose(
    path: Path, kind: str, wanted: str, names: Collection[str], count: Callable[[str], int]
) -> str:
    """The name itself; or in another case; or else its last words, a W&B run, or some labels."""
    key = folded(wanted)

    def ends_in_it(name: str) -> bool:
        ends = (text[-_LONGEST_NAME:] for text in (name, name.removesuffix(" - Value")))
        tails = (text[cut.end() :] for text in ends for cut in re.finditer(r"[\s_/.-]", text))
        return key in map(folded, [*tails, name.partition(" - ")[0]])

    run = min(names, key=len, default="").rpartition("/")[0] + "/"
    shared = len(run) * all(name.startswith(run) for name in names)
    tests = (
        lambda name: name == wanted,
        lambda name: folded(name) == key,
        lambda name: folded(name[shared:]) == key,  # as when all are of one run
        ends_in_it,
        lambda name: "/" in wanted and _parts(wanted) <= _parts(name),
    )
    for test in tests if key else ():
        found = [name for name in names if test(name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{checks.shown(wanted)} fits {len(found)} columns of {path}; "
                f"choose one {kind}: {listed(found, count)}"
            )
    held = listed(names, count)
    if not wanted:
        raise InputError(f"name the {kind} to read with --{kind.split()[0]}; {path} has: {held}")
    raise InputError(f"{path} has no {kind} {checks.shown(wanted)}; it has: {held}")


def _parts(name: str) -> set[str]:
    return {*map(folded, name.split("/"))}


def listed(names: Collection[str], count: Callable[[str], int]) -> str:
    """The names with how many values they have, the fullest first."""
    by_count = defaultdict(list)
    for name in sorted(names, key=count, reverse=True)[:_MOST_LISTED]:
        by_count[count(name)].append(repr(name[:_LONGEST_NAME]))
    groups = (
        f"{', '.join(own)} ({size:,} value{'s' * (size != 1)}{' each' * (len(own) > 1)})"
        for size, own in by_count.items()
    )
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return (", ".join(groups) or "none") + more


def is_rate(name: str) -> bool:
    """Whether it is like lr, train/learning_rate, lr-AdamW/pg1 or lr/pg0."""
    own = words(name)
    own = own[own[:1] == ["decay"] :]  # a verb here, unlike in lr_decay
    return bool(_RATE.search(" ".join(own))) and _NOT_THE_RATE.isdisjoint(own)


def rate_names(names: Iterable[str]) -> list[str]:
    return list(filter(is_rate, names))


def scale_of(name: str, quantity: str, curve: pd.Series, scale: str) -> str | None:
    """Whether the curve is a score as a "share" or in "percent"; None if it is no score."""
    if scale == "no" or (scale == "auto" and not is_score(quantity)):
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
    return "percent" if in_percent else "share"


def is_score(name: str) -> bool:
    spellings = _spellings(name)
    return bool(_SCORE.search(spellings)) and not _OTHER.search(spellings)


def is_measure(name: str) -> bool:
    """Whether it says how well training goes, so that it is neither a step nor a setting."""
    return is_score(name) or bool(_LOSS.search(_spellings(name)))


def is_evaluation(name: str) -> bool:
    return part(name) in ("test", "validation")


def _spellings(name: str) -> str:
    """With its capitals taken as the starts of words, for valAcc, and not, for mIoU."""
    return re.sub(r"[_@-]", " ", f"{name} | {re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name)}").lower()
