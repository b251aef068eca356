"""One continuous recording, whatever it was read from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from graphkit.geometry import BODY_TO_CAMERA
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.range_image import range_image


class Drive(ABC):
    """A recording of N frames from one sensor, perhaps with true poses and an IMU.

    Scans, poses and IMU samples are in the body frame: x forward, y left, z up.
    """

    name: str
    length: int
    has_poses: bool = False
    has_imu: bool = False
    #: [4, 4] from body coordinates to those of the camera that pose files describe.
    to_camera: np.ndarray = BODY_TO_CAMERA
    #: Where the frames and the poses came from, for messages.
    folder: Path | None = None
    pose_source: Path | None = None

    def __init__(self, options: ModelOptions) -> None:
        self.options = options

    @abstractmethod
    def scan(self, index: int) -> np.ndarray:
        """Return a LiDAR frame's points [points, 4]: x, y, z in metres, and reflectance."""

    @abstractmethod
    def image(self, index: int, size: tuple[int, int]) -> np.ndarray:
        """Return a camera frame as RGB [H, W, 3] uint8, resized to `size` (H, W)."""

    @abstractmethod
    def _load_poses(self) -> np.ndarray:
        """Read the true poses [N, 4, 4], body to world, for `poses` to cache."""

    @abstractmethod
    def _load_imu(self) -> np.ndarray:
        """Read the rates, accelerations and durations [N - 1, 7], for `imu` to cache."""

    @cached_property
    def poses(self) -> np.ndarray:
        """The true poses [N, 4, 4], body to world. Only available if `has_poses`."""
        return self._load_poses()

    @cached_property
    def imu(self) -> np.ndarray:
        """The IMU's values [N - 1, 7] for each step between frames. Only available if `has_imu`.

        The columns are 3 angular rates (rad/s), 3 accelerations with gravity (m/s^2), and the
        step's duration in seconds.
        """
        return self._load_imu()

    def frame_files(self) -> Sequence[Path]:
        """Return each frame's file. A synthetic drive has none."""
        return ()

    def intrinsics(self, size: tuple[int, int]) -> np.ndarray | None:
        """Return the camera matrix [3, 3] for images of `size` (H, W), or None if it is unknown."""
        return None

    def frame(self, index: int) -> np.ndarray:
        """Return the network's input for one frame: a range image or a camera image.

        Its shape is `options.frame_shape`, and its type `options.frame_dtype`.
        """
        if not self.options.is_camera:
            return range_image(self.scan(index), self.options.size, self.options.fill_rows)
        image = self.image(index, self.options.size)
        if self.options.grey:
            return np.asarray(Image.fromarray(image).convert("L"))[..., None]
        return image


class DriveSegment(Drive):
    """The frames from `start` up to `stop` of another drive."""

    def __init__(self, whole: Drive, start: int, stop: int) -> None:
        super().__init__(whole.options)
        self.whole, self.start = whole, start
        self.name = f"{whole.name}, frames {start} to {stop - 1}"
        self.length = stop - start
        self.has_poses, self.has_imu = whole.has_poses, whole.has_imu
        self.to_camera, self.folder = whole.to_camera, whole.folder

    def frame_files(self) -> Sequence[Path]:
        return self.whole.frame_files()[self.start : self.start + self.length]

    def scan(self, index: int) -> np.ndarray:
        return self.whole.scan(self.start + index)

    def image(self, index: int, size: tuple[int, int]) -> np.ndarray:
        return self.whole.image(self.start + index, size)

    def _load_poses(self) -> np.ndarray:
        return self.whole.poses[self.start : self.start + self.length]

    def _load_imu(self) -> np.ndarray:
        return self.whole.imu[self.start : self.start + self.length - 1]


def imu_steps(samples: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Convert IMU samples [N, 6] at `times` [N] seconds to the form of `Drive.imu`, [N - 1, 7].

    Each step gets the mean of the samples at its two ends.
    """
    return np.column_stack([(samples[:-1] + samples[1:]) / 2, np.diff(times)])
