"""Reading and writing colour images, depth maps and index images."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image, ImageOps

from graphkit.errors import InputError
from graphkit.formats.decoding import (
    UnknownToPillow,
    decode,
    is_plain,
    open_image,
    orientation,
    turned,
)
from graphkit.formats.levels import Levels, StoredPicture

__all__ = [
    "IMAGE_SUFFIXES",
    "exif_turn",
    "image_mode",
    "image_size",
    "open_image",
    "read_indices",
    "read_rgb",
]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
_SAVE_AS_BYTES = "Save the pictures with 8 bits, scaled to the range that they use."
_GIVE_LEVELS = "Give the values of black and white with --set 'data.levels=[LOW, HIGH]'."


class PictureSettings(Protocol):
    """What the user has said about unusual pictures, as in `graphkit.config.PictureOptions`."""

    @property
    def levels(self) -> Levels | None: ...

    @property
    def transparency(self) -> str: ...


def image_size(path: Path) -> tuple[int, int]:
    """Return (height, width) from the file's header, ignoring any EXIF orientation."""
    with open_image(path) as image:
        return image.height, image.width


def image_mode(path: Path) -> str:
    """Return Pillow's name for how the file's pixels are stored, such as L, P or RGB."""
    with open_image(path) as image:
        return image.mode


def exif_turn(path: Path) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a function that applies the file's EXIF orientation to an array [H, W, ...].

    Return None if the image is stored upright.
    """
    with open_image(path) as image:
        tag = orientation(image)
    return partial(turned, tag=tag) if tag else None


def read_rgb(
    path: Path,
    size: tuple[int, int] | None = None,
    upright: bool = False,
    options: PictureSettings | None = None,
) -> np.ndarray:
    """Read a picture of any depth, in colour or grey, as uint8 RGB [H, W, 3].

    `size` (height, width) resizes with antialiasing, with pixel centres at half-integers. `upright`
    applies the EXIF orientation, as a viewer would; labels and calibration usually ignore it.
    `options` are the user's, if the stage has such keys. Raise InputError if the picture does not
    fit into 8 bits and 3 channels.
    """
    picture = plain_rgb(path, size=size, upright=upright)
    if picture is None:
        picture = Image.fromarray(as_rgb(decode(path, upright=upright), options))
    if size and picture.size != (size[1], size[0]):
        picture = picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.asarray(picture)


def plain_rgb(
    source: Path | bytes, name: str = "", size: tuple[int, int] | None = None, upright: bool = False
) -> Image.Image | None:
    """Return an opaque 8-bit image file, or its bytes, in RGB; or None for any other picture.

    This is the quick way for the usual file. A JPEG may come reduced, to no less than `size`
    (height, width). `name` and `upright` are as for `decode`.
    """
    with suppress(UnknownToPillow), open_image(source, name) as image:
        if is_plain(image):
            if size and not upright:
                image.draft("RGB", (size[1], size[0]))  # a reduced JPEG decodes much faster
            picture = ImageOps.exif_transpose(image) if upright else image
            picture.load()  # `convert` would also decode it, but would make a copy
            return picture if picture.mode == "RGB" else picture.convert("RGB")
    return None


def as_rgb(picture: StoredPicture, options: PictureSettings | None) -> np.ndarray:
    """Return `picture` as uint8 RGB [H, W, 3]. `options` are as for `read_rgb`."""
    picture = as_bytes(picture, options)
    bands = visible_bands(picture, options)
    return np.ascontiguousarray(np.broadcast_to(bands, (*bands.shape[:2], 3)))


def as_bytes(picture: StoredPicture, options: PictureSettings | None) -> StoredPicture:
    """Return `picture` with 8 bits. `options` are as for `read_rgb`."""
    if options is None:
        return picture.in_bytes(None, _SAVE_AS_BYTES)
    return picture.in_bytes(options.levels, _GIVE_LEVELS)


def visible_bands(picture: StoredPicture, options: PictureSettings | None) -> np.ndarray:
    """Return the grey or RGB bands [H, W, 1 or 3] of a `picture` that has levels from 0 to 255.

    `options` are as for `read_rgb`. Raise InputError if it has another number of bands.
    """
    count = picture.bands.shape[2]
    if options and options.transparency == "ignore" and count != 2:
        return picture.bands[..., :3]
    if count not in (1, 3):
        raise InputError(
            f"{picture.name} has {count} bands, and the model takes grey or RGB. Save the bands "
            "that it should get as such a picture."
        )
    return picture.blended()


def read_indices(path: Path, upright: bool = False) -> np.ndarray:
    """Read the integers [H, W] stored in a one-channel file: palette indices, ids or raw depth.

    `upright` applies the EXIF orientation. Raise InputError if the file has several channels.
    """
    with open_image(path) as image:
        if len(image.getbands()) != 1:
            raise InputError(
                f"{path} is saved as {image.mode}, but must have one channel of whole numbers. "
                "Save it as a grey, palette or 16-bit PNG."
            )
        values = np.asarray(ImageOps.exif_transpose(image) if upright else image)
        return values.astype(np.uint8) if values.dtype == bool else values


def encode_png(picture: np.ndarray) -> bytes:
    """Return the PNG file for a uint8 [H, W] or [H, W, 3] array, or a uint16 [H, W] one."""
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG")
    return buffer.getvalue()
