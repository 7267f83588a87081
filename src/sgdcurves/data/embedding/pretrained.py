"""Loading and running a Hugging Face model, with a one-line message for each way that fails."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.tables import names

_LONGEST_REASON = 200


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
