"""How a text model's makers turn its tokens into one row, from sentence-transformers' files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sgdcurves.checks import require
from sgdcurves.data.embedding.pretrained import reason
from sgdcurves.errors import InputError

# Ours, in the order in which several are joined; and the older and newer names in those files.
POOLINGS = {
    "cls": ("cls_token", "cls"),
    "max": ("max_tokens", "max"),
    "mean": ("mean_tokens", "mean"),
    "root-mean": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "weighted-mean": ("weightedmean_tokens", "weightedmean"),
    "last": ("lasttoken", "lasttoken"),
}


class Recipe(NamedTuple):
    poolings: tuple[str, ...] = ("mean",)
    layers: tuple[Callable[[Any], Any], ...] = ()  # after the pooling
    most_tokens: int | None = None
    lower_case: bool = False
    prefix: str = ""


def recipe_of(model: str) -> Recipe:
    """The mean of the tokens, for a model that does not say."""
    try:
        return _read(model)
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot follow the pooling of {model} ({reason(error)}); choose another --model"
        ) from error


def _read(model: str) -> Recipe:
    recipe, torch = Recipe(), require("torch", "embed", "embedding")
    modules = _settings(model, "modules.json")
    if not modules:
        return recipe
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            recipe = recipe._replace(poolings=_poolings(_settings(model, f"{folder}/config.json")))
        elif kind == "Dense":
            recipe = recipe._replace(layers=(*recipe.layers, _dense(torch, model, folder)))
        elif kind == "Normalize":
            recipe = recipe._replace(layers=(*recipe.layers, torch.nn.functional.normalize))
        elif kind != "Transformer":
            raise ValueError(f"it has a step of the kind {kind}")
    inputs = _settings(model, "sentence_bert_config.json")
    prompts = _settings(model, "config_sentence_transformers.json")
    return recipe._replace(
        most_tokens=inputs.get("max_seq_length"),
        lower_case=inputs.get("do_lower_case", False),
        prefix=(prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), ""),
    )


def _poolings(settings: dict[str, Any]) -> tuple[str, ...]:
    if not settings.get("include_prompt", True):
        raise ValueError("it leaves the prompt out of the pooling")
    if modes := settings.get("pooling_mode"):
        ours = {newer: name for name, (_, newer) in POOLINGS.items()}
        return tuple(ours[mode] for mode in ([modes] if isinstance(modes, str) else modes))
    found = [name for name, (older, _) in POOLINGS.items() if settings.get(f"pooling_mode_{older}")]
    if not found:
        raise ValueError("its settings name no pooling")
    return tuple(found)


def _dense(torch: Any, model: str, folder: str) -> Callable[[Any], Any]:
    settings = _settings(model, f"{folder}/config.json")
    # Only a name in torch.nn is looked up: no code that comes with a model is run.
    activation = vars(torch.nn)[settings["activation_function"].rpartition(".")[2]]()
    if path := _file(model, f"{folder}/model.safetensors"):
        state = require("safetensors.torch", "embed", "embedding").load_file(path)
    else:
        path = _file(model, f"{folder}/pytorch_model.bin")
        state = torch.load(path or folder, map_location="cpu", weights_only=True)
    weight, bias = state["linear.weight"], state.get("linear.bias", torch.zeros(1))
    return lambda rows: activation(rows @ weight.to(rows).T + bias.to(rows))


def _settings(model: str, name: str) -> Any:
    path = _file(model, name)
    return json.loads(Path(path).read_bytes()) if path else {}


def _file(model: str, name: str) -> str | None:
    hub = require("transformers.utils", "embed", "embedding")
    return hub.cached_file(model, name, _raise_exceptions_for_missing_entries=False)
