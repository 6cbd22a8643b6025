"""Pictures as a viewer shows them: upright, 8 bits a channel, on white."""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from litemux.errors import InputError
from litemux.graph.ir import Array

Size = tuple[int, int]  # width, height

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_QUARTER_TURNS = {5, 6, 7, 8}  # EXIF orientations


def read_pixels(source: Path | BinaryIO, size: Size | None, channels: int) -> tuple[Array, Size]:
    """Return uint8 pixels [height, width, channels], stretched to `size`, and the picture's own size."""
    picture, own_size = open_picture(source, MODES[channels], size)
    if size:
        picture = picture.resize(size, Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(picture)), own_size


def open_picture(
    source: Path | BinaryIO, mode: str = "RGB", at_least: Size | None = None
) -> tuple[Image.Image, Size]:
    """Return the picture and its full size. With `at_least`, a large JPEG is decoded smaller, and sooner."""
    try:
        with Image.open(source) as file:
            width, height = file.size
            if at_least:
                # Twice the target leaves the final resize enough pixels to hide the decoder's coarser one.
                file.draft(None, (2 * max(at_least),) * 2)
            drafted = file.size != (width, height)
            file.load()
            if file.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
                width, height = height, width
            ImageOps.exif_transpose(file, in_place=True)
            return _convert(file, mode), (width, height) if drafted else file.size
    except UnidentifiedImageError as error:
        raise InputError("not a picture in a format that Pillow reads") from error
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise InputError(f"unusable picture: {getattr(error, 'strerror', None) or error}") from error


def _convert(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save them as .npy")
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255 instead of scaling it.
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).clip(0, 255).astype(np.uint8))
    elif picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB") or picture
    if picture.has_transparency_data and mode != "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)
