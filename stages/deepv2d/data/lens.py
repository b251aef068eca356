"""A camera's intrinsics together with its lens distortion."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import cv2
import numpy as np

from graphkit.geometry import resize_intrinsics

_UNDISTORTION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-4)


@dataclass(frozen=True)
class Lens:
    """OpenCV's camera model. Pixels are (x, y), with their centres at whole numbers."""

    intrinsics: np.ndarray  # fx, fy, cx, cy
    #: k1, k2, p1, p2, and then k3, or k3 to k6, if the lens has them. It is empty if nothing is
    #: known about the distortion, and zeros if there is known to be none.
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def distorts(self) -> bool:
        return bool(self.distortion.any())

    @property
    def matrix(self) -> np.ndarray:
        """The camera matrix [3, 3]."""
        fx, fy, cx, cy = self.intrinsics
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    def resized(self, old: Sequence[int], new: Sequence[int]) -> Self:
        """Return the lens for frames that were resized from `old` to `new` (H, W)."""
        return replace(self, intrinsics=resize_intrinsics(self.intrinsics, old, new))

    def undistort(self, pixels: np.ndarray) -> np.ndarray:
        """Return where a pinhole camera with the same intrinsics would show `pixels` [P, 2]."""
        if not self.distorts or not len(pixels):
            return pixels
        points, matrix = pixels[:, None].astype(float), self.matrix
        ideal = cv2.undistortPoints(
            points, matrix, self.distortion, P=matrix, criteria=_UNDISTORTION
        )
        return ideal[:, 0]

    def distort(self, pixels: np.ndarray) -> np.ndarray:
        """Return where this lens shows a pinhole camera's `pixels` [P, 2]. See `undistort`."""
        if not self.distorts or not len(pixels):
            return pixels
        sideways = (pixels - self.intrinsics[2:]) / self.intrinsics[:2]
        rays = np.column_stack([sideways, np.ones(len(pixels))])
        unmoved = np.zeros(3)
        return cv2.projectPoints(rays, unmoved, unmoved, self.matrix, self.distortion)[0][:, 0]
