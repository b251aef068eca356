"""KITTI's scans, calibration files, OXTS records and pose files."""

import io
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.errors import InputError
from graphkit.formats.scans import read_scan
from graphkit.formats.text import Line, read_lines, read_numbers
from graphkit.geometry.matrices import homogeneous, rigid

__all__ = ["Calibration", "oxts_poses", "pose_text", "read_oxts", "read_scan"]

_OXTS_NUMBERS = 30
_EARTH_RADIUS = 6378137.0


class Calibration:
    """A KITTI calibration file of `key: numbers` lines, read when the object is created."""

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
        """Return the line `key` as a float64 matrix [rows, columns], filled row by row.

        `key` is given without its colon. Raises InputError if the line is missing or has another
        count of numbers.
        """
        if key not in self._lines:
            raise InputError(
                f"{self.path} has no line '{key}:' (it has {', '.join(self._lines) or 'none'}). "
                f"Add its {rows * columns} numbers from the data set's calibration."
            )
        return self._lines[key].numbers(rows * columns).reshape(rows, columns)

    def rigid(self) -> np.ndarray:
        """Return the 4x4 transform given by the lines R and T, as in KITTI's raw data.

        It maps a point p to R p + T, with T in the file's units (metres in KITTI).
        """
        return homogeneous(np.hstack([self.matrix("R", 3, 3), self.matrix("T", 3, 1)]))


def read_oxts(path: Path) -> np.ndarray:
    """Read one OXTS (GPS and IMU) record as float64 [30].

    It starts with latitude and longitude in degrees, altitude in metres, and roll, pitch and yaw in
    radians. The IMU's other values follow.
    """
    record = read_numbers(path)
    if len(record) != _OXTS_NUMBERS:
        raise InputError(
            f"{path} has {len(record)} numbers, but an OXTS record has {_OXTS_NUMBERS}. "
            "Restore the file."
        )
    if abs(record[0]) >= 90:
        raise InputError(f"{path} starts with {record[0]:g}, which is not a latitude in degrees.")
    return record


def oxts_poses(records: np.ndarray) -> np.ndarray:
    """Convert OXTS records [N, 30] to IMU-to-world poses [N, 4, 4].

    The world's axes are east, north and up, in metres from the first record. The projection is
    Mercator's, true to scale at that record.
    """
    latitude, longitude = np.radians(records[:, :2].T)
    radius = _EARTH_RADIUS * np.cos(latitude[0])
    north = radius * np.log(np.tan(np.pi / 4 + latitude / 2))
    positions = np.column_stack([radius * longitude, north, records[:, 2]])
    rotations = Rotation.from_euler("xyz", records[:, 3:6]).as_matrix()
    return rigid(rotations, positions - positions[0])


def pose_text(poses: np.ndarray) -> bytes:
    """Return poses [N, 4, 4] as the content of a KITTI file: one row-major 3x4 matrix per line."""
    buffer = io.BytesIO()
    np.savetxt(buffer, poses[:, :3].reshape(-1, 12), fmt="%.9e")
    return buffer.getvalue()
