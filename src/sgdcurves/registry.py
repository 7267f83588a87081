"""Every kind of model, optimiser, input law and engine, by the name that files and flags use.

The commands, sweeps, the support table and the shared tests all read these. A built-in kind is a
line here, and is imported on first use.
"""

from collections.abc import Iterator, MutableMapping
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

Kind = TypeVar("Kind", bound=type)


class Kinds(MutableMapping[str, Any]):
    def __init__(self, **homes: str) -> None:
        self._entries: dict[str, Any] = dict(homes)

    def __getitem__(self, kind: str) -> Any:
        entry = self._entries[kind]
        return imported(entry) if isinstance(entry, str) else entry

    def __setitem__(self, kind: str, entry: Any) -> None:
        self._entries[kind] = entry

    def __delitem__(self, kind: str) -> None:
        del self._entries[kind]

    def __contains__(self, kind: object) -> bool:
        return kind in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def register(self, entry: Kind) -> Kind:
        """A class decorator, for a kind that is defined outside this package."""
        self[entry.kind] = entry  # type: ignore[attr-defined]
        return entry


MODELS = Kinds(
    softmax="models.softmax.model:Softmax",
    perceptron="models.perceptron:Perceptron",
    committee="models.committee.model:Committee",
    linear="models.linear.model:Linear",
    custom="models.custom.model:Custom",
    features="features.model:Features",
)
OPTIMIZERS = Kinds(sgd="optimizer.sgd:SGD", adam="optimizer.adam:Adam")
INPUTS = Kinds(mixture="models.inputs.mixture:Mixture")
# A model whose `run` or `plan` has more than the flags of its fields.
MODEL_COMMANDS = {
    ("run", "committee"): "questions.command:committee",
    ("run", "features"): "features.command:run_features",
    ("plan", "features"): "features.command:plan_features",
}
PLANNERS = Kinds(trials="features.planning:plan_features")


class Listing(NamedTuple):
    """An engine, as far as it must be known without importing it."""

    home: str
    name: str  # as `engine=` asks for it
    device: str = "cpu"
    takes_rows: bool = False  # stored ones, in place of Gaussian inputs

    def load(self) -> Any:
        return imported(self.home)


# By the form that a saved state records. Engines of one name have the same law.
ENGINES = {
    "chain": Listing("engines.overlaps:OverlapEngine", "overlaps"),
    "window": Listing("engines.weights:WindowEngine", "overlaps"),
    "shells": Listing("engines.shells:ShellEngine", "shells"),
    "weights": Listing("engines.weights:WeightEngine", "weights"),
    "rows": Listing("features.engine:RowEngine", "weights", takes_rows=True),
    "cuda_threads": Listing("engines.cuda.threads:ThreadEngine", "overlaps", "cuda"),
    "cuda_weights": Listing("engines.cuda.wide:GaussianEngine", "weights", "cuda"),
    "cuda_rows": Listing("features.cuda:StoredEngine", "weights", "cuda", takes_rows=True),
}


def imported(home: str) -> Any:
    """What `module:name` stands for in this package."""
    module, name = home.split(":")
    return getattr(import_module(f"sgdcurves.{module}"), name)
