"""Resizing in NumPy, with the image's edges, not its corner pixels, kept in place."""

from collections.abc import Sequence

import numpy as np


def resize_nearest(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize `values` [H, W] to `size` (height, width), taking the pixel under each new centre.

    Labels and missing values therefore do not blend.
    """
    for axis, (old, new) in enumerate(zip(values.shape, size, strict=True)):
        values = values.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return values


def resize_intrinsics(intrinsics: np.ndarray, old: Sequence[int], new: Sequence[int]) -> np.ndarray:
    """Return `intrinsics` (fx, fy, cx, cy) after resizing from `old` to `new` (height, width).

    Both the argument and the result are [4], in pixels, with pixel centres at whole numbers.
    """
    scale = np.array([new[1] / old[1], new[0] / old[0]])
    return np.concatenate([intrinsics[:2] * scale, (intrinsics[2:] + 0.5) * scale - 0.5])
