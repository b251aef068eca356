"""The records of KITTI's OXTS unit: IMU samples, and poses from satellite navigation."""

from functools import cached_property
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.formats.kitti import oxts_poses, read_oxts
from graphkit.stages.odometry.drive import imu_steps
from graphkit.stages.odometry.numbering import FrameFiles
from graphkit.stages.odometry.time_files import read_timestamps

_ACCELERATIONS, _RATES = slice(11, 14), slice(17, 20)


class Oxts:
    """`count` records of an `oxts` folder, from number `first` on. They are read on first use."""

    def __init__(self, folder: Path, first: int, count: int) -> None:
        files = FrameFiles(folder / "data", (".txt",))
        start = first - files.first
        if start < 0 or start + count > len(files.paths):
            raise InputError(
                f"{folder / 'data'} has records {files.first} to {files.last}, but the frames "
                f"need {first} to {first + count - 1}. Restore the missing files."
            )
        stamps = folder / "timestamps.txt"
        self.folder = folder
        self._paths = files.paths[start : start + count]
        self._times = files.rows(read_timestamps(stamps), stamps, "times")[start : start + count]

    def imu(self, imu_to_body: np.ndarray) -> np.ndarray:
        """Return the records in the form of `Drive.imu`, moved by `imu_to_body` [4, 4].

        The result [N - 1, 7] has, for each step, 3 angular rates (rad/s), 3 accelerations with
        gravity (m/s^2), and the duration in seconds.
        """
        samples = move_imu(self._records[:, _RATES], self._records[:, _ACCELERATIONS], imu_to_body)
        return imu_steps(samples, self._times)

    def poses(self) -> np.ndarray:
        """Return the IMU's poses [N, 4, 4], in metres east, north and up of the first record."""
        return oxts_poses(self._records)

    @cached_property
    def _records(self) -> np.ndarray:
        return np.array([read_oxts(path) for path in self._paths])


def move_imu(rates: np.ndarray, accelerations: np.ndarray, imu_to_body: np.ndarray) -> np.ndarray:
    """Return the rates and accelerations [N, 6] that an IMU at the body's origin would read.

    `rates` and `accelerations` are [N, 3] in the IMU's frame, and `imu_to_body` is [4, 4]. The
    centripetal term is included, but angular acceleration is neglected.
    """
    rotation, translation = imu_to_body[:3, :3], imu_to_body[:3, 3]
    lever = -rotation.T @ translation
    centripetal = np.cross(rates, np.cross(rates, lever))
    return np.hstack([rates @ rotation.T, (accelerations + centripetal) @ rotation.T])
