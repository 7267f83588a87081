"""A pretrained Hugging Face vision model, as a function from images to rows of features."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.data.extras import require
from sgdcurves.data.formats import names
from sgdcurves.data.formats.stored import Array
from sgdcurves.data.images.decoding import from_pixels
from sgdcurves.errors import InputError

POOLINGS = ("auto", "pooler", "cls")

_LONGEST_REASON = 200


class Encoder:
    """Loads the model, and refuses one whose features would be random.

    Attributes:
        pooling: pooler or cls, with auto resolved.
        probe: The features of a fixed image, by which a later run knows the same encoder.
    """

    def __init__(self, model: str, pooling: str, device: str, threads: int | None) -> None:
        checks.choice("--pooling", pooling, POOLINGS)
        self._torch = require("torch", "embed", "embedding images")
        self.device = self._usable(device)
        if threads is not None:
            self._torch.set_num_threads(threads)
        self._processor, network, untrained = _load(model)
        # Of a model for images and text, such as CLIP, only the half that sees.
        self._network = getattr(network, "vision_model", network).eval().to(self.device)
        if body := sorted(
            key for key in untrained if "pooler" not in key and "mask_token" not in key
        ):
            raise InputError(
                f"{model} has no trained weights for {names.listed(body[:3])}, so its features "
                "would be random; choose another --model"
            )
        image = from_pixels((np.arange(32 * 32 * 3) % 251).astype(np.uint8).reshape(32, 32, 3))
        try:
            output = self._forward([image])
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"{model} does not encode an image alone ({_reason(error)}); choose another --model"
            ) from error
        self.pooling = _pooling(model, pooling, output, any("pooler" in key for key in untrained))
        self.probe = self._pooled(output)[0]
        if not np.allclose(self([image])[0], self.probe, rtol=1e-4, atol=1e-4):
            raise InputError(
                f"{model} does not give one image the same features twice; choose another --model"
            )

    def __call__(self, images: Sequence[Any]) -> Array:
        return self._pooled(self._forward(images))

    def _forward(self, images: Sequence[Any]) -> Any:
        pixels = self._processor(images=list(images), return_tensors="pt")["pixel_values"]
        try:
            with self._torch.inference_mode():
                return self._network(pixel_values=pixels.to(self.device))
        except self._torch.cuda.OutOfMemoryError as error:
            raise InputError(f"{self.device} ran out of memory; lower --batch") from error

    def _pooled(self, output: Any) -> Array:
        rows = output.pooler_output if self.pooling == "pooler" else output.last_hidden_state[:, 0]
        return rows.flatten(1).float().cpu().numpy()

    def _usable(self, device: str) -> str:
        torch = self._torch
        if device == "auto":
            if torch.cuda.is_available():
                return "cuda"
            return "mps" if torch.backends.mps.is_available() else "cpu"
        try:
            torch.zeros(1, device=device).cpu()
        except (AssertionError, ImportError, RuntimeError) as error:
            raise InputError(
                f"cannot use the device {device!r} ({_reason(error)}); give --device cpu or auto"
            ) from error
        return device


def _load(model: str) -> tuple[Any, Any, list[str]]:
    """The image processor, the network, and the weights that the checkpoint lacks."""
    transformers = require("transformers", "embed", "embedding images")
    try:
        with _quiet(transformers.utils.logging):
            processor = transformers.AutoImageProcessor.from_pretrained(
                model, trust_remote_code=False
            )
            network, report = transformers.AutoModel.from_pretrained(
                model, trust_remote_code=False, dtype="float32", output_loading_info=True
            )
    except Exception as error:  # the hub, the network and each file format have their own
        raise InputError(
            f"cannot load {model} as a vision model ({_reason(error)}); give --model the name of "
            "one on the Hugging Face Hub, with a connection the first time, or a folder with one"
        ) from error
    return processor, network, list(report["missing_keys"])


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """The loader's report on missing weights is acted on here, so it would only alarm."""
    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)


def _pooling(model: str, wanted: str, output: Any, random_pooler: bool) -> str:
    tokens = getattr(output, "last_hidden_state", None)
    offered = {
        "pooler": getattr(output, "pooler_output", None) is not None and not random_pooler,
        "cls": tokens is not None and tokens.ndim == 3,
    }
    for pooling, possible in offered.items():
        if possible and wanted in ("auto", pooling):
            return pooling
    lacks = {"pooler": "trained pooler", "cls": "CLS token", "auto": "trained pooler or CLS token"}
    fix = "leave out --pooling" if any(offered.values()) else "choose another --model"
    raise InputError(f"{model} has no {lacks[wanted]}; {fix}")


def _reason(error: Exception) -> str:
    return str(error).strip().split("\n")[0].split(". ")[0][:_LONGEST_REASON].rstrip(".")
