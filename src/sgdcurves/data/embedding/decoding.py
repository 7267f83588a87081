"""One image, from a file or an array, as upright 8-bit RGB."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from sgdcurves.checks import require
from sgdcurves.data.formats.stored import Array, Shape
from sgdcurves.errors import InputError

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png"),
    *(".pbm", ".pgm", ".ppm", ".tif", ".tiff", ".webp"),
)
MAX_ASPECT = 100  # encoders scale the short side up, which would make a thin strip enormous

# Pillow's other formats include one that starts Ghostscript.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = (1, 3, 4)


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
