"""Telling which tool's format a path given as `--intrinsics` or `--poses` has."""

from pathlib import Path

from graphkit import InputError
from graphkit.stages.deepv2d.data.readers.colmap import ColmapModel, find_model
from graphkit.stages.deepv2d.data.readers.phone_capture import ODOMETRY, PhoneCapture, is_odometry
from graphkit.stages.deepv2d.data.readers.transforms import Transforms

_TRANSFORMS = "transforms.json"


def open_camera_file(path: Path) -> ColmapModel | Transforms | PhoneCapture | None:
    """Return the reader for a file or folder, or None for a file that may hold plain numbers.

    In a folder, a COLMAP model comes before a transforms.json, and that before an odometry.csv.
    """
    if model := find_model(path):
        return model
    if not path.is_dir():
        if path.suffix.lower() == ".json":
            return Transforms(path)
        return PhoneCapture(path) if is_odometry(path) else None
    if (path / _TRANSFORMS).is_file():
        return Transforms(path / _TRANSFORMS)
    if (path / ODOMETRY).is_file():
        return PhoneCapture(path / ODOMETRY)
    raise InputError(
        f"The folder {path} holds no COLMAP model, {_TRANSFORMS} or {ODOMETRY}. Name the file."
    )
