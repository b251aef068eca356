"""Files with one pose on each line, in KITTI's or TUM's format, and pairing poses by time."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.errors import InputError
from graphkit.formats.text import Line, read_lines
from graphkit.geometry.matrices import homogeneous, is_rotation, rigid
from graphkit.notices import warn

__all__ = ["PoseFile", "nearest_times", "read_poses", "read_tum"]

_NOT_A_NUMBER = re.compile(r"nan|inf|#ind", re.IGNORECASE)
_LOST_MATRIX = re.compile(r"^\W*(1\.#)?(inf|nan)", re.IGNORECASE)
_TUM_COLUMNS, _NUMBERED_COLUMNS, _MATRIX_COLUMNS = 8, 13, (12, 16)
_LAST_FRAME = 2**31


class PoseFile(NamedTuple):
    """The content of a pose file with N poses."""

    path: Path
    poses: np.ndarray  # [N, 4, 4], as the file has them; usually camera to world
    times: np.ndarray | None = None  # [N] rising seconds, if the file is in TUM's format
    frames: np.ndarray | None = None  # [N] rising frame numbers, if the file has them


def read_poses(path: Path, *, allow_lost: bool = False) -> PoseFile:
    """Read a file with one pose on each line. The first pose decides the format.

    A line is a TUM row ('t tx ty tz qx qy qz qw'), a row-major 3x4 or 4x4 matrix, or a frame number
    and a 3x4 matrix. The result has `poses` [N, 4, 4], with `times` [N] for TUM rows and `frames`
    [N] for numbered ones. With `allow_lost`, a matrix of infinities or NaN, which is how recordings
    mark lost tracking, becomes a pose of NaN instead of an error.
    """
    lines = read_lines(path)
    if not lines:
        raise InputError(f"{path} holds no poses. It needs one line of 12 numbers for each frame.")
    columns = len(lines[0].text.replace(",", " ").replace(";", " ").split())
    if columns == _TUM_COLUMNS:
        times, poses = read_tum(path)
        return PoseFile(path, poses, times=times)
    if columns == _NUMBERED_COLUMNS:
        table = np.array([line.numbers(columns) for line in lines])
        frames = table[:, 0]
        _require(
            (frames % 1 == 0) & (np.diff(frames, prepend=-1) > 0) & (frames < _LAST_FRAME),
            lines,
            "the first of 13 numbers must be a frame number: whole, and above the one before.",
        )
        return PoseFile(path, _rigid_motions(table[:, 1:], lines), frames=frames.astype(np.int64))
    known = [
        i for i, line in enumerate(lines) if not allow_lost or not _LOST_MATRIX.match(line.text)
    ]
    table = np.array([_matrix_numbers(lines[i]) for i in known])
    poses = np.full((len(lines), 4, 4), np.nan)
    poses[known] = _rigid_motions(table, [lines[i] for i in known])
    return PoseFile(path, poses)


def _matrix_numbers(line: Line) -> np.ndarray:
    """Return the top three rows of the line's 3x4 or 4x4 matrix, row by row, as float64 [12]."""
    numbers = line.numbers()
    if len(numbers) not in _MATRIX_COLUMNS:
        raise line.error(
            f"found {len(numbers)} numbers. A pose is the 12 numbers of a 3x4 matrix, row by row, "
            "after an optional frame number; the 16 of a 4x4 matrix; or 't tx ty tz qx qy qz qw'. "
            "Write all lines alike."
        )
    if np.abs(numbers[12:15]).sum() > 1e-6:
        raise line.error("the last row of a 4x4 pose must be 0 0 0 1. Write it row by row.")
    return numbers[:12]


def _rigid_motions(table: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    """Turn `table` [N, 12], of row-major 3x4 matrices, into poses [N, 4, 4].

    `lines` are the N lines that the rows came from. Raise InputError for the first whose left 3x3
    part is not a rotation.
    """
    poses = homogeneous(table.reshape(-1, 3, 4))
    _require(
        is_rotation(poses[:, :3, :3]),
        lines,
        "the left 3x3 part is not a rotation. Write the 3x4 matrix row by row, without a scale.",
    )
    return poses


def _require(is_good: np.ndarray, lines: Sequence[Line], problem: str) -> None:
    """Raise InputError with `problem` for the first of `lines` for which `is_good` is false.

    `is_good` is a bool array with one element for each line.
    """
    if not is_good.all():
        raise lines[int(is_good.argmin())].error(problem)


def read_tum(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read rows of 't tx ty tz qx qy qz qw', and return (times [N], poses [N, 4, 4]) by time.

    As in the TUM benchmark's tools, a row with NaN or a quaternion of zeros is skipped. Times are
    in seconds. Each pose rotates by the quaternion and then translates by (tx, ty, tz), in the
    file's units.
    """
    rows, lines = [], read_lines(path)
    for line in lines:
        if _NOT_A_NUMBER.search(line.text) or not (row := line.numbers(8))[4:].any():
            continue
        if abs(row[4:] @ row[4:] - 1) > 0.1:
            raise line.error("the last four numbers must be a unit quaternion, qx qy qz qw.")
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no poses. Each line is 't tx ty tz qx qy qz qw'.")
    if lost := len(lines) - len(rows):
        warn(f"Skipped {lost} of {len(lines)} rows of {path}, which mark a lost pose.")
    table = np.array(sorted(rows, key=lambda row: row[0]))
    return table[:, 0], rigid(Rotation.from_quat(table[:, 4:]).as_matrix(), table[:, 1:4])


def nearest_times(times: np.ndarray, wanted: np.ndarray, seconds: float) -> np.ndarray:
    """Return, for each `wanted` time, the index of the nearest of the sorted `times`.

    `times` [N] and `wanted` [M] are in seconds, and the result is [M]. The index is -1 where the
    nearest is more than `seconds` away.
    """
    if not len(times):
        return np.full(len(wanted), -1)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    return np.where(np.abs(times[nearest] - wanted) <= seconds, nearest, -1)
