"""Built-in data: streets made of boxes, scanned by casting a 64-beam LiDAR's rays at them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from graphkit.geometry import cast_rays
from graphkit.stages.rpn.options import ScanOptions
from graphkit.stages.rpn.sampling import POOL_SCANS
from graphkit.stages.rpn.scans import Camera, Labels, Scans, is_moderate

SENSOR_HEIGHT = 1.73
MAX_RANGE = 80.0
RANGE_NOISE = 0.02
LOST_RAYS = 0.05  # the fraction of rays that give no return
MIN_HITS = 5  # an object with fewer is hidden, and has no label
VALIDATION_SHARE = 8  # training scans per validation scan

#: A camera much like KITTI's, at the LiDAR's origin.
CAMERA = Camera(np.array([[621.0, -720, 0, 0], [180, 0, -720, 0], [1, 0, 0, 0]]), 1242)

_AZIMUTHS = np.radians(np.linspace(-42, 42, 420))
_ELEVATIONS = np.radians(np.linspace(2, -24, 64))[None]
_RAYS = np.stack(  # [azimuth, beam, 3]
    np.broadcast_arrays(
        np.cos(_AZIMUTHS[:, None]) * np.cos(_ELEVATIONS),
        np.sin(_AZIMUTHS[:, None]) * np.cos(_ELEVATIONS),
        np.sin(_ELEVATIONS),
    ),
    axis=-1,
)
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))

#: One box of a shape, in fractions of the shape's size: rear, front, width, bottom and top.
Part = tuple[float, float, float, float, float]


@dataclass(frozen=True)
class Shape:
    """A kind of object in a synthetic street, built from boxes. Lengths are in metres."""

    size: tuple[float, float, float]  # typical length, width and height
    variation: float  # the largest relative deviation of each of those
    count: tuple[int, int]  # fewest and most in a street
    parts: tuple[Part, ...] = ((0, 1, 1, 0, 1),)
    roughness: float = 0.0  # metres that a ray may go in, as into leaves


_AXLES: tuple[Part, ...] = ((0.1, 0.26, 0.95, 0, 0.2), (0.72, 0.88, 0.95, 0, 0.2))
LABELLED = {
    "Car": Shape(
        (3.9, 1.63, 1.52), 0.12, (6, 12), ((0, 1, 1, 0.15, 0.6), (0.12, 0.7, 0.85, 0.6, 1), *_AXLES)
    ),
    "Van": Shape(
        (5.1, 1.9, 2.2), 0.1, (0, 1), ((0, 1, 1, 0.12, 0.5), (0, 0.85, 0.95, 0.5, 1), *_AXLES)
    ),
    "Pedestrian": Shape(
        (0.8, 0.65, 1.75),
        0.1,
        (2, 4),
        (
            (0, 0.25, 0.5, 0, 0.5),
            (0.75, 1, 0.5, 0, 0.5),
            (0.3, 0.7, 0.9, 0.45, 0.85),
            (0.38, 0.62, 0.3, 0.85, 1),
        ),
    ),
    "Cyclist": Shape(
        (1.76, 0.6, 1.74),
        0.1,
        (1, 3),
        ((0, 1, 0.15, 0, 0.45), (0.3, 0.55, 0.9, 0.3, 0.85), (0.45, 0.58, 0.35, 0.85, 1)),
    ),
}
CLUTTER = {
    "wall": Shape((10.0, 0.4, 2.4), 0.6, (2, 5)),
    "hedge": Shape((3.2, 1.5, 1.3), 0.6, (3, 7), roughness=0.4),
    "crate": Shape((1.5, 1.1, 1.2), 0.5, (2, 5)),
    "pole": Shape((0.2, 0.2, 4.0), 0.4, (3, 7)),
    "tree": Shape(
        (3.0, 3.0, 6.0), 0.3, (1, 4), ((0.44, 0.56, 0.12, 0, 0.4), (0, 1, 1, 0.4, 1)), 0.2
    ),
}


@dataclass(frozen=True)
class SceneObject:
    """One object placed in a street, with its bounding box in the LiDAR's frame."""

    type: str
    shape: Shape
    centre: np.ndarray
    size: np.ndarray
    yaw: float

    @property
    def rotation(self) -> np.ndarray:
        """The rotation [3, 3] from the object's axes to the LiDAR's."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])

    @property
    def corners(self) -> np.ndarray:
        """The corners [8, 3] of the bounding box."""
        return self.centre + (_CORNERS * self.size) @ self.rotation.T


class SyntheticScans(Scans):
    """Synthetic streets. Each depends only on its split and index, so all runs see the same."""

    def __init__(self, options: ScanOptions, *, training: bool) -> None:
        super().__init__(options)
        count = options.synthetic_scans
        self._count = count if training else math.ceil(count / VALIDATION_SHARE)
        self._split = "train" if training else "val"
        noun = "scan" if self._count == 1 else "scans"
        self.description = f"{self._count} synthetic {noun}"
        # Labels and points are made together, and a pool asks for all its labels first.
        self._street = lru_cache(POOL_SCANS)(
            lambda index: scan_street(np.random.default_rng([training, index]))
        )

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        return f"synthetic-{self._split}-{index:04}"

    def labels(self, index: int) -> Labels:
        return self._street(index)[1]

    def points(self, index: int) -> np.ndarray:
        return self._street(index)[0]


def scan_street(rng: np.random.Generator) -> tuple[np.ndarray, Labels]:
    """Generate a random street, and return its scanned points [N, 3] and its labels."""
    slope = rng.uniform(-0.012, 0.012, 2)
    things = list(_place_objects(slope, rng))
    descent = _RAYS[..., :2] @ slope - _RAYS[..., 2]
    ranges = SENSOR_HEIGHT / np.maximum(descent, 1e-6)
    owners = np.full(ranges.shape, -1)
    unoccluded_hits = np.zeros(len(things))
    for number, thing in enumerate(things):
        columns, distance = _cast(thing, rng)
        unoccluded_hits[number] = np.isfinite(distance).sum()
        owners[columns][distance < ranges[columns]] = number
        ranges[columns] = np.minimum(distance, ranges[columns])
    returned = (ranges < MAX_RANGE) & (rng.random(ranges.shape) > LOST_RAYS)
    measured = ranges[returned] + rng.normal(0, RANGE_NOISE, returned.sum())
    points = (_RAYS[returned] * measured[:, None]).astype(np.float32)
    hits = np.bincount(owners[returned] + 1, minlength=len(things) + 1)[1:]
    seen = [n for n, thing in enumerate(things) if thing.type in LABELLED and hits[n] >= MIN_HITS]
    return points, _label([things[n] for n in seen], hits[seen] / unoccluded_hits[seen])


def _place_objects(slope: np.ndarray, rng: np.random.Generator) -> Iterator[SceneObject]:
    """Yield random objects that do not overlap, mostly aligned with the road.

    They stand on a ground plane that rises by `slope` [2] per metre along x and y.
    """
    road = rng.normal(0, 0.15)
    taken = np.array([[0.0, 0.0, 4.0]])  # circles (x, y, radius), first the scanner's own car
    for name, shape in (LABELLED | CLUTTER).items():
        for _ in range(rng.integers(*shape.count, endpoint=True)):
            size = shape.size * (1 + shape.variation * rng.uniform(-1, 1, 3))
            distance = rng.uniform(7, 55 if name in ("Car", "Van") else 42)
            bearing = rng.uniform(-0.7, 0.7)
            place = distance * np.array([math.cos(bearing), math.sin(bearing)])
            along_road = road + rng.normal(0, 0.08) + math.pi * rng.integers(2)
            yaw = along_road if rng.random() < 0.7 else rng.uniform(-math.pi, math.pi)
            radius = math.hypot(*size[:2]) / 2
            if (np.hypot(*(taken[:, :2] - place).T) > taken[:, 2] + radius).all():
                taken = np.vstack([taken, [*place, radius]])
                height = place @ slope - SENSOR_HEIGHT + size[2] / 2
                yield SceneObject(name, shape, np.array([*place, height]), size, yaw)


def _cast(thing: SceneObject, rng: np.random.Generator) -> tuple[slice, np.ndarray]:
    """Cast the LiDAR's rays at one object.

    Returns the slice of azimuths that may hit it, and the range [azimuths, beams] along each of
    those rays, which is inf for a miss.
    """
    x, y, _ = thing.corners.T
    bearings = np.arctan2(y, x)
    columns = slice(*_AZIMUTHS.searchsorted([bearings.min(), bearings.max()]))
    rear, front, width, bottom, top = np.array(thing.shape.parts, float).T
    middles = np.stack([rear + front - 1, np.zeros_like(width), bottom + top - 1], axis=1) / 2
    distance = cast_rays(
        np.zeros(3),
        _RAYS[columns].reshape(-1, 3),
        thing.centre + (middles * thing.size) @ thing.rotation.T,
        np.stack([front - rear, width, top - bottom], axis=1) * thing.size / 2,
        np.broadcast_to(thing.rotation, (len(width), 3, 3)),
    ).distance.reshape(-1, _RAYS.shape[1])
    return columns, distance + thing.shape.roughness * rng.random(distance.shape)


def _label(things: list[SceneObject], visible: np.ndarray) -> Labels:
    """Return labels with KITTI's difficulties, given each object's `visible` fraction [K]."""
    column, row, depth = CAMERA.project(np.reshape([t.corners for t in things], (-1, 3)))
    columns, rows = ((values / depth).reshape(-1, len(_CORNERS)) for values in (column, row))
    truncation = 1 - np.ptp(columns.clip(0, CAMERA.width), axis=1) / np.ptp(columns, axis=1)
    occlusion = np.digitize(1 - visible, [0.15, 0.5])
    return Labels(
        CAMERA,
        np.array([thing.type for thing in things], str),
        np.reshape([thing.centre for thing in things], (-1, 3)),
        np.reshape([thing.size for thing in things], (-1, 3)),
        np.array([thing.yaw for thing in things]),
        is_moderate(np.ptp(rows, axis=1), occlusion, truncation),
    )
