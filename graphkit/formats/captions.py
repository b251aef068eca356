"""Colour bars and legends, drawn below a picture so that they stay with it."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from graphkit.formats.pictures import colour_table, colourise

__all__ = ["enlarged", "with_colour_bar", "with_legend"]

_LEAST_WIDTH = 320  # for text to fit below
_LETTERS_ACROSS = 26
_PAPER, _INK = (255, 255, 255), (20, 20, 20)
_LONGEST_NAME = 40


def enlarged(picture: np.ndarray) -> np.ndarray:
    """A small picture with each pixel repeated, to the size that it has above a bar or a legend."""
    factor = -(-_LEAST_WIDTH // picture.shape[1])
    return picture.repeat(factor, 0).repeat(factor, 1)


def with_colour_bar(
    values: np.ndarray, low: float, high: float, label: str, name: str = "turbo"
) -> np.ndarray:
    """`colourise`, and below it the scale. `label` gives the quantity and its unit."""
    picture = enlarged(colourise(values, low, high, name))
    width, size = picture.shape[1], _text_size(picture)
    strip = Image.new("RGB", (width, round(2.6 * size)), _PAPER)
    ramp = Image.fromarray(colour_table(name)[None]).resize((width, round(0.7 * size)))
    strip.paste(ramp, (0, size // 4))
    pen = ImageDraw.Draw(strip)
    texts = {"la": (2, f"{low:.3g}"), "ma": (width / 2, label), "ra": (width - 2, f"{high:.3g}")}
    for anchor, (x, text) in texts.items():
        pen.text((x, 1.15 * size), text, _INK, _font(size), anchor)
    return np.vstack([picture, np.asarray(strip)])


def with_legend(picture: np.ndarray, entries: Sequence[tuple[str, Sequence[int]]]) -> np.ndarray:
    """uint8 RGB, and below it each name beside its colour."""
    picture = enlarged(picture)
    width, size = picture.shape[1], _text_size(picture)
    placed: list[tuple[int, int, str, tuple[int, ...]]] = []
    x = y = size // 3
    for name, colour in entries:
        text = " ".join(name.split())[:_LONGEST_NAME]
        length = round(_font(size).getlength(text) + 1.3 * size)
        if placed and x + length > width:
            x, y = size // 3, y + round(1.4 * size)
        placed.append((x, y, text, tuple(map(int, colour))))
        x += length + size
    strip = Image.new("RGB", (width, y + round(1.5 * size)), _PAPER)
    pen = ImageDraw.Draw(strip)
    for x, y, text, colour in placed:
        pen.rectangle((x, y, x + size, y + size), colour, _INK)
        pen.text((x + 1.3 * size, y), text, _INK, _font(size))
    return np.vstack([picture, np.asarray(strip)])


def _text_size(picture: np.ndarray) -> int:
    height, width = picture.shape[:2]
    return max(13, min(width, 2 * height) // _LETTERS_ACROSS)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's own, which has more alphabets than Pillow's."""
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
