"""Drives on disk: KITTI odometry sequences, KITTI raw drives, and bare folders of frames."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.errors import name_some
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.images import IMAGE_SUFFIXES, image_size, read_rgb
from graphkit.formats.kitti import Calibration, read_scan
from graphkit.formats.left_out import warn_of_left_out, warn_of_other_frames
from graphkit.formats.trajectories import read_poses
from graphkit.geometry import BODY_TO_CAMERA, homogeneous, is_rotation, resize_intrinsics
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.numbering import FrameFiles
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.oxts import Oxts
from graphkit.stages.odometry.poses import change_frame, from_first
from graphkit.stages.odometry.time_files import read_seconds

#: The raw drive that each odometry sequence was cut from: day, number and first frame.
RAW_DRIVES = {
    "00": ("2011_10_03", 27, 0),
    "01": ("2011_10_03", 42, 0),
    "02": ("2011_10_03", 34, 0),
    "04": ("2011_09_30", 16, 0),
    "05": ("2011_09_30", 18, 0),
    "06": ("2011_09_30", 20, 0),
    "07": ("2011_09_30", 27, 0),
    "08": ("2011_09_30", 28, 1100),
    "09": ("2011_09_30", 33, 0),
    "10": ("2011_09_30", 34, 0),
}
_SCANS = ("velodyne", "velodyne_points/data")
_COLOUR = ("image_2", "image_02/data")
_GREY = ("image_0", "image_00/data")
_DEEPEST = 3  # levels of folders, as in root/dataset/sequences/NN
_IMU_CALIBRATION = "calib_imu_to_velo.txt"


class FrameFolder(Drive):
    """A drive of scans or images without poses or an IMU, which is enough to predict from.

    The files are in `frames`, by default `folder` itself. `part` is as for `FrameFiles`.
    """

    layout = "folder of frames"
    #: The file that says how the LiDAR is mounted, if that was read.
    mounting_source: Path | None = None
    #: The number of poses in the pose file that no frame uses.
    spare_poses = 0
    #: Unlike `has_imu`, this does not depend on whether the model has a filter.
    lacks_imu_files = True

    def __init__(
        self,
        folder: Path,
        options: ModelOptions,
        frames: Path | None = None,
        part: int | None = None,
    ) -> None:
        super().__init__(options)
        self.folder = folder
        self.name = folder.name
        self.files = FrameFiles(frames or folder, _suffixes(options), part)
        warn_of_other_frames(self.files.folder, self.files.listed, of_scans=not options.is_camera)
        reason = "The frames there are numbered, and these names are not."
        warn_of_left_out(self.files.folder, self.files.unnumbered, "file", reason)
        if part:
            self.name += f"_from_{self.files.first}"
        self.length = len(self.files.paths)
        if self.length < 2:
            raise InputError(f"{self.files.folder} has one frame. Motion takes at least two.")

    def frame_files(self) -> Sequence[Path]:
        return self.files.paths

    def scan(self, index: int) -> np.ndarray:
        points = read_scan(self.files.paths[index])
        if not len(points):
            raise InputError(f"{self.files.paths[index]} has no points. Restore the file.")
        return points

    def image(self, index: int, size: tuple[int, int]) -> np.ndarray:
        return read_rgb(self.files.paths[index], size)

    def _load_poses(self) -> np.ndarray:
        raise InputError(f"{self.folder} has no true poses.")

    def _load_imu(self) -> np.ndarray:
        raise InputError(f"{self.folder} has no IMU files.")


class _CalibratedDrive(FrameFolder):
    """The base of both KITTI layouts. A subclass calls `_mount_imu` if it has IMU records."""

    _oxts: Oxts
    _imu_to_body: np.ndarray
    _projection: np.ndarray | None = None

    def __init__(self, folder: Path, options: ModelOptions, part: int | None = None) -> None:
        super().__init__(folder, options, _frame_folder(folder, options), part)
        self._is_colour = self.files.folder in [folder / name for name in _COLOUR]

    def intrinsics(self, size: tuple[int, int]) -> np.ndarray | None:
        if self._projection is None:
            return None
        stored = self._projection[[0, 1, 0, 1], [0, 1, 2, 2]]
        fx, fy, cx, cy = resize_intrinsics(stored, image_size(self.files.paths[0]), size)
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    def _load_imu(self) -> np.ndarray:
        return self._oxts.imu(self._imu_to_body)

    def _mount_camera(self, calibration: Calibration, key: str) -> None:
        """Read the projection matrix `key`, and put the body frame's origin at that camera.

        `key` names a 3x4 entry of `calibration`. Raise InputError unless its focal lengths are
        positive.
        """
        self._projection = calibration.matrix(key, 3, 4)
        if min(self._projection[0, 0], self._projection[1, 1]) <= 0:
            raise InputError(f"{calibration.path}: the focal lengths in '{key}' must be positive.")
        self.to_camera = BODY_TO_CAMERA.copy()
        self.to_camera[0, 3] = -self._projection[0, 3] / self._projection[0, 0]

    def _mount_imu(self, oxts: Oxts, lidar_to_camera: np.ndarray, calibration: Path) -> None:
        """Attach IMU records. `calibration` is the file with the transform from IMU to LiDAR.

        `lidar_to_camera` is the 4x4 transform from the LiDAR's frame to the camera's.
        """
        imu_to_lidar = _check_rotation(Calibration(calibration).rigid(), calibration, "R")
        self._oxts = oxts
        self._imu_to_body = np.linalg.inv(self.to_camera) @ lidar_to_camera @ imu_to_lidar
        self.has_imu = self.options.filter


class OdometrySequence(_CalibratedDrive):
    """A KITTI odometry sequence, `sequences/NN`.

    Its poses are in `poses/NN.txt`. Its IMU records are in its own `oxts` folder or in the matching
    raw drive, which is looked for under `raw_root`, or else under the data set's root.
    """

    layout = "KITTI odometry"

    def __init__(self, folder: Path, options: ModelOptions, raw_root: Path | None) -> None:
        super().__init__(folder, options)
        calibration = Calibration(folder / "calib.txt")
        imu_files = self._find_imu_files(raw_root)
        self.lacks_imu_files = imu_files is None
        imu_files = imu_files if options.filter else None
        if options.is_camera:
            self._mount_camera(calibration, "P2" if self._is_colour else "P0")
        if imu_files or not options.is_camera:
            self.mounting_source = calibration.path
            lidar_to_camera = homogeneous(calibration.matrix("Tr", 3, 4))
            _check_rotation(lidar_to_camera, calibration.path, "Tr")
            if not options.is_camera:
                self.to_camera = lidar_to_camera
            if imu_files:
                records, offset, mounting = imu_files
                oxts = Oxts(records, offset + self.files.first, self.length)
                self._mount_imu(oxts, lidar_to_camera, mounting)
        if (times := folder / "times.txt").exists():
            self.files.rows(read_seconds(times), times, "times")
        self.pose_source = pose_file(folder)
        if self.pose_source.exists():
            self._read_poses(self.pose_source)

    def _load_poses(self) -> np.ndarray:
        return change_frame(self._camera_poses, np.linalg.inv(self.to_camera))

    def _read_poses(self, path: Path) -> None:
        """Read and keep the true poses. Raise InputError unless there is a KITTI pose per frame."""
        _, poses, times, frames = read_poses(path)
        if times is not None:
            raise InputError(
                f"{path} is in TUM's format. A drive needs KITTI's: one line of 12 numbers for "
                "each frame."
            )
        if frames is None:
            frames = np.arange(len(poses))
        if frames[-1] - frames[0] >= len(frames) or (frames[0] and len(frames) != self.length):
            raise InputError(f"{path} leaves frames out. Give one pose for every frame.")
        self._camera_poses = self.files.rows(poses, path, "poses")
        self.spare_poses = len(poses) - self.length
        self.has_poses = True

    def _find_imu_files(self, raw_root: Path | None) -> tuple[Path, int, Path] | None:
        """Return the `oxts` folder, the number of frame 0's record, and the IMU's calibration file.

        Returns None if no records are found.
        """
        assert self.folder
        if (self.folder / "oxts").is_dir():
            return self.folder / "oxts", 0, self.folder / _IMU_CALIBRATION
        if self.name not in RAW_DRIVES:
            return None
        if raw_root and self.options.filter and not raw_root.is_dir():
            raise InputError(
                f"data.raw_root: {raw_root} is not a folder. Give the root of the raw drives."
            )
        day, number, offset = RAW_DRIVES[self.name]
        root = self.folder.parent.parent
        for place in [raw_root] if raw_root else [root, root / "raw"]:
            records = place / day / f"{day}_drive_{number:04d}_sync" / "oxts"
            if records.is_dir():
                return records, offset, place / day / _IMU_CALIBRATION
        return None


class RawDrive(_CalibratedDrive):
    """A KITTI raw drive, `DAY/DAY_drive_NNNN_sync`, whose poses come from its OXTS records.

    The calibration is the day's. `part` is as for `FrameFiles`.
    """

    layout = "KITTI raw"

    def __init__(self, folder: Path, options: ModelOptions, part: int = 0) -> None:
        super().__init__(folder, options, part)
        day = folder.parent
        cameras = Calibration(day / "calib_cam_to_cam.txt")
        self.mounting_source = day / "calib_velo_to_cam.txt"
        rectify = _check_rotation(
            homogeneous(cameras.matrix("R_rect_00", 3, 3)), cameras.path, "R_rect_00"
        )
        mounting = _check_rotation(
            Calibration(self.mounting_source).rigid(), self.mounting_source, "R"
        )
        if options.is_camera:
            self._mount_camera(cameras, "P_rect_02" if self._is_colour else "P_rect_00")
        else:
            self.to_camera = rectify @ mounting
        self.pose_source = folder / "oxts"
        if self.pose_source.is_dir():
            oxts = Oxts(self.pose_source, self.files.first, self.length)
            self._mount_imu(oxts, rectify @ mounting, day / _IMU_CALIBRATION)
            self.has_poses, self.lacks_imu_files = True, False

    def _load_poses(self) -> np.ndarray:
        return change_frame(from_first(self._oxts.poses()), self._imu_to_body)


def find_drives(path: Path) -> list[Path]:
    """Return the folder of the drive at `path`, or those of all drives below it.

    A bare folder of scans or images also counts. Raises InputError if there is no drive.
    """
    if not path.is_dir():
        state = "is not a folder" if path.exists() else "does not exist"
        raise InputError(f"{path} {state}. Give the folder of a KITTI sequence, drive or data set.")
    # Calibration and poses lie above a drive, so its path must show its parents.
    path = path.resolve() if ".." in path.parts else path.absolute()
    level = [path]
    for depth in range(_DEEPEST + 1):
        if drives := [folder for folder in level if _is_drive(folder)]:
            others = [folder for folder in level if folder not in drives]
            reason = "Only the drives nearest to that folder are read. Give the others' folder too."
            warn_of_left_out(path, _drives_below(others, _DEEPEST + 1 - depth), "drive", reason)
            return drives
        level = [below for folder in level for below in list_folders(folder)]
    if list_files(path, (".bin", *IMAGE_SUFFIXES)):
        return [path]
    raise InputError(
        f"{path} holds no drive. Expected KITTI odometry (sequences/NN with velodyne, image_2 or "
        "image_0, beside poses/NN.txt) or KITTI raw (DAY/DRIVE with velodyne_points or image_02)."
    )


def _drives_below(folders: Sequence[Path], levels: int) -> list[Path]:
    """Return the drives up to `levels` below `folders`, passing over what cannot be listed."""
    drives = []
    for folder in folders if levels else ():
        with suppress(InputError, OSError):
            for inner in list_folders(folder):
                drives += [inner] if _is_drive(inner) else _drives_below([inner], levels - 1)
    return drives


def open_drive(folder: Path, options: ModelOptions, raw_root: Path | None) -> FrameFolder:
    """Open a folder that `find_drives` returned. A raw drive is read up to its first missing frame.

    `raw_root` is where to look for an odometry sequence's IMU records.
    """
    if _is_raw(folder):
        return RawDrive(folder, options)
    if _is_drive(folder):
        return OdometrySequence(folder, options, raw_root)
    return FrameFolder(folder, options)


def open_all(
    folders: Sequence[Path], options: ModelOptions, raw_root: Path | None
) -> list[FrameFolder]:
    """Open the drives in `folders`, skipping with a warning those that lack the model's sensor.

    If all lack it, raise InputError. A raw drive with missing frames is split into several drives
    at the gaps. `raw_root` is as for `open_drive`.
    """
    lacking = [folder for folder in folders if not has_frames(folder, options.is_camera)]
    if 0 < len(lacking) < len(folders):
        warn(
            f"Skipped {len(lacking)} of {len(folders)} drives, which have no "
            f"{'camera images' if options.is_camera else 'scans'}: "
            f"{name_some(f.name for f in lacking)}. "
            "model.sensor chooses the sensor."
        )
        folders = [folder for folder in folders if folder not in lacking]
    drives: list[FrameFolder] = []
    for folder in folders:
        parts: list[int] = []
        if _is_raw(folder):
            files = FrameFiles(_frame_folder(folder, options), _suffixes(options), 0)
            if files.missing:
                parts = [n for n, run in enumerate(files.parts) if len(run) > 1]
        if parts:
            warn(
                f"Skipped {files.missing} frames that {files.folder} lacks. "
                f"The drive is read in {len(parts)} parts."
            )
            lone = [run[0][1] for run in files.parts if len(run) == 1]
            warn_of_left_out(files.folder, lone, "frame", "Each lies alone between two gaps.")
            drives += [RawDrive(folder, options, part) for part in parts]
        else:
            drives.append(open_drive(folder, options, raw_root))
    return drives


def has_frames(folder: Path, of_camera: bool) -> bool:
    """Return whether a drive's folder has camera images (if `of_camera`) or else LiDAR scans."""
    names, suffixes = (_COLOUR + _GREY, IMAGE_SUFFIXES) if of_camera else (_SCANS, (".bin",))
    return bool(list_files(_first_present(folder, names) or folder, suffixes))


