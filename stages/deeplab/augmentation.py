"""Scaling, mirroring, padding and cropping, done at once so that only the window is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphkit.stages.deeplab.encoders import MEAN_COLOUR
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.readers.masks import IGNORED

_PADDING_ID = -1  # no file and no SLIC result has it
_FREE = (None, None)  # no row or column that a crop must hold


@dataclass(frozen=True)
class Window:
    """Where in the source each row and column of a crop lies. Padding makes up the rest."""

    rows: np.ndarray
    columns: np.ndarray
    size: tuple[int, int]

    def cut(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Crop `images` bilinearly to float32, and `labels` and `superpixels` by nearest."""
        fills = {"images": MEAN_COLOUR, "labels": IGNORED, "superpixels": _PADDING_ID}
        crops = {}
        for name, array in arrays.items():
            if name == "images":
                part = _blend(_blend(array, self.rows, 0), self.columns, 1)
            else:
                part = array[np.ix_(self.rows.astype(int), self.columns.astype(int))]
            crops[name] = np.full((*self.size, *part.shape[2:]), fills[name], part.dtype)
            crops[name][: len(self.rows), : len(self.columns)] = part
        return crops


def random_window(
    labels: np.ndarray, options: SegmentationData, rng: np.random.Generator
) -> Window:
    scale = rng.uniform(*options.scale_range)
    rows, columns = (_positions(length, scale) for length in labels.shape)
    if options.mirror and rng.random() < 0.5:
        columns = columns[::-1]
    row, column = _pixel_of_any_class(labels, rng) if rng.random() < options.crop_balance else _FREE
    height, width = options.crop
    return Window(_run(rows, height, row, rng), _run(columns, width, column, rng), options.crop)


def _pixel_of_any_class(labels: np.ndarray, rng: np.random.Generator) -> Sequence[int | None]:
    present = np.flatnonzero(np.bincount(labels[labels != IGNORED]))
    if not present.size:
        return _FREE
    return divmod(int(rng.choice(np.flatnonzero(labels == rng.choice(present)))), labels.shape[1])


def _run(
    positions: np.ndarray, length: int, focus: int | None, rng: np.random.Generator
) -> np.ndarray:
    """At most `length` consecutive positions: anywhere, or so that `focus` is among them."""
    first, last = 0, max(len(positions) - length, 0)
    if focus is not None:
        cell = int(np.abs(positions - focus).argmin())
        first, last = max(cell - length + 1, 0), min(cell, last)
    start = rng.integers(first, last + 1)
    return positions[start : start + length]


def _positions(length: int, scale: float) -> np.ndarray:
    """What each cell of a resized axis reads, by TensorFlow 1's rule."""
    count = max(int(length * scale), 1)
    positions = np.arange(count, dtype=np.float32) * np.float32(length / count)
    return np.minimum(positions, length - 1)


def _blend(image: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    cells = positions.astype(int)
    first = image.take(cells, axis).astype(np.float32, copy=False)
    second = image.take(cells + 1, axis, mode="clip")
    return first + (second - first) * (positions % 1).reshape([-1] + [1] * (2 - axis))
