"""Sampling labelled regions from scans, without loading a scan for each region.

The scans are split into pools that fit in memory, and thousands of regions in a row come from one
pool. An example's index decides only its pool and its kind (positive, near miss or background).
The random generator decides the rest.
"""

import math
from enum import Enum
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from graphkit import Dataset, Example, InputError
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.regions import MIN_POINTS, Labeller, NonPositive, RegionExtractor
from graphkit.stages.rpn.scans import Scan, Scans, ground_height

POOL_SCANS = 64
CACHED_POOLS = 3  # about 50 MB of KITTI scans
REGIONS_PER_SCAN = 256  # in one epoch: enough that loading is a small part of a region's cost
VALIDATION_REGIONS = 10_000
NEAR_MISS_RANGE = 2.5  # the largest shift of a near miss, in multiples of the reach
MAX_ATTEMPTS = 100
ATTEMPTS_PER_POOL = 25  # so that one poor pool does not stop a run on good data


class RegionKind(Enum):
    """Where a region is sampled: on a target, just out of reach of one, or anywhere else."""

    POSITIVE = "positive"
    NEAR_MISS = "near-miss"
    BACKGROUND = "background"


#: Repeated along the stream, so that every tower's share of a batch has the same mixture.
KINDS = (
    *(RegionKind.POSITIVE, RegionKind.BACKGROUND) * 3,
    RegionKind.POSITIVE,
    RegionKind.NEAR_MISS,
)


def has_targets(scans: Scans, config: RpnConfig) -> bool:
    """Return whether any scan has an object of the configured class inside the crop box."""
    kind, crop = config.object_class, config.data.crop
    return any(scans.labels(index).targets(kind, crop).any() for index in range(len(scans)))


def no_targets_error(scans: Scans, config: RpnConfig) -> InputError:
    """Return the error to raise when `has_targets` is false."""
    return InputError(
        f"No {config.object_class.name} has its centre inside the crop box in "
        f"{scans.description}. Choose another model.object_class, widen data.crop, or see what "
        "the labels hold with `graphkit check-data`."
    )


