"""KITTI's object benchmark on disk: finding the files, reading labels and choosing the splits."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.formats.checksums import files_checksum
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame, frame_key
from graphkit.formats.images import IMAGE_SUFFIXES, image_size
from graphkit.formats.kitti import Calibration, read_scan
from graphkit.formats.left_out import warn_of_other_frames
from graphkit.formats.text import Line, read_lines
from graphkit.geometry import homogeneous, is_rotation
from graphkit.stages.rpn.options import ScanOptions
from graphkit.stages.rpn.scans import Camera, Labels, Scans, is_moderate

IMAGE_WIDTH = 1242  # assumed where a scan has no image
SCAN_FOLDERS = ("velodyne", "velodyne_reduced")
TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
DONT_CARE = "DontCare"

_SPELLING = {name.lower(): name for name in (*TYPES, DONT_CARE)}
_TYPE_AND_REST = re.compile(r"""["']?([^\s,;"']*)["']?[\s,;]*(.*)""")
_FOLDER_OR_SUFFIX = re.compile(r"^.*[/\\]|\.(bin|txt|png)$", re.IGNORECASE)


@dataclass(frozen=True)
class ScanFiles:
    """One scan's files. The calibration and label paths are set even if those files are missing."""

    scan: Path
    calibration: Path
    labels: Path
    image: Path | None


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files in `folder` with one of `suffixes`, or [] if there is no such folder.

    Suffixes are lower case and include the dot, as in ".bin". A file's own may be in any case.
    """
    return list_files(folder, suffixes) if folder.is_dir() else []


def scan_key(stem: str) -> str:
    """Return the key that matches a scan's files by stem, ignoring zero padding and case."""
    return frame_key(stem) if stem.isdigit() else stem.lower()


def by_scan(folder: Path, suffix: str) -> dict[str, Path]:
    """Return the files in `folder` with `suffix`, keyed by `scan_key`; {} if it does not exist."""
    return by_frame(files_in(folder, [suffix]), key=scan_key)


def scan_folder(path: Path) -> Path | None:
    """Return the `velodyne` or `velodyne_reduced` folder at or below `path`, or None."""
    parents = (path, path / "training", path / "object" / "training")
    folders = [parent / name for parent in parents for name in SCAN_FOLDERS]
    if path.name in SCAN_FOLDERS:
        folders.append(path)
    return next((folder for folder in folders if folder.is_dir()), None)


class Layout:
    """A folder of scans, with `calib`, `label_2` and `image_2` beside it if there are any."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder.parent if folder.name not in ("", "..") else folder.resolve().parent
        self.calibrations = by_scan(self.root / "calib", ".txt")
        self.labels = by_scan(self.root / "label_2", ".txt")
        # Only the width is read, so it is harmless if an image exists in several formats.
        images = files_in(self.root / "image_2", IMAGE_SUFFIXES)
        self._images = {scan_key(image.stem): image for image in reversed(images)}

    @classmethod
    def find(cls, path: Path) -> "Layout":
        """Return the layout of the data set at `path`, or of the one that a list file is part of.

        Raise InputError if it is not laid out as KITTI is, or has no scans.
        """
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        for place in path.absolute().parents[:2] if path.is_file() else [path]:
            if folder := scan_folder(place):
                if not (layout := cls(folder)).scans:
                    raise InputError(f"{folder} holds no .bin scans. Check the path.")
                warn_of_other_frames(folder, layout.scans.values(), of_scans=True)
                return layout
        raise InputError(
            f"{path} is not laid out as KITTI's object data. Expected training/velodyne/*.bin with "
            "training/calib and training/label_2, or a list of scans in ImageSets beside training."
        )

    @cached_property
    def scans(self) -> dict[str, Path]:
        """The .bin files, keyed by `scan_key`."""
        return by_scan(self.folder, ".bin")

    def files(self, scan: Path) -> ScanFiles:
        """Return the paths of the calibration, labels and image that go with a .bin file."""
        key, text = scan_key(scan.stem), f"{scan.stem}.txt"
        return ScanFiles(
            scan,
            self.calibrations.get(key) or self.root / "calib" / text,
            self.labels.get(key) or self.root / "label_2" / text,
            self._images.get(key),
        )

    def all_files(self) -> list[ScanFiles]:
        """Return the files of every scan in the folder."""
        return [self.files(scan) for scan in self.scans.values()]

    def listed(self, path: Path) -> list[ScanFiles]:
        """Return the files of the scans that the text file at `path` names, one on each line."""
        chosen: dict[str, Path] = {}
        for line in read_lines(path):
            key = scan_key(_FOLDER_OR_SUFFIX.sub("", line.text.strip("\"',;")))
            if key not in self.scans:
                raise line.error(
                    f"{self.folder} has no scan '{line.text[:40]}'. Restore it or remove the line."
                )
            chosen[key] = self.scans[key]
        if not chosen:
            raise InputError(f"{path} names no scan. List one on each line, such as 000123.")
        return [self.files(scan) for scan in chosen.values()]

    def split(self) -> tuple[list[ScanFiles], list[ScanFiles]] | None:
        """Return the training and validation scans that `ImageSets` lists, or None without lists.

        If only one of train.txt and val.txt exists, the other split gets the remaining scans.
        """
        root = self.root.absolute()
        lists = by_scan(root / "ImageSets", ".txt")
        if not lists and root.name == "training":
            lists = by_scan(root.parent / "ImageSets", ".txt")
        train, val = (
            self.listed(lists[name]) if name in lists else [] for name in ("train", "val")
        )
        if not train and not val:
            return None
        named = {*train, *val}
        rest = [files for files in self.all_files() if files not in named]
        return train or rest, val or rest


class KittiScans(Scans):
    """Scans read from files in KITTI's object layout."""

    def __init__(self, files: Sequence[ScanFiles], options: ScanOptions) -> None:
        super().__init__(options)
        self.files = files
        folders = name_some(map(str, dict.fromkeys(each.scan.parent for each in files)), 2)
        noun = "scan" if len(files) == 1 else "scans"
        self.description = f"{len(files)} KITTI {noun} from {folders}"

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return self.files[index].scan.stem

    def labels(self, index: int) -> Labels:
        files = self.files[index]
        return read_labels(files.labels, *read_camera(files))

    def checksum(self) -> int:
        checksum = 0
        for paths in zip(*((f.scan, f.calibration, f.labels) for f in self.files), strict=True):
            checksum = files_checksum(paths, checksum)
        return checksum

    def points(self, index: int) -> np.ndarray:
        return read_points(self.files[index].scan)


