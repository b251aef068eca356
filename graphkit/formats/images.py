"""Reading and writing pictures, depth maps and index images."""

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
#: Pillow goes by a file's content, and would hand PostScript, which is a program, to Ghostscript.
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF", "JPEG2000", "TGA")
MAX_PIXELS = 64_000_000
_ORIENTATION = 0x0112


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open lazily. A failure to decode inside the block is reported with the file's name."""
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
    """(height, width) as stored, from the header alone."""
    with open_image(path) as image:
        return image.height, image.width


def image_mode(path: Path) -> str:
    """Pillow's name for how pixels are stored, such as L, P or RGB."""
    with open_image(path) as image:
        return image.mode


def exif_turn(path: Path) -> Callable[[np.ndarray], np.ndarray] | None:
    """What makes an array [H, W, ...] in the file's stored orientation upright. None if it is."""
    with open_image(path) as image:
        # Pillow would decode a whole PNG to look for a late tag.
        tag = (
            image.getexif().get(_ORIENTATION)
            if image.format != "PNG" or "exif" in image.info
            else None
        )
    if tag not in range(2, 9):
        return None
    rows, columns = (-1 if tag in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return lambda values: (values.swapaxes(0, 1) if tag in range(5, 9) else values)[
        ::rows, ::columns
    ]


def read_rgb(path: Path, size: tuple[int, int] | None = None, upright: bool = False) -> np.ndarray:
    """[H, W, 3] uint8 from a colour, grey, palette, 16-bit or RGBA file.

    `size` (height, width) resizes with antialiasing, pixel centres at half-integers. `upright`
    obeys the EXIF orientation, as a viewer would; labels and calibration usually do not.
    """
    with open_image(path) as image:
        if size and not upright:
            image.draft("RGB", (size[1], size[0]))  # JPEG decodes several times faster reduced
        picture = rgb_of(ImageOps.exif_transpose(image) if upright else image)
        if size and picture.size != (size[1], size[0]):
            picture = picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)
        return np.asarray(picture)


def rgb_of(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode == "RGB":
        picture.load()  # as `convert` would, which would also copy it
        return picture
    return (picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB")


def read_indices(path: Path, upright: bool = False) -> np.ndarray:
    """[H, W] stored integers of a one-channel file: palette indices, ids or raw depth."""
    with open_image(path) as image:
        if len(image.getbands()) != 1:
            raise InputError(
                f"{path} is saved as {image.mode}, but must have one channel of whole numbers. "
                "Save it as a grey, palette or 16-bit PNG."
            )
        values = np.asarray(ImageOps.exif_transpose(image) if upright else image)
        return values.astype(np.uint8) if values.dtype == bool else values


def encode_png(picture: np.ndarray) -> bytes:
    """uint8 [H, W] or [H, W, 3], or uint16 [H, W]."""
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG")
    return buffer.getvalue()
