"""What a sample of a data set's picture files shows about the depth and transparency of all."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphkit.data.dataset import representative, spread
from graphkit.errors import InputError
from graphkit.formats.decoding import decode, is_plain, open_image
from graphkit.formats.levels import SIXTEEN_BITS, Levels, StoredPicture

_HEADERS_READ, _PICTURES_MEASURED = 64, 256
_MARGIN = 0.1  # of the range seen, on each side, for the pictures outside the sample


def unusual_pictures(files: Sequence[Path], most: int = 8) -> Iterator[StoredPicture]:
    """Yield at most `most` pictures that are deep or transparent, from a sample of the `files`.

    A file that cannot be read is passed over, and reported when it is needed.
    """
    sample = (files[index] for index in representative(len(files), max(_HEADERS_READ, most)))
    unusual = [file for file in sample if not _is_plain(file)]
    for index in spread(len(unusual), most):
        with suppress(InputError):
            yield decode(unusual[index])


def used_levels(files: Sequence[Path]) -> Levels | None:
    """Return the black and white by which the deep pictures among `files` fill 8 bits.

    That is the range of a sample, with a margin; or the range of 16 bits, or 0 to 255 or 1, if the
    sample fills most of it. Return None if no picture is deep.
    """
    if not any(picture.is_deep for picture in unusual_pictures(files)):
        return None
    low, high = np.inf, -np.inf
    for picture in unusual_pictures(files, _PICTURES_MEASURED):
        if picture.is_deep:
            picture.require_finite()
            low, high = min(low, float(picture.bands.min())), max(high, float(picture.bands.max()))
    for black, white in ((0, 1), (0, 255), SIXTEEN_BITS):
        if black <= low and high <= white and high - low > (white - black) / 2:
            return black, white
    margin = _MARGIN * (high - low) or 1
    return float(f"{low - margin:.6g}"), float(f"{high + margin:.6g}")


def _is_plain(file: Path) -> bool:
    with suppress(InputError), open_image(file) as image:
        return is_plain(image)
    return False
