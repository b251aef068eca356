"""A truncated signed distance function, kept only in the voxels around a surface."""

import numpy as np

from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.video.cloud import project
from graphkit.stages.deepv2d.video.depth.maps import View
from graphkit.stages.deepv2d.video.meshing.mesh import Mesh, group_means

#: A voxel's key packs its three numbers, so adding one of these gives the next along that axis.
_BITS = 21
_STEPS = 1 << _BITS * np.arange(3)
_MIDDLE = 2 ** (_BITS - 1)
_MARGIN = 2  # voxels kept on each side of a point
_MOST_SEEDS = 250_000
#: A view speaks for the voxels within this share of its depth, or this many voxels, of its surface.
_BAND, _THINNEST_BAND = 0.025, 2.5
_LEAST_COSINE = 0.15
#: Smoothing adds this share of each neighbour's sums along an axis.
_SMOOTHING = 0.25
#: The distance changes by about 1 from one voxel to the next. Where it jumps by much more, the
#: voxels belong to two surfaces.
_LARGEST_JUMP = 3.0
_AT_ONCE = 200_000  # voxels


class Volume:
    """The voxels around `points` [P, 3], into which views are fused.

    `side` is a voxel's side. It grows until the points lie in at most `_MOST_SEEDS` voxels, which
    bounds the memory.
    """

    def __init__(self, points: np.ndarray, side: float) -> None:
        self._origin, self._side = np.median(points, 0), side
        while len(keys := self._keys_of(points)) > _MOST_SEEDS:
            self._side *= 1.15
        for step in _STEPS:
            keys = np.unique(keys + step * np.arange(-_MARGIN, _MARGIN + 1)[:, None])
        self._keys = keys
        self._places = (keys[:, None] // _STEPS % 2**_BITS - _MIDDLE).astype(np.float32)
        #: Each voxel's weighted sum of distances, which are in voxels, and the sum of the weights.
        self._sums = np.zeros((len(keys), 2), np.float32)
        #: Each voxel's colour in its nearest view, and its depth there. A mean would be blurred.
        self._colours = np.zeros((len(keys), 3), np.uint8)
        self._nearest = np.full(len(keys), np.inf, np.float32)

    def add(self, view: View) -> None:
        """Fuse the reliable pixels of `view`."""
        cosines = _cosines(view)
        for start in range(0, len(self._keys), _AT_ONCE):
            centres = self._origin + self._side * self._places[start : start + _AT_ONCE]
            voxels, pixels, z = project(view, centres)
            depth, cosine = view.depth[pixels], cosines[pixels]
            # Measured along the surface's normal, or a road would be thinner than a voxel.
            distance = (depth - z) * cosine / self._side
            band = np.maximum(_BAND * depth * cosine / self._side, _THINNEST_BAND)
            near = view.reliable[pixels] & (np.abs(distance) < band)
            self._update(start + voxels[near], distance[near], z[near], view.colours[pixels][near])

    def _update(
        self, voxels: np.ndarray, distance: np.ndarray, depth: np.ndarray, colours: np.ndarray
    ) -> None:
        """Add one view's `distance` [N] and `colours` [N, 3] to `voxels`, which lie at `depth`."""
        weight = (self._side / depth) ** 2  # depth from parallax is less certain further away
        self._sums[voxels] += np.column_stack([weight * distance, weight])
        nearer = depth < self._nearest[voxels]
        self._nearest[voxels[nearer]], self._colours[voxels[nearer]] = (
            depth[nearer],
            colours[nearer],
        )

    def surface(self) -> Mesh:
        """Return the surface on which the distance is 0, by the method of surface nets.

        Each edge between voxels that the surface crosses becomes a quadrilateral. Its corners lie
        in the four cubes around the edge, each at the mean of the crossings on that cube's edges.
        """
        seen = self._sums[:, 1] > 0
        keys, places = self._keys[seen], self._places[seen]
        pairs = [_adjacent(keys, step) for step in _STEPS]
        distance, tints = _smoothed_distance(self._sums[seen], pairs), self._colours[seen]
        cubes, crossings = [], []
        for axis, (low, high) in enumerate(pairs):
            crosses = (distance[low] > 0) != (distance[high] > 0)
            crosses &= np.abs(distance[low] - distance[high]) < _LARGEST_JUMP
            low, high = low[crosses], high[crosses]
            share = (distance[low] / (distance[low] - distance[high]))[:, None]
            colours = (1 - share) * tints[low] + share * tints[high]
            crossings.append(np.hstack([places[low] + share * np.eye(3)[axis], colours]))
            first, second = _STEPS[(axis + 1) % 3], _STEPS[(axis + 2) % 3]
            around = keys[low, None] - np.array([0, first, first + second, second])
            cubes.append(np.where(distance[high, None] > 0, around, around[:, ::-1]))
        corners = np.unique(np.vstack(cubes), return_inverse=True)[1].reshape(-1, 4)
        if not len(corners):
            return Mesh.empty()
        vertices = group_means(corners.ravel(), np.vstack(crossings).repeat(4, axis=0))
        return Mesh(
            self._origin + self._side * vertices[:, :3],
            np.rint(vertices[:, 3:]).astype(np.uint8),
            corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3),
        )

    def _keys_of(self, points: np.ndarray) -> np.ndarray:
        """Return the sorted keys of the voxels nearest to those `points` that fit the grid."""
        places = np.rint((points - self._origin) / self._side)
        fits = (np.abs(places) < _MIDDLE - 2 * _MARGIN).all(1)
        return np.unique((places[fits].astype(np.int64) + _MIDDLE) @ _STEPS)


def _cosines(view: View) -> np.ndarray:
    """Return how far [h, w] a point moves off the surface when its depth changes by 1."""
    points = back_project(view.depth, view.intrinsics)
    normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
    lengths = np.linalg.norm(normals, axis=2) * view.depth
    along = np.abs(np.sum(normals * points, 2))
    cosines = np.divide(along, lengths, out=np.ones_like(along), where=lengths > 0)
    return cosines.clip(_LEAST_COSINE, None).astype(np.float32)


def _adjacent(keys: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the pairs of sorted `keys` whose second is `step` above the first."""
    high = np.searchsorted(keys, keys + step).clip(None, len(keys) - 1)
    low = np.flatnonzero(keys[high] == keys + step)
    return low, high[low]


def _smoothed_distance(sums: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the mean distance [N] of `sums` [N, 2], smoothed over each axis's adjacent `pairs`."""
    sums = sums.copy()
    for low, high in pairs:
        shares = _SMOOTHING * sums
        sums[low] += shares[high]
        sums[high] += shares[low]
    return sums[:, 0] / sums[:, 1]
