"""Decoding a data set's masks or shapes into the model's class numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from graphkit import InputError
from graphkit.data import spread
from graphkit.errors import name_some
from graphkit.formats.images import image_mode, open_image
from graphkit.stages.deeplab.readers.class_rows import Colour
from graphkit.stages.deeplab.readers.pairs import IGNORED, UNCOVERED, Pair

_UNKNOWN = -3  # a stored value or colour that has no class
_MOST_VALUES = 2**16
#: The fewest and the most masks that are read to tell whether they are black and white.
_FEW, _MANY = 8, 200
#: Beside white, a square of this side and of at least this level is a label, not noise or an edge.
_FLAT_SIDE, _DARKEST_GREY = 5, 16


@dataclass(frozen=True, eq=False)
class MaskDecoder:
    """The mapping from what one data set's masks store to the model's class numbers.

    `classes` gives the class number, or `IGNORED`, for each stored value and for `UNCOVERED`.
    """

    classes: Mapping[int, int]
    colours: Mapping[Colour, int] = field(default_factory=dict)  # the stored value of each
    #: Whether masks hold grey levels, of which those above 127 count as the stored value 1.
    black_and_white: bool = False

    def labels(self, pair: Pair) -> np.ndarray:
        """Return a pair's class numbers, [H, W] int32, rotated by the mask's own EXIF tag.

        Ignored pixels are `IGNORED`. Raise InputError for a value or colour that has no class.
        """
        stored = pair.draw() if pair.draw else self._read(pair.labels)
        labels = self._table[stored.clip(_UNKNOWN, _MOST_VALUES)]
        if (labels == _UNKNOWN).any():
            own = sorted(value for value, label in self.classes.items() if label >= 0 <= value)
            ignored = [str(v) for v, label in self.classes.items() if label == IGNORED and v >= 0]
            unknown = name_some(map(str, np.unique(stored[labels == _UNKNOWN])))
            known = f"0 to {own[-1]}" if own[-1] == len(own) - 1 else name_some(map(str, own))
            raise InputError(
                f"{pair.labels} holds the label {unknown}, "
                f"but the classes are {known} and the ignored value is "
                f"{name_some(ignored, 3) or 'none'}. "
                "Set model.classes or data.ignore_label, or give each class's value in "
                "classes.txt, as in '128 weed'."
            )
        return labels

    @cached_property
    def _table(self) -> np.ndarray:
        """`classes` as an array indexed by stored value, with `_UNKNOWN` for all other values."""
        table = np.full(_MOST_VALUES + 3, _UNKNOWN, np.int32)  # negative values index from the end
        table[list(self.classes)] = list(self.classes.values())
        return table

    def _read(self, path: Path) -> np.ndarray:
        """Read a mask file's stored values, [H, W] int32, from its numbers, greys or colours."""
        if self.black_and_white:
            grey = _read_colours(path).max(2)
            if not _is_jpeg(path) and (level := _dark_label(grey)):
                raise InputError(
                    f"{path} holds the label {level}, but the other masks are black and "
                    "white. Save all alike."
                )
            return (grey > 127).astype(np.int32)
        if _is_jpeg(path):
            raise InputError(
                f"{path} is a JPEG, which blurs whole numbers. Export it again as PNG."
            )
        mode = image_mode(path)
        if mode not in ("RGB", "RGBA", "LA") and not (mode == "P" and self.colours):
            return _read_numbers(path)
        rgb = _read_colours(path).astype(np.int32)
        packed, stored = (
            rgb @ np.array([65536, 256, 1], np.int32),
            np.full(rgb.shape[:2], _UNKNOWN, np.int32),
        )
        for (red, green, blue), value in self.colours.items():
            stored[packed == red * 65536 + green * 256 + blue] = value
        if (stored != _UNKNOWN).all():
            return stored
        if mode == "P":
            return _read_numbers(path)
        if not np.ptp(rgb, axis=2).any():
            return rgb[..., 0]
        unknown = np.unique(rgb[stored == _UNKNOWN], axis=0)
        found = f"{path} has the colour {name_some((' '.join(map(str, c)) for c in unknown), 3)}"
        if self.colours:
            raise InputError(
                f"{found}, which the colour table lacks. Add it, or save masks without smoothing."
            )
        raise InputError(
            f"{found}, and there is no colour table. Put one in the data's folder as colors.txt, "
            "with a line 'NAME R G B' for each class."
        )


