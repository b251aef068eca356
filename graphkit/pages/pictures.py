"""Embedding images in an HTML page."""

import base64
import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

_LONGEST_SIDE = 1000


class Row(NamedTuple):
    """One row of a page's image gallery. `addresses` maps each caption to a `data:` URL."""

    title: str
    addresses: Mapping[str, str]


def image_row(pictures: Mapping[str, np.ndarray], title: str = "") -> Row:
    """Return a gallery row for `parts.gallery`, from uint8 RGB [H, W, 3] images by caption."""
    return Row(title, {caption: _address(picture) for caption, picture in pictures.items()})


def _address(picture: np.ndarray) -> str:
    """Encode a uint8 image as a PNG `data:` URL, shrunk to at most 1000 pixels on each side."""
    image, buffer = Image.fromarray(np.ascontiguousarray(picture)), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(buffer, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
