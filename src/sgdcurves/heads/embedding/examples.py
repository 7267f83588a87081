"""What is to be embedded, images or texts with their labels; and decoding one image."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.files.stored import Shape
from sgdcurves.heads.labelled import chosen_classes

_IMAGES_IN_FINGERPRINT = 16

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png"),
    *(".pbm", ".pgm", ".ppm", ".tif", ".tiff", ".webp"),
)
MAX_ASPECT = 100  # encoders scale the short side up, which would make a thin strip enormous

# Pillow's other formats include one that starts Ghostscript.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Examples:
    """Examples by their numbers in the source. The three arrays have an entry for each."""

    noun: str  # image or text
    numbers: Array
    labels: Array | None
    held_out: Array
    read: Callable[[int], Any]  # a text, an RGB image of Pillow's, or UnreadableError
    file_names: Sequence[str] | None = None  # by number
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def name(self, number: int) -> str:
        return f"{self.noun} {number}" if self.file_names is None else self.file_names[number]

    def chosen(self, keep_classes: Sequence[Any] | None, limit: int | None) -> "Examples":
        """Some classes, thinned evenly so that each class and each part keeps its share.

        The training examples come first.
        """
        places = np.arange(len(self))
        labels = np.zeros(len(self)) if self.labels is None else self.labels
        if keep_classes is not None:
            if self.labels is None:
                raise InputError("--keep-classes needs labels; name their column with --y")
            places = np.flatnonzero(
                np.isin(labels, chosen_classes(np.unique(labels), keep_classes))
            )
        if limit is not None and limit < len(places):
            grouped = places[np.lexsort((labels[places], self.held_out[places]))]
            places = np.sort(grouped[(2 * np.arange(limit) + 1) * len(places) // (2 * limit)])
        places = places[np.argsort(self.held_out[places], kind="stable")]
        if self.held_out[places].all():
            raise InputError(f"no training {self.noun} is chosen; check --keep-classes and --limit")
        return replace(
            self,
            numbers=self.numbers[places],
            labels=None if self.labels is None else labels[places],
            held_out=self.held_out[places],
        )

    def fingerprint(self) -> str:
        """The same for a copy of the examples in another place, and different for others."""
        digest = hashlib.sha256(ascii(self.file_names).encode())
        for array in self.numbers, self.labels, self.held_out:
            digest.update(b"" if array is None else array.tobytes())
        if self.noun == "text":
            for number in self.numbers:
                digest.update(ascii(self.read(number)).encode())
            return digest.hexdigest()
        for number in self.numbers[:_IMAGES_IN_FINGERPRINT]:
            try:
                digest.update(self.read(number).tobytes())
            except UnreadableError:
                continue
        return digest.hexdigest()


class UnreadableError(Exception):
    """This image is skipped. The message says why."""


def from_file(path: Path) -> Any:
    pillow, operations = _pillow("Image"), _pillow("ImageOps")
    pillow.init()
    if not path.is_file():
        raise UnreadableError("it is a broken link, or no longer a file")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata, and about large images
            with pillow.open(path, formats=[f for f in _FORMATS if f in pillow.OPEN]) as image:
                if max(image.size) > MAX_ASPECT * min(image.size):
                    raise ValueError(f"one side is over {MAX_ASPECT} times the other")
                return _as_rgb(operations.exif_transpose(image))
    except pillow.UnidentifiedImageError as error:
        raise UnreadableError("it is empty, or not an image") from error
    except Exception as error:  # each of Pillow's decoders has its own exceptions
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error


def check_shape(path: Path, shape: Shape) -> None:
    """Refuse an array that is not a stack of images, with the channels last, first or absent."""
    if len(shape) != 3 and (len(shape) != 4 or not {shape[1], shape[3]} & {*_CHANNELS}):
        raise InputError(
            f"the array of images in {path} has the shape {shape}; "
            "reshape it to (images, height, width) or (images, height, width, 3)"
        )


def from_pixels(pixels: Array) -> Any:
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.shape[2:] == (1,):
        pixels = pixels[:, :, 0]
    return _as_rgb(_pillow("Image").fromarray(np.ascontiguousarray(pixels)))


def _as_rgb(image: Any) -> Any:
    pillow = _pillow("Image")
    # Pillow would clip deep images at 255, and leave them nearly white.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.getextrema()[1] < 2**16):
        image = pillow.fromarray((np.asarray(image).clip(0) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("it has 32 bits a pixel, which does not say what is white")
    if image.has_transparency_data:
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    return image.convert("RGB")


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "embed", "reading images")
