"""KITTI raw drives: the left colour camera, depth from the LiDAR and poses from the GPS/IMU."""

import functools
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES, read_rgb
from graphkit.formats.kitti import Calibration, oxts_poses, read_oxts, read_scan
from graphkit.formats.left_out import warn_of_other_frames
from graphkit.geometry import BODY_TO_CAMERA, homogeneous, resize_intrinsics
from graphkit.stages.deepv2d.data.readers.recordings import UnusableError, Video
from graphkit.stages.deepv2d.data.readers.rgbd import before_dot, numbering_gaps


def sky_rows(height: int) -> int:
    """Return how many rows are cropped above an image that is then `height` tall: 108 for 192.

    The LiDAR measures nothing there.
    """
    return height * 108 // 192


class KittiVideo(Video):
    """A KITTI raw drive, whose folder lies beside the day's three calibration files.

    Unless `needs_truth` is false, a drive without scans or oxts records raises `UnusableError`.
    """

    layout = "KITTI raw"
    protocol = "kitti"

    @staticmethod
    def recognises(folder: Path) -> bool:
        return (folder / "image_02" / "data").is_dir()

    def __init__(self, folder: Path, needs_truth: bool = True) -> None:
        images = by_frame(list_files(folder / "image_02/data", IMAGE_SUFFIXES), before_dot)
        scans, packets = (
            by_frame(list_files(folder / name, [suffix]), before_dot)
            if (folder / name).is_dir()
            else {}
            for name, suffix in (("velodyne_points/data", ".bin"), ("oxts/data", ".txt"))
        )
        if needs_truth and not (scans and packets):
            lacks = "oxts records" if scans else "scans"
            raise UnusableError(
                folder,
                lacks,
                "Depth and poses come from a synced drive's velodyne_points and oxts.",
            )
        # Some published drives lack a few scans, so such a frame is merely no keyframe.
        super().__init__(folder, list(images.values()), [scans.get(key) for key in images])
        warn_of_other_frames(folder / "image_02/data", self.images)
        self._packets = [packets.get(key) for key in images]
        if missing := [key for key in packets if key not in images]:
            self.problems.append(f"{folder}: the image of frame {name_some(missing)} is missing.")
        if missing := [key for key in images if key not in packets]:
            self.problems.append(f"{folder}: the oxts of frame {name_some(missing)} is missing.")
        self.gaps["a scan"] = len(images.keys() - scans.keys())
        self.warnings += numbering_gaps(folder, list(images))

        day = folder if (folder / "calib_cam_to_cam.txt").exists() else folder.resolve().parent
        cameras = Calibration(day / "calib_cam_to_cam.txt")
        projection = cameras.matrix("P_rect_02", 3, 4)
        self._intrinsics = projection[[0, 1, 0, 1], [0, 1, 2, 2]]
        if self._intrinsics[:2].min() <= 0:
            raise InputError(f"{cameras.path}: P_rect_02 has no positive focal length.")
        to_colour = homogeneous(np.linalg.solve(projection[:, :3], projection))
        to_colour = to_colour @ homogeneous(cameras.matrix("R_rect_00", 3, 3))
        self._from_lidar = to_colour @ Calibration(day / "calib_velo_to_cam.txt").rigid()
        imu_to_lidar = Calibration(day / "calib_imu_to_velo.txt").rigid()
        if np.abs(self._from_lidar - BODY_TO_CAMERA)[:3, :3].max() > 0.15:
            self.problems.append(
                f"{day / 'calib_velo_to_cam.txt'}: the LiDAR would not face the way the camera "
                "does. R and T must take LiDAR points into the camera; restore the day's file."
            )
        self._to_imu = np.linalg.pinv(self._from_lidar @ imu_to_lidar)

    def pose(self, frame: int) -> np.ndarray | None:
        if (packet := self._packets[frame]) is None:
            return None
        return oxts_poses(np.array([self._first_record, read_oxts(packet)]))[1] @ self._to_imu

    @functools.cached_property
    def _first_record(self) -> np.ndarray:
        return read_oxts(next(packet for packet in self._packets if packet))

    def stored_intrinsics(self) -> np.ndarray:
        return self._intrinsics

    @property
    def view_size(self) -> tuple[int, int]:
        height, width = self.stored_size
        return height * height // (height + sky_rows(height)), width

    def cache_key(self) -> tuple[object, ...]:
        return *super().cache_key(), self._intrinsics.tolist(), self._from_lidar.tolist()

    def intrinsics(self, size: tuple[int, int]) -> np.ndarray:
        sky = sky_rows(size[0])
        whole = resize_intrinsics(self._intrinsics, self.stored_size, (size[0] + sky, size[1]))
        return whole - [0, 0, 0, sky]

    def image(self, frame: int, size: tuple[int, int]) -> np.ndarray:
        self.check_size(frame)
        sky = sky_rows(size[0])
        return read_rgb(self.images[frame], (size[0] + sky, size[1]))[sky:]

    def depth(self, frame: int, divisor: float | None) -> np.ndarray:
        return self._project_scan(frame, self._intrinsics, self.stored_size)

    def resized_depth(self, frame: int, divisor: float | None, size: tuple[int, int]) -> np.ndarray:
        # Projected anew, because resizing a sparse map would lose points.
        return self._project_scan(frame, self.intrinsics(size), size)

    def neighbours(self, frame: int, span: range, count: int, spacing: float) -> list[int]:
        """Return up to `count` frames around `frame` in time order, repeating at the span's ends.

        `spacing` is ignored, and frames without a pose are left out.
        """
        offsets = [n for n in range(-(count // 2), count - count // 2 + 1) if n]
        others = [min(max(frame + offset, span[0]), span[-1]) for offset in offsets]
        return [other for other in others if self._packets[other]]

    def _project_scan(
        self, frame: int, intrinsics: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        """Project the frame's LiDAR scan to a depth map of `size` in metres, 0 where unknown.

        `size` is (H, W), and `intrinsics` are fx, fy, cx, cy at that size.
        """
        path = self.depths[frame]
        assert path is not None
        points = (
            read_scan(path, reflectance=False)[:, :3] @ self._from_lidar[:3, :3].T
            + self._from_lidar[:3, 3]
        )
        points = points[points[:, 2] > 0.1]
        pixels = np.rint(points[:, :2] / points[:, 2:] * intrinsics[:2] + intrinsics[2:])
        inside = ((pixels >= 0) & (pixels < size[::-1])).all(axis=1)
        columns, rows = pixels[inside].astype(int).T
        depth = np.full(size, np.inf, np.float32)
        np.minimum.at(depth, (rows, columns), points[inside, 2].astype(np.float32))
        return np.nan_to_num(depth, posinf=0)
