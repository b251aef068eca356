"""Random scaling, mirroring, padding and cropping, in one step that computes only the crop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphkit.stages.deeplab.encoders import MEAN_COLOUR
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.readers.pairs import IGNORED

_PADDING_ID = -1  # a superpixel id that no file and no SLIC result has
_ANYWHERE = (None, None)  # the (row, column) of a crop that need not include any pixel


@dataclass(frozen=True)
class Window:
    """The source position, in fractional pixels, of each row and column of a crop.

    `size` is the crop's (height, width). Where `rows` or `columns` are fewer, padding fills the
    rest.
    """

    rows: np.ndarray
    columns: np.ndarray
    size: tuple[int, int]

    def cut(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the crops of an example's arrays, padded at the bottom and right to `size`.

        `images` [H, W, 3] is sampled bilinearly to float32 and padded with the mean colour.
        `labels` and `superpixels` [H, W] are sampled by nearest neighbour and padded with -1.
        """
        fills = {"images": MEAN_COLOUR, "labels": IGNORED, "superpixels": _PADDING_ID}
        crops = {}
        for name, array in arrays.items():
            if name == "images":
                part = _interpolate(_interpolate(array, self.rows, 0), self.columns, 1)
            else:
                part = array[np.ix_(self.rows.astype(int), self.columns.astype(int))]
            crops[name] = np.full((*self.size, *part.shape[2:]), fills[name], part.dtype)
            crops[name][: len(self.rows), : len(self.columns)] = part
        return crops


def random_window(
    labels: np.ndarray, options: SegmentationData, rng: np.random.Generator
) -> Window:
    """Choose a random scale, mirroring and crop position for an example with `labels` [H, W]."""
    scale = rng.uniform(*options.scale_range)
    rows, columns = (_positions(length, scale) for length in labels.shape)
    if options.mirror and rng.random() < 0.5:
        columns = columns[::-1]
    row, column = (
        _pixel_of_random_class(labels, rng) if rng.random() < options.crop_balance else _ANYWHERE
    )
    height, width = options.crop
    return Window(
        _random_slice(rows, height, row, rng),
        _random_slice(columns, width, column, rng),
        options.crop,
    )


def _pixel_of_random_class(labels: np.ndarray, rng: np.random.Generator) -> Sequence[int | None]:
    """Pick a class of `labels` [H, W] uniformly, and return (row, column) of one of its pixels.

    Both are None if every pixel is ignored.
    """
    present = np.flatnonzero(np.bincount(labels[labels != IGNORED]))
    if not present.size:
        return _ANYWHERE
    return divmod(int(rng.choice(np.flatnonzero(labels == rng.choice(present)))), labels.shape[1])


def _random_slice(
    positions: np.ndarray, length: int, focus: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Return a random slice of at most `length` consecutive `positions`.

    If `focus` is given, the slice includes the position that is nearest to it.
    """
    first, last = 0, max(len(positions) - length, 0)
    if focus is not None:
        cell = int(np.abs(positions - focus).argmin())
        first, last = max(cell - length + 1, 0), min(cell, last)
    start = rng.integers(first, last + 1)
    return positions[start : start + length]


def _positions(length: int, scale: float) -> np.ndarray:
    """Return the source position of each pixel of an axis of `length` pixels resized by `scale`.

    The positions are float32 and follow TensorFlow 1's rule, without half-pixel centres.
    """
    count = max(int(length * scale), 1)
    positions = np.arange(count, dtype=np.float32) * np.float32(length / count)
    return np.minimum(positions, length - 1)


def _interpolate(image: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate `image` [H, W, C] linearly at `positions` along `axis` 0 or 1, as float32."""
    cells = positions.astype(int)
    first = image.take(cells, axis).astype(np.float32, copy=False)
    second = image.take(cells + 1, axis, mode="clip")
    return first + (second - first) * (positions % 1).reshape([-1] + [1] * (2 - axis))
