"""Pictures inside a page."""

import base64
import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

_LONGEST_SIDE = 1000


class Row(NamedTuple):
    """`addresses` are `data:` addresses by caption."""

    title: str
    addresses: Mapping[str, str]


def picture_row(pictures: Mapping[str, np.ndarray], title: str = "") -> Row:
    return Row(title, {caption: _address(picture) for caption, picture in pictures.items()})


def _address(picture: np.ndarray) -> str:
    image, buffer = Image.fromarray(np.ascontiguousarray(picture)), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(buffer, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
