"""The pinhole camera in which the depth network works, for frames from a lens that distorts."""

import cv2
import numpy as np

from graphkit.geometry import resize_nearest
from graphkit.stages.deepv2d.data.clips import resize_image
from graphkit.stages.deepv2d.data.lens import Lens


class Pinhole:
    """Maps between frames from `lens` and a pinhole camera's images, both of `size` (h, w).

    The camera's view is wide enough to hold the whole frame.
    """

    def __init__(self, lens: Lens, size: tuple[int, int]) -> None:
        self.size, self.intrinsics, self._distorts = size, lens.intrinsics, lens.distorts
        #: [h, w]: the pixels of the pinhole image that the frame does not reach.
        self.outside: np.ndarray = np.zeros(size, bool)
        if not lens.distorts:
            return
        grid = np.indices(size)[::-1].reshape(2, -1).T.astype(float)
        ideal, last = lens.undistort(grid), np.subtract(size[::-1], 1)
        low, zoom = ideal.min(0), last / np.ptp(ideal, axis=0)
        self.intrinsics = np.append(lens.intrinsics[:2] * zoom, (lens.intrinsics[2:] - low) * zoom)
        self._in_pinhole = ((ideal - low) * zoom).reshape(*size, 2).astype("f")
        self._in_frame = lens.distort(grid / zoom + low).reshape(*size, 2).astype("f")
        self.outside = np.asarray(((self._in_frame < -1) | (self._in_frame > last + 1)).any(-1))

    def image(self, frame: np.ndarray) -> np.ndarray:
        """Return the pinhole image [h, w, 3] of a uint8 `frame` of any size."""
        image = resize_image(frame, self.size)
        return _remapped(image, self._in_frame, cv2.INTER_CUBIC) if self._distorts else image

    def mask(self, mask: np.ndarray) -> np.ndarray:
        """Return a frame's boolean `mask`, of any size, in the pinhole image [h, w]."""
        mask = resize_nearest(mask.astype(np.uint8), self.size)
        return (_remapped(mask, self._in_frame, cv2.INTER_NEAREST) if self._distorts else mask) > 0

    def in_frame(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [h, w] of the pinhole image at the frame's pixels, without blending."""
        return _remapped(values, self._in_pinhole, cv2.INTER_NEAREST) if self._distorts else values


def _remapped(values: np.ndarray, sources: np.ndarray, interpolation: int) -> np.ndarray:
    return cv2.remap(
        values, sources[..., 0], sources[..., 1], interpolation, None, cv2.BORDER_REPLICATE
    )
