"""Fusing depth maps into one point cloud of bounded size."""

import numpy as np

from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.video.depth.maps import View

MAX_POINTS = 500_000
_BITS = 20  # of a cell's number along each axis
_MOST_DOUBLINGS = 7  # which fit the three bits that are left of a key
_FAR_FROM_ORIGIN = 500  # times the points' extent


class Cloud:
    """A point cloud on a voxel grid, which keeps the mean of the points in each cell.

    `cell` is a cell's side, which grows whenever there are more than `most` points. `centre` [3] is
    the grid's origin, and should lie near the points. Points that were seen from afar can go into
    coarser grids, since they would otherwise get a cell each and outnumber the near ones.
    """

    def __init__(self, cell: float, centre: np.ndarray, most: int = MAX_POINTS) -> None:
        self.cell, self._centre, self._most = cell, centre, most
        self._keys = np.zeros(0, np.int64)
        #: Each cell's sums of position from `centre`, of colour, of doublings, and of ones.
        self._sums = np.zeros((0, 8), np.float32)

    def add(
        self, points: np.ndarray, colours: np.ndarray, coarseness: np.ndarray | float = 1.0
    ) -> None:
        """Add `points` [P, 3] in world coordinates, with `colours` [P, 3] in 0..255.

        A point's cell is wider by its `coarseness` [P], rounded up to a power of two.
        """
        ones = np.ones(len(points))
        doublings = np.ceil(np.log2(np.maximum(coarseness, ones))).clip(0, _MOST_DOUBLINGS)
        self._merge(np.column_stack([points - self._centre, colours, doublings, ones]))
        while len(self._keys) > self._most:
            self.cell *= 1.3
            sums, self._keys, self._sums = self._sums, self._keys[:0], self._sums[:0]
            for part in np.array_split(sums, 8):  # which bounds the memory of merging
                self._merge(part)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions [P, 3] and the uint8 colours [P, 3]."""
        means = self._sums[:, :6] / self._sums[:, 7:]
        return means[:, :3] + self._centre, np.rint(means[:, 3:]).astype(np.uint8)

    def _merge(self, rows: np.ndarray) -> None:
        """Add `rows` [P, 8], laid out like `_sums`, to the cells in which their means lie."""
        doublings = np.rint(rows[:, 6:7] / rows[:, 7:])
        cells = np.floor(rows[:, :3] / rows[:, 7:] / (self.cell * 2**doublings)) + 2 ** (_BITS - 1)
        parts = np.hstack([cells.clip(0, 2**_BITS - 1), doublings]).astype(np.int64)
        numbers = parts @ (1 << _BITS * np.arange(4))
        keys, place = np.unique(numbers, return_inverse=True)
        sums = np.transpose([np.bincount(place, column, len(keys)) for column in rows.T])
        at = np.searchsorted(self._keys, keys)
        known = np.searchsorted(self._keys, keys, side="right") > at
        self._sums[at[known]] += sums[known]
        self._keys = np.insert(self._keys, at[~known], keys[~known])
        self._sums = np.insert(self._sums, at[~known], sums[~known], axis=0)


def world_points(view: View, stride: int = 1) -> np.ndarray:
    """Return the reliable pixels in every `stride`-th row and column, as world points [P, 3]."""
    points = back_project(view.depth, view.intrinsics)[::stride, ::stride]
    return (points[view.reliable[::stride, ::stride]] - view.pose[:3, 3]) @ view.pose[:3, :3]


def project(
    view: View, points: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Find which of the world `points` [P, 3] lie in the picture of `view`, hidden or not.

    Returns their indices [N], the rows and columns of their pixels, and their depth [N].
    """
    x, y, z = view.pose[:3, :3] @ points.T + view.pose[:3, 3:]
    (fx, fy, cx, cy), (height, width) = view.intrinsics, view.depth.shape
    ahead = np.where(z > 0, z, np.nan)
    column, row = np.rint(x / ahead * fx + cx), np.rint(y / ahead * fy + cy)
    inside = np.flatnonzero((column >= 0) & (column < width) & (row >= 0) & (row < height))
    return inside, (row[inside].astype(int), column[inside].astype(int)), z[inside]


def ply_bytes(points: np.ndarray, colours: np.ndarray, faces: np.ndarray | None = None) -> bytes:
    """Return a binary PLY file of `points` [P, 3] with uint8 RGB `colours` [P, 3].

    With `faces` [T, 3], which are indices into `points`, it is a mesh of triangles.
    """
    # Far from the origin, as in map coordinates, 32 bits cannot tell the points apart.
    is_far = (
        len(points) > 1 and np.abs(points).max() > _FAR_FROM_ORIGIN * np.ptp(points, axis=0).max()
    )
    kind, dtype = ("double", "<f8") if is_far else ("float", "<f4")
    vertices = np.empty(len(points), [("position", dtype, 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = points, colours
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property {kind} {axis}" for axis in "xyz"),
        *(f"property uchar {colour}" for colour in ("red", "green", "blue")),
    ]
    body = vertices.tobytes()
    if faces is not None:
        triangles = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
        triangles["count"], triangles["corners"] = 3, faces
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += triangles.tobytes()
    return "\n".join([*header, "end_header\n"]).encode() + body
