"""Extracting the network's input regions from a scan, and assigning their labels."""

import math
from enum import Enum

import numpy as np

from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.scans import Labels

MIN_POINTS = 5  # a region with fewer is empty
NEGATIVE_GAP = 1.25  # a negative's smallest distance from any object, in multiples of the reach


class NonPositive(Enum):
    """The label of a centre with no target in reach: a negative, or too ambiguous to train on."""

    NEGATIVE = "negative"
    DISCARDED = "discarded"


class RegionExtractor:
    """An extractor of fixed-size point sets, which training and inference share."""

    def __init__(self, config: RpnConfig) -> None:
        self.radius = config.object_class.radius
        self._slab = config.model.slab
        self._points = config.model.points
        self._step = config.model.quantisation
        if self._step:
            # A voxel's z, y and x are the digits of one integer, so that sorting finds duplicates.
            self._half = math.ceil(self.radius / self._step) + 1
            self._base = 2 * self._half + 1

    def cut(
        self,
        cylinder: np.ndarray,
        centre: np.ndarray,
        rng: np.random.Generator,
        frame: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """Return a region's points [model.points, 3], float32 and relative to `centre` [3].

        `cylinder` [3, n] comes from `Cloud.cylinder`. `frame` [3, 3] optionally rotates the region
        about z or mirrors it. Returns None if the region has fewer than `MIN_POINTS` points.
        """
        local = cylinder - centre.astype(np.float32)[:, None]
        local = local.compress((local[2] >= self._slab[0]) & (local[2] <= self._slab[1]), axis=1)
        if local.shape[1] < MIN_POINTS:
            return None
        if frame is not None:
            local = frame.astype(np.float32) @ local
        if not self._step:
            return local.T[self._choose(local.shape[1], rng)]
        cells = self._occupied_cells(local)
        if len(cells) < MIN_POINTS:
            return None
        return self._cell_centres(cells[self._choose(len(cells), rng)])

    def _choose(self, available: int, rng: np.random.Generator) -> np.ndarray:
        """Return `model.points` random indices below `available`, repeating only if too few."""
        if available >= self._points:
            return rng.choice(available, self._points, replace=False, shuffle=False)
        chosen = (rng.random(self._points) * available).astype(np.intp)
        chosen[:available] = np.arange(available)
        return chosen

    def _occupied_cells(self, local: np.ndarray) -> np.ndarray:
        """Return the sorted, distinct numbers of the voxels that contain the points [3, n]."""
        x, y, z = np.rint(local / self._step).astype(np.int64)
        cells = (z * self._base + y) * self._base + x
        cells.sort()
        first = np.empty(len(cells), bool)
        first[0] = True
        np.not_equal(cells[1:], cells[:-1], out=first[1:])
        return cells.compress(first)

    def _cell_centres(self, cells: np.ndarray) -> np.ndarray:
        """Convert voxel numbers [n] from `_occupied_cells` to their centres [n, 3] in metres."""
        rest, x = np.divmod(cells + self._half * (self._base + 1), self._base)
        z, y = np.divmod(rest, self._base)
        return np.array([x - self._half, y - self._half, z], np.float32).T * self._step


class Labeller:
    """An assigner of training labels to region centres in one scan."""

    def __init__(self, labels: Labels, config: RpnConfig) -> None:
        kind = config.object_class
        self._labels = labels
        self._reach = kind.reach
        self._objects = np.flatnonzero(labels.of_class_or_neighbour(kind))
        self._centres = labels.centres[self._objects]
        self._of_class = (labels.types[self._objects] == kind.name).tolist()

    def label(self, centre: np.ndarray, frame: np.ndarray) -> int | NonPositive:
        """Return the index in the scan's labels of the target for a region at `centre` [3].

        The target is the nearest object of the class that is within reach along both x and y of
        `frame` [3, 3], the rotation from scan to region. Without one, return
        `NonPositive.NEGATIVE`, or `NonPositive.DISCARDED` if the centre is too near an object or
        lies in a DontCare box.
        """
        offsets = ((self._centres - centre) @ frame[:2].T).tolist()
        gaps = [max(abs(x), abs(y)) for x, y in offsets]
        if within := [n for n, gap in enumerate(gaps) if gap <= self._reach and self._of_class[n]]:
            return int(self._objects[min(within, key=lambda n: math.hypot(*offsets[n]))])
        clear = min(gaps, default=math.inf) > NEGATIVE_GAP * self._reach
        if clear and not self._labels.in_dont_care(centre):
            return NonPositive.NEGATIVE
        return NonPositive.DISCARDED
