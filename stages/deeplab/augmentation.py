"""Scaling, mirroring, padding and cropping, done at once so that only the window is computed."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphkit.stages.deeplab.encoders import MEAN_COLOUR
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.scenes import IGNORED

_PADDING_ID = -1  # no file and no SLIC result has it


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
    size: tuple[int, int], options: SegmentationData, rng: np.random.Generator
) -> Window:
    scale = rng.uniform(*options.scale_range)
    rows, columns = (_positions(length, scale) for length in size)
    if options.mirror and rng.random() < 0.5:
        columns = columns[::-1]
    top = rng.integers(max(len(rows) - options.crop_height, 0) + 1)
    left = rng.integers(max(len(columns) - options.crop_width, 0) + 1)
    height, width = options.crop
    return Window(rows[top : top + height], columns[left : left + width], options.crop)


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
