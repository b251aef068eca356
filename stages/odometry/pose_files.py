"""Pose files and time stamps as KITTI writes them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.formats.text import Line, read_lines
from graphkit.geometry import homogeneous, is_rotation

_LAST_FRAME = 2**31


def read_poses(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Frame numbers [N] and poses [N, 4, 4].

    A line is a row-major 3x4 matrix, which its frame's number may precede.
    """
    lines = read_lines(path)
    if not lines:
        raise InputError(f"{path} holds no poses. It needs one line of 12 numbers for each frame.")
    columns = len(lines[0].numbers())
    if columns not in (12, 13, 16):
        raise lines[0].error(
            f"found {columns} numbers. A pose is the 12 numbers of a 3x4 matrix, row by row, "
            "after an optional frame number; or the 16 of a 4x4 matrix."
        )
    table = np.array([line.numbers(columns) for line in lines])
    poses = homogeneous(table[:, int(columns == 13) :][:, :12].reshape(-1, 3, 4))
    _require(
        is_rotation(poses[:, :3, :3]),
        lines,
        "the left 3x3 part is not a rotation. Write the 3x4 matrix row by row, without a scale.",
    )
    frames = table[:, 0] if columns == 13 else np.arange(len(table))
    _require(
        (frames % 1 == 0) & (np.diff(frames, prepend=-1) > 0) & (frames < _LAST_FRAME),
        lines,
        "the first of 13 numbers must be a frame number: whole, and above the one before.",
    )
    return frames.astype(np.int64), poses


def read_seconds(path: Path) -> np.ndarray:
    """A `times.txt`: one rising number per line."""
    lines = read_lines(path)
    return _rising(np.array([line.numbers(1)[0] for line in lines]), lines)


def read_timestamps(path: Path) -> np.ndarray:
    """A raw drive's `timestamps.txt`, as seconds since its first line."""
    lines = read_lines(path)
    moments = [_moment(line) for line in lines]
    return _rising(np.array([(m - moments[0]).total_seconds() for m in moments]), lines)


def _moment(line: Line) -> datetime:
    try:
        return datetime.fromisoformat(" ".join(line.text.split())).replace(tzinfo=None)
    except ValueError:
        raise line.error(
            f"'{line.text[:40]}' is not a time. Write it as 2011-09-26 13:02:25.964389445."
        ) from None


def _rising(times: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    _require(
        np.diff(times, prepend=-np.inf) > 0,
        lines,
        "time runs backwards or stands still. Each line must be later than the one before.",
    )
    return times


def _require(good: np.ndarray, lines: Sequence[Line], problem: str) -> None:
    if not good.all():
        raise lines[int(good.argmin())].error(problem)
