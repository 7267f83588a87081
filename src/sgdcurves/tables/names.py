"""What the names of arrays and columns say about their contents."""

import re
import unicodedata
from collections.abc import Iterable

from sgdcurves import checks

FEATURES = frozenset(
    {"x", "data", "image", "input", "feature", "feat", "embedding", "emb", "embed", "vector"}
)
LABELS = frozenset({"y", "label", "target", "class", "classe", "category"})
IDENTIFIERS = frozenset({"id", "idx", "index", "indice", "path", "file", "filename", "name"})

PARTS = ("train", "test", "validation")

PART_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
    "validate": "validation",
}
_SPLITS = {"split", "set", "subset", "dataset", "partition", "part", "usage", "phase", "fold"}
_MOST_LISTED = 12


def folded(name: str) -> str:
    """A name without what people vary: letter case, and how its words are joined."""
    return re.sub(r"[\s_\-/.]+", "", unicodedata.normalize("NFKC", name).casefold())


def words(name: str) -> list[str]:
    """The words of train_x, trainX or train/x, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def part(name: str) -> str:
    """train, test or validation; or an empty string."""
    found = [word for word in words(name) if word in PART_WORDS]
    # In eval_train.csv, eval only says what the rows are for.
    return PART_WORDS[min(found, key=("dev", "eval").__contains__)] if found else ""


def marked_part(name: str, mark: object) -> str:
    """The part that a value marks in a column such as split or is_test; or an empty string."""
    if len(own := words(name)) == 2 and own[0] == "is" and part(name):
        other = "test" if part(name) == "train" else "train"
        sides = {"1": part(name), "true": part(name), "0": other, "false": other}
        return sides.get(str(mark).lower(), "")
    return part(str(mark)) if own and own[-1].removesuffix("s") in _SPLITS else ""


def stem(name: str) -> str:
    """The name without its part, so that x_train and test/x match."""
    return " ".join(word for word in words(name) if word not in PART_WORDS)


def means(name: str, meanings: frozenset[str]) -> bool:
    """Whether the name, but for its part and a plural, is one of these words."""
    return stem(name) in meanings or stem(name).removesuffix("s") in meanings


def is_identifier(name: str) -> bool:
    """Whether it names the rows, like id, image_id or pandas' index, and describes nothing."""
    pandas_index = re.fullmatch(r"(unnamed \d+( \d+)?|index level \d+|level \d+)?", stem(name))
    return bool(pandas_index) or means(stem(name).rpartition(" ")[2], IDENTIFIERS)


def spelt_as(wanted: str, known: Iterable[str]) -> list[str]:
    """The name itself if it is known, and otherwise those that differ only in letter case."""
    alike = [name for name in known if name.casefold() == wanted.casefold()]
    return [wanted] if wanted in alike else alike


def listed(names: Iterable[str], details: dict[str, object] | None = None) -> str:
    """Names for a message, with the middle of a long list left out."""
    shown = [checks.shown(name) + (f" {details[name]}" if details else "") for name in names]
    if len(shown) > _MOST_LISTED:
        half = _MOST_LISTED // 2
        shown[half:-half] = [f"… {len(shown) - 2 * half:,} more …"]
    return ", ".join(shown) or "nothing"
