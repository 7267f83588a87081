"""Every kind of model, optimiser, input law and engine, by the name that files and flags use.

The commands, sweeps, the support table and the shared tests all read these. A built-in kind is a
line here, and is imported on first use.
"""

from collections.abc import Iterator, MutableMapping
from importlib import import_module
from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type)


class Kinds(MutableMapping[str, Any]):
    def __init__(self, **homes: str) -> None:
        self._entries: dict[str, Any] = dict(homes)

    def __getitem__(self, kind: str) -> Any:
        entry = self._entries[kind]
        if not isinstance(entry, str):
            return entry
        module, name = entry.split(":")
        return getattr(import_module(f"sgdcurves.{module}"), name)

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
    custom="models.custom.model:Custom",
    features="models.features.model:Features",
)
OPTIMIZERS = Kinds(sgd="optimizer.sgd:SGD", adam="optimizer.adam:Adam")
INPUTS = Kinds(mixture="models.inputs.mixture:Mixture")
PLANNERS = Kinds(trials="planning.features:plan_features")
ENGINES = Kinds(
    chain="engines.overlaps:OverlapEngine",
    window="engines.weights:WindowEngine",
    weights="engines.weights:WeightEngine",
    rows="engines.rows:RowEngine",
    cuda_threads="engines.cuda.threads:ThreadEngine",
    cuda_weights="engines.cuda.wide:GaussianEngine",
    cuda_rows="engines.cuda.wide:StoredEngine",
)
