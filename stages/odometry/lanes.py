"""Cutting drives into windows for truncated backpropagation through time.

A lane is one row of the batch. From batch to batch it reads consecutive windows of one segment of a
drive, so that the recurrent state can be carried along it.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphkit import READ_KEY, WRITE_KEY, Dataset, Example
from graphkit.formats.checksums import files_checksum
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.poses import steps_between, to_motions, to_pose_vectors

_CACHE_BYTES = 128 * 2**20
_MIRROR = np.diag([1.0, -1, 1, 1])
# Signs for the columns of `Drive.imu`. Reversing time leaves a second derivative as it is.
_IMU_REVERSED = np.array([-1, -1, -1, 1, 1, 1, 1])
_IMU_MIRRORED = np.array([-1, 1, -1, 1, -1, 1, 1])


@dataclass(frozen=True)
class Layout:
    """The arrangement of a drive into batches, each of `lanes` windows of `window` steps.

    A lane's windows start `stride` steps apart. With `two_way`, the second half of the lanes play
    the drive backwards.
    """

    window: int
    stride: int
    lanes: int = 1
    two_way: bool = False

    @property
    def forward_lanes(self) -> int:
        """The number of lanes that play the drive forwards."""
        return math.ceil(self.lanes / 2) if self.two_way else self.lanes

    @property
    def fewest_frames(self) -> int:
        """The number of frames in the shortest drive that fills one batch."""
        return self.stride * (self.forward_lanes - 1) + self.window + 1

    def batches(self, frames: int) -> int:
        """Return how many whole batches a drive of `frames` frames fills."""
        windows = max(0, (frames - 1 - self.window) // self.stride + 1)
        return windows // self.forward_lanes

    def frame_numbers(self, frames: int, batch: int, lane: int) -> np.ndarray:
        """Return the frame indices [window + 1] of one lane in one batch of a drive of `frames`.

        `frames` is the drive's length, and `batch` and `lane` count from 0 within the drive. Lanes
        from `forward_lanes` on play it backwards, so their indices descend.
        """
        count = self.batches(frames)
        backward, stretch = divmod(lane, self.forward_lanes)
        numbers = self.stride * (stretch * count + batch) + np.arange(self.window + 1)
        end = self.stride * (count * self.forward_lanes - 1) + self.window
        return end - numbers if backward else numbers


class Lanes(Dataset):
    """A data set of windows from drives. The example at `batch * lanes + lane` is one window.

    Each example writes its final state under its own index, and reads that of the window before it.
    """

    def __init__(self, drives: Sequence[Drive], layout: Layout, description: str) -> None:
        self.drives, self.layout, self.description = drives, layout, description
        self._first_batches = np.cumsum([0, *(layout.batches(drive.length) for drive in drives)])
        options = drives[0].options
        frame_bytes = math.prod(options.frame_shape) * np.dtype(options.frame_dtype).itemsize
        #: `frame(drive, index)` is `Drive.frame` with an LRU cache.
        self.frame = lru_cache(_CACHE_BYTES // frame_bytes)(Drive.frame)

    @property
    def batches(self) -> int:
        """The number of batches in one epoch, over all drives."""
        return int(self._first_batches[-1])

    def __len__(self) -> int:
        return self.batches * self.layout.lanes

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices in whole batches, shuffled after epoch 0 has written every state."""
        indices = np.arange(len(self)).reshape(self.batches, -1)
        return (rng.permutation(indices) if epoch else indices).ravel()

    def name(self, index: int) -> str:
        number, batch, lane = self._locate(index)
        drive = self.drives[number]
        numbers = self.layout.frame_numbers(drive.length, batch, lane)
        return f"{drive.name}: window from frame {numbers[0]} to {numbers[-1]}"

    def content_checksum(self) -> int:
        """Return a checksum of the frames, poses and IMU of the drives that are not synthetic."""
        recorded = [drive for drive in self.drives if drive.frame_files()]
        checksum = files_checksum([file for drive in recorded for file in drive.frame_files()])
        for drive in recorded:
            numbers = np.append(
                drive.poses if drive.has_poses else [], drive.imu if drive.has_imu else []
            )
            # Round to thousandths, since the last bits may differ between machines.
            checksum = zlib.crc32(np.rint(numbers * 1000).astype(np.int64).tobytes(), checksum)
        return checksum

    def example(self, index: int, rng: np.random.Generator) -> Example:
        number, batch, lane = self._locate(index)
        drive = self.drives[number]
        numbers = self.layout.frame_numbers(drive.length, batch, lane)
        backward = lane >= self.layout.forward_lanes
        mirrored = backward and not drive.options.is_camera
        frames = np.stack([self.frame(drive, int(n)) for n in numbers])
        poses = drive.poses[numbers]
        if mirrored:
            frames, poses = frames[:, :, ::-1], _MIRROR @ poses @ _MIRROR
        vectors = to_pose_vectors(poses).astype(np.float32)
        example = {
            "frames": frames,
            "motions": to_motions(steps_between(poses)).astype(np.float32),
            "poses": vectors[1:],
            "start_pose": vectors[0],
            "sequence": np.float32(number),
            READ_KEY: self._predecessor(index, batch, lane, self.layout.batches(drive.length)),
            WRITE_KEY: index,
        }
        if drive.has_imu:
            imu = drive.imu[numbers[1:]] * _IMU_REVERSED if backward else drive.imu[numbers[:-1]]
            imu = (imu * _IMU_MIRRORED if mirrored else imu).astype(np.float32)
            example |= {"imu": imu[:, :6], "dt": imu[:, 6]}
        return example

    def _locate(self, index: int) -> tuple[int, int, int]:
        """Return an example's drive index, its batch within that drive, and its lane."""
        batch, lane = divmod(int(index), self.layout.lanes)
        number = int(np.searchsorted(self._first_batches, batch, side="right")) - 1
        return number, batch - int(self._first_batches[number]), lane

    def _predecessor(self, index: int, batch: int, lane: int, batches: int) -> int:
        """Return the index of the example whose state example `index` starts from, or -1 if none.

        `batch` and `lane` come from `_locate`, and `batches` is the number of batches in the drive.
        """
        if batch:
            return index - self.layout.lanes
        if lane % self.layout.forward_lanes:
            return index - 1 + (batches - 1) * self.layout.lanes
        return -1
