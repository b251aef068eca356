"""Cutting drives into windows so that each row of a batch, a lane, walks along one stretch."""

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
    """`lanes` windows of `window` steps make a batch. With `two_way`, the later half reverse."""

    window: int
    stride: int
    lanes: int = 1
    two_way: bool = False

    @property
    def forward_lanes(self) -> int:
        return math.ceil(self.lanes / 2) if self.two_way else self.lanes

    @property
    def fewest_frames(self) -> int:
        """The shortest drive that fills one batch."""
        return self.stride * (self.forward_lanes - 1) + self.window + 1

    def batches(self, frames: int) -> int:
        windows = max(0, (frames - 1 - self.window) // self.stride + 1)
        return windows // self.forward_lanes

    def frame_numbers(self, frames: int, batch: int, lane: int) -> np.ndarray:
        """[window + 1]: what a lane shows in one batch of a drive."""
        count = self.batches(frames)
        backward, stretch = divmod(lane, self.forward_lanes)
        numbers = self.stride * (stretch * count + batch) + np.arange(self.window + 1)
        end = self.stride * (count * self.forward_lanes - 1) + self.window
        return end - numbers if backward else numbers


class Lanes(Dataset):
    """Example `batch x lanes + lane` is one window. It stores its state under its own index."""

    def __init__(self, drives: Sequence[Drive], layout: Layout, description: str) -> None:
        self.drives, self.layout, self.description = drives, layout, description
        self._first_batches = np.cumsum([0, *(layout.batches(drive.length) for drive in drives)])
        options = drives[0].options
        frame_bytes = math.prod(options.frame_shape) * np.dtype(options.frame_dtype).itemsize
        #: `frame(drive, index)`, remembering the latest few.
        self.frame = lru_cache(_CACHE_BYTES // frame_bytes)(Drive.frame)

    @property
    def batches(self) -> int:
        return int(self._first_batches[-1])

    def __len__(self) -> int:
        return self.batches * self.layout.lanes

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Whole batches: first in order, so that every state gets written, and later shuffled."""
        indices = np.arange(len(self)).reshape(self.batches, -1)
        return (rng.permutation(indices) if epoch else indices).ravel()

    def name(self, index: int) -> str:
        number, batch, lane = self._locate(index)
        drive = self.drives[number]
        numbers = self.layout.frame_numbers(drive.length, batch, lane)
        return f"{drive.name}: window from frame {numbers[0]} to {numbers[-1]}"

    def content_checksum(self) -> int:
        """Synthetic drives follow from the settings alone."""
        recorded = [drive for drive in self.drives if drive.frame_files()]
        checksum = files_checksum([file for drive in recorded for file in drive.frame_files()])
        for drive in recorded:
            numbers = np.append(
                drive.poses if drive.has_poses else [], drive.imu if drive.has_imu else []
            )
            # Whole thousandths, since the last bits may differ between machines.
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
        """The drive's number, the batch within that drive, and the lane."""
        batch, lane = divmod(int(index), self.layout.lanes)
        number = int(np.searchsorted(self._first_batches, batch, side="right")) - 1
        return number, batch - int(self._first_batches[number]), lane

    def _predecessor(self, index: int, batch: int, lane: int, batches: int) -> int:
        """The example whose stride ends where this one starts, or -1."""
        if batch:
            return index - self.layout.lanes
        if lane % self.layout.forward_lanes:
            return index - 1 + (batches - 1) * self.layout.lanes
        return -1