class Regions(Dataset):
    """A data set of regions: half positives, an eighth near misses and the rest background.

    With `training`, regions are randomly rotated and mirrored.
    """

    def __init__(self, scans: Scans, config: RpnConfig, *, training: bool) -> None:
        if not has_targets(scans, config):
            raise no_targets_error(scans, config)
        self.scans = scans
        self.description = scans.description
        self._config = config
        self._class = config.object_class
        self._reaches = np.array(config.reaches)
        self._extractor = RegionExtractor(config)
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
        """Return at most `most` indices (None: all), from all pools and with the usual mixture."""
        if most is None or most >= self._length:
            return list(range(self._length))
        run, runs = len(KINDS), math.ceil(most / len(KINDS))
        return [n // run * (self._length // run) // runs * run + n % run for n in range(most)]

    def example(self, index: int, rng: np.random.Generator) -> Example:
        kind = KINDS[index % len(KINDS)]
        frame = self._frame(rng)
        first_pool = index * self._pools // self._length
        for attempt in range(MAX_ATTEMPTS):
            pool = (first_pool + attempt // ATTEMPTS_PER_POOL) % self._pools
            if (example := self._try_region(kind, pool, frame, rng)) is not None:
                return example
        raise InputError(
            f"{MAX_ATTEMPTS} attempts in a row gave no {kind.value} region with {MIN_POINTS} "
            f"points or more in {self.description}. The scans may be nearly empty inside "
            "data.crop, or the calibration may be wrong: run `graphkit check-data`."
        )

    def _frame(self, rng: np.random.Generator) -> np.ndarray:
        """Return the map [3, 3] from scan axes to region axes.

        In training it is a random rotation about z, mirrored half the time. Otherwise it is the
        identity.
        """
        if not self._training:
            return np.eye(3)
        turn, coin = rng.random(2).tolist()
        angle = math.radians(self._config.data.rotation_deg) * (2 * turn - 1)
        cos, sin, side = math.cos(angle), math.sin(angle), -1.0 if coin < 0.5 else 1.0
        return np.array([[cos, -sin, 0.0], [side * sin, side * cos, 0.0], [0.0, 0.0, 1.0]])

    def _try_region(
        self, kind: RegionKind, pool: int, frame: np.ndarray, rng: np.random.Generator
    ) -> Example | None:
        """Sample one example of `kind` from pool number `pool`, rotated by `frame` [3, 3].

        Returns None if the sampled region is empty or turns out to be of another kind.
        """
        shift = rng.uniform(-1, 1, 3) * self._reaches
        if kind is RegionKind.BACKGROUND:
            return self._try_background(pool, shift, frame, rng)
        objects = self._objects_from(pool)
        scan_index, object_index = objects[rng.integers(len(objects))]
        scan, labeller = self._scan(scan_index)
        if kind is RegionKind.NEAR_MISS:
            shift[:2] *= NEAR_MISS_RANGE
        centre = scan.labels.centres[object_index] - shift @ frame
        target = labeller.label(centre, frame)
        if kind is RegionKind.POSITIVE and not isinstance(target, int):
            return None
        if kind is RegionKind.NEAR_MISS and target is not NonPositive.NEGATIVE:
            return None
        cylinder = scan.cloud.cylinder(centre[0], centre[1], self._class.radius)
        if (points := self._extractor.cut(cylinder, centre, rng, frame)) is None:
            return None
        if not isinstance(target, int):
            return _example(points)
        offset = frame @ (scan.labels.centres[target] - centre) / self._reaches
        yaw = scan.labels.yaws[target]
        x, y = frame[:2, :2] @ (math.cos(yaw), math.sin(yaw))
        return _example(
            points, 1.0, offset.clip(-1, 1), scan.labels.sizes[target], math.atan2(y, x)
        )

    def _try_background(
        self, pool: int, shift: np.ndarray, frame: np.ndarray, rng: np.random.Generator
    ) -> Example | None:
        """Sample a negative example at a random occupied position plus `shift` [3] metres.

        Returns None if the sampled region is empty or is not a negative. `pool` is the number of
        the pool to draw a scan from. `frame` [3, 3] rotates the region about z or mirrors it.
        """
        members = self._members(pool)
        scan, labeller = self._scan(members[rng.integers(len(members))])
        if not len(scan.cloud):
            return None
        x, y = (
            scan.cloud.occupied_positions[rng.integers(len(scan.cloud.occupied_positions))]
            + shift[:2]
        )
        cylinder = scan.cloud.cylinder(x, y, self._class.radius)
        if cylinder.shape[1] < MIN_POINTS:
            return None
        centre = np.array([x, y, ground_height(cylinder[2]) + self._class.half_height + shift[2]])
        if labeller.label(centre, frame) is not NonPositive.NEGATIVE:
            return None
        points = self._extractor.cut(cylinder, centre, rng, frame)
        return None if points is None else _example(points)

    def _members(self, pool: int) -> range:
        """Return a pool's scan indices, strided because neighbours often show the same street."""
        return range(pool, len(self.scans), self._pools)

    def _objects_from(self, pool: int) -> list[tuple[int, int]]:
        """Return `_list_objects` for this pool, or for the next one that has any targets."""
        while not (objects := self._objects(pool)):
            pool = (pool + 1) % self._pools
        return objects

    def _list_objects(self, pool: int) -> list[tuple[int, int]]:
        """Return (scan index, label index) for each target object in a pool."""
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
    """Return an example with the fields of `Rpn.fields`. The defaults describe a negative.

    `points` [n, 3] are relative to the region's centre, and `objectness` is 1 for a positive.
    `offsets` [3] lead from that centre to the object's, divided by `config.reaches`. `size` [3] is
    the object's in metres, and `yaw` its heading in the region's frame, in radians.
    """
    return {
        "points": points,
        "objectness": np.float32(objectness),
        "offsets": np.array(offsets, np.float32),
        "size": np.array(size, np.float32),
        "yaw": np.float32(yaw),
    }