def pose_file(sequence: Path) -> Path:
    """Return the path of an odometry sequence's true poses. The file may not exist."""
    own = sequence / "poses.txt"
    return own if own.exists() else sequence.parent.parent / "poses" / f"{sequence.name}.txt"


def has_truth(folder: Path) -> bool:
    """Return whether the drive in `folder` has true poses, without opening it."""
    if _is_raw(folder):
        return (folder / "oxts").is_dir()
    return _is_drive(folder) and pose_file(folder).exists()


def _is_drive(folder: Path) -> bool:
    """Return whether `folder` has a subfolder of frames in either of KITTI's layouts."""
    return _first_present(folder, _SCANS + _COLOUR + _GREY) is not None


def _is_raw(folder: Path) -> bool:
    """Return whether `folder` has a subfolder of frames as KITTI raw names them."""
    return _first_present(folder, [names[1] for names in (_SCANS, _COLOUR, _GREY)]) is not None


def _first_present(folder: Path, names: Sequence[str]) -> Path | None:
    """Return the first of the subfolders `names` that exists in `folder`, or None."""
    return next((folder / name for name in names if (folder / name).is_dir()), None)


def _frame_folder(folder: Path, options: ModelOptions) -> Path:
    """Return the drive's subfolder of frames for the model's sensor, or raise InputError."""
    cameras = _GREY + _COLOUR if options.grey else _COLOUR + _GREY
    if found := _first_present(folder, cameras if options.is_camera else _SCANS):
        return found
    wanted, other = ("camera images", "lidar") if options.is_camera else ("LiDAR scans", "camera")
    raise InputError(
        f"{folder} has no {wanted}, which this model reads. Add them, or use a model trained "
        f"with --set model.sensor={other}."
    )


def _suffixes(options: ModelOptions) -> tuple[str, ...]:
    """Return the file suffixes of frames from the model's sensor."""
    return IMAGE_SUFFIXES if options.is_camera else (".bin",)


def _check_rotation(transform: np.ndarray, source: Path, key: str) -> np.ndarray:
    """Return `transform` [4, 4], or raise InputError if its upper left 3x3 is not a rotation.

    The message names the entry `key` of the file `source`.
    """
    if not is_rotation(transform[:3, :3]):
        raise InputError(f"{source}: '{key}' holds no rotation. Write the matrix row by row.")
    return transform