def evaluation_files(paths: Sequence[Path]) -> list[ScanFiles]:
    """Return the scans to evaluate on.

    A list file gives the scans that it names. A data set gives its validation split, or all its
    scans if it has none.
    """
    files: list[ScanFiles] = []
    for path in paths:
        layout = Layout.find(path)
        if path.is_file():
            files += layout.listed(path)
        else:
            parts = layout.split()
            files += parts[1] if parts and parts[1] else layout.all_files()
    return files


def read_points(path: Path) -> np.ndarray:
    """Read a .bin scan as x, y, z [N, 3] float32. The network does not use reflectance."""
    return read_scan(path, reflectance=False)[:, :3]


def read_camera(files: ScanFiles) -> tuple[Camera, np.ndarray]:
    """Return a scan's left colour camera, and the 4x4 transform from the LiDAR to the labels.

    The labels are in KITTI's rectified camera frame.
    """
    calibration = Calibration(files.calibration)
    to_camera = np.eye(4)
    for key, columns in (("R0_rect", 3), ("Tr_velo_to_cam", 4)):
        matrix = homogeneous(calibration.matrix(key, 3, columns))
        if not is_rotation(matrix[:3, :3]):
            raise InputError(
                f"{files.calibration}: '{key}' holds no rotation. "
                f"Write the 3x{columns} matrix row by row."
            )
        to_camera = to_camera @ matrix
    width = image_size(files.image)[1] if files.image else IMAGE_WIDTH
    return Camera(calibration.matrix("P2", 3, 4) @ to_camera, width), to_camera


def read_labels(path: Path, camera: Camera, to_camera: np.ndarray) -> Labels:
    """Read a `label_2` file and move its boxes into the LiDAR's frame.

    `camera` and `to_camera` are what `read_camera` returns.
    """
    rows = [_parse_label(line) for line in read_lines(path)]
    types = np.array([name for name, _ in rows], str)
    table = np.array([values for _, values in rows]).reshape(-1, 14)
    real = types != DONT_CARE
    truncation, occlusion, _, _, top, _, bottom, height, width, length, x, y, z, turn = table[
        real
    ].T
    to_lidar = np.linalg.inv(to_camera)
    # The location is the middle of the bottom face, and the camera's y points down.
    centres = np.stack([x, y - height / 2, z], axis=1) @ to_lidar[:3, :3].T + to_lidar[:3, 3]
    heading = to_lidar[:3, :3] @ np.stack([np.cos(turn), np.zeros_like(turn), -np.sin(turn)])
    return Labels(
        camera,
        types[real],
        centres,
        np.stack([length, width, height], axis=1),
        np.arctan2(heading[1], heading[0]),
        is_moderate(bottom - top, occlusion, truncation),
        table[~real, 3:7],
    )


def object_sizes(path: Path) -> list[tuple[Any, ...]]:
    """Return the type, height, width and length in metres of each object in a `label_2` file."""
    rows = map(_parse_label, read_lines(path))
    return [(name, *values[7:10].tolist()) for name, values in rows if name != DONT_CARE]


def _parse_label(line: Line) -> tuple[str, np.ndarray]:
    """Return the type and the 14 numbers of one line of a KITTI label file.

    The numbers are truncation, occlusion, alpha, the 2-D box's left, top, right and bottom in
    pixels, then height, width, length, x, y and z in metres, and the rotation in radians. Position
    and rotation are in the rectified camera frame.
    """
    name, rest = _TYPE_AND_REST.findall(line.text)[0]
    if not name[:1].isalpha():
        raise line.error(
            f"a label starts with a type such as Car, not '{name[:40]}'. Tracking labels need "
            "their first two columns removed, and one file for each scan."
        )
    name = _SPELLING.get(name.lower(), name)
    values = replace(line, text=rest).numbers()
    if len(values) not in (14, 15):  # detectors add a score
        raise line.error(
            f"expected a type and 14 numbers, found {len(values)}: truncation, occlusion, alpha, "
            "left, top, right, bottom, height, width, length, x, y, z, rotation."
        )
    if name != DONT_CARE and (values[7:10] <= 0).any():
        raise line.error(f"height, width and length are {values[7:10]}. They must be positive.")
    return name, values[:14]
