"""Drawing labelled regions from scans, without loading a scan for each region.

The scans are dealt into pools that fit in memory, and thousands of regions in a row come from one
pool. An example's index decides only its pool and its kind; the generator decides the rest.
"""

import math
from enum import Enum
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from graphkit import Dataset, Example, InputError
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.regions import MIN_POINTS, Cutter, Labeller, Verdict
from graphkit.stages.rpn.scans import Scan, Scans, ground_height

POOL_SCANS = 64
CACHED_POOLS = 3  # about 50 MB of KITTI scans
REGIONS_PER_SCAN = 256  # in one epoch: enough that loading is a small part of a region's cost
VALIDATION_REGIONS = 10_000
NEAR_MISS_SPREAD = 2.5  # in reaches
MAX_DRAWS = 100
DRAWS_PER_POOL = 25  # so that one poor pool does not stop a run on good data


class Kind(Enum):
    POSITIVE = "positive"
    NEAR_MISS = "near-miss"
    BACKGROUND = "background"


#: Repeated along the stream, so that every tower's share of a batch has the same mixture.
KINDS = (*(Kind.POSITIVE, Kind.BACKGROUND) * 3, Kind.POSITIVE, Kind.NEAR_MISS)


def has_targets(scans: Scans, config: RpnConfig) -> bool:
    """Is there an object to learn or to find? Reads labels only until it meets one."""
    kind, crop = config.object_class, config.data.crop
    return any(scans.labels(index).targets(kind, crop).any() for index in range(len(scans)))


def no_targets(scans: Scans, config: RpnConfig) -> InputError:
    return InputError(
        f"No {config.object_class.name} has its centre inside the crop box in "
        f"{scans.description}. Choose another model.object_class, widen data.crop, or see what "
        "the labels hold with `graphkit check-data`."
    )


