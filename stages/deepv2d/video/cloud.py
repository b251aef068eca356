"""Fusing depth maps into one point cloud of bounded size."""

import numpy as np

MAX_POINTS = 500_000
_BITS = 21  # of a cell's number along each axis


class Cloud:
    """A point cloud on a voxel grid, which keeps the mean of the points in each cell.

    `cell` is a cell's side, which grows whenever there are more than `most` points. `centre` [3] is
    the grid's origin, and should lie near the points.
    """

    def __init__(self, cell: float, centre: np.ndarray, most: int = MAX_POINTS) -> None:
        self._cell, self._centre, self._most = cell, centre, most
        self._keys = np.zeros(0, np.int64)
        #: Each cell's sums of position from `centre`, of colour, and of ones.
        self._sums = np.zeros((0, 7), np.float32)

    def add(self, points: np.ndarray, colours: np.ndarray) -> None:
        """Add `points` [P, 3] in world coordinates, with `colours` [P, 3] in 0..255."""
        self._merge(np.column_stack([points - self._centre, colours, np.ones(len(points))]))
        while len(self._keys) > self._most:
            self._cell *= 1.3
            sums, self._keys, self._sums = self._sums, self._keys[:0], self._sums[:0]
            for part in np.array_split(sums, 8):  # which bounds the memory of merging
                self._merge(part)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions [P, 3] and the uint8 colours [P, 3]."""
        means = self._sums[:, :6] / self._sums[:, 6:]
        return means[:, :3] + self._centre, np.rint(means[:, 3:]).astype(np.uint8)

    def _merge(self, rows: np.ndarray) -> None:
        """Add `rows` [P, 7], laid out like `_sums`, to the cells in which their means lie."""
        cells = np.floor(rows[:, :3] / rows[:, 6:] / self._cell) + 2 ** (_BITS - 1)
        numbers = cells.clip(0, 2**_BITS - 1).astype(np.int64) @ (1 << _BITS * np.arange(3))
        keys, place = np.unique(numbers, return_inverse=True)
        sums = np.transpose([np.bincount(place, column, len(keys)) for column in rows.T])
        at = np.searchsorted(self._keys, keys)
        known = np.searchsorted(self._keys, keys, side="right") > at
        self._sums[at[known]] += sums[known]
        self._keys = np.insert(self._keys, at[~known], keys[~known])
        self._sums = np.insert(self._sums, at[~known], sums[~known], axis=0)


def ply_bytes(points: np.ndarray, colours: np.ndarray) -> bytes:
    """Return a binary PLY file of `points` [P, 3] with uint8 RGB `colours` [P, 3]."""
    vertices = np.empty(len(points), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = points, colours
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {colour}" for colour in ("red", "green", "blue")),
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes()
