"""Scans and their labels in memory, in the LiDAR's frame: x forward, y left, z up, in metres."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphkit.stages.rpn.options import CropOptions, ObjectClass, ScanOptions

GROUND_PERCENTILE = 5


@dataclass(frozen=True)
class Camera:
    """The camera in whose image objects were labelled. `width` is in pixels."""

    projection: np.ndarray  # [3, 4], from the LiDAR's frame to pixels times depth
    width: int

    def project(self, points: np.ndarray) -> np.ndarray:
        """Project points [N, 3] to homogeneous pixels [3, N]: (column, row, 1) times depth."""
        return self.projection[:, :3] @ points.T + self.projection[:, 3:]

    def sees(self, points: np.ndarray) -> np.ndarray:
        """Return a mask [N] of the points [N, 3] within the camera's horizontal field of view."""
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
    #: [D, 4] left, top, right and bottom in pixels of the DontCare boxes, which are unlabelled.
    dont_care: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    def targets(self, kind: ObjectClass, crop: CropOptions) -> np.ndarray:
        """Return a mask [K] of the objects of class `kind` whose centre is in the crop box."""
        return (self.types == kind.name) & in_crop(self.centres, crop)

    def of_class_or_neighbour(self, kind: ObjectClass) -> np.ndarray:
        """Return a mask [K] of the objects of class `kind` or of its neighbouring class."""
        return (self.types == kind.name) | (self.types == (kind.neighbour_class or kind.name))

    def in_dont_care(self, point: np.ndarray) -> bool:
        """Return whether the point [3] projects into a DontCare box."""
        if not len(self.dont_care):
            return False
        column, row, depth = self.camera.project(point[None]).ravel().tolist()
        return depth > 0 and any(
            left <= column / depth <= right and top <= row / depth <= bottom
            for left, top, right, bottom in self.dont_care.tolist()
        )


def is_moderate(
    pixels_high: np.ndarray, occlusion: np.ndarray, truncation: np.ndarray
) -> np.ndarray:
    """Return a mask of the objects of KITTI's moderate difficulty or easier.

    The arguments are the 2-D box's height, KITTI's occlusion level, and the truncated fraction.
    """
    return (pixels_high >= 25) & (occlusion <= 1) & (truncation <= 0.3)


def in_crop(points: np.ndarray, crop: CropOptions) -> np.ndarray:
    """Return a mask [N] of the points [N, 3] that lie in the crop box."""
    inside = np.ones(len(points), bool)
    for values, (low, high) in zip(points.T, (crop.x, crop.y, crop.z), strict=True):
        inside &= (values >= low) & (values <= high)
    return inside


class Cloud:
    """The usable points of a scan, sorted by x so that a cylinder is found in a narrow band."""

    def __init__(self, points: np.ndarray, options: ScanOptions, camera: Camera | None) -> None:
        """Keep the `points` [N, 3] that are in the crop box.

        Given a camera and `options.camera_view`, they must also be in its view.
        """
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
        """Return the points [3, n] within `radius` of the vertical line through (x, y)."""
        x, y = float(x), float(y)  # NumPy scalars would turn the band into float64
        ends = np.array([x - radius - 1e-3, x + radius + 1e-3], np.float32)
        start, stop = self.xyz[0].searchsorted(ends)
        band = self.xyz[:, start:stop]
        return band.compress((band[0] - x) ** 2 + (band[1] - y) ** 2 <= radius**2, axis=1)

    @cached_property
    def occupied_positions(self) -> np.ndarray:
        """The x and y [n, 2] of one point from each 1 m square of ground that has any points."""
        column, row = np.floor(self.xyz[:2]).astype(np.int64)
        _, first = np.unique((column << 32) + row, return_index=True)
        return self.xyz[:2, first].T.astype(np.float64)


def ground_height(heights: np.ndarray) -> float:
    """Estimate the ground's z as the 5th percentile of `heights` [n], which must not be empty.

    This equals `np.percentile`, without its overhead.
    """
    below, share = divmod((len(heights) - 1) * GROUND_PERCENTILE / 100, 1)
    ranked = np.sort(heights)[int(below) : int(below) + 2].tolist()
    return ranked[0] + share * (ranked[-1] - ranked[0])


@dataclass(frozen=True)
class Scan:
    """One scan's usable points and its labels."""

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
        """Return the scan's short name, such as its file's stem."""

    @abstractmethod
    def labels(self, index: int) -> Labels:
        """Return the scan's labelled objects."""

    @abstractmethod
    def points(self, index: int) -> np.ndarray:
        """Return the scan's points [N, 3] float32, not yet cropped."""

    def checksum(self) -> int:
        """Return the value for `Dataset.content_checksum`, which is 0 for synthetic scans."""
        return 0

    def scan(self, index: int) -> Scan:
        """Load a scan with its labels, and crop its points."""
        labels = self.labels(index)
        cloud = Cloud(self.points(index), self.options, labels.camera)
        return Scan(self.name(index), cloud, labels)
