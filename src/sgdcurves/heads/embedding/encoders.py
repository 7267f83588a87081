"""Pretrained Hugging Face models, as functions from images or texts to rows of features."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.examples import from_pixels
from sgdcurves.tables import names

IMAGE_POOLINGS = ("auto", "pooler", "cls", "mean")

_CLS_WEIGHTS = ("cls_token", "class_embedding")

_MOST_TOKENS = 8192

# Ours, in the order in which several are joined; and the older and newer names in those files.
TEXT_POOLINGS = {
    "cls": ("cls_token", "cls"),
    "max": ("max_tokens", "max"),
    "mean": ("mean_tokens", "mean"),
    "root-mean": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "weighted-mean": ("weightedmean_tokens", "weightedmean"),
    "last": ("lasttoken", "lasttoken"),
}

_LONGEST_REASON = 200


class ImageEncoder:
    """Loads the model, and refuses one whose features would be random.

    Attributes:
        pooling: pooler, cls or mean, with auto resolved.
        probe: The features of a fixed image, by which a later run knows the same encoder.
    """

    def __init__(self, model: str, pooling: str, device: str, threads: int | None) -> None:
        checks.choice("--pooling", pooling, IMAGE_POOLINGS)
        self._torch, self.device = torch_on(device, threads)
        self._processor, network, untrained = load(model, "AutoImageProcessor", "vision")
        # Of a model for images and text, such as CLIP, only the half that sees.
        self._network = getattr(network, "vision_model", network).eval().to(self.device)
        check_trained(model, untrained)
        image = from_pixels((np.arange(32 * 32 * 3) % 251).astype(np.uint8).reshape(32, 32, 3))
        try:
            output = self._forward([image])
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"{model} does not encode an image alone ({reason(error)}); choose another --model"
            ) from error
        random_pooler = any("pooler" in key for key in untrained)
        # Without such a weight, the first token is only the top-left patch.
        has_cls = any(name.endswith(_CLS_WEIGHTS) for name, _ in self._network.named_parameters())
        self.pooling = _pooling(model, pooling, output, random_pooler, has_cls)
        self.probe = self._pooled(output)[0]
        if not np.allclose(self([image])[0], self.probe, rtol=1e-4, atol=1e-4):
            raise InputError(
                f"{model} does not give one image the same features twice; choose another --model"
            )

    def __call__(self, images: Sequence[Any]) -> Array:
        return self._pooled(self._forward(images))

    def _forward(self, images: Sequence[Any]) -> Any:
        pixels = self._processor(images=list(images), return_tensors="pt")["pixel_values"]
        with inference(self._torch, self.device):
            return self._network(pixel_values=pixels.to(self.device))

    def _pooled(self, output: Any) -> Array:
        if self.pooling == "pooler":
            rows = output.pooler_output
        else:
            tokens = output.last_hidden_state
            rows = tokens[:, 0] if self.pooling == "cls" else tokens.mean(1)
        return rows.flatten(1).float().cpu().numpy()


def _pooling(model: str, wanted: str, output: Any, random_pooler: bool, has_cls: bool) -> str:
    tokens = getattr(output, "last_hidden_state", None)
    has_tokens = tokens is not None and tokens.ndim == 3
    offered = {
        "pooler": getattr(output, "pooler_output", None) is not None and not random_pooler,
        "cls": has_tokens and has_cls,
        "mean": has_tokens,
    }
    for pooling, possible in offered.items():
        if possible and wanted in ("auto", pooling):
            return pooling
    lacks = {"pooler": "trained pooler", "cls": "CLS token", "mean": "tokens"}
    fix = "leave out --pooling" if any(offered.values()) else "choose another --model"
    raise InputError(f"{model} has no {lacks.get(wanted, 'trained pooler or tokens')}; {fix}")


class TextEncoder:
    """Loads the model with the pooling that its makers trained it for.

    Attributes:
        pooling: The pooling, with auto resolved.
        probe: The features of a fixed text, by which a later run knows the same encoder.
        most_tokens: Longer texts are cut.
        cut: How many have been.
    """

    def __init__(
        self,
        model: str,
        pooling: str,
        device: str,
        threads: int | None,
        batch: int,
        prefix: str | None,
    ) -> None:
        checks.choice("--pooling", pooling, ("auto", *TEXT_POOLINGS))
        self._torch, self.device = torch_on(device, threads)
        self._tokenizer, network, untrained = load(model, "AutoTokenizer", "text")
        if network.config.is_encoder_decoder:
            network = network.get_encoder()
        self._network = getattr(network, "text_model", network).eval().to(self.device)
        check_trained(model, [key for key in untrained if "decoder" not in key])
        self._recipe, self._batch, self.cut = recipe_of(model), batch, 0
        self._prefix = self._recipe.prefix if prefix is None else prefix
        self.pooling = "+".join(self._recipe.poolings) if pooling == "auto" else pooling
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        self._tokenizer.padding_side = "right"
        positions = getattr(self._network.config, "max_position_embeddings", None) or _MOST_TOKENS
        self.most_tokens = min(
            self._recipe.most_tokens or self._tokenizer.model_max_length, positions
        )
        try:
            self.probe = self(["A fixed text."])[0]
        except InputError:
            raise
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{model} does not encode a text alone ({reason(error)}); choose another --model"
            ) from error

    def __call__(self, texts: Sequence[str]) -> Array:
        # Texts of like lengths share a batch, so that little of it is padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        batches = np.split(order, range(self._batch, len(order), self._batch))
        rows = np.concatenate([self._encode([texts[i] for i in batch]) for batch in batches])
        return rows[np.argsort(order)]

    def _encode(self, texts: list[str]) -> Array:
        # A space, because some tokenizers make no token at all of an empty text.
        texts = [(self._prefix + text).strip() or " " for text in texts]
        texts = [text.lower() for text in texts] if self._recipe.lower_case else texts
        tokens = self._tokenizer(
            texts, padding=True, truncation=True, max_length=self.most_tokens, return_tensors="pt"
        ).to(self.device)
        mask = tokens["attention_mask"]
        self.cut += int((mask.sum(1) == self.most_tokens).sum())
        with inference(self._torch, self.device):
            states = self._network(**tokens).last_hidden_state
            rows = self._torch.cat([_pooled(states, mask, p) for p in self.pooling.split("+")], 1)
            for layer in self._recipe.layers:
                rows = layer(rows)
        return rows.float().cpu().numpy()


def _pooled(states: Any, mask: Any, pooling: str) -> Any:
    if pooling == "cls":
        return states[:, 0]
    if pooling == "last":
        return states[range(len(states)), mask.sum(1) - 1]
    if pooling == "max":
        return states.masked_fill(mask[..., None] == 0, -np.inf).amax(1)
    weights = (mask * mask.cumsum(1) if pooling == "weighted-mean" else mask)[..., None]
    return (states * weights).sum(1) / weights.sum(1) ** (0.5 if pooling == "root-mean" else 1)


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
        ours = {newer: name for name, (_, newer) in TEXT_POOLINGS.items()}
        return tuple(ours[mode] for mode in ([modes] if isinstance(modes, str) else modes))
    found = [
        name for name, (older, _) in TEXT_POOLINGS.items() if settings.get(f"pooling_mode_{older}")
    ]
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


def torch_on(device: str, threads: int | None) -> tuple[Any, str]:
    """PyTorch, and the device with auto resolved."""
    torch = require("torch", "embed", "embedding")
    if threads is not None:
        torch.set_num_threads(threads)
    if device == "auto":
        if torch.cuda.is_available():
            return torch, "cuda"
        return torch, "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"cannot use the device {device!r} ({reason(error)}); give --device cpu or auto"
        ) from error
    return torch, device


def load(model: str, preprocessor: str, kind: str) -> tuple[Any, Any, list[str]]:
    """The preprocessor of that class, the network, and the weights that the checkpoint lacks."""
    transformers = require("transformers", "embed", "embedding")
    try:
        with _quiet(transformers.utils.logging):
            processor = getattr(transformers, preprocessor).from_pretrained(
                model, trust_remote_code=False
            )
            network, report = transformers.AutoModel.from_pretrained(
                model, trust_remote_code=False, dtype="float32", output_loading_info=True
            )
    except Exception as error:  # the hub, the network and each file format have their own
        raise InputError(
            f"cannot load {model} as a {kind} model ({reason(error)}); give --model the name of "
            "one on the Hugging Face Hub, with a connection the first time, or a folder with one"
        ) from error
    return processor, network, list(report["missing_keys"])


def check_trained(model: str, untrained: list[str]) -> None:
    if body := sorted(key for key in untrained if "pooler" not in key and "mask_token" not in key):
        raise InputError(
            f"{model} has no trained weights for {names.listed(body[:3])}, so its features "
            "would be random; choose another --model"
        )


@contextlib.contextmanager
def inference(torch: Any, device: str) -> Iterator[None]:
    try:
        with torch.inference_mode():
            yield
    except torch.cuda.OutOfMemoryError as error:
        raise InputError(f"{device} ran out of memory; lower --batch") from error


def reason(error: Exception) -> str:
    return str(error).strip().split("\n")[0].split(". ")[0][:_LONGEST_REASON].rstrip(".")


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """The loader's report on missing weights is acted on here, so it would only alarm."""
    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
