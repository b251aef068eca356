"""Colour bars and legends, drawn in a strip below an image."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from graphkit.formats.pictures import colour_table, colourise, explained

__all__ = ["enlarged", "with_colour_bar", "with_legend"]

_LEAST_WIDTH = 320  # pixels, so that the text fits below the image
_LETTERS_ACROSS = 26
_BACKGROUND, _TEXT_COLOUR = (255, 255, 255), (20, 20, 20)
_LONGEST_NAME = 40


def enlarged(picture: np.ndarray) -> np.ndarray:
    """Repeat the pixels of an image [H, W, ...] until it is at least 320 wide.

    `with_colour_bar` and `with_legend` enlarge their images in the same way, so that the text fits.
    """
    factor = -(-_LEAST_WIDTH // picture.shape[1])
    return picture.repeat(factor, 0).repeat(factor, 1)


def with_colour_bar(
    values: np.ndarray, low: float, high: float, label: str, name: str = "turbo"
) -> np.ndarray:
    """Return `values` [H, W] as an `enlarged` uint8 RGB image with a colour bar below it.

    `low` and `high` are the ends of the Matplotlib colour map `name`, and NaN is black. `label` is
    written under the bar, and gives the quantity and its unit. An end of the bar that some values
    lie beyond is marked with a sign, such as that for "at least". A page repeats all this as text.
    """
    picture = enlarged(colourise(values, low, high, name))
    width, size = picture.shape[1], _text_size(picture)
    strip = Image.new("RGB", (width, round(2.6 * size)), _BACKGROUND)
    ramp = Image.fromarray(colour_table(name)[None]).resize((width, round(0.7 * size)))
    strip.paste(ramp, (0, size // 4))
    pen = ImageDraw.Draw(strip)
    least = ("\u2264" if (values < low).any() else "") + f"{low:.3g}"
    most = ("\u2265" if (values > high).any() else "") + f"{high:.3g}"
    texts = {"la": (2, least), "ma": (width / 2, label), "ra": (width - 2, most)}
    for anchor, (x, text) in texts.items():
        pen.text((x, 1.15 * size), text, _TEXT_COLOUR, _font(size), anchor)
    return explained(np.vstack([picture, np.asarray(strip)]), _bar_text(values, low, high, label))


def _bar_text(values: np.ndarray, low: float, high: float, label: str) -> str:
    """Return sentences on a colour bar's range, and on the `values` that it does not cover."""
    known = values[~np.isnan(values)]
    text = f"Bar: {label}, {low:.3g} to {high:.3g}."
    if beyond := np.count_nonzero((known < low) | (known > high)):
        share = float(f"{100 * beyond / known.size:.2g}")
        text += (
            f" Capped: the values run from {known.min():.3g} to {known.max():.3g}, and "
            f"{share:g}\u00a0% lie beyond the bar."
        )
    return text if known.size == values.size else f"{text} Unknown pixels are black."


def with_legend(picture: np.ndarray, entries: Sequence[tuple[str, Sequence[int]]]) -> np.ndarray:
    """Return a uint8 `picture` [H, W, 3], `enlarged`, with a legend in further rows below it.

    `entries` are (name, RGB colour) pairs, with colours from 0 to 255. A page repeats them as text.
    """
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
    strip = Image.new("RGB", (width, y + round(1.5 * size)), _BACKGROUND)
    pen = ImageDraw.Draw(strip)
    for x, y, text, colour in placed:
        pen.rectangle((x, y, x + size, y + size), colour, _TEXT_COLOUR)
        pen.text((x + 1.3 * size, y), text, _TEXT_COLOUR, _font(size))
    legend = [(text, colour) for _, _, text, colour in placed]
    return explained(np.vstack([picture, np.asarray(strip)]), legend=legend)


def _text_size(picture: np.ndarray) -> int:
    """Return the font size in pixels that suits an image [H, W, ...]."""
    height, width = picture.shape[:2]
    return max(13, min(width, 2 * height) // _LETTERS_ACROSS)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's font at `size` pixels. It covers more alphabets than Pillow's."""
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
