"""RGB-D recordings: TUM, 7-Scenes, ScanNet exports and the plain folder."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.formats.files import list_files, natural_key
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.left_out import (
    ANY_PICTURE,
    files_besides,
    warn_of_left_out,
    warn_of_other_frames,
)
from graphkit.formats.text import read_lines
from graphkit.formats.trajectories import nearest_times, read_tum
from graphkit.geometry import resize_intrinsics
from graphkit.stages.deepv2d.data.readers.calibration import read_lens, read_pose
from graphkit.stages.deepv2d.data.readers.recordings import UnusableError, Video
from graphkit.stages.deepv2d.data.readers.trajectories import MAX_OFFSET, read_camera_poses

_DEPTH_SUFFIXES = (".png", ".pgm", ".tif", ".tiff", ".npy")
_INTRINSICS_FILES = ("intrinsics.txt", "camera-intrinsics.txt")
_TUM_INTRINSICS = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3),
    "freiburg2": (520.9, 521.0, 325.1, 249.7),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
}
_VGA = (480, 640)
#: 7-Scenes gives its depth camera's intrinsics. The colour camera beside it sees a little more.
_KINECT_DEPTH, _KINECT_COLOUR = (585.0, 585.0, 320.0, 240.0), (525.0, 525.0, 320.0, 240.0)
_SCANNET_SIZES = ((968, 1296), _VGA)
_RESIZED = "The frames are not of the size that the intrinsics are for, so those are scaled to fit."


def find_intrinsics(*folders: Path) -> Path | None:
    """Return the first intrinsics.txt or camera-intrinsics.txt in `folders`, or None."""
    files = (file for folder in folders for file in list_files(folder, [".txt"]))
    return next((file for file in files if file.name.lower() in _INTRINSICS_FILES), None)


def is_kinect_depth_camera(file: Path | None) -> bool:
    """Return whether `file` is None or holds the intrinsics of 7-Scenes' depth camera.

    3DMatch's copy of the data has these in camera-intrinsics.txt. Any other file is the user's.
    """
    if file is None or file.name.lower() != _INTRINSICS_FILES[1]:
        return file is None
    lens = read_lens(file)
    return tuple(lens.intrinsics) == _KINECT_DEPTH and not lens.distorts


def kinect_colour_intrinsics(size: tuple[int, int]) -> np.ndarray:
    """Return fx, fy, cx, cy of 7-Scenes' colour camera, for frames of `size` (H, W)."""
    return _from_vga(np.array(_KINECT_COLOUR), size)


