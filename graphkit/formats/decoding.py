"""Decoding a picture without losing anything that its file holds.

Pillow is enough for most files. It keeps only the high byte of 16-bit colour, which OpenCV reads
instead, and it misreads or lacks many TIFFs of wider types or more bands, which tifffile reads.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes, unreadable
from graphkit.formats.levels import StoredPicture

__all__ = ["decode"]

#: Pillow picks a decoder by content. Without this list, it would run PostScript in Ghostscript.
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF", "JPEG2000", "TGA")
MAX_PIXELS = 64_000_000

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, _BITS, _SAMPLES_PER_PIXEL, _SAMPLE_FORMAT = 0x0112, 258, 277, 339  # TIFF's tags
_MOST_BANDS_AT_FULL_SIZE = 4
_SIXTEEN_BITS = 65535


class UnknownToPillow(InputError):
    """Pillow has no decoder for a file."""


@contextmanager
def open_image(source: Path | bytes, name: str = "") -> Iterator[Image.Image]:
    """Open an image file or its bytes with Pillow, which decodes it only when its pixels are used.

    Raise an InputError that names the file, or else `name`, if it is unreadable, larger than
    `MAX_PIXELS`, or fails to decode inside the block.
    """
    name, file = name or str(source), io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise _too_large(name)
            yield image
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except (OSError, SyntaxError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise unreadable(Path(name), error) from None
        kind = UnknownToPillow if isinstance(error, UnidentifiedImageError) else InputError
        raise kind(_damaged(name, error)) from None


def is_plain(image: Image.Image) -> bool:
    """Return whether an unloaded `image` is one opaque 8-bit picture, which Pillow reads whole."""
    return not (
        image.mode.startswith(("I", "F"))
        or image.has_transparency_data
        or deep_colour_white(image)
        or _is_unusual_tiff(image)
        or _frame_count(image) > 1
    )


def orientation(image: Image.Image) -> int | None:
    """Return the EXIF orientation of an unloaded `image`, 2 to 8, or None if it is upright."""
    # Pillow would decode a whole PNG to look for a late tag.
    has_tags = image.format != "PNG" or "exif" in image.info
    tag = image.getexif().get(_ORIENTATION) if has_tags else None
    return tag if tag in range(2, 9) else None


def turned(values: np.ndarray, tag: int | None) -> np.ndarray:
    """Return `values` [H, W, ...] turned upright by the EXIF orientation `tag`."""
    if tag in range(5, 9):
        values = values.swapaxes(0, 1)
    return values[:: -1 if tag in (3, 4, 7, 8) else 1, :: -1 if tag in (2, 3, 6, 7) else 1]


def decode(source: Path | bytes, name: str = "", upright: bool = False) -> StoredPicture:
    """Return all that an image file or its bytes hold. `upright` applies the EXIF orientation.

    Raise an InputError that names the file, or else `name`, if it has several frames.
    """
    name, tag = name or str(source), None
    try:
        with open_image(source, name) as image:
            if (frames := _frame_count(image)) > 1:
                raise _several_frames(name, frames)
            tag = orientation(image) if upright else None
            if _is_unusual_tiff(image):
                values, has_alpha = _tiff_bands(source, name)
            elif white := deep_colour_white(image):
                values, has_alpha = _by_opencv(source, name)
                if white < _SIXTEEN_BITS:
                    values = np.round(values * (_SIXTEEN_BITS / white)).astype(np.uint16)
            else:
                tag = None if image.format == "TIFF" else tag  # Pillow turns a TIFF as it loads
                values, has_alpha = _by_pillow(image)
    except UnknownToPillow:
        if not _content(source).startswith(_TIFF_STARTS):
            raise
        values, has_alpha = _tiff_bands(source, name)
    values = turned(np.atleast_3d(values), tag)
    if not has_alpha:
        return StoredPicture(name, values)
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return StoredPicture(name, values[..., :-1], values[..., -1:].astype(np.float32) / opaque)


def _by_pillow(image: Image.Image) -> tuple[np.ndarray, bool]:
    """Return an image's values [H, W] or [H, W, bands], and whether the last band is alpha."""
    if image.mode.startswith(("I", "F")):
        # Pillow widens a 16-bit PGM to 32 bits.
        is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        return np.asarray(image, np.uint16 if is_16_bit else None), False
    colour = "L" if image.mode in ("1", "L", "LA") else "RGB"
    has_alpha = image.has_transparency_data
    return np.asarray(image.convert(colour + "A" * has_alpha)), has_alpha


