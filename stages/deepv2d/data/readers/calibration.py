"""Intrinsics and poses in text files."""

import re
from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.formats.text import read_numbers, read_text
from graphkit.geometry import homogeneous, is_rotation

_LOST = re.compile(r"^\W*(1\.#)?(inf|nan)", re.IGNORECASE)  # how ScanNet marks lost tracking


def read_intrinsics(path: Path) -> np.ndarray:
    """Read fx, fy, cx, cy in pixels from a file of those numbers, or of a 3x3 or 4x4 matrix."""
    values = read_numbers(path)
    if len(values) in (9, 16):
        matrix = values.reshape(-1, 3 if len(values) == 9 else 4)
        if matrix[2, :3].tolist() != [0, 0, 1]:
            raise InputError(f"{path}: a camera matrix has the rows 'fx 0 cx', '0 fy cy', '0 0 1'.")
        values = matrix[[0, 1, 0, 1], [0, 1, 2, 2]]
    if len(values) != 4:
        raise InputError(
            f"{path} has {len(values)} numbers. Write 'fx fy cx cy' in pixels, or a 3x3 matrix."
        )
    if values[:2].min() < 5:
        raise InputError(
            f"{path}: the focal length {values[0]:g}, {values[1]:g} must be positive and in "
            "pixels, not in millimetres or as a share of the image."
        )
    return values


def read_intrinsics_for(path: Path, size: tuple[int, int]) -> np.ndarray:
    """Read fx, fy, cx, cy, and check the centre against upright frames of `size` (H, W).

    A centre outside the frames raises `InputError`, and one far from their middle gives a warning.
    """
    values, sides = read_intrinsics(path), np.array(size[::-1])
    centre, frames = f"the centre {values[2]:g}, {values[3]:g}", f"the {sides[0]}x{sides[1]} frames"
    remedy = "Give 'fx fy cx cy' for the frames at that size, and upright as a viewer shows them."
    if not ((values[2:] > 0) & (values[2:] < sides)).all():
        raise InputError(f"{path}: {centre} is outside {frames}. {remedy}")
    if np.abs(values[2:] / sides - 0.5).max() > 0.12:
        warn(f"{path}: {centre} is far from the middle of {frames}, as only a crop's is. {remedy}")
    return values


def read_pose(path: Path) -> np.ndarray | None:
    """Read a file with one 3x4 or 4x4 matrix as [4, 4]. Return None if it marks lost tracking."""
    if _LOST.match(read_text(path)):
        return None
    values = read_numbers(path)
    if len(values) not in (12, 16):
        raise InputError(f"{path}: expected a pose of 12 or 16 numbers, found {len(values)}.")
    pose = homogeneous(values[:12].reshape(3, 4))
    if not is_rotation(pose[:3, :3]) or np.abs(values[12:15]).sum() > 1e-6:
        raise InputError(f"{path}: this is no rigid motion. Write [R | t] row by row.")
    return pose
