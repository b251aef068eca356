"""Trajectories in the TUM benchmark's format, and pairing by time."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.errors import InputError
from graphkit.formats.text import read_lines
from graphkit.geometry.matrices import rigid
from graphkit.notices import warn

__all__ = ["nearest_times", "read_tum"]

_NOT_A_NUMBER = re.compile(r"nan|inf|#ind", re.IGNORECASE)


def read_tum(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Rows of 't tx ty tz qx qy qz qw' as rising times [n] and poses [n, 4, 4].

    As in the benchmark's tools, a row with NaN or a quaternion of zeros is skipped.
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
    """For each wanted time, the index of the nearest of the sorted `times`; -1 if it is further."""
    if not len(times):
        return np.full(len(wanted), -1)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    return np.where(np.abs(times[nearest] - wanted) <= seconds, nearest, -1)
