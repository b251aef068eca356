"""Telling which tool's format a path given as `--intrinsics` or `--poses` has."""

from pathlib import Path

from graphkit import InputError
from graphkit.stages.deepv2d.data.readers.colmap import ColmapModel, find_model
from graphkit.stages.deepv2d.data.readers.phone_capture import ODOMETRY, PhoneCapture, is_odometry
from graphkit.stages.deepv2d.data.readers.transforms import Transforms

_TRANSFORMS = "transforms.json"


def open_camera_file(path: Path) -> ColmapModel | Transforms | PhoneCapture | None:
    """Return the reader for a file or folder, or None for a file that may hold plain numbers."""
    if model := find_model(path):
        return model
    file = find_camera_file(path) if path.is_dir() else path
    if file is None:
        raise InputError(
            f"The folder {path} holds no COLMAP model, {_TRANSFORMS} or {ODOMETRY}. Name the file."
        )
    if file.suffix.lower() == ".json":
        return Transforms(file)
    return PhoneCapture(file) if is_odometry(file) else None


def find_camera_file(folder: Path) -> Path | None:
    """Return the first there is of `folder`'s COLMAP model, transforms.json and odometry.csv."""
    if model := find_model(folder):
        return model.cameras
    files = folder / _TRANSFORMS, folder / ODOMETRY
    return next((file for file in files if file.is_file()), None)
