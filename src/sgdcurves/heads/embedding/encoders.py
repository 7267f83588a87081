"""Pretrained Hugging Face models, as functions from images or texts to rows of features."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.embedding.examples import from_pixels
from sgdcurves.heads.files.feature_file import FOLDER_REVISION
from sgdcurves.tables import names

IMAGE_POOLINGS = ("auto", "pooler", "cls", "mean")
# Our names, and those of sentence-transformers.
TEXT_POOLINGS = {
    "cls": "cls",
    "max": "max",
    "mean": "mean",
    "root-mean": "mean_sqrt_len_tokens",
    "weighted-mean": "weightedmean",
    "last": "lasttoken",
}

_CLS_WEIGHTS = ("cls_token", "class_embedding")
# sentence-transformers takes one of these that it cannot fetch for one that does not exist.
_MODULES, _SETTINGS = (
    "modules.json",
    ("sentence_bert_config.json", "config_sentence_transformers.json"),
)
_MODEL_FILES = (".safetensors", ".bin", ".json", ".model", ".txt")
_LONGEST_REASON = 200


class ImageEncoder:
    """Loads the model, and refuses one whose features would be random.

    Attributes:
        recipe: The model, its revision, and the pooling with auto resolved.
        probe: The features of a fixed image, by which a later run knows the same encoder.
    """

    def __init__(
        self,
        model: str,
        pooling: str,
        device: str,
        threads: int | None,
        revision: str | None = None,
    ) -> None:
        checks.choice("--pooling", pooling, IMAGE_POOLINGS)
        self._torch, self.device = torch_on(device, threads)
        with _loading(model, "vision") as transformers:
            options = {"revision": revision, "trust_remote_code": False}
            self._processor = transformers.AutoImageProcessor.from_pretrained(model, **options)
            network, untrained = _network(transformers.AutoModel, model, revision)
            identity = _identity(model, revision, "config.json")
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
        self.recipe = identity | {"pooling": self.pooling}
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
    """A model as sentence-transformers loads it, with its own pooling, layers and prompt.

    Attributes:
        recipe: The model, its revision, and the pooling and the prefix that are in use.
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
        revision: str | None = None,
    ) -> None:
        if not {*pooling.split("+")} <= TEXT_POOLINGS.keys():
            checks.choice("--pooling", pooling, ("auto", *TEXT_POOLINGS))
        self._torch, self.device = torch_on(device, threads)
        library = require("sentence_transformers", "embed", "embedding texts")
        with _loading(model, "text"):
            has_modules = _has_file(model, revision, _MODULES)
            for name in _SETTINGS if has_modules else ():
                _has_file(model, revision, name)
            self._model = library.SentenceTransformer(
                model,
                device=self.device,
                revision=revision,
                trust_remote_code=False,
                model_kwargs={"dtype": self._torch.float32},
            )
            if not has_modules:  # and so perhaps a checkpoint that was saved for another task
                untrained = _network(type(self._model.transformers_model), model, revision)[1]
                check_trained(model, [key for key in untrained if "decoder" not in key])
            identity = _identity(model, revision, _MODULES if has_modules else "config.json")
        tokenizer = self._model.tokenizer
        if getattr(tokenizer, "pad_token", "") is None:
            tokenizer.pad_token = tokenizer.eos_token
        if prefix is None:
            prefix = self._model.prompts.get(self._model.default_prompt_name) or ""
        self.pooling, self._prefix, self._batch = self._pool(model, pooling), prefix, batch
        # Some tokenizers make no token at all of an empty text, which leaves nothing to pool.
        self._empty = " " if callable(tokenizer) and not tokenizer(prefix)["input_ids"] else ""
        self.recipe = identity | {"pooling": self.pooling, "prefix": prefix}
        self.most_tokens, self.cut = self._model.max_seq_length, 0
        self._model[0].register_forward_pre_hook(self._count_cut)
        try:
            self.probe = self(["A fixed text."])[0]
        except InputError:
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{model} does not encode a text alone ({reason(error)}); choose another --model"
            ) from error

    def __call__(self, texts: Sequence[str]) -> Array:
        texts = [text or self._empty for text in texts]
        with inference(self._torch, self.device):
            return self._model.encode(
                texts, prompt=self._prefix, batch_size=self._batch, show_progress_bar=False
            )

    def _pool(self, model: str, wanted: str) -> str:
        """Set the pooling, and return its name. Several are joined by +."""
        own = next((step for step in self._model if hasattr(step, "pooling_mode")), None)
        if own is None:
            if wanted != "auto":
                raise InputError(f"{model} has no pooling to change; leave out --pooling")
            return wanted
        if wanted != "auto":
            own.pooling_mode = tuple(TEXT_POOLINGS[mode] for mode in wanted.split("+"))
        ours = {theirs: name for name, theirs in TEXT_POOLINGS.items()}
        return "+".join(ours.get(mode, mode) for mode in np.atleast_1d(own.pooling_mode).tolist())

    def _count_cut(self, module: Any, inputs: Any) -> None:
        if (mask := inputs[0].get("attention_mask")) is not None:
            self.cut += int((mask.sum(1) == self.most_tokens).sum())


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


@contextlib.contextmanager
def _loading(model: str, kind: str) -> Iterator[Any]:
    """transformers, with whatever goes wrong as one line."""
    transformers = require("transformers", "embed", "embedding")
    logging = transformers.utils.logging
    before = logging.get_verbosity()
    logging.set_verbosity_error()  # its report on missing weights is acted on here
    try:
        yield transformers
    except InputError:
        raise
    except Exception as error:  # the hub, the network and each file format have their own
        raise InputError(
            f"cannot load {model} as a {kind} model ({reason(error)}); give --model the name of "
            "one on the Hugging Face Hub, with a connection the first time, or a folder with one"
        ) from error
    finally:
        logging.set_verbosity(before)


def _network(kind: Any, model: str, revision: str | None) -> tuple[Any, list[str]]:
    """The network, and the weights that its checkpoint lacks."""
    network, report = kind.from_pretrained(
        model, revision=revision, trust_remote_code=False, dtype="float32", output_loading_info=True
    )
    return network, list(report["missing_keys"])


def _has_file(model: str, revision: str | None, name: str) -> bool:
    """Whether the model has this file. If neither the hub nor the cache can say, it is refused."""
    if Path(model).is_dir():
        return Path(model, name).is_file()
    hub = require("huggingface_hub", "embed", "embedding")
    try:
        hub.hf_hub_download(model, name, revision=revision)
    except hub.errors.LocalEntryNotFoundError as error:
        # A mirror says that a file does not exist with a bare 404, which the cache does not note.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status != 404 and hub.try_to_load_from_cache(model, name, revision=revision) is None:
            raise InputError(
                f"the hub cannot be reached, and {name} of {model} is not in the cache, so its "
                "own way of embedding is unknown; run this once with a connection, or give "
                "--model a folder"
            ) from error
        return False
    except hub.errors.EntryNotFoundError:
        return False
    return True


def _identity(model: str, revision: str | None, loaded_file: str) -> dict[str, str]:
    """The model's name and commit; or its folder, and a digest of the files there."""
    if not (folder := Path(model)).is_dir():
        hub = require("huggingface_hub", "embed", "embedding")
        cached = hub.try_to_load_from_cache(model, loaded_file, revision=revision)
        return {"model": model, "revision": Path(cached).parent.name}
    digest = hashlib.sha256()
    for path in sorted(folder.glob("**/*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden and path.suffix in _MODEL_FILES:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return {"model": str(folder.resolve()), "revision": FOLDER_REVISION + digest.hexdigest()}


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
