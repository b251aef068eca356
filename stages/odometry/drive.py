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
    """N frames from one sensor, perhaps with true poses and an IMU. All is in the body frame."""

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
        """[points, 4], for a LiDAR."""

    @abstractmethod
    def picture(self, index: int, size: tuple[int, int]) -> np.ndarray:
        """[H, W, 3] uint8 RGB, for a camera."""

    @abstractmethod
    def _load_poses(self) -> np.ndarray: ...

    @abstractmethod
    def _load_imu(self) -> np.ndarray: ...

    @cached_property
    def poses(self) -> np.ndarray:
        """[N, 4, 4] body to world, if `has_poses`."""
        return self._load_poses()

    @cached_property
    def imu(self) -> np.ndarray:
        """[N - 1, 7] for each step, if `has_imu`: rates, accelerations with gravity, seconds."""
        return self._load_imu()

    def frame_files(self) -> Sequence[Path]:
        """Each frame's file. A synthetic drive has none."""
        return ()

    def intrinsics(self, size: tuple[int, int]) -> np.ndarray | None:
        """The [3, 3] camera matrix for pictures of `size`, where it is known."""
        return None

    def frame(self, index: int) -> np.ndarray:
        """What the network sees: `options.frame_shape` of `options.frame_dtype`."""
        if not self.options.is_camera:
            return range_image(self.scan(index), self.options.size, self.options.fill_rows)
        picture = self.picture(index, self.options.size)
        if self.options.grey:
            return np.asarray(Image.fromarray(picture).convert("L"))[..., None]
        return picture


class Stretch(Drive):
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

    def picture(self, index: int, size: tuple[int, int]) -> np.ndarray:
        return self.whole.picture(self.start + index, size)

    def _load_poses(self) -> np.ndarray:
        return self.whole.poses[self.start : self.start + self.length]

    def _load_imu(self) -> np.ndarray:
        return self.whole.imu[self.start : self.start + self.length - 1]


def imu_steps(samples: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Samples [N, 6] at `times` [N] to `Drive.imu`: each step has the mean of its two ends."""
    return np.column_stack([(samples[:-1] + samples[1:]) / 2, np.diff(times)])
