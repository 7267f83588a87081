"""What a result's settings say of it: its title, its labels and its main curves."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import xarray as xr

from sgdcurves import registry
from sgdcurves.models.base import Boundaries, Model
from sgdcurves.results.build import settings_of, units_of
from sgdcurves.results.points import swept_sizes

# Settings that a title leaves out, unless they tell two results apart.
_MINOR = {"train_rows", "test_rows", "test", "whiten", "keep_classes", "components", "seed"}
_MINOR |= {"metrics", "constants", "fingerprint"}
_SPREAD = ("params", "constants")  # tables whose numbers are named one by one


def describe(results: Sequence[xr.Dataset], in_epochs: bool = False) -> tuple[str, list[str]]:
    """What all the results share, and for each one what sets it apart, or its own `label`."""
    models = _completed([settings_of(result, "model") for result in results], registry.MODELS)
    sgds = [{"kind": "sgd"} | settings_of(result, "sgd") for result in results]
    all_settings = []
    for result, model, sgd in zip(
        results, models, _completed(sgds, registry.OPTIMIZERS), strict=True
    ):
        own = {("optimizer" if key == "kind" else key): value for key, value in sgd.items()}
        if (units := units_of(result)).rows and not units.in_epochs:
            model["rows"] = units.rows
        all_settings.append(_spread(model) | (units.shown(own) if in_epochs else own))
    first = all_settings[0]
    shared = {key for key in first if all(other.get(key) == first[key] for other in all_settings)}
    apart = [{key: one[key] for key in one if key not in shared} for one in all_settings]
    labels = [
        str(result.attrs.get("label", words))
        for result, words in zip(results, _distinct_words(apart), strict=True)
    ]
    common = {key: first[key] for key in first if key in shared}
    return in_words(
        common | ({"optimizer": ""} if common.get("optimizer") == "sgd" else {})
    ), labels


def _completed(records: list[dict[str, Any]], kinds: registry.Kinds) -> list[dict[str, Any]]:
    """A record may leave out a default, which a legend must show beside another value."""
    keys, completed = {key for record in records for key in record}, []
    for record in records:
        lacking = keys - record.keys()
        kind = kinds.get(record.get("kind", "")) if lacking else None
        known = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        plain = (one for one in known if isinstance(one.default, str | int | float | tuple))
        completed.append(record | {one.name: one.default for one in plain if one.name in lacking})
    return completed


def _spread(settings: dict[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in settings.items() if key not in _SPREAD}
    return found | {f"{t}.{k}": v for t in _SPREAD for k, v in settings.get(t, {}).items()}


def _distinct_words(apart: list[dict[str, Any]]) -> list[str]:
    """Settings that read alike in short, such as two rules of one name, are numbered."""
    words = [_words({k: v for k, v in one.items() if k != "fingerprint"}) for one in apart]
    alike: dict[str, list[dict[str, Any]]] = {text: [] for text in words}
    for text, one in zip(words, apart, strict=True):
        alike[text] += [one] * (one not in alike[text])
    return [
        f"{text or 'rule'} #{alike[text].index(one) + 1}" if len(alike[text]) > 1 else text
        for text, one in zip(words, apart, strict=True)
    ]


def in_words(settings: dict[str, Any]) -> str:
    """The main settings, without those that are off."""
    main = {k: v for k, v in _spread(settings).items() if k.partition(".")[0] not in _MINOR}
    return _words(
        {k: v for k, v in main.items() if v or k in ("lr", "torch lr") or k.startswith("params.")}
    )


def _words(settings: dict[str, Any]) -> str:
    return ", ".join(
        str(value) if key in ("kind", "optimizer") else f"{key.split('.')[-1]} = {in_short(value)}"
        for key, value in settings.items()
    )


def in_short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict) and value.get("kind") == "Overlaps":
        return "given overlaps"
    if isinstance(value, dict) and value.get("kind") == "series":
        return f"{value['size']:,} values with the mean {value['mean']:.4g}"
    if isinstance(value, dict):
        arguments = (in_short(item) for key, item in value.items() if key != "kind")
        return f"{value.get('kind', '')}({', '.join(arguments)})"
    if isinstance(value, list | tuple):
        listed = value if len(value) <= 4 else [value[0], "...", value[-1]]
        return f"[{', '.join(map(in_short, listed))}]"
    return str(value)


def declared_model(result: xr.Dataset) -> Any:
    """The class of the result's model, for what it declares; or the defaults, if it is unknown."""
    return registry.MODELS.get(settings_of(result, "model").get("kind", ""), Model)


def quantities_of(result: xr.Dataset) -> list[str]:
    """The result's main curves: those that its model declares, and its metrics."""
    curves, metrics = curves_of(result), settings_of(result, "model").get("metrics", [])
    wanted = dict.fromkeys([*declared_model(result).quantities, *metrics])
    others = [name for name in curves if name not in ("rate", "examples")]
    others = [name for name in others if not is_spread(result, name)]
    return [name for name in wanted if name in curves] or others


def is_spread(result: xr.Dataset, name: str) -> bool:
    """Whether this is another variable's standard deviation from run to run, by the theory."""
    is_solved = result.attrs.get("question") == "solve"
    return is_solved and name.endswith("_std") and {name, name[:-4]} <= result.keys()


def curves_of(result: xr.Dataset) -> list[str]:
    """The variables that are one number at each time."""
    outer = {*swept_sizes(result), *result.indexes}
    return [
        str(name)
        for name, data in result.data_vars.items()
        if "alpha" in data.dims and set(data.dims) <= outer
    ]


def boundaries_of(settings: dict[str, Any]) -> Boundaries | None:
    """What the model that a result records says of its classes, if it is a known classifier."""
    known = registry.MODELS.get(settings.get("kind", ""))
    return known.boundaries(settings) if known else None
