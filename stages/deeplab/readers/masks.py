"""Decoding a data set's masks or shapes into the model's class numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.data import spread
from graphkit.errors import name_some
from graphkit.formats.images import image_mode, read_indices, read_rgb
from graphkit.stages.deeplab.readers.class_rows import Colour
from graphkit.stages.deeplab.readers.pairs import UNCOVERED, Pair

IGNORED = -1  # the label of an ignored pixel, whatever the files use
_UNKNOWN = -3  # a stored value or colour that has no class
_MOST_VALUES = 2**16
#: The fewest and the most masks that are read to tell whether they are black and white.
_FEW, _MANY = 8, 200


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
            grey = read_rgb(path, upright=True).max(2)
            if 0 < grey.max() < 3 and not _is_jpeg(path):
                raise InputError(
                    f"{path} holds the label {grey.max()}, but the other masks are black and "
                    "white. Save all alike."
                )
            return (grey > 127).astype(np.int32)
        if _is_jpeg(path):
            raise InputError(
                f"{path} is a JPEG, which blurs whole numbers. Export it again as PNG."
            )
        mode = image_mode(path)
        if mode not in ("RGB", "RGBA", "LA") and not (mode == "P" and self.colours):
            return read_indices(path, upright=True).astype(np.int32)
        rgb = read_rgb(path, upright=True).astype(np.int32)
        packed, stored = (
            rgb @ np.array([65536, 256, 1], np.int32),
            np.full(rgb.shape[:2], _UNKNOWN, np.int32),
        )
        for (red, green, blue), value in self.colours.items():
            stored[packed == red * 65536 + green * 256 + blue] = value
        if (stored != _UNKNOWN).all():
            return stored
        if mode == "P":
            return read_indices(path, upright=True).astype(np.int32)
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
            rgb = read_rgb(path)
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


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")
