"""Embedding images in an HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from graphkit.formats.pictures import Explained

_LONGEST_SIDE = 1000


class Picture(NamedTuple):
    """An image's caption and `data:` URL, and its `note` and `legend` if it is `Explained`."""

    caption: str
    address: str
    note: str = ""
    legend: Sequence[tuple[str, Sequence[int]]] = ()


class Row(NamedTuple):
    """One row of a page's image gallery."""

    title: str
    pictures: Sequence[Picture]


def image_row(pictures: Mapping[str, np.ndarray], title: str = "") -> Row:
    """Return a gallery row for `parts.gallery`, from uint8 RGB [H, W, 3] images by caption."""
    made = []
    for caption, picture in pictures.items():
        texts = (picture.note, picture.legend) if isinstance(picture, Explained) else ("", ())
        made.append(Picture(caption, _address(picture), *texts))
    return Row(title, made)


def _address(picture: np.ndarray) -> str:
    """Encode a uint8 image as a PNG `data:` URL, shrunk to at most 1000 pixels on each side."""
    image, buffer = Image.fromarray(np.ascontiguousarray(picture)), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(buffer, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
