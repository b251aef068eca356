"""Files with a camera-to-world pose on each line."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.formats.outputs import is_output
from graphkit.formats.text import read_lines
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.readers.calibration import as_pose

_MAX_OFFSET = 0.03  # seconds between an image and its depth or pose


def read_tum(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Rows of 't tx ty tz qx qy qz qw' as rising times [n] and poses [n, 4, 4]."""
    rows = []
    for line in read_lines(path):
        rows.append(line.numbers(8))
        if abs(rows[-1][4:] @ rows[-1][4:] - 1) > 0.1:
            raise line.error("the last four numbers must be a unit quaternion, qx qy qz qw.")
    if not rows:
        raise InputError(f"{path} has no poses. Each line is 't tx ty tz qx qy qz qw'.")
    table = np.array(sorted(rows, key=lambda row: row[0]))
    rotations = Rotation.from_quat(table[:, 4:]).as_matrix()
    return table[:, 0], rigid(rotations, table[:, 1:4])


def tum_text(times: np.ndarray, poses: np.ndarray) -> bytes:
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
    rows = np.column_stack([times, poses[:, :3, 3], quaternions])
    return "".join(
        ("{:.6f} " * 4 + "{:.8f} {:.8f} {:.8f} {:.8f}\n").format(*row) for row in rows
    ).encode()


def nearest_times(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted time, the index of the nearest of the sorted `times`; -1 if none is near."""
    if not len(times):
        return np.full(len(wanted), -1)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    return np.where(np.abs(times[nearest] - wanted) <= _MAX_OFFSET, nearest, -1)


class PoseFile:
    """A user's poses: TUM rows, or rows of 12 or 16 numbers."""

    def __init__(self, path: Path) -> None:
        self.path, self._times = path, None
        lines = read_lines(path)
        if path.name == "poses.txt" and is_output(path):
            raise InputError(
                f"{path} was written by graphkit predict, and its poses run from the keyframe to "
                "each camera. Give the trajectory.tum beside it."
            )
        if lines and len(lines[0].numbers()) in (12, 16):
            rows = [as_pose(line.numbers(), f"{path}, line {line.number}") for line in lines]
            self._poses = np.array(rows)
        elif lines and len(lines[0].numbers()) != 8:
            raise lines[0].error(
                "expected 't tx ty tz qx qy qz qw', or a matrix's 12 or 16 numbers on one line."
            )
        else:
            self._times, self._poses = read_tum(path)

    def at(self, times: np.ndarray, may_have_more: bool = False) -> np.ndarray:
        """The frames' poses: in order if there is one for each, or else by time.

        A video that is cut off `may_have_more` poses than frames.
        """
        count = len(self._poses)
        if count == len(times):
            return self._poses
        counts = f"{self.path} has {count} poses for {len(times)} frames"
        if self._times is None:
            if may_have_more and count > len(times):
                return self._poses[: len(times)]
            raise InputError(f"{counts}. Give one line for each frame.")
        nearest = nearest_times(self._times, times)
        if (nearest < 0).any():
            raise InputError(
                f"{counts}, and none within {_MAX_OFFSET} s of the frame at "
                f"{times[nearest.argmin()]:.3f} s. Give a line for each frame, or matching times."
            )
        return self._poses[nearest]
