"""KITTI's scans, calibration files and pose files."""

from pathlib import Path

import numpy as np

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes
from graphkit.formats.text import Line, read_lines


def read_scan(path: Path) -> np.ndarray:
    """[N, 4] float32: x forward, y left, z up in metres, and reflectance. Finite points only."""
    content = read_bytes(path)
    if len(content) % 16:
        raise InputError(
            f"{path} has {len(content)} bytes, which is no multiple of 16. A scan is rows of four "
            "float32 (x, y, z, reflectance); this one is cut short or in another format."
        )
    points = np.frombuffer(content, "<f4").reshape(-1, 4)
    finite = np.isfinite(points)
    return points if finite.all() else points[finite.all(axis=1)]


class Calibration:
    """A file of `key: numbers` lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, Line] = {}
        for line in read_lines(path):
            key, *rest = line.text.replace(":", " ", 1).split(None, 1) or [""]
            if key in self._lines:
                raise line.error(f"'{key}' appears twice. Keep one of the two.")
            self._lines[key] = Line(path, line.number, "".join(rest))

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def matrix(self, key: str, rows: int, columns: int) -> np.ndarray:
        """The row-major float64 matrix stored under `key`."""
        if key not in self._lines:
            raise InputError(
                f"{self.path} has no line '{key}:' (it has {', '.join(self._lines) or 'none'}). "
                f"Add its {rows * columns} numbers from the data set's calibration."
            )
        return self._lines[key].numbers(rows * columns).reshape(rows, columns)

    def rigid(self) -> np.ndarray:
        """The 4x4 transform of a raw-data file with the lines R and T."""
        return homogeneous(np.hstack([self.matrix("R", 3, 3), self.matrix("T", 3, 1)]))


def homogeneous(matrix: np.ndarray) -> np.ndarray:
    """Pad [..., 3, 3] or [..., 3, 4] to [..., 4, 4]."""
    padded = np.broadcast_to(np.eye(4), (*matrix.shape[:-2], 4, 4)).copy()
    padded[..., :3, : matrix.shape[-1]] = matrix
    return padded


def write_poses(path: Path, poses: np.ndarray) -> Path:
    """Write [N, 4, 4] as one row-major 3x4 matrix per line."""
    np.savetxt(path, poses[:, :3].reshape(-1, 12), fmt="%.9e")
    return path