def _from_vga(intrinsics: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scale `intrinsics` from 480x640 to `size` (H, W) if that is 4:3, or else leave them.

    Frames of another shape were cropped, in a way that only the user knows.
    """
    return resize_intrinsics(intrinsics, _VGA, size) if size[0] * 4 == size[1] * 3 else intrinsics


class TumVideo(Video):
    """A TUM RGB-D recording: rgb.txt, depth.txt and groundtruth.txt, matched by timestamp."""

    layout = "TUM RGB-D"
    depth_divisor = 5000.0

    @staticmethod
    def recognises(folder: Path) -> bool:
        return (folder / "rgb.txt").is_file()

    def __init__(self, folder: Path) -> None:
        if not (folder / "groundtruth.txt").is_file():
            raise UnusableError(
                folder,
                "groundtruth.txt",
                "Without true poses it serves only `graphkit predict --sequence`.",
            )
        times, images = _timed_files(folder / "rgb.txt")
        depth_times, depths = _timed_files(folder / "depth.txt")
        pose_times, poses = read_tum(folder / "groundtruth.txt")
        depth_of, pose_of = (
            nearest_times(depth_times, times, MAX_OFFSET),
            nearest_times(pose_times, times, MAX_OFFSET),
        )
        posed = np.flatnonzero(pose_of >= 0)
        if not len(posed):
            raise InputError(f"{folder}: no time in rgb.txt is near one in groundtruth.txt.")
        own_depths = [depths[i] if i >= 0 else None for i in depth_of[posed]]
        super().__init__(folder, [images[i] for i in posed], own_depths)
        self._poses = poses[pose_of[posed]]
        self.gaps.update({"a pose": len(times) - len(posed), "depth": own_depths.count(None)})
        unlisted = files_besides(images[0].parent, ANY_PICTURE, [*images, *depths])
        warn_of_left_out(images[0].parent, unlisted, "picture", "rgb.txt does not list them.")
        if missing := [str(path) for path in (*images, *depths) if not path.exists()]:
            self.problems.append(
                f"{name_some(missing, 3)} is listed but missing. Restore it or remove its line."
            )
        known = [
            values for name, values in _TUM_INTRINSICS.items() if name in str(folder.resolve())
        ]
        self._is_published = not (file := find_intrinsics(folder))
        if file:
            self._intrinsics = self._keep_lens(read_lens(file), file)
        elif known:
            self._intrinsics = np.array(known[0])
        else:
            raise InputError(
                f"{folder}: its name does not tell the camera (freiburg1, 2 or 3). "
                "Add intrinsics.txt with 'fx fy cx cy'."
            )

    def pose(self, frame: int) -> np.ndarray:
        return self._poses[frame]

    def stored_intrinsics(self) -> np.ndarray:
        return (
            _from_vga(self._intrinsics, self.stored_size)
            if self._is_published
            else self._intrinsics
        )

    def calibration_note(self) -> str | None:
        return None if np.array_equal(self.stored_intrinsics(), self._intrinsics) else _RESIZED


class _FilePerFrameVideo(Video):
    """A recording with an image, a depth map and a pose file for each frame, named alike.

    `kinds` maps "image", "depth" and "pose", in that order, to their files.
    """

    def __init__(self, folder: Path, kinds: dict[str, list[Path]], intrinsics: np.ndarray) -> None:
        tables = {kind: by_frame(files, before_dot) for kind, files in kinds.items()}
        keys = sorted(set().union(*tables.values()), key=natural_key)
        whole = [key for key in keys if all(key in table for table in tables.values())]
        images, depths, self._pose_files = ([table[k] for k in whole] for table in tables.values())
        super().__init__(folder, images, depths)
        self._intrinsics = intrinsics
        for kind, table in tables.items():
            if lacking := [key for key in keys if key not in table]:
                self.problems.append(
                    f"{folder}: the {kind} of {name_some(lacking, 3)} is missing. "
                    "Restore it, or remove the frame's other files."
                )
        self.warnings += numbering_gaps(folder, keys)

    def pose(self, frame: int) -> np.ndarray | None:
        return _cached_pose(self, frame)

    def read_pose(self, frame: int) -> np.ndarray | None:
        return read_pose(self._pose_files[frame])

    def stored_intrinsics(self) -> np.ndarray:
        return self._intrinsics


#: Choosing one clip's frames asks for dozens of poses, mostly the same as for the clips around it.
_cached_pose = functools.lru_cache(2**16)(_FilePerFrameVideo.read_pose)


class SevenScenesVideo(_FilePerFrameVideo):
    """A 7-Scenes sequence: frame-N.color.png, frame-N.depth.png and frame-N.pose.txt."""

    layout = "7-Scenes"

    @staticmethod
    def recognises(folder: Path) -> bool:
        return bool(list_files(folder, [".pose.txt"]))

    def __init__(self, folder: Path) -> None:
        kinds = {
            "image": list_files(folder, [f".color{suffix}" for suffix in IMAGE_SUFFIXES]),
            "depth": list_files(folder, [".depth.png"]),
            "pose": list_files(folder, [".pose.txt"]),
        }
        file = find_intrinsics(folder, folder.resolve().parent)
        self._is_kinect = is_kinect_depth_camera(file)
        intrinsics = self._keep_lens(read_lens(file), file) if file else np.array(_KINECT_DEPTH)
        super().__init__(folder, kinds, intrinsics)

    def stored_intrinsics(self) -> np.ndarray:
        return kinect_colour_intrinsics(self.stored_size) if self._is_kinect else self._intrinsics

    def cache_key(self) -> tuple[object, ...]:
        return *super().cache_key(), self._is_kinect

    def depth(self, frame: int, divisor: float | None) -> np.ndarray:
        """Read depth in metres, rescaled to the colour camera's wider view, with 0 at the border.

        The offset between the two cameras is ignored. With a user's intrinsics, nothing is
        rescaled. The result is [H, W]. `divisor` is the stored value of one metre, or None for the
        default.
        """
        depth = super().depth(frame, divisor)
        if not self._is_kinect:
            return depth
        zoom, padded = _KINECT_DEPTH[0] / _KINECT_COLOUR[0], np.pad(depth, (0, 1))
        cells = [
            np.rint((np.arange(side) - side / 2) * zoom + side / 2).astype(int)
            for side in depth.shape
        ]
        rows, columns = (c.clip(-1, side) for c, side in zip(cells, depth.shape, strict=True))
        return padded.take(rows, 0).take(columns, 1)

    def calibration_note(self) -> str | None:
        if not self._is_kinect:
            return None
        return (
            "7-Scenes' focal length of 585 is its depth camera's, so colour is read with 525, and "
            "depth is moved into that view. An intrinsics.txt is taken as it is."
        )


class ScanNetVideo(_FilePerFrameVideo):
    """A ScanNet export: the folders color, depth, pose and intrinsic."""

    layout = "ScanNet"

    @staticmethod
    def recognises(folder: Path) -> bool:
        return (folder / "color").is_dir() and (folder / "pose").is_dir()

    def __init__(self, folder: Path) -> None:
        kinds = {
            "image": list_files(folder / "color", IMAGE_SUFFIXES),
            "depth": list_files(folder / "depth", _DEPTH_SUFFIXES),
            "pose": list_files(folder / "pose", [".txt"]),
        }
        warn_of_other_frames(folder / "color", kinds["image"])
        # The second is where scannet_frames_25k has it.
        files = [folder / "intrinsic/intrinsic_color.txt", folder / "intrinsics_color.txt"]
        file = next((file for file in files if file.is_file()), find_intrinsics(folder) or files[0])
        super().__init__(folder, kinds, self._keep_lens(read_lens(file), file))

    def stored_intrinsics(self) -> np.ndarray:
        """Return fx, fy, cx, cy, scaled if an exporter shrank the frames but not the intrinsics."""
        for size in (self.stored_size, *_SCANNET_SIZES):
            if np.abs(self._intrinsics[2:] / size[::-1] - 0.5).max() < 0.04:
                is_resized = (
                    size != self.stored_size
                    and abs(self.stored_size[1] / self.stored_size[0] - 4 / 3) < 0.1
                )
                return (
                    resize_intrinsics(self._intrinsics, size, self.stored_size)
                    if is_resized
                    else self._intrinsics
                )
        return self._intrinsics

    def calibration_note(self) -> str | None:
        return None if self.stored_intrinsics() is self._intrinsics else _RESIZED


class PlainVideo(Video):
    """A recording in the plain layout: images/, depth/, poses.txt and intrinsics.txt."""

    layout = "plain folder"

    @staticmethod
    def recognises(folder: Path) -> bool:
        return (folder / "images").is_dir()

    def __init__(self, folder: Path) -> None:
        images = by_frame(list_files(folder / "images", IMAGE_SUFFIXES))
        has_depth = (folder / "depth").is_dir()
        depths = by_frame(list_files(folder / "depth", _DEPTH_SUFFIXES)) if has_depth else {}
        super().__init__(folder, list(images.values()), [depths.get(key) for key in images])
        warn_of_other_frames(folder / "images", self.images)
        self.gaps["depth"] = len(images.keys() - depths.keys()) if has_depth else 0
        self._intrinsics = self._read_own_intrinsics()
        self._poses = [None if np.isnan(pose).any() else pose for pose in self._read_poses()]
        if strays := [path.name for key, path in depths.items() if key not in images]:
            self.warnings.append(f"{folder / 'depth'}: no image is named like {name_some(strays)}.")

    def pose(self, frame: int) -> np.ndarray | None:
        return self._poses[frame]

    def stored_intrinsics(self) -> np.ndarray:
        return self._intrinsics

    def _read_own_intrinsics(self) -> np.ndarray:
        """Read fx, fy, cx, cy from the file in the folder or in the one above."""
        folder = self.folder
        file = find_intrinsics(folder, folder.resolve().parent) or folder / "intrinsics.txt"
        return self._keep_lens(read_lens(file), file)

    def _read_poses(self) -> np.ndarray:
        """Read each image's camera-to-world pose [F, 4, 4], which is NaN where it is unknown."""
        poses = read_camera_poses(self.folder / "poses.txt", allow_lost=True).poses
        if len(poses) != len(self.images):
            raise InputError(
                f"{self.folder / 'poses.txt'} has {len(poses)} poses for {len(self.images)} "
                "images. Give one line per image, or restore what is missing."
            )
        return poses


def numbering_gaps(folder: Path, names: Sequence[str]) -> list[str]:
    """Return one warning if the evenly numbered frame `names` skip a few numbers, or else none."""
    numbers = [int(digits[-1]) for name in names if (digits := re.findall(r"[0-9]{1,9}", name))]
    steps = np.diff(numbers)
    if len(steps) < 3 or len(numbers) != len(names):
        return []
    before = [names[i] for i in np.flatnonzero(steps > np.median(steps)).tolist()]
    if not before or len(before) > len(steps) // 4 + 1:
        return []
    return [f"{folder}: a frame seems to be missing after {name_some(before, 3)}."]


def before_dot(file: Path) -> str:
    """Return a file's name up to its first dot: "frame-7" for frame-7.color.png."""
    return file.name.partition(".")[0]


def _timed_files(path: Path) -> tuple[np.ndarray, list[Path]]:
    """Read a TUM list such as rgb.txt, and return its times in seconds and its files, by time."""
    rows = []
    for line in read_lines(path):
        if not (
            match := re.fullmatch(r"(\S+?)(?:\s*[,;]\s*|\s+)([^\d\s].*|\d.*[/\\].*)", line.text)
        ):
            raise line.error("expected a timestamp and then a file's path.")
        name = match[2].strip('"').replace("\\", "/")
        rows.append((line.numbers(1, [match[1]])[0], path.parent / name))
    rows = sorted(set(rows))
    return np.array([time for time, _ in rows]), [file for _, file in rows]