def _by_opencv(source: Path | bytes, name: str) -> tuple[np.ndarray, bool]:
    """Return a file's grey [H, W], RGB or RGBA in its own type, and whether it has alpha."""
    import cv2  # it takes a while to import, and few files need it

    values = cv2.imdecode(np.frombuffer(_content(source), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise InputError(_damaged(name, "its values cannot be decoded"))
    if values.ndim == 2:
        return values, False
    return values[..., [2, 1, 0, 3][: values.shape[2]]], values.shape[2] == 4


def _tiff_bands(source: Path | bytes, name: str) -> tuple[np.ndarray, bool]:
    """Return a TIFF's values [H, W] or [H, W, bands], and whether the last band is alpha."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
            page = file.pages.first
            if page.size > _MOST_BANDS_AT_FULL_SIZE * MAX_PIXELS:
                raise _too_large(name)
            if (frames := sum(other.shape == page.shape for other in file.pages)) > 1:
                raise _several_frames(name, frames)
            kind, has_alpha = tifffile.PHOTOMETRIC, any(page.extrasamples[-1:])  # 0 is no alpha
            if page.photometric not in (kind.MINISWHITE, kind.MINISBLACK, kind.RGB):
                raise InputError(f"{name} is a deep TIFF in CMYK or the like. Save it as RGB.")
            try:
                values = np.moveaxis(page.asarray(), 0, -1 if page.axes.startswith("S") else 0)
            except (ValueError, ImportError, NotImplementedError):  # such as LZW, which it lacks
                if page.axes not in ("YX", "YXS") or page.samplesperpixel not in (1, 3, 4):
                    raise InputError(
                        f"{name} is damaged, or has a compression that is not read for such a "
                        "TIFF. Save it with Deflate, or without compression."
                    ) from None
                values, _ = _by_opencv(source, name)
            is_inverted = page.photometric == kind.MINISWHITE and values.dtype.kind == "u"
            return ~values if is_inverted else values, has_alpha
    except (ValueError, OSError, IndexError) as error:
        raise InputError(_damaged(name, error)) from None


def deep_colour_white(image: Image.Image) -> int:
    """Return the value of white if an unloaded `image` may be in colour of over 8 bits; else 0."""
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return 0
    layout = tiles[0].args
    if image.format == "PPM":
        white = layout[-1] if isinstance(layout, tuple) else 0
        return white if isinstance(white, int) and white > 255 else 0
    # Pillow does not tell the depth of a JPEG 2000.
    is_deep = image.format == "JPEG2000" or (image.format == "PNG" and ";16" in str(layout))
    return _SIXTEEN_BITS * is_deep


def _is_unusual_tiff(image: Image.Image) -> bool:
    """Return whether `image` is a TIFF of other values than bytes, or with a further band."""
    tags = getattr(image, "tag_v2", {})
    return bool(
        tags.get(_SAMPLES_PER_PIXEL, 1) > len(image.getbands())
        or np.max(tags.get(_BITS, 1)) > 8
        or np.max(tags.get(_SAMPLE_FORMAT, 1)) > 1
    )


def _frame_count(image: Image.Image) -> int:
    """Return the number of frames or pages in `image`, but 1 if the others are only previews."""
    if image.format in ("JPEG", "MPO") or not getattr(image, "is_animated", False):
        return 1
    size, count = image.size, getattr(image, "n_frames", 1)
    if image.format == "TIFF":
        image.seek(1)
        count = count if image.size == size else 1
        image.seek(0)
    return count


def _content(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else read_bytes(source)


def _too_large(name: str) -> InputError:
    return InputError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.")


def _several_frames(name: str, count: int) -> InputError:
    return InputError(
        f"{name} has {count} frames or pages, and a picture has one. Save each in its own file."
    )


def _damaged(name: str, cause: object) -> str:
    return f"{name} is damaged or is not an image ({cause}). Replace or remove it."
