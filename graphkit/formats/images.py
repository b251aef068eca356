"""Reading and writing colour images, depth maps and index images."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from graphkit.errors import InputError
from graphkit.formats.files import unreadable

__all__ = ["IMAGE_SUFFIXES", "exif_turn", "image_mode", "image_size", "read_indices", "read_rgb"]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
#: Pillow picks a decoder by content. Without this list, it would run PostScript in Ghostscript.
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF", "JPEG2000", "TGA")
MAX_PIXELS = 64_000_000
_ORIENTATION = 0x0112


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image with Pillow, which decodes it only when the block uses its pixels.

    Raise an InputError that names the file if it is unreadable, larger than `MAX_PIXELS`, or fails
    to decode inside the block.
    """
    too_large = InputError(f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with Image.open(path, formats=IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise unreadable(path, error) from None
        raise InputError(
            f"{path} is damaged or is not an image ({error}). Replace or remove it."
        ) from None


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
        # Pillow would decode a whole PNG to look for a late tag.
        tag = (
            image.getexif().get(_ORIENTATION)
            if image.format != "PNG" or "exif" in image.info
            else None
        )
    if tag not in range(2, 9):
        return None
    row_step = -1 if tag in (3, 4, 7, 8) else 1
    column_step = -1 if tag in (2, 3, 6, 7) else 1

    def turn(values: np.ndarray) -> np.ndarray:
        if tag in range(5, 9):
            values = values.swapaxes(0, 1)
        return values[::row_step, ::column_step]

    return turn


def read_rgb(path: Path, size: tuple[int, int] | None = None, upright: bool = False) -> np.ndarray:
    """Read a colour, grey, palette, 16-bit or RGBA file as uint8 RGB [H, W, 3].

    `size` (height, width) resizes with antialiasing, with pixel centres at half-integers. `upright`
    applies the EXIF orientation, as a viewer would; labels and calibration usually ignore it.
    """
    with open_image(path) as image:
        if size and not upright:
            image.draft("RGB", (size[1], size[0]))  # a reduced JPEG decodes much faster
        picture = to_rgb(ImageOps.exif_transpose(image) if upright else image)
        if size and picture.size != (size[1], size[0]):
            picture = picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)
        return np.asarray(picture)


def to_rgb(picture: Image.Image) -> Image.Image:
    """Convert a Pillow image of any mode to 8-bit RGB. A 16-bit image keeps its high byte."""
    if picture.mode.startswith("I"):
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode == "RGB":
        picture.load()  # `convert` would also decode it, but would make a copy
        return picture
    return (picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB")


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