class Regions(Dataset):
    """Half positives, an eighth near misses and the rest background. `training` augments them."""

    def __init__(self, scans: Scans, config: RpnConfig, *, training: bool) -> None:
        if not has_targets(scans, config):
            raise no_targets(scans, config)
        self.scans = scans
        self.description = scans.description
        self._config = config
        self._class = config.object_class
        self._reaches = np.array(config.reaches)
        self._cutter = Cutter(config)
        self._training = training
        self._pools = math.ceil(len(scans) / POOL_SCANS)
        per_pool = REGIONS_PER_SCAN * math.ceil(len(scans) / self._pools)
        self._length = self._pools * per_pool if training else VALIDATION_REGIONS
        self._scan = lru_cache(CACHED_POOLS * POOL_SCANS)(self._load_scan)
        self._objects = lru_cache(CACHED_POOLS * POOL_SCANS)(self._list_objects)

    def __len__(self) -> int:
        return self._length

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        if not self._training:
            return np.arange(self._length)
        return rng.permutation(np.arange(self._length).reshape(self._pools, -1)).ravel()

    def name(self, index: int) -> str:
        return f"{KINDS[index % len(KINDS)].value} region {index}"

    def content_checksum(self) -> int:
        return self.scans.checksum()

    def sample(self, most: int | None) -> list[int]:
        """At most `most` indices from all pools, with the usual mixture of kinds."""
        if most is None or most >= self._length:
            return list(range(self._length))
        run, runs = len(KINDS), math.ceil(most / len(KINDS))
        return [n // run * (self._length // run) // runs * run + n % run for n in range(most)]

    def example(self, index: int, rng: np.random.Generator) -> Example:
        kind = KINDS[index % len(KINDS)]
        frame = self._frame(rng)
        first_pool = index * self._pools // self._length
        for draw in range(MAX_DRAWS):
            pool = (first_pool + draw // DRAWS_PER_POOL) % self._pools
            if (example := self._draw(kind, pool, frame, rng)) is not None:
                return example
        raise InputError(
            f"{MAX_DRAWS} draws in a row gave no {kind.value} region with {MIN_POINTS} points or "
            f"more in {self.description}. The scans may be nearly empty inside data.crop, or the "
            "calibration may be wrong: run `graphkit check-data`."
        )

    def _frame(self, rng: np.random.Generator) -> np.ndarray:
        """[3, 3], from the scan's axes to the region's."""
        if not self._training:
            return np.eye(3)
        turn, coin = rng.random(2).tolist()
        angle = math.radians(self._config.data.rotation_deg) * (2 * turn - 1)
        cos, sin, side = math.cos(angle), math.sin(angle), -1.0 if coin < 0.5 else 1.0
        return np.array([[cos, -sin, 0.0], [side * sin, side * cos, 0.0], [0.0, 0.0, 1.0]])

    def _draw(
        self, kind: Kind, pool: int, frame: np.ndarray, rng: np.random.Generator
    ) -> Example | None:
        """One attempt, which fails if the region is empty or not of the kind."""
        shift = rng.uniform(-1, 1, 3) * self._reaches
        if kind is Kind.BACKGROUND:
            return self._draw_background(pool, shift, frame, rng)
        objects = self._objects_from(pool)
        scan_index, object_index = objects[rng.integers(len(objects))]
        scan, labeller = self._scan(scan_index)
        if kind is Kind.NEAR_MISS:
            shift[:2] *= NEAR_MISS_SPREAD
        centre = scan.labels.centres[object_index] - shift @ frame
        target = labeller.label(centre, frame)
        if not (isinstance(target, int) if kind is Kind.POSITIVE else target is Verdict.NEGATIVE):
            return None
        cylinder = scan.cloud.cylinder(centre[0], centre[1], self._class.radius)
        if (points := self._cutter.cut(cylinder, centre, rng, frame)) is None:
            return None
        if not isinstance(target, int):
            return _example(points)
        offset = frame @ (scan.labels.centres[target] - centre) / self._reaches
        yaw = scan.labels.yaws[target]
        x, y = frame[:2, :2] @ (math.cos(yaw), math.sin(yaw))
        return _example(
            points, 1.0, offset.clip(-1, 1), scan.labels.sizes[target], math.atan2(y, x)
        )

    def _draw_background(
        self, pool: int, shift: np.ndarray, frame: np.ndarray, rng: np.random.Generator
    ) -> Example | None:
        members = self._members(pool)
        scan, labeller = self._scan(members[rng.integers(len(members))])
        if not len(scan.cloud):
            return None
        x, y = scan.cloud.sites[rng.integers(len(scan.cloud.sites))] + shift[:2]
        cylinder = scan.cloud.cylinder(x, y, self._class.radius)
        if cylinder.shape[1] < MIN_POINTS:
            return None
        centre = np.array([x, y, ground_height(cylinder[2]) + self._class.half_height + shift[2]])
        if labeller.label(centre, frame) is not Verdict.NEGATIVE:
            return None
        points = self._cutter.cut(cylinder, centre, rng, frame)
        return None if points is None else _example(points)

    def _members(self, pool: int) -> range:
        """Taken at a stride, because neighbouring scans often show the same street."""
        return range(pool, len(self.scans), self._pools)

    def _objects_from(self, pool: int) -> list[tuple[int, int]]:
        """The objects of this pool, or of the next one that has any."""
        while not (objects := self._objects(pool)):
            pool = (pool + 1) % self._pools
        return objects

    def _list_objects(self, pool: int) -> list[tuple[int, int]]:
        crop = self._config.data.crop
        return [
            (scan, target)
            for scan in self._members(pool)
            for target in np.flatnonzero(
                self.scans.labels(scan).targets(self._class, crop)
            ).tolist()
        ]

    def _load_scan(self, index: int) -> tuple[Scan, Labeller]:
        scan = self.scans.scan(index)
        return scan, Labeller(scan.labels, self._config)


def _example(
    points: np.ndarray,
    objectness: float = 0.0,
    offsets: ArrayLike = (0, 0, 0),
    size: ArrayLike = (1, 1, 1),
    yaw: float = 0.0,
) -> Example:
    """The defaults are those of a negative."""
    return {
        "points": points,
        "objectness": np.float32(objectness),
        "offsets": np.array(offsets, np.float32),
        "size": np.array(size, np.float32),
        "yaw": np.float32(yaw),
    }
