"""What is to be embedded, images or texts with their labels; and decoding one image."""

import contextlib
import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves.arrays import Array
from sgdcurves.checks import require
from sgdcurves.errors import InputError
from sgdcurves.heads.files.labels import ALL_PARTS, lacking
from sgdcurves.heads.files.stored import Shape
from sgdcurves.heads.labelled import chosen_classes

_IMAGES_IN_FINGERPRINT, _IMAGES_FOR_A_DEPTH = 16, 200

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png"),
    *(".pbm", ".pgm", ".ppm", ".tif", ".tiff", ".webp"),
)
MAX_ASPECT = 100  # encoders scale the short side up, which would make a thin strip enormous

# Pillow's other formats include one that starts Ghostscript.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = (1, 3, 4)
_DEPTHS = (1, 8, 10, 12, 14, 16)  # the first is for real numbers from 0 to 1
_LIGHT = 200  # a mean grey that would be lost on white


@dataclass(frozen=True)
class Examples:
    """Examples by their numbers in the source. The three arrays have an entry for each."""

    noun: str  # image or text
    numbers: Array
    labels: Array | None
    parts: Array  # places in ALL_PARTS
    read: Callable[[int], Any]  # a text, an RGB image of Pillow's, or UnreadableError
    file_names: Sequence[str] | None = None  # by number
    notes: tuple[str, ...] = ()
    details: Mapping[str, Array] = field(default_factory=dict)  # id, group or text, by number

    def __len__(self) -> int:
        return len(self.numbers)

    def name(self, number: int) -> str:
        return f"{self.noun} {number}" if self.file_names is None else self.file_names[number]

    def chosen(self, keep_classes: Sequence[Any] | None, limit: int | None) -> "Examples":
        """Some classes, thinned evenly so that each class and each part keeps its share.

        The parts come in their order, the training examples first.
        """
        places = np.arange(len(self))
        labels = np.zeros(len(self)) if self.labels is None else self.labels
        if keep_classes is not None:
            if self.labels is None:
                raise InputError("--keep-classes needs labels; name their column with --y")
            present = np.unique(labels[~lacking(labels)])
            present = present.astype(np.int64) if present.dtype.kind == "f" else present
            places = np.flatnonzero(np.isin(labels, chosen_classes(present, keep_classes)))
        if limit is not None and limit < len(places):
            grouped = places[np.lexsort((labels[places], self.parts[places]))]
            places = np.sort(grouped[(2 * np.arange(limit) + 1) * len(places) // (2 * limit)])
        places = places[np.argsort(self.parts[places], kind="stable")]
        if self.parts[places].all():
            raise InputError(f"no training {self.noun} is chosen; check --keep-classes and --limit")
        return replace(
            self,
            numbers=self.numbers[places],
            labels=None if self.labels is None else labels[places],
            parts=self.parts[places],
        )

    def fingerprint(self) -> str:
        """The same for a copy of the examples in another place, and different for others."""
        digest = hashlib.sha256(ascii(self.file_names).encode())
        for array in self.numbers, self.labels, self.parts > 0:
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


def part_numbers(parts: Iterable[str]) -> Array:
    """Places in ALL_PARTS. What is named for no part trains, and so does all if nothing else is."""
    numbers = np.array([ALL_PARTS.index(part or "train") for part in parts])
    return 0 * numbers if numbers.all() else numbers


class UnreadableError(Exception):
    """This image is skipped. The message says why."""


class Depth:
    """The pixel values that a set's deep images span, so that they all get one scale.

    A scale for each image alone would make a dark one as bright as the rest.
    """

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self._sample = paths[:: 1 + len(paths) // _IMAGES_FOR_A_DEPTH]

    def __call__(self, image: Any) -> Any:
        """The image in 8 bits. White is the top of the least depth that holds the values.

        Where no depth does, as with negative values, the lowest is black and the highest white.
        """
        values, real = np.asarray(image, np.float64), image.mode == "F"
        ends = [*self._ends[real], *_ends_of(values)] or [0]
        low, high = min(ends), max(ends)
        whites = [2**bits - 1 for bits in _DEPTHS[not real :] if 2**bits - 1 >= high]
        if real and high > 1:  # as after a filter, or in a unit such as metres
            whites = [white for white in whites if high > white / 4]
        if low >= 0 and whites:
            low, high = 0, whites[0]
        shares = (np.nan_to_num(values, nan=low).clip(low, high) - low) / (high - low or 1)
        return _pillow("Image").fromarray(np.rint(255 * shares).astype(np.uint8))

    @cached_property
    def _ends(self) -> tuple[list[float], list[float]]:
        """Those of the sample's images of whole numbers, and of real ones."""
        ends: tuple[list[float], list[float]] = [], []
        for path in self._sample:
            with contextlib.suppress(UnreadableError), _opened(path) as image:
                if _is_deep(image):
                    ends[image.mode == "F"].extend(_ends_of(np.asarray(image, np.float64)))
        return ends


def _ends_of(values: Array) -> list[float]:
    finite = values[np.isfinite(values)]
    return [finite.min(), finite.max()] if finite.size else []


def _is_deep(image: Any) -> bool:
    """Whether it has more than 8 bits, which Pillow would clip at 255."""
    return image.mode.startswith(("I", "F"))


def from_file(path: Path, depth: Depth | None = None) -> Any:
    with _opened(path) as image:
        image = _pillow("ImageOps").exif_transpose(image)
        return _as_rgb((depth or Depth())(image) if _is_deep(image) else image)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pillow = _pillow("Image")
    pillow.init()
    if not path.is_file():
        raise UnreadableError("it is a broken link, or no longer a file")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata, and about large images
            with pillow.open(path, formats=[f for f in _FORMATS if f in pillow.OPEN]) as image:
                if max(image.size) > MAX_ASPECT * min(image.size):
                    raise ValueError(f"one side is over {MAX_ASPECT} times the other")
                yield image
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
    if image.has_transparency_data:
        image = image.convert("RGBA")
        grey, opacity = np.asarray(image.convert("LA"), np.float64).reshape(-1, 2).T
        light = opacity.any() and np.average(grey, weights=opacity) > _LIGHT
        ground = pillow.new("RGBA", image.size, "black" if light else "white")
        image = pillow.alpha_composite(ground, image)
    return image.convert("RGB")


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "embed", "reading images")
