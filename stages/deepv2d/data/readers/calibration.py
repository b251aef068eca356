"""Intrinsics and poses in text files."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graphkit import InputError
from graphkit.formats.text import read_numbers, read_text
from graphkit.geometry import homogeneous, is_rotation
from graphkit.stages.deepv2d.data.lens import Lens

_LOST = re.compile(r"^\W*(1\.#)?(inf|nan)", re.IGNORECASE)  # how ScanNet marks lost tracking
_COEFFICIENT_COUNTS = (0, 1, 2, 4, 5, 8)
#: The rational model reaches tens, since its two polynomials nearly cancel.
_LARGEST_K1 = 100


def read_lens(path: Path) -> Lens:
    """Read 'fx fy cx cy' in pixels, or a 3x3 or 4x4 matrix, and any distortion that follows.

    The coefficients are OpenCV's: `k1 [k2 [p1 p2 [k3 [k4 k5 k6]]]]`.
    """
    values = read_numbers(path)
    # A list has fy and cy where a matrix has zeros, so the count need not tell them apart.
    if len(values) >= 9 and 0 in (values[1], values[3]):
        intrinsics, coefficients = _split_matrix(path, values)
    else:
        intrinsics, coefficients = values[:4], values[4:]
    if len(intrinsics) < 4 or len(coefficients) not in _COEFFICIENT_COUNTS:
        raise InputError(
            f"{path} has {len(values)} numbers. Write 'fx fy cx cy' in pixels, or a 3x3 matrix, "
            "and then any distortion as 'k1 [k2 [p1 p2 [k3 [k4 k5 k6]]]]'."
        )
    if np.abs(coefficients[:1]).sum() > _LARGEST_K1:
        raise InputError(
            f"{path}: after the intrinsics comes {coefficients[0]:g}, which is too large for the "
            "distortion coefficient k1. Leave out the image's size and anything else."
        )
    return lens_of(path, intrinsics, coefficients)


def _split_matrix(path: Path, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return fx, fy, cx, cy of the 3x3 or 4x4 matrix that begins `values`, and what follows it."""
    for side in (3, 4):
        if len(values) >= side**2:
            matrix = values[: side**2].reshape(side, side)
            if matrix[2, :3].tolist() == [0, 0, 1]:
                return matrix[[0, 1, 0, 1], [0, 1, 2, 2]], values[side**2 :]
    raise InputError(f"{path}: a camera matrix has the rows 'fx 0 cx', '0 fy cy', '0 0 1'.")


def lens_of(path: Path, intrinsics: ArrayLike, coefficients: ArrayLike) -> Lens:
    """Return the lens with fx, fy, cx, cy and OpenCV's first `coefficients`, which may be none.

    Raises `InputError`, naming the file `path`, if no camera has such numbers.
    """
    intrinsics, coefficients = np.array(intrinsics, float), np.array(coefficients, float)
    if not np.isfinite([*intrinsics, *coefficients]).all():
        raise InputError(f"{path}: the calibration holds NaN or infinity. Calibrate again.")
    if intrinsics[:2].min() < 5:
        raise InputError(
            f"{path}: the focal length {intrinsics[0]:g}, {intrinsics[1]:g} must be positive and "
            "in pixels, not in millimetres or as a share of the image."
        )
    if 0 < len(coefficients) < 4:
        coefficients = np.pad(coefficients, (0, 4 - len(coefficients)))
    return Lens(intrinsics, coefficients)


def read_intrinsics(path: Path) -> np.ndarray:
    """Read fx, fy, cx, cy for work that assumes a pinhole camera. Distortion is an error."""
    return pinhole_intrinsics(read_lens(path), path)


def pinhole_intrinsics(lens: Lens, path: Path) -> np.ndarray:
    """Return fx, fy, cx, cy of the `lens` from the file `path`, or raise if it distorts."""
    if lens.distorts:
        raise distortion_refusal(lens, path)
    return lens.intrinsics


def distortion_refusal(lens: Lens, path: Path) -> InputError:
    """Return the error for giving a `lens` that distorts to work that assumes a pinhole camera."""
    return InputError(
        f"{path} gives lens distortion (k1 = {lens.distortion[0]:g}), which only `predict "
        "--sequence` and `evaluate --sequence` model. For short clips and for training, undistort "
        "the frames and their depth, and give only 'fx fy cx cy'."
    )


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
