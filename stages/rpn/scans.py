"""Scans and their labels in memory, in the LiDAR's frame: x forward, y left, z up, in metres."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphkit.stages.rpn.options import CropOptions, ObjectClass, ScanOptions

GROUND_PERCENTILE = 5


@dataclass(frozen=True)
class Camera:
    """The camera in whose picture objects were labelled."""

    projection: np.ndarray  # [3, 4], from the LiDAR's frame to pixels times depth
    width: int

    def project(self, points: np.ndarray) -> np.ndarray:
        """[N, 3] to [3, N]: column x depth, row x depth and depth."""
        return self.projection[:, :3] @ points.T + self.projection[:, 3:]

    def sees(self, points: np.ndarray) -> np.ndarray:
        """[N] bools: in front of the camera and between the picture's sides, at any height."""
        column, _, depth = self.project(points)
        return (depth > 0) & (column >= 0) & (column < self.width * depth)


@dataclass(frozen=True)
class Labels:
    """The K objects of one scan."""

    camera: Camera
    types: np.ndarray  # [K] text: KITTI's names
    centres: np.ndarray  # [K, 3]
    sizes: np.ndarray  # [K, 3] along the heading, across it and upward
    yaws: np.ndarray  # [K] the heading, from x towards y, in radians
    moderate: np.ndarray  # [K] bools: of KITTI's moderate difficulty or easier
    #: [D, 4] left, top, right and bottom of the parts of the picture that nobody labelled.
    dont_care: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    def targets(self, kind: ObjectClass, crop: CropOptions) -> np.ndarray:
        """[K] bools: of the class, with the centre in the crop box."""
        return (self.types == kind.name) & in_crop(self.centres, crop)

    def resembling(self, kind: ObjectClass) -> np.ndarray:
        """[K] bools: of the class or of its look-alike."""
        return (self.types == kind.name) | (self.types == (kind.look_alike or kind.name))

    def unlabelled_at(self, point: np.ndarray) -> bool:
        """Does the point [3] project into a DontCare box?"""
        if not len(self.dont_care):
            return False
        column, row, depth = self.camera.project(point[None]).ravel().tolist()
        return depth > 0 and any(
            left <= column / depth <= right and top <= row / depth <= bottom
            for left, top, right, bottom in self.dont_care.tolist()
        )


def is_moderate(pixels_high: np.ndarray, occlusion: np.ndarray, cut_off: np.ndarray) -> np.ndarray:
    """KITTI's moderate difficulty, from the 2-D height, occlusion level and truncated share."""
    return (pixels_high >= 25) & (occlusion <= 1) & (cut_off <= 0.3)


def in_crop(points: np.ndarray, crop: CropOptions) -> np.ndarray:
    """[N, 3] to [N] bools."""
    inside = np.ones(len(points), bool)
    for values, (low, high) in zip(points.T, (crop.x, crop.y, crop.z), strict=True):
        inside &= (values >= low) & (values <= high)
    return inside


class Cloud:
    """The usable points of a scan, sorted by x so that a cylinder is found in a narrow band."""

    def __init__(self, points: np.ndarray, options: ScanOptions, camera: Camera | None) -> None:
        """Keep those of `points` [N, 3] that are in the crop box and in the camera's view."""
        points = points.compress(in_crop(points, options.crop), axis=0)
        if camera and options.camera_view:
            points = points.compress(camera.sees(points), axis=0)
        # Which of two equal values comes first must not depend on the processor.
        order = np.argsort(points[:, 0], kind="stable")
        #: [3, N] float32. Each coordinate is contiguous, which makes arithmetic much faster.
        self.xyz = np.ascontiguousarray(points.take(order, axis=0).T, np.float32)

    def __len__(self) -> int:
        return self.xyz.shape[1]

    def cylinder(self, x: float, y: float, radius: float) -> np.ndarray:
        """[3, n]: the points within `radius` of the upright line through (x, y)."""
        x, y = float(x), float(y)  # NumPy scalars would turn the band into float64
        ends = np.array([x - radius - 1e-3, x + radius + 1e-3], np.float32)
        start, stop = self.xyz[0].searchsorted(ends)
        band = self.xyz[:, start:stop]
        return band.compress((band[0] - x) ** 2 + (band[1] - y) ** 2 <= radius**2, axis=1)

    @cached_property
    def sites(self) -> np.ndarray:
        """[n, 2]: one point for each square metre of ground that has any."""
        column, row = np.floor(self.xyz[:2]).astype(np.int64)
        _, first = np.unique((column << 32) + row, return_index=True)
        return self.xyz[:2, first].T.astype(np.float64)


def ground_height(heights: np.ndarray) -> float:
    """A low percentile of a non-empty [n]. Equals `np.percentile`, without its overhead."""
    below, share = divmod((len(heights) - 1) * GROUND_PERCENTILE / 100, 1)
    ranked = np.sort(heights)[int(below) : int(below) + 2].tolist()
    return ranked[0] + share * (ranked[-1] - ranked[0])


@dataclass(frozen=True)
class Scan:
    name: str  # the file's stem
    cloud: Cloud
    labels: Labels


class Scans(ABC):
    """Labelled scans by number, loaded on request."""

    description: str

    def __init__(self, options: ScanOptions) -> None:
        self.options = options

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The scan's own short name."""

    @abstractmethod
    def labels(self, index: int) -> Labels: ...

    @abstractmethod
    def points(self, index: int) -> np.ndarray:
        """[N, 3] float32, not yet cropped."""

    def checksum(self) -> int:
        """`Dataset.content_checksum`. Synthetic scans follow from the settings alone."""
        return 0

    def scan(self, index: int) -> Scan:
        labels = self.labels(index)
        cloud = Cloud(self.points(index), self.options, labels.camera)
        return Scan(self.name(index), cloud, labels)