def are_black_and_white(pairs: Sequence[Pair]) -> bool:
    """Return whether a sample of the masks holds only 0 and 255, perhaps with smoothed edges.

    At least one of them must have white pixels.
    """
    counts = np.zeros(256, np.int64)
    for number, index in enumerate([*spread(len(pairs), _FEW), *spread(len(pairs), _MANY)]):
        path = pairs[index].labels
        try:
            if image_mode(path) not in ("L", "LA", "RGB", "RGBA"):
                return False
            rgb = _read_colours(path)
        except InputError:  # the data check reports this file
            continue
        if np.ptp(rgb[::4, ::4], axis=2).max() > 8 * _is_jpeg(path):
            return False
        own = np.bincount(rgb[..., 0].ravel(), minlength=256)
        is_smoothed = np.count_nonzero(own[128:255]) > 2 and own[32:224].sum() < 0.2 * own.sum()
        if own[1:255].any() and not is_smoothed:
            return False
        counts += own
        if number >= _FEW and counts[128:].any():
            break
    return bool(counts[128:].any())


def covered_share(pairs: Sequence[Pair]) -> float:
    """Return the mean share of pixels that shapes cover, over up to 32 pairs drawn from shapes."""
    rasterisers = [pairs[index].draw for index in spread(len(pairs), 32)]
    return float(np.mean([np.mean(draw() != UNCOVERED) for draw in rasterisers if draw]))


def _read_picture(path: Path) -> Image.Image:
    """Read a mask upright and as it is stored. Raise InputError if it has several layers."""
    with open_image(path) as picture:
        upright = ImageOps.exif_transpose(picture)
        if picture.format in ("TIFF", "GIF", "PNG") and getattr(picture, "is_animated", False):
            size = picture.size
            picture.seek(1)
            if picture.size == size:  # a smaller page is a thumbnail
                raise InputError(
                    f"{path} has several pages, and nothing says which class each one marks. "
                    "Save one page of class numbers."
                )
        return upright


def _read_numbers(path: Path) -> np.ndarray:
    """Read a mask of one channel as [H, W] int32. Raise InputError unless its values are whole."""
    values = np.asarray(_read_picture(path))
    if values.ndim != 2:
        raise InputError(f"{path} has {values.shape[2]} channels. Save it as a grey or RGB PNG.")
    if (
        values.dtype.kind == "f"
        and not (is_whole := np.isfinite(values) & (values == values.round())).all()
    ):
        raise InputError(
            f"{path} holds {values[~is_whole][0]:g}, which is no class number. Save whole numbers."
        )
    return values.astype(np.int32)


def _read_colours(path: Path) -> np.ndarray:
    """Read a mask as uint8 RGB [H, W, 3], with its colours exactly as they are stored.

    A mask of one colour may be drawn in its alpha channel. That colour then lies on black; or if
    it is itself black or white, the alpha values are the grey levels.
    """
    picture = _read_picture(path)
    if picture.mode.startswith("I"):  # 16 bits
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode not in ("RGBA", "LA", "P"):
        return np.asarray(picture.convert("RGB"))
    rgb, alpha = np.split(np.asarray(picture.convert("RGBA")), [3], axis=2)
    if picture.mode == "P" or alpha.min() == alpha.max() > 0 or (rgb != rgb[0, 0]).any():
        return rgb
    if rgb[0, 0].tolist() in ([0] * 3, [255] * 3):
        return alpha.repeat(3, axis=2)
    return rgb * (alpha > 127)


def _dark_label(grey: np.ndarray) -> int:
    """Return a level of `grey` [H, W] that marks a class but would be read as black, or else 0.

    Smoothed edges have dark levels too, but no flat areas of them.
    """
    if (brightest := int(grey.max())) < 3:
        return brightest
    is_dark = (grey >= min(brightest, _DARKEST_GREY)) & (grey < 128)
    if not is_dark.any():
        return 0
    is_flat = ndimage.minimum_filter(grey, _FLAT_SIDE) == ndimage.maximum_filter(grey, _FLAT_SIDE)
    return int(grey[is_dark & is_flat].max(initial=0))


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg", ".jfif", ".jpe")
