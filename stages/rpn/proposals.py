"""Searching a whole scan: seeds on a grid, repeated refinement, then non-maximum suppression."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from graphkit.formats.text import read_lines
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.readers import by_scan, scan_key
from graphkit.stages.rpn.regions import RegionExtractor
from graphkit.stages.rpn.scans import Camera, Cloud, ground_height

BATCH_POINTS = 32_768  # the most points in one run of the network, to bound its memory
OBSTACLE_HEIGHT = 0.3  # a seed needs a point this many metres above the ground

#: A function from regions [B, N, 3] to their objectness [B] and offsets [B, 3] in metres.
Network = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Proposals:
    """Candidate object centres in metres, with their objectness scores."""

    centres: np.ndarray  # [P, 3]
    scores: np.ndarray  # [P]

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, which: np.ndarray | list[int]) -> "Proposals":
        """Return the proposals that a boolean mask or a list of indices picks."""
        return Proposals(self.centres[which], self.scores[which])


def batch_regions(config: RpnConfig) -> int:
    """Return how many regions to give the network at once at inference."""
    return max(1, BATCH_POINTS // config.model.points)


class Proposer:
    """The search of a whole scan, in three separate steps: `seeds`, `refine` and `suppress`."""

    def __init__(self, network: Network, config: RpnConfig) -> None:
        self._network = network
        self._config = config
        self._class = config.object_class
        self._extractor = RegionExtractor(config)
        folder = config.proposals.seeds
        self._seed_files = by_scan(folder, ".txt") if folder else {}

    def seeds(self, name: str, cloud: Cloud) -> np.ndarray:
        """Return the starting centres [S, 3] for the scan called `name`.

        They are read from the folder `proposals.seeds` if that is set, and otherwise form a grid.
        """
        folder = self._config.proposals.seeds
        if folder is None:
            return self._grid_seeds(cloud)
        return read_centres(self._seed_files.get(scan_key(name), folder / f"{name}.txt"))

    def refine(
        self, name: str, cloud: Cloud, seeds: np.ndarray, passes: int | None = None
    ) -> Proposals:
        """Move each of `seeds` [S, 3] by the network's offset `passes` times, and score it.

        `passes` defaults to `proposals.passes`. Each pass drops the centres whose region is empty
        or scores below `proposals.min_score`; the rest keep their order. `name`, the scan's, seeds
        the sampling of points.
        """
        rng = np.random.default_rng([self._config.seed, zlib.crc32(scan_key(name).encode())])
        found = Proposals(seeds, np.ones(len(seeds)))
        size = batch_regions(self._config)
        for _ in range(passes or self._config.proposals.passes):
            if not len(found):
                break
            batches = np.split(found.centres, range(size, len(found), size))
            centres, scores = zip(*(self._move(cloud, b, rng) for b in batches), strict=True)
            found = Proposals(np.concatenate(centres), np.concatenate(scores))
            found = found.select(found.scores >= self._config.proposals.min_score)
        return found

    def suppress(self, found: Proposals, camera: Camera | None) -> Proposals:
        """Apply non-maximum suppression by horizontal distance, and sort by descending score.

        At most `proposals.most` are kept. Given a camera and `data.camera_view`, those outside its
        view are dropped first.
        """
        if camera and self._config.data.camera_view:
            found = found.select(camera.sees(found.centres))
        waiting = np.argsort(-found.scores, kind="stable")
        kept: list[int] = []
        while len(waiting) and len(kept) < self._config.proposals.most:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            distances = np.hypot(*(found.centres[waiting, :2] - found.centres[best, :2]).T)
            waiting = waiting[distances >= self._class.suppression_distance]
        return found.select(kept)

    def _grid_seeds(self, cloud: Cloud) -> np.ndarray:
        """Return centres [S, 3] on a grid spaced by the reach, at an object's height above ground.

        Only centres with a point at least `OBSTACLE_HEIGHT` above the ground nearby are kept.
        """
        if not len(cloud):
            return np.empty((0, 3))
        crop, side, radius = self._config.data.crop, self._class.reach, self._class.radius
        axes = []
        for (low, high), values in zip((crop.x, crop.y), cloud.xyz, strict=False):
            first = max(0, (values.min() - radius - low) // side)
            count = np.ceil((min(high, values.max() + radius) - low) / side)
            axes.append(low + side * (np.arange(first, count) + 0.5))
        squares = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
        tree = KDTree(cloud.xyz[:2].T, balanced_tree=False, compact_nodes=False)
        nearest, _ = tree.query(squares, distance_upper_bound=1.01 * radius)
        seeds = []
        for x, y in squares[np.isfinite(nearest)]:
            heights = cloud.cylinder(x, y, radius)[2]
            if (
                len(heights)
                and heights.max() > (ground := ground_height(heights)) + OBSTACLE_HEIGHT
            ):
                seeds.append((x, y, ground + self._class.half_height))
        return np.reshape(seeds, (-1, 3))

    def _move(
        self, cloud: Cloud, centres: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run one pass on centres [S, 3], and return the moved centres and their scores.

        Centres whose region is empty are dropped.
        """
        radius = self._class.radius
        cuts = [self._extractor.cut(cloud.cylinder(c[0], c[1], radius), c, rng) for c in centres]
        regions = [region for region in cuts if region is not None]
        if not regions:
            return np.empty((0, 3)), np.empty(0)
        scores, offsets = self._network(np.stack(regions))
        return centres[[region is not None for region in cuts]] + offsets, scores


def read_centres(path: Path) -> np.ndarray:
    """Read centres [S, 3] from lines of x y z, ignoring a trailing score as `predict` writes."""
    centres = []
    for line in read_lines(path):
        values = line.numbers()
        if len(values) not in (3, 4):
            raise line.error(f"expected x, y, z and at most a score, found {len(values)} numbers.")
        centres.append(values[:3])
    return np.reshape(centres, (-1, 3))
